// Depth in a kernel. The frames of each operand lie one below the other, so its channels, its filter and its output
// are addressed as in 2-D. PixelIndex counts every output frame as an image, and only the input's windows are 3-D.
#pragma once

#include "convoy/core/status.hpp"
#include "convoy/gpu/common/indexing/pixel_index.cuh"

CONVOY_BEGIN_PER_FILE(gpu)

/// Whether this depth axis is more than the single frame of a 2-D problem.
inline bool has_frames(const SpatialAxis& depth) { return depth.inputs > 1 || !depth.is_pointwise(); }

inline Status check_even_rows(const Problem& problem) {
  bool is_even = has_even_rows(problem.w);
  for_each_tensor(problem, [&](const TensorDesc& t) { is_even = is_even && has_even_rows(t); });
  return is_even ? Status{} : unsupported("an operand has gaps between its frames that it lacks between its rows");
}

/// It describes where the operands lie, and no convolution: the geometry has to come from the problem itself.
inline Problem with_frames_as_rows(Problem problem) {
  if (problem.x.shape.rank() == 2) return problem;
  for_each_tensor(problem, [](TensorDesc& t) { t = frames_as_rows(t); });
  problem.w = frames_as_rows(problem.w);
  problem.conv = Conv2d(problem.conv);
  return problem;
}

/// The geometry from which a PixelIndex counts the output frames of all images.
inline Geometry with_frames_as_images(Geometry g, const SpatialAxis& depth) {
  g.n *= depth.outputs;
  return g;
}

struct FrameIndex {
  int rank;  ///< A producer would wait longer for a bool, which the uniform registers cannot test.
  Divisor outputs;
  int stride, pad_front;

  FrameIndex() = default;

  explicit FrameIndex(const SpatialAxis& depth)
      : rank(has_frames(depth) ? 3 : 2),
        outputs(depth.outputs),
        stride(static_cast<int>(depth.conv.stride)),
        pad_front(static_cast<int>(depth.conv.pad_before)) {}

  [[nodiscard]] CONVOY_HOST_DEVICE bool has_depth() const { return rank == 3; }

  struct Corner {
    int n, frame;  ///< The frame is negative within the padding.
  };

  /// Where the windows of one of PixelIndex's images start.
  [[nodiscard]] CONVOY_DEVICE Corner corner_of(int image) const {
    const auto [n, output] = outputs.divide(image);
    return {n, output * stride - pad_front};
  }
};

CONVOY_END_PER_FILE

// Many 1-D and 3-D problems are 2-D ones in other words: the same memory, described with other extents. Such a problem
// is rewritten before a kernel is chosen, so it gets every 2-D kernel at no cost.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>

#include "convoy/core/problem.hpp"

namespace convoy::detail {

/// Joins two axes in every tensor, if all of them allow it.
inline bool try_to_join(Problem& problem, int outer, int inner, int kept) {
  bool can = true;
  for_each_tensor(problem, [&](const TensorDesc& t) { can = can && can_join(t, outer, inner); });
  if (can) for_each_tensor(problem, [&](TensorDesc& t) { join(t, outer, inner, kept); });
  return can;
}

/// A filter as large as the input, as in a patch embedding whose patches are the batch, is a matrix product.
inline bool try_as_matrix_product(Problem& problem) {
  const bool is_transposed = problem.pass == Pass::backward_data;
  TensorDesc& patches = is_transposed ? problem.y : problem.x;
  for (const int along : {kDepth, kHeight, kWidth}) {
    const SpatialAxis axis = spatial_axis(problem, along);
    if (axis.taps != axis.inputs || axis.is_padded() || !axis.resampling.is_none()) return false;
  }
  const auto share_order = [&](Layout layout) {
    return is_packed_as(patches, layout) && is_packed_as(problem.w, layout);
  };
  if (problem.conv.group_count() > 1 || problem.conv.flips_filter() || !problem.prologue.is_none() ||
      (is_transposed && !has_no_epilogue(problem)) || !(share_order(NCDHW) || share_order(NDHWC))) {
    return false;
  }
  const std::int64_t row = patches.shape.c() * patches.shape.d() * patches.shape.h() * patches.shape.w();
  for (ArrayDesc* array : {static_cast<ArrayDesc*>(&patches), static_cast<ArrayDesc*>(&problem.w)}) {
    array->shape = {array->shape.n(), row, 1, 1, 1};
    array->strides = {array->strides.n(), 1, row, row, row};
  }
  patches.layout = NDHWC;
  problem.w.layout = KTRSC;
  problem.conv = Conv3d{};
  return true;
}

/// A filter that moves only through the frames makes those the rows of an image, whose columns are a frame's pixels.
inline bool try_with_frames_as_rows(Problem& problem) {
  const SpatialAxis depth = spatial_axis(problem, kDepth);
  if (!spatial_axis(problem, kHeight).is_pointwise() || !spatial_axis(problem, kWidth).is_pointwise() ||
      !try_to_join(problem, 3, 4, 4)) {
    return false;
  }
  for_each_tensor(problem, [](TensorDesc& t) { join(t, 2, 3, 3); });
  join(problem.w, 2, 3, 3);
  problem.conv = conv_of(depth.conv, {}, problem.conv)
                     .upsample(depth.resampling.upsampling, 1)
                     .pixel_shuffle(depth.resampling.shuffle, 1)
                     .padding_mode(depth.resampling.padding_mode, PaddingMode::zeros);
  return true;
}

/// A filter that stays within a frame makes the frames images of the batch.
inline bool try_with_frames_as_images(Problem& problem) {
  const bool tells_images_apart = problem.epilogue.statistics || problem.prologue.scale || problem.prologue.shift;
  return spatial_axis(problem, kDepth).is_pointwise() && !tells_images_apart && try_to_join(problem, 0, 2, 0);
}

/// The 2-D form of a valid 1-D or 3-D problem, if it has one. It runs with the same arguments.
CONVOY_COLD inline std::optional<Problem> as_2d(Problem problem) {
  const SpatialAxis depth = spatial_axis(problem, kDepth);
  if (!depth.is_pointwise() || depth.inputs != 1) {
    const bool sees_coordinates = problem.epilogue.functor != nullptr;
    if (sees_coordinates || problem.x.empty() || problem.y.empty()) return std::nullopt;
    if (!try_as_matrix_product(problem) && !try_with_frames_as_images(problem) && !try_with_frames_as_rows(problem))
      return std::nullopt;
  }
  for_each_tensor(problem, [](TensorDesc& t) { t = with_rank(t, 2); });
  problem.w = with_rank(problem.w, 2);
  problem.conv = Conv2d(problem.conv);
  return problem;
}

/// Nothing if the problem runs as it is.
inline std::optional<Problem> reshaped(const Problem& problem) {
  return problem.x.shape.rank() == 2 ? std::nullopt : as_2d(problem);
}

}  // namespace convoy::detail

// Split-K for the forward pass and the data gradient: how the partials of an output tensor are laid out, and the sink
// that runs the epilogue on their totals.
#pragma once

#include <cstddef>
#include <cstdint>

#include "convoy/core/bound_epilogue.hpp"
#include "convoy/gpu/common/reduce/split_k.cuh"

CONVOY_BEGIN_PER_FILE(gpu)

/// The workspace that a split may bring a plan to: the size of the operands, or twice that in FP32.
inline std::size_t workspace_allowance(const Problem& problem) {
  const auto bytes = [](const ArrayDesc& a) { return static_cast<std::size_t>(a.shape.elements() * size_of(a.type)); };
  return (bytes(problem.x) + bytes(problem.w) + bytes(problem.y)) * (problem.x.type == DataType::fp32 ? 2 : 1);
}

/// A quad is 4 channels of one pixel, and neighbouring quads are neighbours in the output too. Pixels are counted
/// through all the images.
class OutputPartials {
 public:
  static constexpr int kUsualMostSplits = 32;

  /// Larger outputs fill any GPU, and their quads would not be counted in an int.
  static int most_splits(const TensorDesc& y) { return y.shape.elements() <= (1 << 24) ? kUsualMostSplits : 1; }

  /// The size of one partial.
  static std::size_t bytes(const TensorDesc& y) { return Partials::bytes(1, pixels_of(y) * pixel_quads_of(y)); }

  /// What storing the partials and the second pass take.
  static double seconds(const TensorDesc& y, int splits, const Device& device) {
    constexpr double kClocksPerByte = 0.11;  // Of a multiprocessor.
    constexpr double kSplitsPerEpilogue = 2;
    return kLaunchSeconds + (splits + kSplitsPerEpilogue) * static_cast<double>(bytes(y)) * kClocksPerByte /
                                (device.multiprocessors * device.clock_hz);
  }

  /// With one split, there are no partials and nothing here is used.
  OutputPartials(const TensorDesc& y, int splits, void* workspace) : partials_(workspace, 0, 0) {
    if (splits == 1) return;
    columns_ = Divisor(y.shape.w());
    rows_ = Divisor(y.shape.h());
    pixels_ = static_cast<int>(pixels_of(y));
    pixel_quads_ = static_cast<int>(pixel_quads_of(y));
    follows_pixels_ = y.lanes == kQuad || (y.lanes == 1 && y.strides.c() != 1);
    fastest_ = Divisor(follows_pixels_ ? pixels_ : pixel_quads_);
    partials_ = Partials(workspace, splits, pixels_ * pixel_quads_);
  }

  [[nodiscard]] const Partials& partials() const { return partials_; }
  [[nodiscard]] CONVOY_HOST_DEVICE bool is_split() const { return partials_.splits > 0; }

  /// Where channel k of the pixel goes, or null if that is outside the output.
  [[nodiscard]] CONVOY_DEVICE std::uint32_t* address(int split, int pixel, int k) const {
    if (pixel >= pixels_ || k >= pixel_quads_ * kQuad) return nullptr;
    const int quad = follows_pixels_ ? k / kQuad * pixels_ + pixel : pixel * pixel_quads_ + k / kQuad;
    return partials_.of(split)[quad].word + k % kQuad;
  }

  /// The output element that a quad starts with.
  [[nodiscard]] CONVOY_DEVICE Coordinates first_of(int quad) const {
    const auto [slow, fast] = fastest_.divide(quad);
    const Quotient across = columns_.divide(follows_pixels_ ? fast : slow);
    const Quotient down = rows_.divide(across.quotient);
    return {down.quotient, (follows_pixels_ ? slow : fast) * kQuad, down.remainder, across.remainder};
  }

 private:
  static std::int64_t pixels_of(const TensorDesc& y) { return y.shape.n() * y.shape.h() * y.shape.w(); }
  static std::int64_t pixel_quads_of(const TensorDesc& y) { return ceil_div(round_up(y.shape.c(), y.lanes), kQuad); }

  Partials partials_;
  int pixels_ = 0, pixel_quads_ = 0;
  Divisor columns_, rows_, fastest_;
  bool follows_pixels_ = false;
};

template <class T, class Functor>
struct EpilogueSink {
  using Element = T;

  OutputPartials layout;
  BoundEpilogue epilogue;
  Functor functor;

  EpilogueSink(const OutputPartials& partials, const Call& call)
      : layout(partials), epilogue(call.problem, call.args), functor(functor_of<Functor>(call.problem)) {}

  [[nodiscard]] CONVOY_DEVICE int source(int index) const { return index; }
  [[nodiscard]] CONVOY_DEVICE Coordinates locate(int index) const { return layout.first_of(index); }

  CONVOY_DEVICE void store(const Coordinates& first, Totals<T> totals) const {
    rolled_for_each(totals.value, [&](auto total, int i) {
      const Coordinates at{first.n, first.c + i, first.h, first.w};
      if (at.c < epilogue.stored_channels) epilogue.finish<Traits<T>::kIsFp8>(total, at, functor);
    });
  }
};

CONVOY_END_PER_FILE

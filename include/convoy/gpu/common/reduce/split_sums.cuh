// A reduction cut in shares, for problems with too few tiles to fill the GPU. The blocks of each share store their sums
// in the workspace. A second kernel adds the shares in order, so results repeat, and runs the epilogue.
#pragma once

#include <cstddef>
#include <cstdint>

#include "convoy/core/algorithm.hpp"
#include "convoy/core/bound_epilogue.hpp"
#include "convoy/gpu/arch/vector.cuh"
#include "convoy/gpu/common/indexing/divisor.cuh"
#include "convoy/gpu/runtime/launch.cuh"

namespace convoy::detail::CONVOY_GPU {

/// The workspace that a split may bring a plan to: the size of the operands, or twice that in FP32.
inline std::size_t workspace_allowance(const Problem& problem) {
  const auto bytes = [](const ArrayDesc& a) { return static_cast<std::size_t>(a.shape.elements() * size_of(a.type)); };
  return (bytes(problem.x) + bytes(problem.w) + bytes(problem.y)) * (problem.x.type == DataType::fp32 ? 2 : 1);
}

/// The sums lie in quads of 4 channels of a pixel, ordered so that neighbouring quads are neighbours in the output too.
/// Pixels are counted through all the images.
class SplitSums {
 public:
  static constexpr int kQuad = 4;

  /// Larger outputs fill any GPU, and their quads would not be counted in an int.
  static int most_shares(const TensorDesc& y) { return y.shape.elements() <= (1 << 24) ? 32 : 1; }

  /// For one share.
  static std::size_t bytes(const TensorDesc& y) {
    return static_cast<std::size_t>(y.shape.n() * y.shape.h() * y.shape.w() * quads_of(y)) * sizeof(Words<kQuad>);
  }

  /// What the second kernel takes.
  static double seconds(const TensorDesc& y, int shares, const Device& device) {
    constexpr double kClocksPerByte = 0.11;  // Of a multiprocessor, with the storing.
    constexpr double kSharesPerEpilogue = 2;
    return kLaunchSeconds + (shares + kSharesPerEpilogue) * static_cast<double>(bytes(y)) * kClocksPerByte /
                                (device.multiprocessors * device.clock_hz);
  }

  /// With one share, nothing is split and nothing here is used.
  SplitSums(const TensorDesc& y, int shares, void* workspace)
      : data_(static_cast<Words<kQuad>*>(workspace)), shares_(shares) {
    if (shares == 1) return;
    columns_ = Divisor(y.shape.w());
    rows_ = Divisor(y.shape.h());
    pixels_ = static_cast<int>(y.shape.n() * y.shape.h() * y.shape.w());
    quads_ = static_cast<int>(quads_of(y));
    follows_pixels_ = y.lanes == kQuad || (y.lanes == 1 && y.strides.c() != 1);
    fastest_ = Divisor(follows_pixels_ ? pixels_ : quads_);
  }

  [[nodiscard]] CONVOY_HOST_DEVICE int shares() const { return shares_; }

  /// Where channel k of the pixel goes, or null if that is outside the output.
  [[nodiscard]] CONVOY_DEVICE std::uint32_t* address(int share, int pixel, int k) const {
    if (pixel >= pixels_ || k >= quads_ * kQuad) return nullptr;
    const int quad = follows_pixels_ ? k / kQuad * pixels_ + pixel : pixel * quads_ + k / kQuad;
    return data_[std::int64_t{share} * (pixels_ * quads_) + quad].word + k % kQuad;
  }

  template <class Sum, class Functor>
  CONVOY_DEVICE void finish(int quad, const BoundEpilogue& epilogue, const Functor& functor) const {
    if (quad >= pixels_ * quads_) return;
    Sum sums[kQuad] = {};
#pragma unroll 8
    for (int share = 0; share < shares_; ++share) {
      const Words<kQuad> words = load_constant_words<kQuad>(data_ + std::int64_t{share} * (pixels_ * quads_) + quad);
#pragma unroll
      for (int i = 0; i < kQuad; ++i) sums[i] = add(sums[i], words[i]);
    }
    const auto [slow, fast] = fastest_.divide(quad);
    const Quotient across = columns_.divide(follows_pixels_ ? fast : slow);
    const Quotient down = rows_.divide(across.quotient);
    rolled_for_each(sums, [&, first = (follows_pixels_ ? slow : fast) * kQuad](Sum sum, int i) {
      if (first + i >= epilogue.stored_channels) return;
      epilogue.finish(sum, Coordinates{down.quotient, first + i, down.remainder, across.remainder}, functor);
    });
  }

  [[nodiscard]] LaunchShape launch_shape() const {
    constexpr int kThreads = 128;
    return {dim3(static_cast<unsigned>(ceil_div(pixels_ * quads_, kThreads))), kThreads};
  }

 private:
  static std::int64_t quads_of(const TensorDesc& y) { return ceil_div(round_up(y.shape.c(), y.lanes), kQuad); }

  static CONVOY_DEVICE float add(float sum, std::uint32_t bits) { return sum + __uint_as_float(bits); }
  static CONVOY_DEVICE int add(int sum, std::uint32_t bits) { return static_cast<int>(sum + bits); }

  Words<kQuad>* data_;
  int shares_;
  int pixels_ = 0, quads_ = 0;
  Divisor columns_, rows_, fastest_;
  bool follows_pixels_ = false;
};

template <class Sum, class Functor>
__global__ void split_sums_kernel(const __grid_constant__ SplitSums split,
                                  const __grid_constant__ BoundEpilogue epilogue, const Functor functor) {
  split.finish<Sum>(static_cast<int>(first_item()), epilogue, functor);
}

/// The second kernel, as a plan holds it.
template <class Sum, class Functor>
class SplitSumsAdder {
 public:
  Status load(int shares, const Device& device) const { return shares > 1 ? load_kernel(kernel_, device) : Status{}; }

  Status launch(const SplitSums& split, const Call& call) const {
    if (split.shares() == 1) return {};
    return launch_kernel(kernel_, split.launch_shape(), call.stream, split, {call.problem, call.args},
                         functor_of<Functor>(call.problem));
  }

 private:
  decltype(&split_sums_kernel<Sum, Functor>) kernel_ = split_sums_kernel<Sum, Functor>;
};

}  // namespace convoy::detail::CONVOY_GPU

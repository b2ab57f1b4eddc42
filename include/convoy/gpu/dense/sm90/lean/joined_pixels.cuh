// A pointwise layer in packed NHWC is the same layer on pixels with several times the channels, under a filter that has
// its own on the diagonal. That gives TMA aligned rows where the channels are no multiple of 16 bytes, and longer ones
// where they are few. It is only for integers, since a zero weight would carry a NaN to the next pixel.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>

#include "convoy/core/algorithm.hpp"
#include "convoy/gpu/common/epilogue/arithmetic.cuh"
#include "convoy/gpu/common/indexing/pixel_index.cuh"
#include "convoy/gpu/common/operands/packed_operand.cuh"
#include "convoy/gpu/dense/sm90/tile.cuh"

CONVOY_BEGIN_PER_FILE(gpu::dense)

struct PixelJoining {
  int pixels = 1;
  int inputs = 0, outputs = 0;  ///< The channels of one pixel, or 0 if none are joined.

  static PixelJoining of(const Problem& problem) {
    constexpr int kMostPixels = 8, kMostChannels = 1024;
    const std::int64_t c = problem.x.shape.c(), k = problem.y.shape.c();
    if (problem.x.shape.rank() != 2 || problem.x.empty() || problem.y.empty() || std::max(c, k) > kMostChannels ||
        !is_pointwise(geometry_of(problem)))
      return {};
    const auto is_packed = [](const TensorDesc* t) {
      return t == nullptr || (t->lanes == 1 && t->strides.c() == 1 && pixel_pitch(*t) == t->shape.c() &&
                              t->alignment >= kFullAlignment);
    };
    if (!is_packed(&problem.x) || !is_packed(&problem.y) || !is_packed(addend_of(problem, kResidualBefore)) ||
        !is_packed(addend_of(problem, kResidualAfter)))
      return {};
    int pixels = 1;
    while (pixels < kMostPixels &&
           (pixels * (c | k) % kFullAlignment != 0 || pixels * std::min(c, k) <= kKBlockBytes / 4))
      pixels *= 2;
    if (pixels == 1 || pixels * std::max(c, k) > kMostChannels || problem.x.shape.elements() / c % pixels != 0)
      return {};
    return {pixels, static_cast<int>(c), static_cast<int>(k)};
  }

  [[nodiscard]] Problem joined(Problem problem) const {
    const auto join = [&](TensorDesc& t) {
      t.shape = {1, pixels * t.shape.c(), 1, t.shape.elements() / t.shape.c() / pixels};
      t.strides = {t.shape.elements(), 1, t.shape.elements(), t.shape.c()};
    };
    join(problem.x);
    join(problem.y);
    if (problem.epilogue.residual_before) join(*problem.epilogue.residual_before);
    if (problem.epilogue.residual_after) join(*problem.epilogue.residual_after);
    problem.w = {problem.w.type, KRSC, {pixels * outputs, pixels * inputs, 1, 1}};
    return problem;
  }

  [[nodiscard]] CONVOY_HOST_DEVICE int weights() const { return pixels * outputs * pixels * inputs; }

  /// The joined filter comes first, and after it whatever the kernel makes of that.
  [[nodiscard]] std::size_t filter_bytes() const {
    return round_up(static_cast<std::size_t>(weights()), std::size_t{256});
  }
  [[nodiscard]] MemoryNeeds around(const MemoryNeeds& kernel) const {
    return {filter_bytes() + kernel.packed_filter, kernel.scratch};
  }
};

template <class T>
__global__ void diagonal_filter_kernel(const PixelJoining joining, const FilterAccessor w, T* const joined) {
  for (std::int64_t item = first_item(); item < joining.weights(); item += item_step()) {
    const auto i = static_cast<int>(item);
    const int row = i / (joining.pixels * joining.inputs), column = i % (joining.pixels * joining.inputs);
    const bool is_on_diagonal = row / joining.outputs == column / joining.inputs;
    joined[i] =
        is_on_diagonal ? load_element<T>(w.data, w.offset({row % joining.outputs, column % joining.inputs, 0, 0})) : 0;
  }
}

/// Runs a kernel that was planned for the joined problem.
template <class T>
class JoinedPixels final : public Kernel {
 public:
  JoinedPixels(const PixelJoining& joining, std::shared_ptr<const Kernel> kernel)
      : joining_(joining), kernel_(std::move(kernel)) {}

  [[nodiscard]] MemoryNeeds memory() const override { return joining_.around(kernel_->memory()); }

  Status load(const Device& device) const override {
    CONVOY_TRY(load_kernel(diagonal_, device));
    return kernel_->load(device);
  }

  Status pack_filter(const Call& call, void* packed) const override {
    CONVOY_TRY(launch_kernel(diagonal_, grid_stride_shape(joining_.weights()), call.stream, joining_,
                             {call.problem, call.args}, static_cast<T*>(packed)));
    if (own_filter_start() == 0) return {};
    Arguments args;
    args.w = packed;
    return kernel_->pack_filter({joining_.joined(call.problem), args, call.stream},
                                at_byte(packed, own_filter_start()));
  }

  Status launch(const Call& call) const override {
    Arguments args = call.args;
    args.w = at_byte(args.w, own_filter_start());
    return kernel_->launch({joining_.joined(call.problem), args, call.stream});
  }

 private:
  /// Where the filter that the kernel reads starts.
  [[nodiscard]] std::int64_t own_filter_start() const {
    return kernel_->memory().packed_filter > 0 ? static_cast<std::int64_t>(joining_.filter_bytes()) : 0;
  }

  PixelJoining joining_;
  std::shared_ptr<const Kernel> kernel_;
  void (*diagonal_)(PixelJoining, FilterAccessor, T*) = diagonal_filter_kernel<T>;
};

CONVOY_END_PER_FILE

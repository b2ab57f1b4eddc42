// The epilogue for a thread that holds blocks of sums (blocks.cuh).
//
// The usual epilogue runs straight through all the blocks, since a branch costs as much as dozens of conversions. Any
// other takes them one by one in rolled loops, which keeps kernels small and quick to compile.
#pragma once

#include <cmath>
#include <cstdint>
#include <type_traits>

#include "convoy/core/bound_epilogue.hpp"
#include "convoy/gpu/common/epilogue/blocks.cuh"

namespace convoy::detail::CONVOY_GPU {

/// The multipliers and biases of a warp's 32 channels. Each lane keeps one channel's, which takes only two registers.
class WarpChannels {
 public:
  /// Best called before the products, which hide its latency.
  CONVOY_DEVICE void load(const BoundEpilogue& e, int first) {
    if (first_ == first) return;
    first_ = first;
    load_channel_values(e, first + lane_index(), multiplier_, bias_);
  }

  /// The whole warp calls these.
  [[nodiscard]] CONVOY_DEVICE float multiplier(int k) const {
    return __shfl_sync(kAllLanes, multiplier_[0], k - first_);
  }
  [[nodiscard]] CONVOY_DEVICE float bias(int k) const { return __shfl_sync(kAllLanes, bias_[0], k - first_); }

 private:
  float multiplier_[1] = {}, bias_[1] = {};
  int first_ = -1;
};

/// T is the operands' type. An epilogue is usual if its activation is piecewise linear, it adds no tensor, and its
/// output is aligned and of that type.
template <class T, int Run>
class BlockEpilogue {
 public:
  BlockEpilogue(const Problem& problem, const Arguments& args)
      : e_(problem, args),
        y_(e_.y, block_order_for(problem.y, e_.stores_exact_sum, Run)),
        reciprocal_scale_(1 / problem.y.quantization.scale),
        is_affine_(e_.alpha != 1 || e_.scale != nullptr || e_.bias != nullptr),
        has_upper_bound_(e_.activation.upper != HUGE_VALF),
        is_unrolled_(e_.activation.kind == Activation::identity || e_.activation.kind == Activation::clamp ||
                     e_.activation.kind == Activation::leaky_relu),
        is_usual_(is_unrolled_ && y_.has_vectors() && operand_type(problem.y.type) == data_type_of<T>),
        packs_bytes_(sizeof(T) == 1 && size_of(problem.y.type) == 1 &&
                     has_normal_reciprocal(problem.y.quantization.scale)) {
    const EpilogueDesc& e = problem.epilogue;
    if (e.residual_before) take_addend(before_, *e.residual_before, args.residual_before, 1);
    if (e.residual_after) take_addend(after_, *e.residual_after, args.residual_after, 1);
    if (e.beta != 0) take_addend(after_, problem.y, args.y, e.beta);
  }

  CONVOY_DEVICE void prepare(WarpChannels& channels, int first) const {
    if (is_affine_) channels.load(e_, first);
  }

  /// Finishes and stores channels k to k + 3 of image n, with block i at locate(i). The whole warp calls it, and lanes
  /// `LaneStride` apart hold consecutive groups of channels of the same pixels, eight groups in all.
  template <int LaneStride, class Sum, int Blocks, class Locate, class Functor>
  CONVOY_DEVICE void finish(Block<Sum, Run> (&sums)[Blocks], const WarpChannels& channels, int n, int k, Locate locate,
                            const Functor& functor) const {
    if (is_usual_) return finish_usual(sums, channels, n, k, locate);
#pragma unroll 1
    for (int b = 0;; ++b) {
      // Or every route's addresses would be worked out before the loop, and spill.
      const auto first = static_cast<int>(pinned(k));
      finish_any<LaneStride>(sums[0], channels, {n, first, channels_from(first), {locate(b)}}, functor);
      if (b + 1 == Blocks) return;
#pragma unroll
      for (int i = 0; i + 1 < Blocks; ++i) sums[i] = sums[i + 1];
    }
  }

 private:
  using Values = Block<float, Run>;

  struct Addend {
    BlockTensor<const void> z;
    float weight = 0;  ///< 0 if there is none.
  };

  void take_addend(Addend& addend, const TensorDesc& z, const void* data, float weight) {
    const bool is_first = addend.weight == 0;
    addend = {{InputAccessor(z, data), block_order_for(z, false, Run)}, weight};
    is_usual_ = false;
    is_unrolled_ = is_unrolled_ && is_first && z.type == data_type_of<T> && addend.z.has_vectors();
  }

  [[nodiscard]] CONVOY_DEVICE int channels_from(int k) const { return static_cast<int>(e_.channels) - k; }

  template <class Sum, int Count, class Locate>
  CONVOY_DEVICE void finish_usual(const Block<Sum, Run> (&sums)[Count], const WarpChannels& channels, int n, int k,
                                  Locate locate) const {
    Values blocks[Count];
    change_each(blocks, [&](float&, int b, int c, int i) { return static_cast<float>(sums[b].channel[c].pixel[i]); });
    scale(blocks, channels, k);
    activate_piecewise(blocks);
    zero_spare_lanes(blocks, channels_from(k));
    if constexpr (sizeof(T) == 1) quantize(blocks);
    if (k >= e_.stored_channels) return;
    BlockPlaces<Count> at{n, k, channels_from(k), {}};
#pragma unroll
    for (int b = 0; b < Count; ++b) at.places[b] = locate(b);
    with_packer_for<T>(e_.y.type, e_.y.quantization.zero_point,
                       [&](const auto& packer) { y_.store(packer, blocks, at); });
  }

  template <int LaneStride, class Sum, class Functor>
  CONVOY_DEVICE void finish_any(const Block<Sum, Run>& sums, const WarpChannels& channels, const BlockPlaces<1>& at,
                                const Functor& functor) const {
    Values block[1];
    if (std::is_integral_v<Sum> && e_.stores_exact_sum) {
      change_each(block, [&](float&, int, int c, int i) { return bit_cast<float>(sums.channel[c].pixel[i]); });
    } else {
      change_each(block, [&](float&, int, int c, int i) { return static_cast<float>(sums.channel[c].pixel[i]); });
    }
    const RunPlace& place = at.places[0];
    const auto for_each_run = [&](auto body) {
      rolled_for_each(block[0].channel, [&](PixelRun<float, Run>& run, int c) {
        body(run.pixel, Coordinates{at.n, at.k + c, place.row, place.column});
      });
    };
    scale(block, channels, at.k);
    if (is_unrolled_) {
      if (before_.weight != 0) before_.z.template add_to<T>(block, at, 1);
      activate_piecewise(block);
      if (after_.weight != 0) after_.z.template add_to<T>(block, at, after_.weight);
    } else {
      for_each_run([&](float (&run)[Run], const Coordinates& first) {
        finish_run(run, first, first.c < e_.channels ? place.pixels : 0, functor);
      });
    }
    zero_spare_lanes(block, at.channels);
    if (y_.has_vectors() || packs_bytes_) quantize(block);
    if (!y_.has_vectors()) {
      return for_each_run(
          [&](float (&run)[Run], const Coordinates& first) { store_scattered<LaneStride>(run, first, place.pixels); });
    }
    if (at.k >= e_.stored_channels) return;
    with_packer(e_.y.type, e_.y.quantization.zero_point, [&](const auto& packer) { y_.store(packer, block, at); });
  }

  template <int Count>
  CONVOY_DEVICE void scale(Values (&blocks)[Count], const WarpChannels& channels, int k) const {
    if (!is_affine_) return;
    float multiplier[kBlockChannels];
    float bias[kBlockChannels];
#pragma unroll
    for (int c = 0; c < kBlockChannels; ++c) {
      multiplier[c] = channels.multiplier(k + c);
      bias[c] = channels.bias(k + c);
    }
    change_each(blocks, [&](float value, int, int c, int) { return fmaf(value, multiplier[c], bias[c]); });
  }

  template <int Count>
  CONVOY_DEVICE void activate_piecewise(Values (&blocks)[Count]) const {
    if (e_.activation.kind == Activation::identity) return;
    if (e_.activation.kind == Activation::leaky_relu) {
      change_each(blocks,
                  [&](float value, int, int, int) { return value < 0 ? value * e_.activation.negative_slope : value; });
    } else if (has_upper_bound_) {
      change_each(blocks, [&](float value, int, int, int) {
        return clamp_keeping_nan(value, e_.activation.lower, e_.activation.upper);
      });
    } else {
      change_each(blocks, [&](float value, int, int, int) { return max_keeping_nan(value, e_.activation.lower); });
    }
  }

  template <int Count>
  CONVOY_DEVICE void zero_spare_lanes(Values (&blocks)[Count], int channels) const {
    if (e_.stored_channels == e_.channels) return;
    change_each(blocks, [&](float value, int, int c, int) { return c < channels ? value : 0; });
  }

  template <int Count>
  CONVOY_DEVICE void quantize(Values (&blocks)[Count]) const {
    const float step = e_.y.quantization.scale;
    if (step == 1) return;
    change_each(blocks, [&](float value, int, int, int) { return divide_for_byte(value, step, reciprocal_scale_); });
  }

  template <class Accessor>
  static CONVOY_DEVICE void add_run(float (&values)[Run], float weight, const Accessor& z, const Coordinates& at,
                                    int pixels) {
    const std::int64_t first = z.addressing.offset(at);
    float addend[Run];
    with_element_type(z.type, [&](auto element) {  // One branch, so that all the loads are in flight together.
#pragma unroll
      for (int i = 0; i < Run; ++i) {
        const std::int64_t index = first + min(i, pixels - 1) * z.addressing.column;
        addend[i] = real_of(load_element<decltype(element)>(z.data, index), z.quantization);
      }
    });
#pragma unroll
    for (int i = 0; i < Run; ++i) values[i] = fmaf(weight, addend[i], values[i]);
  }

  template <class Functor>
  CONVOY_DEVICE void finish_run(float (&values)[Run], const Coordinates& at, int pixels, const Functor& functor) const {
    if (pixels <= 0) return;
    if (e_.residual_before.data != nullptr) add_run(values, 1, e_.residual_before, at, pixels);
    e_.activation.apply(values);
#pragma unroll
    for (int i = 0; i < Run; ++i) {
      if (i < pixels) values[i] = functor(values[i], Coordinates{at.n, at.c, at.h, at.w + i});
    }
    if (e_.residual_after.data != nullptr) add_run(values, 1, e_.residual_after, at, pixels);
    if (e_.beta != 0) add_run(values, e_.beta, e_.y, at, pixels);
  }

  template <int LaneStride>
  CONVOY_DEVICE void store_scattered(float (&values)[Run], Coordinates at, int pixels) const {
    const Addressing& addressing = e_.y.addressing;
    std::int64_t step = addressing.column;
    int count = at.c < e_.stored_channels ? pixels : 0;
    if (y_.order() == BlockOrder::scattered_pixels) {
      transpose_across_lanes<LaneStride>(values);
      const int pixel = static_cast<int>(threadIdx.x / LaneStride % Run);
      at.c -= std::int64_t{pixel} * kBlockChannels;
      at.w += pixel;
      step = kBlockChannels * addressing.channel;
      count = pixel < pixels ? static_cast<int>(e_.channels - at.c + kBlockChannels - 1) / kBlockChannels : 0;
    }
    const std::int64_t first = addressing.offset(at);
    const auto store_as = [&](DataType known, Quantization quantization) {
#pragma unroll
      for (int i = 0; i < Run; ++i) {
        if (i < count) store_real(e_.y.data, first + i * step, known, quantization, values[i]);
      }
    };
    if (e_.y.type == DataType::fp16) return store_as(DataType::fp16, {});
    if (e_.y.type == DataType::bf16) return store_as(DataType::bf16, {});
    if (e_.y.type == DataType::fp32 || e_.stores_exact_sum) return store_as(DataType::fp32, {});
    if (sizeof(T) == 1 && packs_bytes_) {
      const auto bytes = pack(PackShiftedInt8(e_.y.type, e_.y.quantization.zero_point), values);
#pragma unroll
      for (int i = 0; i < Run; ++i) {
        if (i < count) static_cast<std::uint8_t*>(e_.y.data)[first + i * step] = element_of<std::uint8_t>(bytes, i);
      }
      return;
    }
    rolled_for_each(values, [&](float value, int i) {
      if (i < count) store_real(e_.y.data, first + i * step, e_.y.type, e_.y.quantization, value);
    });
  }

  BoundEpilogue e_;
  BlockTensor<void> y_;
  Addend before_, after_;
  float reciprocal_scale_;
  bool is_affine_, has_upper_bound_;
  bool is_unrolled_;  ///< The activation and the addends of a block need no loop over its channels.
  bool is_usual_;
  bool packs_bytes_;  ///< Scattered bytes need no division each.
};

}  // namespace convoy::detail::CONVOY_GPU

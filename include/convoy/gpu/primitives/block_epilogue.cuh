// The epilogue for a thread that holds blocks of sums, each 4 consecutive channels by a run of consecutive pixels.
//
// Such a block can be stored in whole vectors along either of its sides, so every layout is written straight from
// registers. Scale, bias and the piecewise-linear activations are unrolled. Residuals, the smooth activations, the
// user's functor and unaligned outputs go through rolled loops, which keeps kernels small and quick to compile.
#pragma once

#include <algorithm>
#include <cstdint>
#include <type_traits>

#include "convoy/core/bound_epilogue.hpp"
#include "convoy/gpu/primitives/pack.cuh"
#include "convoy/gpu/primitives/vector.cuh"

namespace convoy::detail::CONVOY_GPU {

inline constexpr int kBlockChannels = 4;

template <class T, int Run>
struct PixelRun {
  T pixel[Run];
};

template <class T, int Run>
struct Block {
  PixelRun<T, Run> channel[kBlockChannels];
};

/// Where a run of pixels starts in the output, and how many of them exist.
struct RunPlace {
  int row, column, pixels;
};

enum class StoreOrder : std::uint8_t {
  channels,            ///< A vector for each pixel: NHWC and VECT_C.
  pixels,              ///< A vector for each channel: NCHW.
  whole_block,         ///< Bytes in 4 lanes, where a block is contiguous.
  scattered_channels,  ///< Element by element.
  scattered_pixels,    ///< Element by element, after lanes trade values so that a warp writes along the row.
};

inline StoreOrder store_order_for(const TensorDesc& y, bool exact_sum, int run) {
  const Addressing at = addressing_of(y);
  const std::int64_t size = size_of(y.type);
  const auto aligned = [&](std::int64_t elements, auto... strides) {
    const std::int64_t bytes = std::min<std::int64_t>(elements * size, kFullAlignment);
    return y.alignment >= bytes && ((strides * size % bytes == 0) && ...);
  };
  const bool has_vectors =
      has_short_strides(y) && (y.type == DataType::int32 ? exact_sum : has_normal_reciprocal(y.quantization.scale));
  const bool whole_runs = y.shape.w() % run == 0;
  if (has_vectors && y.lanes > 1) {
    if (size == 1 && y.lanes == kBlockChannels && at.column == kBlockChannels && whole_runs &&
        aligned(std::int64_t{kBlockChannels} * run, at.outer, at.channel, at.row)) {
      return StoreOrder::whole_block;
    }
    if (aligned(kBlockChannels, at.outer, at.channel, at.row, at.column)) return StoreOrder::channels;
  } else if (has_vectors) {
    if (at.column == 1 && whole_runs && aligned(run, at.outer, at.channel, at.row)) return StoreOrder::pixels;
    if (at.channel == 1 && y.shape.c() % kBlockChannels == 0 && aligned(kBlockChannels, at.outer, at.row, at.column)) {
      return StoreOrder::channels;
    }
  }
  return y.lanes == 1 && at.column < at.channel ? StoreOrder::scattered_pixels : StoreOrder::scattered_channels;
}

template <int Run>
class BlockEpilogue {
 public:
  BlockEpilogue(const Problem& problem, const Arguments& args)
      : e_(problem, args),
        reciprocal_scale_(1 / problem.y.quantization.scale),
        order_(store_order_for(problem.y, e_.stores_exact_sum, Run)),
        is_affine_(e_.alpha != 1 || e_.scale != nullptr || e_.bias != nullptr),
        is_piecewise_linear_(e_.residual_before.data == nullptr && e_.residual_after.data == nullptr && e_.beta == 0 &&
                             (e_.activation == Activation::identity || e_.activation == Activation::clamp ||
                              e_.activation == Activation::leaky_relu)) {}

  /// Finishes and stores channels k to k + 3 of image n, with block i at locate(i). The whole warp calls it, and lanes
  /// `LaneStride` apart hold consecutive groups of channels of the same pixels, eight groups in all.
  template <int LaneStride, class Sum, int Blocks, class Locate, class Functor>
  CONVOY_DEVICE void finish(const Block<Sum, Run> (&sums)[Blocks], int n, int k, Locate locate,
                            const Functor& functor) const {
    Values blocks[Blocks];
    const auto each = [&](auto change) {
#pragma unroll
      for (int i = 0; i < Blocks * kBlockChannels * Run; ++i) {
        const int b = i / (kBlockChannels * Run);
        const int c = i / Run % kBlockChannels;
        float& value = blocks[b].channel[c].pixel[i % Run];
        value = change(value, sums[b].channel[c].pixel[i % Run], c);
      }
    };

    if (std::is_integral_v<Sum> && e_.stores_exact_sum) {
      each([](float&, Sum sum, int) { return bit_cast<float>(sum); });
    } else {
      each([](float&, Sum sum, int) { return static_cast<float>(sum); });
    }
    if (is_affine_) {
      float multiplier[kBlockChannels];
      float bias[kBlockChannels];
      load_channel_values(e_, k, multiplier, bias);
      each([&](float value, Sum, int c) { return fmaf(value, multiplier[c], bias[c]); });
    }
    if (!is_piecewise_linear_) {
      for_each_run(blocks, n, k, locate, [&](auto& run, const Coordinates& at, int pixels) {
        finish_run(run.pixel, at, at.c < e_.channels ? pixels : 0, functor);
      });
    } else if (e_.activation == Activation::clamp) {
      each([&](float value, Sum, int) { return clamp_in_registers(value, e_.lower, e_.upper); });
    } else if (e_.activation == Activation::leaky_relu) {
      each([&](float value, Sum, int) { return value < 0 ? value * e_.negative_slope : value; });
    }
    if (e_.stored_channels != e_.channels) {
      each([&](float value, Sum, int c) { return k + c < e_.channels ? value : 0; });
    }

    if (order_ == StoreOrder::scattered_channels || order_ == StoreOrder::scattered_pixels) {
      for_each_run(blocks, n, k, locate, [&](auto& run, const Coordinates& at, int pixels) {
        store_scattered<LaneStride>(run.pixel, at, pixels);
      });
      return;
    }
    if (e_.y.quantization.scale != 1) {
      each([&](float value, Sum, int) { return divide_by_scale(value, e_.y.quantization.scale, reciprocal_scale_); });
    }
    if (k >= e_.stored_channels) return;
    with_packer(e_.y.type, e_.y.quantization.zero_point,
                [&](const auto& packer) { store_vectors(packer, blocks, n, k, locate); });
  }

 private:
  using Values = Block<float, Run>;

  template <int Blocks, class Locate, class Body>
  static CONVOY_DEVICE void for_each_run(Values (&blocks)[Blocks], int n, int k, Locate locate, Body body) {
    rolled_for_each(blocks, [&](Values& block, int b) {
      const RunPlace place = locate(b);
      rolled_for_each(block.channel, [&](PixelRun<float, Run>& run, int c) {
        body(run, Coordinates{n, k + c, place.row, place.column}, place.pixels);
      });
    });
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
    e_.activate(values);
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
    if (order_ == StoreOrder::scattered_pixels) {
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
    rolled_for_each(values, [&](float value, int i) {
      if (i < count) store_real(e_.y.data, first + i * step, e_.y.type, e_.y.quantization, value);
    });
  }

  template <class Packer, int Blocks, class Locate>
  CONVOY_DEVICE void store_vectors(const Packer& packer, const Values (&blocks)[Blocks], int n, int k,
                                   Locate locate) const {
    const Addressing& addressing = e_.y.addressing;
    char* const origin = static_cast<char*>(e_.y.data) + addressing.offset({n, k, 0, 0}) * Packer::kBytes;
    const int row_bytes = static_cast<int>(addressing.row) * Packer::kBytes;
    const int column_bytes = static_cast<int>(addressing.column) * Packer::kBytes;
    const auto each_block = [&](auto store) {
#pragma unroll
      for (int b = 0; b < Blocks; ++b) {
        const RunPlace place = locate(b);
        store(blocks[b], advance(advance(origin, place.row, row_bytes), place.column, column_bytes), place.pixels);
      }
    };
    const auto pack_pixel = [&](const Values& block, int i) {
      const auto& c = block.channel;
      return pack(packer, {c[0].pixel[i], c[1].pixel[i], c[2].pixel[i], c[3].pixel[i]});
    };

    if (order_ == StoreOrder::channels) {
      each_block([&](const Values& block, char* to, int pixels) {
#pragma unroll
        for (int i = 0; i < Run; ++i) {
          const auto words = pack_pixel(block, i);
          if (i < pixels) store_words(advance(to, i, column_bytes), words);
        }
      });
    } else if (order_ == StoreOrder::pixels) {
      const int channels = static_cast<int>(e_.channels) - k;
      each_block([&](const Values& block, char* to, int pixels) {
#pragma unroll
        for (int c = 0; c < kBlockChannels; ++c, to += addressing.channel * Packer::kBytes) {
          const auto words = pack(packer, block.channel[c].pixel);
          if (pixels > 0 && c < channels) store_words(to, words);
        }
      });
    } else if constexpr (Packer::kBytes == 1) {
      each_block([&](const Values& block, char* to, int pixels) {
        Words<Run> words;
#pragma unroll
        for (int i = 0; i < Run; ++i) words[i] = pack_pixel(block, i)[0];
        if (pixels > 0) store_words(to, words);
      });
    }
  }

  BoundEpilogue e_;
  float reciprocal_scale_;
  StoreOrder order_;
  bool is_affine_;
  bool is_piecewise_linear_;
};

}  // namespace convoy::detail::CONVOY_GPU

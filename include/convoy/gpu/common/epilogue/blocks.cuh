// Blocks of 4 consecutive channels by a run of consecutive pixels. Such a block moves in whole vectors along either of
// its sides, so a thread can read or write every layout straight from its registers.
#pragma once

#include <algorithm>
#include <cstdint>
#include <type_traits>

#include "convoy/core/accessors.hpp"
#include "convoy/gpu/arch/vector.cuh"
#include "convoy/gpu/common/epilogue/pack.cuh"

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

enum class BlockOrder : std::uint8_t {
  channels,            ///< A vector for each pixel: NHWC and VECT_C.
  pixels,              ///< A vector for each channel: NCHW.
  whole_block,         ///< Bytes in 4 lanes, where a block is contiguous.
  scattered_channels,  ///< Element by element.
  scattered_pixels,    ///< Element by element, after lanes trade values so that a warp writes along the row.
};

inline BlockOrder block_order_for(const TensorDesc& y, bool exact_sum, int run) {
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
      return BlockOrder::whole_block;
    }
    if (aligned(kBlockChannels, at.outer, at.channel, at.row, at.column)) return BlockOrder::channels;
  } else if (has_vectors) {
    if (at.column == 1 && whole_runs && aligned(run, at.outer, at.channel, at.row)) return BlockOrder::pixels;
    if (at.channel == 1 && y.shape.c() % kBlockChannels == 0 && aligned(kBlockChannels, at.outer, at.row, at.column)) {
      return BlockOrder::channels;
    }
  }
  return y.lanes == 1 && at.column < at.channel ? BlockOrder::scattered_pixels : BlockOrder::scattered_channels;
}

/// Replaces each value by change(value, block, channel, pixel).
template <int Run, int Count, class Change>
CONVOY_DEVICE void change_each(Block<float, Run> (&blocks)[Count], Change change) {
#pragma unroll
  for (int i = 0; i < Count * kBlockChannels * Run; ++i) {
    const int b = i / (kBlockChannels * Run);
    const int c = i / Run % kBlockChannels;
    float& value = blocks[b].channel[c].pixel[i % Run];
    value = change(value, b, c, i % Run);
  }
}

/// A thread's channels k to k + 3 of image n, in a tensor whose order has vectors. Block i lies at places[i].
template <int Count>
struct BlockPlaces {
  int n, k;
  int channels;  ///< Those from k on that exist.
  RunPlace places[Count];
};

/// A tensor in which blocks are aligned vectors.
template <class Void>
class BlockTensor {
 public:
  BlockTensor() = default;
  BlockTensor(const TensorAccessor<Void>& tensor, BlockOrder order) : tensor_(tensor), order_(order) {}

  [[nodiscard]] CONVOY_HOST_DEVICE bool has_vectors() const { return order_ <= BlockOrder::whole_block; }
  [[nodiscard]] CONVOY_DEVICE BlockOrder order() const { return order_; }

  /// Adds `weight` times its elements, which are of type T. The last pixel or channel stands in for those that do not
  /// exist, so that no condition keeps a block's loads apart.
  template <class T, int Run, int Count>
  CONVOY_DEVICE void add_to(Block<float, Run> (&blocks)[Count], const BlockPlaces<Count>& at, float weight) const {
    constexpr int kBytes = sizeof(T);
    if (at.channels <= 0) return;
    const auto add = [&](float& value, T element) {
      value = fmaf(weight, real_of(element, tensor_.quantization), value);
    };
    if (order_ == BlockOrder::pixels) {
      return for_each_block<kBytes>(at, [&](int b, const char* from, int /*pixels*/) {
#pragma unroll
        for (int c = 0; c < kBlockChannels; ++c) {
          const auto run = load_words<Run * kBytes / 4>(from + min(c, at.channels - 1) * channel_bytes<kBytes>());
#pragma unroll
          for (int i = 0; i < Run; ++i) add(blocks[b].channel[c].pixel[i], element_of<T>(run, i));
        }
      });
    }
    for_each_block<kBytes>(at, [&](int b, const char* from, int pixels) {
#pragma unroll
      for (int i = 0; i < Run; ++i) {
        const auto quad = load_words<kBytes>(advance(from, min(i, pixels - 1), column_bytes<kBytes>()));
#pragma unroll
        for (int c = 0; c < kBlockChannels; ++c) add(blocks[b].channel[c].pixel[i], element_of<T>(quad, c));
      }
    });
  }

  template <class Packer, int Run, int Count>
  CONVOY_DEVICE void store(const Packer& packer, const Block<float, Run> (&blocks)[Count],
                           const BlockPlaces<Count>& at) const {
    constexpr int kBytes = Packer::kBytes;
    const auto pack_pixel = [&](int b, int i) {
      const auto& c = blocks[b].channel;
      return pack(packer, {c[0].pixel[i], c[1].pixel[i], c[2].pixel[i], c[3].pixel[i]});
    };
    if (order_ == BlockOrder::channels) {
      for_each_block<kBytes>(at, [&](int b, char* to, int pixels) {
#pragma unroll
        for (int i = 0; i < Run; ++i) {
          const auto words = pack_pixel(b, i);
          if (i < pixels) store_words(advance(to, i, column_bytes<kBytes>()), words);
        }
      });
    } else if (order_ == BlockOrder::pixels) {
      for_each_block<kBytes>(at, [&](int b, char* to, int /*pixels*/) {
#pragma unroll
        for (int c = 0; c < kBlockChannels; ++c, to += channel_bytes<kBytes>()) {
          const auto words = pack(packer, blocks[b].channel[c].pixel);
          if (c < at.channels) store_words(to, words);
        }
      });
    } else if constexpr (kBytes == 1) {
      for_each_block<kBytes>(at, [&](int b, char* to, int /*pixels*/) {
        Words<Run> words;
#pragma unroll
        for (int i = 0; i < Run; ++i) words[i] = pack_pixel(b, i)[0];
        store_words(to, words);
      });
    }
  }

 private:
  using Byte = std::conditional_t<std::is_const_v<Void>, const char, char>;

  template <int Bytes>
  [[nodiscard]] CONVOY_DEVICE std::int64_t channel_bytes() const {
    return tensor_.addressing.channel * Bytes;
  }

  template <int Bytes>
  [[nodiscard]] CONVOY_DEVICE int column_bytes() const {
    return static_cast<int>(tensor_.addressing.column) * Bytes;
  }

  /// Calls use(block, address, pixels) for each block that has pixels.
  template <int Bytes, int Count, class Use>
  CONVOY_DEVICE void for_each_block(const BlockPlaces<Count>& at, Use use) const {
    Byte* const origin = static_cast<Byte*>(tensor_.data) + tensor_.addressing.offset({at.n, at.k, 0, 0}) * Bytes;
    const int row_bytes = static_cast<int>(tensor_.addressing.row) * Bytes;
#pragma unroll
    for (int b = 0; b < Count; ++b) {
      const auto [row, column, pixels] = at.places[b];
      if (pixels > 0) use(b, advance(advance(origin, row, row_bytes), column, column_bytes<Bytes>()), pixels);
    }
  }

  TensorAccessor<Void> tensor_;
  BlockOrder order_ = BlockOrder::scattered_channels;
};

}  // namespace convoy::detail::CONVOY_GPU

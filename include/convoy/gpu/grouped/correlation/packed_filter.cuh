// The filter in the order of the tensor cores' fragments: by strip, k-block, filter row and column, with a block of 16
// outputs by 32 bytes of inputs for each half of a strip. The zeros off the diagonal are stored, and a data gradient's
// filter is transposed and reversed here, so the kernel knows only one pass. FP8 weights are widened to FP16 here too.
#pragma once

#include <cstddef>
#include <cstdint>

#include "convoy/core/accessors.hpp"
#include "convoy/gpu/arch/fp8.cuh"
#include "convoy/gpu/grouped/band.cuh"
#include "convoy/gpu/runtime/launch.cuh"

CONVOY_BEGIN_PER_FILE(gpu::grouped)

inline constexpr int kKBlockWords = kMmaBytes / 4;
inline constexpr int kHalfChannels = 16;
inline constexpr int kHalfBytes = kHalfChannels * kMmaBytes;

/// A k-block is what one MMA takes. FP8 is multiplied as FP16, so a small group wastes no more of one than in FP16.
template <class T>
inline constexpr int kKBlockChannels = Traits<Widened<T>>::kMmaDepth;

/// The byte at which a k-block has one input's weight. A lane loads four neighbouring FP8 inputs and widens them into
/// both its words of a fragment, so the weights follow that order.
template <class T>
CONVOY_DEVICE int weight_byte(int input) {
  return Traits<T>::kIsFp8 ? (input / 4 + input / 2 % 2 * 4) * 4 + input % 2 * 2 : input * Traits<T>::kBytes;
}

/// Where the lane with g = lane / 4 and t = lane % 4 finds its 16 bytes of a block. The exchange among four lanes costs
/// them nothing, and spares the scalar products a conflict of banks.
CONVOY_DEVICE int fragment_offset(int g, int t) { return (4 * g + (t ^ (g / 2))) * kChunkBytes; }

/// Where a word of a k-block lies for one output of a strip. The outputs are shuffled so that a thread's accumulators
/// are for Strip / 4 consecutive channels.
template <int Strip>
CONVOY_DEVICE int weight_offset(int output, int word) {
  const int own = output % (Strip / 4);
  const int g = output / (Strip / 4) * 2 + own % 2;
  return own / 4 * kHalfBytes + fragment_offset(g, word % 4) + own / 2 % 2 * 8 + word / 4 * 4;
}

template <class T, int Strip>
class FilterPacker {
 public:
  FilterPacker(const Problem& problem, const Arguments& args, const Band& band, void* packed)
      : w_(problem, args),
        band_(band),
        packed_(static_cast<char*>(packed)),
        k_blocks_(band.most_k_blocks()),
        rows_(problem.w.shape.r()),
        columns_(problem.w.shape.s()),
        is_transposed_(problem.pass == Pass::backward_data) {}

  /// A pair is the two words that a lane has for one MMA.
  [[nodiscard]] CONVOY_HOST_DEVICE int pairs() const {
    return band_.strips() * k_blocks_.value() * rows_.value() * columns_.value() * Strip * 4;
  }

  CONVOY_DEVICE void pack_pair(unsigned index) const {
    constexpr int kPerWord = kKBlockChannels<T> / kKBlockWords;
    const auto word = static_cast<int>(index % 4);
    const auto own_output = static_cast<int>(index / 4 % Strip);
    const auto tap = static_cast<int>(index / 4 / Strip);
    const auto [line, s] = columns_.divide(tap);
    const auto [layer, r] = rows_.divide(line);
    const auto [strip, k_block] = k_blocks_.divide(layer);
    const int output = strip * Strip + own_output;
    const ChannelRange group = band_.inputs_of(output, output);
    const Coordinates corner = is_transposed_ ? Coordinates{group.begin, band_.place_in_group(output),
                                                            rows_.value() - 1 - r, columns_.value() - 1 - s}
                                              : Coordinates{output, 0, r, s};
    const T* const weights = static_cast<const T*>(w_.data) + w_.offset(corner);
    const int first = band_.reach(strip).first - group.begin + k_block * kKBlockChannels<T>;
    const int inputs = output < band_.outputs() ? group.end - group.begin : 0;
    std::uint32_t bits[2 * kPerWord];
#pragma unroll
    for (int i = 0; i < 2 * kPerWord; ++i) {
      const int input =
          first + (Traits<T>::kIsFp8 ? 4 * word + i : (word + i / kPerWord * 4) * kPerWord + i % kPerWord);
      const std::int64_t offset = is_transposed_ ? input * w_.addressing.outer : w_.addressing.channel_offset(input);
      bits[i] = input >= 0 && input < inputs ? load_constant_bits<sizeof(T)>(weights + offset) : 0;
      if constexpr (Traits<T>::kIsFp8) bits[i] = widen_pair<FilterElement<T>>(bits[i], 0);
    }
    Words<2> pair{};
#pragma unroll
    for (int i = 0; i < 2 * kPerWord; ++i) pair[i / kPerWord] |= bits[i] << (i % kPerWord * 32 / kPerWord);
    store_words(packed_ + tap * Strip * kMmaBytes + weight_offset<Strip>(own_output, word), pair);
  }

 private:
  FilterAccessor w_;
  Band band_;
  char* packed_;
  Divisor k_blocks_, rows_, columns_;
  bool is_transposed_;
};

template <class T, int Strip>
__global__ void pack_filter_kernel(const FilterPacker<T, Strip> packer) {
  if (first_item() < packer.pairs()) packer.pack_pair(static_cast<unsigned>(first_item()));
}

CONVOY_END_PER_FILE

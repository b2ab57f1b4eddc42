// Copies pixels of a tensor in any layout into the words that tiles multiply.
#pragma once

#include <algorithm>
#include <cstdint>

#include "convoy/core/accessors.hpp"
#include "convoy/cpu/routines.hpp"

namespace convoy::detail::cpu {

/// How many of `count` channels from `first` on are evenly spaced: all, but for VECT_C.
inline std::int64_t channel_run(const Addressing& at, std::int64_t first, std::int64_t count) {
  return at.lane_bits == 0 ? count : std::min(count, (((first >> at.lane_bits) + 1) << at.lane_bits) - first);
}

/// The distance between the channels of such a run.
inline std::int64_t channel_step(const Addressing& at) { return at.lane_bits == 0 ? at.channel : 1; }

template <class Void>
auto* address_of(const TensorAccessor<Void>& tensor, const Coordinates& at) {
  using Byte = std::conditional_t<std::is_const_v<Void>, const char, char>;
  return static_cast<Byte*>(tensor.data) + (tensor.addressing.offset(at) * size_of(tensor.type));
}

struct Gatherer {
  InputAccessor x;
  CopyRoutine copy;
  int element_bytes = 4;
  int channels_per_word = 1;
  ByteFormat format = {};  ///< With one channel to a word, its fields are the owner's to set.

  /// Where words go. The pitches count elements, and one of them is 1.
  struct Target {
    char* data;
    std::int64_t word_pitch, pixel_pitch;
  };

  /// Takes `pixels` pixels from `at` on, which are `spacing` columns apart.
  void operator()(Target to, Coordinates at, std::int64_t pixels, std::int64_t spacing, std::int64_t channels) {
    const Addressing& from = x.addressing;
    const std::int64_t pixel_step = pixels > 1 ? from.column * spacing : 0;
    const std::int64_t word_step = channel_step(from) * channels_per_word;
    for (const std::int64_t end = at.c + channels; at.c < end;) {
      const std::int64_t words =
          std::max<std::int64_t>(channel_run(from, at.c, end - at.c) >> (channels_per_word / 2), 1);
      // The last word may lack channels. It repeats one in their place, whose weight is 0.
      for (int i = 1; i < channels_per_word; ++i) {
        format.fields[i] = from.channel_offset(std::min(at.c + i, end - 1)) - from.channel_offset(at.c);
      }
      const char* const source = address_of(x, at);
      if (to.word_pitch != 1 || words == 1) {
        copy({to.data, to.word_pitch, to.pixel_pitch, source, word_step, pixel_step, words, pixels, &format});
      } else if (to.pixel_pitch == words && pixel_step == words * word_step) {
        copy({to.data, 0, 1, source, 0, word_step, 1, pixels * words, &format});
      } else {
        copy({to.data, to.pixel_pitch, 1, source, pixel_step, word_step, pixels, words, &format});
      }
      at.c += words * channels_per_word;
      if (at.c < end) to.data += words * to.word_pitch * element_bytes;
    }
  }
};

}  // namespace convoy::detail::cpu

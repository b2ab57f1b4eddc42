// The prologue's arithmetic over a thread's registers, for the loaders and the pass that run it.
#pragma once

#include <cstdint>

#include "convoy/core/bound_prologue.hpp"
#include "convoy/gpu/common/epilogue/pack.cuh"
#include "convoy/gpu/common/epilogue/quantizer.cuh"

CONVOY_BEGIN_PER_FILE(gpu)

/// The scales and shifts of consecutive channels of one image. `c` and the number of channels are multiples of
/// `Channels`.
template <int Channels>
class PrologueFactors {
 public:
  CONVOY_DEVICE PrologueFactors(const BoundPrologue& prologue, std::int64_t n, std::int64_t c) {
    load(prologue.scale, n, c, 1, scale_);
    load(prologue.shift, n, c, 0, shift_);
  }

  /// Value i belongs to channel i % Channels. The results are as accurate as an `Out` can show.
  template <class Out, int Count>
  CONVOY_DEVICE void apply(const BoundActivation& activation, float (&values)[Count]) const {
    change_each(values, [&](float x, int i) { return fmaf(x, scale_[i % Channels], shift_[i % Channels]); });
    activation.apply<Out>(values);
  }

 private:
  static CONVOY_DEVICE void load(const ImageChannelValues& from, std::int64_t n, std::int64_t c, float absent,
                                 float (&values)[Channels]) {
    const std::int64_t first = n * from.image_step + c;
    const bool has_quads = from.type == DataType::fp32 && reinterpret_cast<std::uintptr_t>(from.data) % 16 == 0;
    if (from.data == nullptr) {
      change_each(values, [&](float, int) { return absent; });
    } else if (Channels % 4 == 0 && has_quads) {
      const float* const floats = static_cast<const float*>(from.data) + first;
      change_each(values, [&](float, int i) { return __uint_as_float(load_words<4>(floats + i / 4 * 4)[i % 4]); });
    } else if (from.type == DataType::fp32) {
      change_each(values, [&](float, int i) { return load_element<float>(from.data, first + i); });
    } else {
      change_each(values, [&](float, int i) {
        return real_of_bits(load_element<std::uint16_t>(from.data, first + i), from.type);
      });
    }
  }

  float scale_[Channels] = {}, shift_[Channels] = {};
};

/// Runs the prologue on pieces of `Width` elements. To is From, or else E4M3 with this quantization.
template <class From, class To, int Width, int Channels, int Count, int FromWords, int ToWords>
CONVOY_DEVICE void apply_prologue(const BoundActivation& activation, const PrologueFactors<Channels>& factors,
                                  const Words<FromWords> (&from)[Count], Words<ToWords> (&to)[Count],
                                  [[maybe_unused]] const Quantization& quantization = {}) {
  float values[Count * Width] = {};
  change_each(values, [&](float, int i) { return float_of<From>(from[i / Width], i % Width); });
  factors.template apply<Widened<To>>(activation, values);
  if constexpr (Traits<To>::kIsFp8) divide_for_fp8(values, quantization.whole_scale());
#pragma unroll
  for (int piece = 0; piece < Count; ++piece) {
    float padded[ToWords * 4 / Traits<To>::kBytes] = {};
    change_each(padded, [&](float, int i) { return values[piece * Width + i % Width]; });
    to[piece] = pack(PackerOf<To>{}, padded);
  }
}

CONVOY_END_PER_FILE

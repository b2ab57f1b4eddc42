// The epilogue for a thread that holds a line of evenly spaced pixels, each with a few consecutive channels.
//
// Outputs and residuals of the input's type, T, move as vectors. Other types and unaligned views go through rolled
// loops, which keeps the kernels small.
#pragma once

#include <cstdint>
#include <type_traits>

#include "convoy/core/bound_epilogue.hpp"
#include "convoy/gpu/common/epilogue/pack.cuh"
#include "convoy/gpu/depthwise/correlation.cuh"

namespace convoy::detail::CONVOY_GPU::depthwise {

/// From one pixel of a line to the next.
struct LineStep {
  int images = 0, rows = 0, columns = 0;

  [[nodiscard]] CONVOY_HOST_DEVICE std::int64_t in(const Addressing& at) const {
    return images * at.outer + rows * at.row + columns * at.column;
  }
};

struct Line {
  int image, channel, row, column;  ///< Of the first pixel.
  unsigned present;                 ///< A bit for each pixel that exists.
  char* address;
};

/// `MayBeContiguous` compiles one store for the whole line.
template <class T, int Pixels, int Channels, bool MayBeContiguous>
class LineEpilogue {
 public:
  static constexpr int kValues = Pixels * Channels;

  struct Affine {
    float multiplier[Channels], bias[Channels];
  };

  LineEpilogue(const Problem& problem, const Arguments& args, LineStep step)
      : e_(problem, args),
        step_(step),
        step_bytes_(static_cast<int>(step.in(e_.y.addressing) * size_of(problem.y.type))),
        size_(size_of(problem.y.type)),
        reciprocal_scale_(1 / problem.y.quantization.scale),
        is_affine_(e_.alpha != 1 || e_.scale != nullptr || e_.bias != nullptr),
        has_vectors_(is_native(problem.y) && has_normal_reciprocal(problem.y.quantization.scale)),
        is_contiguous_(MayBeContiguous && lines_are_contiguous(problem.y, step)) {
    const EpilogueDesc& e = problem.epilogue;
    if (e.residual_before) addends_[0] = {e_.residual_before, 1, is_native(*e.residual_before)};
    if (e.residual_after) addends_[1] = {e_.residual_after, 1, is_native(*e.residual_after)};
    if (e.beta != 0) addends_[2] = {InputAccessor(problem.y, args.y), e.beta, is_native(problem.y)};
    has_extras_ = e.residual_before || e.residual_after || e.beta != 0 || e.activation != Activation::identity;
    only_clamps_ = !e.residual_before && !e.residual_after && e.beta == 0 && e.activation == Activation::clamp;
    is_plain_ = !has_extras_ && e_.stored_channels == e_.channels && problem.y.quantization.scale == 1;
    is_usual_ = is_plain_ && has_vectors_ && is_affine_ == std::is_integral_v<T> && problem.y.type == data_type_of<T> &&
                problem.y.quantization.zero_point == 0;
  }

  static bool can_step(const TensorDesc& y, LineStep step) {
    const Addressing at = addressing_of(y);
    const std::int64_t elements = saturating_mul(step.images, at.outer) + saturating_mul(step.rows, at.row) +
                                  saturating_mul(step.columns, at.column);
    return elements <= INT32_MAX / 4;
  }

  [[nodiscard]] CONVOY_DEVICE int stored_channels() const { return static_cast<int>(e_.stored_channels); }

  [[nodiscard]] CONVOY_DEVICE char* address_of(int image, int channel, int row, int column) const {
    return static_cast<char*>(e_.y.data) + e_.y.addressing.offset({image, channel, row, column}) * size_;
  }

  [[nodiscard]] CONVOY_DEVICE Affine affine_of(int channel) const {
    Affine affine{};
    if (!is_affine_) return affine;
#pragma unroll
    for (int c = 0; c < Channels; ++c) {
      const int k = min(channel + c, static_cast<int>(e_.channels) - 1);
      affine.multiplier[c] = e_.multiplier_of(k);
      affine.bias[c] = e_.bias_of(k);
    }
    return affine;
  }

  /// `sums` has the channels innermost.
  template <class Sum, class Functor>
  CONVOY_DEVICE void finish(const Sum (&sums)[kValues], const Affine& affine, const Line& line,
                            const Functor& functor) const {
    float values[kValues];
    each(values, [&](float, int i) { return static_cast<float>(sums[i]); });
    const auto scale_and_shift = [&] {
      each(values, [&](float v, int i) { return fmaf(v, affine.multiplier[i % Channels], affine.bias[i % Channels]); });
    };
    if (__builtin_expect(is_usual_, true)) {
      if (std::is_integral_v<T>) scale_and_shift();
      return store_vectors(UsualPacker{}, values, line);
    }
    if (std::is_integral_v<T> && e_.stores_exact_sum) {
      each(values, [&](float, int i) { return __int_as_float(static_cast<int>(sums[i])); });
    }
    if (is_affine_) scale_and_shift();
    if (!is_plain_) {
      if (only_clamps_) {
        each(values, [&](float v, int) { return clamp_keeping_nan(v, e_.activation.lower, e_.activation.upper); });
      } else if (has_extras_) {
        apply_extras(values, line, functor);
      }
      if (line.channel + Channels > static_cast<int>(e_.channels)) {
        each(values, [&](float v, int i) { return is_real(line, i) ? v : 0; });
      }
      if (std::is_integral_v<T> && has_vectors_ && e_.y.quantization.scale != 1) {
        each(values, [&](float v, int) { return divide_by_scale(v, e_.y.quantization.scale, reciprocal_scale_); });
      }
    }
    if (!has_vectors_) return store_elements(values, line);
    if constexpr (std::is_integral_v<T>) {
      store_vectors(PackShiftedInt8(e_.y.type, e_.y.quantization.zero_point), values, line);
    } else {
      store_vectors(UsualPacker{}, values, line);
    }
  }

 private:
  static constexpr int kPixelBytes = Channels * sizeof(T);
  static constexpr int kPixelWords = ceil_div(kPixelBytes, 4);

  using WordPacker = std::conditional_t<sizeof(T) == 4, PackFp32, PackInt8>;
  using HalfPacker = std::conditional_t<std::is_same_v<T, Half>, PackFp16, PackBf16>;
  using UsualPacker = std::conditional_t<sizeof(T) == 2, HalfPacker, WordPacker>;

  struct Addend {
    InputAccessor z;
    float weight = 0;
    bool has_vectors = false;
  };

  static bool is_native(const TensorDesc& tensor) {
    return operand_type(tensor.type) == data_type_of<T> && has_pieces(tensor, true, kPixelBytes);
  }

  static bool lines_are_contiguous(const TensorDesc& y, LineStep step) {
    const Addressing at = addressing_of(y);
    return step.columns == 1 && at.column == Channels && y.lanes == Channels &&
           y.alignment >= kValues * int{sizeof(T)} && (at.outer | at.channel | at.row) % kValues == 0;
  }

  template <class Change>
  static CONVOY_DEVICE void each(float (&values)[kValues], Change change) {
#pragma unroll
    for (int i = 0; i < kValues; ++i) values[i] = change(values[i], i);
  }

  static CONVOY_DEVICE bool is_present(const Line& line, int pixel) { return (line.present & 1U << pixel) != 0; }

  [[nodiscard]] CONVOY_DEVICE bool is_real(const Line& line, int i) const {
    return line.channel + i % Channels < static_cast<int>(e_.channels);
  }

  [[nodiscard]] CONVOY_DEVICE Coordinates coordinates(const Line& line, int i) const {
    const int pixel = i / Channels;
    return {line.image + pixel * step_.images, line.channel + i % Channels, line.row + pixel * step_.rows,
            line.column + pixel * step_.columns};
  }

  template <class Functor>
  CONVOY_DEVICE void apply_extras(float (&values)[kValues], const Line& line, const Functor& functor) const {
#pragma unroll 1
    for (int stage = 0; stage < 3; ++stage) {
      if (addends_[stage].weight != 0) add(values, addends_[stage], line);
      if (stage > 0) continue;
      activate(values);
      each(values, [&](float v, int i) {
        return is_present(line, i / Channels) && is_real(line, i) ? functor(v, coordinates(line, i)) : v;
      });
    }
  }

  /// Four at a time: the compiler would not unroll a longer loop, and would keep the values in local memory.
  CONVOY_DEVICE void activate(float (&values)[kValues]) const {
#pragma unroll
    for (int i = 0; i < kValues; i += 4) {
      float four[4] = {values[i], values[i + 1], values[i + 2], values[i + 3]};
      e_.activation.apply(four);
#pragma unroll
      for (int j = 0; j < 4; ++j) values[i + j] = four[j];
    }
  }

  CONVOY_DEVICE void add(float (&values)[kValues], const Addend& addend, const Line& line) const {
    const InputAccessor& z = addend.z;
    if (!addend.has_vectors) {
      return rolled_for_each(values, [&](float& value, int i) {
        if (is_present(line, i / Channels) && is_real(line, i)) value += addend.weight * z.load(coordinates(line, i));
      });
    }
    const T* from = static_cast<const T*>(z.data) + z.addressing.offset(coordinates(line, 0));
    const std::int64_t step = step_.in(z.addressing);
    Words<kPixelWords> words[Pixels] = {};
#pragma unroll
    for (int pixel = 0; pixel < Pixels; ++pixel, from += step) {
      if (!is_present(line, pixel) || !is_real(line, 0)) continue;
      if constexpr (kPixelBytes >= 4) {
        words[pixel] = load_words<kPixelWords>(from);
      } else {
        words[pixel][0] = *reinterpret_cast<const SmallPixel*>(from);
      }
    }
    each(values, [&](float v, int i) {
      const T stored = element_of<T>(words[i / Channels], i % Channels);
      if constexpr (std::is_integral_v<T>) {
        const int integer = z.type == DataType::uint8 ? static_cast<std::uint8_t>(stored) : int{stored};
        return v + addend.weight * (z.quantization.scale * static_cast<float>(integer - z.quantization.zero_point));
      } else {
        return v + addend.weight * to_float(stored);
      }
    });
  }

  using SmallPixel = std::conditional_t<kPixelBytes == 1, std::uint8_t, std::uint16_t>;

  template <class Packer>
  CONVOY_DEVICE void store_vectors(const Packer& packer, const float (&values)[kValues], const Line& line) const {
    if constexpr (MayBeContiguous) {
      if (is_contiguous_ && line.present == (1U << Pixels) - 1) return store_words(line.address, pack(packer, values));
    }
#pragma unroll
    for (int pixel = 0; pixel < Pixels; ++pixel) {
      float padded[kPixelWords * 4 / sizeof(T)] = {};
#pragma unroll
      for (int c = 0; c < Channels; ++c) padded[c] = values[pixel * Channels + c];
      const Words<kPixelWords> words = pack(packer, padded);
      char* const to = advance(line.address, pixel, step_bytes_);
      if constexpr (kPixelBytes >= 4) {
        if (is_present(line, pixel)) store_words(to, words);
      } else {
        if (is_present(line, pixel)) *reinterpret_cast<SmallPixel*>(to) = static_cast<SmallPixel>(words[0]);
      }
    }
  }

  CONVOY_DEVICE void store_elements(float (&values)[kValues], const Line& line) const {
    const DataType type = e_.stores_exact_sum ? DataType::fp32 : e_.y.type;
    struct Pixel {
      float channel[Channels];
    } pixels[Pixels];
#pragma unroll
    for (int i = 0; i < kValues; ++i) pixels[i / Channels].channel[i % Channels] = values[i];
    rolled_for_each(pixels, [&](Pixel& pixel, int index) {
      if (!is_present(line, index)) return;
      char* const to = advance(line.address, index, step_bytes_);
      rolled_for_each(pixel.channel, [&](float value, int c) {
        if (line.channel + c >= stored_channels()) return;
        store_real(to, e_.y.addressing.channel_offset(c), type, e_.y.quantization, value);
      });
    });
  }

  BoundEpilogue e_;
  Addend addends_[3];  ///< Before the activation, after it, and the old output.
  LineStep step_;
  int step_bytes_, size_;
  float reciprocal_scale_;
  bool is_affine_, has_vectors_, is_contiguous_;
  bool has_extras_ = false, only_clamps_ = false, is_plain_ = false;
  bool is_usual_ = false;  ///< Floats are stored as they are, or INT8 after its scale and bias. One test covers it.
};

}  // namespace convoy::detail::CONVOY_GPU::depthwise

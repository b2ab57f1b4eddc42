// The store policy for a thread that holds a line of evenly spaced pixels, each with a few consecutive channels.
//
// A tensor is native if it has a quick type for the operands T (pack.cuh) and each pixel's channels are one aligned
// piece. If y and the addends are native, the whole line is finished at once. Any other epilogue takes a rolled loop
// over the pixels, which only the kernels that ask for it compile.
#pragma once

#include <cstdint>
#include <type_traits>

#include "convoy/gpu/common/epilogue/arithmetic.cuh"
#include "convoy/gpu/common/indexing/pieces.cuh"

CONVOY_BEGIN_PER_FILE(gpu)

/// The distance from one pixel of a line to the next.
struct LineStep {
  int images = 0, rows = 0, columns = 0;

  [[nodiscard]] CONVOY_HOST_DEVICE std::int64_t in(const Addressing& at) const {
    return images * at.outer + rows * at.row + columns * at.column;
  }
};

struct OutputLine {
  int image, channel, row, column;  ///< These locate the first pixel.
  unsigned present;                 ///< Has a bit for each pixel that exists.
  char* address;
};

enum class Outputs : std::uint8_t {
  native,
  native_and_contiguous,  ///< Also compiles a single store for a line that lies in one piece.
  any,
  any_and_contiguous,
};

template <class T, int Pixels, int Channels, Outputs Takes>
class LineEpilogue {
 public:
  static constexpr int kValues = Pixels * Channels;

  struct Affine {
    float multiplier[Channels], bias[Channels];
  };

  LineEpilogue(const Problem& problem, const Arguments& args, LineStep step)
      : e_(problem, args),
        step_(step),
        size_(size_of(problem.y.type)),
        step_bytes_(static_cast<int>(step.in(e_.y.addressing) * size_)),
        is_native_(is_native(problem)),
        is_bare_((Traits<T>::kBytes == 1 || !e_.is_affine()) && e_.only_rounds_to(data_type_of<T>)) {
    const Addressing& at = e_.y.addressing;
    is_contiguous_ = step.columns == 1 && at.column == Channels && problem.y.lanes == Channels &&
                     problem.y.alignment >= kValues * size_ && (at.outer | at.channel | at.row) % kValues == 0;
  }

  /// Whether it can store this problem's output, whose step must fit an int in bytes.
  static bool takes(const Problem& problem, LineStep step) {
    const Addressing at = addressing_of(problem.y);
    const std::int64_t elements = saturating_mul(step.images, at.outer) + saturating_mul(step.rows, at.row) +
                                  saturating_mul(step.columns, at.column);
    return elements <= INT32_MAX / 4 && (kTakesAny || is_native(problem));
  }

  [[nodiscard]] CONVOY_DEVICE int stored_channels() const { return static_cast<int>(e_.stored_channels); }

  [[nodiscard]] CONVOY_DEVICE char* address_of(int image, int channel, int row, int column) const {
    return static_cast<char*>(e_.y.data) + e_.y.addressing.offset({image, channel, row, column}) *
                                               (kTakesAny || Traits<T>::kIsFp8 ? size_ : Traits<T>::kBytes);
  }

  [[nodiscard]] CONVOY_DEVICE Affine affine_of(int channel) const {
    Affine affine;
    load_channel_values(e_, channel, affine.multiplier, affine.bias);
    return affine;
  }

  /// The accumulators have the channels innermost.
  template <class Acc, class Functor>
  CONVOY_DEVICE void finish(const Acc (&accumulators)[kValues], const Affine& affine, const OutputLine& line,
                            const Functor& functor) const {
    if constexpr (kTakesAny) {
      if (!is_native_) return finish_each_pixel(accumulators, affine, line, functor);
    }
    float values[kValues];
    change_each(values, [&](float, int i) { return static_cast<float>(accumulators[i]); });
    const Policy policy{{}, *this, affine, line, 0};
    const auto store_line = [&](auto packer) { store(packer, values, line); };
    if (__builtin_expect(is_bare_, true)) {
      if constexpr (Traits<T>::kBytes == 1) EpilogueArithmetic::scale_and_shift(values, policy);
      return with_packer<T>(data_type_of<T>, 0, store_line);
    }
    e_.apply<QuickOutputOf<T>>(values, values, policy, functor);
    if constexpr (Traits<T>::kIsInteger) {
      store_line(PackShiftedInt8(e_.y.type, e_.y.quantization.zero_point));
    } else {
      with_packer<QuickOutputOf<T>>(e_.y.type, 0, store_line);
    }
  }

 private:
  static constexpr bool kTakesAny = Takes >= Outputs::any;
  static constexpr bool kMayBeContiguous = Takes != Outputs::native && Takes != Outputs::any;

  static bool is_native(const Problem& problem) {
    const auto is = [](const TensorDesc* z) {
      return z == nullptr ||
             (is_quick_output(z->type, data_type_of<T>) && has_pieces(*z, true, Channels * size_of(z->type)));
    };
    return is(&problem.y) && is(addend_of(problem, kResidualBefore)) && is(addend_of(problem, kResidualAfter));
  }

  /// Describes the values of the pixels from `first` on.
  struct Policy : StorePolicy {
    static constexpr bool kScalesAlways = true;
    static constexpr bool kHasSmallAdd = true;

    const LineEpilogue& own;
    const Affine& affine;
    const OutputLine& line;
    int first;

    [[nodiscard]] CONVOY_DEVICE float multiplier(int i) const { return affine.multiplier[i % Channels]; }
    [[nodiscard]] CONVOY_DEVICE float bias(int i) const { return affine.bias[i % Channels]; }
    [[nodiscard]] CONVOY_DEVICE bool is_spare_lane(int i) const {
      return line.channel + i % Channels >= static_cast<int>(own.e_.channels);
    }
    [[nodiscard]] CONVOY_DEVICE bool exists(int i) const {
      return (line.present >> (first + i / Channels) & 1) != 0 && !is_spare_lane(i);
    }
    [[nodiscard]] CONVOY_DEVICE Coordinates coordinates(int i) const {
      const int pixel = first + i / Channels;
      return {line.image + pixel * own.step_.images, line.channel + i % Channels, line.row + pixel * own.step_.rows,
              line.column + pixel * own.step_.columns};
    }

    /// For one pixel of any tensor.
    CONVOY_DEVICE void add(float (&values)[Channels], const Addend& addend, int /*index*/) const {
      rolled_for_each(values, [&](float& value, int c) {
        if (exists(c)) value = fmaf(addend.weight, addend.z.load<Traits<T>::kIsFp8>(coordinates(c)), value);
      });
    }

    /// For the whole line of a native tensor. As a template, it gives way to the above if the line is one pixel.
    template <class = void>
    CONVOY_DEVICE void add(float (&values)[kValues], const Addend& addend, int /*index*/) const {
      with_element_type<QuickOutputOf<T>>(addend.z.type,
                                          [&](auto element) { add_as<decltype(element)>(values, addend); });
    }

    template <class Z>
    CONVOY_DEVICE void add_as(float (&values)[kValues], const Addend& addend) const {
      constexpr int kPixelBytes = Channels * Traits<Z>::kBytes, kPixelWords = ceil_div(kPixelBytes, 4);
      const InputAccessor& z = addend.z;
      const Z* from = static_cast<const Z*>(z.data) + z.addressing.offset(coordinates(0));
      const std::int64_t step = own.step_.in(z.addressing);
      Words<kPixelWords> words[Pixels] = {};
#pragma unroll
      for (int pixel = 0; pixel < Pixels; ++pixel, from += step) {
        if (!exists(pixel * Channels)) continue;
        if constexpr (kPixelBytes >= 4) {
          words[pixel] = load_words<kPixelWords>(from);
        } else {
          words[pixel][0] = *reinterpret_cast<const BitsOf<kPixelBytes>*>(from);
        }
      }
      change_each(values, [&](float value, int i) {
        return fmaf(addend.weight, real_of(element_of<Z>(words[i / Channels], i % Channels), z), value);
      });
    }
  };

  template <class Packer>
  CONVOY_DEVICE void store(const Packer& packer, const float (&values)[kValues], const OutputLine& line) const {
    constexpr int kPixelBytes = Channels * Packer::kBytes, kPixelWords = ceil_div(kPixelBytes, 4);
    if constexpr (kMayBeContiguous && kValues * Packer::kBytes <= kFullAlignment) {
      if (is_contiguous_ && line.present == (1U << Pixels) - 1) return store_words(line.address, pack(packer, values));
    }
#pragma unroll
    for (int pixel = 0; pixel < Pixels; ++pixel) {
      float padded[kPixelWords * 4 / Packer::kBytes] = {};
#pragma unroll
      for (int c = 0; c < Channels; ++c) padded[c] = values[pixel * Channels + c];
      const Words<kPixelWords> words = pack(packer, padded);
      char* const to = advance(line.address, pixel, step_bytes_);
      if ((line.present & 1U << pixel) == 0) continue;
      if constexpr (kPixelBytes >= 4) {
        store_words(to, words);
      } else {
        *reinterpret_cast<BitsOf<kPixelBytes>*>(to) = static_cast<BitsOf<kPixelBytes>>(words[0]);
      }
    }
  }

  template <class Acc, class Functor>
  CONVOY_DEVICE void finish_each_pixel(const Acc (&accumulators)[kValues], const Affine& affine, const OutputLine& line,
                                       const Functor& functor) const {
    static_assert(Channels == 1);
    Acc rotating[Pixels];
#pragma unroll
    for (int i = 0; i < Pixels; ++i) rotating[i] = accumulators[i];
    rolled_for_each(rotating, [&](const Acc& accumulator, int pixel) {
      if ((line.present >> pixel & 1) == 0) return;
      float value[1];
      e_.apply<AnyOutputOf<T>>(&accumulator, value, Policy{{}, *this, affine, line, pixel}, functor);
      pack_one<AnyOutputOf<T>>(advance(line.address, pixel, step_bytes_), e_.y, value[0]);
    });
  }

  EpilogueArithmetic e_;
  LineStep step_;
  int size_, step_bytes_;
  bool is_native_, is_contiguous_;
  bool is_bare_;  ///< Wide types are stored as they are, and bytes after their scale and bias. One test covers that.
};

CONVOY_END_PER_FILE

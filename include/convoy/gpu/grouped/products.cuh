// How a warp multiplies a batch of 64 pixels by a strip of the filter. With g = lane / 4 and t = lane % 4, a thread's
// sums are for pixels g, g + 8, ... g + 56, and for the t-th quarter of the strip's channels.
#pragma once

#include <cmath>
#include <cstdint>
#include <type_traits>

#include "convoy/gpu/arch/matrix_io.cuh"
#include "convoy/gpu/common/epilogue/pack.cuh"
#include "convoy/gpu/common/operands/compensated_mma.cuh"
#include "convoy/gpu/grouped/box.cuh"
#include "convoy/gpu/grouped/packed_filter.cuh"

namespace convoy::detail::CONVOY_GPU::grouped {

inline constexpr int kThreadPixels = kBatchPixels / 8;
inline constexpr int kSharingTaps = 3;

template <class Sum, int Count>
struct Channels {
  Sum channel[Count];
};

/// An entry in a tile's table of pixels, in shared memory.
struct Target {
  std::int64_t offset;  ///< In the output, in bytes. Negative if the pixel does not exist.
  Place place;
};

CONVOY_DEVICE const Target& own_target(const Target* targets, int i) { return targets[lane_index() / 4 + 8 * i]; }

/// A batch and a strip, in place in memory.
struct Factors {
  const Target* targets;
  const char* patch;  ///< At the strip's first input.
  Pitches pitches;
  const char* weights;         ///< At the first tap of the tile's residue, in shared or global memory.
  const char* shared_weights;  ///< The same for a stacked tile, in a form that is known to be shared.
  int weights_step, weights_row, weights_column;  ///< In bytes.
  int rows, columns;                              ///< Of taps.
  int first_output;
  Reach reach;
  bool is_stacked;
  std::uint32_t flip, zero_point;  ///< For bytes: what turns four of them into INT8, and their zero point before that.

  [[nodiscard]] CONVOY_DEVICE int input_offset(int step, int r, int s) const {
    return step * kStepBytes + r * pitches.row + s * pitches.pixel;
  }

  [[nodiscard]] CONVOY_DEVICE int weights_offset(int step, int r, int s) const {
    return step * weights_step + r * weights_row + s * weights_column;
  }

  /// Calls body(input_offset, weights_offset) for each step and column of taps, in some of the rows.
  template <class Body>
  CONVOY_DEVICE void for_each_tap(int first_row, int end_row, int row_step, Body body) const {
#pragma unroll 1
    for (int r = first_row; r < end_row; r += row_step) {
#pragma unroll 1
      for (int s = 0; s < columns; ++s) {
        int input = input_offset(0, r, s);
        int weight = weights_offset(0, r, s);
        int steps = reach.steps;
#pragma unroll 1
        do {
          body(input, weight);
          input += kStepBytes;
          weight += weights_step;
        } while (--steps > 0);
      }
    }
  }
};

template <class T, int Strip, bool Compensated = false>
class TensorCoreProducts {
 public:
  using Element = T;
  using Sums = Channels<Accumulator<T>, Strip / 4>[kThreadPixels];
  static constexpr int kStrip = Strip;
  static constexpr Unit kUnit = Unit::tensor_cores;
  static constexpr int kProductsEach = Compensated ? 3 : 1;
  static constexpr double kRelativeTime = Compensated ? 4 : 1;  ///< Of a step, against plain tensor-core products.
  static constexpr const char* kName = Compensated ? "3xtf32" : "mma";

  static Status check(const Request& request) { return check_tensor_cores<T, Compensated>(request); }

  static CONVOY_DEVICE void accumulate(Sums& sums, const Factors& f, const Band& /*band*/) {
    const int lane = lane_index();
    const auto window = [&](int m) {
      return f.patch + f.targets[m * kFragmentPixels + lane % 16].place.window + lane / 16 * kChunkBytes;
    };
    const int own_weights = fragment_offset(lane / 4, lane % 4);
    const int shared_rows = f.is_stacked ? f.rows - f.rows % kSharingTaps : 0;
    if (shared_rows > 0) {
      const char* const inputs = window(0);
      f.for_each_tap(0, shared_rows, kSharingTaps, [&](int input, int weight) {
        add_stacked_taps(sums, f, inputs + input, f.shared_weights + own_weights + weight);
      });
    }
    if (shared_rows < f.rows) {
      const char* const windows[kStack] = {window(0), window(1), window(2), window(3)};
      f.for_each_tap(shared_rows, f.rows, 1, [&](int input, int weight) {
        const Weights b = load_weights(f.weights + own_weights + weight);
#pragma unroll
        for (int m = 0; m < kStack; ++m) multiply(load_inputs(f, windows[m] + input), b, sums[2 * m], sums[2 * m + 1]);
      });
    }
    if constexpr (std::is_integral_v<T>) {
      if (f.zero_point != f.flip) remove_zero_point(sums, f, f.weights + own_weights);
    }
  }

 private:
  using Pixel = Channels<Accumulator<T>, Strip / 4>;
  static constexpr int kHalves = Strip / kHalfChannels;

  struct Weights {
    Words<4> half[kHalves];
  };

  static CONVOY_DEVICE Words<4> rounded(Words<4> words) {
    if constexpr (std::is_same_v<T, float> && !Compensated) {
#pragma unroll
      for (std::uint32_t& word : words.word) word = round_to_tf32(word);
    }
    return words;
  }

  static CONVOY_DEVICE Weights load_weights(const char* from) {
    Weights weights;
#pragma unroll
    for (int h = 0; h < kHalves; ++h) weights.half[h] = rounded(load_words<4>(from + h * kHalfBytes));
    return weights;
  }

  static CONVOY_DEVICE Words<4> load_inputs([[maybe_unused]] const Factors& f, const char* row) {
    Words<4> words = load_matrices(row);
    if constexpr (std::is_integral_v<T>) {
#pragma unroll
      for (std::uint32_t& word : words.word) word ^= f.flip;
    }
    return rounded(words);
  }

  static CONVOY_DEVICE void multiply(const Words<4>& a, const Weights& b, Pixel& top, Pixel& bottom) {
#pragma unroll
    for (int c = 0; c < Strip / 4; c += 2) {
      const Words<4>& half = b.half[c / 4];
      multiply_fragments<T, Compensated>(a, {{half[c % 4], half[c % 4 + 1]}}, top.channel[c], top.channel[c + 1],
                                         bottom.channel[c], bottom.channel[c + 1]);
    }
  }

  /// Three taps, one under the other, take six rows of inputs where they would take twelve.
  static CONVOY_DEVICE void add_stacked_taps(Sums& sums, const Factors& f, const char* inputs, const char* weights) {
    Weights b[kSharingTaps];
#pragma unroll
    for (int tap = 0; tap < kSharingTaps; ++tap) b[tap] = load_weights(weights + tap * f.weights_row);
#pragma unroll
    for (int row = 0; row < kStack + kSharingTaps - 1; ++row) {
      const Words<4> a = load_inputs(f, inputs + row * f.pitches.row);
#pragma unroll
      for (int m = 0; m < kStack; ++m) {
        if (row >= m && row < m + kSharingTaps) multiply(a, b[row - m], sums[2 * m], sums[2 * m + 1]);
      }
    }
  }

  /// The padding holds the zero point too, so every pixel has the same excess: the sum for an input of zero points.
  static CONVOY_DEVICE void remove_zero_point(Sums& sums, const Factors& f, const char* weights) {
    const std::uint32_t word = f.zero_point ^ f.flip;
    Pixel excess{};
    Pixel same{};
    f.for_each_tap(0, f.rows, 1, [&](int /*input*/, int weight) {
      multiply({{word, word, word, word}}, load_weights(weights + weight), excess, same);
    });
#pragma unroll
    for (Pixel& pixel : sums) {
#pragma unroll
      for (int c = 0; c < Strip / 4; ++c) pixel.channel[c] -= excess.channel[c];
    }
  }
};

/// FP32 multiply-adds. A thread takes only the steps that hold the inputs of its own four channels.
struct ScalarProducts {
  using Element = float;
  static constexpr int kStrip = kHalfChannels;
  using Sums = Channels<float, 4>[kThreadPixels];
  static constexpr Unit kUnit = Unit::ordinary_cores;
  static constexpr int kProductsEach = 1;
  static constexpr double kRelativeTime = 5;
  static constexpr const char* kName = "fma";

  static Status check(const Request& /*request*/) { return {}; }

  static CONVOY_DEVICE void accumulate(Sums& sums, const Factors& f, const Band& band) {
    const int t = lane_index() % 4;
    const ChannelRange inputs = band.inputs_of(f.first_output + 4 * t, f.first_output + 4 * t + 3);
    const char* windows[kThreadPixels];
#pragma unroll
    for (int i = 0; i < kThreadPixels; ++i) windows[i] = f.patch + own_target(f.targets, i).place.window;
#pragma unroll 1
    for (int step = (inputs.begin - f.reach.first) / kStepWords; f.reach.first + step * kStepWords < inputs.end;
         ++step) {
#pragma unroll 1
      for (int r = 0; r < f.rows; ++r) {
#pragma unroll 1
        for (int s = 0; s < f.columns; ++s) {
          add_step(sums, windows, f.input_offset(step, r, s), f.weights + f.weights_offset(step, r, s));
        }
      }
    }
  }

 private:
  static CONVOY_DEVICE void add_step(Sums& sums, const char* const (&windows)[kThreadPixels], int offset,
                                     const char* weights) {
    Words<4> b[2][4];  // By the output's parity and the word's place in its chunk: see weight_offset().
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      b[i / 4][i % 4] = load_words<4>(weights + fragment_offset(lane_index() % 4 * 2 + i / 4, i % 4));
    }
#pragma unroll
    for (int i = 0; i < 2 * kThreadPixels; ++i) {
      const int chunk = i / kThreadPixels;
      const Words<4> a = load_words<4>(windows[i % kThreadPixels] + offset + chunk * kChunkBytes);
#pragma unroll
      for (int j = 0; j < 16; ++j) {
        const int c = j % 4;
        float& sum = sums[i % kThreadPixels].channel[c];
        sum = fmaf(__uint_as_float(a[j / 4]), __uint_as_float(b[c % 2][j / 4][c / 2 * 2 + chunk]), sum);
      }
    }
  }
};

/// An infinity or a NaN, times a zero off the diagonal, leaves a NaN in another group's sum. This adds each such sum
/// again from its own group's inputs alone. Finite data pays only for the test.
template <class T, int Strip>
CONVOY_DEVICE void confine_non_finite(Channels<float, Strip / 4> (&sums)[kThreadPixels], const Factors& f,
                                      const Band& band) {
  bool has_nan = false;
#pragma unroll
  for (int i = 0; i < kThreadPixels * Strip / 4; ++i) {
    has_nan |= isnan(sums[i % kThreadPixels].channel[i / kThreadPixels]);
  }
  if (!has_nan) return;
  constexpr int kPerWord = 4 / sizeof(T);
  const auto element = [](const char* address) { return to_float(*reinterpret_cast<const T*>(address)); };
  rolled_for_each(sums, [&](Channels<float, Strip / 4>& pixel, int i) {
    const char* const window = f.patch + own_target(f.targets, i).place.window;
    rolled_for_each(pixel.channel, [&](float& sum, int c) {
      if (!isnan(sum)) return;
      const int output = lane_index() % 4 * (Strip / 4) + c;
      const ChannelRange inputs = band.inputs_of(f.first_output + output, f.first_output + output);
      sum = 0;
#pragma unroll 1
      for (int input = inputs.begin - f.reach.first; input < inputs.end - f.reach.first; ++input) {
        const int step = input / (kStepWords * kPerWord);
        const int own = input % (kStepWords * kPerWord);
        const char* const weight =
            f.weights + weight_offset<Strip>(output, own / kPerWord) + own % kPerWord * sizeof(T);
#pragma unroll 1
        for (int tap = 0; tap < f.rows * f.columns; ++tap) {
          const int r = tap / f.columns;
          const int s = tap % f.columns;
          sum = fmaf(element(window + f.input_offset(step, r, s) + own * sizeof(T)),
                     element(weight + f.weights_offset(step, r, s)), sum);
        }
      }
    });
  });
}

}  // namespace convoy::detail::CONVOY_GPU::grouped

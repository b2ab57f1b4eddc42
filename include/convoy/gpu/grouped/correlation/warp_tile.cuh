// How a warp multiplies a batch of 64 pixels by a strip of the filter. With g = lane / 4 and t = lane % 4, a thread's
// accumulators are for pixels g, g + 8, ... g + 56, and within each for the t-th quarter of the strip's channels.
#pragma once

#include <cmath>
#include <cstdint>

#include "convoy/gpu/arch/matrix_io.cuh"
#include "convoy/gpu/common/operands/multipliers.cuh"
#include "convoy/gpu/common/reduce/second_level.cuh"
#include "convoy/gpu/grouped/correlation/packed_filter.cuh"
#include "convoy/gpu/grouped/tiling.cuh"

CONVOY_BEGIN_PER_FILE(gpu::grouped)

inline constexpr int kThreadPixels = kBatchPixels / 8;
inline constexpr int kSharingTaps = 3;

/// An entry in a tile's table of pixels, in shared memory.
struct Target {
  std::int64_t offset;  ///< In the output, in bytes. Negative if the pixel does not exist.
  OutputPixel pixel;
};

CONVOY_DEVICE const Target& own_target(const Target* targets, int i) { return targets[lane_index() / 4 + 8 * i]; }

/// Where a batch and a strip lie in memory.
struct BatchOperands {
  const Target* targets;
  const char* patch;  ///< At the strip's first input.
  Pitches pitches;
  int input_k_block;           ///< In bytes.
  const char* weights;         ///< At the first tap of the tile's phase, in shared or global memory.
  const char* shared_weights;  ///< The same for a stacked tile, in a form that is known to be shared.
  int weights_k_block, weights_row, weights_column;  ///< Strides in bytes.
  int rows, columns;                                 ///< Of taps.
  int first_output;
  Reach reach;
  bool is_stacked;
  std::uint32_t flip, zero_point;  ///< For bytes: what turns four of them into INT8, and their zero point before that.

  [[nodiscard]] CONVOY_DEVICE int input_offset(int k_block, int r, int s) const {
    return k_block * input_k_block + r * pitches.row + s * pitches.pixel;
  }

  [[nodiscard]] CONVOY_DEVICE int weights_offset(int k_block, int r, int s) const {
    return k_block * weights_k_block + r * weights_row + s * weights_column;
  }

  /// Calls body(input_offset, weights_offset) for each k-block and column of taps, in some of the rows.
  template <class Body>
  CONVOY_DEVICE void for_each_tap(int first_row, int end_row, int row_step, Body body) const {
#pragma unroll 1
    for (int r = first_row; r < end_row; r += row_step) {
#pragma unroll 1
      for (int s = 0; s < columns; ++s) {
        int input = input_offset(0, r, s);
        int weight = weights_offset(0, r, s);
        int k_blocks = reach.k_blocks;
#pragma unroll 1
        do {
          body(input, weight);
          input += input_k_block;
          weight += weights_k_block;
        } while (--k_blocks > 0);
      }
    }
  }
};

template <class Multiplier, int Strip>
class WarpTile {
  using T = typename Multiplier::Element;

 public:
  using Accumulators = Accumulator<T>[kThreadPixels * Strip / 4];

  /// An MMA counts if any of the group's own inputs are in it, since the others add exact zeros.
  static Accumulation accumulation(const Band& band, int taps) {
    const int k_blocks = std::min(band.most_k_blocks(), ceil_div(band.inputs_per_group() - 1, kKBlockChannels<T>) + 1);
    Accumulation chain = Multiplier::accumulation(k_blocks * kKBlockChannels<T> * taps);
    chain.products = band.inputs_per_group() * taps;
    return chain;
  }

  static CONVOY_DEVICE void accumulate(Accumulators& accumulators, const BatchOperands& f, const Band& /*band*/) {
    const int lane = lane_index();
    const auto window = [&](int m) {
      return f.patch + f.targets[m * kFragmentPixels + lane % 16].pixel.window + lane / 16 * kChunkBytes;
    };
    const int own_weights = fragment_offset(lane / 4, lane % 4);
    const int shared_rows = f.is_stacked ? f.rows - f.rows % kSharingTaps : 0;
    if (shared_rows > 0) {
      const char* const inputs = window(0);
      f.for_each_tap(0, shared_rows, kSharingTaps, [&](int input, int weight) {
        add_stacked_taps(accumulators, f, inputs + input, f.shared_weights + own_weights + weight);
      });
    }
    if (shared_rows < f.rows) {
      const char* const windows[kStack] = {window(0), window(1), window(2), window(3)};
      f.for_each_tap(shared_rows, f.rows, 1, [&](int input, int weight) {
        const Weights b = load_weights(f.weights + own_weights + weight);
#pragma unroll
        for (int m = 0; m < kStack; ++m) multiply(load_inputs(f, windows[m] + input), b, accumulators + m * kFragment);
      });
    }
    if constexpr (Traits<T>::kIsInteger) {
      if (f.zero_point != f.flip) remove_zero_point(accumulators, f, f.weights + own_weights);
    }
  }

 private:
  static constexpr int kChannels = Strip / 4;
  static constexpr int kFragment = 2 * kChannels;  ///< A thread's accumulators for 16 pixels.

  struct Weights {
    Words<4> half[Strip / kHalfChannels];
  };

  static CONVOY_DEVICE Weights load_weights(const char* from) {
    Weights weights;
#pragma unroll
    for (int h = 0; h < Strip / kHalfChannels; ++h)
      weights.half[h] = Multiplier::rounded(load_words<4>(from + h * kHalfBytes));
    return weights;
  }

  static CONVOY_DEVICE Words<4> load_inputs([[maybe_unused]] const BatchOperands& f, const char* row) {
    if constexpr (Traits<T>::kIsFp8) {
      const Words<2> bytes = load_two_matrices<false>(row), low = widen_pairs<T>(bytes, 0),
                     high = widen_pairs<T>(bytes, 1);
      return {{low[0], low[1], high[0], high[1]}};
    } else {
      Words<4> words = load_matrices(row);
      if constexpr (Traits<T>::kIsInteger) {
#pragma unroll
        for (std::uint32_t& word : words.word) word ^= f.flip;
      }
      return Multiplier::rounded(words);
    }
  }

  static CONVOY_DEVICE void multiply(const Words<4>& a, const Weights& b, Accumulator<T>* sums) {
#pragma unroll
    for (int c = 0; c < kChannels; c += 2) {
      const Words<4>& half = b.half[c / 4];
      Multiplier::multiply(a, {{half[c % 4], half[c % 4 + 1]}}, sums[c], sums[c + 1], sums[kChannels + c],
                           sums[kChannels + c + 1]);
    }
  }

  /// Three taps, one under the other, take six rows of inputs where they would take twelve.
  static CONVOY_DEVICE void add_stacked_taps(Accumulators& accumulators, const BatchOperands& f, const char* inputs,
                                             const char* weights) {
    Weights b[kSharingTaps];
#pragma unroll
    for (int tap = 0; tap < kSharingTaps; ++tap) b[tap] = load_weights(weights + tap * f.weights_row);
#pragma unroll
    for (int row = 0; row < kStack + kSharingTaps - 1; ++row) {
      const Words<4> a = load_inputs(f, inputs + row * f.pitches.row);
#pragma unroll
      for (int m = 0; m < kStack; ++m) {
        if (row >= m && row < m + kSharingTaps) multiply(a, b[row - m], accumulators + m * kFragment);
      }
    }
  }

  /// The padding holds the zero point too, so every pixel has the same excess: the sum for an input of zero points.
  static CONVOY_DEVICE void remove_zero_point(Accumulators& accumulators, const BatchOperands& f, const char* weights) {
    const std::uint32_t word = f.zero_point ^ f.flip;
    Accumulator<T> excess[kFragment] = {};
    f.for_each_tap(0, f.rows, 1, [&](int /*input*/, int weight) {
      multiply({{word, word, word, word}}, load_weights(weights + weight), excess);
    });
#pragma unroll
    for (int i = 0; i < kThreadPixels * kChannels; ++i) accumulators[i] -= excess[i % kChannels];
  }
};

/// A thread takes only the k-blocks that hold the inputs of its own four channels.
template <>
class WarpTile<OnOrdinaryCores<float>, kHalfChannels> {
 public:
  using Accumulators = float[kThreadPixels * 4];

  static Accumulation accumulation(const Band& /*band*/, int /*taps*/) {
    return Accumulation::on_ordinary_cores(kRun * kKBlockWords).then_added(kClosingSums);
  }

  static CONVOY_DEVICE void accumulate(Accumulators& accumulators, const BatchOperands& f, const Band& band) {
    const int t = lane_index() % 4;
    const ChannelRange inputs = band.inputs_of(f.first_output + 4 * t, f.first_output + 4 * t + 3);
    const int first = (inputs.begin - f.reach.first) / kKBlockWords;
    const int end = (inputs.end - f.reach.first + kKBlockWords - 1) / kKBlockWords;
    const char* windows[kThreadPixels];
#pragma unroll
    for (int i = 0; i < kThreadPixels; ++i) windows[i] = f.patch + own_target(f.targets, i).pixel.window;
    SecondLevel<kThreadPixels * 4> second_level;
    AccumulationRuns runs((end - first) * f.rows * f.columns, kRun);
#pragma unroll 1
    for (int k_block = first, done = 0; k_block < end; ++k_block) {
#pragma unroll 1
      for (int r = 0; r < f.rows; ++r) {
#pragma unroll 1
        for (int s = 0; s < f.columns; ++s) {
          add_k_block(accumulators, windows, f.input_offset(k_block, r, s),
                      f.weights + f.weights_offset(k_block, r, s));
          if (++done == runs.end()) runs.flush(second_level, accumulators);
        }
      }
    }
  }

 private:
  static constexpr int kRun = 54;  ///< The k-blocks that FP32's error bound allows in a row.

  static CONVOY_DEVICE void add_k_block(Accumulators& accumulators, const char* const (&windows)[kThreadPixels],
                                        int offset, const char* weights) {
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
        float& sum = accumulators[i % kThreadPixels * 4 + c];
        sum = fmaf(__uint_as_float(a[j / 4]), __uint_as_float(b[c % 2][j / 4][c / 2 * 2 + chunk]), sum);
      }
    }
  }
};

/// An infinity or a NaN, times a zero off the diagonal, leaves a NaN in another group's sum. This adds each such sum
/// again from its own group's inputs alone. Finite data pays only for the test.
template <class T, int Strip>
CONVOY_DEVICE void confine_non_finite(float (&accumulators)[kThreadPixels * Strip / 4], const BatchOperands& f,
                                      const Band& band) {
  bool has_nan = false;
#pragma unroll
  for (int i = 0; i < kThreadPixels * Strip / 4; ++i) has_nan |= isnan(accumulators[i]);  // NOLINT(*-loop-convert)
  if (!has_nan) return;
  const auto input_at = [](const char* address) { return to_float(*reinterpret_cast<const T*>(address)); };
  const auto weight_at = [](const char* address) { return to_float(*reinterpret_cast<const Widened<T>*>(address)); };
  rolled_for_each(accumulators, [&](float& accumulator, int i) {
    if (!isnan(accumulator)) return;
    const char* const window = f.patch + own_target(f.targets, i / (Strip / 4)).pixel.window;
    const int output = lane_index() % 4 * (Strip / 4) + i % (Strip / 4);
    const ChannelRange inputs = band.inputs_of(f.first_output + output, f.first_output + output);
    double sum = 0;
#pragma unroll 1
    for (int input = inputs.begin - f.reach.first; input < inputs.end - f.reach.first; ++input) {
      const int k_block = input / kKBlockChannels<T>;
      const int byte = weight_byte<T>(input % kKBlockChannels<T>);
      const char* const weight = f.weights + weight_offset<Strip>(output, byte / 4) + byte % 4;
#pragma unroll 1
      for (int tap = 0; tap < f.rows * f.columns; ++tap) {
        const int r = tap / f.columns;
        const int s = tap % f.columns;
        sum += input_at(window + f.input_offset(0, r, s) + input * Traits<T>::kBytes) *
               weight_at(weight + f.weights_offset(k_block, r, s));
      }
    }
    accumulator = static_cast<float>(sum);
  });
}

CONVOY_END_PER_FILE

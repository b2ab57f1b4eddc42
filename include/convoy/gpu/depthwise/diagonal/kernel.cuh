// Depthwise layers in NHWC on tensor cores. One MMA takes 16 lines from 4 input pixels of 4 channels to their 2 output
// pixels, through a matrix whose blocks are diagonal. Only a fifth of its products count, but the ordinary cores would
// need 14 instructions for those, and the pixels need no conversion or transposition. A warp keeps its chunk's whole
// filter in registers, and adds each input row to all the output rows that it reaches (walk.cuh).
//
//   warps           up to 16, all alike
//   barriers        one of the whole block in each step, for the stages and for the accumulators on their way out
//   shared memory   3 stages of a step's input rows; two buffers of finished accumulators, which the threads read
//                   back in the order of y, and in the second of which the filter arrives; each chunk's scales and
//                   biases
#pragma once

#include <cstdint>

#include "convoy/gpu/arch/mma.cuh"
#include "convoy/gpu/depthwise/diagonal/rows.cuh"

CONVOY_BEGIN_PER_FILE(gpu::depthwise)

template <class Window>
struct DiagonalParams {
  using Plan = DiagonalWalk;
  using T = typename Window::Element;
  using Input = StagedInput<Window>;
  using Epilogue = LineEpilogue<T, Window::kOutputRows, kChunkChannels, Outputs::native>;
  using Affine = typename Epilogue::Affine;
  static constexpr int kMostWarps = 16;  ///< In a block, and for their registers on a multiprocessor too.
  static constexpr LineStep kDown{0, 1, 0};
  static constexpr int kSumsBytes = kChunkChannels * sizeof(Accumulator<T>);  ///< One pixel's, for a chunk.

  DiagonalWalk walk;
  Input x;
  int stage_bytes, buffer_pitch, buffer_row_bytes;
  FilterReader<T> filter;
  bool is_reversed;
  int row_step_bytes;  ///< In y.
  Epilogue epilogue;

  DiagonalParams(const DiagonalWalk& planned, const Problem& problem, const Arguments& args)
      : walk(planned),
        x(walk, problem.x, args.x, walk.shape.columns.pad),
        stage_bytes(Input::stage_bytes(walk)),
        buffer_pitch(buffer_pitch_of(walk)),
        buffer_row_bytes(walk.tile_lines * kLinePixels * buffer_pitch),
        filter(problem, args),
        is_reversed(filter.accessor().origin != 0),
        row_step_bytes(static_cast<int>(addressing_of(problem.y).row * size_of(problem.y.type))),
        epilogue(problem, args, kDown) {}

  /// An odd number of chunks keeps neighbouring pixels in different banks.
  static int buffer_pitch_of(const DiagonalWalk& walk) { return (walk.chunks.value() | 1) * kSumsBytes; }

  static int shared_bytes(const DiagonalWalk& walk) {
    return kDiagonalStages * Input::stage_bytes(walk) +
           2 * Window::kOutputRows * walk.tile_lines * kLinePixels * buffer_pitch_of(walk) +
           walk.chunks.value() * int{sizeof(Affine)};
  }

  /// The address of a tile's pixel in the first row of the first buffer.
  [[nodiscard]] CONVOY_DEVICE std::uint32_t in_buffer(int pixel, int chunk) const {
    return shared_address(shared_memory()) + kDiagonalStages * stage_bytes + pixel * buffer_pitch + chunk * kSumsBytes;
  }

  [[nodiscard]] CONVOY_DEVICE int buffer_bytes() const { return Window::kOutputRows * buffer_row_bytes; }
  [[nodiscard]] CONVOY_DEVICE char* staged_filter() const { return at_shared(in_buffer(0, 0) + buffer_bytes()); }
};

/// A warp's filter and accumulators.
template <class Window>
class DiagonalAccumulators {
  using Params = DiagonalParams<Window>;
  using T = typename Window::Element;
  using Acc = Accumulator<T>;

 public:
  /// The block calls it before it starts the pipeline, whose first stage then brings the band's filter along.
  static CONVOY_DEVICE void copy_filter(const Params& p, const DiagonalRole& role) {
    const auto* const from = static_cast<const T*>(p.filter.accessor().data) + role.first_channel * Window::kTaps;
    const int weights = min(p.walk.band_channels(), p.walk.shape.groups - role.first_channel) * Window::kTaps;
#pragma unroll 1
    for (int i = thread_index() * kChunkChannels; i < weights; i += block_threads() * kChunkChannels)
      copy_async<Params::Input::kChunkBytes>(p.staged_filter() + i * Traits<T>::kBytes, from + i);
  }

  /// For each pair, a lane has the word between a few channels of one input pixel and one channel of one output pixel.
  /// It holds a weight at most, which a multiplication moves to its place or drops.
  CONVOY_DEVICE DiagonalAccumulators(const Params& p, const DiagonalRole& role) {
    const int g = lane_index() / 4, t = lane_index() % 4;
    const int channel = role.chunk * kChunkChannels + g % kChunkChannels, byte = channel * Traits<T>::kBytes;
    const bool has_channel = byte / 4 % 2 == t % 2 && role.first_channel + channel < p.walk.shape.groups;
    const int direction = p.is_reversed ? -1 : 1;
    const auto* const first = reinterpret_cast<const BitsOf<Traits<T>::kBytes>*>(p.staged_filter()) +
                              channel * Window::kTaps + (p.is_reversed ? Window::kTaps - 1 : 0);
#pragma unroll
    for (int pair = 0; pair < Window::kPairs; ++pair) {
      const int s = Window::filter_column(2 * pair + t / 2, g / kChunkChannels);
      const std::uint32_t to_place = has_channel && s >= 0 ? 1U << byte % 4 * 8 : 0;
#pragma unroll
      for (int r = 0; r < Window::kSide; ++r)
        weights_[r][pair] = pinned(first[direction * (r * Window::kSide + max(s, 0))] * to_place);
    }
    to_ = pinned(p.in_buffer((role.first_line + g) * kLinePixels + t / 2, role.chunk) + t % 2 * sizeof(Words<2>));
    if constexpr (Traits<T>::kIsInteger) {
      if (p.x.is_shifted()) start_below_zero_point(p.x.zero_points());
    }
  }

  /// Drops the topmost slots.
  CONVOY_DEVICE void move_up(int slots) {
#pragma unroll
    for (int slot = 0; slot < Window::kSlots; ++slot) {
#pragma unroll
      for (int i = 0; i < 4; ++i)
        sums_[slot][i] = slot + slots < Window::kSlots ? sums_[slot + slots][i] : start_[i % 2];
    }
  }

  /// Adds `pair` and the next of one of a step's input rows.
  CONVOY_DEVICE void add(int row, int pair, const Words<4>& x) {
#pragma unroll
    for (int slot = 0; slot < Window::kSlots; ++slot) {
      if (const int r = Window::filter_row(row, slot); r >= 0) multiply(r, pair, x, sums_[slot]);
    }
  }

  /// The compiler would split a vector's store to such an address, but not a 64-bit one.
  CONVOY_DEVICE void write_finished_rows(const Params& p, int buffer) const {
    struct Pair {
      Acc left, right;
    };
#pragma unroll
    for (int slot = 0; slot < Window::kOutputRows; ++slot) {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const int offset = buffer + slot * p.buffer_row_bytes + half * 8 * kLinePixels * p.buffer_pitch;
        *at_shared<std::uint64_t>(to_ + offset) =
            bit_cast<std::uint64_t>(Pair{sums_[slot][2 * half], sums_[slot][2 * half + 1]});
      }
    }
  }

 private:
  /// The padding holds the zero point too, so it adds the same to every sum: what a window of nothing else would give.
  CONVOY_DEVICE void start_below_zero_point(std::uint32_t word) {
#pragma unroll
    for (int r = 0; r < Window::kSide; ++r) {
#pragma unroll
      for (int pair = 0; pair < Window::kPairs; pair += 2) multiply(r, pair, {{word, word, word, word}}, sums_[0]);
    }
    start_[0] = -sums_[0][0];
    start_[1] = -sums_[0][1];
  }

  CONVOY_DEVICE void multiply(int r, int pair, const Words<4>& x, Acc (&sums)[4]) const {
    if (pair + 1 == Window::kPairs)
      return shallow_mma<T>({{x[0], x[1]}}, weights_[r][pair], sums[0], sums[1], sums[2], sums[3]);
    mma<T>(x, {{weights_[r][pair], weights_[r][pair + 1]}}, sums[0], sums[1], sums[2], sums[3]);
  }

  std::uint32_t weights_[Window::kSide][Window::kPairs];
  Acc start_[2] = {};
  Acc sums_[Window::kSlots][4] = {};
  std::uint32_t to_;
};

/// A thread takes one chunk of one pixel in each finished row from a buffer to y.
template <class Window>
class DiagonalOutput {
  using Params = DiagonalParams<Window>;
  using T = typename Window::Element;
  using Acc = Accumulator<T>;
  using Affine = typename Params::Affine;
  static constexpr int kRows = Window::kOutputRows, kValues = Params::Epilogue::kValues;

 public:
  /// The block needs a barrier before it finishes a row.
  CONVOY_DEVICE DiagonalOutput(const Params& p, const DiagonalRole& role) : p_(p) {
    const auto [pixel, chunk] = p.walk.chunks.divide(thread_index());
    from_ = pinned(p.in_buffer(pixel, chunk));
    line_.channel = role.first_channel + chunk * kChunkChannels;
    affine_ = pinned(p.in_buffer(0, 0) + 2 * p.buffer_bytes() + chunk * sizeof(Affine));
    if (pixel == 0) *at_shared<Affine>(affine_) = p.epilogue.affine_of(line_.channel);
  }

  /// The first steps complete rows above the strip, which are dropped.
  CONVOY_DEVICE void seek(const DiagonalItem& item) {
    const Correlation& shape = p_.walk.shape;
    const int pixel = p_.walk.chunks.divide(thread_index()).quotient;
    const auto [image, line] = p_.walk.row_lines.divide(item.first_line + pixel / kLinePixels);
    const int row = item.first_row - (Window::kSide - 1 - p_.walk.skipped_rows) / Window::kStride;
    const int column = line * kLinePixels + pixel % kLinePixels;
    line_ = {image, line_.channel, row, column, 0, p_.epilogue.address_of(image, line_.channel, row, column)};
    exists_ = image < shape.images && column < shape.columns.outputs && line_.channel < shape.groups;
  }

  template <class Functor>
  CONVOY_DEVICE void finish(const DiagonalItem& item, int buffer, const Functor& functor) {
    const auto rows_above = [&](int row) { return (1U << min(max(row - line_.row, 0), kRows)) - 1; };
    line_.present = rows_above(item.end_row) & ~rows_above(item.first_row);
    if (exists_ && line_.present != 0) {
      Acc sums[kValues];
#pragma unroll
      for (int row = 0; row < kRows; ++row) {
        const auto words = load_words<kChunkChannels>(at_shared(from_ + (buffer + row * p_.buffer_row_bytes)));
#pragma unroll
        for (int c = 0; c < kChunkChannels; ++c) sums[row * kChunkChannels + c] = bit_cast<Acc>(words[c]);
      }
      if constexpr (!Traits<T>::kIsInteger) confine_non_finite(sums);
      p_.epilogue.finish(sums, bit_cast<Affine>(*at_shared<Words<sizeof(Affine) / 4>>(affine_)), line_, functor);
    }
    line_.row += kRows;
    line_.address = advance(line_.address, kRows, p_.row_step_bytes);
  }

 private:
  /// An infinity or a NaN, times a zero of the matrix, leaves a NaN in all 4 channels of a line, or in all but its own.
  /// Each such sum is added up again from its own window alone. Finite data pays only for the test.
  CONVOY_DEVICE void confine_non_finite(float (&sums)[kValues]) const {
    bool has_nan = false;
#pragma unroll
    for (int i = 0; i < 2 * kRows; ++i) has_nan |= isnan(sums[i / 2 * kChunkChannels + i % 2]);
    if (__builtin_expect(has_nan ? 1 : 0, 0) == 0) return;
    const Correlation& shape = p_.walk.shape;
    rolled_for_each(sums, [&](float& sum, int i) {
      if (!isnan(sum)) return;
      const int channel = line_.channel + i % kChunkChannels;
      const int top = (line_.row + i / kChunkChannels) * Window::kStride - shape.rows.pad;
      const int left = line_.column * Window::kStride - shape.columns.pad;
      sum = 0;
#pragma unroll 1
      for (int tap = 0; tap < Window::kTaps && !isnan(sum); ++tap) {
        const int r = tap / Window::kSide, s = tap % Window::kSide;
        sum = fmaf(p_.x.at(line_.image, channel, top + r, left + s), p_.filter.weight(channel, r, s), sum);
      }
    });
  }

  const Params& p_;
  std::uint32_t from_, affine_;  ///< Both are addresses in shared memory.
  OutputLine line_{};
  bool exists_ = false;
};

template <class Window, class Functor>
__global__ void __launch_bounds__(DiagonalParams<Window>::kMostWarps* kWarpSize, 1)
    diagonal_kernel(const __grid_constant__ DiagonalParams<Window> p, const Functor functor) {
  using Input = typename DiagonalParams<Window>::Input;
  const DiagonalWalk& walk = p.walk;
  const DiagonalRole role = walk.role();

  StepCounter ahead(walk, role.split);
  typename Input::Copier copier(p.x, walk, role);
  const auto copy = [&](int /*k_block*/, int stage) {
    ahead.advance(
        [&](const DiagonalItem& item) { copier.seek(item.first_line, item.input_row, walk.shape.rows.inputs); });
    copier.copy(stage * p.stage_bytes);
  };
  DiagonalAccumulators<Window>::copy_filter(p, role);
  DiagonalOutput<Window> output(p, role);
  DiagonalPipeline pipeline(0, role.steps, copy);
  DiagonalAccumulators<Window> accumulators(p, role);
  typename Input::template Reader<false> reader(p.x, role);

  int buffer = 0;
  for (int index = role.split; index < walk.items; index += walk.splits.value()) {
    const DiagonalItem item = walk.item(index);
    reader.seek(walk, item.first_line + role.first_line);
    output.seek(item);
    accumulators.move_up(Window::kSlots);
#pragma unroll 1
    for (int step = 0, input_row = item.input_row; step < walk.steps; ++step, input_row += kStepRows) {
      if (pipeline.has_more_to_load()) copy(pipeline.k_block_to_load(), pipeline.empty_stage());
      accumulators.move_up(Window::kOutputRows);
      reader.for_each_fragment(pipeline.full_stage() * p.stage_bytes, input_row,
                               [&](int row, int pair, const Words<4>& x) { accumulators.add(row, pair, x); });
      accumulators.write_finished_rows(p, buffer);
      pipeline.advance();
      output.finish(item, buffer, functor);
      buffer = p.buffer_bytes() - buffer;
    }
  }
}

CONVOY_END_PER_FILE

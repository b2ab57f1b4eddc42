// The forward pass and the data gradient on tensor cores (planes.cuh). A block keeps a few channels and goes through
// tiles. It fills the planes, its warps each multiply 16 rows of a run of blocks for one channel at a time, and the
// accumulators wait in shared memory, from where the epilogue takes them in the output's order.
//
//   warps           8, all alike: fill, then MMAs, then epilogue
//   barriers        two of the whole block for each tile, after the fill and after the MMAs
//   shared memory   a row of zeros, the planes of x, the filters' tables, the staged accumulators
#pragma once

#include <algorithm>
#include <cstdint>
#include <type_traits>

#include "convoy/core/direct_sum.hpp"
#include "convoy/gpu/common/epilogue/line_epilogue.cuh"
#include "convoy/gpu/depthwise/banded/planes.cuh"

CONVOY_BEGIN_PER_FILE(gpu::depthwise)

/// A filter row in shared memory, spread out by its dilation. Word i has the weights that two neighbouring inputs meet
/// when the second lies i positions past the first tap. The last word is zero, for every other position.
struct BandTable {
  int row_words, filter_bytes;

  explicit BandTable(const Correlation& shape)
      : row_words(shape.columns.reach() + shape.columns.up + 2), filter_bytes(4 * row_words * shape.rows.taps) {}
};

/// A tile's accumulators in shared memory: by channel, block and row. Distances are in words, and suit the banks.
struct StagedTile {
  static constexpr int kLineRows = 8;  ///< The most that the epilogue reads at once.

  int block_pitch, channel_pitch, vector_pitch;
  int bytes;

  /// The epilogue takes `vector` channels at a time.
  StagedTile(const BandTiling& t, int vector, bool channels_last)
      : block_pitch((round_up(t.stacked_rows() * t.shape.rows.up - 1, channels_last ? 1 : 4) + 1) * kBlockColumns),
        channel_pitch(t.blocks() * t.shape.columns.up * block_pitch) {
    const int vectors = t.channels / vector;
    int skew = channels_last ? kWarpSize : t.blocks() * kBlockColumns;
    for (int side_by_side = 1; channels_last && side_by_side < vectors && skew > 2; side_by_side *= 2) skew /= 2;
    vector_pitch = vector * channel_pitch + ((skew - vector * channel_pitch) & (kWarpSize - 1));
    bytes = 4 * (vectors * vector_pitch + kLineRows * kBlockColumns);
  }
};

/// How a block's warps share the jobs of a tile. A job is a phase, 16 rows and a run, for every channel.
struct BandJobs {
  Divisor runs, row_blocks, column_phases;
  int count;
  int channel_bits = 0;  ///< log2 of the warps that share one job's channels.

  explicit BandJobs(const BandTiling& t)
      : runs(t.runs),
        row_blocks(ceil_div(t.stacked_rows(), kBlockRows)),
        column_phases(t.shape.columns.up),
        count(t.runs * row_blocks.value() * t.shape.columns.up * t.shape.rows.up) {
    // Starting a job takes about a quarter as long as one of its channels.
    const auto time = [&](int bits) {
      return ceil_div(count, kBandWarps >> bits) * (4 * ceil_div(t.channels, 1 << bits) + 1);
    };
    for (int bits = 1; (1 << bits) <= kBandWarps; ++bits) {
      if (time(bits) < time(channel_bits)) channel_bits = bits;
    }
  }
};

/// The lines that the epilogue takes from a tile: down a column, or along a block where that is one vector in y.
struct BandLines {
  bool channels_last, along_rows;
  Divisor inner, outer, down;
  int count;

  static constexpr CONVOY_HOST_DEVICE int pixels_for(int vector) { return vector == 1 ? StagedTile::kLineRows : 4; }

  BandLines(const BandTiling& t, const TensorDesc& y, int vector)
      : channels_last(has_channels_last(y)),
        along_rows(!channels_last && t.shape.columns.up == 1 &&
                   has_pieces(y, false, std::min(kBlockColumns * size_of(y.type), kFullAlignment))),
        down(along_rows ? t.rows : ceil_div(t.rows, pixels_for(vector))) {
    const int across = ceil_div(std::min(t.columns(), t.shape.columns.outputs), along_rows ? kBlockColumns : 1);
    inner = Divisor(channels_last ? t.channels / vector : across);
    outer = Divisor(channels_last ? across : t.channels / vector);
    count = inner.value() * outer.value() * down.value() * t.images;
  }

  [[nodiscard]] LineStep step(const Correlation& shape) const {
    return along_rows ? LineStep{0, 0, 1} : shape.step_down(1);
  }
};

struct BandedPlan {
  static constexpr int kMostKBlocks = 3;  ///< The inputs of this many k-blocks are in registers together.

  BandTiling tiling;
  int vector;
  BandJobs jobs;
  BandLines lines;
  BandTable table;
  StagedTile staged;
  int tables_start, staged_start;

  /// The epilogue takes 4 channels at a time if `has_quads` and the tile allows.
  BandedPlan(const BandTiling& t, const TensorDesc& y, bool has_quads)
      : tiling(t),
        vector(has_quads && t.channels % 4 == 0 ? 4 : 1),
        jobs(t),
        lines(t, y, vector),
        table(t.shape),
        staged(t, vector, lines.channels_last),
        tables_start(kZeroRowBytes + t.input.bytes()),
        staged_start(tables_start + round_up(t.channels * t.shape.fan_in * table.filter_bytes, 16)) {}

  [[nodiscard]] int shared_bytes() const { return staged_start + staged.bytes; }
};

template <class T, int Vector>
struct BandedParams : BandedPlan {
  using Plan = BandedPlan;
  using Epilogue = LineEpilogue<T, BandLines::pixels_for(Vector), Vector,
                                Vector == 1 ? Outputs::any_and_contiguous : Outputs::native>;

  PlaneSource<T> x;
  FilterReader<T> filter;
  Epilogue epilogue;
  Upsampling row_inputs, column_inputs;
  TapSteps row_steps;
  int exact_rows;  ///< The products of bytes in this many filter rows add up to at most 2^22.

  BandedParams(const BandedPlan& plan, const Problem& problem, const Arguments& args)
      : BandedPlan(plan),
        x(problem.x, args.x, tiling.input, kZeroRowBytes, tiling.shape),
        filter(problem, args),
        epilogue(problem, args, lines.step(tiling.shape)),
        row_inputs(tiling.shape.rows),
        column_inputs(tiling.shape.columns),
        row_steps(tiling.shape.rows),
        exact_rows(exact_products(problem, 1 << 22) / std::min(tiling.shape.columns.taps, kMostKBlocks * kBandDepth)) {}

  /// The band's zeros carry an infinity or a NaN to all 8 outputs of a block, so those outputs are computed again here.
  [[nodiscard]] CONVOY_DEVICE float by_definition(int image, int channel, int row, int column) const {
    const Correlation& shape = tiling.shape;
    LongSum<T> sum;
#pragma unroll 1
    for (int i = 0; i < shape.fan_in * shape.taps(); ++i) {
      const int source = i / shape.taps();
      const int r = i % shape.taps() / shape.columns.taps;
      const int s = i % shape.columns.taps;
      const Quotient h = row_inputs.input_at(row * shape.rows.down + r * shape.rows.dilation - shape.rows.pad);
      const Quotient w =
          column_inputs.input_at(column * shape.columns.down + s * shape.columns.dilation - shape.columns.pad);
      if (h.remainder != 0 || w.remainder != 0) continue;
      const int plane = tiling.fan_out.divide(channel).quotient * shape.fan_in + source;
      sum.add(x.at(image, plane, h.quotient, w.quotient), filter.weight(channel * shape.fan_in + source, r, s));
    }
    return static_cast<float>(sum.total());
  }
};

/// Converts a whole number up to 2^22 in size. Additions have a higher rate than conversions.
CONVOY_DEVICE int integer_of(float whole) {
  constexpr float kBase = 0x1.8p23F;
  return __float_as_int(whole + kBase) - __float_as_int(kBase);
}

/// One warp's job. What it works out at the start serves all of its channels.
template <class T, int Vector>
class BandJob {
  using Params = BandedParams<T, Vector>;

 public:
  CONVOY_DEVICE BandJob(const Params& p, const BandTiling::Place& tile, int index) : p_(p) {
    const BandTiling& t = p.tiling;
    const Axis& rows = t.shape.rows;
    const Axis& columns = t.shape.columns;
    const int lane = lane_index();
    const auto [rest, run] = p.jobs.runs.divide(index);
    const auto [phase, row_block] = p.jobs.row_blocks.divide(rest);
    const auto [row_phase, column_phase] = p.jobs.column_phases.divide(phase);

    first_tap_ = p.row_inputs.first_tap(rows, row_phase - rows.pad);
    const auto [image, row] =
        t.phase_rows.divide(min(row_block * kBlockRows + lane % kBlockRows, t.stacked_rows() - 1));
    const int position = (tile.row + row_phase + row * rows.up) * rows.down - rows.pad + first_tap_ * rows.dilation;
    const int block = run * t.run * columns.down + lane / kBlockRows;
    input_ = {p.x.start + image * t.input.rows * t.input.pitch + block * kBlockBytes,
              p.row_inputs.input_at(position).quotient - tile.input_row};
    band_word_ = (t.band.first + lane % 4 * 2 + 1 - lane / 4 * columns.down) * columns.up + columns.pad - column_phase;

    const int first_row = row_block * kBlockRows + lane / 4;
    rows_left_ = t.stacked_rows() - first_row;
    staged_word_ = (column_phase * t.blocks() + run * t.run) * p.staged.block_pitch +
                   (first_row * rows.up + row_phase) * kBlockColumns + lane % 4 * 2;
  }

  /// `channel` counts within the tile. `probe` stops being finite if any row of any block does.
  template <int Run>
  CONVOY_DEVICE void compute(int channel, float& probe) const {
    const BandTiling& t = p_.tiling;
    Accumulator<T> accumulators[Run][4] = {};
#pragma unroll 1
    for (int source = 0; source < t.shape.fan_in; ++source) {
      const int plane = t.input.offset_of(t.fan_out.divide(channel).quotient * t.shape.fan_in + source);
      const int table = p_.tables_start + (channel * t.shape.fan_in + source) * p_.table.filter_bytes;
#pragma unroll 1
      for (int k_block = 0; k_block < t.k_blocks; k_block += Params::kMostKBlocks) {
        if (t.k_blocks - k_block == 1) {
          multiply<1>(plane, table, k_block, accumulators);
        } else if (t.k_blocks - k_block == 2) {
          multiply<2>(plane, table, k_block, accumulators);
        } else {
          multiply<Params::kMostKBlocks>(plane, table, k_block, accumulators);
        }
      }
    }
    if constexpr (!Traits<T>::kIsInteger) {
#pragma unroll
      for (const auto& block : accumulators) probe = fmaf(block[0], block[2], probe);
    }
    const auto c = static_cast<unsigned>(channel);
    const unsigned word = staged_word_ + c / Vector * p_.staged.vector_pitch + c % Vector * p_.staged.channel_pitch;
    using Pair = std::conditional_t<Traits<T>::kIsInteger, int2, float2>;
    Pair* const staged = reinterpret_cast<Pair*>(shared_memory() + p_.staged_start) + word / 2;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      constexpr int kHalfRows = kBlockRows / 2;
      if (half * kHalfRows >= rows_left_) break;
      Pair* to = staged + half * kHalfRows * kBlockColumns / 2 * t.shape.rows.up;
#pragma unroll
      for (int i = 0; i < Run; ++i, to += p_.staged.block_pitch >> 1)
        *to = {accumulators[i][2 * half], accumulators[i][2 * half + 1]};
    }
  }

 private:
  template <int KBlocks, int Run>
  CONVOY_DEVICE void multiply(int plane, int table, int first_k_block, Accumulator<T> (&totals)[Run][4]) const {
    const BandTiling& t = p_.tiling;
    int weights[2 * KBlocks];
#pragma unroll
    for (int i = 0; i < 2 * KBlocks; ++i) {
      const auto word =
          static_cast<unsigned>(band_word_ + (2 * first_k_block + i) * kBlockColumns * t.shape.columns.up);
      weights[i] = 4 * static_cast<int>(min(word, static_cast<unsigned>(p_.table.row_words - 1)));
    }
    PlaneRow input{input_.offset + plane + 2 * first_k_block * kBlockBytes, input_.row};
    int r = first_tap_;
    const auto add_rows = [&](int end, float (&accumulators)[Run][4]) {
#pragma unroll 1
      for (; r < end; r += p_.row_steps.taps, input.row += p_.row_steps.inputs) {
        const Blocks<Run + 2 * KBlocks - 1> blocks(input.address(t.input, 0));
        const char* const row = shared_memory() + table + 4 * r * p_.table.row_words;
#pragma unroll
        for (int k_block = 0; k_block < KBlocks; ++k_block) {
          const Words<2> band{
              {load_words<1>(row + weights[2 * k_block])[0], load_words<1>(row + weights[2 * k_block + 1])[0]}};
#pragma unroll
          for (int i = 0; i < Run; ++i)
            mma<PlaneElement<T>>(blocks.pair(i + 2 * k_block), band, accumulators[i][0], accumulators[i][1],
                                 accumulators[i][2], accumulators[i][3]);
        }
      }
    };
    if constexpr (Traits<T>::kIsInteger) {
#pragma unroll 1
      while (r < t.shape.rows.taps) {
        float accumulators[Run][4] = {};
        add_rows(min(r + p_.exact_rows, t.shape.rows.taps), accumulators);
#pragma unroll
        for (int i = 0; i < 4 * Run; ++i) totals[i / 4][i % 4] += integer_of(accumulators[i / 4][i % 4]);
      }
    } else {
      add_rows(t.shape.rows.taps, totals);
    }
  }

  const Params& p_;
  PlaneRow input_;
  int first_tap_;
  int band_word_;  ///< Where the band's first block starts in a row of the table.
  int staged_word_, rows_left_;
};

template <class T, int Vector>
CONVOY_DEVICE void write_tables(const BandedParams<T, Vector>& p, int first_filter, int filters) {
  const Axis& columns = p.tiling.shape.columns;
  p.filter.read(first_filter, filters, kBandThreads, [&](int i, int r, int s, float weight) {
    auto* const word = reinterpret_cast<std::uint16_t*>(shared_memory() + p.tables_start + i * p.table.filter_bytes) +
                       2 * (r * p.table.row_words + s * columns.dilation);
    word[1] = word[2 * columns.up] = std::is_same_v<T, BFloat16> ? to_bfloat16(weight).bits : to_half(weight).bits;
  });
}

template <class T, int Vector, class Functor>
CONVOY_DEVICE void finish_line(const BandedParams<T, Vector>& p, const BandTiling::Place& tile, int first_channel,
                               int index, bool is_suspect, const Functor& functor) {
  constexpr int kPixels = BandLines::pixels_for(Vector);
  const BandTiling& t = p.tiling;
  const bool along_rows = Vector == 1 && p.lines.along_rows;
  const bool last = Vector > 1 || p.lines.channels_last;
  const Quotient inner = p.lines.inner.divide(index);
  const Quotient outer = p.lines.outer.divide(inner.quotient);
  const Quotient down = p.lines.down.divide(outer.quotient);
  const int vector = last ? inner.remainder : outer.remainder;
  const int own_column = (last ? outer.remainder : inner.remainder) * (along_rows ? kBlockColumns : 1);
  const int own_row = down.remainder * (along_rows ? 1 : kPixels);
  OutputLine line{tile.image + down.quotient,
                  first_channel + vector * Vector,
                  tile.row + own_row,
                  tile.column + own_column,
                  0,
                  nullptr};
  const int rows_left = min(t.rows - own_row, t.shape.rows.outputs - line.row);
  const int columns_left = t.shape.columns.outputs - line.column;
  if (line.image >= t.shape.images || line.channel >= p.epilogue.stored_channels() || rows_left <= 0 ||
      columns_left <= 0)
    return;
  line.present = (1U << min(along_rows ? columns_left : rows_left, kPixels)) - 1;

  const auto [column, phase] = p.jobs.column_phases.divide(own_column);
  const int block = phase * t.blocks() + column / kBlockColumns;
  const int row = down.quotient * t.phase_rows.value() * t.shape.rows.up + own_row;
  const auto* const staged = reinterpret_cast<const Accumulator<T>*>(shared_memory() + p.staged_start) +
                             vector * p.staged.vector_pitch + block * p.staged.block_pitch + row * kBlockColumns +
                             column % kBlockColumns;
  Accumulator<T> accumulators[kPixels * Vector];
  if (along_rows) {
    const Words<4> halves[2] = {load_words<4>(staged), load_words<4>(staged + 4)};
#pragma unroll
    for (int i = 0; i < kBlockColumns; ++i) accumulators[i] = bit_cast<Accumulator<T>>(halves[i / 4][i % 4]);
  } else {
#pragma unroll
    for (int i = 0; i < kPixels * Vector; ++i)
      accumulators[i] = staged[i % Vector * p.staged.channel_pitch + i / Vector * kBlockColumns];
  }
  if constexpr (!Traits<T>::kIsInteger) {
    if (is_suspect) {
      rolled_for_each(accumulators, [&](float& value, int i) {
        const int pixel = i / Vector;
        const int channel = line.channel + i % Vector;
        if (isfinite(value) || (line.present >> pixel & 1) == 0 || channel >= t.shape.groups * t.shape.fan_out) return;
        value = p.by_definition(line.image, channel, line.row + (along_rows ? 0 : pixel),
                                line.column + (along_rows ? pixel : 0));
      });
    }
  }
  p.epilogue.finish(accumulators, p.epilogue.affine_of(line.channel),
                    t.shape.line_at(p.epilogue, line.image, line.channel, line.row, line.column, line.present),
                    functor);
}

template <class T, int Vector, class Functor>
__global__ void __launch_bounds__(kBandThreads, kMostBandBlocks)
    banded_kernel(const __grid_constant__ BandedParams<T, Vector> p, const Functor functor) {
  const BandTiling& t = p.tiling;
  const auto [split, channel_tile] = t.channel_tiles.divide(static_cast<int>(blockIdx.x));
  const int warp = warp_index();
  clear_shared_memory(p.staged_start);
  __syncthreads();
  write_tables(p, channel_tile * t.channels * t.shape.fan_in, t.channels * t.shape.fan_in);

  for (int place = split; place < t.places; place += t.splits) {
    const BandTiling::Place tile = t.place(place);
    p.x.fill(tile.image, channel_tile * t.input.channels, tile.input_row, tile.input_column);
    wait_for_copies<0>();
    __syncthreads();
    float probe = 0;
    for (int index = warp >> p.jobs.channel_bits; index < p.jobs.count; index += kBandWarps >> p.jobs.channel_bits) {
      const BandJob<T, Vector> job(p, tile, index);
      with_run(t.run, [&](auto run) {
#pragma unroll 1
        for (int channel = warp & ((1 << p.jobs.channel_bits) - 1); channel < t.channels;
             channel += 1 << p.jobs.channel_bits)
          job.template compute<decltype(run)::value>(channel, probe);
      });
    }
    const bool is_suspect = __syncthreads_or(isfinite(probe) ? 0 : 1) != 0;
#pragma unroll 1
    for (int line = thread_index(); line < p.lines.count; line += kBandThreads)
      finish_line(p, tile, channel_tile * t.channels, line, is_suspect, functor);
  }
}

CONVOY_END_PER_FILE

// The forward pass and the data gradient for any depthwise filter. A block copies one tile's input and filters into
// shared memory, and its threads take the tile's strips (tile.cuh), neighbours side by side in the input's order. Taps
// that lie wholly in the padding are skipped. The blocks of a multiprocessor hide each other's copies.
//
//   warps           8, all alike
//   barriers        one of the whole block, between the copies and the arithmetic
//   shared memory   a box of x for each depth tap, then the filters as floats, in the order of their chains
#pragma once

#include "convoy/gpu/common/epilogue/line_epilogue.cuh"
#include "convoy/gpu/common/indexing/frames.cuh"
#include "convoy/gpu/depthwise/tiled/tile.cuh"

CONVOY_BEGIN_PER_FILE(gpu::depthwise)

template <class T>
struct TiledParams {
  using Plan = Tiling;
  using Epilogue = LineEpilogue<T, kStripRows, 1, Outputs::any>;

  Tiling tiling;
  BoxSource<T> x;
  FilterReader<T> filter;
  Epilogue epilogue;
  int box_bytes, weights_offset;
  TapSteps column_steps;

  TiledParams(const Tiling& planned, const Problem& problem, const Arguments& args)
      : TiledParams(with_frames_as_rows(problem), args, planned) {}

  TiledParams(const Problem& flat, const Arguments& args, const Tiling& planned)
      : tiling(planned),
        x(flat.x, args.x, tiling.input, tiling.shape, tiling.frames.axis.inputs),
        filter(flat, args),
        epilogue(flat, args, line_step(tiling)),
        box_bytes(static_cast<int>(tiling.input.bytes())),
        weights_offset(tiling.frames.most_taps() * box_bytes),
        column_steps(tiling.shape.columns) {}

  static LineStep line_step(const Tiling& tiling) { return tiling.shape.step_down(tiling.chains.spacing); }
};

/// Computes one strip. With `Restarts`, each length starts from zero, which keeps the products of bytes exact in a
/// float and a large FP32 filter's chain of additions short.
template <class T, bool Restarts>
class Strip {
 public:
  /// `channel` counts within the tile.
  CONVOY_DEVICE Strip(const TiledParams<T>& p, const BoxView<T>& input, int channel, int column, int depth_tap)
      : p_(p), input_(input) {
    const Tiling& t = p.tiling;
    const Axis& columns = t.shape.columns;
    const int start = column * columns.down - columns.pad;
    first_column_ = start;
    if (columns.up > 1) {
      first_tap_ = t.column_inputs.first_tap(columns, start);
      first_column_ = t.column_inputs.input_at(start + first_tap_ * columns.dilation).quotient;
    }
    offset_ = t.fan_out.divide(channel).quotient * t.shape.fan_in * t.input.channel_bytes +
              (first_column_ - input.first_column) * t.input.column_bytes;
    weights_ = reinterpret_cast<const float*>(shared_memory() + p.weights_offset) +
               channel * t.shape.fan_in * t.filter_pitch() + depth_tap * t.frame_pitch() +
               first_tap_ * t.chains.tap_step * t.chains.links;
  }

  CONVOY_DEVICE void move_to_next_depth_tap() {
    input_.start += p_.box_bytes;
    weights_ += p_.tiling.frames.steps.taps * p_.tiling.frame_pitch();
  }

  CONVOY_DEVICE void sum(int row, Accumulator<T> (&totals)[kStripRows]) const {
    const Tiling& t = p_.tiling;
    const Axis& rows = t.shape.rows;
    const int step = t.chains.input_step * t.input.pitch;
    for (int chain = 0; chain < t.chains.tap_step; ++chain) {
      const Quotient first = t.row_inputs.input_at(row * rows.down - rows.pad + chain * rows.dilation);
      if (first.remainder != 0) continue;
      const int links =
          chain + (t.chains.links - 1) * t.chains.tap_step < rows.taps ? t.chains.links : t.chains.links - 1;
      for (int link = 0; link < links; link += kMostLinks) {
        const int top = (first.quotient - input_.first_row) * t.input.pitch + link * step;
        if (top >= static_cast<int>(input_.end) || top + (kStripRows + min(links - link, kMostLinks) - 2) * step < 0)
          continue;
        add_length(links - link, top, chain * t.chains.links + link, totals);
      }
    }
  }

 private:
  CONVOY_DEVICE void add_length(int links, int top, int first_weight, Accumulator<T> (&totals)[kStripRows]) const {
    const auto add_to = [&](float (&accumulators)[kStripRows]) {
      with_links(links, [&](auto count) { add_columns<decltype(count)::value>(top, first_weight, accumulators); });
    };
    if constexpr (Restarts) {
      float accumulators[kStripRows] = {};
      add_to(accumulators);
#pragma unroll
      for (int i = 0; i < kStripRows; ++i) totals[i] += static_cast<Accumulator<T>>(accumulators[i]);
    } else {
      add_to(totals);
    }
  }

  template <int Links>
  CONVOY_DEVICE void add_columns(int top, int first_weight, float (&accumulators)[kStripRows]) const {
    const Tiling& t = p_.tiling;
#pragma unroll 1
    for (int source = 0; source < t.shape.fan_in; ++source) {
      int offset = top + offset_ + source * t.input.channel_bytes;
      int column = first_column_;
      const float* weights = weights_ + first_weight + source * t.filter_pitch();
#pragma unroll 1
      for (int s = first_tap_; s < t.shape.columns.taps; s += p_.column_steps.taps) {
        if (static_cast<unsigned>(column) < static_cast<unsigned>(t.shape.columns.inputs)) {
          float inputs[kStripRows + Links - 1];
          p_.x.read(input_, offset, t.chains.input_step * t.input.pitch, inputs);
#pragma unroll
          for (int link = 0; link < Links; ++link) {
            const float weight = weights[link];
#pragma unroll
            for (int i = 0; i < kStripRows; ++i) accumulators[i] = fmaf(inputs[i + link], weight, accumulators[i]);
          }
        }
        column += p_.column_steps.inputs;
        offset += p_.column_steps.inputs * t.input.column_bytes;
        weights += p_.column_steps.taps * t.chains.tap_step * t.chains.links;
      }
    }
  }

  const TiledParams<T>& p_;
  BoxView<T> input_;
  const float* weights_;
  int first_tap_ = 0, first_column_, offset_;
};

/// The loop over the depth taps would slow 2-D layers down, so only the `Deep` kernel has it.
template <class T, bool Restarts, bool Deep, class Functor>
__global__ void __launch_bounds__(kTiledThreads, 4)
    tiled_kernel(const __grid_constant__ TiledParams<T> p, const Functor functor) {
  const Tiling& t = p.tiling;
  const auto [place, channel_tile] = t.channel_tiles.divide(static_cast<int>(blockIdx.x));
  TilePlace tile = t.place(place);
  const FrameTaps taps = Deep ? t.frames.taps_of(tile.image) : first_frame_of(tile.image);
  tile.image = taps.image;
  BoxView<T> input{};
#pragma unroll 1
  for (int i = taps.count - 1; i >= 0; --i)
    input =
        t.fill_input(p.x, tile, channel_tile * t.groups, taps.first_input + i * t.frames.steps.inputs, i * p.box_bytes);
  const int filters = t.channels.value() * t.shape.fan_in;
  p.filter.read(channel_tile * filters, filters, kTiledThreads, [&](int i, int row, int s, float weight) {
    const auto [depth_tap, r] = Deep ? t.filter_rows.divide(row) : Quotient{0, row};
    const auto [link, chain] = t.tap_step.divide(r);
    auto* const weights = reinterpret_cast<float*>(shared_memory() + p.weights_offset);
    weights[i * t.filter_pitch() + depth_tap * t.frame_pitch() + (s * t.chains.tap_step + chain) * t.chains.links +
            link] = weight;
  });
  wait_for_copies<0>();
  __syncthreads();

  const bool last = t.input.channels_last;
  for (int i = thread_index(); i < t.strips * t.columns.value() * t.channels.value(); i += kTiledThreads) {
    const Quotient inner = (last ? t.channels : t.columns).divide(i);
    const Quotient outer = (last ? t.columns : t.channels).divide(inner.quotient);
    const int tile_channel = last ? inner.remainder : outer.remainder;
    const int channel = channel_tile * t.channels.value() + tile_channel;
    const int column = tile.column + (last ? outer.remainder : inner.remainder);
    const int row = tile.row + t.first_row_of(outer.quotient);
    if (channel >= p.epilogue.stored_channels() || column >= t.shape.columns.outputs || row >= t.shape.rows.outputs)
      continue;

    const auto affine = p.epilogue.affine_of(channel);
    Accumulator<T> accumulators[kStripRows] = {};
    Strip<T, Restarts> strip(p, input, tile_channel, column, taps.first_tap);
#pragma unroll 1
    for (int left = channel < t.shape.groups * t.shape.fan_out ? taps.count : 0; left > 0; --left) {
      strip.sum(row, accumulators);
      if constexpr (!Deep) break;
      strip.move_to_next_depth_tap();
    }
    const int rows = min(t.spacing.divide(t.shape.rows.outputs - 1 - row).quotient + 1, kStripRows);
    p.epilogue.finish(accumulators, affine,
                      t.shape.line_at(p.epilogue, tile.image, channel, taps.output * t.shape.rows.outputs + row, column,
                                      (1U << rows) - 1),
                      functor);
  }
}

CONVOY_END_PER_FILE

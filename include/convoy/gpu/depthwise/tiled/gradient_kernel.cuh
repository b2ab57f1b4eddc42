// The filter gradient for any depthwise filter. A block keeps its channels and goes through tiles of x and dy. Each
// thread has one job, which is up to 8 taps of one filter column or the bias, and a share of every tile's strips.
//
//   warps           8, all alike
//   barriers        two of the whole block for each tile, round the arithmetic, and one at the end
//   shared memory   the boxes of x and of dy; at the end, the accumulators
#pragma once

#include "convoy/gpu/common/reduce/second_level.cuh"
#include "convoy/gpu/depthwise/launch.cuh"
#include "convoy/gpu/depthwise/tiled/tile.cuh"

CONVOY_BEGIN_PER_FILE(gpu::depthwise)

/// A thread flushes its accumulators after this many strips, so that a gradient of any length stays in bound.
template <class T>
inline constexpr int kFlushStrips = Traits<T>::kIsFp32 ? 22 : 512;

template <class T>
struct TiledGradientParams {
  using Plan = Tiling;

  Tiling tiling;
  BoxSource<T> x, dy;
  GradientSink sink;
  int dy_offset;

  TiledGradientParams(const Tiling& planned, const Problem& problem, const Arguments& args)
      : tiling(planned),
        x(problem.x, args.x, tiling.input, tiling.shape),
        dy(problem.y, args.dy, tiling.gradient, tiling.shape),
        sink(problem, args, tiling.splits),
        dy_offset(static_cast<int>(tiling.input.bytes())) {}
};

template <class T>
class GradientJob {
 public:
  CONVOY_DEVICE GradientJob(const TiledGradientParams<T>& p, int channel_tile, int job_block, int tiles)
      : p_(p), runs_(tiles * p.tiling.job_turns, kFlushStrips<T>) {
    const Tiling& t = p.tiling;
    const bool last = t.input.channels_last;
    const Quotient inner = (last ? t.channels : t.job_threads).divide(thread_index());
    const Quotient outer = (last ? t.job_threads : t.channels).divide(inner.quotient);
    channel_ = last ? inner.remainder : outer.remainder;
    member_ = last ? outer.remainder : inner.remainder;
    filter_ = channel_tile * t.channels.value() + channel_;
    const int job = job_block * t.block_jobs.value() + outer.quotient;
    if (outer.quotient >= t.block_jobs.value() || job >= t.jobs || filter_ >= t.shape.filters()) return;
    is_bias_ = p.sink.has_bias() && job == t.jobs - 1;
    const auto [length, chain] = t.tap_step.divide(job / t.shape.columns.taps);
    s_ = job % t.shape.columns.taps;
    r_ = chain + length * kMostLinks * t.chains.tap_step;
    links_ = is_bias_ ? 1 : min(ceil_div(max(t.shape.rows.taps - r_, 0), t.chains.tap_step), kMostLinks);
  }

  CONVOY_DEVICE void add_tile(const TilePlace& tile, const BoxView<T>& x, const BoxView<T>& dy,
                              SecondLevel<kMostLinks>& second_level) {
    for (int turn = 0; links_ > 0 && turn < p_.tiling.job_turns;) {
      const int turns = min(p_.tiling.job_turns - turn, runs_.end() - done_);
      with_links(links_, [&](auto links) { add_strips<decltype(links)::value>(tile, x, dy, turn, turn + turns); });
      turn += turns;
      done_ += turns;
      if (done_ == runs_.end()) runs_.flush(second_level, accumulators_);
    }
  }

  /// Adds up the threads of each job. The whole block calls it, once the tiles are done with shared memory.
  CONVOY_DEVICE void write(int split) const {
    const Tiling& t = p_.tiling;
    float* const staged = reinterpret_cast<float*>(shared_memory()) + threadIdx.x;
#pragma unroll
    for (int link = 0; link < kMostLinks; ++link) staged[link * kTiledThreads] = accumulators_[link];
    __syncthreads();
    const int step = t.input.channels_last ? t.channels.value() : 1;
    for (int link = member_; link < links_; link += t.job_threads.value()) {
      float total = 0;
      for (int other = 0; other < t.job_threads.value(); ++other)
        total += staged[link * kTiledThreads + (other - member_) * step];
      p_.sink.put(split, filter_,
                  is_bias_ ? t.shape.taps() : (r_ + link * t.chains.tap_step) * t.shape.columns.taps + s_, total);
    }
  }

 private:
  template <int Links>
  CONVOY_DEVICE void add_strips(const TilePlace& tile, const BoxView<T>& x, const BoxView<T>& dy, int first_turn,
                                int end_turn) {
    const Tiling& t = p_.tiling;
    const Axis& rows = t.shape.rows;
    const Axis& columns = t.shape.columns;
    const int x_step = t.chains.input_step * t.input.pitch;
    const int dy_step = t.chains.spacing * t.gradient.pitch;
    const int x_channel = t.fan_out.divide(channel_).quotient * t.input.channel_bytes;
    const int end = min(end_turn * t.job_threads.value(), t.strips * t.columns.value());
#pragma unroll 1
    for (int i = member_ + first_turn * t.job_threads.value(); i < end; i += t.job_threads.value()) {
      const auto [strip, tile_column] = t.columns.divide(i);
      const int column = tile.column + tile_column;
      const int row = t.first_row_of(strip);
      const int x_column = column * columns.down - columns.pad + s_ * columns.dilation;
      const int top = ((tile.row + row) * rows.down - rows.pad + r_ * rows.dilation - x.first_row) * t.input.pitch;
      const bool meets_x = static_cast<unsigned>(x_column) < static_cast<unsigned>(columns.inputs) &&
                           top < static_cast<int>(x.end) && top + (kStripRows + Links - 2) * x_step >= 0;
      if (column >= columns.outputs || (!meets_x && (Links > 1 || !is_bias_))) continue;

      float gradients[kStripRows];
      const int dy_offset = row * t.gradient.pitch + channel_ * t.gradient.channel_bytes +
                            (column - dy.first_column) * t.gradient.column_bytes;
      p_.dy.read(dy, dy_offset, dy_step, gradients);
      if (Links == 1 && is_bias_) {
#pragma unroll
        for (const float gradient : gradients) accumulators_[0] += gradient;
        continue;
      }
      float inputs[kStripRows + Links - 1];
      p_.x.read(x, top + x_channel + (x_column - x.first_column) * t.input.column_bytes, x_step, inputs);
      const int room = static_cast<int>(dy.end) - dy_offset;
#pragma unroll
      for (int j = 0; j < kStripRows; ++j) {
        if (j * dy_step >= room) break;  // A NaN in x must not meet the zero that stands for a missing row.
#pragma unroll
        for (int link = 0; link < Links; ++link)
          accumulators_[link] = fmaf(inputs[j + link], gradients[j], accumulators_[link]);
      }
    }
  }

  const TiledGradientParams<T>& p_;
  int channel_, filter_, member_;
  int r_ = 0, s_ = 0, links_ = 0;
  bool is_bias_ = false;
  float accumulators_[kMostLinks] = {};
  AccumulationRuns runs_;
  int done_ = 0;  ///< Counts the turns of all tiles.
};

template <class T>
__global__ void __launch_bounds__(kTiledThreads, 4)
    tiled_gradient_kernel(const __grid_constant__ TiledGradientParams<T> p) {
  const Tiling& t = p.tiling;
  const auto [rest, job_block] = t.job_blocks.divide(static_cast<int>(blockIdx.x));
  const auto [split, channel_tile] = t.channel_tiles.divide(rest);
  SecondLevel<kMostLinks> second_level;
  GradientJob<T> job(p, channel_tile, job_block, ceil_div(t.places - split, t.splits));
  for (int place = split; place < t.places; place += t.splits) {
    const TilePlace tile = t.place(place);
    const BoxView<T> x = t.fill_input(p.x, tile, channel_tile * t.groups);
    const BoxView<T> dy =
        p.dy.fill(shared_memory() + p.dy_offset, tile.image, channel_tile * t.channels.value(), tile.row, tile.column);
    wait_for_copies<0>();
    __syncthreads();
    job.add_tile(tile, x, dy, second_level);
    __syncthreads();
  }
  job.write(split);
}

CONVOY_END_PER_FILE

// The loops around a tile, as one thread runs them:
//
//     for each block, and each batch of panels whose sums there is room for
//       for each chunk: load the patch
//         for each panel, and each tile: multiply, and after the last chunk write the output
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>
#include <vector>

#include "convoy/cpu/output.hpp"
#include "convoy/cpu/packed_filter.hpp"
#include "convoy/cpu/shares.hpp"

namespace convoy::detail::cpu {

/// What a plan keeps.
struct TiledPlan {
  Schedule schedule;
  Routines routines;
  FunctorCall functor;
  std::vector<std::int32_t> steps, last_steps;  ///< Tile::steps for a whole chunk, and for the last.
};

inline std::vector<std::int32_t> step_table(const Schedule& s, const Addressing& x, std::int64_t channels) {
  const PatchLayout& patch = s.patch;
  const std::int64_t down = s.g.rows.dilation, across = s.g.columns.dilation;
  const std::int64_t channel = patch.channel_stride() * patch.element_bytes;
  std::vector<std::int32_t> steps(static_cast<std::size_t>(s.taps() * channels));
  auto step = steps.begin();
  for (std::int64_t r = 0; r < s.g.r; ++r) {
    for (std::int64_t t = 0; t < s.g.s; ++t) {
      const std::int64_t tap = s.reads_in_place
                                   ? x.offset({0, 0, r * down, t * across}) * patch.element_bytes
                                   : patch.offset(patch.rows.segment_of(r, down), patch.columns.segment_of(t, across),
                                                  patch.rows.entry_of(r, down), patch.columns.entry_of(t, across));
      for (std::int64_t c = 0; c < channels; ++c) *step++ = static_cast<std::int32_t>(tap + (c * channel));
    }
  }
  return steps;
}

class Worker {
 public:
  Worker(const TiledPlan& plan, const Call& call, std::int64_t workers)
      : plan_(plan),
        s_(plan.schedule),
        x_(call.problem.x, call.args.x),
        loader_(s_.g, s_.patch, x_,
                s_.mapping == Mapping::channels ? plan.routines.to_broadcast : plan.routines.to_lanes),
        filter_(s_),
        weights_(static_cast<const char*>(call.args.w) + PackedFilter::start_in(call.args.w)),
        output_(call, plan.routines, plan.functor),
        sums_per_panel_(s_.chunks() > 1 ? s_.sums_per_panel() : 0),
        prefetches_outputs_(static_cast<std::int64_t>(call.problem.y.span_bytes()) / workers > 4 * kCachedBytes) {
    // Surplus lanes read parts of the patch that no load fills, and stray subnormal numbers there would be slow.
    if (s_.mapping != Mapping::channels) clear_patch();
  }

  void run(Range pixels, Range panels) {
    const std::int64_t strips = s_.strips();
    const std::int64_t per_strip = s_.g.p * s_.block_columns;
    for (std::int64_t strip = pixels.begin / per_strip; strip * per_strip < pixels.end; ++strip) {
      const std::int64_t column = strip % strips * s_.block_columns;
      const std::int64_t width = std::min(s_.block_columns, s_.g.q - column);
      const auto in_strip = [&](std::int64_t pixel) {
        const std::int64_t nominal = std::clamp<std::int64_t>(pixel - (strip * per_strip), 0, per_strip);
        return (nominal / s_.block_columns * width) + std::min(nominal % s_.block_columns, width);
      };
      const Range own{in_strip(pixels.begin), in_strip(pixels.end)};
      if (own.size() == 0) continue;
      const std::int64_t unit = s_.lists_pixels() ? 1 : width;
      const Range units{own.begin / unit, ceil_div(own.end, unit)};
      const std::int64_t blocks = ceil_div(units.size() * unit, s_.block_rows * width);
      for (std::int64_t i = 0; i < blocks; ++i) {
        const Range part = units.part(i, blocks);
        const Range kept{std::max(own.begin, part.begin * unit), std::min(own.end, part.end * unit)};
        const std::int64_t row = kept.begin / width;
        block_ = {strip / strips, row, column, ceil_div(kept.end, width) - row, width};
        own_ = {kept.begin - (row * width), kept.end - (row * width)};
        run_block(panels);
      }
    }
  }

 private:
  struct Span {
    const char* start;
    std::int64_t bytes;
  };

  void clear_patch() { std::memset(patch_.data(), 0, static_cast<std::size_t>(s_.patch.bytes() + kPatchSlack)); }

  void run_block(Range panels) {
    if (!s_.by_pixels()) locate_pixels();
    if (loader_.reaches_padding(block_)) clear_patch();
    pieces_left_ = panels.size() * s_.chunks();
    next_inputs_ = pieces_left_ * filter_.piece(0, 0, 0).bytes <= kCachedBytes ? inputs_below_block() : Span{};
    const std::int64_t per_group = s_.panels();
    for (std::int64_t group = panels.begin / per_group; group * per_group < panels.end; ++group) {
      const Range own{std::max<std::int64_t>(panels.begin - (group * per_group), 0),
                      std::min(panels.end - (group * per_group), per_group)};
      const std::int64_t batches = ceil_div(own.size(), s_.panels_per_patch);
      for (std::int64_t i = 0; i < batches; ++i) {
        const Range batch = own.part(i, batches);
        run_batch(group, batch, batch.end < own.end ? batch.end : own.begin);
      }
    }
  }

  /// The input rows that the next block adds, if they are one run of memory and all of it is read.
  [[nodiscard]] Span inputs_below_block() const {
    const Geometry& g = s_.g;
    const Addressing& x = x_.addressing;
    const std::int64_t first =
        ((block_.row + block_.rows - 1) * g.rows.stride) + g.rows.window(g.r) - g.rows.pad_before;
    const bool is_dense = !s_.patch.is_planar && x.column == g.c && x.row == g.w * g.c && g.rows.stride <= g.r;
    if (!is_dense || block_.columns != g.q || s_.groups > 1 || first < 0 || first >= g.h) return {};
    return {static_cast<const char*>(x_.data) + (x.offset({block_.n, 0, first, 0}) * size_of(x_.type)),
            std::min(block_.rows * g.rows.stride, g.h - first) * x.row * size_of(x_.type)};
  }

  /// What to prefetch while one piece of the filter is used: a part of the next block's inputs if the filter stays in
  /// cache, and otherwise the next piece.
  Span take_prefetch(const FilterPiece& next) {
    if (next_inputs_.start == nullptr) return {weights_ + next.offset, next.bytes};
    const Span part{next_inputs_.start, next_inputs_.bytes / pieces_left_--};
    next_inputs_ = {part.start + part.bytes, next_inputs_.bytes - part.bytes};
    return part;
  }

  /// Fills the tables of where each pixel's window and output lie.
  void locate_pixels() {
    const PatchLayout& patch = s_.patch;
    const Addressing& x = x_.addressing;
    const Addressing& y = output_.y().addressing;
    const int y_bytes = size_of(output_.y().type);
    const std::int64_t count = own_.size();
    for (std::int64_t i = 0, row = own_.begin / block_.columns, column = own_.begin % block_.columns; i < count;
         ++row, column = 0) {
      const Coordinates at{block_.n, 0, block_.row + row, block_.column + column};
      std::int64_t output = y.offset(at) * y_bytes;
      std::int64_t window = patch.offset(0, 0, row * patch.rows.output_step, column * patch.columns.output_step);
      std::int64_t window_step = block_.columns > 1 ? patch.offset(0, 0, 0, patch.columns.output_step) : 0;
      if (s_.lists_pixels()) window = patch.offset(0, 0, 0, i);
      if (s_.reads_in_place) {
        window = x.offset({at.n, 0, at.h * s_.g.rows.stride, at.w * s_.g.columns.stride}) * patch.element_bytes;
        window_step = block_.columns > 1 ? x.column * s_.g.columns.stride * patch.element_bytes : 0;
      }
      for (; column < block_.columns && i < count; ++column, ++i, window += window_step, output += y.column * y_bytes) {
        windows_[i] = window;
        outputs_[i] = output;
      }
    }
    // A tile's surplus rows compute the pixels that follow, or the last one again.
    std::fill_n(windows_.begin() + count, kTileRows, windows_[count - 1]);
    std::fill_n(outputs_.begin() + count, kTileRows, outputs_[count - 1]);
  }

  void run_batch(std::int64_t group, Range panels, std::int64_t panel_after) {
    for (std::int64_t channel = 0; channel < s_.inputs; channel += s_.chunk_channels) {
      const bool is_last = channel + s_.chunk_channels >= s_.inputs;
      const std::vector<std::int32_t>& steps = is_last ? plan_.last_steps : plan_.steps;
      Tile tile{};
      tile.input = load_inputs((group * s_.inputs) + channel, std::min(s_.chunk_channels, s_.inputs - channel), panels);
      tile.steps = steps.data();
      tile.depth = static_cast<std::int64_t>(steps.size());
      tile.adds = channel > 0;
      for (std::int64_t panel = panels.begin; panel < panels.end; ++panel) {
        const FilterPiece piece = filter_.piece(group, channel, panel);
        const std::int64_t first_output = panel * s_.panel_width;
        const std::int64_t outputs = std::min(s_.panel_width, s_.outputs - first_output);
        if (is_last) output_.start_panel((group * s_.outputs) + first_output, outputs);
        tile.filter = weights_ + piece.offset;
        tile.sums = sums_.data() + ((panel - panels.begin) * sums_per_panel_);
        if (s_.by_pixels()) {
          run_tiles_of_pixels(tile, piece, outputs, is_last);
          continue;
        }
        FilterPiece next = filter_.piece(group, channel, panel + 1);
        if (panel + 1 == panels.end) {
          next = is_last ? filter_.piece(group, 0, panel_after)
                         : filter_.piece(group, channel + s_.chunk_channels, panels.begin);
        }
        run_tiles_of_channels(tile, piece, take_prefetch(next), is_last);
        if (s_.mapping == Mapping::depthwise) tile.input += s_.panel_width * s_.patch.element_bytes;
      }
    }
  }

  const char* load_inputs(std::int64_t first_channel, std::int64_t channels, Range panels) {
    if (s_.reads_in_place) return static_cast<const char*>(x_.data) + (first_channel * s_.patch.element_bytes);
    if (s_.mapping == Mapping::depthwise) {
      first_channel = panels.begin * s_.panel_width;
      channels = std::min(panels.end * s_.panel_width, s_.outputs) - first_channel;
    }
    if (!s_.lists_pixels()) {
      loader_.load(patch_.data(), block_, first_channel, channels);
      return patch_.data();
    }
    for (std::int64_t pixel = own_.begin; pixel < own_.end;) {
      const std::int64_t row = pixel / block_.columns, column = pixel % block_.columns;
      const Block part{block_.n, block_.row + row, block_.column + column, 1,
                       std::min(block_.columns - column, own_.end - pixel)};
      loader_.load(patch_.data() + s_.patch.offset(0, 0, 0, pixel - own_.begin), part, first_channel, channels);
      pixel += part.columns;
    }
    return patch_.data();
  }

  void run_tiles_of_channels(Tile tile, const FilterPiece& piece, Span ahead, bool is_last) {
    const std::int64_t tiles = ceil_div(own_.size(), kTileRows);
    const std::int64_t least_rows = own_.size() / tiles, taller_tiles = own_.size() % tiles;
    const std::int64_t vectors = piece.width / s_.lanes;
    tile.store = is_last && s_.lanes > 1 ? output_.direct_store(piece.width) : nullptr;
    tile.ahead = ahead.start;
    tile.ahead_step = std::min<std::int64_t>(2 * ahead.bytes / (tiles * tile.depth), kCacheLineBytes);
    for (std::int64_t i = 0, first = 0; i < tiles; ++i) {
      const std::int64_t rows = least_rows + (i < taller_tiles ? 1 : 0);
      tile.windows = &windows_[first];
      tile.outputs = &outputs_[first];
      if (tile.store != nullptr && prefetches_outputs_) prefetch_outputs(tile, rows, piece.width);
      multiply(plan_.routines.tile(s_.mapping, rows, vectors), tile, piece);
      if (is_last && tile.store == nullptr) {
        output_.write({tile.sums, rows, piece.width, piece.width, true},
                      {block_, own_.begin + first, rows, block_.columns});
      }
      first += rows;
      tile.ahead += tile.ahead_step * (tile.depth / 2);
      if (sums_per_panel_ > 0) tile.sums += kTileRows * piece.width;
    }
  }

  static void prefetch_outputs(const Tile& tile, std::int64_t rows, std::int64_t width) {
    for (std::int64_t byte = 0; byte < width * (tile.store->is_fp16 ? 2 : 4); byte += kCacheLineBytes) {
      for (std::int64_t row = 0; row < rows; ++row) CONVOY_CPU_PREFETCH(tile.store->y + tile.outputs[row] + byte);
    }
  }

  void run_tiles_of_pixels(Tile tile, const FilterPiece& piece, std::int64_t outputs, bool is_last) {
    const std::int64_t length = s_.lanes_of_block(block_.rows, block_.columns);
    const Sums sums{tile.sums, outputs, length, length, false};
    tile.pitch = length;
    for (std::int64_t left = length / s_.lanes; left > 0; left -= s_.tile_vectors) {
      multiply(plan_.routines.tile(s_.mapping, piece.width, std::min<std::int64_t>(left, s_.tile_vectors)), tile,
               piece);
      if (left <= s_.tile_vectors) break;
      tile.input += s_.tile_vectors * s_.lanes * s_.patch.element_bytes;
      tile.sums += s_.tile_vectors * s_.lanes;
    }
    if (is_last) output_.write(sums, {block_, 0, own_.size(), s_.patch.columns.length});
  }

  void multiply(TileRoutine routine, const Tile& whole, const FilterPiece& piece) const {
    if (!s_.sums_in_fp16 || whole.depth <= kMostFp16Products) return routine(whole);
    const std::int64_t interval = even_part(whole.depth, kMostFp16Products);
    Tile tile = whole;
    for (std::int64_t done = 0; done < whole.depth; done += interval, tile.adds = true) {
      tile.depth = std::min(interval, whole.depth - done);
      tile.steps = whole.steps + done;
      tile.filter = whole.filter + (done * piece.width * s_.weight_bytes());
      tile.store = done + tile.depth == whole.depth ? whole.store : nullptr;
      routine(tile);
      tile.ahead += tile.ahead_step * (tile.depth / 2);
    }
  }

  const TiledPlan& plan_;
  const Schedule& s_;
  InputAccessor x_;
  PatchLoader loader_;
  PackedFilter filter_;
  const char* weights_;
  OutputWriter output_;
  std::int64_t sums_per_panel_;  ///< 0 if sums never wait for another chunk, so that their place is used again at once.
  bool prefetches_outputs_;

  Block block_{};
  Span next_inputs_{};            ///< What is left to prefetch of the next block's.
  std::int64_t pieces_left_ = 0;  ///< Of the filter, for this block.
  Range own_{};                   ///< Of the block's pixels. A thread's share may start and end inside a row.
  std::array<std::int64_t, kMostBlockPixels + kTileRows> windows_, outputs_;
  alignas(kCacheLineBytes) std::array<char, kPatchBytes + kPatchSlack> patch_;
  alignas(kCacheLineBytes) std::array<float, kSumsCapacity> sums_;
};

}  // namespace convoy::detail::cpu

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

namespace convoy::detail::cpu {

/// Tile::steps for a whole chunk, and for the last.
struct StepTables {
  std::vector<std::int32_t> whole, last;

  StepTables(const Schedule& s, const Addressing& x) {
    if (s.mapping == Mapping::depthwise || s.taps() == 0) return;
    whole = make(s, x, s.words(s.chunk_channels));
    last = make(s, x, s.words(s.inputs - ((s.chunks() - 1) * s.chunk_channels)));
  }

 private:
  static std::vector<std::int32_t> make(const Schedule& s, const Addressing& x, std::int64_t words) {
    const PatchLayout& patch = s.patch;
    const std::int64_t down = s.g.rows.dilation, across = s.g.columns.dilation;
    const std::int64_t word = patch.channel_stride() * patch.element_bytes;
    std::vector<std::int32_t> steps(static_cast<std::size_t>(s.taps() * words));
    auto step = steps.begin();
    for (std::int64_t r = 0; r < s.g.r; ++r) {
      for (std::int64_t t = 0; t < s.g.s; ++t) {
        const std::int64_t tap = s.reads_in_place
                                     ? x.offset({0, 0, r * down, t * across}) * patch.element_bytes
                                     : patch.offset(patch.rows.segment_of(r, down), patch.columns.segment_of(t, across),
                                                    patch.rows.entry_of(r, down), patch.columns.entry_of(t, across));
        for (std::int64_t c = 0; c < words; ++c) *step++ = static_cast<std::int32_t>(tap + (c * word));
      }
    }
    return steps;
  }
};

class Worker {
 public:
  Worker(const Job& job, const StepTables& steps, std::int64_t workers)
      : job_(job),
        s_(job.schedule),
        steps_(steps),
        x_(job.call.problem.x, job.call.args.x),
        format_(s_.format_of(job.call.problem.x)),
        loader_(s_.g, s_.patch,
                {x_, s_.by_pixels() ? job.routines.to_lanes : job.routines.to_broadcast, s_.patch.element_bytes,
                 s_.channels_per_word, format_}),
        filter_(s_),
        output_(job),
        sums_per_panel_(s_.chunks() > 1 ? s_.sums_per_panel() : 0),
        prefetches_outputs_(static_cast<std::int64_t>(job.call.problem.y.span_bytes()) / workers > 4 * kCachedBytes) {
    // Surplus lanes read parts of the patch that no load fills, and stray subnormal numbers there would be slow.
    if (s_.by_pixels()) clear_patch();
  }

  /// A thread's own pixels may start and end inside a row.
  void run_block(const Block& block, Range pixels, Range panels) {
    block_ = block;
    own_ = pixels;
    output_.start_block(block, pixels);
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

 private:
  struct Span {
    const char* start;
    std::int64_t bytes;
  };

  void clear_patch() {
    const int padding = s_.products == Products::dot ? static_cast<std::uint8_t>(format_.zero) : 0;
    std::memset(patch_.data(), padding, static_cast<std::size_t>(s_.patch.bytes() + kPatchSlack));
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
    if (next_inputs_.start == nullptr) return {job_.weights + next.offset, next.bytes};
    const Span part{next_inputs_.start, next_inputs_.bytes / pieces_left_--};
    next_inputs_ = {part.start + part.bytes, next_inputs_.bytes - part.bytes};
    return part;
  }

  /// Fills the table of where each pixel's window lies.
  void locate_pixels() {
    const PatchLayout& patch = s_.patch;
    const Addressing& x = x_.addressing;
    const std::int64_t count = own_.size();
    for (std::int64_t i = 0, row = own_.begin / block_.columns, column = own_.begin % block_.columns; i < count;
         ++row, column = 0) {
      const Coordinates at{block_.n, 0, block_.row + row, block_.column + column};
      std::int64_t window = patch.offset(0, 0, row * patch.rows.output_step, column * patch.columns.output_step);
      std::int64_t window_step = block_.columns > 1 ? patch.offset(0, 0, 0, patch.columns.output_step) : 0;
      if (s_.lists_pixels()) window = patch.offset(0, 0, 0, i);
      if (s_.reads_in_place) {
        window = x.offset({at.n, 0, at.h * s_.g.rows.stride, at.w * s_.g.columns.stride}) * patch.element_bytes;
        window_step = block_.columns > 1 ? x.column * s_.g.columns.stride * patch.element_bytes : 0;
      }
      for (; column < block_.columns && i < count; ++column, ++i, window += window_step) windows_[i] = window;
    }
    // A tile's surplus rows compute the pixels that follow, or the last one again.
    std::fill_n(windows_.begin() + count, kTileRows, windows_[count - 1]);
  }

  void run_batch(std::int64_t group, Range panels, std::int64_t panel_after) {
    for (std::int64_t channel = 0; channel < s_.inputs; channel += s_.chunk_channels) {
      const bool is_last = channel + s_.chunk_channels >= s_.inputs;
      const std::vector<std::int32_t>& steps = is_last ? steps_.last : steps_.whole;
      Tile tile{};
      tile.input = load_inputs((group * s_.inputs) + channel, std::min(s_.chunk_channels, s_.inputs - channel));
      tile.steps = steps.data();
      tile.depth = static_cast<std::int64_t>(steps.size());
      tile.adds = channel > 0 && !s_.is_long;
      is_first_chunk_ = channel == 0;
      for (std::int64_t panel = panels.begin; panel < panels.end; ++panel) {
        const FilterPiece piece = filter_.piece(group, channel, panel);
        const std::int64_t first_output = panel * s_.panel_width;
        const std::int64_t outputs = std::min(s_.panel_width, s_.outputs - first_output);
        if (is_last) output_.start_panel((group * s_.outputs) + first_output, outputs);
        tile.filter = job_.weights + piece.offset;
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
      }
    }
  }

  const char* load_inputs(std::int64_t first_channel, std::int64_t channels) {
    if (s_.reads_in_place) return static_cast<const char*>(x_.data) + (first_channel * s_.patch.element_bytes);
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
    tile.store = is_last ? output_.direct_store() : nullptr;
    tile.pitch = piece.width;
    tile.ahead = ahead.start;
    tile.ahead_step = std::min<std::int64_t>(2 * ahead.bytes / (tiles * tile.depth), kCacheLineBytes);
    for (std::int64_t i = 0, first = 0; i < tiles; ++i) {
      const std::int64_t rows = least_rows + (i < taller_tiles ? 1 : 0);
      tile.windows = &windows_[first];
      tile.outputs = output_.outputs() + first;
      if (tile.store != nullptr && prefetches_outputs_) prefetch_outputs(tile, rows, piece.width);
      multiply(job_.routines.tile(s_.mapping, rows, vectors), tile, piece);
      const Sums sums = after_chunk({tile.sums, rows, piece.width, piece.width, true});
      if (is_last && tile.store == nullptr) output_.write(sums, first, rows, block_.columns);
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
      multiply(job_.routines.tile(s_.mapping, piece.width, std::min<std::int64_t>(left, s_.tile_vectors)), tile, piece);
      if (left <= s_.tile_vectors) break;
      tile.input += s_.tile_vectors * s_.lanes * s_.patch.element_bytes;
      tile.sums += s_.tile_vectors * s_.lanes;
    }
    const Sums all = after_chunk(sums);
    if (is_last) output_.write(all, 0, own_.size(), s_.patch.columns.length);
  }

  /// In a long sum, adds the chunk to the totals, which lie after the first third of the room.
  Sums after_chunk(Sums sums) {
    if (!s_.is_long) return sums;
    float* const totals = &sums_[(kSumsCapacity / 3) + (2 * (sums.values - sums_.data()))];
    add_to_totals(totals, sums.values, sums.lines * sums.pitch, is_first_chunk_, is_integer(x_.type));
    sums.totals = totals;
    return sums;
  }

  void multiply(TileRoutine routine, const Tile& whole, const FilterPiece& piece) const {
    if (whole.depth <= s_.run) return routine(whole);
    const std::int64_t interval = even_part(whole.depth, s_.run);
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

  const Job& job_;
  const Schedule& s_;
  const StepTables& steps_;
  InputAccessor x_;
  ByteFormat format_;
  PatchLoader loader_;
  PackedFilter filter_;
  OutputWriter output_;
  std::int64_t sums_per_panel_;  ///< 0 if sums never wait for another chunk, so that their place is used again at once.
  bool prefetches_outputs_, is_first_chunk_ = true;

  Block block_{};
  Span next_inputs_{};            ///< What is left to prefetch of the next block's.
  std::int64_t pieces_left_ = 0;  ///< Of the filter, for this block.
  Range own_{};                   ///< Of the block's pixels.
  std::array<std::int64_t, kMostBlockPixels + kTileRows> windows_;
  alignas(kCacheLineBytes) std::array<char, kPatchBytes + kPatchSlack> patch_;
  alignas(kCacheLineBytes) std::array<float, kSumsCapacity> sums_;
};

}  // namespace convoy::detail::cpu

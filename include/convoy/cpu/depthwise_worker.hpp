// The loops around a Slide, as one thread runs them:
//
//     for each block, and each panel
//       for each chunk of the filter's rows: find or load the inputs
//         for each row of the block: multiply, and after the last chunk write the output
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "convoy/cpu/output.hpp"
#include "convoy/cpu/packed_filter.hpp"

namespace convoy::detail::cpu {

class DepthwiseWorker {
 public:
  explicit DepthwiseWorker(const Job& job)
      : job_(job),
        s_(job.schedule),
        loader_{s_.grid_rows(),
                s_.grid_columns(),
                {{job.call.problem.x, job.call.args.x},
                 job.routines.to_lanes,
                 s_.patch.element_bytes,
                 1,
                 s_.format_of(job.call.problem.x)},
                s_.reads_in_place ? nullptr : patch_.data(),
                s_.rows_per_word,
                s_.g.rows.dilation,
                s_.g.r},
        unpacks_(s_.reads_in_place && is_integer(job.call.problem.x.type)),
        filter_(s_),
        output_(job) {
    // Surplus lanes read parts of the patch that no load fills, and stray subnormal numbers there would be slow.
    if (!s_.reads_in_place && s_.outputs % s_.lanes != 0) patch_.fill(0);
  }

  /// The block is the thread's own in full.
  void run_block(const Block& block, Range own, Range panels) {
    output_.start_block(block, own);
    for (std::int64_t panel = panels.begin; panel < panels.end; ++panel) {
      const Range channels{panel * s_.panel_width, std::min((panel + 1) * s_.panel_width, s_.outputs)};
      const FilterPiece piece = filter_.piece(0, 0, panel);
      output_.start_panel(channels.begin, channels.size());
      for (std::int64_t r = 0; r < s_.tap_rows(); r += s_.chunk_rows) {
        const Range chunk{r, std::min(r + s_.chunk_rows, s_.tap_rows())};
        run_chunk(block, chunk, piece,
                  unpacks_ ? whole_image(block, channels) : loader_.load(block, chunk, s_.g.s, channels, piece.width));
      }
    }
  }

 private:
  /// The format says where the rows lie, so here they have no pitch.
  [[nodiscard]] Grid whole_image(const Block& block, Range channels) const {
    const GridAxis& columns = loader_.columns;
    const InputAccessor& x = loader_.gather.x;
    const std::int64_t left = input_of(columns.conv, block.column, 0);
    const Range across = Range{0, columns.extent}.hits(left, columns.step, columns.entries(block.columns, s_.g.s));
    const std::int64_t first = across.size() > 0 ? left + (across.begin * columns.step) : 0;
    return {address_of(x, {block.n, channels.begin, 0, first}), {}, across, 0, x.addressing.column * columns.step};
  }

  /// Points the fields of the one word at the rows that a row of outputs reads. A field in the padding is masked.
  Range aim_fields(std::int64_t output_row) {
    ByteFormat& format = loader_.gather.format;
    format.mask = 0;
    for (std::int64_t tap = 0; tap < s_.g.r; ++tap) {
      const std::int64_t row = input_of(s_.g.rows, output_row, tap);
      if (row < 0 || row >= s_.g.h) continue;
      format.fields[tap] = row * loader_.gather.x.addressing.row;
      format.mask |= 0xffU << (8 * tap);
    }
    return {0, 1};
  }

  void run_chunk(const Block& block, Range chunk, const FilterPiece& piece, const Grid& grid) {
    const GridAxis& rows = loader_.rows;
    const bool is_last = chunk.end == s_.tap_rows();
    Slide slide{};
    slide.pitch = piece.width;
    slide.adds = chunk.begin > 0;
    slide.store = is_last && s_.inputs == 1 ? output_.direct_store() : nullptr;
    slide.bytes = is_last && !slide.adds ? output_.byte_store() : nullptr;
    slide.outputs = output_.outputs();
    slide.row_step = rows.per_tap * grid.row_pitch;
    slide.first = -grid.columns.begin * grid.column_pitch;
    slide.pixel_step = loader_.columns.per_output * grid.column_pitch;
    slide.tap_step = loader_.columns.per_tap * grid.column_pitch;
    slide.row_bytes = grid.columns.size() * grid.column_pitch;
    slide.filter_member = piece.width * s_.weight_bytes();
    slide.filter_tap = s_.inputs * slide.filter_member;
    slide.filter_row = s_.g.s * slide.filter_tap;
    slide.pixels = block.columns;
    slide.vectors = piece.width / s_.lanes;
    slide.taps = s_.g.s;
    slide.format = &loader_.gather.format;
    slide.group_size = slide.members = s_.inputs;
    for (std::int64_t row = 0, pixel = 0; row < block.rows; ++row, pixel += block.columns) {
      const Range taps =
          unpacks_ ? aim_fields(block.row + row) : grid.rows.hits(row * rows.per_output, rows.per_tap, chunk.size());
      slide.rows = taps.size();
      if (slide.rows > 0) {
        slide.input =
            grid.data + (((row * rows.per_output) + (taps.begin * rows.per_tap) - grid.rows.begin) * grid.row_pitch);
        slide.filter = job_.weights + piece.offset + ((chunk.begin + taps.begin) * slide.filter_row);
      }
      slide.sums = sums_.data() + (s_.chunk_rows < s_.tap_rows() ? pixel * piece.width : 0);
      slide.origin = output_.origin_of(row, 0);
      (s_.reads_in_place ? job_.routines.slide_in_place : job_.routines.slide)(slide);
      if (is_last && slide.store == nullptr && slide.bytes == nullptr) {
        output_.write({slide.sums, block.columns, piece.width, piece.width, true}, pixel, block.columns, block.columns);
      }
    }
  }

  alignas(kCacheLineBytes) std::array<char, kPatchBytes> patch_;
  alignas(kCacheLineBytes) std::array<float, kSumsCapacity> sums_;
  const Job& job_;
  const Schedule& s_;
  GridLoader loader_;
  bool unpacks_;  ///< Slides make words of x's own bytes.
  PackedFilter filter_;
  OutputWriter output_;
};

}  // namespace convoy::detail::cpu

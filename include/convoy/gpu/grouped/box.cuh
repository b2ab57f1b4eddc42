// A box of a tensor's pixels, with a slab's channels, in shared memory: the input under a tile, which is its patch, or
// the tile's own gradients. Pixels lie an odd number of chunks apart, so any eight in a row fall in different banks and
// a tap is a plain offset. TMA fetches a box whose pixels are adjacent, and threads fetch the others.
#pragma once

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <type_traits>

#include "convoy/gpu/arch/async_copy.cuh"
#include "convoy/gpu/common/operands/tensor_maps.cuh"
#include "convoy/gpu/grouped/ring.cuh"
#include "convoy/gpu/grouped/tiling.cuh"

namespace convoy::detail::CONVOY_GPU::grouped {

/// A tensor in NHWC, with strides in bytes.
struct Source {
  CUtensorMap map;  ///< Its axes are the words of a window, the windows of a pixel, columns, rows and images.
  Divisor window_chunks;
  const char* data;
  std::int64_t image, row, column;
  int chunks;
  std::uint32_t padding;  ///< A word of what lies outside: the zero point.
};

struct BoxShape {
  int planes = 0, rows = 0, columns = 0, chunks = 0;
  bool is_mapped = false;  ///< For TMA, which leaves no gaps between rows or planes.
  Pitches pitches{};
  double conflicts = 0;  ///< The share of matrices that take two passes to read.

  BoxShape() = default;

  /// The tile's windows lie the strides apart in the box. Rows and planes are padded, where they can be, so that the
  /// banks of a matrix still differ if it runs across the end of one.
  BoxShape(const TileShape& tile, int box_rows, int box_columns, int pixel_chunks, int row_stride, int column_stride,
           bool mapped)
      : planes(tile.planes), rows(box_rows), columns(box_columns), chunks(pixel_chunks), is_mapped(mapped) {
    constexpr int kBanks = 8;  // In chunks.
    const int pixel = chunks | 1;
    const auto follows_on = [&](int pitch, int pixels) {
      return (pitch - pixels * column_stride * pixel) % kBanks == 0;
    };
    const auto padding = [](int most, auto is_enough) {
      for (int extra = 0; extra <= most; ++extra) {
        if (is_enough(extra)) return extra;
      }
      return 0;
    };
    const int row_step = tile.stack * row_stride;
    const bool wraps = tile.columns % kBanks != 0;
    const auto row_follows_on = [&](int pitch) { return !wraps || follows_on(pitch * row_step, tile.columns); };
    if (mapped)
      columns += padding(columns / kBanks, [&](int more) { return row_follows_on((columns + more) * pixel); });
    const int gap = mapped ? 0 : kBanks - 1;
    const int row = columns * pixel + padding(gap, [&](int more) { return row_follows_on(columns * pixel + more); });
    const int heads = tile.rows / tile.stack * tile.columns;
    const int plane = rows * row + padding(gap, [&](int more) { return follows_on(rows * row + more, heads); });
    pitches = {pixel * kChunkBytes, row * kChunkBytes, plane * kChunkBytes};
    if (!row_follows_on(row))
      conflicts = std::min(1.0, (kBanks - std::gcd(tile.columns, kBanks)) / (1.0 * tile.columns));
    if (column_stride % 2 == 0) conflicts = 1;
  }

  static BoxShape patch(const Axes& axes, const TileShape& tile, int chunks, bool mapped) {
    return {tile,
            axes.rows.patch_extent(tile.rows),
            axes.columns.patch_extent(tile.columns),
            chunks,
            axes.rows.stride,
            axes.columns.stride,
            mapped};
  }

  static BoxShape outputs(const TileShape& tile, int chunks, bool mapped) {
    return {tile, tile.rows, tile.columns, chunks, 1, 1, mapped};
  }

  [[nodiscard]] bool fits_a_map() const { return std::max({planes, rows, columns, pitches.pixel / 4}) <= 256; }
  [[nodiscard]] int bytes() const { return round_up(planes * pitches.plane, kStageAlignment); }

  /// A thread copies one chunk of one column from top to bottom, so that few instructions go on addresses.
  [[nodiscard]] int pillars() const { return planes * columns * chunks; }
};

class Box {
 public:
  explicit Box(const BoxShape& shape) : shape_(shape), chunks_(shape.chunks), columns_(shape.columns) {}

  [[nodiscard]] const BoxShape& shape() const { return shape_; }
  [[nodiscard]] CONVOY_DEVICE const Pitches& pitches() const { return shape_.pitches; }

  /// If the box is mapped, the fetching thread arrives at `landed`, and no other needs to call this.
  template <class T>
  CONVOY_DEVICE void start_loading(char* box, [[maybe_unused]] Mbarrier& landed, const Source& source, int first_chunk,
                                   const Axes& axes, int first_plane, const Line& rows, const Line& columns) const {
    if constexpr (kHasCopyEngine) {
      if (shape_.is_mapped) {
        if (!is_fetching_thread()) return;
        const auto [window, chunk] = source.window_chunks.divide(first_chunk);
        landed.arrive_expecting(shape_.planes * shape_.pitches.plane);
        return load_box(shared_address(box), source.map, landed, chunk * (kChunkBytes / 4), window, columns.first,
                        rows.first, first_plane);
      }
    }
    const std::int64_t row_step = rows.step * source.row;
#pragma unroll 1
    for (int pillar = thread_index(); pillar < shape_.planes * shape_.columns * shape_.chunks;
         pillar += block_threads()) {
      const auto [pixel, chunk] = chunks_.divide(pillar);
      const auto [own_plane, own_column] = columns_.divide(pixel);
      const Plane plane = axes.plane(first_plane + own_plane);
      const int column = columns.at(plane.column_phase, own_column);
      const bool exists = plane.exists && columns.holds(column) && first_chunk + chunk < source.chunks;
      const unsigned extent = exists ? rows.extent : 0;
      int row = rows.at(plane.row_phase, 0);
      const char* from = source.data + plane.image * source.image + row * source.row + column * source.column +
                         (first_chunk + chunk) * kChunkBytes;
      char* to = box + own_plane * pitches().plane + own_column * pitches().pixel + chunk * kChunkBytes;
#pragma unroll 2
      for (int i = 0; i < shape_.rows; ++i, row += rows.step, from += row_step, to += pitches().row) {
        const bool reads = static_cast<unsigned>(row) < extent;
        if (std::is_integral_v<T> && !reads) {
          store_words(to, Words<4>{{source.padding, source.padding, source.padding, source.padding}});
        } else {
          copy_async<kChunkBytes>(to, from, reads);
        }
      }
    }
  }

 private:
  BoxShape shape_;
  Divisor chunks_, columns_;
};

}  // namespace convoy::detail::CONVOY_GPU::grouped

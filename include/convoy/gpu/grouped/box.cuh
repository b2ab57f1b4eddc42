// A box of a tensor's pixels, with a slab's channels, in shared memory: the input under a tile, which is its patch, or
// the tile's own gradients. Pixels lie an odd number of chunks apart, so any eight in a row fall in different banks and
// a tap is a plain offset. TMA fetches a box whose pixels are adjacent, and threads fetch the others.
#pragma once

#include <algorithm>
#include <cstdint>
#include <numeric>

#include "convoy/gpu/arch/async_copy.cuh"
#include "convoy/gpu/common/operands/tensor_maps.cuh"
#include "convoy/gpu/grouped/pipeline.cuh"
#include "convoy/gpu/grouped/tiling.cuh"

CONVOY_BEGIN_PER_FILE(gpu::grouped)

/// The kernels read NHWC in aligned chunks of channels. Any other tensor is repacked into the workspace in each run.
inline PackedOperand operand_of(const TensorDesc& a) {
  return {a, 1, round_up(a.shape.c(), kChunkBytes / size_of(a.type))};
}

struct Source {
  CUtensorMap map;  ///< Its axes are the words of a window, the windows of a pixel, columns, rows and images.
  PixelRows rows;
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
      return (pitch - pixels * (column_stride % kBanks) * pixel) % kBanks == 0;
    };
    const auto padding = [](int most, auto is_enough) {
      for (int extra = 0; extra <= most; ++extra) {
        if (is_enough(extra)) return extra;
      }
      return 0;
    };
    const int row_step = tile.stack * row_stride % kBanks;
    const bool wraps = tile.columns % kBanks != 0;
    const auto row_follows_on = [&](int pitch) { return !wraps || follows_on(pitch * row_step, tile.columns); };
    const int most_columns = mapped ? columns / kBanks : 0;
    columns += padding(most_columns, [&](int more) { return row_follows_on((columns + more) * pixel); });
    const int gap = mapped ? 0 : kBanks - 1;
    const int row = columns * pixel + padding(gap, [&](int more) { return row_follows_on(columns * pixel + more); });
    const int heads = tile.rows / tile.stack * tile.columns;
    const int plane = rows * row + padding(gap, [&](int more) { return follows_on(rows * row + more, heads); });
    pitches = {pixel * kChunkBytes, row * kChunkBytes, plane * kChunkBytes};
    const double broken = row_follows_on(row) ? 0 : kBanks - std::gcd(tile.columns, kBanks);
    conflicts = column_stride % 2 == 0 ? 1 : std::min(1.0, broken / tile.columns);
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

  [[nodiscard]] bool fits_a_map() const { return std::max({planes, rows, columns, pitches.pixel / 4}) <= 256; }
  [[nodiscard]] int bytes() const { return round_up(planes * pitches.plane, kStageAlignment); }

  /// A pillar is one chunk of one column from top to bottom. A thread copies whole ones, to spend little on addresses.
  [[nodiscard]] int pillars() const { return planes * columns * chunks; }
};

class Box {
 public:
  /// A mapped box is a chunk wider than its slab. If the slabs, which start at first_channel(slab), cut a pixel into
  /// equal windows, that chunk falls outside the window and is not fetched.
  template <class FirstChannel>
  Box(const BoxShape& shape, const TensorDesc& read, int slabs, FirstChannel first_channel)
      : shape_(shape),
        chunks_(shape.chunks),
        columns_(shape.columns),
        pixel_chunks_(static_cast<int>(read.shape.c() * size_of(read.type) / kChunkBytes)) {
    bool are_even = pixel_chunks_ % shape.chunks == 0;
    for (int slab = 0; slab < slabs && are_even; ++slab) {
      are_even = first_channel(slab) * size_of(read.type) % (shape.chunks * kChunkBytes) == 0;
    }
    window_chunks_ = Divisor(are_even ? shape.chunks : pixel_chunks_);
  }

  [[nodiscard]] CONVOY_DEVICE const Pitches& pitches() const { return shape_.pitches; }

  /// Makes the source's tensor map, if the box is mapped.
  Status map(Source& source, const TensorDesc& read) const {
    if (!shape_.is_mapped) return {};
    const auto u = [](std::int64_t value) { return static_cast<cuuint64_t>(value); };
    const auto side = [](int value) { return static_cast<cuuint32_t>(value); };
    const int window = window_chunks_.value();
    const auto& [data, image, row, column] = source.rows;
    const MappedArray<5> words{data,
                               4,
                               false,
                               {u(window * kChunkBytes / 4), u(pixel_chunks_ / window), u(read.shape.w()),
                                u(read.shape.h()), u(read.shape.n())},
                               {u(window * kChunkBytes), u(column), u(row), u(image)},
                               false,
                               CU_TENSOR_MAP_L2_PROMOTION_L2_128B};
    return map_boxes<5>(
        source.map, words,
        {side(shape_.pitches.pixel / 4), 1, side(shape_.columns), side(shape_.rows), side(shape_.planes)});
  }

  /// If TMA loads the box, the producer thread arrives at `full`, and no other needs to call this.
  template <class T>
  CONVOY_DEVICE void start_loading(char* box, [[maybe_unused]] Mbarrier& full, const Source& source, int first_chunk,
                                   const Axes& axes, int first_plane, const Line& rows, const Line& columns) const {
    if constexpr (kHasTma) {
      if (shape_.is_mapped) {
        if (!is_producer_thread()) return;
        const auto [window, chunk] = window_chunks_.divide(first_chunk);
        full.arrive_expecting(shape_.planes * shape_.pitches.plane);
        return load_box(shared_address(box), source.map, full, chunk * (kChunkBytes / 4), window, columns.first,
                        rows.first, first_plane);
      }
    }
    const PixelRows& in = source.rows;
    const std::int64_t row_step = rows.step * in.row;
#pragma unroll 1
    for (int pillar = thread_index(); pillar < shape_.planes * shape_.columns * shape_.chunks;
         pillar += block_threads()) {
      const auto [pixel, chunk] = chunks_.divide(pillar);
      const auto [own_plane, own_column] = columns_.divide(pixel);
      const Plane plane = axes.plane(first_plane + own_plane);
      const int column = columns.at(plane.column_subgrid, own_column);
      const bool exists = plane.exists && columns.holds(column) && first_chunk + chunk < pixel_chunks_;
      const unsigned extent = exists ? rows.extent : 0;
      int row = rows.at(plane.row_subgrid, 0);
      const char* from =
          in.data + plane.image * in.outer + row * in.row + column * in.column + (first_chunk + chunk) * kChunkBytes;
      char* to = box + own_plane * pitches().plane + own_column * pitches().pixel + chunk * kChunkBytes;
#pragma unroll 2
      for (int i = 0; i < shape_.rows; ++i, row += rows.step, from += row_step, to += pitches().row) {
        const bool reads = static_cast<unsigned>(row) < extent;
        if (Traits<T>::kIsInteger && !reads) {
          store_words(to, Words<4>{{source.padding, source.padding, source.padding, source.padding}});
        } else {
          copy_async<kChunkBytes>(to, from, reads);
        }
      }
    }
  }

 private:
  BoxShape shape_;
  Divisor chunks_, columns_, window_chunks_;
  int pixel_chunks_;  ///< In the tensor.
};

CONVOY_END_PER_FILE

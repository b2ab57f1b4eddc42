// How a conversion is cut into tiles of channels by pixels, and how a tile lies in each array and in shared memory.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>

#include "convoy/core/conversion.hpp"
#include "convoy/gpu/common/indexing/divisor.cuh"
#include "convoy/gpu/common/operands/rows.cuh"

CONVOY_BEGIN_PER_FILE(gpu::repack)

struct Tuning {
  static constexpr int kThreads = 128;
  static constexpr int kTileBytes = 16384;      ///< Of both arrays together.
  static constexpr int kWideTileBytes = 24576;  ///< For odd planes, and where one side would have short rows.
  static constexpr int kLeastTileBytes = 4096;  ///< Small tensors go down to this to fill the GPU.
  static constexpr int kRunBytes = 128;         ///< A pixel's channels in one tile, if it has that many.
  static constexpr int kSmallPlane = 256;       ///< Pixels. Such a plane stays whole, so that planes join up.
  static constexpr int kMostSharedBytes = 48 * 1024;
};

/// One array's view of a tile, which is a set of rows. Distances are in bytes.
struct Side {
  std::int64_t outer_strides[2];
  std::int64_t channel_tile_stride, pixel_tile_stride;
  std::int64_t stored_channels;
  int global_pitch, shared_pitch;
  int group_step, pixel_step, channel_step;  ///< In shared memory. The last holds among four channels.
  int element_bytes, lane_bits;
  int shared_bytes;
  Divisor chunks;
  bool row_is_pixel;  ///< A row holds one pixel's channels, and not the pixels of one channel or group of lanes.
  bool rows_join;     ///< They follow each other without a gap, and move as one.
  bool has_quads;     ///< Four channels are one aligned access.
  bool has_runs;      ///< Four pixels of a channel are.
};

struct Schedule {
  Side from, to;
  Divisor channel_tiles, pixel_tiles, inner_outer;
  std::int64_t channels, pixels;
  int tile_channels, tile_pixels, last_tile_pixels;
  int warp_quad_bits, quad_bits;  ///< log2 of the quads of channels that a warp and the block work on at once.
  bool has_runs;                  ///< A thread takes consecutive pixels, for the sake of a side that has runs.
  unsigned blocks;
};

/// An axis of both arrays, with its strides in elements.
struct Axis {
  std::int64_t extent = 1;
  std::array<std::int64_t, 2> strides{};
};

/// Joins w, h and n where both arrays allow it. The first of the result counts pixels, and the others are outer axes.
inline std::array<Axis, 3> joined_axes(const Conversion& job) {
  std::array<Axis, 3> axes;
  std::size_t count = 0;
  for (const int index : {3, 2, 0}) {
    const Axis axis{job.to.shape[index], {job.from.strides[index], job.to.strides[index]}};
    if (axis.extent == 1) continue;
    const auto follows = [&](std::size_t side) {
      return axis.strides[side] == saturating_mul(axes[count - 1].extent, axes[count - 1].strides[side]);
    };
    if (count > 0 && follows(0) && follows(1)) {
      axes[count - 1].extent *= axis.extent;
    } else {
      axes[count++] = axis;
    }
  }
  return axes;
}

/// Whether a row is a pixel, or nothing if neither channels nor pixels are consecutive.
inline std::optional<bool> row_is_pixel(const TensorDesc& desc, const Axis& pixels, std::size_t side) {
  if (desc.lanes == 1 && desc.shape.c() > 1 && desc.strides.c() == 1) return true;
  if (pixels.extent == 1 || pixels.strides[side] == desc.lanes) return false;
  if (desc.shape.c() <= desc.lanes) return true;
  return std::nullopt;
}

inline std::optional<Side> side_of(const TensorDesc& desc, const void* data, const std::array<Axis, 3>& axes,
                                   std::size_t index, bool by_pixel, const Schedule& tiles) {
  const Addressing addressing = addressing_of(desc);
  const int bytes = size_of(desc.type);
  const std::int64_t pixel_stride = axes[0].strides[index] * bytes;
  const std::int64_t pitch = by_pixel ? pixel_stride : addressing.channel * bytes;
  if (pitch > INT32_MAX) return std::nullopt;

  Side side{};
  side.outer_strides[0] = axes[1].strides[index] * bytes;
  side.outer_strides[1] = axes[2].strides[index] * bytes;
  side.stored_channels = round_up(desc.shape.c(), desc.lanes);
  const auto channels = static_cast<int>(std::min<std::int64_t>(tiles.tile_channels, side.stored_channels));
  if (channels < side.stored_channels) side.channel_tile_stride = addressing.channel_offset(channels) * bytes;
  if (tiles.tile_pixels < tiles.pixels) side.pixel_tile_stride = tiles.tile_pixels * pixel_stride;
  const auto starts = reinterpret_cast<std::uintptr_t>(data) |
                      static_cast<std::uint64_t>(side.outer_strides[0] | side.outer_strides[1] |
                                                 side.channel_tile_stride | side.pixel_tile_stride);
  const int alignment = alignment_of(starts | static_cast<std::uint64_t>(pitch));

  const int rows = by_pixel ? tiles.tile_pixels : channels / desc.lanes;
  const int row_bytes = (by_pixel ? channels : tiles.tile_pixels * desc.lanes) * bytes;
  const bool rows_are_whole = by_pixel ? channels == side.stored_channels : tiles.tile_pixels == tiles.pixels;
  // Aligned rows stay apart, where their pitch in shared memory can suit the banks.
  side.rows_join = rows_are_whole && pitch == row_bytes && alignment < kChunkBytes;
  const int chunks = side.rows_join ? chunks_in_row(rows * row_bytes, alignment_of(starts) == kChunkBytes)
                                    : chunks_in_row(row_bytes, alignment == kChunkBytes);
  side.chunks = Divisor(chunks);
  side.global_pitch = static_cast<int>(pitch);
  side.shared_pitch = side.rows_join ? row_bytes : shared_pitch(chunks, pitch);
  side.shared_bytes = round_up(rows * side.shared_pitch, kChunkBytes) + kChunkBytes;

  const bool planar = !by_pixel && desc.lanes == 1;
  side.row_is_pixel = by_pixel;
  side.element_bytes = bytes;
  side.lane_bits = by_pixel ? 0 : addressing.lane_bits;
  side.group_step = by_pixel ? bytes : side.shared_pitch;
  side.pixel_step = by_pixel ? side.shared_pitch : desc.lanes * bytes;
  side.channel_step = planar ? side.shared_pitch : bytes;
  side.has_quads = !planar && alignment >= 4 * bytes;
  side.has_runs = planar && bytes < 4 && alignment >= 4 * bytes && (tiles.pixels | tiles.tile_pixels) % 4 == 0;
  return side;
}

inline constexpr int kSectorBytes = 32;

/// Whether the rows of an array's planes share sectors with other tiles. That is slow, so they are made longer.
inline bool splits_sectors(const TensorDesc& desc, bool by_pixel, std::int64_t pixels) {
  return !by_pixel && pixels * desc.lanes * size_of(desc.type) % kSectorBytes != 0;
}

/// Sets the tile's extents, for about `elements` in all.
inline void shape_tile(const Conversion& job, bool from_pixels, bool to_pixels, std::int64_t elements,
                       Schedule& tiles) {
  const bool has_pixel_rows = from_pixels || to_pixels;
  const int unit = std::max({4, job.from.lanes, job.to.lanes});
  const std::int64_t channels = round_up(round_up(job.to.shape.c(), job.to.lanes), unit);
  const int narrowest = std::min(size_of(job.from.type), size_of(job.to.type));
  const int sector = kSectorBytes / narrowest;
  const int channel_unit = has_pixel_rows ? std::max(unit, sector) : unit;
  const auto split_evenly = [](std::int64_t total, std::int64_t most, int multiple) {
    const std::int64_t parts = ceil_div(total, round_up(std::max<std::int64_t>(most, 1), multiple));
    return static_cast<int>(std::min(total, round_up(ceil_div(total, parts), multiple)));
  };

  const bool whole_planes = tiles.pixels <= Tuning::kSmallPlane && tiles.pixels * channel_unit <= 2 * elements;
  std::int64_t most = has_pixel_rows ? Tuning::kRunBytes / narrowest : 8;
  // Planes of bytes need twice the pixels for rows of the usual length.
  const auto has_byte_planes = [](const TensorDesc& desc, bool by_pixel) {
    return !by_pixel && desc.lanes * size_of(desc.type) == 1;
  };
  if (has_pixel_rows && (has_byte_planes(job.from, from_pixels) || has_byte_planes(job.to, to_pixels))) {
    most = Tuning::kRunBytes / 2 / size_of((from_pixels ? job.from : job.to).type);
  }
  if (whole_planes) {
    most = elements / tiles.pixels;
  } else if (splits_sectors(job.to, to_pixels, tiles.pixels)) {
    most = channel_unit;
  } else if (splits_sectors(job.from, from_pixels, tiles.pixels)) {
    most = narrowest == 1 ? channel_unit : most / 2;
  } else if (has_pixel_rows && channels < 2 * most) {
    most = channels;
  }
  tiles.tile_channels = most >= channels ? static_cast<int>(channels) : split_evenly(channels, most, channel_unit);
  tiles.tile_pixels = whole_planes ? static_cast<int>(tiles.pixels)
                                   : split_evenly(tiles.pixels, elements / tiles.tile_channels, sector);
}

/// Nothing if the strides leave no rows to move.
inline std::optional<Schedule> schedule_of(const Conversion& job, int multiprocessors) {
  const std::array<Axis, 3> axes = joined_axes(job);
  const std::optional<bool> from_pixels = row_is_pixel(job.from, axes[0], 0);
  const std::optional<bool> to_pixels = row_is_pixel(job.to, axes[0], 1);
  if (!from_pixels || !to_pixels || job.from.empty()) return std::nullopt;

  Schedule tiles{};
  tiles.channels = job.from.shape.c();
  tiles.pixels = axes[0].extent;
  const int pair_bytes = size_of(job.from.type) + size_of(job.to.type);
  const std::int64_t share = job.to.shape.elements() / (4 * multiprocessors);
  const bool has_planes = (!*from_pixels && job.from.lanes == 1) || (!*to_pixels && job.to.lanes == 1);
  const bool has_short_rows = size_of(job.from.type) != size_of(job.to.type) && (has_planes || pair_bytes > 4);
  const int tile_bytes = has_short_rows || splits_sectors(job.from, *from_pixels, tiles.pixels) ? Tuning::kWideTileBytes
                                                                                                : Tuning::kTileBytes;
  std::int64_t elements =
      std::clamp<std::int64_t>(share, Tuning::kLeastTileBytes / pair_bytes, tile_bytes / pair_bytes);
  std::optional<Side> from;
  std::optional<Side> to;
  do {  // Short rows take more shared memory than their bytes.
    shape_tile(job, *from_pixels, *to_pixels, elements, tiles);
    from = side_of(job.from, job.source, axes, 0, *from_pixels, tiles);
    to = side_of(job.to, job.destination, axes, 1, *to_pixels, tiles);
    if (!from || !to || elements == 0) return std::nullopt;
    elements /= 2;
  } while (from->shared_bytes + to->shared_bytes > Tuning::kMostSharedBytes);
  tiles.from = *from;
  tiles.to = *to;
  tiles.has_runs = from->has_runs || to->has_runs;

  const std::int64_t channel_tiles = ceil_div(to->stored_channels, tiles.tile_channels);
  const std::int64_t pixel_tiles = ceil_div(tiles.pixels, tiles.tile_pixels);
  const std::int64_t blocks = channel_tiles * pixel_tiles * axes[1].extent * axes[2].extent;
  if (blocks > INT32_MAX) return std::nullopt;
  tiles.blocks = static_cast<unsigned>(blocks);
  tiles.last_tile_pixels = static_cast<int>(tiles.pixels - (pixel_tiles - 1) * tiles.tile_pixels);
  tiles.channel_tiles = Divisor(channel_tiles);
  tiles.pixel_tiles = Divisor(pixel_tiles);
  tiles.inner_outer = Divisor(axes[1].extent);

  // Quads of a planar array lie four rows apart, and only two such places fall into different banks. With runs,
  // the other array's banks matter more.
  const bool planar = from->channel_step != from->element_bytes || to->channel_step != to->element_bytes;
  const int planar_bits = tiles.has_runs ? 2 : 1;
  const int warp_bits = planar ? planar_bits : 3;
  const std::int64_t quads = ceil_div(std::min<std::int64_t>(tiles.tile_channels, to->stored_channels), 4);
  while ((2 << tiles.quad_bits) <= std::min<std::int64_t>(quads, (Tuning::kThreads / kWarpSize) << warp_bits)) {
    ++tiles.quad_bits;
  }
  tiles.warp_quad_bits = std::min(warp_bits, tiles.quad_bits);
  return tiles;
}

CONVOY_END_PER_FILE

// One tile of crop-mirror-normalize, by one block.
//
// The rows that the tile reads go to shared memory as they are. A thread then takes a pixel at a time and puts its
// results into a second buffer, which has the output's layout. So mirroring, channel order and every misalignment cost
// only addresses in shared memory, and global memory sees aligned 16-byte accesses on both sides.
#pragma once

#include <cstdint>
#include <type_traits>

#include "convoy/gpu/preprocess/schedule.cuh"
#include "convoy/gpu/primitives/launch.cuh"
#include "convoy/gpu/primitives/long_rows.cuh"
#include "convoy/gpu/primitives/pack.cuh"

namespace convoy::detail::CONVOY_GPU::preprocess {

/// Everything about a tile. Working it out takes as many instructions as 20 pixels do, so one warp does that and
/// leaves this at the start of shared memory. Places in shared memory are offsets.
struct alignas(16) Tile {
  ChannelRule rules[4];  ///< From here they stay in registers. As constants they would be fetched for each pixel.
  int input, input_pitch, input_step;  ///< Where the first pixel is, or would be if it were inside the image.
  int output, channel_step, pixel_step;
  SmallDivisor columns;
  int pixels;
  bool is_scattered, is_inside, has_quads;

  char* destination;   ///< Of the first run.
  std::int64_t plane;  ///< Bytes between runs.
  int runs;
  int top, left;  ///< In the output.

  const char* source;  ///< The part that is inside the image, from its lowest address.
  int staged, source_rows, source_bytes;
  SmallDivisor chunks;

  Crop crop;
  OutputAccessor y;  ///< This image's.

  CONVOY_DEVICE Tile(const Constants& k, const Cut& cut, const Crop& image, const OutputAccessor& to, int band,
                     int piece)
      : rules{k.rules[0], k.rules[1], k.rules[2], k.rules[3]},
        columns(cut.tile_columns),
        is_scattered(k.form == Form::scattered || image.pitch > INT32_MAX),
        top(band * cut.tile_rows),
        left(piece * columns.value()),
        chunks(cut.chunks),
        crop(image),
        y(to) {
    const int height = min(cut.tile_rows, cut.height - top);
    const int width = min(columns.value(), cut.width - left);
    pixels = height * width;
    place_input(k, height, width);
    place_output(k);
  }

  [[nodiscard]] CONVOY_DEVICE Rows<const char> rows_to_load() const {
    return {source, shared_memory() + staged, static_cast<int>(crop.pitch), input_pitch, source_rows, source_bytes};
  }

  [[nodiscard]] CONVOY_DEVICE LongRows rows_to_store() const {
    return {destination, shared_memory() + output, plane, channel_step, runs, pixels * pixel_step};
  }

 private:
  CONVOY_DEVICE void place_input(const Constants& k, int height, int width) {
    const int first_row = max(top, crop.first_row);
    const int first_column = max(left, crop.first_column);
    const int rows = min(top + height, crop.end_row) - first_row;
    const int inside_columns = max(min(left + width, crop.end_column) - first_column, 0);
    const int reversed = crop.step < 0 ? (inside_columns - 1) * k.pixel_bytes : 0;
    is_inside = rows == height && inside_columns == width;
    source = crop.pixel(first_row, first_column) - reversed;
    source_rows = inside_columns > 0 && !is_scattered ? max(rows, 0) : 0;
    source_bytes = inside_columns * k.pixel_bytes;
    staged = Tuning::kHeaderBytes + phase_of(source);
    input_pitch = shared_pitch(chunks.value(), crop.pitch);
    input_step = crop.step;
    input =
        source_rows > 0 ? staged + reversed - (first_row - top) * input_pitch - (first_column - left) * input_step : 0;
  }

  CONVOY_DEVICE void place_output(const Constants& k) {
    const bool planar = k.form == Form::planar;
    destination = static_cast<char*>(y.data) + (top * y.addressing.row + left * y.addressing.column) * k.element_bytes;
    plane = y.addressing.channel * k.element_bytes;
    runs = planar ? k.channels : 1;
    output = Tuning::kHeaderBytes + k.input_bytes + phase_of(destination);
    channel_step = planar ? k.plane_bytes - kChunkBytes + static_cast<int>(plane & (kChunkBytes - 1)) : k.element_bytes;
    pixel_step = planar ? k.element_bytes : k.channels * k.element_bytes;
    has_quads = !planar && k.channels == 4 && (output & (4 * k.element_bytes - 1)) == 0;
  }
};

/// Calls use(packer). Fewer cases than with_packer(), since each is a set of loops here.
template <class Use>
CONVOY_DEVICE void with_output_packer(const OutputAccessor& y, Use use) {
  if (y.type == DataType::fp16) return use(PackFp16{});
  if (y.type == DataType::fp32) return use(PackFp32{});
  if (y.type == DataType::bf16) return use(PackBf16{});
  use(PackShiftedInt8(y.type, y.quantization.zero_point));
}

template <int Bytes>
using BitsOf =
    std::conditional_t<Bytes == 4, std::uint32_t, std::conditional_t<Bytes == 2, std::uint16_t, std::uint8_t>>;

/// The tuned loop: bytes, all inside the image. `Taken` channels are read, and `AsQuad` stores four in one access.
template <int Taken, bool AsQuad, class Packer>
CONVOY_DEVICE void convert_bytes(const Tile& tile, const Packer& packer) {
  using Bits = BitsOf<Packer::kBytes>;
  const ChannelRule rules[4] = {tile.rules[0], tile.rules[1], tile.rules[2], tile.rules[3]};
  const SmallDivisor columns = tile.columns;
  const int pixels = tile.pixels;
  const int input_step = tile.input_step;
  const int row_skip = tile.input_pitch - columns.value() * input_step;
  const int channel_step = tile.channel_step;
  const int pixel_step = AsQuad ? 4 * Packer::kBytes : tile.pixel_step;
  const char* const input = shared_memory() + tile.input;
  char* const output = shared_memory() + tile.output;

  const auto load = [&](int i) {
    const char* const pixel = input + (i * input_step + columns.divide(i).quotient * row_skip);
    float values[4];
#pragma unroll
    for (int c = 0; c < 4; ++c) {
      const ChannelRule& rule = rules[c];
      values[c] = c < Taken ? rule(static_cast<std::uint8_t>(pixel[rule.source])) : rule.fill;
    }
    return pack(packer, values);
  };
  const auto store = [&](int i, const Words<Packer::kBytes>& words) {
    if constexpr (AsQuad) {
      store_words(output + i * pixel_step, words);
    } else {
#pragma unroll
      for (int c = 0; c < Taken; ++c) {
        *reinterpret_cast<Bits*>(output + (i * pixel_step + c * channel_step)) = element_of<Bits>(words, c);
      }
    }
  };
  // Two pixels at once, since the compiler may not move a load past a store.
  auto i = static_cast<int>(threadIdx.x);
#pragma unroll 1
  for (; i + Tuning::kThreads < pixels; i += 2 * Tuning::kThreads) {
    const auto first = load(i);
    const auto second = load(i + Tuning::kThreads);
    store(i, first);
    store(i + Tuning::kThreads, second);
  }
  if (i < pixels) store(i, load(i));
}

/// Any type of sample, any number of channels, and pixels outside the image.
template <class Packer>
CONVOY_DEVICE void convert_samples(const Constants& k, const Tile& shared_tile, const Packer& packer) {
  using Bits = BitsOf<Packer::kBytes>;
  const Tile tile = shared_tile;
#pragma unroll 1
  for (auto i = static_cast<int>(threadIdx.x); i < tile.pixels; i += Tuning::kThreads) {
    const auto [row, column] = tile.columns.divide(i);
    const int reads = tile.crop.is_inside(tile.top + row, tile.left + column) ? k.taken_channels : 0;
    const char* const pixel = shared_memory() + (tile.input + row * tile.input_pitch + column * tile.input_step);
    char* output = shared_memory() + (tile.output + i * tile.pixel_step);
#pragma unroll 1
    for (int c = 0; c < k.channels; ++c, output += tile.channel_step) {
      const ChannelRule& rule = k.rules[c];
      const float values[4] = {c < reads ? rule(load_sample(pixel + rule.source, k.pixel_type)) : rule.fill};
      *reinterpret_cast<Bits*>(output) = static_cast<Bits>(packer(values));
    }
  }
}

CONVOY_DEVICE void convert_tile(const Constants& k, const Tile& tile) {
  with_output_packer(k.y, [&](const auto& packer) {
    if (!tile.is_inside || k.pixel_type != PixelType::uint8 || k.channels > 4) return convert_samples(k, tile, packer);
    if (tile.has_quads && k.taken_channels < 4) return convert_bytes<3, true>(tile, packer);
    if (tile.has_quads) return convert_bytes<4, true>(tile, packer);
    if (k.channels == 3) return convert_bytes<3, false>(tile, packer);
    if (k.channels == 4) return convert_bytes<4, false>(tile, packer);
    if (k.channels == 2) return convert_bytes<2, false>(tile, packer);
    convert_bytes<1, false>(tile, packer);
  });
}

/// For outputs and pitches that leave no runs to move.
CONVOY_DEVICE void scatter_tile(const Constants& k, const Tile& tile) {
  const Addressing& addressing = tile.y.addressing;
  const bool channels_first = addressing.lane_bits > 0 || addressing.channel < addressing.column;
#pragma unroll 1
  for (auto i = static_cast<int>(threadIdx.x); i < tile.pixels * k.channels; i += Tuning::kThreads) {
    const int c = channels_first ? i % k.channels : i / tile.pixels;
    const Quotient at = tile.columns.divide(channels_first ? i / k.channels : i % tile.pixels);
    const int row = tile.top + at.quotient;
    const int column = tile.left + at.remainder;
    const ChannelRule& rule = k.rules[c];
    const bool reads = c < k.taken_channels && tile.crop.is_inside(row, column);
    tile.y.store({0, k.first_channel + c, row, column},
                 reads ? rule(load_sample(tile.crop.pixel(row, column) + rule.source, k.pixel_type)) : rule.fill);
  }
}

/// Only the first warp calls `find_tile`. Before the next tile, the block needs a barrier.
template <class FindTile>
CONVOY_DEVICE void process_tile(const Constants& k, FindTile find_tile) {
  static_assert(sizeof(Tile) + sizeof(std::uint64_t) <= Tuning::kHeaderBytes);
  auto& tile = *reinterpret_cast<Tile*>(shared_memory());
  if (threadIdx.x < kWarpSize) {
    const Tile found = find_tile();
    if (threadIdx.x == 0) tile = found;
    if constexpr (kBulkLoad) {
      load_rows_in_bulk(found.rows_to_load(), {found.crop.begin, found.crop.end}, shared_memory() + sizeof(Tile));
    }
  }
  __syncthreads();
  if (tile.is_scattered) return scatter_tile(k, tile);
  if constexpr (!kBulkLoad) {
    load_rows(tile.rows_to_load(), SmallDivisor(tile.chunks), {tile.crop.begin, tile.crop.end});
    __syncthreads();
  }
  convert_tile(k, tile);
  store_long_rows([&] { return tile.rows_to_store(); });
}

}  // namespace convoy::detail::CONVOY_GPU::preprocess

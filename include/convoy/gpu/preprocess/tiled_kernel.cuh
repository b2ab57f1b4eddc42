// The general kernels of a plain crop, for a tensor and for a ragged batch. All warps do alike.
//
// The rows that a tile reads go to shared memory as they are. A thread then takes a pixel at a time and puts its
// results into a second buffer, which has the output's layout. So mirroring, channel order and every misalignment cost
// only addresses in shared memory, and global memory sees aligned 16-byte accesses on both sides.
//
//   Shared memory   four channels' rules, the block's tiles, two input stages (cp.async), two output buffers (bulk
//   copies) Barriers        one for each tile, after which its input is full and the output before it can be stored
#pragma once

#include <cstdint>

#include "convoy/gpu/common/epilogue/pack.cuh"
#include "convoy/gpu/common/operands/long_rows.cuh"
#include "convoy/gpu/preprocess/ragged.cuh"
#include "convoy/gpu/runtime/launch.cuh"

CONVOY_BEGIN_PER_FILE(gpu::preprocess)

/// How an output that is not empty is split into tiles, each of a few whole rows or of a piece of a long one.
struct Tiling {
  int height, width;
  int tile_rows;
  int bands, pieces;  ///< There are so many tiles down and across.
  SmallDivisor tile_columns, chunks;

  CONVOY_HOST_DEVICE Tiling(const Constants& k, int rows, int columns) : height(rows), width(columns) {
    const auto least = [](int a, int b) { return a < b ? a : b; };
    // Pieces start at a multiple of 32 pixels, so that they share no sector if their row is aligned.
    const int longest = k.tile_pixels & -32;
    const int piece = width <= k.tile_pixels ? width : round_up(ceil_div(width, ceil_div(width, longest)), 32);
    pieces = ceil_div(width, piece);
    tile_columns = SmallDivisor(piece);
    tile_rows = pieces == 1 && k.rows_join ? k.tile_pixels / width : 1;
    if (k.form != Form::scattered) {
      chunks = SmallDivisor(chunks_in_row(piece * k.pixel_bytes, false));
      tile_rows = least(tile_rows, (k.input_bytes - kChunkBytes) / shared_pitch(chunks.value(), kChunkBytes - 1));
    }
    bands = ceil_div(height, tile_rows);
    tile_rows = ceil_div(height, bands);
  }

  [[nodiscard]] CONVOY_HOST_DEVICE std::int64_t tiles() const { return std::int64_t{bands} * pieces; }
};

/// Everything about a tile. Places in shared memory are offsets into its input buffer or its output buffer.
struct alignas(16) Tile {
  int input, input_pitch, input_step;  ///< Where the first pixel is, or would be if it were inside the image.
  int pixel_step;                      ///< Pixels lie this far apart in the output buffer.
  SmallDivisor columns;
  int pixels;
  bool is_scattered, is_inside, has_quads;
  LongRows runs;  ///< The output's runs, whose pitch in shared memory is the step between channels.

  const char* source;  ///< The part that is inside the image, from its lowest address.
  int source_rows, source_bytes;
  SmallDivisor chunks;

  int top, left;  ///< The tile starts here in the output.
  Crop crop;
  void* y;  ///< This image's output.
  Addressing addressing;

  CONVOY_DEVICE Tile(const Constants& k, const Tiling& tiling, const Crop& image, const OutputAccessor& to, int band,
                     int piece)
      : columns(tiling.tile_columns),
        is_scattered(k.form == Form::scattered || image.pitch > INT32_MAX),
        chunks(tiling.chunks),
        top(band * tiling.tile_rows),
        left(piece * columns.value()),
        crop(image),
        y(to.data),
        addressing(to.addressing) {
    const int height = min(tiling.tile_rows, tiling.height - top);
    const int width = min(columns.value(), tiling.width - left);
    pixels = height * width;
    place_input(k, height, width);
    place_output(k);
  }

  CONVOY_DEVICE void start_loading_into(char* buffer) const {
    start_loading(
        {source, buffer + phase_of(source), static_cast<int>(crop.pitch), input_pitch, source_rows, source_bytes},
        SmallDivisor(chunks), {crop.begin, crop.end});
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
    input_pitch = shared_pitch(chunks.value(), crop.pitch);
    input_step = crop.step;
    input = phase_of(source) + reversed;
    if (source_rows > 0) input -= (first_row - top) * input_pitch + (first_column - left) * input_step;
  }

  CONVOY_DEVICE void place_output(const Constants& k) {
    const bool planar = k.form == Form::planar;
    pixel_step = planar ? k.element_bytes : k.channels * k.element_bytes;
    runs.global = static_cast<char*>(y) + (top * addressing.row + left * addressing.column) * k.element_bytes;
    runs.global_pitch = addressing.channel * k.element_bytes;
    runs.shared = phase_of(runs.global);
    runs.shared_pitch = planar ? k.plane_bytes - kChunkBytes + static_cast<int>(runs.global_pitch & (kChunkBytes - 1))
                               : k.element_bytes;
    runs.count = planar ? k.channels : 1;
    if (is_scattered) runs.count = 0;
    runs.bytes = pixels * pixel_step;
    has_quads = !planar && k.channels == 4 && (runs.shared & (4 * k.element_bytes - 1)) == 0;
  }
};

/// A tile and the buffers that it has for now.
struct Work {
  const Tile& tile;
  const char* input;
  char* output;
  const ChannelRule* rules;  ///< The first four, in shared memory. As constants they would be fetched for each pixel.
};

/// The tuned loop takes bytes that are all inside the image. `Taken` channels are read, and `AsQuad` stores four in one
/// access.
template <int Taken, bool AsQuad, class Packer>
CONVOY_DEVICE void convert_bytes(const Work& work, const Packer& packer) {
  const Tile& tile = work.tile;
  using Bits = BitsOf<Packer::kBytes>;
  const ChannelRule rules[4] = {work.rules[0], work.rules[1], work.rules[2], work.rules[3]};
  const SmallDivisor columns = tile.columns;
  const int pixels = tile.pixels;
  const int input_step = tile.input_step;
  const int row_skip = tile.input_pitch - columns.value() * input_step;
  const int channel_step = tile.runs.shared_pitch;
  const int pixel_step = AsQuad ? 4 * Packer::kBytes : tile.pixel_step;
  const char* const input = work.input + tile.input;
  char* const output = work.output + tile.runs.shared;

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
  // A thread takes two pixels at once, since the compiler may not move a load past a store.
  auto i = static_cast<int>(threadIdx.x);
#pragma unroll 1
  for (; i + kThreads < pixels; i += 2 * kThreads) {
    const auto first = load(i);
    const auto second = load(i + kThreads);
    store(i, first);
    store(i + kThreads, second);
  }
  if (i < pixels) store(i, load(i));
}

/// The general loop takes any type of sample, any number of channels, and pixels outside the image.
template <class Packer>
CONVOY_DEVICE void convert_samples(const Constants& k, const Work& work, const Packer& packer) {
  using Bits = BitsOf<Packer::kBytes>;
  const Tile tile = work.tile;
#pragma unroll 1
  for (auto i = static_cast<int>(threadIdx.x); i < tile.pixels; i += kThreads) {
    const auto [row, column] = tile.columns.divide(i);
    const int reads = tile.crop.is_inside(tile.top + row, tile.left + column) ? k.taken_channels : 0;
    const char* const pixel = work.input + (tile.input + row * tile.input_pitch + column * tile.input_step);
    char* output = work.output + (tile.runs.shared + i * tile.pixel_step);
#pragma unroll 1
    for (int c = 0; c < k.channels; ++c, output += tile.runs.shared_pitch) {
      const ChannelRule& rule = k.rules[c];
      const float values[4] = {c < reads ? rule(load_sample(pixel + rule.source, k.pixel_type)) : rule.fill};
      *reinterpret_cast<Bits*>(output) = static_cast<Bits>(packer(values));
    }
  }
}

/// It is a template so that a file which launches no crop does not instantiate all these loops.
template <class AnyWork>
CONVOY_DEVICE void convert_tile(const Constants& k, const AnyWork& work) {
  const Tile& tile = work.tile;
  with_packer(k.y.type, k.y.quantization.zero_point, [&](const auto& packer) {
    if (!tile.is_inside || k.pixel_type != PixelType::uint8 || k.channels > 4) return convert_samples(k, work, packer);
    if (tile.has_quads && k.taken_channels < 4) return convert_bytes<3, true>(work, packer);
    if (tile.has_quads) return convert_bytes<4, true>(work, packer);
    if (k.channels == 3) return convert_bytes<3, false>(work, packer);
    if (k.channels == 4) return convert_bytes<4, false>(work, packer);
    if (k.channels == 2) return convert_bytes<2, false>(work, packer);
    convert_bytes<1, false>(work, packer);
  });
}

/// Writes a tile element by element, if its output or its pitch leaves no runs to move.
CONVOY_DEVICE void scatter_tile(const Constants& k, const Tile& tile) {
  OutputAccessor y = k.y;
  y.data = tile.y;
  y.addressing = tile.addressing;
  const bool channels_first = y.addressing.lane_bits > 0 || y.addressing.channel < y.addressing.column;
#pragma unroll 1
  for (auto i = static_cast<int>(threadIdx.x); i < tile.pixels * k.channels; i += kThreads) {
    const int c = channels_first ? i % k.channels : i / tile.pixels;
    const Quotient at = tile.columns.divide(channels_first ? i / k.channels : i % tile.pixels);
    const int row = tile.top + at.quotient;
    const int column = tile.left + at.remainder;
    const ChannelRule& rule = k.rules[c];
    const bool reads = c < k.taken_channels && tile.crop.is_inside(row, column);
    y.store<false>({0, k.first_channel + c, row, column},
                   reads ? rule(load_sample(tile.crop.pixel(row, column) + rule.source, k.pixel_type)) : rule.fill);
  }
}

/// Does `count` tiles, from 1 to kBlockTiles. Before it is called again, the block needs a barrier.
///
/// Working out a tile takes as many instructions as 20 pixels do, so thread i calls find_tile(i) for the whole block.
/// Then the tiles go through a pipeline: while one is converted, the next ones load and the one before is stored.
template <class FindTile>
CONVOY_DEVICE void process_tiles(const Constants& k, int count, FindTile find_tile) {
  constexpr int kRules = 4;
  static_assert(kRules * sizeof(ChannelRule) + Tuning::kBlockTiles * sizeof(Tile) <= Tuning::kHeaderBytes);
  auto* const rules = reinterpret_cast<ChannelRule*>(shared_memory());
  auto* const tiles = reinterpret_cast<Tile*>(rules + kRules);
  char* const inputs = shared_memory() + Tuning::kHeaderBytes;
  char* const outputs = inputs + Tuning::kStages * k.input_bytes;
  const auto input_of = [&](unsigned tile) { return inputs + tile % Tuning::kStages * k.input_bytes; };
  const auto output_of = [&](unsigned tile) { return outputs + tile % 2 * k.output_bytes; };

  const auto thread = static_cast<int>(threadIdx.x);
  if (thread < count) tiles[thread] = find_tile(thread);
  if (const int c = kThreads - 1 - thread; c < kRules) rules[c] = k.rules[c];
  __syncthreads();

#pragma unroll 1
  for (int i = 1 - Tuning::kStages; i <= count; ++i) {
    if (i >= 0) {
      wait_for_copies<Tuning::kStages - 2>();
      sync_for_storing();
    }
    if (const int ahead = i + Tuning::kStages - 1; ahead < count) {
      tiles[ahead].start_loading_into(input_of(ahead));
    } else {
      commit_copies();
    }
    if (i > 0) start_storing<kThreads>(tiles[i - 1].runs, output_of(i - 1));
    if (i < 0 || i == count) continue;
    if (tiles[i].is_scattered) {
      scatter_tile(k, tiles[i]);
    } else {
      convert_tile(k, Work{tiles[i], input_of(i), output_of(i), rules});
    }
  }
  finish_storing();
}

struct DenseTiles {
  Tiling tiling;
  Divisor pieces, bands;
  int per_block, blocks_with_more;  ///< The first blocks have one tile more.
};

/// A block takes every gridDim-th tile. All outputs are tiled alike, so two divisions find one.
template <class Table>
__global__ void __launch_bounds__(kThreads)
    tiled_kernel(const __grid_constant__ Constants k, const DenseTiles tiles, const __grid_constant__ Table images) {
  const auto block = static_cast<int>(blockIdx.x);
  process_tiles(k, tiles.per_block + (block < tiles.blocks_with_more ? 1 : 0), [&](int i) {
    const Quotient across = tiles.pieces.divide(block + i * static_cast<int>(gridDim.x));
    const Quotient down = tiles.bands.divide(across.quotient);
    const Crop crop(images[down.quotient], k.policy, k.image_channels, k.sample_bytes);
    return Tile(k, tiles.tiling, crop, k.output_of(down.quotient), down.remainder, across.remainder);
  });
}

template <class Table>
__global__ void __launch_bounds__(kThreads)
    ragged_kernel(const __grid_constant__ Constants k, const RaggedBatch batch, const __grid_constant__ Table images) {
  const auto tiles_of = [&](int height, int width) { return Tiling(k, height, width).tiles(); };
  for_ragged_tiles<Tuning::kBlockTiles>(k, batch, images, Interpolation::none, tiles_of, [&](int count, auto find) {
    process_tiles(k, count, [&](int i) {
      const FoundTile found = find(i);
      const Tiling tiling(k, found.height, found.width);
      return Tile(k, tiling, Crop(found.image, k.policy, k.image_channels, k.sample_bytes), found.y,
                  static_cast<int>(found.index / tiling.pieces), static_cast<int>(found.index % tiling.pieces));
    });
  });
}

CONVOY_END_PER_FILE

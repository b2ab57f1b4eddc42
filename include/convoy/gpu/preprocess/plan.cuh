// Chooses among the kernels of crop-mirror-normalize, and launches them.
#pragma once

#include <algorithm>
#include <cstdint>

#include "convoy/core/image_input.hpp"
#include "convoy/gpu/common/operands/image_table.cuh"
#include "convoy/gpu/preprocess/resize_kernel.cuh"
#include "convoy/gpu/preprocess/streaming_kernel.cuh"
#include "convoy/gpu/preprocess/tiled_kernel.cuh"

CONVOY_BEGIN_PER_FILE(gpu::preprocess)

/// A descriptor for resizing is larger, so a launch takes fewer of them.
using CropTable = ImageTable<kImagesPerLaunch>;
using ResizeTable = ImageTable<kImagesPerLaunch / 2, Image>;

/// Calls launch(first, count) for each run of at most `most` images that a `Table` holds, with `y` moved to the first
/// output of that run.
template <class Table, class Launch>
Status for_each_launch(const Preprocessing& job, std::int64_t most, void*& y, Launch launch) {
  most = std::min(most, Table::most(job.batch));
  for (std::int64_t first = 0; first < job.batch.count; first += most) {
    CONVOY_TRY(launch(first, std::min(most, job.batch.count - first)));
    if (first + most >= job.batch.count) break;
    std::int64_t elements = job.is_ragged ? 0 : most * job.y.strides.n();
    for (std::int64_t n = first; n < first + most && job.is_ragged; ++n) {
      elements += job.stored_channels() * job.extents(n).height * job.extents(n).width;
    }
    y = static_cast<char*>(y) + elements * size_of(job.y.type);
  }
  return {};
}

/// `y` is the address of the output inside `parameters`.
template <class Parameters, class Table>
Status launch_ragged(void (*kernel)(Parameters, RaggedBatch, Table), const Preprocessing& job, Parameters& parameters,
                     void*& y, std::size_t shared_bytes, int tile_pixels, int resident_blocks, Stream stream) {
  const std::int64_t room = job.y.shape.w();
  if (job.batch.count > INT32_MAX) return unsupported("the batch has ", job.batch.count, " images; split it");
  return for_each_launch<Table>(job, INT32_MAX, y, [&](std::int64_t first, std::int64_t count) {
    const auto blocks = static_cast<unsigned>(std::min<std::int64_t>(count + room / tile_pixels, resident_blocks));
    return launch_kernel(kernel, {dim3(blocks), kThreads, shared_bytes}, stream, parameters,
                         {static_cast<int>(count), room, job.y.layout == NHWC}, {job.batch, first, count});
  });
}

template <class Table>
Status launch_tiled(const Preprocessing& job, Constants k, int multiprocessors, Stream stream) {
  const Tiling tiling(k, static_cast<int>(job.y.shape.h()), static_cast<int>(job.y.shape.w()));
  if (tiling.tiles() > INT32_MAX) return unsupported("y has extents ", job.y.shape, "; split windows that large");
  return for_each_launch<Table>(job, INT32_MAX / tiling.tiles(), k.y.data, [&](std::int64_t first, std::int64_t count) {
    const auto total = static_cast<int>(count * tiling.tiles());
    const int wave = Tuning::kResidentBlocks * multiprocessors;
    const int blocks = std::min(total, round_up(ceil_div(total, Tuning::kBlockTiles), wave));
    const DenseTiles tiles{tiling, Divisor(tiling.pieces), Divisor(tiling.bands), total / blocks, total % blocks};
    return launch_kernel(&tiled_kernel<Table>, {dim3(static_cast<unsigned>(blocks)), kThreads, k.shared_bytes()},
                         stream, k, tiles, {job.batch, first, count});
  });
}

/// Narrow windows are left to the tiled kernel, because too many of their groups would span two rows.
inline bool suits_streaming(const Preprocessing& job, const Constants& k) {
  const std::int64_t pixels = job.y.shape.h() * job.y.shape.w();
  const bool suits_input = k.pixel_type == PixelType::uint8 && k.pixel_bytes <= 4 && k.pixel_bytes != 2;
  const bool suits_output =
      k.rows_join && k.channels <= 4 && k.form != Form::scattered && (k.form == Form::planar || k.channels != 2);
  const bool suits_type = k.y.type != DataType::uint8 && k.y.quantization.zero_point == 0;
  return suits_input && suits_output && suits_type && job.y.shape.w() >= 16 && pixels >= Streaming::kBlockPixels / 4 &&
         pixels < (1 << 30);
}

template <class Table>
Status launch_streaming(const Preprocessing& job, const Constants& c, Stream stream) {
  const auto height = static_cast<int>(job.y.shape.h());
  const auto selector = [&](int channel) { return byte_selector(c.rules[channel].source); };
  Streaming k{{c.rules[0], c.rules[1], c.rules[2], c.rules[3]},
              job.data,
              c.y.addressing.outer * c.element_bytes,
              c.y.addressing.channel * c.element_bytes,
              Divisor(job.y.shape.w()),
              height,
              height * static_cast<int>(job.y.shape.w()),
              c.pixel_bytes,
              c.channels,
              c.taken_channels,
              c.element_bytes,
              {selector(0), selector(1), selector(2), selector(3)},
              c.y.type,
              c.policy,
              c.form == Form::planar || c.channels == 1,
              false};
  const auto starts = reinterpret_cast<std::uintptr_t>(k.y) |
                      static_cast<std::uint64_t>(k.image_bytes | (k.planar ? k.plane_bytes : 0));
  k.stores_directly = k.pixels % Streaming::kGroupPixels == 0 &&
                      alignment_of(starts) % (Streaming::kGroupPixels * k.run_pixel_bytes()) == 0;
  return for_each_launch<Table>(job, UINT16_MAX, k.y, [&](std::int64_t first, std::int64_t count) {
    const dim3 grid(ceil_div(k.pixels, Streaming::kBlockPixels), static_cast<unsigned>(count));
    return launch_kernel(&streaming_kernel<Table>, {grid, kThreads, k.shared_bytes()}, stream, k,
                         {job.batch, first, count});
  });
}

inline Resizing plan_resizing(const Preprocessing& job, const Constants& k, int multiprocessors) {
  const ResizeRule rule(job.how, job.batch);
  const int height = clamp_to(job.y.shape.h(), 1, INT32_MAX);
  Resizing p{k,     rule, height, clamp_to(job.y.shape.w(), 1, INT32_MAX), 0, false,
             false, {},   {},     128 - rule.black * rule.y_gain,          {}};
  p.fits_words = rule.type == PixelType::uint8 && k.first_channel == 0 && k.taken_channels <= 4;
  p.reads_words = rule.pixel_bytes == 4 || ((rule.pixel_bytes == 3 || rule.pixel_bytes == 1) && k.taken_channels <= 3);

  // Tall tiles spread the cost of setting one up, as long as there are enough of them for a few waves.
  const std::int64_t strip_rows = job.y.shape.elements() / job.y.shape.c() / Resizing::kColumns;
  const int rows = clamp_to(strip_rows / (3 * Resizing::kResidentBlocks * multiprocessors), 1, Resizing::kMostRows);
  // Of two tall bands the second is made short. Its blocks run last, so the GPU then drains evenly.
  const bool has_two_tall_bands = !job.is_ragged && rows > Resizing::kMostRows / 2 && ceil_div(height, rows) == 2;
  p.tile_rows = round_up(has_two_tall_bands ? std::max(rows, height * 2 / 3) : rows, Resizing::kRowsDown);

  for (int c = 0; c < 4 && rule.pixel_bytes <= 4; ++c) {
    const int source = k.rules[c].source;
    const auto both = static_cast<std::uint32_t>(source | (source + rule.pixel_bytes) << 4);
    for (std::uint32_t half = 0; half < 2; ++half) p.selectors[half][c / 2] |= (both + 0x22 * half) << (c % 2 * 8);
    if (c == 3 || !rule.is_nv12) continue;
    p.chroma_gains[c] = rule.v_gains[source] * (1 << 16) + static_cast<std::uint16_t>(rule.u_gains[source]);
  }
  for (int i = 0; i < 2; ++i) p.luma_gains[i] = static_cast<std::uint32_t>(rule.y_gain) << (16 * i);
  return p;
}

template <class Table>
Status launch_resizing(void (*kernel)(Resizing, Divisor, int, Table), const Preprocessing& job, Resizing p,
                       Stream stream) {
  const int strips = ceil_div(p.width, Resizing::kColumns);
  const int bands = ceil_div(p.height, p.tile_rows);
  Image* const descriptors = p.descriptors;
  return for_each_launch<Table>(job, INT32_MAX / strips, p.k.y.data, [&](std::int64_t first, std::int64_t count) {
    if (descriptors != nullptr) p.descriptors = descriptors + first;
    for (int band = 0; band < bands; band += UINT16_MAX) {
      const dim3 grid(static_cast<unsigned>(count * strips), std::min(bands - band, UINT16_MAX));
      CONVOY_TRY(launch_kernel(kernel, {grid, kThreads}, stream, p, Divisor(strips), band, {job.batch, first, count}));
    }
    return Status{};
  });
}

/// `job` is valid and not empty. The tables are parameters so that only a file that calls this compiles the kernels.
template <bool IsRagged, class Crops = CropTable, class Resizes = ResizeTable>
Status launch(const Preprocessing& job, int multiprocessors, Stream stream) {
  for (std::int64_t channel = 0; channel < job.stored_channels(); channel += Constants::kChannels) {
    Constants k(job, channel, multiprocessors);
    if (job.how.resamples()) {
      Resizing p = plan_resizing(job, k, multiprocessors);
      if constexpr (IsRagged) {
        CONVOY_TRY(launch_ragged(&ragged_resize_kernel<Resizes>, job, p, p.k.y.data, 0,
                                 p.tile_rows * Resizing::kColumns, 2 * Resizing::kResidentBlocks * multiprocessors,
                                 stream));
      } else {
        CONVOY_TRY(launch_resizing(&resize_kernel<Resizes>, job, p, stream));
      }
    } else if constexpr (IsRagged) {
      CONVOY_TRY(launch_ragged(&ragged_kernel<Crops>, job, k, k.y.data, k.shared_bytes(), k.tile_pixels,
                               Tuning::kResidentBlocks * multiprocessors, stream));
    } else if (suits_streaming(job, k)) {
      CONVOY_TRY(launch_streaming<Crops>(job, k, stream));
    } else {
      CONVOY_TRY(launch_tiled<Crops>(job, k, multiprocessors, stream));
    }
  }
  return {};
}

CONVOY_END_PER_FILE

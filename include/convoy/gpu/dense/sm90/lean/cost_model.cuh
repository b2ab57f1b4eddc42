// The time that the lean kernel takes for a schedule.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "convoy/gpu/common/operands/head_start.cuh"
#include "convoy/gpu/dense/sm90/lean/tiling.cuh"

CONVOY_BEGIN_PER_FILE(gpu::dense)

/// The clocks for which one k-block's loads keep TMA and the L2 cache busy.
inline double load_clocks(const Problem& problem, const LeanSchedule& s, const LeanInputs& inputs, bool transposes) {
  const auto& c = cost_constants.lean;
  const double channel_tiles = s.channel_tiles.value();
  const double filter_rows = static_cast<double>(s.tile_channels) / (s.keeps_filter ? s.block_tiles() : 1);
  const double loose_rows = inputs.has_padded_filter ? 0 : filter_rows;
  const double missing = 1 - static_cast<double>(problem.y.shape.c()) / (channel_tiles * s.tile_channels);
  const std::int64_t pixel_bytes = problem.x.shape.c() * size_of(problem.x.type);
  const bool has_short_windows = s.form == InputForm::windows && pixel_bytes < kKBlockBytes;
  const double per_uneven_pixel = c.per_straddling_row / (s.is_paired ? 2 : 1) +
                                  (has_short_windows ? c.per_short_window : 0) +
                                  (pixel_bytes % kMmaBytes != 0 ? c.per_misaligned_row * s.fullness() : 0);
  const double uneven = c.per_uneven_row * loose_rows / s.tap_k_blocks.value() +
                        (s.form == InputForm::planes ? 0 : per_uneven_pixel * s.tile_pixels);
  // Planes of bytes come in rows of half the length.
  const int pixel_rows = s.tile_pixels * (transposes ? kKBlockBytes / kSubtilePixels : 1);
  return filter_rows * c.per_filter_row + loose_rows * c.per_missing_filter_row * missing +
         pixel_rows * (s.is_paired ? c.per_paired_pixel : c.per_pixel + c.per_pixel_read_alone / channel_tiles) +
         (pixel_bytes % kKBlockBytes != 0 ? uneven : 0);
}

/// The clocks from a stage's release until it is full again, as far as its bytes come from memory and not from L2.
inline double latency_clocks(const Problem& problem, const LeanSchedule& s) {
  const auto& c = cost_constants.lean;
  const double loaded = s.fullness() * s.tiles / s.channel_tiles.value() * s.tile_pixels * s.k_blocks * kKBlockBytes;
  const double fresh_pixels = std::min(1.0, static_cast<double>(problem.x.span_bytes()) / loaded);
  const double fresh_filter =
      std::max(0.0, 1 - 1.0 * HeadStart::kMostBytes / static_cast<double>(problem.w.span_bytes()));
  return c.latency_of_pixels * fresh_pixels + c.latency_of_filter * fresh_filter / s.block_tiles();
}

/// A tile takes as long as the slowest of its consumers' own path and of the units that resident blocks share: the
/// tensor cores, the loads and the issue of instructions.
inline double lean_seconds(const Problem& problem, const LeanSchedule& s, const LeanInputs& inputs,
                           const LeanTile& tile, const Device& device) {
  const auto& c = cost_constants.lean;
  const bool transposes = transposes_bytes(tile.kind, s.form, size_of(problem.x.type));
  const double smooth = has_smooth_activation(problem) ? 1 : 0;
  const double pixels = static_cast<double>(tile.consumer_pixels) / s.splits;
  const double busy = std::min(1.0, static_cast<double>(s.blocks) / device.multiprocessors);
  const double contention = c.uncontended_share + (1 - c.uncontended_share) * busy;
  const bool reuses_stages = s.stages < std::int64_t{s.split_k_blocks} * s.block_tiles();
  const double stages_ahead = std::max(s.stages - 1, 1);
  const double starvation = reuses_stages ? 1 / (stages_ahead * stages_ahead) : 0;

  const double mmas = s.tile_pixels * (c.mma_slowdown * s.fullness() * pixel_mma_clocks(problem.x.type, device) *
                                           s.tile_channels / kSubtileChannels +
                                       (transposes ? c.per_transposed_pixel : 0));
  const double short_sums = is_fp8(problem.x.type) ? c.per_short_sum * pixels + mmas / s.consumers : 0;
  const double loads = load_clocks(problem, s, inputs, transposes) * contention;
  const double waiting = reuses_stages ? latency_clocks(problem, s) / stages_ahead : 0;
  const double main_loop = s.split_k_blocks * slowest_of(mmas, loads, waiting, c.per_k_block + short_sums) *
                           (1 + c.starved_mmas * starvation);
  const double per_pixel = size_of(problem.y.type) == 1 ? c.per_pixel_of_bytes : c.per_pixel_of_halves;
  const bool has_statistics = s.statistics.shares > 0;
  const double summing = has_statistics ? c.per_summed_pixel * s.width : 0;
  const double path = main_loop + c.per_tile + pixels * (per_pixel + smooth * c.per_activated_pixel) + summing;
  const double stores =
      c.per_stored_byte * s.consumers * kSubtileChannels * s.width / s.splits * size_of(problem.y.type);
  const double issue =
      s.consumers * (c.issue_per_tile + pixels * (c.issue_per_pixel + smooth * c.issue_per_activated_pixel));
  const double shared = tile.resident * slowest_of(s.split_k_blocks * mmas, s.split_k_blocks * loads + stores, issue);

  // Clusters leave some multiprocessors over in each part of the chip.
  const int waves = s.splits > 1 ? ceil_div(s.blocks, ceil_div(device.multiprocessors * 9, 11)) : s.block_tiles();
  const double start = c.per_first_row * (s.tile_channels + s.tile_pixels) +
                       smooth * c.per_first_activated_pixel * pixels +
                       (s.splits > 1 ? c.per_split_consumer * s.consumers : 0) + (s.is_paired ? c.per_pairing : 0) +
                       (tile.resident - 1) * c.per_second_block;
  const double memory =
      memory_seconds(problem, device, c.share_of_bandwidth) * (1 + c.starved_memory * starvation / tile.resident);
  const double clocks = waves * std::sqrt(slowest_of(path * path, shared * shared)) + start;
  return (has_statistics ? 2 : 1) * kLaunchSeconds - c.in_launch / device.clock_hz +
         slowest_of(clocks / device.clock_hz, memory);
}

CONVOY_END_PER_FILE

// The time that the lean kernel takes for a schedule.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "convoy/gpu/common/operands/head_start.cuh"
#include "convoy/gpu/dense/sm90/lean/tiling.cuh"

CONVOY_BEGIN_PER_FILE(gpu::dense)

/// The clocks for which the filter's part of one k-block keeps TMA and the L2 cache busy.
inline double filter_load_clocks(const Problem& problem, const LeanSchedule& s, const LeanInputs& inputs) {
  const auto& c = cost_constants.lean;
  const double rows = static_cast<double>(s.tile_channels) / (s.keeps_filter ? s.block_tiles() : 1);
  if (inputs.has_padded_filter) return rows * c.per_filter_row;
  const double missing = 1 - static_cast<double>(problem.y.shape.c()) / s.channel_tiles.value() / s.tile_channels;
  const std::int64_t row_bytes = problem.x.shape.c() * size_of(problem.x.type);
  const double per_uneven_row = row_bytes % kMmaBytes == 0 ? c.per_straddling_filter_row : c.per_misaligned_filter_row;
  return rows * (c.per_filter_row + c.per_missing_filter_row * missing +
                 (row_bytes % kKBlockBytes != 0 ? per_uneven_row / s.tap_k_blocks.value() : 0));
}

/// What a pixel of one k-block costs more if its rows do not match the cache's lines, or TMA fills them up with zeros.
inline double uneven_pixel_clocks(const Problem& problem, const LeanSchedule& s) {
  const auto& c = cost_constants.lean;
  const int element_bytes = size_of(problem.x.type);
  const std::int64_t pixel_bytes = problem.x.shape.c() * element_bytes;
  if (s.form == InputForm::planes) {
    const double filled = s.fullness() - static_cast<double>(pixel_bytes) / s.tap_k_blocks.value() / kKBlockBytes;
    return c.per_filled_plane * filled +
           (s.counted.plane * element_bytes % kKBlockBytes != 0 ? c.per_straddling_plane : 0);
  }
  if (pixel_bytes % kKBlockBytes == 0) return 0;
  const bool is_filled_up = pixel_bytes < kKBlockBytes && s.last_mmas == kKBlockMmas;
  const bool has_short_windows = pixel_bytes < kKBlockBytes && s.form == InputForm::windows && !is_filled_up;
  return (has_short_windows ? c.per_short_window : 0) + c.per_straddling_row / (s.is_paired ? 2 : 1) +
         (is_filled_up ? c.per_filled_row : 0) +
         (pixel_bytes % kMmaBytes != 0 ? c.per_misaligned_row * s.fullness() : 0);
}

/// The clocks for which one k-block's loads keep TMA and the L2 cache busy.
inline double load_clocks(const Problem& problem, const LeanSchedule& s, const LeanInputs& inputs, bool transposes) {
  const auto& c = cost_constants.lean;
  const double per_row =
      s.is_paired ? c.per_paired_pixel : c.per_pixel + c.per_pixel_read_alone / s.channel_tiles.value();
  // Planes of bytes come in rows of half the length.
  const double rows_each = s.fullness() * (transposes ? kKBlockBytes / kSubtilePixels : 1);
  return filter_load_clocks(problem, s, inputs) +
         s.tile_pixels * (rows_each * per_row + uneven_pixel_clocks(problem, s));
}

/// The clocks from a stage's release until it is full again.
inline double latency_clocks(const Problem& problem, const LeanSchedule& s) {
  const auto& c = cost_constants.lean;
  const double loaded = s.fullness() * s.tiles / s.channel_tiles.value() * s.tile_pixels * s.k_blocks * kKBlockBytes;
  const double fresh_pixels = std::min(1.0, static_cast<double>(problem.x.span_bytes()) / loaded);
  const double fresh_filter =
      std::max(0.0, 1 - 1.0 * HeadStart::kMostBytes / static_cast<double>(problem.w.span_bytes()));
  const double from_memory = c.latency_of_pixels + (s.form == InputForm::planes ? c.latency_of_planes : 0);
  return c.latency_of_l2 + from_memory * fresh_pixels + c.latency_of_filter * fresh_filter / s.block_tiles();
}

/// Memory serves a stream of reads and writes best if only so many stages of it are in flight.
inline double stages_to_cover_latency(const LeanInputs& inputs, const LeanSchedule& s, const LeanTile& tile,
                                      const Device& device) {
  constexpr double kSecondsInFlight = 2e-6;
  const double stage_traffic = tile.resident * inputs.nominal_bytes / (1.0 * s.tiles * s.k_blocks);
  return kSecondsInFlight * device.bytes_per_second / device.multiprocessors / stage_traffic;
}

/// What memory loses to a pipeline that is too deep, and to blocks that each write a part of the same cache lines.
inline double memory_losses(const Problem& problem, const LeanSchedule& s, const LeanInputs& inputs,
                            const LeanTile& tile, const Device& device) {
  const auto& c = cost_constants.lean;
  const double depth = std::max(s.stages - 1, 1) / stages_to_cover_latency(inputs, s, tile, device) / c.flooding_depth;
  const double flooding = depth * depth * depth * depth;
  const std::int64_t pixel_bytes = problem.y.shape.c() * size_of(problem.y.type);
  const bool splits_lines = writes_nhwc(tile.kind) && pixel_bytes % kKBlockBytes != 0 && s.channel_tiles.value() > 1;
  const double written =
      static_cast<double>(problem.y.shape.elements()) * size_of(problem.y.type) / inputs.nominal_bytes;
  return c.flooded_memory * flooding / (1 + flooding) +
         (splits_lines ? c.split_lines * written * kSubtileChannels / s.tile_channels / (s.is_paired ? 2 : 1) : 0);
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
  const bool copies = copies_planes(tile.kind, s.form);
  const double loads = load_clocks(problem, s, inputs, transposes && !copies) * contention +
                       (copies ? c.per_copied_pixel * s.tile_pixels * (transposes ? 2 : 1) : 0);
  const double own_loop = c.per_k_block + short_sums + (s.is_paired ? c.per_paired_k_block : 0) +
                          (s.splits > 1 ? c.per_split_k_block : 0) + (copies ? c.per_copied_k_block : 0);
  const double waiting = reuses_stages ? latency_clocks(problem, s) / stages_ahead : 0;
  const double main_loop =
      s.split_k_blocks * slowest_of(mmas, loads, waiting, own_loop) * (1 + c.starved_mmas * starvation);
  const double per_pixel = size_of(problem.y.type) == 1 ? c.per_pixel_of_bytes : c.per_pixel_of_halves;
  const bool has_statistics = s.statistics.shares > 0;
  const double summing = has_statistics ? c.per_summed_pixel * s.width : 0;
  const double adding = c.per_addend_stage * s.addend_stages * waiting;
  const double path = main_loop + adding + c.per_tile + pixels * (per_pixel + smooth * c.per_activated_pixel) + summing;
  const double per_byte = c.per_stored_byte + (tile.kind == Lean::ragged ? c.per_ragged_byte : 0);
  const double per_row = per_byte * kSubtileChannels * size_of(problem.y.type) +
                         (has_misaligned_outputs(problem) ? c.per_misaligned_store : 0);
  const double stores = per_row * s.consumers * s.width / s.splits;
  const double issue =
      s.consumers * (c.issue_per_tile + pixels * (c.issue_per_pixel + smooth * c.issue_per_activated_pixel));
  const double shared = tile.resident * slowest_of(s.split_k_blocks * mmas, s.split_k_blocks * loads + stores, issue);

  // Clusters leave some multiprocessors over in each part of the chip.
  const int waves = s.splits > 1 ? ceil_div(s.blocks, ceil_div(device.multiprocessors * 9, 11)) : s.block_tiles();
  const double start =
      c.per_first_row * (s.tile_channels + s.tile_pixels) + smooth * c.per_first_activated_pixel * pixels +
      (s.splits > 1 ? c.per_split_consumer * s.consumers : 0) + (s.is_paired ? c.per_pairing : 0) +
      (tile.resident - 1) * c.per_second_block + (is_wide_tile(tile.consumer_pixels) ? c.per_wide_launch : 0);
  const double memory =
      memory_seconds(problem, device, c.share_of_bandwidth) *
      (1 + c.starved_memory * starvation / tile.resident + memory_losses(problem, s, inputs, tile, device));
  const double clocks = waves * std::sqrt(slowest_of(path * path, shared * shared)) + start;
  return (has_statistics ? 2 : 1) * kLaunchSeconds - c.in_launch / device.clock_hz +
         slowest_of(clocks / device.clock_hz, memory);
}

CONVOY_END_PER_FILE

// The halo kernel's producers. Each is one thread, which issues a load as soon as its stage is empty.
#pragma once

#include <cstdint>

#include "convoy/gpu/dense/sm90/halo/schedule.cuh"

CONVOY_BEGIN_PER_FILE(gpu::dense)

/// Feeds one consumer.
template <class T>
CONVOY_DEVICE void load_pixels(const HaloSchedule& s, const CUtensorMap& map, int consumer) {
  const int first_channel = s.own_channels().input;
  PipelineState state;
#pragma unroll 1
  for (int index = s.first_tile(); index < s.tiles; index += s.walkers) {
    const HaloTile tile = s.tile(index);
    const PixelPlace corner = s.pixels.window(s.indexed(tile.first_pixel + consumer * s.consumer_pixels));
    s.for_each_load(tile, [&](const HaloLoad& load) {
      const Mbarrier& full = halo_header().pixels[consumer].acquire(state, s.load_rows * s.row_bytes);
      load_tap(shared_address(shared_memory()) + s.pixel_stage_start(consumer, state.stage), map, full,
               first_channel + load.k_block * s.row_bytes / Traits<T>::kBytes, corner, load.offset, s.frames);
      state.advance(s.pixel_stages);
    });
  }
}

/// Feeds both consumers. A filter that is kept lands on the first stage's barrier, all at once.
template <class T>
CONVOY_DEVICE void load_filter(const HaloSchedule& s, const CUtensorMap& map) {
  const HaloChannels channels = s.own_channels();
  auto& pipeline = halo_header().filter;
  if (s.keeps_filter()) pipeline.acquire({}, s.kept_filter_bytes);
  PipelineState state;
#pragma unroll 1
  for (int index = s.first_tile(); index < s.tiles; index += s.walkers) {
    const HaloTile tile = s.tile(index);
    s.for_each_load(tile, [&](const HaloLoad& load) {
#pragma unroll 1
      for (int tap = load.first_tap; tap < tile.columns.count; tap += s.period, state.advance(s.filter_stages)) {
        const Mbarrier& full =
            s.keeps_filter() ? pipeline.full_barriers[0] : pipeline.acquire(state, s.filter_stage_bytes);
        load_box(shared_address(shared_memory()) + s.filter_start + state.stage * s.filter_stage_bytes, map, full,
                 channels.filter_channel + load.k_block * s.row_bytes / Traits<T>::kBytes,
                 tile.columns.first_tap + tap * s.column_taps.tap_step, load.filter_row, channels.filter_row);
      }
    });
    if (s.keeps_filter()) return;
  }
}

CONVOY_END_PER_FILE

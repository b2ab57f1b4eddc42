// The Hopper kernel's stores by TMA. One thread sends off each buffer that a consumer has filled, and hands
// it back empty, or with the addend of the tile that it serves next. So the consumers never wait for an address.
#pragma once

#include <cstdint>

#include "convoy/gpu/common/pipeline/tma_pipeline.cuh"
#include "convoy/gpu/dense/sm90/hopper_maps.cuh"

namespace convoy::detail::CONVOY_GPU::dense {

class Storer {
 public:
  CONVOY_DEVICE Storer(const HopperWork& work, const HopperMaps& maps, const PixelIndex& pixels, HopperShared& shared)
      : work_(work), s_(work.s), maps_(maps), pixels_(pixels), shared_(shared) {}

  CONVOY_DEVICE void run() const {
    // The first lap has nothing to store yet.
    PipelineState buffer{0, 1};
    const int lap = s_.buffers * s_.blocks;
    for (int index = work_.first_tile - lap; index < s_.tiles; index += s_.blocks, buffer.advance(s_.buffers)) {
      if (index >= work_.first_tile) {
        const StageWindow tile = s_.slices[index].window;
#pragma unroll 1
        for (int consumer = 0; consumer < s_.consumers; ++consumer) store(tile, consumer, buffer);
        commit_stores();
        wait_until_stores_have_read<0>();
      }
      if (index + lap >= s_.tiles) continue;
#pragma unroll 1
      for (int consumer = 0; consumer < s_.consumers; ++consumer) hand_back(index + lap, consumer, buffer.stage);
    }
  }

 private:
  [[nodiscard]] CONVOY_DEVICE std::uint32_t address(int consumer, int buffer) const {
    return shared_address(shared_memory()) + s_.room_of(consumer) + buffer * s_.buffer_bytes;
  }

  /// Calls copy(address, coordinates...) for each box of a buffer whose rows are pixels.
  template <class Copy>
  CONVOY_DEVICE void for_each_box(const StageWindow& window, const PixelPlace& at, std::uint32_t box, Copy copy) const {
#pragma unroll 1
    for (int c = 0; c < kStageChannels; c += s_.output.box_row, box += s_.consumer_pixels * 128) {
      if (s_.output.boxes == Boxes::matrix) {
        copy(box, window.first_channel + c, window.first_pixel);
      } else {
        copy(box, window.first_channel + c, at.column, at.row, at.n);
      }
    }
  }

  CONVOY_DEVICE void store(const StageWindow& tile, int consumer, PipelineState buffer) const {
    const StageWindow window = work_.share_of(tile, consumer);
    const PixelPlace at = pixels_.in_phase(window.first_pixel);
    const OutputRoute& route = s_.output;
    std::uint32_t box = address(consumer, buffer.stage);
    shared_.filled[consumer][buffer.stage].wait(buffer.parity);
    if (window.first_channel >= window.end_channel) return;
    if (route.boxes == Boxes::planes) {
#pragma unroll 1
      for (int first = 0; first < s_.consumer_pixels; first += route.box_row, box += route.box_bytes) {
        const Quotient in_plane = s_.counted_plane.divide(window.first_pixel + first);
        store_box(maps_.y[0], box, in_plane.remainder * route.pixel_elements, window.first_channel >> route.lane_bits,
                  in_plane.quotient);
      }
    } else if (route.boxes == Boxes::phases) {
      const CUtensorMap& map = maps_.y[window.phase.row * pixels_.column_spread + window.phase.column];
#pragma unroll 1
      for (int c = 0; c < kStageChannels && window.first_pixel < pixels_.count; c += route.box_row) {
        store_pixels(map, box + (c > 0 ? s_.consumer_pixels * 128 : 0), window.first_channel + c, at.column, at.row,
                     at.n);
      }
    } else {
      for_each_box(window, at, box, [&](auto... place) { store_box(maps_.y[0], place...); });
    }
  }

  CONVOY_DEVICE void hand_back(int index, int consumer, int buffer) const {
    Mbarrier& ready = shared_.ready[consumer][buffer];
    if (s_.output.addend == Addend::none) return ready.arrive();
    const StageWindow window = work_.share_of(s_.slices[index].window, consumer);
    ready.arrive_expecting(kStageChannels * s_.consumer_pixels * s_.output.element_bytes);
    for_each_box(window, pixels_.in_phase(window.first_pixel), address(consumer, buffer),
                 [&](std::uint32_t box, auto... at) { load_box(box, maps_.y[kAddendMap], ready, at...); });
  }

  const HopperWork& work_;
  const HopperSchedule& s_;
  const HopperMaps& maps_;
  const PixelIndex& pixels_;
  HopperShared& shared_;
};

}  // namespace convoy::detail::CONVOY_GPU::dense

// The way from a consumer's buffer to an output that TMA cannot write (output_route.cuh).
#pragma once

#include <cstdint>

#include "convoy/gpu/common/epilogue/wgmma_tile.cuh"

CONVOY_BEGIN_PER_FILE(gpu)

/// A warpgroup stores `window`, which is up to 64 of the buffer's N pixels, from `first` on.
template <int N>
CONVOY_DEVICE void store_by_threads(const OutputAccessor& y, const OutputRoute& route, const PixelIndex& index,
                                    const OutputTile& window, const char* buffer, int first, int member) {
  const bool by_channel = route.rows_are_channels;
  const int size = size_of(y.type);
  const int across = member >> route.across_bits;
  int row = across % kSubtilePixels;
  int byte = ((member & ((1 << route.across_bits) - 1)) + across / kSubtilePixels) * route.unit_bytes;
  const int element = byte >> (size / 2);
  const int pixels = min(window.pixels, index.count - window.first_pixel);
  const int channels = min(window.end_channel - window.first_channel, kSubtileChannels);
  const int rows = by_channel ? channels : pixels;
  const int bytes = (by_channel ? pixels : channels) * size;
  char* const channel = static_cast<char*>(y.data) +
                        y.addressing.channel_offset(window.first_channel + (by_channel ? row : element)) * size;
  char* to = nullptr;
  const auto locate = [&](int pixel) {
    const PixelPlace at = index.output(window.first_pixel + pixel, window.phase);
    to = channel + y.addressing.offset({at.n, 0, at.row, at.column}) * size;
    return index.holds(at);
  };
  const unsigned buffer_rows = by_channel ? kSubtileChannels : N;
  buffer += by_channel ? buffer_offset(size, buffer_rows, 0, first * size) : buffer_offset(size, buffer_rows, first, 0);
  if (row >= rows || byte >= bytes || (!locate(by_channel ? element : row) && !route.locates_each_row)) return;

  const auto move = [&](auto unit) {
    using Unit = decltype(unit);
    const auto read = [&](int ahead) {
      return *reinterpret_cast<const Unit*>(buffer + buffer_offset(size, buffer_rows, row, byte) + ahead);
    };
    if (route.locates_each_row) {
#pragma unroll 1
      for (; row < rows; row += route.row_step) {
        const Unit value = read(0);
        const bool exists = locate(row);
        store_if(exists, to, value);
      }
    } else if (route.byte_step != 0) {
#pragma unroll 2
      for (; byte < bytes; byte += route.byte_step, to += route.output_step) store_if(true, to, read(0));
    } else {
      // Rows 8 apart are swizzled alike, so one address serves 8 loads.
#pragma unroll 1
      for (; row < 8; row += route.row_step, to += route.row_step * route.output_step) {
        Unit values[8];
#pragma unroll
        for (int i = 0; i < 8; ++i) values[i] = read(i * (size == 1 ? 8 * 64 : 8 * 128));
        char* ahead = to;
#pragma unroll
        for (int i = 0; i < 8; ++i, ahead += 8 * route.output_step) store_if(row + 8 * i < rows, ahead, values[i]);
      }
    }
  };
  switch (route.unit_bytes) {
    case 16: return move(Words<4>{});
    case 8: return move(Words<2>{});
    case 4: return move(Words<1>{});
    case 2: return move(std::uint16_t{});
    default: return move(std::uint8_t{});
  }
}

CONVOY_END_PER_FILE

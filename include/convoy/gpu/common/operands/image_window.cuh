// An image's window for kernels in which every thread reads the descriptor. It says what core/crop.hpp says in a
// fraction of the instructions, by testing each pixel and not clipping the window beforehand.
#pragma once

#include <cstdint>

#include "convoy/core/image.hpp"
#include "convoy/gpu/arch/target.cuh"

CONVOY_BEGIN_PER_FILE(gpu)

/// For UINT8 pixels. It is safe to make from any descriptor. Coordinates in the image are unsigned, so one before its
/// start is as far outside as one after its end.
struct ImageWindow {
  const std::uint8_t* data;
  std::int64_t pitch;
  unsigned image_height, image_width;  ///< 0 if the descriptor makes no sense.
  unsigned height, width;
  unsigned top, first_column;
  int direction;

  CONVOY_DEVICE ImageWindow(const Image& image, OutOfBounds policy, int pixel_bytes)
      : data(static_cast<const std::uint8_t*>(image.data)), direction(image.mirror ? -1 : 1) {
    const std::int64_t row_bytes = std::int64_t{image.width} * pixel_bytes;
    pitch = image.row_pitch != 0 ? image.row_pitch : row_bytes;
    image_height = data != nullptr && pitch >= row_bytes ? max(image.height, 0) : 0;
    image_width = max(image.width, 0);
    Window window = image.window;
    if (policy == OutOfBounds::trim || min(window.height, window.width) <= 0) window = effective_window(image, policy);
    height = window.height;
    width = window.width;
    top = window.top;
    first_column = window.left + (image.mirror ? width - 1 : 0);
  }

  [[nodiscard]] CONVOY_DEVICE unsigned image_row(unsigned row) const { return top + row; }
  [[nodiscard]] CONVOY_DEVICE unsigned image_column(unsigned column) const { return first_column + direction * column; }

  [[nodiscard]] CONVOY_DEVICE bool has_row(unsigned row) const { return row < height && image_row(row) < image_height; }

  [[nodiscard]] CONVOY_DEVICE bool has_column(unsigned column) const {
    return column < width && image_column(column) < image_width;
  }

  /// In the image's coordinates.
  [[nodiscard]] CONVOY_DEVICE const std::uint8_t* address(unsigned y, unsigned x, unsigned pixel_bytes) const {
    return data + (y * pitch + std::uint64_t{x} * pixel_bytes);
  }
};

/// The byte that `selector`, from byte_selector(), picks. It takes less of the integer pipe than a conversion does.
CONVOY_DEVICE float float_of_byte(std::uint32_t word, std::uint32_t selector) {
  constexpr std::uint32_t kTwoTo23 = 0x4b000000;
  std::uint32_t bits = 0;
  // Volatile, or the compiler converts every byte ahead of the branches that need some, and runs out of registers.
  asm volatile("prmt.b32 %0, %1, %2, %3;" : "=r"(bits) : "r"(word), "r"(kTwoTo23), "r"(selector));
  return __fsub_rn(__uint_as_float(bits), 0x1p23F);
}

constexpr CONVOY_HOST_DEVICE std::uint32_t byte_selector(int byte) {
  return 0x7440U + static_cast<std::uint32_t>(byte);
}

CONVOY_END_PER_FILE

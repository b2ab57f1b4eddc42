// The two layers that are not convolutions, for the CPU and the GPU. An item of work is 16 bytes of one output pixel.
#pragma once

#include <cstdint>
#include <cstring>

#include <convoy/convoy.hpp>

namespace networks {

struct Resampling {
  struct alignas(16) Item {
    unsigned char bytes[16];
  };

  bool pools;  ///< Otherwise it upsamples.
  convoy::DataType type;
  const Item* x;
  Item* y;
  int x_rows, x_columns, y_rows, y_columns;
  int x_pitch, y_pitch, items_per_pixel;
  int items;

  CONVOY_HOST_DEVICE void operator()(int index) const {
    const int item = index % items_per_pixel;
    const int pixel = index / items_per_pixel;
    const int column = pixel % y_columns;
    const int row = pixel / y_columns % y_rows;
    const std::int64_t image = pixel / y_columns / y_rows;
    const auto input = [&](int r, int c) { return x[((image * x_rows + r) * x_columns + c) * x_pitch + item]; };
    Item result = pools ? input(2 * row, 2 * column) : input(row / 2, column / 2);
    for (int tap = 0; pools && tap < 9; ++tap) {
      const int r = 2 * row + tap / 3 - 1;
      const int c = 2 * column + tap % 3 - 1;
      if (r >= 0 && r < x_rows && c >= 0 && c < x_columns) result = larger(result, input(r, c));
    }
    y[std::int64_t{pixel} * y_pitch + item] = result;
  }

 private:
  /// The input follows a ReLU, and numbers that are not negative are ordered as their bits are, in every type.
  [[nodiscard]] CONVOY_HOST_DEVICE Item larger(const Item& a, const Item& b) const {
    if (type == convoy::DataType::fp32) return larger_as<std::int32_t>(a, b);
    return type == convoy::DataType::fp16 ? larger_as<std::int16_t>(a, b) : larger_as<std::uint8_t>(a, b);
  }

  template <class Bits>
  CONVOY_HOST_DEVICE static Item larger_as(Item a, Item b) {
    Bits from_a[sizeof(Item) / sizeof(Bits)];
    Bits from_b[sizeof(Item) / sizeof(Bits)];
    memcpy(from_a, &a, sizeof(Item));
    memcpy(from_b, &b, sizeof(Item));
    for (unsigned i = 0; i < sizeof(Item) / sizeof(Bits); ++i)
      from_a[i] = from_a[i] > from_b[i] ? from_a[i] : from_b[i];
    memcpy(&a, from_a, sizeof(Item));
    return a;
  }
};

}  // namespace networks

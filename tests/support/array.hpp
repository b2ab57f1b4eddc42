// Four-dimensional arrays of doubles, and the number formats that tests round them to. Nothing here, nor in the
// reference built on it, shares arithmetic with the library.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <random>
#include <vector>

#include "convoy/core/data_type.hpp"
#include "convoy/core/shape.hpp"

namespace convoy::test {

using Index = std::array<std::int64_t, 4>;
using Random = std::mt19937_64;

inline Index extents_of(const Shape2d& shape) { return {shape[0], shape[1], shape[2], shape[3]}; }

template <class Visit>
void for_each_index(const Index& extents, Visit visit) {
  for (std::int64_t a = 0; a < extents[0]; ++a) {
    for (std::int64_t b = 0; b < extents[1]; ++b) {
      for (std::int64_t c = 0; c < extents[2]; ++c) {
        for (std::int64_t d = 0; d < extents[3]; ++d) visit(Index{a, b, c, d});
      }
    }
  }
}

struct Array {
  Index extents{};
  std::vector<double> values;

  Array() = default;
  explicit Array(const Index& shape, double fill = 0)
      : extents(shape), values(static_cast<std::size_t>(shape[0] * shape[1] * shape[2] * shape[3]), fill) {}

  [[nodiscard]] std::size_t position(const Index& at) const {
    return static_cast<std::size_t>(((at[0] * extents[1] + at[1]) * extents[2] + at[2]) * extents[3] + at[3]);
  }

  double& operator[](const Index& at) { return values[position(at)]; }
  const double& operator[](const Index& at) const { return values[position(at)]; }
};

/// The nearest value of the type, ties to even. Integers and FP8 saturate, and other floats overflow to infinity.
double round_to(DataType type, double value);

/// `value` must be one of the type.
void encode(DataType type, double value, unsigned char* bytes);
double decode(DataType type, const unsigned char* bytes);

/// The distance from 1 to the type's next value, or 0 for an integer.
double epsilon_of(DataType type);

inline std::int64_t uniform(Random& random, std::int64_t least, std::int64_t most) {
  return least + static_cast<std::int64_t>(random() % static_cast<std::uint64_t>(most - least + 1));
}

template <class T>
T pick(Random& random, std::initializer_list<T> choices) {
  return choices.begin()[random() % choices.size()];
}

}  // namespace convoy::test

// Random operands, and the check of every output before its time is reported. All of it runs on the GPU.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "convoy/core/descriptor.hpp"

namespace convoy::bench {

/// Floats in [-1, 1), integers over their whole range. The same seed gives the same values.
void fill_random(void* data, DataType type, std::size_t count, std::uint32_t seed);

/// The values that an output should hold, as floats in the order of its extents.
class Expected {
 public:
  explicit Expected(const AnyShape& shape);

  [[nodiscard]] float* data() const { return reinterpret_cast<float*>(values_.get()); }

  /// The largest |error| / (|expected| + root mean square of expected) in `copies` arrays that lie `pitch` bytes apart.
  /// Infinity if one holds NaN. For integers, an error of 1 is not counted.
  [[nodiscard]] double worst_error(const ArrayDesc& desc, const void* first, int copies, std::size_t pitch) const;

  /// The norm of the error over that of the expected values.
  [[nodiscard]] double normwise_error(const ArrayDesc& desc, const void* data) const;

 private:
  std::shared_ptr<char> values_;
};

}  // namespace convoy::bench

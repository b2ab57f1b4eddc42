// Memory on a machine in which every byte that belongs to no element is poison: NaN to a float, and a guard that shows
// a stray write.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "convoy/core/descriptor.hpp"
#include "tests/support/array.hpp"
#include "tests/support/machine.hpp"

namespace convoy::test {

/// How an array lies in its buffer.
inline constexpr int kPixelAxes = 4;  ///< Both the rows and the columns.

struct Storage {
  DataType type = DataType::fp32;
  Layout layout = NCHW;
  FilterLayout filter_layout = KCRS;
  Index gaps{};             ///< Unused positions after each axis, as in a slice of a larger array.
  std::int64_t offset = 0;  ///< Elements from an aligned address to the first one.
  int broadcast_axis = -1;  ///< Its stride is 0. It may be kPixelAxes.
  Quantization quantization;
};

class GuardedBytes {
 public:
  GuardedBytes(Machine& machine, std::size_t size, std::size_t offset = 0);

  [[nodiscard]] unsigned char* data() const { return memory_.get() + start_; }
  [[nodiscard]] std::size_t size() const { return size_; }

  /// The guards are poisoned again too.
  void upload(const Bytes& content);
  void poison() { upload(Bytes(size_, kPoison)); }

  /// Fails the test if a guard has changed.
  [[nodiscard]] Bytes download() const;

  static constexpr unsigned char kPoison = 0xff;

 private:
  static constexpr std::size_t kGuard = 1024;

  Machine* machine_;
  std::size_t start_, size_;
  std::shared_ptr<unsigned char> memory_;
};

class Buffer {
 public:
  enum class Kind : std::uint8_t { tensor, filter };

  /// Starts as poison.
  Buffer(Machine& machine, Kind kind, const Storage& storage, const Index& extents);

  [[nodiscard]] void* data() const { return bytes_.data(); }
  [[nodiscard]] TensorDesc tensor() const;
  [[nodiscard]] FilterDesc filter() const;

  /// Stores values of the type as they are. Returns them as they will be read, which differs under broadcasting.
  Array write(const Array& values);
  void poison() { bytes_.poison(); }

  /// Fails the test if a gap or a guard has changed, or if a spare lane does not hold the zero point.
  [[nodiscard]] Array read_output() const;
  [[nodiscard]] Bytes raw() const { return bytes_.download(); }

 private:
  struct Placement {
    Index extents, strides{};
    std::int64_t lanes = 1;
    std::int64_t elements = 0;

    Placement(Kind kind, const Storage& storage, const Index& shape);
    [[nodiscard]] std::size_t position(const Index& at) const;
  };

  [[nodiscard]] std::size_t byte_of(const Index& at) const;

  template <class Desc, class AnyLayout>
  [[nodiscard]] Desc describe(AnyLayout layout) const;

  Storage storage_;
  Placement placement_;
  GuardedBytes bytes_;
};

}  // namespace convoy::test

#include "tests/support/buffer.hpp"

#include <algorithm>
#include <string>
#include <string_view>

namespace convoy::test {
namespace {

bool is_poison(Bytes::const_iterator first, Bytes::const_iterator last) {
  return std::all_of(first, last, [](unsigned char byte) { return byte == GuardedBytes::kPoison; });
}

}  // namespace

GuardedBytes::GuardedBytes(Machine& machine, std::size_t size, std::size_t offset)
    : machine_(&machine), start_(kGuard + offset), size_(size), memory_(machine.allocate(start_ + size + kGuard)) {
  poison();
}

void GuardedBytes::upload(const Bytes& content) {
  Bytes whole(start_ + size_ + kGuard, kPoison);
  std::copy(content.begin(), content.end(), whole.data() + start_);
  machine_->copy(memory_.get(), whole.data(), whole.size());
}

Bytes GuardedBytes::download() const {
  Bytes whole(start_ + size_ + kGuard);
  machine_->copy(whole.data(), memory_.get(), whole.size());
  const auto first = whole.cbegin() + static_cast<std::ptrdiff_t>(start_);
  const auto last = first + static_cast<std::ptrdiff_t>(size_);
  EXPECT_TRUE(is_poison(whole.cbegin(), first)) << "something wrote before the buffer";
  EXPECT_TRUE(is_poison(last, whole.cend())) << "something wrote after the buffer";
  return {first, last};
}

/// The order of the axes and the lanes are read from the layout's name.
Buffer::Placement::Placement(Kind kind, const Storage& storage, const Index& shape) : extents(shape) {
  const std::string name = kind == Kind::tensor ? to_string(storage.layout) : to_string(storage.filter_layout);
  const std::string_view letters = kind == Kind::tensor ? "nchw" : "kcrs";
  if (name.size() > 4) lanes = std::stoi(name.substr(std::string_view("nchw_vect").size()));
  std::int64_t step = lanes;
  elements = lanes;
  for (std::size_t place = 4; place-- > 0;) {
    const std::size_t axis = letters.find(name[place]);
    if (static_cast<int>(axis) == storage.broadcast_axis || (axis >= 2 && storage.broadcast_axis == kPixelAxes))
      continue;
    const std::int64_t positions = axis == 1 ? (shape[1] + lanes - 1) / lanes : shape[axis];
    strides[axis] = step;
    elements += (positions - 1) * step;
    step *= positions + storage.gaps[axis];
  }
  if (std::count(shape.begin(), shape.end(), 0) > 0) elements = 0;
}

std::size_t Buffer::Placement::position(const Index& at) const {
  return static_cast<std::size_t>(at[0] * strides[0] + at[1] / lanes * strides[1] + at[1] % lanes + at[2] * strides[2] +
                                  at[3] * strides[3]);
}

Buffer::Buffer(Machine& machine, Kind kind, const Storage& storage, const Index& extents)
    : storage_(storage),
      placement_(kind, storage, extents),
      bytes_(machine, static_cast<std::size_t>(placement_.elements * size_of(storage.type)),
             static_cast<std::size_t>(storage.offset * size_of(storage.type))) {}

std::size_t Buffer::byte_of(const Index& at) const {
  return placement_.position(at) * static_cast<std::size_t>(size_of(storage_.type));
}

template <class Desc, class AnyLayout>
Desc Buffer::describe(AnyLayout layout) const {
  const auto shape = [](const Index& i) { return Shape2d{i[0], i[1], i[2], i[3]}; };
  // A packed array leaves its strides to the library, which puts those under test too.
  const bool packed = storage_.gaps == Index{} && storage_.broadcast_axis < 0;
  Desc desc = packed ? Desc(storage_.type, layout, shape(placement_.extents))
                     : Desc(storage_.type, layout, shape(placement_.extents), shape(placement_.strides));
  while (reinterpret_cast<std::uintptr_t>(data()) % static_cast<std::uintptr_t>(desc.alignment) != 0)
    desc.alignment /= 2;
  return desc;
}

TensorDesc Buffer::tensor() const {
  auto desc = describe<TensorDesc>(storage_.layout);
  desc.quantization = storage_.quantization;
  return desc;
}

FilterDesc Buffer::filter() const {
  auto desc = describe<FilterDesc>(storage_.filter_layout);
  desc.zero_point = storage_.quantization.zero_point;
  return desc;
}

Array Buffer::write(const Array& values) {
  Bytes content(bytes_.size(), GuardedBytes::kPoison);
  for_each_index(values.extents, [&](const Index& at) { encode(storage_.type, values[at], &content[byte_of(at)]); });
  bytes_.upload(content);
  if (storage_.broadcast_axis < 0) return values;
  Array stored(values.extents);
  for_each_index(values.extents, [&](const Index& at) { stored[at] = decode(storage_.type, &content[byte_of(at)]); });
  return stored;
}

Array Buffer::read_output() const {
  Bytes content = bytes_.download();
  Array values(placement_.extents);
  Index with_spare_lanes = placement_.extents;
  while (with_spare_lanes[1] % placement_.lanes != 0) ++with_spare_lanes[1];
  std::int64_t wrong_lanes = 0;
  for_each_index(with_spare_lanes, [&](const Index& at) {
    unsigned char* const element = &content[byte_of(at)];
    const double value = decode(storage_.type, element);
    if (at[1] < values.extents[1]) {
      values[at] = value;
    } else if (value != storage_.quantization.zero_point) {
      ++wrong_lanes;
    }
    std::fill_n(element, size_of(storage_.type), GuardedBytes::kPoison);
  });
  EXPECT_EQ(wrong_lanes, 0) << "spare lanes must hold real zero";
  EXPECT_TRUE(is_poison(content.cbegin(), content.cend())) << "something wrote between the elements";
  return values;
}

}  // namespace convoy::test

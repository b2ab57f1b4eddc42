// A copy between two layouts or types: its checks, and its definition for one element.
#pragma once

#include <cstdint>

#include "convoy/core/accessors.hpp"
#include "convoy/core/check_arguments.hpp"
#include "convoy/core/check_problem.hpp"
#include "convoy/core/direct_sum.hpp"

namespace convoy::detail {

/// `to` has the extents of `from`, or more channels. Those, and the spare lanes of VECT_C, are written as real zero.
struct Conversion {
  TensorDesc from;
  const void* source;
  TensorDesc to;
  void* destination;

  [[nodiscard]] bool keeps_bits() const {
    return from.type == to.type && from.quantization.scale == to.quantization.scale &&
           from.quantization.zero_point == to.quantization.zero_point;
  }
};

inline Status check_output(const char* name, const TensorDesc& desc) {
  CONVOY_TRY(check_tensor(name, desc));
  if (!overlaps_itself(desc)) return {};
  return invalid(name, " has extents ", desc.shape, " and strides ", desc.strides,
                 ", so it overlaps itself; give every element its own address");
}

inline Status check_conversion(const Conversion& job) {
  CONVOY_TRY(check_tensor("from", job.from));
  CONVOY_TRY(check_output("to", job.to));
  Shape2d padded = job.from.shape;
  padded[1] = job.to.shape.c();
  if (padded != job.to.shape || padded.c() < job.from.shape.c()) {
    return invalid("to has extents ", job.to.shape, " but from has ", job.from.shape,
                   "; give both the same, in the same order whatever the layout (only the channels of to may be more)");
  }
  CONVOY_TRY(check_address("from", job.from, job.source));
  CONVOY_TRY(check_address("to", job.to, job.destination));
  if (!overlap(job.from, job.source, job.to, job.destination)) return {};
  return invalid("to at ", job.destination, " overlaps from at ", job.source, "; give it memory of its own");
}

/// Filters convert as the tensors that have their strides.
inline TensorDesc as_tensor(const FilterDesc& filter) {
  const Layout vectorised = filter.lanes == 4 ? NCHW_VECT_C4 : NCHW_VECT_C32;
  TensorDesc tensor(filter.type, filter.lanes == 1 ? NCHW : vectorised, filter.shape, filter.strides);
  tensor.alignment = filter.alignment;
  tensor.quantization.zero_point = filter.zero_point;
  return tensor;
}

inline Result<Conversion> filter_conversion(const FilterDesc& from, const void* source, const FilterDesc& to,
                                            void* destination) {
  if ((is_integer(from.type) || is_integer(to.type)) && from.type != to.type) {
    return unsupported("from is ", from.type, " and to is ", to.type,
                       "; a filter has no scale, so keep an integer filter's type, or quantise it as a tensor");
  }
  if (from.zero_point != to.zero_point) {
    return invalid("from has zero point ", from.zero_point, " and to has ", to.zero_point, "; give both the same");
  }
  return Conversion{as_tensor(from), source, as_tensor(to), destination};
}

/// The conversion by its definition. The CPU and the GPU's general kernel both run this.
struct ElementConversion {
  InputAccessor from;
  OutputAccessor to;
  OutputOrder order;
  std::int64_t channels;
  bool keeps_bits;

  explicit ElementConversion(const Conversion& job)
      : from(job.from, job.source),
        to(job.to, job.destination),
        order(job.to),
        channels(job.from.shape.c()),
        keeps_bits(job.keeps_bits()) {}

  CONVOY_HOST_DEVICE void operator()(const Coordinates& at) const {
    if (at.c >= channels) return to.store(at, 0);
    if (!keeps_bits) return to.store(at, from.load(at));
    switch (size_of(to.type)) {
      case 1: return copy<std::uint8_t>(at);
      case 2: return copy<std::uint16_t>(at);
      default: return copy<std::uint32_t>(at);
    }
  }

 private:
  template <class Bits>
  CONVOY_HOST_DEVICE void copy(const Coordinates& at) const {
    store_element(to.data, to.addressing.offset(at), load_element<Bits>(from.data, from.addressing.offset(at)));
  }
};

}  // namespace convoy::detail

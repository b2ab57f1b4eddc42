// A copy between two layouts or types: its checks, and its definition for one element.
#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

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
           from.quantization.zero_point == to.quantization.zero_point &&
           from.quantization.scale_data == to.quantization.scale_data;
  }

  template <class Visit>
  Status for_each_scale(Visit visit) const {
    CONVOY_TRY(visit_scale("from's scale", from.quantization, visit));
    return visit_scale("to's scale", to.quantization, visit);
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
  AnyShape padded = job.from.shape;
  padded[1] = job.to.shape.c();
  if (padded != job.to.shape || padded.c() < job.from.shape.c()) {
    return invalid("to has extents ", job.to.shape, " but from has ", job.from.shape,
                   "; give both the same, in the same order whatever the layout (only the channels of to may be more)");
  }
  CONVOY_TRY(check_address("from", job.from, job.source));
  CONVOY_TRY(check_address("to", job.to, job.destination));
  const auto check_input = [&](const char* name, const ArrayDesc& desc, const void* data) {
    CONVOY_TRY(check_address(name, desc, data));
    return check_apart({"to", job.to, job.destination}, {name, desc, data});
  };
  CONVOY_TRY(job.for_each_scale(check_input));
  return check_input("from", job.from, job.source);
}

/// Calls copy(conversion) on 2-D conversions that together make up a valid one of any rank, until one fails.
template <class Copy>
Status for_each_in_2d(Conversion job, Copy copy) {
  if (job.to.shape.rank() == 2) return copy(job);
  job.from = with_rank(job.from, 3);
  job.to = with_rank(job.to, 3);
  for (const int kept : {0, 3, 4}) {
    const int outer = std::min(kept, 2), inner = std::max(kept, 2);
    if (!can_join(job.from, outer, inner) || !can_join(job.to, outer, inner)) continue;
    join(job.from, outer, inner, kept);
    join(job.to, outer, inner, kept);
  }
  for (TensorDesc* side : {&job.from, &job.to}) {
    if (side->shape.n() >= side->shape.d()) continue;
    std::swap(side->shape[0], side->shape[2]);  // The loop then runs over the shorter of the two.
    std::swap(side->strides[0], side->strides[2]);
  }
  for (std::int64_t d = 0; d < job.to.shape.d(); ++d) {
    Conversion frame{with_rank(job.from, 2), advanced(job.source, d * job.from.strides.d(), job.from.type),
                     with_rank(job.to, 2), advanced(job.destination, d * job.to.strides.d(), job.to.type)};
    frame.from.alignment = alignment_of(frame.source);
    frame.to.alignment = alignment_of(frame.destination);
    CONVOY_TRY(copy(frame));
  }
  return {};
}

/// Filters convert as the tensors that have their strides.
inline TensorDesc as_tensor(const FilterDesc& filter) {
  const Layout vectorised = filter.lanes == 4 ? NCHW_VECT_C4 : NCHW_VECT_C32;
  TensorDesc tensor(filter.type, filter.lanes == 1 ? with_rank(NCHW, filter.shape.rank()) : vectorised, filter.shape,
                    filter.strides);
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

// Descriptors joined with their addresses, in a form that a kernel can take by value.
#pragma once

#include <cstdint>

#include "convoy/core/convert.hpp"
#include "convoy/core/problem.hpp"

namespace convoy::detail {

struct Addressing {
  std::int64_t outer, channel, row, column;  ///< Strides in elements.
  int lane_bits;

  [[nodiscard]] CONVOY_HOST_DEVICE std::int64_t channel_offset(std::int64_t c) const {
    return (c >> lane_bits) * channel + (c & ((1 << lane_bits) - 1));
  }

  [[nodiscard]] CONVOY_HOST_DEVICE std::int64_t offset(const Coordinates& at) const {
    return at.n * outer + channel_offset(at.c) + at.h * row + at.w * column;
  }
};

/// The stride of an axis with one element is arbitrary. Here it is 0, so it spoils no test of size or alignment. In 3-D
/// this addresses the first frame.
CONVOY_OUT_OF_LINE inline Addressing addressing_of(const ArrayDesc& desc) {
  const AnyShape extents = strided_extents(desc.shape, desc.lanes);
  const AnyShape& strides = desc.strides;
  int lane_bits = 0;
  while ((1 << lane_bits) < desc.lanes) ++lane_bits;
  return {extents.n() > 1 ? strides.n() : 0, extents.c() > 1 ? strides.c() : 0, extents.h() > 1 ? strides.h() : 0,
          extents.w() > 1 ? strides.w() : 0, lane_bits};
}

/// The bytes from one frame to the next. An empty array's strides are arbitrary, and could overflow.
inline std::int64_t frame_bytes(const ArrayDesc& desc) {
  return desc.shape.d() > 1 && !desc.empty() ? desc.strides.d() * size_of(desc.type) : 0;
}

/// Whether the row and column strides, in bytes, fit in an int.
inline bool has_short_strides(const ArrayDesc& desc) {
  const Addressing at = addressing_of(desc);
  return (at.row | at.column) * size_of(desc.type) <= INT32_MAX;
}

/// `Void` is void or const void.
template <class Void>
struct TensorAccessor {
  Void* data = nullptr;
  Addressing addressing{};
  Quantization quantization;
  DataType type = DataType::fp32;

  TensorAccessor() = default;
  TensorAccessor(const TensorDesc& desc, Void* address)
      : data(address), addressing(addressing_of(desc)), quantization(desc.quantization), type(desc.type) {}

  template <bool MayBeFp8 = true>
  [[nodiscard]] CONVOY_HOST_DEVICE float load(const Coordinates& at) const {
    return load_real<MayBeFp8>(data, addressing.offset(at), type, quantization);
  }

  template <bool MayBeFp8 = true>
  CONVOY_HOST_DEVICE void store(const Coordinates& at, float value) const {
    store_real<MayBeFp8>(data, addressing.offset(at), type, quantization, value);
  }
};

using InputAccessor = TensorAccessor<const void>;
using OutputAccessor = TensorAccessor<void>;

/// A true convolution's filter appears reversed here, so kernels know only cross-correlation.
struct FilterAccessor {
  const void* data;
  Addressing addressing;
  std::int64_t origin = 0;
  const void* zero_points;
  std::int32_t zero_point;
  DataType type;

  FilterAccessor(const Problem& problem, const Arguments& args)
      : data(args.w),
        addressing(addressing_of(problem.w)),
        zero_points(args.filter_zero_points),
        zero_point(problem.w.zero_point),
        type(problem.w.type) {
    if (!problem.conv.flips_filter()) return;
    origin = addressing.offset({0, 0, problem.w.shape.r() - 1, problem.w.shape.s() - 1});
    addressing.row = -addressing.row;
    addressing.column = -addressing.column;
  }

  /// `at` is {k, c, r, s}.
  [[nodiscard]] CONVOY_HOST_DEVICE std::int64_t offset(const Coordinates& at) const {
    return origin + addressing.offset(at);
  }

  [[nodiscard]] CONVOY_HOST_DEVICE std::int32_t zero_point_of(std::int64_t k) const {
    return zero_points != nullptr ? load_byte(zero_points, k, type) : zero_point;
  }
};

/// Where a filter gradient's sums go.
struct GradientAccessor {
  void* dw;
  void* dbias;  ///< Null if there is none.
  FilterAccessor filter;
  float alpha;
  DataType bias_type;
  bool accumulates;

  GradientAccessor(const Problem& problem, const Arguments& args)
      : dw(args.dw),
        dbias(args.dbias),
        filter(problem, args),
        alpha(problem.filter_gradient.alpha),
        bias_type(problem.filter_gradient.bias.value_or(ChannelValuesDesc{}).type),
        accumulates(problem.filter_gradient.accumulates) {}

  /// `at` is {k, c, r, s}.
  CONVOY_HOST_DEVICE void store(const Coordinates& at, float sum) const {
    put(dw, filter.offset(at), filter.type, sum);
  }
  CONVOY_HOST_DEVICE void store_bias(std::int64_t k, float sum) const { put(dbias, k, bias_type, sum); }

 private:
  CONVOY_HOST_DEVICE void put(void* data, std::int64_t index, DataType type, float sum) const {
    store_float(data, index, type, alpha * sum + (accumulates ? load_float(data, index, type) : 0));
  }
};

/// One factor of a product: a float with no scale, or an 8-bit integer less its zero point.
template <class T>
CONVOY_HOST_DEVICE Accumulator<T> load_factor(const void* data, std::int64_t index, [[maybe_unused]] DataType type,
                                              [[maybe_unused]] std::int32_t zero_point) {
  if constexpr (std::is_integral_v<T>) {
    return load_byte(data, index, type) - zero_point;
  } else if constexpr (Traits<T>::kIsFp8) {
    return load_fp8(data, index, type);
  } else {
    return to_float(load_element<T>(data, index));
  }
}

}  // namespace convoy::detail

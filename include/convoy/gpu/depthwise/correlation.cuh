// A depthwise problem as the kernels see it. The forward pass and the data gradient are the same thing along each axis:
//
//     output[o] = sum over t of u[o * down + t * dilation - pad] * weight[t]
//
// where u is the input with up - 1 zeros after each pixel. The data gradient has up = stride and a reversed filter.
#pragma once

#include <algorithm>
#include <cstdint>
#include <type_traits>

#include "convoy/core/accessors.hpp"
#include "convoy/core/counts.hpp"
#include "convoy/core/status.hpp"
#include "convoy/gpu/primitives/divisor.cuh"
#include "convoy/gpu/primitives/vector.cuh"

namespace convoy::detail::CONVOY_GPU::depthwise {

struct Axis {
  int inputs, outputs, taps;
  int down, up, dilation, pad;

  Axis(Pass pass, const ConvAxis& axis, std::int64_t input, std::int64_t output, std::int64_t filter)
      : inputs(static_cast<int>(input)),
        outputs(static_cast<int>(output)),
        taps(static_cast<int>(filter)),
        down(static_cast<int>(axis.stride)),
        up(1),
        dilation(filter > 1 ? static_cast<int>(axis.dilation) : 1),
        pad(static_cast<int>(axis.pad_before)) {
    if (pass != Pass::backward_data) return;
    std::swap(inputs, outputs);
    std::swap(down, up);
    pad = reach() - pad;
  }

  /// From the first tap to the last.
  [[nodiscard]] CONVOY_HOST_DEVICE int reach() const { return (taps - 1) * dilation; }
};

struct Correlation {
  Axis rows, columns;
  int images, groups;
  int fan_in, fan_out;  ///< Input and output channels in a group. One of them is 1, and the other the multiplier.

  explicit Correlation(const Problem& problem) : Correlation(problem.pass, geometry_of(problem)) {}

  [[nodiscard]] CONVOY_HOST_DEVICE int filters() const { return groups * fan_in * fan_out; }
  [[nodiscard]] CONVOY_HOST_DEVICE int taps() const { return rows.taps * columns.taps; }

 private:
  Correlation(Pass pass, const Geometry& g)
      : rows(pass, g.rows, g.h, g.p, g.r),
        columns(pass, g.columns, g.w, g.q, g.s),
        images(static_cast<int>(g.n)),
        groups(static_cast<int>(g.groups)),
        fan_in(pass == Pass::backward_data ? static_cast<int>(g.k / g.groups) : 1),
        fan_out(pass == Pass::backward_data ? 1 : static_cast<int>(g.k / g.groups)) {}
};

inline Status check_fits_family(const Problem& problem) {
  const Geometry g = geometry_of(problem);
  if (g.c != g.groups) return unsupported("a group has ", g.c / g.groups, " input channels, not 1");
  if (problem.x.empty()) return unsupported("x is empty");
  // Offsets are 64-bit, but coordinates are not.
  if (std::max({g.n, g.k, g.rows.padded(g.h), g.columns.padded(g.w)}) > (1 << 28) ||
      std::max({g.rows.stride, g.columns.stride}) > (1 << 8) ||
      std::max({g.rows.window(g.r), g.columns.window(g.s), saturating_mul(g.r, g.s), g.k / g.groups}) > (1 << 14)) {
    return unsupported("an extent is over 2^28, a stride over 2^8, or the filter or the multiplier over 2^14");
  }
  return {};
}

/// Whether every piece of `bytes` that starts at a multiple of its length, along the channels or along a row, is
/// contiguous, aligned and inside the tensor.
inline bool has_pieces(const TensorDesc& tensor, bool along_channels, int bytes) {
  const int size = size_of(tensor.type);
  const int elements = bytes / size;
  if (elements == 1) return true;
  const Addressing at = addressing_of(tensor);
  const auto aligned = [&](auto... counts) { return tensor.alignment >= bytes && ((counts % elements == 0) && ...); };
  if (!along_channels)
    return tensor.lanes == 1 && at.column == 1 && aligned(at.outer, at.channel, at.row, tensor.shape.w());
  if (tensor.lanes > 1) return aligned(at.outer, at.channel, at.row, at.column, tensor.lanes);
  return at.channel == 1 && aligned(at.outer, at.row, at.column, tensor.shape.c());
}

inline bool has_channels_last(const TensorDesc& tensor) { return tensor.layout != NCHW && tensor.shape.c() > 1; }

/// Turns stored inputs into floats. A byte goes into the low bits of 2^23, from which one subtraction takes both that
/// and the zero point. Products of bytes are exact in FP32, and multiply-adds are faster there than in INT32.
template <class T>
struct Decoder {
  std::uint32_t sign_bits = 0;  ///< Flipping them makes signed bytes unsigned.
  std::uint32_t padding = 0;    ///< A word of real zeros, as stored.
  float offset = 0;

  explicit Decoder(const TensorDesc& x) {
    if (!is_integer(x.type)) return;
    const bool is_signed = x.type == DataType::int8;
    sign_bits = is_signed ? 0x80808080U : 0;
    padding = static_cast<std::uint8_t>(x.quantization.zero_point) * 0x01010101U;
    offset = 0x1p23F + static_cast<float>(x.quantization.zero_point + (is_signed ? 128 : 0));
  }

  template <int Count>
  [[nodiscard]] CONVOY_DEVICE float operator()(const Words<Count>& words, int index) const {
    if constexpr (std::is_integral_v<T>) {
      return __uint_as_float(__byte_perm(words[index / 4] ^ sign_bits, 0x4b000000U, 0x7440 + index % 4)) - offset;
    } else {
      return to_float(element_of<T>(words, index));
    }
  }

  [[nodiscard]] CONVOY_DEVICE float operator()(const char* element) const {
    if constexpr (std::is_integral_v<T>) {
      return __uint_as_float(*reinterpret_cast<const std::uint8_t*>(element) ^ (0x4b000000U | (sign_bits & 0x80))) -
             offset;
    } else {
      return to_float(*reinterpret_cast<const T*>(element));
    }
  }
};

/// Reads the caller's filter as it lies, so the family needs no workspace and nothing prepared.
template <class T>
class FilterReader {
 public:
  FilterReader(const Problem& problem, const Arguments& args)
      : w_(problem, args),
        filters_(static_cast<int>(problem.w.shape.k())),
        taps_(problem.w.shape.r() * problem.w.shape.s()),
        columns_(problem.w.shape.s()) {
    if (problem.pass != Pass::backward_data) return;
    w_.origin = w_.offset({0, 0, problem.w.shape.r() - 1, problem.w.shape.s() - 1});
    w_.addressing.row = -w_.addressing.row;
    w_.addressing.column = -w_.addressing.column;
  }

  /// The block calls put(i, r, s, weight) for each tap of filters first + i, with i below `count`. Past the last filter
  /// it repeats that one.
  template <class Put>
  CONVOY_DEVICE void read(int first, int count, int threads, Put put) const {
    constexpr int kInFlight = 5;
    const int total = count * taps_.value();
    for (int start = static_cast<int>(threadIdx.x); start < total; start += kInFlight * threads) {
      Accumulator<T> weights[kInFlight];
      Quotient filter[kInFlight], tap[kInFlight];
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        filter[i] = taps_.divide(min(start + i * threads, total - 1));
        tap[i] = columns_.divide(filter[i].remainder);
        const int k = min(first + filter[i].quotient, filters_ - 1);
        weights[i] = load_factor<T>(w_.data, w_.offset({k, 0, tap[i].quotient, tap[i].remainder}), w_.type,
                                    std::is_integral_v<T> ? w_.zero_point_of(k) : 0);
      }
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        if (start + i * threads < total)
          put(filter[i].quotient, tap[i].quotient, tap[i].remainder, static_cast<float>(weights[i]));
      }
    }
  }

 private:
  FilterAccessor w_;
  int filters_;
  Divisor taps_, columns_;
};

/// The time for a kernel that issues `instructions`, counted for each thread, and moves `bytes`.
inline double seconds_for(const Device& device, double instructions, double bytes) {
  const double issuing = instructions / (0.8 * device.fp32_rate / 2);
  const double moving = bytes / (0.9 * device.bytes_per_second);
  return std::max(issuing, moving) + 0.25 * std::min(issuing, moving);
}

}  // namespace convoy::detail::CONVOY_GPU::depthwise

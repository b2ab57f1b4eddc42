// A depthwise problem as the kernels see it. The forward pass and the data gradient are the same thing along each axis:
//
//     output[o] = sum over t of u[o * down + t * dilation - pad] * weight[t]
//
// where u is the input with up - 1 zeros after each pixel. The data gradient has up = stride and a reversed filter.
#pragma once

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <utility>

#include "convoy/core/accessors.hpp"
#include "convoy/core/counts.hpp"
#include "convoy/core/status.hpp"
#include "convoy/gpu/common/epilogue/line_epilogue.cuh"
#include "convoy/gpu/common/indexing/divisor.cuh"

CONVOY_BEGIN_PER_FILE(gpu::depthwise)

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

  /// The distance from the first tap to the last.
  [[nodiscard]] CONVOY_HOST_DEVICE int reach() const { return (taps - 1) * dilation; }

  /// The most inputs that `count` consecutive outputs need.
  [[nodiscard]] int inputs_under(int count) const {
    return static_cast<int>(std::min<std::int64_t>((std::int64_t{count - 1} * down + reach()) / up + 1, inputs));
  }
};

/// Finds inputs under upsampling, where most positions have none.
struct Upsampling {
  Divisor up;
  int shift = 0;  ///< This many inputs are added to keep dividends positive.

  explicit Upsampling(const Axis& axis) : up(axis.up), shift(std::max(axis.pad, 0)) {}

  /// There is an input if the remainder is 0.
  [[nodiscard]] CONVOY_DEVICE Quotient input_at(int position) const {
    const Quotient q = up.divide(position + shift * up.value());
    return {q.quotient - shift, q.remainder};
  }

  /// The first tap that meets an input if tap 0 lies at `start`, or the number of taps if none does.
  [[nodiscard]] CONVOY_DEVICE int first_tap(const Axis& axis, int start) const {
    int tap = 0;
#pragma unroll 1
    while (axis.up > 1 && tap < axis.taps && input_at(start + tap * axis.dilation).remainder != 0) ++tap;
    return tap;
  }
};

/// The distances from one tap that meets an input to the next, and between those inputs.
struct TapSteps {
  int taps, inputs;

  explicit TapSteps(const Axis& axis)
      : taps(axis.up / std::gcd(axis.up, axis.dilation)), inputs(taps * axis.dilation / axis.up) {}
};

struct Correlation {
  Axis rows, columns, frames;
  int images, groups;
  int fan_in, fan_out;  ///< Input and output channels in a group. One of them is 1, and the other the multiplier.
  bool is_3d;
  bool images_as_rows = false;  ///< The problem is 1-D, and its images have become the rows of a single one.

  explicit Correlation(const Problem& problem)
      : Correlation(problem.pass, geometry_of(problem), spatial_axis(problem, kDepth), problem.x.shape.rank()) {}

  [[nodiscard]] CONVOY_HOST_DEVICE int filters() const { return groups * fan_in * fan_out; }
  [[nodiscard]] CONVOY_HOST_DEVICE int taps() const { return rows.taps * columns.taps; }

  // These describe a tensor of the problem, with its rows counted as they are here.
  [[nodiscard]] int rows_of(const TensorDesc& tensor) const {
    return static_cast<int>(images_as_rows ? tensor.shape.n() : tensor.shape.h());
  }
  [[nodiscard]] Addressing addressing_for(const TensorDesc& tensor) const {
    Addressing at = addressing_of(tensor);
    if (images_as_rows) at.row = at.outer;
    return at;
  }

  // These turn rows, as they are counted here, into the output's own coordinates.
  [[nodiscard]] LineStep step_down(int count) const {
    return images_as_rows ? LineStep{count, 0, 0} : LineStep{0, count, 0};
  }
  template <class Epilogue>
  [[nodiscard]] CONVOY_DEVICE OutputLine line_at(const Epilogue& epilogue, int image, int channel, int row, int column,
                                                 unsigned present) const {
    const int n = images_as_rows ? row : image, h = images_as_rows ? 0 : row;
    return {n, channel, h, column, present, epilogue.address_of(n, channel, h, column)};
  }

 private:
  Correlation(Pass pass, const Geometry& g, const SpatialAxis& depth, int rank)
      : rows(pass, g.rows, g.h, g.p, g.r),
        columns(pass, g.columns, g.w, g.q, g.s),
        frames(pass, depth.conv, depth.inputs, depth.outputs, depth.taps),
        images(static_cast<int>(g.n)),
        groups(static_cast<int>(g.groups)),
        fan_in(pass == Pass::backward_data ? static_cast<int>(g.k / g.groups) : 1),
        fan_out(pass == Pass::backward_data ? 1 : static_cast<int>(g.k / g.groups)),
        is_3d(rank == 3) {
    if (is_3d || rows.inputs != 1 || rows.outputs != 1 || rows.taps != 1 || rows.pad != 0) return;
    rows.inputs = rows.outputs = images;
    images = rows.down = rows.up = 1;
    images_as_rows = true;
  }
};

/// The channels that a kernel has to produce: those of y with its spare lanes, or a filter gradient's filters.
inline int stored_channels_of(const Problem& problem) {
  return static_cast<int>(round_up(problem.y.shape.c(), problem.pass == Pass::backward_filter ? 1 : problem.y.lanes));
}

inline Status check_fits_family(const Problem& problem) {
  const Geometry g = geometry_of(problem);
  if (g.c != g.groups) return unsupported("a group has ", g.c / g.groups, " input channels, not 1");
  if (problem.x.empty()) return unsupported("x is empty");
  // Offsets are 64-bit, but coordinates are not.
  const SpatialAxis depth = spatial_axis(problem, kDepth);
  const std::int64_t rows = saturating_mul(depth.conv.padded(depth.inputs), g.rows.padded(g.h));
  if (std::max({g.n, g.k, rows, g.columns.padded(g.w)}) > (1 << 28) ||
      std::max({depth.conv.stride, g.rows.stride, g.columns.stride}) > (1 << 8) ||
      std::max({depth.conv.window(depth.taps), g.rows.window(g.r), g.columns.window(g.s),
                problem.w.shape.elements() / std::max<std::int64_t>(g.k, 1), g.k / g.groups}) > (1 << 14)) {
    return unsupported("an extent is over 2^28, a stride over 2^8, or the filter or the multiplier over 2^14");
  }
  return {};
}

/// For a kernel that reads neighbouring filters as one run of weights, in pieces of `bytes`.
inline Status check_has_packed_filter(const Problem& problem, int bytes) {
  const AnyShape& shape = problem.w.shape;
  const Addressing w = addressing_of(problem.w);
  if (w.outer == shape.r() * shape.s() && w.row == shape.s() && w.column == 1 && problem.w.alignment >= bytes)
    return {};
  return unsupported("the filter is not packed and aligned to ", bytes, " bytes");
}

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
    if constexpr (Traits<T>::kIsInteger) {
      return __uint_as_float(__byte_perm(words[index / 4] ^ sign_bits, 0x4b000000U, 0x7440 + index % 4)) - offset;
    } else {
      return float_of<T>(words, index);
    }
  }

  [[nodiscard]] CONVOY_DEVICE float operator()(const char* element) const {
    if constexpr (Traits<T>::kIsInteger) {
      return __uint_as_float(*reinterpret_cast<const std::uint8_t*>(element) ^ (0x4b000000U | (sign_bits & 0x80))) -
             offset;
    } else if constexpr (Traits<T>::kIsFp8) {
      return float_of<T>(Words<1>{{*reinterpret_cast<const std::uint8_t*>(element)}}, 0);
    } else {
      return to_float(*reinterpret_cast<const T*>(element));
    }
  }

  /// Writes a real zero, for reads in the padding to land on.
  CONVOY_DEVICE void store_zero(char* to) const { *reinterpret_cast<T*>(to) = element_of<T>(Words<1>{{padding}}, 0); }
};

/// How an integer input is brought to the signed bytes that dp4a and the tensor cores multiply.
struct InputBytes {
  std::uint32_t flip;     ///< Turns UINT8 into INT8 with 128 less.
  std::uint32_t padding;  ///< A word of real zeros, as stored.
  int zero_point;         ///< After the flip.

  explicit InputBytes(const TensorDesc& x)
      : flip(x.type == DataType::uint8 ? 0x80808080U : 0),
        padding(static_cast<std::uint8_t>(x.quantization.zero_point) * 0x01010101U),
        zero_point(x.quantization.zero_point - (flip != 0 ? 128 : 0)) {}
};

/// How many products of this problem's bytes add up exactly in a float whose whole numbers end at `most`.
inline int exact_products(const Problem& problem, int most = 1 << 24) {
  const bool x_is_centred = problem.x.type == DataType::int8 && problem.x.quantization.zero_point == 0;
  const bool w_is_centred = problem.w.type == DataType::int8 && !problem.w.has_zero_point();
  return most / ((x_is_centred ? 128 : 255) * (w_is_centred ? 128 : 255));
}

/// Reads the caller's filter in place, so the family needs no workspace and nothing prepared.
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

  [[nodiscard]] CONVOY_HOST_DEVICE const FilterAccessor& accessor() const { return w_; }

  [[nodiscard]] CONVOY_DEVICE Accumulator<T> weight(int k, int r, int s) const {
    return load_factor<T>(w_.data, w_.offset({k, 0, r, s}), w_.type, Traits<T>::kIsInteger ? w_.zero_point_of(k) : 0);
  }

  /// The block calls put(i, r, s, weight) for each tap of filters first + i, with i below `count`. Past the last filter
  /// it repeats that one.
  template <class Put>
  CONVOY_DEVICE void read(int first, int count, int threads, Put put) const {
    constexpr int kInFlight = 5;
    const int total = count * taps_.value();
    for (int start = thread_index(); start < total; start += kInFlight * threads) {
      Accumulator<T> weights[kInFlight];
      Quotient filter[kInFlight], tap[kInFlight];
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        filter[i] = taps_.divide(min(start + i * threads, total - 1));
        tap[i] = columns_.divide(filter[i].remainder);
        const int k = min(first + filter[i].quotient, filters_ - 1);
        weights[i] = weight(k, tap[i].quotient, tap[i].remainder);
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

/// What short runs of bytes add to the traffic of a tile with these extents.
inline double traffic_factor(const TensorDesc& tensor, int channels, int columns) {
  const std::int64_t together = tensor.lanes > 1 ? tensor.lanes : tensor.shape.c();
  std::int64_t run = columns == tensor.shape.w() ? 1024 : columns;
  if (has_channels_last(tensor))
    run = channels == together ? together * columns : std::min<std::int64_t>(channels, together);
  const auto bytes = static_cast<double>(run * size_of(tensor.type));
  return std::max(1.0, 32 / bytes) + 16 / bytes;
}

/// The time for a kernel that issues `instructions`, counted for each thread, and moves `bytes`.
inline double seconds_for(const Device& device, double instructions, double bytes) {
  constexpr double kShareOfIssueRate = 0.8, kShareOfBandwidth = 0.9, kShareNotOverlapped = 0.25;
  const double issuing = instructions / (kShareOfIssueRate * device.fp32_rate / 2);
  const double moving = bytes / (kShareOfBandwidth * device.bytes_per_second);
  return std::max(issuing, moving) + kShareNotOverlapped * std::min(issuing, moving);
}

CONVOY_END_PER_FILE

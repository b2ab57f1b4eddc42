// The runner's operands, reference and comparison, as work on numbered items that a CPU or a GPU can do.
//
// An operand's value follows from its coordinates, so the reference reads no memory and shares no addressing with the
// library.
#pragma once

#include <algorithm>
#include <cstdint>

#include "convoy/core/convert.hpp"
#include "convoy/core/problem.hpp"

namespace convoy::conformance {

/// Which of the forward convolution's arrays.
enum class Operand : std::uint8_t { x, w, y };

enum class Data : std::uint8_t {
  integers,  ///< From -3 to 3. Every algorithm is exact on them, and one reference serves all types.
  positive,  ///< Reals from 0 to 1, or bytes from 0 to 127. Their sums only grow, so they show drift and wrapping.
  constant,  ///< 0.1, or bytes of 127. Every addition then errs the same way.
};

constexpr const char* to_string(Data data) {
  if (data == Data::integers) return "integers";
  return data == Data::positive ? "positive" : "constant";
}

CONVOY_HOST_DEVICE inline float rounded_to(DataType type, float value) {
  if (type == DataType::fp16) return to_float(to_half(value));
  if (type == DataType::bf16) return to_float(to_bfloat16(value));
  if (type == DataType::e4m3) return to_float(to_e4m3(value));
  if (type == DataType::e5m2) return to_float(to_e5m2(value));
  return type == DataType::fp32 ? value : fminf(fmaxf(rintf(value), -128), 127);
}

struct Values {
  Data data = Data::integers;
  DataType precision = DataType::fp32;  ///< Every value is exact in this type.

  CONVOY_HOST_DEVICE float operator()(Operand operand, const Coordinates& at) const {
    const auto u = [](std::int64_t i) { return static_cast<std::uint64_t>(i); };
    std::uint64_t bits = (u(at.n) * 0x9e3779b97f4a7c15ULL) + (u(at.c) * 0xc2b2ae3d27d4eb4fULL) +
                         (u(at.h) * 0x165667b19e3779f9ULL) + (u(at.w) * 0x27d4eb2f165667c5ULL) +
                         (u(at.d) * 0x94d049bb133111ebULL) +
                         ((static_cast<std::uint64_t>(operand) + 1) * 0x85ebca77c2b2ae63ULL);
    bits = (bits ^ bits >> 32) * 0xd6e8feb86659fd93ULL >> 32;
    if (data == Data::integers) return static_cast<float>(static_cast<int>(bits * 7 >> 32) - 3);
    if (precision == DataType::int8) return data == Data::constant ? 127 : static_cast<float>(bits >> 25);
    return rounded_to(precision, data == Data::constant ? 0.1F : static_cast<float>(bits) * 0x1p-32F);
  }
};

struct Extents {
  std::int64_t n, c, d, h, w;

  explicit Extents(const AnyShape& shape) : n(shape.n()), c(shape.c()), d(shape.d()), h(shape.h()), w(shape.w()) {}

  [[nodiscard]] CONVOY_HOST_DEVICE std::int64_t count() const { return n * c * d * h * w; }
  [[nodiscard]] CONVOY_HOST_DEVICE std::int64_t index(const Coordinates& at) const {
    return (((at.n * c + at.c) * d + at.d) * h + at.h) * w + at.w;
  }
  CONVOY_HOST_DEVICE Coordinates operator[](std::int64_t i) const {
    const std::int64_t row = i / w, frame = row / h, plane = frame / d;
    return {plane / c, plane % c, row % h, i % w, frame % d};
  }

  CONVOY_HOST_DEVICE void step(Coordinates& at) const {
    if (++at.w < w) return;
    at.w = 0;
    if (++at.h < h) return;
    at.h = 0;
    if (++at.d < d) return;
    at.d = 0;
    if (++at.c < c) return;
    at.c = 0;
    ++at.n;
  }
};

/// An array in memory. Its items include the spare lanes.
struct Stored {
  void* data;
  DataType type;
  std::int64_t lanes;
  Extents extents, with_lanes, strides;

  Stored(const ArrayDesc& desc, void* address)
      : data(address),
        type(desc.type),
        lanes(desc.lanes),
        extents(desc.shape),
        with_lanes(desc.shape),
        strides(desc.strides) {
    with_lanes.c = (extents.c + lanes - 1) / lanes * lanes;
  }

  [[nodiscard]] CONVOY_HOST_DEVICE std::int64_t offset(const Coordinates& at) const {
    return at.n * strides.n + at.c / lanes * strides.c + at.c % lanes + at.d * strides.d + at.h * strides.h +
           at.w * strides.w;
  }
};

/// Spare lanes keep their poison.
struct Fill {
  Stored array;
  Operand operand;
  Values values;

  [[nodiscard]] std::int64_t count() const { return array.extents.count(); }

  CONVOY_HOST_DEVICE void operator()(std::int64_t i) const {
    const Coordinates at = array.extents[i];
    detail::store_real(array.data, array.offset(at), array.type, {}, values(operand, at));
  }
};

CONVOY_HOST_DEVICE inline void add_to(double& total, double value) {
#if defined(__CUDA_ARCH__)
  atomicAdd(&total, value);
#else
  total += value;
#endif
}

inline const ArrayDesc& output_of(const Problem& problem) {
  return problem.pass == Pass::backward_filter ? static_cast<const ArrayDesc&>(problem.w) : problem.y;
}

/// An item is a piece of one output's sum, so that a few long sums are shared out too. The sums start as 0.
/// Sums of a few terms are not stored but worked out when they are read, since they may be more than memory holds.
class Reference {
 public:
  static std::size_t bytes_for(const Problem& problem) {
    constexpr std::int64_t kFewTerms = 4;
    if (terms_of(problem).elements() <= kFewTerms) return 0;
    return sizeof(double) * static_cast<std::size_t>(output_of(problem).shape.elements());
  }

  Reference(const Problem& problem, const Values& values, double* sums)
      : values_(values),
        g_(detail::geometry_of(problem)),
        depth_(detail::spatial_axis(problem, kDepth)),
        pass_(problem.pass),
        outputs_(output_of(problem).shape),
        terms_(terms_of(problem)),
        sums_(bytes_for(problem) > 0 ? sums : nullptr) {}

  /// For the bias's gradient, whose sums are those of a filter of one weight over an input of ones.
  static Problem of_bias(const Problem& problem) {
    const Shape3d dy = problem.y.shape;
    return Problem::backward_filter({DataType::fp32, NCDHW, {dy.n(), 1, dy.d(), dy.h(), dy.w()}},
                                    {DataType::fp32, NCDHW, dy}, {DataType::fp32, KCTRS, {dy.c(), 1, 1, 1, 1}});
  }

  [[nodiscard]] Reference with_ones_for_x() const {
    Reference result = *this;
    result.x_is_ones_ = true;
    return result;
  }

  /// What an output sums over: {1, c, t, r, s} of its group, {1, k, t, r, s} of its group, or dy's images and pixels.
  /// Along an axis with fewer windows than taps, a data gradient counts the windows.
  static Shape3d terms_of(const Problem& problem) {
    const detail::Geometry g = detail::geometry_of(problem);
    if (problem.pass == Pass::backward_filter) return {g.n, 1, problem.y.shape.d(), g.p, g.q};
    const detail::SpatialAxis depth = detail::spatial_axis(problem, kDepth);
    if (problem.pass == Pass::forward) return {1, g.c / g.groups, depth.taps, g.r, g.s};
    return {1, g.k / g.groups, std::min(depth.taps, depth.outputs), std::min(g.r, g.p), std::min(g.s, g.q)};
  }

  [[nodiscard]] std::int64_t count() const {
    return sums_ == nullptr ? 0 : outputs_.count() * ((terms_.count() + kPiece - 1) / kPiece);
  }

  CONVOY_HOST_DEVICE void operator()(std::int64_t i) const {
    const std::int64_t output = i % outputs_.count();
    add_to(sums_[output], piece(outputs_[output], i / outputs_.count() * kPiece));
  }

  [[nodiscard]] CONVOY_HOST_DEVICE double sum(const Coordinates& at) const {
    return sums_ == nullptr ? piece(at, 0) : sums_[outputs_.index(at)];
  }

 private:
  static constexpr std::int64_t kPiece = 4096;

  [[nodiscard]] CONVOY_HOST_DEVICE double piece(const Coordinates& at, std::int64_t first) const {
    const std::int64_t end = first + kPiece < terms_.count() ? first + kPiece : terms_.count();
    double total = 0;
    if (pass_ == Pass::backward_filter) {
      Coordinates term = first == 0 ? Coordinates{} : terms_[first];
      for (std::int64_t t = first; t < end; ++t, terms_.step(term))
        total += products(at, {term.n, at.n, term.h, term.w, term.d}, 1);
      return total;
    }
    // The channels come innermost, so that a tap's pixel is worked out once for all of them.
    Extents taps = terms_;
    taps.c = 1;
    Coordinates tap = first == 0 ? Coordinates{} : taps[first / terms_.c];
    for (std::int64_t t = first, c = first == 0 ? 0 : first % terms_.c; t < end;
         t += terms_.c - c, c = 0, taps.step(tap)) {
      const Coordinates term{at.c, c, tap.h, tap.w, tap.d};
      const std::int64_t channels = end - t < terms_.c - c ? end - t : terms_.c - c;
      total += pass_ == Pass::forward ? products(term, at, channels) : transposed_products(at, term, channels);
    }
    return total;
  }

  /// Along one axis, a window that reads an input, and the tap with which it does.
  struct Meeting {
    std::int64_t window, tap;
    bool exists;
  };

  static CONVOY_HOST_DEVICE Meeting meeting(const ConvAxis& axis, std::int64_t windows, std::int64_t taps,
                                            std::int64_t input, std::int64_t term) {
    const std::int64_t position = input + axis.pad_before;
    const std::int64_t window = windows < taps ? term : (position - term * axis.dilation) / axis.stride;
    const std::int64_t tap = windows < taps ? (position - term * axis.stride) / axis.dilation : term;
    return {window, tap,
            window >= 0 && window < windows && tap >= 0 && tap < taps &&
                window * axis.stride + tap * axis.dilation == position};
  }

  /// What one term adds to a data gradient's element, over a run of the group's outputs.
  [[nodiscard]] CONVOY_HOST_DEVICE double transposed_products(const Coordinates& at, const Coordinates& term,
                                                              std::int64_t channels) const {
    const std::int64_t inputs = g_.c / g_.groups;
    const std::int64_t k = at.c / inputs * terms_.c + term.c;
    const Meeting d = meeting(depth_.conv, depth_.outputs, depth_.taps, at.d, term.d);
    const Meeting h = meeting(g_.rows, g_.p, g_.r, at.h, term.h);
    const Meeting w = meeting(g_.columns, g_.q, g_.s, at.w, term.w);
    if (!d.exists || !h.exists || !w.exists) return 0;
    Coordinates window{at.n, k, h.window, w.window, d.window};
    double total = 0;
    for (Coordinates weight{k, at.c % inputs, h.tap, w.tap, d.tap}; channels-- > 0; ++window.c, ++weight.n)
      total += double{values_(Operand::y, window)} * values_(Operand::w, weight);
    return total;
  }

  /// The inputs that a run of weights meets in the window of `output`, times the weights or the output's gradient.
  [[nodiscard]] CONVOY_HOST_DEVICE double products(Coordinates weight, const Coordinates& output,
                                                   std::int64_t channels) const {
    const std::int64_t row = output.h * g_.rows.stride - g_.rows.pad_before + weight.h * g_.rows.dilation;
    const std::int64_t column = output.w * g_.columns.stride - g_.columns.pad_before + weight.w * g_.columns.dilation;
    const std::int64_t frame = output.d * depth_.conv.stride - depth_.conv.pad_before + weight.d * depth_.conv.dilation;
    if (frame < 0 || frame >= depth_.inputs || row < 0 || row >= g_.h || column < 0 || column >= g_.w) return 0;
    const std::int64_t channel =
        g_.groups == 1 ? weight.c : weight.n / (g_.k / g_.groups) * (g_.c / g_.groups) + weight.c;
    double total = 0;
    for (Coordinates input{output.n, channel, row, column, frame}; channels-- > 0; ++input.c, ++weight.c) {
      const double other = pass_ == Pass::forward ? values_(Operand::w, weight) : values_(Operand::y, output);
      total += x_is_ones_ ? other : other * values_(Operand::x, input);
    }
    return total;
  }

  Values values_;
  detail::Geometry g_;
  detail::SpatialAxis depth_;
  Pass pass_;
  Extents outputs_, terms_;
  double* sums_;
  bool x_is_ones_ = false;
};

inline constexpr unsigned char kPoison = 0xff;  ///< NaN to every float type.
inline constexpr std::int64_t kGuardBytes = 256;

/// Bytes with a guard of poison before and after them.
struct Guarded {
  unsigned char* data;
  std::int64_t bytes;

  [[nodiscard]] CONVOY_HOST_DEVICE bool is_intact(std::int64_t i) const {
    return data[-1 - i] == kPoison && data[bytes + i] == kPoison;
  }
};

/// Sets `fault` unless each element is its sum times `alpha`, each spare lane is 0, and the guards stand.
struct Compare {
  Stored array;
  Reference reference;
  float alpha;
  double error;  ///< What is allowed, as a share of the sum. With 0 an element has to be the sum, rounded once.
  Guarded output, workspace;
  unsigned char* fault;

  [[nodiscard]] std::int64_t count() const { return kGuardBytes + array.with_lanes.count(); }

  CONVOY_HOST_DEVICE void operator()(std::int64_t i) const {
    if (i < kGuardBytes ? !output.is_intact(i) || !workspace.is_intact(i) : !is_right(i - kGuardBytes)) *fault = 1;
  }

  /// A sum near 0 is allowed the error of a sum of 1, since the promise is about the norm of all the errors.
  [[nodiscard]] CONVOY_HOST_DEVICE bool is_right(std::int64_t element) const {
    const Coordinates at = array.with_lanes[element];
    const float found = detail::load_real(array.data, array.offset(at), array.type);
    if (at.c >= array.extents.c) return found == 0;
    const double exact = alpha * reference.sum(at);
    if (error == 0) return found == rounded_to(array.type, static_cast<float>(exact));
    return fabs(found - exact) <= error * fmax(exact, 1.0);
  }
};

}  // namespace convoy::conformance

// The built-in activations: their names, their setters and their arithmetic. Every kernel on both processors takes
// them from here, so a new one needs an enumerator, a setter and a case in BoundActivation::apply(), and nothing else.
#pragma once

#include <cmath>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "convoy/core/element.hpp"

namespace convoy {

/// Tuning caches hold these numbers, so a new activation goes last.
enum class Activation : std::uint8_t { identity, clamp, leaky_relu, silu, gelu, hard_swish, sigmoid, functor };

namespace detail {

/// What limits the kernel that runs an activation. A multiprocessor issues 128 instructions a clock but has only 16
/// special-function results, so the two want different formulas.
enum class Limiter : std::uint8_t { instruction_issue, special_functions };

/// NaN survives these two, as it would not fmin and fmax.
CONVOY_HOST_DEVICE inline float max_keeping_nan(float value, float lower) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(value) : "f"(lower));
  return value;
#else
  return value < lower ? lower : value;
#endif
}

CONVOY_HOST_DEVICE inline float clamp_keeping_nan(float value, float lower, float upper) {
  value = max_keeping_nan(value, lower);
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(value) : "f"(upper));
  return value;
#else
  return value > upper ? upper : value;
#endif
}

/// The smooth activations, as accurate as an output of type Out can show: within one unit in the last place for 16
/// bits, over the whole negative tail, and within a few for FP32. Each is x times a gate that rises from 0 to 1.
template <class Out>
struct Gates {
  /// 1 / (1 + e^-x).
  template <Limiter L>
  static CONVOY_HOST_DEVICE float logistic(float x) {
    if constexpr (!kHasFp32Range && L == Limiter::instruction_issue) return reciprocal(1 + exp2(x * -kLog2e));
    const float e = exp2(fabsf(x) * -kLog2e);
    if constexpr (kIsFp32 || L == Limiter::instruction_issue) return (x < 0 ? e : 1) * reciprocal(1 + e);
    // e / (1 + e) is (e + v) / (2 + v), and v is at most 1/4, so a parabola gives that reciprocal to 5e-5.
    const float v = e - e * e;
    return fabsf(step(x) - (e + v) * polynomial(v, 0.499974491F, -0.248150600F, 0.104484441F));
  }

  /// The normal distribution function. Its tail's logarithm is smooth, and the polynomials are minimax fits to that.
  /// Each falls for ever, so none needs a clamp.
  static CONVOY_HOST_DEVICE float normal(float x) {
    const float t = fabsf(x);
    float log2_tail = 0;
    if constexpr (kIsFp32) {
      log2_tail = polynomial(t, -1.0F, -1.15110793F, -0.459180164F, -0.0525846826F, 0.0071791852F, -1.98474902e-4F,
                             -1.84574417e-4F, 5.05934218e-5F, -7.16830763e-6F, 6.2392299e-7F, -3.33900921e-8F,
                             1.00916897e-9F, -1.31952553e-11F);
    } else if constexpr (kHasFp32Range) {
      log2_tail = polynomial(t, -1.0F, -1.14465863F, -0.472060798F, -0.0445122501F, 0.00543327172F, -4.11898972e-4F,
                             1.72640422e-5F, -3.03812555e-7F);
    } else {
      log2_tail = polynomial(t, -1.0F, -1.14994548F, -0.462866387F, -0.0490348251F, 0.00604268756F, -3.41222382e-4F);
    }
    return fabsf(step(x) - exp2(log2_tail));
  }

 private:
  static constexpr bool kIsFp32 = Traits<Out>::kIsFp32;
  static constexpr bool kHasFp32Range = kIsFp32 || Traits<Out>::kType == DataType::bf16;
  static constexpr float kLog2e = 1.44269504F;

  static CONVOY_HOST_DEVICE float step(float x) { return x >= 0 ? 1.0F : 0.0F; }

  /// The coefficients rise in degree.
  template <class... Higher>
  static CONVOY_HOST_DEVICE float polynomial([[maybe_unused]] float x, float constant, Higher... higher) {
    if constexpr (sizeof...(Higher) == 0) {
      return constant;
    } else {
      return polynomial(x, higher...) * x + constant;
    }
  }

  /// The instruction flushes a subnormal result, so an output that could show one takes the square of its root.
  static CONVOY_HOST_DEVICE float exp2(float x) {
    if constexpr (kHasFp32Range) x *= 0.5F;
#if defined(__CUDA_ARCH__)
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
#else
    x = exp2f(x);
#endif
    return kHasFp32Range ? x * x : x;
  }

  static CONVOY_HOST_DEVICE float reciprocal(float x) {
#if defined(__CUDA_ARCH__)
    asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
#else
    return 1 / x;
#endif
  }
};

/// The least step of a quantised output that coarse_silu() serves. Its error is then at most an eighth of a step.
inline constexpr float kLeastCoarseStep = 0x1p-5F;

/// SiLU in half the instructions. The hardware's tanh has a relative error of 2^-11, which leaves the negative tail
/// only an absolute accuracy: enough for a quantised output, and not for a floating-point one.
CONVOY_HOST_DEVICE inline float coarse_silu(float x) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 750
  const float half = max_keeping_nan(x, -16) * 0.5F;
  float tangent = 0;
  asm("tanh.approx.f32 %0, %1;" : "=f"(tangent) : "f"(half));
  return fmaf(half, tangent, half);
#else
  return x * Gates<std::int8_t>::logistic<Limiter::instruction_issue>(x);
#endif
}

/// Replaces each value by change(value, index).
template <int Count, class Change>
CONVOY_INLINE void change_each(float (&values)[Count], Change change) {
#if defined(__CUDA_ARCH__)
#pragma unroll
#endif
  for (int i = 0; i < Count; ++i) values[i] = change(values[i], i);
}

/// A built-in activation with its parameters.
struct BoundActivation {
  Activation kind = Activation::identity;
  float negative_slope = 1;
  float lower = -std::numeric_limits<float>::infinity();
  float upper = std::numeric_limits<float>::infinity();

  /// Whether its arithmetic is exact, and so serves an output of any type.
  [[nodiscard]] bool is_piecewise_linear() const { return kind <= Activation::leaky_relu; }
  [[nodiscard]] bool is_relu() const { return kind == Activation::clamp && lower == 0 && std::isinf(upper); }

  /// It branches once for all the values. Out is the output's type, and float serves any. An output
  /// `is_coarse` if the values go straight to bytes with steps of at least kLeastCoarseStep.
  template <class Out = float, Limiter L = Limiter::instruction_issue, int Count>
  CONVOY_INLINE void apply(float (&values)[Count], bool is_coarse = false) const {
    if (kind == Activation::identity) return;
    if (kind == Activation::clamp) {
      return change_each(values, [&](float x, int) { return clamp_keeping_nan(x, lower, upper); });
    }
    switch (kind) {
      case Activation::leaky_relu:  // Without predicates, of which a warp has too few to hide their latency.
        if (negative_slope > 1) return change_each(values, [&](float x, int) { return fminf(x, x * negative_slope); });
        return change_each(values, [&](float x, int) { return fmaxf(x, x * negative_slope); });
      case Activation::silu:
        if (Traits<Out>::kIsInteger && is_coarse)
          return change_each(values, [](float x, int) { return coarse_silu(x); });
        return change_in_batches(values, [](float x) { return x * Gates<Out>::template logistic<L>(x); });
      case Activation::gelu: return change_in_batches(values, [](float x) { return x * Gates<Out>::normal(x); });
      case Activation::hard_swish: return change_each(values, [](float x, int) { return x * unit((x + 3) * kSixth); });
      case Activation::sigmoid:
        return change_in_batches(values,
                                 [](float x) { return Gates<Out>::template logistic<Limiter::instruction_issue>(x); });
      default: return;
    }
  }

 private:
  static constexpr float kSixth = 1 / 6.0F;

  /// Left to itself, ptxas starts on all the values at once, runs out of registers, and then finishes them one by one
  /// with every latency exposed. It moves nothing across a performance event, which has no other effect.
  template <int Count, class Change>
  static CONVOY_INLINE void change_in_batches(float (&values)[Count], Change change) {
    change_each(values, [&](float x, [[maybe_unused]] int i) {
#if defined(__CUDA_ARCH__)
      constexpr int kAtOnce = 24;
      if constexpr (Count >= 2 * kAtOnce) {
        if (i > 0 && i % kAtOnce == 0) asm volatile("pmevent 0;");
        asm volatile("" : "+f"(x));
        x = change(x);
        asm volatile("" : "+f"(x));
        return x;
      } else {
        return change(x);
      }
#else
      return change(x);
#endif
    });
  }

  /// Clamps to [0, 1], which costs a GPU no instruction of its own.
  static CONVOY_HOST_DEVICE float unit(float x) {
#if defined(__CUDA_ARCH__)
    return __saturatef(x);
#else
    return clamp_keeping_nan(x, 0, 1);
#endif
  }
};

/// The setters that an Epilogue inherits. Each returns Built::activated(BoundActivation).
template <class Built>
class ActivationSetters {
 public:
  [[nodiscard]] auto relu() const { return clamp(0, std::numeric_limits<float>::infinity()); }
  [[nodiscard]] auto clamp(float lower, float upper) const { return set({Activation::clamp, 1, lower, upper}); }

  /// A slope of 0 is ReLU, because a product would turn -infinity into NaN.
  [[nodiscard]] auto leaky_relu(float negative_slope) const {
    return negative_slope == 0 ? relu() : set({Activation::leaky_relu, negative_slope});
  }

  [[nodiscard]] auto silu() const { return set({Activation::silu}); }
  /// The form with the normal distribution, not the one with tanh.
  [[nodiscard]] auto gelu() const { return set({Activation::gelu}); }
  [[nodiscard]] auto hard_swish() const { return set({Activation::hard_swish}); }
  [[nodiscard]] auto sigmoid() const { return set({Activation::sigmoid}); }

 private:
  friend Built;
  ActivationSetters() = default;

  [[nodiscard]] auto set(const BoundActivation& activation) const {
    return static_cast<const Built&>(*this).activated(activation);
  }
};

}  // namespace detail
}  // namespace convoy

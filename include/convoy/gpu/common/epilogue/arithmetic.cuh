// The epilogue's arithmetic over a thread's registers, for every tuned kernel:
//
//     value = act(multiplier * accumulator + bias + z_before) + z_after + beta * y, then divided by y's scale
//
// A kernel brings a store policy, which says where the values lie, and afterwards packs and stores them (pack.cuh).
// Each choice is one branch for all the values, because a branch costs as much as dozens of conversions.
#pragma once

#include <cstdint>
#include <type_traits>

#include "convoy/core/bound_epilogue.hpp"
#include "convoy/gpu/common/epilogue/pack.cuh"
#include "convoy/gpu/common/epilogue/quantizer.cuh"

CONVOY_BEGIN_PER_FILE(gpu)

/// A tensor that the epilogue adds, times a weight.
struct Addend {
  float weight = 0;  ///< 0 if there is none.
  InputAccessor z;
};

/// The addends, in the order in which they are added.
inline constexpr int kResidualBefore = 0;
inline constexpr int kResidualAfter = 1;
inline constexpr int kOldOutput = 2;
inline constexpr int kAddends = 3;

/// Null if the problem has no such addend.
inline const TensorDesc* addend_of(const Problem& problem, int index) {
  const EpilogueDesc& e = problem.epilogue;
  if (index == kOldOutput) return e.beta != 0 ? &problem.y : nullptr;
  const std::optional<TensorDesc>& z = index == kResidualBefore ? e.residual_before : e.residual_after;
  return z ? &*z : nullptr;
}

inline const void* addend_data(const Arguments& args, int index) {
  if (index == kOldOutput) return args.y;
  return index == kResidualBefore ? args.residual_before : args.residual_after;
}

/// The base of a store policy. With i an index into the thread's values, a policy has:
///   multiplier(i), bias(i)        those of the value's channel
///   add(values, addend, index)    values[i] += addend.weight * addend.z there, for one of the kAddends
///   exists(i), coordinates(i)     for a user's functor, which sees only real outputs
///   is_spare_lane(i)              whether the value lies past the last channel of VECT_C
/// and it overrides whichever of these it can, to leave out code.
struct StorePolicy {
  static constexpr bool kMayAdd = true;
  static constexpr bool kMayHaveSpareLanes = true;
  static constexpr bool kMayStoreExactSums = true;
  static constexpr bool kScalesAlways = false;  ///< Multiplying by 1 costs less than the branch round it.
  static constexpr bool kHasSmallAdd = false;   ///< A second copy of add() costs less than the loop that saves it.
  static constexpr Limiter kLimiter = Limiter::instruction_issue;
};

template <class Out>
inline constexpr bool kHasFp8Operands = is_one_of<Out, AnyFloat, E4M3, E5M2>;

class EpilogueArithmetic : public BoundEpilogue {
 public:
  /// If the kernel `can_rectify`, and ReLU comes last, it is left to PackRectified, where it is free.
  EpilogueArithmetic(const Problem& problem, const Arguments& args, bool can_rectify = false)
      : BoundEpilogue(problem, args), quantizer_(problem.y, stores_exact_sum) {
    for (int i = 0; i < kAddends; ++i) {
      const TensorDesc* const z = addend_of(problem, i);
      if (z == nullptr) continue;
      addends_[i] = {i == kOldOutput ? beta : 1, {*z, addend_data(args, i)}};
      addend_bits_ |= 1 << i;
    }
    rectifies_ = can_rectify && activation.is_relu() && addend_bits_ >> kResidualAfter == 0;
    if (rectifies_) activation = {};
    is_coarse_ = problem.y.quantization.scale >= kLeastCoarseStep && addend_bits_ >> kResidualAfter == 0;
    is_affine_ = alpha != 1 || scale != nullptr || bias != nullptr;
    is_only_affine_ = activation.kind == Activation::identity && addend_bits_ == 0;
  }

  [[nodiscard]] CONVOY_HOST_DEVICE bool is_affine() const { return is_affine_; }
  [[nodiscard]] CONVOY_HOST_DEVICE bool is_only_affine() const { return is_only_affine_; }

  /// Whether scale_and_shift() and the plain packer of `type` are all that this epilogue needs.
  [[nodiscard]] bool only_rounds_to(DataType type) const {
    return is_only_affine_ && stored_channels == channels && y.type == type && y.quantization.is_none() &&
           input_scale == nullptr && amax == nullptr;
  }

  [[nodiscard]] CONVOY_HOST_DEVICE bool has_addends() const { return addend_bits_ != 0; }
  [[nodiscard]] CONVOY_HOST_DEVICE bool rectifies() const { return rectifies_; }
  [[nodiscard]] CONVOY_HOST_DEVICE const Addend& addend(int index) const { return addends_[index]; }

  /// Leaves values that the packer for y's type only has to round; an INT32 output's are their bits already.
  ///
  /// Out is y's type, with int8_t for UINT8 too, or else AnyOutputOf<T>. A kernel may also pass its operands' type for
  /// any floating-point output and for exact INT32 sums, as long as the activation is piecewise linear.
  template <class Out, class Acc, int Count, class Policy, class Functor>
  CONVOY_DEVICE void apply(const Acc* accumulators, float (&values)[Count], const Policy& policy,
                           const Functor& functor) const {
    if constexpr (std::is_integral_v<Acc> && Policy::kMayStoreExactSums) {
      if (stores_exact_sum) {
        change_each(values, [&](float, int i) { return __int_as_float(accumulators[i]); });
        return zero_spare_lanes(values, policy);
      }
    }
    change_each(values, [&](float, int i) { return static_cast<float>(accumulators[i]); });
    if constexpr (kHasFp8Operands<Out>) {
      if (input_scale != nullptr)
        change_each(values, [scale = *input_scale](float value, int) { return value * scale; });
    }
    if (Policy::kScalesAlways || is_affine_) scale_and_shift(values, policy);
    if (!is_only_affine_) add_and_activate<Out>(values, policy, functor);
    zero_spare_lanes(values, policy);
    if constexpr (kHasFp8Operands<Out>) {
      if (amax != nullptr) raise_amax(values, policy);
      divide_for_fp8(values, y.quantization.whole_scale());
    } else if constexpr (std::is_same_v<Out, AnyOutput>) {
      quantizer_.for_any_type(values, y.quantization);
    } else if constexpr (Traits<Out>::kIsInteger) {
      quantizer_.for_bytes(values);
    }
  }

  /// The first step of apply(), for a kernel that knows that there is no other.
  template <int Count, class Policy>
  static CONVOY_DEVICE void scale_and_shift(float (&values)[Count], const Policy& policy) {
    change_each(values, [&](float value, int i) { return fmaf(value, policy.multiplier(i), policy.bias(i)); });
  }

 private:
  template <int Count, class Policy>
  CONVOY_DEVICE void raise_amax(const float (&values)[Count], const Policy& policy) const {
    std::uint32_t largest = 0;
#pragma unroll
    for (int i = 0; i < Count; ++i) largest = max(largest, policy.exists(i) ? magnitude_bits(values[i]) : 0);
    raise_to(amax, largest);
  }

  template <class Out, int Count, class Policy, class Functor>
  CONVOY_DEVICE void add_and_activate(float (&values)[Count], const Policy& policy, const Functor& functor) const {
    if constexpr (Policy::kHasSmallAdd) {
      if ((addend_bits_ & 1) != 0) policy.add(values, addends_[kResidualBefore], kResidualBefore);
      activate<Out>(values, policy, functor);
#pragma unroll 1
      for (int index = kResidualAfter; addend_bits_ >> index != 0; ++index) {
        if ((addend_bits_ >> index & 1) != 0) policy.add(values, addends_[index], index);
      }
    } else if constexpr (Policy::kMayAdd) {
      // The loop stays rolled, so that a kernel holds one copy of add().
#pragma unroll 1
      for (int index = 0;;) {
        if ((addend_bits_ >> index & 1) != 0) policy.add(values, addends_[index], index);
        if (index == kResidualBefore) activate<Out>(values, policy, functor);
        if (addend_bits_ >> ++index == 0) return;
      }
    } else {
      activate<Out>(values, policy, functor);
    }
  }

  /// A kernel that is compiled for a user's functor needs none of the built-in activations.
  template <class Out, int Count, class Policy, class Functor>
  CONVOY_DEVICE void activate(float (&values)[Count], [[maybe_unused]] const Policy& policy,
                              [[maybe_unused]] const Functor& functor) const {
    if constexpr (std::is_same_v<Functor, NoFunctor>) {
      activation.apply<std::conditional_t<std::is_same_v<Out, AnyOutput> || kHasFp8Operands<Out>, float, Out>,
                       Policy::kLimiter>(values, is_coarse_);
    } else {
      change_each(values, [&](float x, int i) { return policy.exists(i) ? functor(x, policy.coordinates(i)) : x; });
    }
  }

  template <int Count, class Policy>
  CONVOY_DEVICE void zero_spare_lanes([[maybe_unused]] float (&values)[Count],
                                      [[maybe_unused]] const Policy& policy) const {
    if constexpr (Policy::kMayHaveSpareLanes) {
      if (stored_channels == channels) return;
      change_each(values, [&](float value, int i) { return policy.is_spare_lane(i) ? 0 : value; });
    }
  }

  bool is_affine_, is_only_affine_, rectifies_, is_coarse_;
  int addend_bits_ = 0;
  Quantizer quantizer_;
  Addend addends_[kAddends];
};

/// Calls use(packer) for an output of operands T.
template <class T, class Out = QuickOutputOf<T>, class Use>
CONVOY_DEVICE void with_own_packer(const EpilogueArithmetic& epilogue, Use use) {
  if constexpr (Traits<T>::kIs16Bit) {
    if (epilogue.rectifies()) return use(PackRectified<T>{});
  }
  with_packer<Out>(epilogue.y.type, epilogue.y.quantization.zero_point, use);
}

/// Whether with_own_packer() can apply ReLU for this problem.
inline bool can_rectify(const Problem& problem) {
  return problem.y.type == problem.x.type && (problem.y.type == DataType::fp16 || problem.y.type == DataType::bf16);
}

CONVOY_END_PER_FILE

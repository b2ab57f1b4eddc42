// The epilogue's arithmetic for one element: the definition that every faster form must agree with.
#pragma once

#include <atomic>
#include <cstdint>
#include <optional>
#include <type_traits>

#include "convoy/core/accessors.hpp"

namespace convoy::detail {

/// The user's activation, which a kernel takes beside the epilogue.
template <class Functor>
const Functor& functor_of(const Problem& problem) {
  if constexpr (std::is_same_v<Functor, NoFunctor>) {
    static constexpr NoFunctor kNone;
    return kNone;
  } else {
    return *static_cast<const Functor*>(problem.epilogue.functor.get());
  }
}

/// The bits of a magnitude, which as integers are in the magnitudes' order, with NaN on top.
CONVOY_HOST_DEVICE inline std::uint32_t magnitude_bits(float value) {
  return bit_cast<std::uint32_t>(value) & 0x7fffffffU;
}

/// Any number of threads may call it at once. Few of them find anything to write.
CONVOY_HOST_DEVICE inline void raise_to(float* largest, std::uint32_t bits) {
#if defined(__CUDA_ARCH__)
  auto* const word = reinterpret_cast<std::uint32_t*>(largest);
  if (bits > *static_cast<volatile std::uint32_t*>(word)) atomicMax(word, bits);
#else
  auto& shared = *reinterpret_cast<std::atomic<float>*>(largest);
  float seen = shared.load();
  while (bits > magnitude_bits(seen) && !shared.compare_exchange_weak(seen, bit_cast<float>(bits))) {
  }
#endif
}

/// An epilogue with its addresses and its output. What every launch reads lies together at the end, since a GPU kernel
/// waits about 90 clocks for each 64 bytes of its parameters that it touches.
struct BoundEpilogue {
  InputAccessor residual_before, residual_after;
  const float* input_scale;  ///< These two are null unless the operands are FP8.
  float* amax;
  OutputAccessor y;
  const void* scale;
  const void* bias;
  std::int64_t channels;         ///< Real ones.
  std::int64_t stored_channels;  ///< With the spare lanes of VECT_C, which are written as real zero.
  float alpha;                   ///< With the input's scale folded in.
  float beta;
  BoundActivation activation;
  DataType scale_type, bias_type;
  bool stores_exact_sum;  ///< INT32 output with no epilogue, which a float would round.

  BoundEpilogue(const Problem& problem, const Arguments& args)
      : residual_before(accessor(problem.epilogue.residual_before, args.residual_before)),
        residual_after(accessor(problem.epilogue.residual_after, args.residual_after)),
        input_scale(convolved_quantization(problem).scale_data),
        amax(args.amax),
        y(problem.y, args.y),
        scale(args.scale),
        bias(args.bias),
        channels(problem.y.shape.c()),
        stored_channels(round_up(channels, problem.y.lanes)),
        alpha(problem.epilogue.alpha * convolved_quantization(problem).scale),
        beta(problem.epilogue.beta),
        activation(problem.epilogue.bound_activation()),
        scale_type(problem.epilogue.scale.value_or(ChannelValuesDesc{}).type),
        bias_type(problem.epilogue.bias.value_or(ChannelValuesDesc{}).type),
        stores_exact_sum(problem.y.type == DataType::int32 && has_no_epilogue(problem)) {}

  [[nodiscard]] CONVOY_HOST_DEVICE float multiplier_of(std::int64_t k) const {
    return scale != nullptr ? alpha * load_float(scale, k, scale_type) : alpha;
  }

  [[nodiscard]] CONVOY_HOST_DEVICE float bias_of(std::int64_t k) const {
    return bias != nullptr ? load_float(bias, k, bias_type) : 0;
  }

  /// Runs the whole epilogue on one sum, of 32 or 64 bits, and stores it. `at.c` may be a spare lane.
#if defined(__NVCC__)
#pragma nv_exec_check_disable  // The functor may be host code only, or device code only.
#endif
  template <bool HasFp8Operands = false, class Sum, class Functor>
  CONVOY_HOST_DEVICE void finish(Sum sum, const Coordinates& at, const Functor& functor) const {
    if (at.c >= channels) return y.store<HasFp8Operands>(at, 0);
    if constexpr (std::is_integral_v<Sum>) {
      if (stores_exact_sum) return store_element(y.data, y.addressing.offset(at), saturate_to_int32(sum));
    }
    float value[1] = {static_cast<float>(sum)};
    if (HasFp8Operands && input_scale != nullptr) value[0] *= *input_scale;
    value[0] = value[0] * multiplier_of(at.c) + bias_of(at.c);
    if (residual_before.data != nullptr) value[0] += residual_before.load<HasFp8Operands>(at);
    activation.apply(value);
    float result = functor(value[0], at);
    if (residual_after.data != nullptr) result += residual_after.load<HasFp8Operands>(at);
    if (beta != 0) result += beta * y.load<HasFp8Operands>(at);
    if (HasFp8Operands && amax != nullptr) raise_to(amax, magnitude_bits(result));
    y.store<HasFp8Operands>(at, result);
  }

 private:
  static InputAccessor accessor(const std::optional<TensorDesc>& desc, const void* data) {
    return desc ? InputAccessor(*desc, data) : InputAccessor();
  }
};

}  // namespace convoy::detail

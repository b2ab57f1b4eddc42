// The units that a warp can multiply on: what allows each, how fast it is, and the chain of additions that it makes.
#pragma once

#include <cstdint>
#include <type_traits>

#include "convoy/gpu/common/epilogue/pack.cuh"
#include "convoy/gpu/common/operands/compensated_mma.cuh"

CONVOY_BEGIN_PER_FILE(gpu)

/// FP32 operands are rounded to TF32, unless the products are Compensated. The kernel widens FP8 to FP16.
template <class T, bool Compensated = false>
struct OnTensorCores {
  using Element = T;
  static constexpr const char* kName = Compensated ? "3xtf32" : "mma";
  static constexpr Unit kUnit = Unit::tensor_cores;
  static constexpr bool kIsCompensated = Compensated;
  static constexpr bool kRoundsToTf32 = Traits<T>::kIsFp32 && !Compensated;
  static constexpr int kMmasEach = Compensated ? 3 : 1;

  /// A word of ones. Multiplying by them sums the other operand, which is how a bias's gradient is made.
  static constexpr std::uint32_t kOnes =
      std::is_same_v<T, Half> ? 0x3c003c00U : 0x3f800000U | (Traits<T>::kIs16Bit ? 0x3f80U : 0);

  static Status check(const Request& request) { return check_tensor_cores<Widened<T>, Compensated>(request); }

  /// The clocks in which a multiprocessor makes so many multiply-adds, at best.
  static double clocks(const Device& device, double products) {
    const double rate = mma_rate(device, device.tensor_rate(Traits<Widened<T>>::kType));
    return 2 * kMmasEach * products * device.multiprocessors * device.clock_hz / rate;
  }

  static Accumulation accumulation(std::int64_t products) {
    const Accumulation plain = Accumulation::on_tensor_cores(products, Traits<Widened<T>>::kType);
    return Compensated ? Accumulation{products, kMmasEach, plain.mmas} : plain;
  }

  /// Fragments pass through here on their way to multiply(), because a tensor core would truncate.
  template <int Count>
  static CONVOY_DEVICE Words<Count> rounded(Words<Count> words) {
    if constexpr (kRoundsToTf32) {
#pragma unroll
      for (std::uint32_t& word : words.word) word = round_to_tf32(word);
    }
    return words;
  }

  /// As mma().
  template <class... Accumulators>
  static CONVOY_DEVICE void multiply(const Words<4>& a, const Words<2>& b, Accumulators&... accumulators) {
    multiply_fragments<Widened<T>, Compensated>(a, b, accumulators...);
  }
};

/// FP32 multiply-adds, for any floating-point T.
template <class T>
struct OnOrdinaryCores {
  using Element = T;
  static constexpr const char* kName = "fma";
  static constexpr Unit kUnit = Unit::ordinary_cores;
  static constexpr bool kIsCompensated = false;
  static constexpr bool kRoundsToTf32 = false;
  static constexpr int kMmasEach = 1;

  static Status check(const Request& /*request*/) { return {}; }

  static double clocks(const Device& device, double products) {
    return 2 * products * device.multiprocessors * device.clock_hz / device.fp32_rate;
  }

  static Accumulation accumulation(std::int64_t products) { return Accumulation::on_ordinary_cores(products); }
};

/// One of three constants of a cost model, by what a kernel multiplies on.
template <class Multiplier>
constexpr double by_multiplier(double plain, double compensated, double ordinary) {
  if (Multiplier::kUnit == Unit::ordinary_cores) return ordinary;
  return Multiplier::kIsCompensated ? compensated : plain;
}

CONVOY_END_PER_FILE

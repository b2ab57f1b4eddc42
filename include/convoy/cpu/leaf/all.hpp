// The routines for Products::plain. Like every file here it has no guard: each vector layer includes it in its
// namespace.

#include "convoy/cpu/leaf/elements.hpp"
// These build on it.
#include "convoy/cpu/leaf/copy.hpp"
#include "convoy/cpu/leaf/epilogue.hpp"
#include "convoy/cpu/leaf/tile.hpp"
// And these on those.
#include "convoy/cpu/leaf/pack.hpp"
#include "convoy/cpu/leaf/slide.hpp"

struct Fp32Arithmetic {
  static constexpr int kParts = 1;  ///< Vectors of floats that one of sums widens to.

  CONVOY_CPU_INLINE static Floats accumulate(Floats x, Floats w, Floats sum) { return multiply_add(x, w, sum); }

  CONVOY_CPU_INLINE static Floats widen(Floats sum, int /*part*/) { return sum; }
};

struct IntegerArithmetic {
  static constexpr int kParts = 1;
  static constexpr int kPerWord = traits_of(kSet).integers_per_word;

  CONVOY_CPU_INLINE static Floats accumulate(Floats x, Floats w, Floats sum) {
    return multiply_add_integers(x, w, sum);
  }

  CONVOY_CPU_INLINE static Words widen(Floats sum, int /*part*/) {
    return kPerWord == 1 ? to_integers(sum) : bits_of(sum);
  }
};

/// No lane adds more than kShortRun products before they move to FP64.
template <class T>
CONVOY_CPU_TARGET double dot(const Factor& first, const Factor& second, std::int64_t count) {
  constexpr int kChains = 4;  // Independent ones hide the latency of an addition.
  const T* const a = static_cast<const T*>(first.data);
  const T* const b = static_cast<const T*>(second.data);
  double total = 0;
  std::int64_t i = 0;
  while (i + kLanes <= count) {
    const std::int64_t end = std::min(count, i + (kShortRun * kLanes));
    Floats sums[kChains] = {};
    while (i + (kChains * kLanes) <= end) {
      CONVOY_CPU_UNROLL
      for (int chain = 0; chain < kChains; ++chain, i += kLanes) {
        sums[chain] = multiply_add(load_values(a + i, first.format), load_values(b + i, second.format), sums[chain]);
      }
    }
    Floats sum = (sums[0] + sums[1]) + (sums[2] + sums[3]);
    for (; i + kLanes <= end; i += kLanes) {
      sum = multiply_add(load_values(a + i, first.format), load_values(b + i, second.format), sum);
    }
    float lanes[kLanes];
    store(lanes, sum);
    for (const float lane : lanes) total += lane;
  }
  for (; i < count; ++i) total += double{load_value(a + i, first.format)} * load_value(b + i, second.format);
  return total;
}

template <bool IntegerSums>
Routines epilogue_routines() {
  Routines result{};
  result.affine = apply_affine<IntegerSums>;
  result.activate = activate_sums;
  result.add = add_tensor<float, Half, BFloat16, std::uint8_t>;
  result.round = round_sums;
  result.store = store_tensor<float, Half, BFloat16, std::uint8_t>;
  return result;
}

template <class T, bool Gradient>
Routines plain_routines() {
  Routines result = epilogue_routines<std::is_integral_v<T>>();
  if constexpr (std::is_integral_v<T>) {
    result.tiles = &kTileRoutines<IntegerArithmetic>;
    result.slide = slide<IntegerArithmetic, float, float, false>;
    result.to_lanes = result.to_broadcast = pack_bytes<IntegerArithmetic::kPerWord>;
    result.dot = dot<std::uint8_t>;
    result.requantize = requantize;
  } else {
    result.tiles = &kTileRoutines<Fp32Arithmetic>;
    result.slide = slide<Fp32Arithmetic, float, float, Gradient>;
    result.slide_in_place = slide<Fp32Arithmetic, T, std::conditional_t<Gradient, T, float>, Gradient>;
    result.to_lanes = result.to_broadcast = copy_in<float, T>;
    result.dot = dot<T>;
  }
  return result;
}

// The routines that sum in FP32. Like every file here it has no guard: each vector layer includes it in its namespace.

#include "convoy/cpu/leaf/elements.hpp"
// These build on it.
#include "convoy/cpu/leaf/copy.hpp"
#include "convoy/cpu/leaf/epilogue.hpp"
#include "convoy/cpu/leaf/tile.hpp"

struct Fp32Arithmetic {
  static constexpr int kParts = 1;  ///< Vectors of floats that one of sums widens to.

  CONVOY_CPU_INLINE static Floats accumulate(Floats a, Floats b, Floats sum) { return multiply_add(a, b, sum); }

  CONVOY_CPU_INLINE static Floats widen(Floats sum, int /*part*/) { return sum; }
};

template <class T>
CONVOY_CPU_TARGET float dot(const void* first, const void* second, std::int64_t count) {
  constexpr int kChains = 4;  // Independent ones hide the latency of an addition.
  const T* const a = static_cast<const T*>(first);
  const T* const b = static_cast<const T*>(second);
  Floats sums[kChains] = {};
  std::int64_t i = 0;
  while (i + (kChains * kLanes) <= count) {
    CONVOY_CPU_UNROLL
    for (int chain = 0; chain < kChains; ++chain, i += kLanes) {
      sums[chain] = multiply_add(load(a + i), load(b + i), sums[chain]);
    }
  }
  Floats sum = (sums[0] + sums[1]) + (sums[2] + sums[3]);
  for (; i + kLanes <= count; i += kLanes) sum = multiply_add(load(a + i), load(b + i), sum);
  float lanes[kLanes];
  store(lanes, sum);
  float total = 0;
  for (; i < count; ++i) total += load_one(a + i) * load_one(b + i);
  for (const float lane : lanes) total += lane;
  return total;
}

template <class T>
Routines fp32_routines() {
  return {&kTileRoutines<Fp32Arithmetic>,
          copy_in<float, T>,
          copy_in<float, T>,
          dot<T>,
          apply_affine,
          activate_sums,
          add_tensor<float, Half, BFloat16>,
          store_tensor<float, Half, BFloat16>};
}

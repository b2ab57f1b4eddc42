// The routines that sum in FP16, twice as many to a vector. The tile is compiled again, for the extension's target.

#include "convoy/cpu/leaf/tile.hpp"

struct Fp16Arithmetic {
  static constexpr int kParts = 2;

  CONVOY_CPU_INLINE static Floats accumulate(Floats a, Floats b, Floats sum) { return multiply_add_halves(a, b, sum); }

  CONVOY_CPU_INLINE static Floats widen(Floats sum, int part) {
    return part == 0 ? from_low_halves(sum) : from_high_halves(sum);
  }
};

template <class T>
Routines fp16_routines() {
  Routines result = fp32_routines<T>();
  result.tiles = &kTileRoutines<Fp16Arithmetic>;
  result.to_lanes = copy_in<Half, T>;
  result.to_broadcast = copy_in<HalfPair, T>;
  return result;
}

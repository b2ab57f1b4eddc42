// The routines that sum in FP16, twice as many to a vector. The tiles are compiled again, for the extension's target.

#include "convoy/cpu/leaf/tile.hpp"
// This builds on it.
#include "convoy/cpu/leaf/slide.hpp"

struct Fp16Arithmetic {
  static constexpr int kParts = 2;

  CONVOY_CPU_INLINE static Floats accumulate(Floats a, Floats b, Floats sum) { return multiply_add_halves(a, b, sum); }

  CONVOY_CPU_INLINE static Floats widen(Floats sum, int part) {
    return part == 0 ? from_low_halves(sum) : from_high_halves(sum);
  }
};

template <class T>
Routines fp16_routines() {
  Routines result = plain_routines<T, false>();
  result.tiles = &kTileRoutines<Fp16Arithmetic>;
  result.slide = result.slide_in_place = slide<Fp16Arithmetic, float, float, false>;
  result.to_lanes = copy_in<Half, T>;
  result.to_broadcast = copy_in<HalfPair, T>;
  return result;
}

// The routines for Products::dot.

#include "convoy/cpu/leaf/byte_rows.hpp"

struct DotArithmetic {
  static constexpr int kParts = 1;

  CONVOY_CPU_INLINE static Floats accumulate(Floats x, Floats w, Floats sum) { return multiply_add_bytes(x, w, sum); }

  CONVOY_CPU_INLINE static Words widen(Floats sum, int /*part*/) { return bits_of(sum); }
};

template <class T>
Routines dot_routines() {
  Routines result = plain_routines<T, false>();
  result.tiles = &kTileRoutines<DotArithmetic>;
  result.slide = slide<DotArithmetic, float, float, false>;
  result.slide_in_place = slide_bytes;
  result.to_lanes = result.to_broadcast = pack_bytes<4>;
  return result;
}

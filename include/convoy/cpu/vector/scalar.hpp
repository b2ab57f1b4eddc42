// The vector layer with one lane, in standard C++. It also defines what the other layers provide.
#pragma once

#include "convoy/cpu/vector/prelude.hpp"

#define CONVOY_CPU_TARGET

namespace convoy::detail::cpu::scalar {

inline constexpr InstructionSet kSet = InstructionSet::scalar;

// Types with the same number of lanes. Operators work on them lane by lane, but nvcc takes no ?: or comparison.
using Floats = float;
using Words = std::uint32_t;
using Shorts = std::uint16_t;

/// Opaque in the other layers: GCC copies sums that start from one constant between registers in their loop.
inline Floats zero() { return 0; }
inline Floats splat(float value) { return value; }
inline Floats multiply_add(Floats a, Floats b, Floats sum) { return a * b + sum; }
/// NaN among the values survives these two.
inline Floats at_least(Floats values, Floats lower) { return values < lower ? lower : values; }
inline Floats at_most(Floats values, Floats upper) { return values > upper ? upper : values; }
/// All bits or none.
inline Words is_less(Floats a, Floats b) { return a < b ? ~0U : 0U; }
inline Floats from_halves(Shorts halves) { return to_float(Half{halves}); }
inline Shorts to_halves(Floats values) { return to_half(values).bits; }
inline Words extend(Shorts values) { return values; }
/// For values below 2^16.
inline Shorts shorten(Words values) { return static_cast<Shorts>(values); }
/// Lane i gets lane indices[i] of `values`, or anything if there is no such lane.
inline Floats permute(Floats values, Words /*indices*/) { return values; }

#include "convoy/cpu/leaf/all.hpp"

}  // namespace convoy::detail::cpu::scalar

#undef CONVOY_CPU_TARGET

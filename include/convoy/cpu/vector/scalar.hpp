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
using Bytes = std::uint8_t;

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
inline Words from_bytes(Bytes values) { return values; }
/// The low byte of each lane.
inline Bytes to_bytes(Words values) { return static_cast<Bytes>(values); }
/// The words are signed in these two.
inline Floats to_floats(Words values) { return static_cast<float>(static_cast<std::int32_t>(values)); }
/// Rounds ties to even. NaN gives a low byte of 0.
inline Words to_integers(Floats v) { return std::isnan(v) ? 0 : static_cast<std::int32_t>(std::rint(v)); }
/// Opaque in the other layers, where -ffast-math would multiply by a reciprocal and so move the ties.
inline Floats divide(Floats a, Floats b) { return a / b; }
/// Adds the products of the `integers_per_word` integers in each lane.
inline Floats multiply_add_integers(Floats a, Floats b, Floats sum) { return multiply_add(a, b, sum); }
/// Lane i gets lane indices[i] of `values`, or anything if there is no such lane.
inline Floats permute(Floats values, Words /*indices*/) { return values; }

#include "convoy/cpu/leaf/all.hpp"

}  // namespace convoy::detail::cpu::scalar

#undef CONVOY_CPU_TARGET

// The stages of the epilogue, on vectors. core/bound_epilogue.hpp defines what they compute.

CONVOY_CPU_INLINE Floats clamp(Floats values, Floats lower, Floats upper) {
  return at_most(at_least(values, lower), upper);
}

CONVOY_CPU_INLINE Words is_negative(Floats values) { return is_less(values, splat(0)); }

/// By Horner's rule, from the highest power down.
template <int Count>
CONVOY_CPU_INLINE Floats polynomial(Floats x, const float (&coefficients)[Count]) {
  Floats value = splat(coefficients[0]);
  CONVOY_CPU_UNROLL
  for (int i = 1; i < Count; ++i) value = multiply_add(value, x, splat(coefficients[i]));
  return value;
}

/// exp(x) for x <= 0, as 2^n exp(r) with |r| <= ln(2) / 2. It is 0 where the result would not be a normal number.
CONVOY_CPU_INLINE Floats exp_of_negative(Floats x) {
  constexpr float kRounder = 0x1.8p23F;  // Adding it leaves the nearest integer in the low bits.
  constexpr float kLog2High = 0.693359375F, kLog2Low = -2.12194440e-4F;
  constexpr float kSeries[] = {1 / 5040.0F, 1 / 720.0F, 1 / 120.0F, 1 / 24.0F, 1 / 6.0F, 0.5F, 1, 1};
  const Floats rounded = multiply_add(x, splat(1.44269504F), splat(kRounder));
  const Floats n = rounded - kRounder;
  const Floats r = multiply_add(n, splat(-kLog2Low), multiply_add(n, splat(-kLog2High), x));
  const Floats power_of_two = with_bits((bits_of(rounded) + 127U) << 23U);
  return choose(is_less(x, splat(-87)), splat(0), polynomial(r, kSeries) * power_of_two);
}

CONVOY_CPU_INLINE Floats magnitude(Floats values) { return with_bits(bits_of(values) & 0x7fffffffU); }

CONVOY_CPU_INLINE Floats sigmoid(Floats x) {
  const Floats small = exp_of_negative(-magnitude(x));
  return choose(is_negative(x), small, splat(1)) / (small + 1.0F);
}

/// The normal distribution function, by formula 7.1.26 of Abramowitz and Stegun, whose error is below 1e-7.
CONVOY_CPU_INLINE Floats normal_distribution(Floats x) {
  constexpr float kFit[] = {1.061405429F, -1.453152027F, 1.421413741F, -0.284496736F, 0.254829592F, 0};
  const Floats t = 1.0F / multiply_add(magnitude(x), splat(0.3275911F * 0.70710678F), splat(1));
  const Floats tail = polynomial(t, kFit) * exp_of_negative(x * x * -0.5F) * 0.5F;
  return choose(is_negative(x), tail, 1.0F - tail);
}

CONVOY_CPU_INLINE Floats activate(Floats v, const BoundEpilogue& epilogue) {
  switch (epilogue.activation.kind) {
    case Activation::clamp: return clamp(v, splat(epilogue.activation.lower), splat(epilogue.activation.upper));
    case Activation::leaky_relu: return choose(is_negative(v), v * epilogue.activation.negative_slope, v);
    case Activation::hard_swish: return v * (clamp(v + 3.0F, splat(0), splat(6)) * (1 / 6.0F));
    case Activation::gelu: return v * normal_distribution(v);
    case Activation::silu: return v * sigmoid(v);
    case Activation::sigmoid: return sigmoid(v);
    default: return v;
  }
}

CONVOY_CPU_TARGET inline void activate_sums(const Sums& sums, const BoundEpilogue& epilogue) {
  for (std::int64_t line = 0; line < sums.lines; ++line) {
    float* const values = sums.values + (line * sums.pitch);
    for (std::int64_t i = 0; i < sums.length; i += kLanes) {
      if constexpr (kLanes > 1) {
        store(values + i, activate(load(values + i), epilogue));
      } else {  // Without an opaque multiply_add, -ffast-math would undo the rounding in exp_of_negative.
        float value[] = {values[i]};
        epilogue.activation.apply(value);
        values[i] = value[0];
      }
    }
  }
}

CONVOY_CPU_TARGET inline void apply_affine(const Sums& given, const Affine& affine) {
  const Sums sums = given;  // A store could alias the caller's, which would then be read again and again.
  const Floats lower = splat(affine.lower), upper = splat(affine.upper);
  for (std::int64_t line = 0; line < sums.lines; ++line) {
    float* const values = sums.values + (line * sums.pitch);
    for (std::int64_t i = 0; i < sums.length; i += kLanes) {
      const Floats multiplier = sums.along_channels ? load(affine.multipliers + i) : splat(affine.multipliers[line]);
      const Floats bias = sums.along_channels ? load(affine.biases + i) : splat(affine.biases[line]);
      store(values + i, clamp(multiply_add(load(values + i), multiplier, bias), lower, upper));
    }
  }
}

template <class From>
CONVOY_CPU_TARGET void add_lines(const Copy copy, float factor) {
  const std::int64_t in_vectors = copy.from_step == 1 ? copy.count / kLanes * kLanes : 0;
  for (std::int64_t line = 0; line < copy.lines; ++line) {
    float* const to = static_cast<float*>(copy.to) + (line * copy.to_line);
    const From* const from = static_cast<const From*>(copy.from) + (line * copy.from_line);
    std::int64_t i = 0;
    for (; i < in_vectors; i += kLanes) store(to + i, multiply_add(load(from + i), splat(factor), load(to + i)));
    for (; i < copy.count; ++i) {  // Rounded as in a vector: where a line ends depends on the number of threads.
      const Floats sum = multiply_add(splat(load_one(from + (i * copy.from_step))), splat(factor), splat(to[i]));
      to[i] = read<float>(&sum);
    }
  }
}

// Each of these calls the form for the one of its types that `type` names.

template <class... Types>
void add_tensor(DataType type, const Copy& copy, float factor) {
  ((type == data_type_of<Types> ? add_lines<Types>(copy, factor) : void()), ...);
}

template <class... Types>
void store_tensor(DataType type, const Copy& copy) {
  ((type == data_type_of<Types> ? copy_out<Types>(copy) : void()), ...);
}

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

/// exp(x) for x <= 0, as 2^n exp(r) with |r| <= ln(2) / 2. The power of two comes in two factors, so
/// that a subnormal result is not lost: BF16 can show x times it.
CONVOY_CPU_INLINE Floats exp_of_negative(Floats x) {
  constexpr float kRounder = 0x1.8p23F;  // Adding it leaves the nearest integer in the low bits.
  constexpr float kLog2High = 0.693359375F, kLog2Low = -2.12194440e-4F;
  constexpr float kSeries[] = {1 / 5040.0F, 1 / 720.0F, 1 / 120.0F, 1 / 24.0F, 1 / 6.0F, 0.5F, 1, 1};
  const Floats rounded = multiply_add(x, splat(1.44269504F), splat(kRounder));
  const Floats n = rounded - kRounder;
  const Floats r = multiply_add(n, splat(-kLog2Low), multiply_add(n, splat(-kLog2High), x));
  const Floats power_of_two = with_bits((bits_of(rounded) + 127U + 32U) << 23U);
  return choose(is_less(x, splat(-104)), splat(0), polynomial(r, kSeries) * power_of_two * 0x1p-32F);
}

CONVOY_CPU_INLINE Floats magnitude(Floats values) { return with_bits(bits_of(values) & 0x7fffffffU); }

CONVOY_CPU_INLINE Floats sigmoid(Floats x) {
  const Floats decay = exp_of_negative(-magnitude(x));
  return choose(is_negative(x), decay, splat(1)) / (decay + 1.0F);
}

/// The normal distribution function. Its tail over exp(-x^2 / 2) is smooth in t, and the polynomial is a minimax fit to
/// that, with a relative error of 1e-7 as far as FP32 reaches.
CONVOY_CPU_INLINE Floats normal_distribution(Floats x) {
  constexpr float kFit[] = {0.0246491578F, -0.147537035F, 0.285108092F,  -0.193020456F, 0.192805851F,
                            0.0368114958F, 0.102731359F,  0.0986628506F, 0.0997886503F, 0};
  const Floats t = 1.0F / multiply_add(magnitude(x), splat(0.25F), splat(1));
  const Floats tail = polynomial(t, kFit) * exp_of_negative(x * x * -0.5F);
  return choose(is_negative(x), tail, 1.0F - tail);
}

/// Returns false if the activation has no vector form.
CONVOY_CPU_INLINE bool activate(Floats& v, const BoundActivation& activation) {
  switch (activation.kind) {
    case Activation::clamp: v = clamp(v, splat(activation.lower), splat(activation.upper)); break;
    case Activation::leaky_relu: v = choose(is_negative(v), v * activation.negative_slope, v); break;
    case Activation::hard_swish: v *= clamp(v + 3.0F, splat(0), splat(6)) * (1 / 6.0F); break;
    case Activation::gelu: v *= normal_distribution(v); break;
    case Activation::silu: v *= sigmoid(v); break;
    case Activation::sigmoid: v = sigmoid(v); break;
    default: return false;
  }
  return true;
}

CONVOY_CPU_TARGET inline void activate_sums(const Sums& sums, const BoundActivation& activation) {
  for (std::int64_t line = 0; line < sums.lines; ++line) {
    float* const values = sums.values + (line * sums.pitch);
    std::int64_t i = 0;
    // In the scalar layer multiply_add is not opaque, and -ffast-math would undo the rounding in exp_of_negative.
    for (; i < sums.length && kLanes > 1; i += kLanes) {
      Floats vector = load(values + i);
      if (!activate(vector, activation)) break;
      store(values + i, vector);
    }
    if (i < sums.length) activate_one_by_one(values + i, sums.length - i, activation);
  }
}

template <bool IntegerSums>
CONVOY_CPU_TARGET void apply_affine(const Sums& given_sums, const Affine& given) {
  const Sums sums = given_sums;  // A store could alias the caller's, which would then be read again and again.
  const Affine affine = given;
  for (std::int64_t line = 0; line < sums.lines; ++line) {
    float* const values = sums.values + (line * sums.pitch);
    for (std::int64_t i = 0; i < sums.length; i += kLanes) {
      Floats sum = load(values + i);
      if constexpr (IntegerSums) {
        const Words offset = sums.along_channels ? read<Words>(affine.offsets + i) : Words{} + affine.offsets[line];
        const Words exact = read<Words>(values + i) + offset;
        if (affine.stays_integer) {
          write(values + i, exact);
          continue;
        }
        sum = to_floats(exact);
      }
      const Floats multiplier = sums.along_channels ? load(affine.multipliers + i) : splat(affine.multipliers[line]);
      const Floats bias = sums.along_channels ? load(affine.biases + i) : splat(affine.biases[line]);
      store(values + i, clamp(multiply_add(sum, multiplier, bias), splat(affine.lower), splat(affine.upper)));
    }
  }
}

CONVOY_CPU_INLINE Words rounded(Floats values, const Rounding& to) {
  return to_integers(clamp(divide(values, splat(to.scale)), splat(to.lower), splat(to.upper))) + to.zero_point;
}

CONVOY_CPU_TARGET inline void round_sums(const Sums& sums, const Rounding& given) {
  const Rounding rounding = given;
  for (std::int64_t line = 0; line < sums.lines; ++line) {
    float* const values = sums.values + (line * sums.pitch);
    for (float* at = values; at < values + sums.length; at += kLanes) write(at, rounded(load(at), rounding));
  }
}

/// Takes INT32 sums of one vector of channels to y's bytes.
struct Requantizer {
  Words offset;
  Floats multiplier, bias;
  Rounding rounding;
  char* y;
  std::int64_t plane;  ///< Not 0 if the vector spans several planes of VECT_C4.

  CONVOY_CPU_INLINE Requantizer(const ByteStore& to, std::int64_t lane)
      : offset(read<Words>(to.affine->offsets + lane)),
        multiplier(load(to.affine->multipliers + lane)),
        bias(load(to.affine->biases + lane)),
        rounding(to.rounding),
        y(to.y + to.addressing.channel_offset(to.first_channel + lane)),
        plane(kLanes > 4 && to.addressing.lane_bits == 2 ? to.addressing.channel : 0) {}

  CONVOY_CPU_INLINE void operator()(Words sums, std::int64_t pixel) const { without_offset(sums + offset, pixel); }

  /// For sums that started from the offset.
  CONVOY_CPU_INLINE void without_offset(Words sums, std::int64_t pixel) const {
    const Bytes bytes = to_bytes(rounded(multiply_add(to_floats(sums), multiplier, bias), rounding));
    if (!CONVOY_CPU_SELDOM(plane != 0)) return write(y + pixel, bytes);
    if constexpr (kLanes > 4) {
      const auto fours = read<std::array<std::uint32_t, kLanes / 4>>(&bytes);
      for (int i = 0; i < kLanes / 4; ++i) write(y + pixel + (i * plane), fours[i]);
    }
  }
};

CONVOY_CPU_TARGET inline void requantize(const Sums& given, const ByteStore& to, const std::int64_t* outputs) {
  const Sums sums = given;
  for (std::int64_t i = 0; i < sums.length; i += kLanes) {
    const Requantizer put(to, i);
    for (std::int64_t line = 0; line < sums.lines; ++line)
      put(read<Words>(sums.values + (line * sums.pitch) + i), outputs[line]);
  }
}

template <class From>
CONVOY_CPU_TARGET void add_lines(const Copy copy, float factor) {
  const ByteFormat format = std::is_integral_v<From> ? *copy.format : ByteFormat{};
  const std::int64_t in_vectors = copy.from_step == 1 ? copy.count / kLanes * kLanes : 0;
  for (std::int64_t line = 0; line < copy.lines; ++line) {
    float* const to = static_cast<float*>(copy.to) + (line * copy.to_line);
    const From* const from = static_cast<const From*>(copy.from) + (line * copy.from_line);
    std::int64_t i = 0;
    for (; i < in_vectors; i += kLanes) {
      store(to + i, multiply_add(load_values(from + i, format), splat(factor), load(to + i)));
    }
    for (; i < copy.count; ++i) {  // Rounded as in a vector: where a line ends depends on the number of threads.
      const float value = load_value(from + (i * copy.from_step), format);
      const Floats sum = multiply_add(splat(value), splat(factor), splat(to[i]));
      to[i] = read<float>(&sum);
    }
  }
}

// Each of these calls the form for the one of its types that `type` names. INT8 is handled as UINT8.

template <class... Types>
void add_tensor(DataType type, const Copy& copy, float factor) {
  ((operand_type(type) == operand_type(data_type_of<Types>) ? add_lines<Types>(copy, factor) : void()), ...);
}

template <class... Types>
void store_tensor(DataType type, const Copy& copy) {
  ((operand_type(type) == operand_type(data_type_of<Types>) ? copy_out<Types>(copy) : void()), ...);
}

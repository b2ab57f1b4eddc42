// Loads and stores of each element type, as vectors of floats. No address needs any alignment. Bytes are only moved
// here: each is the low 8 bits of its lane.

inline constexpr int kLanes = traits_of(kSet).lanes;
static_assert(sizeof(Floats) == kLanes * sizeof(float));

template <class Vector>
CONVOY_CPU_INLINE Vector read(const void* from) {
  Vector vector;
  std::memcpy(&vector, from, sizeof(Vector));
  return vector;
}

template <class Vector>
CONVOY_CPU_INLINE void write(void* to, Vector vector) {
  std::memcpy(to, &vector, sizeof(Vector));
}

CONVOY_CPU_INLINE Words bits_of(Floats values) { return read<Words>(&values); }
CONVOY_CPU_INLINE Floats with_bits(Words bits) { return read<Floats>(&bits); }

CONVOY_CPU_INLINE Floats choose(Words mask, Floats if_set, Floats otherwise) {
  return with_bits((mask & bits_of(if_set)) | (~mask & bits_of(otherwise)));
}

/// Keeps a loaded vector in its register. GCC would otherwise load it again in each instruction that uses it.
CONVOY_CPU_INLINE Floats held(Floats values) {
#if defined(CONVOY_CPU_X86)
  __asm__("" : "+v"(values));
#endif
  return values;
}

/// As is_less, for numbers below 2^31.
CONVOY_CPU_INLINE Words is_above(Words values, std::uint32_t limit) { return -((limit - values) >> 31U); }

CONVOY_CPU_INLINE Floats load(const float* from) { return read<Floats>(from); }
CONVOY_CPU_INLINE Floats load(const Half* from) { return from_halves(read<Shorts>(from)); }
CONVOY_CPU_INLINE Floats load(const BFloat16* from) { return with_bits(extend(read<Shorts>(from)) << 16U); }
CONVOY_CPU_INLINE Floats load(const std::uint8_t* from) { return with_bits(from_bytes(read<Bytes>(from))); }

CONVOY_CPU_INLINE void store(float* to, Floats values) { write(to, values); }
CONVOY_CPU_INLINE void store(Half* to, Floats values) { write(to, to_halves(values)); }
CONVOY_CPU_INLINE void store(std::uint8_t* to, Floats values) { write(to, to_bytes(bits_of(values))); }

CONVOY_CPU_INLINE void store(HalfPair* to, Floats values) {
  const Words halves = extend(to_halves(values));
  write(to, halves | halves << 16U);
}

CONVOY_CPU_INLINE void store(BFloat16* to, Floats values) {
  const Words bits = bits_of(values);
  const Words nearest = (bits + 0x7fffU + (bits >> 16U & 1U)) >> 16U;
  const Words is_nan = is_above(bits & 0x7fffffffU, 0x7f800000U);
  write(to, shorten((is_nan & 0x7fffU) | (~is_nan & nearest)));
}

// Single FP16 values also go through a vector, whose conversion is far faster than the portable one.
template <class T>
CONVOY_CPU_INLINE float load_one(const T* from) {
  if constexpr (std::is_same_v<T, Half>) {
    const Floats values = from_halves(static_cast<Shorts>(Shorts{} + read<std::uint16_t>(from)));
    return read<float>(&values);
  } else {
    return to_float(read<T>(from));
  }
}

template <class T>
CONVOY_CPU_INLINE void store_one(T* to, float value) {
  if constexpr (std::is_same_v<T, float>) {
    write(to, value);
  } else if constexpr (std::is_same_v<T, BFloat16>) {
    write(to, to_bfloat16(value));
  } else if constexpr (std::is_same_v<T, std::uint8_t>) {
    *to = static_cast<std::uint8_t>(read<std::uint32_t>(&value));
  } else {
    const Shorts halves = to_halves(splat(value));
    const auto half = read<std::uint16_t>(&halves);
    const std::uint16_t twice[] = {half, half};
    std::memcpy(to, twice, sizeof(T));
  }
}

// These two give a byte's value, less its zero point.

template <class T>
CONVOY_CPU_INLINE Floats load_values(const T* from, [[maybe_unused]] const ByteFormat& format) {
  if constexpr (std::is_integral_v<T>) {
    return to_floats((bits_of(load(from)) ^ format.flip) - format.zero);
  } else {
    return load(from);
  }
}

template <class T>
CONVOY_CPU_INLINE float load_value(const T* from, [[maybe_unused]] const ByteFormat& format) {
  if constexpr (std::is_integral_v<T>) {
    return static_cast<float>(static_cast<std::int32_t>((*from ^ format.flip) - format.zero));
  } else {
    return load_one(from);
  }
}

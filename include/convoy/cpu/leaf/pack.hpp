// From 8-bit inputs to the words that tiles multiply. A word holds Count of them, and the copy's format says which.

/// `raw` has a byte at the bottom of each of its fields. Four to a word keep their zero point, which the epilogue takes
/// off the sum, and fewer have room to lose it here.
template <int Count, class Word>
CONVOY_CPU_INLINE Word decode(Word raw, const ByteFormat& format) {
  if constexpr (Count == 4) {
    return (raw & format.mask) ^
           ((format.flip * 0x01010101U & format.mask) | ((format.zero & 0xffU) * 0x01010101U & ~format.mask));
  } else if constexpr (Count == 2) {  // With its top bit set, the low field never borrows from the high one.
    return (((raw ^ (format.flip * 0x10001U)) + ((0x8000U - format.zero) * 0x10001U)) ^ 0x80008000U) & format.mask;
  } else {
    const Floats values = to_floats(Words{} + ((raw ^ format.flip) - format.zero));
    return read<Word>(&values);
  }
}

/// For bytes that follow one another through a whole line.
inline constexpr int kAdjacent = 0;

/// `back` bytes before each field's first are read, in place of as many after its last.
template <int Count, int Step, int Fields>
CONVOY_CPU_INLINE Words load_fields(const std::uint8_t* from, const ByteFormat& format, std::uint32_t back) {
  if constexpr (Step == kAdjacent && Count == 4) {
    return read<Words>(from);
  } else if constexpr (Step == kAdjacent && Count == 2) {
    const Words pairs = extend(read<Shorts>(from));
    return (pairs | pairs << 8U) & 0x00ff00ffU;
  } else {
    Words raw{};
    CONVOY_CPU_UNROLL
    for (int field = 0; field < Fields; ++field) {
      raw |= bits_of(load_spaced<std::max(Step, 1)>(from + format.fields[field] - back, back)) << (field * 32 / Count);
    }
    return raw;
  }
}

template <int Count, int Step, int Fields = Count>
CONVOY_CPU_TARGET CONVOY_CPU_OWN_FRAME void pack_vectors(const Copy copy) {
  const ByteFormat format = *copy.format;
  const std::int64_t last = copy.count - kLanes;
  for (std::int64_t line = 0; line < copy.lines; ++line) {
    auto* const to = static_cast<std::uint32_t*>(copy.to) + (line * copy.to_line);
    const auto* const from = static_cast<const std::uint8_t*>(copy.from) + (line * copy.from_line);
    for (std::int64_t i = 0; i < last; i += kLanes) {
      write(to + i, decode<Count>(load_fields<Count, Step, Fields>(from + (i * copy.from_step), format, 0), format));
    }
    const Words raw = load_fields<Count, Step, Fields>(from + (last * copy.from_step), format, std::max(Step - 1, 0));
    write(to + last, decode<Count>(raw, format));
  }
}

template <int Count>
CONVOY_CPU_TARGET void pack_bytes(const Copy& given) {
  const Copy copy = given;
  const ByteFormat format = *copy.format;
  constexpr std::int64_t kInOrder[] = {0, 1, 2, 3};
  const bool is_adjacent = std::equal(format.fields.begin(), format.fields.begin() + Count, kInOrder);
  if constexpr (kLanes > 1) {
    if (copy.to_step == 1 && copy.count >= kLanes) {
      if (is_adjacent && copy.from_step == Count) return pack_vectors<Count, kAdjacent>(copy);
      if (copy.from_step == 1 && format.mask >> 24U == 0) return pack_vectors<Count, 1, std::min(Count, 3)>(copy);
      if (copy.from_step == 1) return pack_vectors<Count, 1>(copy);
      if (copy.count > kLanes && copy.from_step == 2) return pack_vectors<Count, 2>(copy);
      if (copy.count > kLanes && copy.from_step == 3) return pack_vectors<Count, 3>(copy);
      if (copy.count > kLanes && copy.from_step == 4) return pack_vectors<Count, 4>(copy);
    }
  }
  for (std::int64_t line = 0; line < copy.lines; ++line) {
    auto* to = static_cast<std::uint32_t*>(copy.to) + (line * copy.to_line);
    const auto* const from = static_cast<const std::uint8_t*>(copy.from) + (line * copy.from_line);
    for (std::int64_t i = 0; i < copy.count; ++i) {
      const std::uint8_t* const element = from + (i * copy.from_step);
      std::uint32_t raw = 0;
      if (Count == 4 && is_adjacent) {
        raw = read<std::uint32_t>(element);
      } else {
        CONVOY_CPU_UNROLL
        for (int f = 0; f < Count; ++f) raw |= std::uint32_t{element[format.fields[f]]} << (f * 32 / Count);
      }
      write(to + (i * copy.to_step), decode<Count>(raw, format));
    }
  }
}

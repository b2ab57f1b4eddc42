// Copies that convert. Lines with a step of 2 to 4, such as the planes of an RGB image, are shuffled in registers.
// A line's last vector overlaps the one before, so that nothing past its end is touched.

template <class To, class From>
CONVOY_CPU_TARGET void copy_elements(const Copy copy) {
  for (std::int64_t line = 0; line < copy.lines; ++line) {
    To* const to = static_cast<To*>(copy.to) + (line * copy.to_line);
    const From* const from = static_cast<const From*>(copy.from) + (line * copy.from_line);
    for (std::int64_t i = 0; i < copy.count; ++i) {
      if constexpr (std::is_same_v<To, From>) {  // The bits may be an INT32's, which x87 would change.
        std::memcpy(to + (i * copy.to_step), from + (i * copy.from_step), sizeof(To));
      } else {
        store_one(to + (i * copy.to_step), load_one(from + (i * copy.from_step)));
      }
    }
  }
}

template <class To, class From>
CONVOY_CPU_TARGET void copy_vectors(const Copy copy) {
  const std::int64_t last = copy.count - kLanes;
  for (std::int64_t line = 0; line < copy.lines; ++line) {
    To* const to = static_cast<To*>(copy.to) + (line * copy.to_line);
    const From* const from = static_cast<const From*>(copy.from) + (line * copy.from_line);
    for (std::int64_t i = 0; i < last; i += kLanes) store(to + i, load(from + i));
    store(to + last, load(from + last));
  }
}

/// Lane i of the result is element places[i] of the vectors laid end to end.
template <int Count>
CONVOY_CPU_INLINE Floats pick(const Floats (&vectors)[Count], Words places) {
  Floats picked = permute(vectors[0], places);
  CONVOY_CPU_UNROLL
  for (std::uint32_t i = 1; i < Count; ++i) {
    picked = choose(is_above(places, (i * kLanes) - 1), permute(vectors[i], places % kLanes), picked);
  }
  return picked;
}

CONVOY_CPU_INLINE Words lane_numbers() {
  constexpr std::uint32_t kNumbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  return read<Words>(kNumbers);
}

template <int Step, class From>
CONVOY_CPU_INLINE Floats load_spaced(const From* from, std::uint32_t first) {
  Floats vectors[Step];
  CONVOY_CPU_UNROLL
  for (int i = 0; i < Step; ++i) vectors[i] = load(from + (i * kLanes));
  return Step == 1 ? vectors[0] : pick(vectors, (lane_numbers() * Step) + first);
}

/// For lines longer than a vector.
template <int Step, class To, class From>
CONVOY_CPU_TARGET void deinterleave(const Copy copy) {
  const std::int64_t last = copy.count - kLanes;
  for (std::int64_t line = 0; line < copy.lines; ++line) {
    To* const to = static_cast<To*>(copy.to) + (line * copy.to_line);
    const From* const from = static_cast<const From*>(copy.from) + (line * copy.from_line);
    for (std::int64_t i = 0; i < last; i += kLanes) store(to + i, load_spaced<Step>(from + (i * Step), 0));
    store(to + last, load_spaced<Step>(from + (last * Step) - (Step - 1), Step - 1));
  }
}

template <int Lines, class To>
CONVOY_CPU_TARGET void interleave(const Copy copy) {
  Words places[Lines];
  CONVOY_CPU_UNROLL
  for (std::uint32_t part = 0; part < Lines; ++part) {
    const Words element = lane_numbers() + (part * kLanes);
    places[part] = (element % Lines * kLanes) + (element / Lines);
  }
  for (std::int64_t next = 0; next < copy.count; next += kLanes) {
    const std::int64_t i = next + kLanes <= copy.count ? next : copy.count - kLanes;
    Floats lines[Lines];
    CONVOY_CPU_UNROLL
    for (int line = 0; line < Lines; ++line) {
      lines[line] = load(static_cast<const float*>(copy.from) + (line * copy.from_line) + i);
    }
    CONVOY_CPU_UNROLL
    for (int part = 0; part < Lines; ++part) {
      store(static_cast<To*>(copy.to) + (i * Lines) + (part * kLanes), pick(lines, places[part]));
    }
  }
}

/// From operands to a patch.
template <class To, class From>
void copy_in(const Copy& copy) {
  if constexpr (kLanes > 1) {
    if (copy.to_step != 1) return copy_elements<To, From>(copy);
    if (copy.count >= kLanes && copy.from_step == 1) return copy_vectors<To, From>(copy);
    if (copy.count > kLanes && copy.from_step == 2) return deinterleave<2, To, From>(copy);
    if (copy.count > kLanes && copy.from_step == 3) return deinterleave<3, To, From>(copy);
    if (copy.count > kLanes && copy.from_step == 4) return deinterleave<4, To, From>(copy);
  }
  copy_elements<To, From>(copy);
}

/// Out of contiguous lines of floats.
template <class To>
void copy_out(const Copy& copy) {
  if constexpr (kLanes > 1) {
    if (copy.count >= kLanes && copy.to_step == 1) return copy_vectors<To, float>(copy);
    if (copy.count >= kLanes && copy.to_line == 1 && copy.to_step == copy.lines) {
      if (copy.lines == 2) return interleave<2, To>(copy);
      if (copy.lines == 3) return interleave<3, To>(copy);
      if (copy.lines == 4) return interleave<4, To>(copy);
    }
  }
  copy_elements<To, float>(copy);
}

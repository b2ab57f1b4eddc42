// The multiplying loop of depthwise layers, and of groups that fit in a vector. It loads the inputs of a few
// neighbouring pixels once for three neighbouring taps. X and W are the types in which inputs and weights lie in
// memory.

template <class Arithmetic, class X, class W, Groups Size, int Taps, int Pixels, int Vectors>
CONVOY_CPU_INLINE void slide_taps(Floats (&sums)[Pixels][Vectors], const Slide& s, const char* row, std::int64_t offset,
                                  const char* filter, Words places) {
  Floats weights[Taps][Vectors];
  CONVOY_CPU_UNROLL
  for (int i = 0; i < Taps * Vectors; ++i) {
    weights[i / Vectors][i % Vectors] =
        load(reinterpret_cast<const W*>(filter + (i / Vectors * s.filter_tap)) + (i % Vectors * kLanes));
  }
  CONVOY_CPU_UNROLL
  for (int column = 0; column < Pixels + Taps - 1; ++column, offset = in_register(offset + s.pixel_step)) {
    if (CONVOY_CPU_SELDOM(static_cast<std::uint64_t>(offset) >= static_cast<std::uint64_t>(s.row_bytes))) continue;
    CONVOY_CPU_UNROLL
    for (int v = 0; v < Vectors; ++v) {
      const X* const from = reinterpret_cast<const X*>(row + offset) + (v * kLanes);
      Floats input = Size == Groups::whole_vector ? splat(read<float>(from)) : load(from);
      if constexpr (Size == Groups::some_lanes) input = permute(input, places);
      if constexpr (Taps > 1) input = held(input);
      CONVOY_CPU_UNROLL
      for (int tap = 0; tap < Taps; ++tap) {
        if (tap > column || column - tap >= Pixels) continue;
        sums[column - tap][v] = Arithmetic::accumulate(input, weights[tap][v], sums[column - tap][v]);
      }
    }
  }
}

template <class Arithmetic, class X, class W, Groups Size, bool MayStore, int Pixels, int Vectors>
CONVOY_CPU_TARGET CONVOY_CPU_OWN_FRAME void slide_tile(const Slide& s, std::int64_t pixel, std::int64_t vector) {
  Floats sums[Pixels][Vectors];
  CONVOY_CPU_UNROLL
  for (int i = 0; i < Pixels * Vectors; ++i) sums[i / Vectors][i % Vectors] = zero();
  const std::int64_t first = s.first + (pixel * s.pixel_step);
  const Words groups = lane_numbers() & static_cast<std::uint32_t>(-s.group_size);
  for (std::int64_t r = 0; r < s.rows; ++r) {
    for (std::int64_t member = 0; member < (Size == Groups::one_lane ? 1 : s.members); ++member) {
      const Words places = groups + static_cast<std::uint32_t>(s.first_member + member);
      const std::int64_t lane = (vector * kLanes) + (Size == Groups::whole_vector ? s.first_member + member : 0);
      const char* const row = in_register(s.input + (r * s.row_step) + (lane * sizeof(X)));
      const char* filter = s.filter + (r * s.filter_row) + (member * s.filter_member) + (vector * kLanes * sizeof(W));
      std::int64_t taps = s.taps, offset = first;
      for (; taps >= 3 && s.tap_step == s.pixel_step; taps -= 3, offset += 3 * s.tap_step, filter += 3 * s.filter_tap) {
        slide_taps<Arithmetic, X, W, Size, 3>(sums, s, row, in_register(offset), in_register(filter), places);
      }
      for (; taps > 0; --taps, offset += s.tap_step, filter += s.filter_tap) {
        slide_taps<Arithmetic, X, W, Size, 1>(sums, s, row, in_register(offset), in_register(filter), places);
      }
    }
  }
  const Destination to = s;  // A store could alias the caller's.
  const std::int64_t pixels = s.pixels - pixel, origin = s.origin, lane = vector * kLanes * Arithmetic::kParts;
  if constexpr (std::is_same_v<decltype(Arithmetic::widen(sums[0][0], 0)), Words>) {
    if (const ByteStore* bytes = s.bytes) {
      CONVOY_CPU_UNROLL
      for (int v = 0; v < Vectors; ++v) {
        const Requantizer put(*bytes, lane + (v * kLanes));
        CONVOY_CPU_UNROLL
        for (int i = 0; i < Pixels; ++i) {
          if (!CONVOY_CPU_SELDOM(i >= pixels)) put(Arithmetic::widen(sums[i][v], 0), origin + to.outputs[pixel + i]);
        }
      }
      return;
    }
  }
  CONVOY_CPU_UNROLL
  for (int i = 0; i < Pixels; ++i) {
    if (CONVOY_CPU_SELDOM(i >= pixels)) break;
    finish_row<Arithmetic, MayStore>(sums[i], to, pixel + i, lane, origin);
  }
}

template <class Arithmetic, class X, class W, Groups Size, bool MayStore, int Pixels>
void slide_row(const Slide& s) {
  constexpr bool kTwoFit = kLanes > 1 && (Pixels + 4) * 2 <= traits_of(kSet).tile_vectors * 8;  // In the registers.
  for (std::int64_t pixel = 0; pixel < s.pixels; pixel += Pixels) {
    std::int64_t vector = 0;
    if constexpr (kTwoFit) {
      for (; vector + 2 <= s.vectors; vector += 2)
        slide_tile<Arithmetic, X, W, Size, MayStore, Pixels, 2>(s, pixel, vector);
    }
    for (; vector < s.vectors; ++vector) slide_tile<Arithmetic, X, W, Size, MayStore, Pixels, 1>(s, pixel, vector);
  }
}

/// Only FP32 is read in place in larger groups. In a filter gradient the pixels are a row of dw, which most often has
/// three.
template <class Arithmetic, class X, class W, bool Gradient>
void slide(const Slide& s) {
  constexpr int kGroupPixels = Gradient ? 3 : kSlidePixels;
  if constexpr (kLanes > 1 && Arithmetic::kParts == 1 && std::is_same_v<X, float>) {
    if (s.group_size == kLanes) return slide_row<Arithmetic, X, W, Groups::whole_vector, false, kGroupPixels>(s);
    if (s.group_size > 1) return slide_row<Arithmetic, X, W, Groups::some_lanes, false, kGroupPixels>(s);
  }
  if (s.pixels <= 3) return slide_row<Arithmetic, X, W, Groups::one_lane, !Gradient, kGroupPixels>(s);
  slide_row<Arithmetic, X, W, Groups::one_lane, !Gradient, kSlidePixels>(s);
}

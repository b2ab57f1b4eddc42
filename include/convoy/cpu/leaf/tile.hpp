// The multiplying loop of dense layers. A tile's sums stay in registers while it steps through filter taps and input
// channels. Where each step's input lies comes from a table, so the loop knows nothing of layouts, strides or dilation.
// Every kind of arithmetic broadcasts 32 bits and loads whole vectors, so only `Arithmetic` knows what the bits mean.

template <class To, int Count>
CONVOY_CPU_INLINE void store_row(void* to, const Floats (&values)[Count]) {
  CONVOY_CPU_UNROLL
  for (int i = 0; i < Count; ++i) store(static_cast<To*>(to) + (i * kLanes), values[i]);
}

/// `lane` is the first one's place in the row, and `origin` is added to the row's place in y.
template <class Arithmetic, bool MayStore, int Vectors>
CONVOY_CPU_INLINE void finish_row(const Floats (&sums)[Vectors], const Destination& to, std::int64_t row,
                                  std::int64_t lane = 0, std::int64_t origin = 0) {
  using Sum = decltype(Arithmetic::widen(sums[0], 0));
  constexpr int kCount = Vectors * Arithmetic::kParts;
  float* const kept = to.sums + (row * to.pitch) + lane;
  Sum values[kCount];
  CONVOY_CPU_UNROLL
  for (int i = 0; i < kCount; ++i) values[i] = Arithmetic::widen(sums[i / Arithmetic::kParts], i % Arithmetic::kParts);
  if (to.adds) {
    CONVOY_CPU_UNROLL
    for (int i = 0; i < kCount; ++i) values[i] += read<Sum>(kept + (i * kLanes));
  }
  if constexpr (MayStore && kLanes > 1 && std::is_same_v<Sum, Floats>) {
    if (to.store != nullptr) {
      if (const Affine* affine = to.store->affine) {
        CONVOY_CPU_UNROLL
        for (int i = 0; i < kCount; ++i) {
          const std::int64_t k = lane + (i * kLanes);
          const Floats value = multiply_add(values[i], load(affine->multipliers + k), load(affine->biases + k));
          values[i] = clamp(value, splat(affine->lower), splat(affine->upper));
        }
      }
      char* const y = to.store->y + origin + to.outputs[row];
      return to.store->is_fp16 ? store_row<Half>(y + (2 * lane), values) : store_row<float>(y + (4 * lane), values);
    }
  }
  CONVOY_CPU_UNROLL
  for (int i = 0; i < kCount; ++i) write(kept + (i * kLanes), values[i]);
}

/// Returns the next step's weights.
template <class Arithmetic, Mapping Lanes, int Rows, int Vectors>
CONVOY_CPU_INLINE const char* multiply_step(Floats (&sums)[Rows][Vectors], const char* const (&windows)[Rows],
                                            std::int64_t offset, const char* weights) {
  constexpr bool kByPixels = Lanes == Mapping::pixels;
  Floats shared[Vectors];  // By all rows.
  CONVOY_CPU_UNROLL
  for (int v = 0; v < Vectors; ++v) {
    shared[v] = read<Floats>((kByPixels ? windows[0] + offset : weights) + (v * sizeof(Floats)));
  }
  CONVOY_CPU_UNROLL
  for (int row = 0; row < Rows; ++row) {
    const Floats own = splat(read<float>(kByPixels ? weights + (row * sizeof(float)) : windows[row] + offset));
    CONVOY_CPU_UNROLL
    for (int v = 0; v < Vectors; ++v) {
      sums[row][v] = Arithmetic::accumulate(kByPixels ? shared[v] : own, kByPixels ? own : shared[v], sums[row][v]);
    }
  }
  return weights + (kByPixels ? Rows * sizeof(float) : Vectors * sizeof(Floats));
}

template <class Arithmetic, Mapping Lanes, int Rows, int Vectors>
CONVOY_CPU_TARGET void multiply_tile(const Tile& tile) {
  constexpr bool kByPixels = Lanes == Mapping::pixels;
  const char* windows[Rows];
  Floats sums[Rows][Vectors];
  CONVOY_CPU_UNROLL
  for (int row = 0; row < Rows; ++row) {
    windows[row] = kByPixels ? tile.input : in_register(tile.input + tile.windows[row]);
    CONVOY_CPU_UNROLL
    for (int v = 0; v < Vectors; ++v) sums[row][v] = zero();
  }

  const char* weights = tile.filter;
  const std::int32_t* step = tile.steps;
  if constexpr (Lanes == Mapping::channels && kLanes > 1) {
    // Two steps at a time halve the loop's own instructions, which count on a core that two threads share.
    const char* ahead = tile.ahead;
    for (const std::int32_t* const end = step + (tile.depth & ~1); step != end; step += 2) {
      weights = multiply_step<Arithmetic, Lanes>(sums, windows, step[0], weights);
      weights = multiply_step<Arithmetic, Lanes>(sums, windows, step[1], weights);
      CONVOY_CPU_PREFETCH(ahead);
      ahead += tile.ahead_step;
    }
    if (tile.depth % 2 != 0) multiply_step<Arithmetic, Lanes>(sums, windows, *step, weights);
  } else {
    for (const std::int32_t* const end = step + tile.depth; step != end; ++step) {
      weights = multiply_step<Arithmetic, Lanes>(sums, windows, *step, weights);
    }
  }

  CONVOY_CPU_UNROLL
  for (int row = 0; row < Rows; ++row) finish_row<Arithmetic, !kByPixels>(sums[row], tile, row);
}

/// The entry that Routines::tile() looks for at this index.
template <class Arithmetic, int Index>
constexpr TileRoutine tile_routine() {
  constexpr int kMost = traits_of(kSet).tile_vectors;
  constexpr auto kMapping = static_cast<Mapping>(Index / (kTileRows * kMostTileVectors));
  constexpr int kRows = (Index / kMostTileVectors % kTileRows) + 1;
  constexpr int kVectors = (Index % kMostTileVectors) + 1;
  if constexpr (kVectors <= kMost) {
    return multiply_tile<Arithmetic, kMapping, compiled_rows(kMapping, kRows),
                         compiled_vectors(kMapping, kVectors, kMost)>;
  } else {
    return nullptr;
  }
}

template <class Arithmetic, int... Indices>
constexpr TileRoutines tile_routines(std::integer_sequence<int, Indices...>) {
  return {tile_routine<Arithmetic, Indices>()...};
}

template <class Arithmetic>
inline constexpr TileRoutines kTileRoutines =
    tile_routines<Arithmetic>(std::make_integer_sequence<int, std::tuple_size_v<TileRoutines>>{});

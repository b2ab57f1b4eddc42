// The one multiplying loop. A tile's sums stay in registers while it steps through filter taps and input channels.
// Where each step's input lies comes from a table, so the loop knows nothing of layouts, strides or dilation.
// Both kinds of arithmetic broadcast 32 bits and load whole vectors, so only `Arithmetic` knows what the bits mean.

template <class To, int Count>
CONVOY_CPU_INLINE void store_row(void* to, const Floats (&values)[Count]) {
  CONVOY_CPU_UNROLL
  for (int i = 0; i < Count; ++i) store(static_cast<To*>(to) + (i * kLanes), values[i]);
}

template <class Arithmetic, bool ByPixels, int Vectors>
CONVOY_CPU_INLINE void finish_row(const Floats (&sums)[Vectors], const Tile& tile, int row) {
  constexpr int kCount = Vectors * Arithmetic::kParts;
  float* const kept = tile.sums + (row * (ByPixels ? tile.pitch : kCount * kLanes));
  Floats values[kCount];
  CONVOY_CPU_UNROLL
  for (int i = 0; i < kCount; ++i) values[i] = Arithmetic::widen(sums[i / Arithmetic::kParts], i % Arithmetic::kParts);
  if (tile.adds) {
    CONVOY_CPU_UNROLL
    for (int i = 0; i < kCount; ++i) values[i] += load(kept + (i * kLanes));
  }
  if (ByPixels || kLanes == 1 || tile.store == nullptr) return store_row<float>(kept, values);

  if (const Affine* affine = tile.store->affine) {
    CONVOY_CPU_UNROLL
    for (int i = 0; i < kCount; ++i) {
      const Floats value =
          multiply_add(values[i], load(affine->multipliers + (i * kLanes)), load(affine->biases + (i * kLanes)));
      values[i] = clamp(value, splat(affine->lower), splat(affine->upper));
    }
  }
  char* const to = tile.store->y + tile.outputs[row];
  tile.store->is_fp16 ? store_row<Half>(to, values) : store_row<float>(to, values);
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
    const char* const own = kByPixels ? weights + (row * sizeof(float)) : windows[row] + offset;
    CONVOY_CPU_UNROLL
    for (int v = 0; v < Vectors; ++v) {
      const Floats factor =
          Lanes == Mapping::depthwise ? read<Floats>(own + (v * sizeof(Floats))) : splat(read<float>(own));
      sums[row][v] = Arithmetic::accumulate(factor, shared[v], sums[row][v]);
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
  for (int row = 0; row < Rows; ++row) finish_row<Arithmetic, kByPixels>(sums[row], tile, row);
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

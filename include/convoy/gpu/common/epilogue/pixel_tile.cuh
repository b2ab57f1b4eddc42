// The store policy of a warp whose MMA rows are pixels. It has 16 pixels of each of up to four MMA tiles, and each
// pixel may lie anywhere in the output. Results pass through a buffer of the warp's own, from which the lanes store
// them.
//
// A fragment is 16 pixels by 32 channels. A thread's value 4 j + 2 h + e of it is channel 8 j + 2 t + e of pixel
// 8 h + g, in lane 4 g + t. Four fragments are finished at a time, because no other warp hides the cost of a branch.
#pragma once

#include <algorithm>
#include <cstdint>
#include <type_traits>

#include "convoy/gpu/arch/matrix_io.cuh"
#include "convoy/gpu/common/epilogue/arithmetic.cuh"
#include "convoy/gpu/common/epilogue/channel_totals.cuh"
#include "convoy/gpu/common/indexing/pieces.cuh"
#include "convoy/gpu/common/indexing/pixel_index.cuh"

CONVOY_BEGIN_PER_FILE(gpu)

inline constexpr int kFragmentPixels = 16;
inline constexpr int kFragmentChannels = 32;
inline constexpr int kFragmentValues = kFragmentPixels * kFragmentChannels / kWarpSize;
inline constexpr int kPartFragments = 4;
inline constexpr int kPartValues = kPartFragments * kFragmentValues;

// For the statistics, each lane sums a few channels of one fragment.
inline constexpr int kFragmentLanes = kWarpSize / kPartFragments;
inline constexpr int kLaneChannels = kFragmentChannels / kFragmentLanes;

/// Where 16 bytes lie among rows of 32, 64 or 128 that are swizzled as TMA does it.
CONVOY_DEVICE int swizzled_offset(int row_bytes, int row, int byte) {
  const int plain = row * row_bytes + byte;
  return plain ^ (plain >> 3 & (row_bytes - 16));
}

/// The multipliers and biases of two neighbouring channels.
struct alignas(16) PairFactors {
  float multiplier[2], bias[2];
};

/// How the lanes move the output and the addends.
struct PixelRoute {
  bool stores_vectors = false;  ///< Otherwise each lane stores single elements of one pixel, which suits planes.
  bool loads_vectors[kAddends] = {};

  explicit PixelRoute(const Problem& problem) {
    const std::int64_t channels = problem.y.shape.c() / problem.conv.group_count();
    const auto has_vectors = [&](const TensorDesc* t) {
      return t != nullptr && has_pieces(*t, true, kFullAlignment) && channels * size_of(t->type) % kFullAlignment == 0;
    };
    stores_vectors = has_vectors(&problem.y);
    for (int index = 0; index < kAddends; ++index) loads_vectors[index] = has_vectors(addend_of(problem, index));
  }

  /// The size of a warp's buffer, through which the addends pass too.
  static int buffer_bytes(const Problem& problem) {
    int widest = 0;
    for_each_output_sized(problem, [&](const TensorDesc& t) { widest = std::max(widest, size_of(t.type)); });
    return kPartValues * kWarpSize * widest;
  }

  /// Each type on this route adds code to the kernel.
  static Status check(const Problem& problem) {
    const auto is_usual = [&](const TensorDesc* t) {
      return t == nullptr || (t->lanes == 1 && is_quick_output(t->type, problem.x.type));
    };
    if (is_usual(&problem.y) && is_usual(addend_of(problem, kResidualBefore)) &&
        is_usual(addend_of(problem, kResidualAfter)))
      return {};
    return unsupported("y or a residual has lanes, or a type that it is not compiled for");
  }
};

/// Which channels a warp's fragments have. Fragment f belongs to MMA tile f >> tile_bits.
struct FragmentOrder {
  int first_channel;
  int channels;  ///< Those of the tile that exist.
  int tile_bits;
  const PairFactors* factors;
};

/// `Pixels` has place(pixel) and coordinates(pixel, channel), where pixel 16 m + i is the warp's i-th of MMA tile m.
/// The image of a place is -1 if that pixel is no output.
template <class T, class Pixels>
class PixelTile : public StorePolicy {
 public:
  static constexpr bool kMayHaveSpareLanes = false;
  static constexpr bool kMayStoreExactSums = false;
  static constexpr bool kScalesAlways = true;
  static constexpr Limiter kLimiter = Limiter::special_functions;

  CONVOY_DEVICE PixelTile(const EpilogueArithmetic& arithmetic, const PixelRoute& route, const Pixels& pixels,
                          const FragmentOrder& order, char* buffer)
      : e_(arithmetic),
        route_(route),
        pixels_(pixels),
        order_(order),
        buffer_(buffer),
        y_(offsets_in(e_.y)),
        existing_(__ballot_sync(kAllLanes, y_.low != kAbsent) |
                  std::uint64_t{__ballot_sync(kAllLanes, y_.high != kAbsent)} << kWarpSize) {}

  /// Asks L2 for the addends, long before they are needed.
  CONVOY_DEVICE void prefetch() const {
#pragma unroll 1
    for (int index = 0; index < kAddends; ++index) {
      if (!route_.loads_vectors[index]) continue;
      const InputAccessor& z = e_.addend(index).z;
      const LaneOffsets offsets = offsets_in(z);
#pragma unroll 1
      for (int byte = 0; byte < order_.channels * size_of(z.type); byte += kCacheLineBytes) {
        if (offsets.low != kAbsent) prefetch_to_l2(static_cast<const char*>(z.data) + offsets.low + byte);
        if (offsets.high != kAbsent) prefetch_to_l2(static_cast<const char*>(z.data) + offsets.high + byte);
      }
    }
  }

  /// Takes four fragments, from `first_fragment` on.
  template <class Acc, class Functor>
  CONVOY_DEVICE void finish(const Acc* accumulators, int first_fragment, const Functor& functor) {
    first_fragment_ = first_fragment;
    float values[kPartValues];
    e_.template apply<QuickOutputOf<T>>(accumulators, values, *this, functor);
    __syncwarp();
    with_own_packer<T>(e_, [&](const auto& packer) { write(packer, values); });
    __syncwarp();
    with_size_of(e_.y.type, [&](auto bytes) { drain<decltype(bytes)::value>(); });
  }

  /// Adds the part that was just stored as T. Odd fragments start at pixel 1, which lies in other banks.
  CONVOY_DEVICE void add_to(ChannelTotals<T, kLaneChannels>& totals) const {
    const int lane = fresh_lane_index(), f = lane / kFragmentLanes;
    const auto pixels = static_cast<unsigned>(existing_ >> first_pixel_of(f));
#pragma unroll 8
    for (int i = 0; i < kFragmentPixels; ++i) {
      const int pixel = i ^ f % 2;
      const char* const from = place_in<2>(f, pixel, lane % kFragmentLanes * kLaneChannels);
      totals.add((pixels >> pixel & 1) != 0 ? load_words<2>(from) : Words<2>{});
    }
  }

  [[nodiscard]] CONVOY_DEVICE float multiplier(int i) const { return factors_of(i).multiplier[i % 2]; }
  [[nodiscard]] CONVOY_DEVICE float bias(int i) const { return factors_of(i).bias[i % 2]; }

  [[nodiscard]] CONVOY_DEVICE bool exists(int i) const {
    return column_of(i) < order_.channels && (existing_ >> pixel_of(i) & 1) != 0;
  }

  [[nodiscard]] CONVOY_DEVICE Coordinates coordinates(int i) const {
    return pixels_.coordinates(pixel_of(i), order_.first_channel + column_of(i));
  }

  CONVOY_DEVICE void add(float (&values)[kPartValues], const Addend& addend, int index) const {
    __syncwarp();
    with_size_of(addend.z.type,
                 [&](auto bytes) { fill<decltype(bytes)::value>(addend.z, route_.loads_vectors[index]); });
    __syncwarp();
    with_element_type<QuickOutputOf<T>>(addend.z.type,
                                        [&](auto element) { add_from_buffer<decltype(element)>(values, addend); });
  }

 private:
  static constexpr std::int64_t kAbsent = -1;

  template <class Use>
  static CONVOY_DEVICE void with_size_of([[maybe_unused]] DataType type, Use use) {
    if constexpr (Traits<T>::kIsFp8) {
      if (size_of(type) == 2) return use(std::integral_constant<int, 2>{});
      if (size_of(type) == 4) return use(std::integral_constant<int, 4>{});
    }
    use(std::integral_constant<int, Traits<T>::kBytes>{});
  }

  /// The bytes to the tile's first channel, at the pixel that has this lane's number and at the one 32 further on.
  struct LaneOffsets {
    std::int64_t low, high;

    /// The whole warp calls it, with pixels of one MMA tile.
    [[nodiscard]] CONVOY_DEVICE std::int64_t of(int first_pixel, int pixel) const {
      return __shfl_sync(kAllLanes, first_pixel < kWarpSize ? low : high, first_pixel + pixel);
    }
  };

  template <class Void>
  [[nodiscard]] CONVOY_DEVICE LaneOffsets offsets_in(const TensorAccessor<Void>& tensor) const {
    const auto offset = [&, &at = tensor.addressing](int pixel) {
      const auto [n, row, column] = pixels_.place(pixel);
      const std::int64_t elements =
          n * at.outer + order_.first_channel * at.channel + row * at.row + column * at.column;
      return n >= 0 ? elements * size_of(tensor.type) : kAbsent;
    };
    return {offset(lane_index()), order_.tile_bits < 2 ? offset(lane_index() + kWarpSize) : kAbsent};
  }

  // `f` counts the fragments of the part.
  [[nodiscard]] CONVOY_DEVICE int first_pixel_of(int f) const {
    return ((first_fragment_ + f) >> order_.tile_bits) * kFragmentPixels;
  }
  [[nodiscard]] CONVOY_DEVICE int first_column_of(int f) const {
    return (f & ((1 << order_.tile_bits) - 1)) * kFragmentChannels;
  }

  [[nodiscard]] CONVOY_DEVICE int pixel_of(int i) const {
    return first_pixel_of(i / kFragmentValues) + i / 2 % 2 * 8 + lane_index() / 4;
  }
  [[nodiscard]] CONVOY_DEVICE int column_of(int i) const {
    return first_column_of(i / kFragmentValues) + i / 4 % 4 * 8 + lane_index() % 4 * 2 + i % 2;
  }

  [[nodiscard]] CONVOY_DEVICE const PairFactors& factors_of(int i) const {
    return order_.factors[first_column_of(i / kFragmentValues) / 2 + i / 4 % 4 * 4 + lane_index() % 4];
  }

  /// Where a channel of a fragment lies in the buffer.
  template <int Bytes>
  [[nodiscard]] CONVOY_DEVICE char* place_in(int f, int pixel, int channel) const {
    constexpr int kRowBytes = kFragmentChannels * Bytes;
    return buffer_ + f * kFragmentPixels * kRowBytes + swizzled_offset(kRowBytes, pixel, channel * Bytes);
  }

  /// A run of channels of one pixel: where it lies in the buffer and in a tensor, and how many of them exist.
  struct Run {
    char* place;
    std::int64_t offset;
    int channels;
  };

  /// The i-th of the 16 bytes that a lane moves, in a tensor that has vectors.
  template <int Bytes>
  [[nodiscard]] CONVOY_DEVICE Run vector_run(const LaneOffsets& offsets, int lane, int i) const {
    constexpr int kVectorChannels = kFullAlignment / Bytes, kRowVectors = kFragmentChannels / kVectorChannels;
    const int f = i / Bytes, pixel = (i % Bytes * kWarpSize + lane) / kRowVectors;
    const int channel = lane % kRowVectors * kVectorChannels, column = first_column_of(f) + channel;
    const std::int64_t offset = offsets.of(first_pixel_of(f), pixel);
    return {place_in<Bytes>(f, pixel, channel), offset + column * Bytes, offset >= 0 ? order_.channels - column : 0};
  }

  /// The same for a tensor whose channels lie `step` bytes apart. Neighbouring lanes then have neighbouring pixels.
  template <int Bytes>
  [[nodiscard]] CONVOY_DEVICE Run scattered_run(const LaneOffsets& offsets, std::int64_t step, int i) const {
    const int f = i / Bytes, pixel = lane_index() % kFragmentPixels;
    const int channel = (i % Bytes * 2 + lane_index() / kFragmentPixels) * (kFullAlignment / Bytes);
    const int column = first_column_of(f) + channel;
    const std::int64_t offset = offsets.of(first_pixel_of(f), pixel);
    return {place_in<Bytes>(f, pixel, channel), offset + column * step, offset >= 0 ? order_.channels - column : 0};
  }

  template <int Bytes>
  CONVOY_DEVICE void fill(const InputAccessor& z, bool has_vectors) const {
    const char* const data = static_cast<const char*>(z.data);
    const LaneOffsets offsets = offsets_in(z);
    if (has_vectors) {
      const int lane = fresh_lane_index();
#pragma unroll
      for (int i = 0; i < kPartFragments * Bytes; ++i) {
        const Run run = vector_run<Bytes>(offsets, lane, i);
        copy_async_if(run.channels > 0, run.place, data + run.offset, true);
      }
      commit_copies();
      return wait_for_copies<0>();
    }
    const std::int64_t step = z.addressing.channel * Bytes;
#pragma unroll 2
    for (int i = 0; i < kPartFragments * Bytes; ++i) {
      const Run run = scattered_run<Bytes>(offsets, step, i);
      Words<4> words{};
#pragma unroll
      for (int c = 0; c < kFullAlignment / Bytes; ++c) {
        if (c < run.channels)
          words[c * Bytes / 4] |= *reinterpret_cast<const BitsOf<Bytes>*>(data + run.offset + c * step)
                                  << c * Bytes % 4 * 8;
      }
      store_words(run.place, words);
    }
  }

  /// Where a lane's values lie in a row of eight pixels, of which a fragment has two: the place of a matrix's row for
  /// 16 bits, and otherwise that of its j-th pair.
  template <int Bytes>
  [[nodiscard]] CONVOY_DEVICE char* own_place(int lane, int row, int j = 0) const {
    if constexpr (Bytes == 2)
      return place_in<2>(row / 2, row % 2 * 8 + lane % 8, lane / 8 * 8);
    else
      return place_in<Bytes>(row / 2, row % 2 * 8 + lane / 4, 8 * j + lane % 4 * 2);
  }

  /// The index of the first value of such a row's j-th pair.
  static CONVOY_DEVICE int value_at(int row, int j) { return row / 2 * kFragmentValues + row % 2 * 2 + 4 * j; }

  template <class Z>
  CONVOY_DEVICE void add_from_buffer(float (&values)[kPartValues], const Addend& addend) const {
    const int lane = fresh_lane_index();
#pragma unroll
    for (int row = 0; row < 2 * kPartFragments; ++row) {
      Words<4> matrices{};
      if constexpr (sizeof(Z) == 2) matrices = load_matrices(own_place<2>(lane, row));
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        const Z z = sizeof(Z) == 2 ? element_of<Z>(matrices, i)
                                   : reinterpret_cast<const Z*>(own_place<sizeof(Z)>(lane, row, i / 2))[i % 2];
        float& value = values[value_at(row, i / 2) + i % 2];
        value = fmaf(addend.weight, real_of(z, addend.z), value);
      }
    }
  }

  template <class Packer>
  CONVOY_DEVICE void write(const Packer& packer, const float (&values)[kPartValues]) const {
    constexpr int kBytes = Packer::kBytes;
    const int lane = fresh_lane_index();
#pragma unroll
    for (int row = 0; row < 2 * kPartFragments; ++row) {
      const float* const v = values + value_at(row, 0);
      const auto words = pack(packer, {v[0], v[1], v[4], v[5], v[8], v[9], v[12], v[13]});
      if constexpr (kBytes == 2) {
        store_matrices(shared_address(own_place<2>(lane, row)), words);
      } else {
#pragma unroll
        for (int j = 0; j < 4; ++j) {
          if constexpr (kBytes == 4) {
            store_words(own_place<4>(lane, row, j), Words<2>{{words[2 * j], words[2 * j + 1]}});
          } else {
            *reinterpret_cast<std::uint16_t*>(own_place<1>(lane, row, j)) = element_of<std::uint16_t>(words, j);
          }
        }
      }
    }
  }

  template <int Bytes>
  CONVOY_DEVICE void drain() const {
    constexpr int kRuns = kPartFragments * Bytes;
    char* const y = static_cast<char*>(e_.y.data);
    if (route_.stores_vectors) {
      const int lane = fresh_lane_index();
      Run runs[kRuns];
      Words<4> vectors[kRuns];
#pragma unroll
      for (int i = 0; i < kRuns; ++i) {
        runs[i] = vector_run<Bytes>(y_, lane, i);
        vectors[i] = load_words<4>(runs[i].place);
      }
#pragma unroll
      for (int i = 0; i < kRuns; ++i) store_if(runs[i].channels > 0, y + runs[i].offset, vectors[i]);
      return;
    }
    const std::int64_t step = e_.y.addressing.channel * Bytes;
#pragma unroll 2
    for (int i = 0; i < kRuns; ++i) {
      if (i % Bytes * 2 * kFullAlignment / Bytes + first_column_of(i / Bytes) >= order_.channels) continue;
      const Run run = scattered_run<Bytes>(y_, step, i);
      const Words<4> words = load_words<4>(run.place);
#pragma unroll
      for (int c = 0; c < kFullAlignment / Bytes; ++c) {
        if (c < run.channels)
          *reinterpret_cast<BitsOf<Bytes>*>(y + run.offset + c * step) = element_of<BitsOf<Bytes>>(words, c);
      }
    }
  }

  const EpilogueArithmetic& e_;
  const PixelRoute& route_;
  Pixels pixels_;
  FragmentOrder order_;
  char* buffer_;
  LaneOffsets y_;
  std::uint64_t existing_;  ///< Has a bit for each pixel.
  int first_fragment_ = 0;
};

CONVOY_END_PER_FILE

// The store policy of a warp whose MMA rows are pixels. It finishes 32 pixels by 32 channels at a time, and passes them
// through a buffer of its own, from which the lanes store them. Each pixel may lie anywhere in the output.
//
// A thread's value 16 m + 4 j + 2 h + e is channel 8 j + 2 t + e of pixel 16 h + 8 m + g, in lane 4 g + t. That is the
// order of the accumulators of two MMA tiles m whose groups of 8 rows are interleaved.
#pragma once

#include <cstdint>
#include <type_traits>

#include "convoy/core/passes.hpp"
#include "convoy/gpu/arch/matrix_io.cuh"
#include "convoy/gpu/common/epilogue/arithmetic.cuh"
#include "convoy/gpu/common/indexing/pieces.cuh"
#include "convoy/gpu/common/indexing/pixel_index.cuh"

CONVOY_BEGIN_PER_FILE(gpu)

inline constexpr int kPixelTileSide = 32;
inline constexpr int kPixelTileValues = kPixelTileSide * kPixelTileSide / kWarpSize;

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
  bool stores_vectors = false;  ///< Otherwise each lane stores one pixel's elements, which suits planes.
  bool loads_pairs[kAddends] = {};

  explicit PixelRoute(const Problem& problem) {
    const std::int64_t channels = problem.y.shape.c() / problem.conv.group_count();
    const auto has_runs = [&](const TensorDesc& t, int bytes) {
      return has_pieces(t, true, bytes) && channels * size_of(t.type) % bytes == 0;
    };
    stores_vectors = has_runs(problem.y, kFullAlignment);
    for (int index = 0; index < kAddends; ++index) {
      const TensorDesc* const z = addend_of(problem, index);
      loads_pairs[index] = z != nullptr && has_runs(*z, 2 * size_of(z->type));
    }
  }

  /// Each type on this route adds code to the kernel.
  static Status check(const Problem& problem) {
    const DataType own = operand_type(problem.x.type), y = operand_type(problem.y.type);
    // The smooth activations are compiled to the precision of the operands' type.
    const bool suits_floats = problem.epilogue.bound_activation().is_piecewise_linear() || problem.epilogue.functor;
    bool takes = problem.y.lanes == 1 && (y == own || (y == DataType::fp32 && suits_floats));
    for (int index = 0; index < kAddends; ++index) {
      const TensorDesc* const z = addend_of(problem, index);
      takes = takes && (z == nullptr || (operand_type(z->type) == own && z->lanes == 1));
    }
    return takes ? Status{} : unsupported("y or an addend has lanes, or a type that it is not compiled for");
  }
};

/// `Pixels` has place(pixel) and coordinates(pixel, channel) for the tile's 32 pixels. The image of a place is -1 if
/// that pixel is no output.
template <class T, class Pixels>
class PixelTile : public StorePolicy {
 public:
  static constexpr bool kMayHaveSpareLanes = false;
  static constexpr bool kMayStoreExactSums = false;
  static constexpr bool kScalesAlways = true;
  static constexpr Limiter kLimiter = Limiter::special_functions;

  CONVOY_DEVICE PixelTile(const EpilogueArithmetic& arithmetic, const PixelRoute& route, const Pixels& pixels,
                          char* buffer, int end_channel)
      : e_(arithmetic), route_(route), pixels_(pixels), buffer_(buffer), end_channel_(end_channel) {}

  /// Asks L2 for the addends of so many channels, long before they are needed.
  CONVOY_DEVICE void prefetch(int first_channel, int channels) const {
    constexpr int kLineBytes = 128;
    if (!e_.has_addends() || own_.n < 0) return;
#pragma unroll 1
    for (int index = 0; index < kAddends; ++index) {
      if (!route_.loads_pairs[index]) continue;
      const InputAccessor& z = e_.addend(index).z;
      const int size = size_of(z.type);
      const char* const first = static_cast<const char*>(z.data) + (offset_in(z.addressing) + first_channel) * size;
#pragma unroll 1
      for (int byte = 0; byte < min(channels, end_channel_ - first_channel) * size; byte += kLineBytes)
        prefetch_to_l2(first + byte);
    }
  }

  /// `factors` are those from `first_channel` on.
  template <class Acc, class Functor>
  CONVOY_DEVICE void finish(const Acc (&accumulators)[kPixelTileValues], int first_channel, const PairFactors* factors,
                            const Functor& functor) {
    first_channel_ = first_channel;
    factors_ = factors + lane_index() % 4;
    float values[kPixelTileValues];
    e_.template apply<T>(accumulators, values, *this, functor);
    __syncwarp();
    if (e_.y.type == DataType::fp32) {
      write(PackFp32{}, values);
      return drain<4>();
    }
    with_own_packer<T>(e_, [&](const auto& packer) { write(packer, values); });
    drain<Traits<T>::kBytes>();
  }

  /// The sums over the pixels just stored as T, in the channel that has this lane's number.
  [[nodiscard]] CONVOY_DEVICE Deviations sum_channel() const {
    const unsigned existing = __ballot_sync(kAllLanes, own_.n >= 0);
    Deviations sums[2];
#pragma unroll
    for (int pixel = 0; pixel < kPixelTileSide; ++pixel) {
      const int offset = swizzled_offset(kPixelTileSide * sizeof(T), pixel, lane_index() * sizeof(T));
      const float stored = to_float(*reinterpret_cast<const T*>(buffer_ + offset));
      const double value = (existing >> pixel & 1) != 0 ? stored : 0.0F;
      sums[pixel % 2].add({value, value * value});
    }
    sums[0].add(sums[1]);
    return sums[0];
  }

  [[nodiscard]] CONVOY_DEVICE float multiplier(int i) const { return factors_[i / 4 % 4 * 4].multiplier[i % 2]; }
  [[nodiscard]] CONVOY_DEVICE float bias(int i) const { return factors_[i / 4 % 4 * 4].bias[i % 2]; }

  [[nodiscard]] CONVOY_DEVICE bool exists(int i) const {
    return channel_of(i) < end_channel_ && pixels_.place(pixel_of(i)).n >= 0;
  }

  [[nodiscard]] CONVOY_DEVICE Coordinates coordinates(int i) const {
    return pixels_.coordinates(pixel_of(i), channel_of(i));
  }

  CONVOY_DEVICE void add(float (&values)[kPixelTileValues], const Addend& addend, int index) const {
    add_as<T>(values, addend, route_.loads_pairs[index]);
  }

 private:
  static constexpr std::int64_t kAbsent = -1;

  static CONVOY_DEVICE int pixel_of(int i) { return i / 2 % 2 * 16 + i / 16 * 8 + lane_index() / 4; }
  static CONVOY_DEVICE int column_of(int i) { return i / 4 % 4 * 8 + lane_index() % 4 * 2 + i % 2; }
  [[nodiscard]] CONVOY_DEVICE int channel_of(int i) const { return first_channel_ + column_of(i); }

  /// Of channel 0 of the pixel that has this lane's number.
  [[nodiscard]] CONVOY_DEVICE std::int64_t offset_in(const Addressing& tensor) const {
    return own_.n >= 0 ? own_.n * tensor.outer + own_.row * tensor.row + own_.column * tensor.column : kAbsent;
  }

  template <class Z>
  CONVOY_DEVICE void add_as(float (&values)[kPixelTileValues], const Addend& addend, bool loads_pairs) const {
    struct alignas(2 * sizeof(Z)) Pair {
      Z element[2];
    };
    const InputAccessor& z = addend.z;
    const std::int64_t own = offset_in(z.addressing);
    Pair pairs[kPixelTileValues / 2] = {};
    const auto load_all = [&](auto load) {
#pragma unroll
      for (int row = 0; row < 4; ++row) {
        const int first = row / 2 * 16 + row % 2 * 2;
        const std::int64_t pixel = __shfl_sync(kAllLanes, own, pixel_of(first));
        const Z* const from = static_cast<const Z*>(z.data) + pixel + channel_of(0) * z.addressing.channel;
        const int channels = pixel != kAbsent ? end_channel_ - channel_of(0) : 0;
#pragma unroll
        for (int j = 0; j < 4; ++j) load(pairs[first / 2 + 2 * j], from, 8 * j, channels);
      }
    };
    if (loads_pairs) {
      load_all([](Pair& pair, const Z* from, int c, int channels) {
        if (c < channels) pair = *reinterpret_cast<const Pair*>(from + c);
      });
    } else {
      load_all([&](Pair& pair, const Z* from, int c, int channels) {
        if (c < channels) pair.element[0] = from[c * z.addressing.channel];
        if (c + 1 < channels) pair.element[1] = from[(c + 1) * z.addressing.channel];
      });
    }
    change_each(values, [&](float value, int i) {
      return fmaf(addend.weight, real_of(pairs[i / 2].element[i % 2], z), value);
    });
  }

  template <class Packer>
  CONVOY_DEVICE void write(const Packer& packer, const float (&values)[kPixelTileValues]) const {
    constexpr int kRowBytes = kPixelTileSide * Packer::kBytes;
#pragma unroll
    for (int row = 0; row < 4; ++row) {
      const int first = row / 2 * 16 + row % 2 * 2;
      const float* const v = values + first;
      const auto place = [&](int j) {
        return buffer_ + swizzled_offset(kRowBytes, pixel_of(first), column_of(4 * j) * Packer::kBytes);
      };
      const auto words = pack(packer, {v[0], v[1], v[4], v[5], v[8], v[9], v[12], v[13]});
      if constexpr (Packer::kBytes == 2) {
        const int pixel = pixel_of(first) - lane_index() / 4 + lane_index() % 8;
        store_matrices(shared_address(buffer_) + swizzled_offset(kRowBytes, pixel, lane_index() / 8 * 16), words);
      } else {
#pragma unroll
        for (int j = 0; j < 4; ++j) {
          if constexpr (Packer::kBytes == 4) {
            store_words(place(j), Words<2>{{words[2 * j], words[2 * j + 1]}});
          } else {
            *reinterpret_cast<std::uint16_t*>(place(j)) = element_of<std::uint16_t>(words, j);
          }
        }
      }
    }
  }

  template <int Bytes>
  CONVOY_DEVICE void drain() const {
    constexpr int kRowBytes = kPixelTileSide * Bytes;
    constexpr int kVectors = kRowBytes / kFullAlignment;
    constexpr int kVectorChannels = kFullAlignment / Bytes;
    const Addressing& y = e_.y.addressing;
    const std::int64_t own = offset_in(y);
    char* const first = static_cast<char*>(e_.y.data) + first_channel_ * y.channel * Bytes;
    const int channels = end_channel_ - first_channel_;
    __syncwarp();
    if (route_.stores_vectors) {
      const int vector = lane_index() % kVectors;
#pragma unroll
      for (int i = 0; i < kVectors; ++i) {
        const int pixel = (i * kWarpSize + lane_index()) / kVectors;
        const std::int64_t offset = __shfl_sync(kAllLanes, own, pixel);
        store_if(offset != kAbsent && vector * kVectorChannels < channels,
                 first + offset * Bytes + vector * kFullAlignment,
                 load_words<4>(buffer_ + swizzled_offset(kRowBytes, pixel, vector * kFullAlignment)));
      }
      return;
    }
    char* to = first + own * Bytes;
#pragma unroll 1
    for (int c = 0; c < min(channels, kPixelTileSide); c += kVectorChannels) {
      const Words<4> words = load_words<4>(buffer_ + swizzled_offset(kRowBytes, lane_index(), c * Bytes));
#pragma unroll
      for (int i = 0; i < kVectorChannels; ++i, to += y.channel * Bytes) {
        if (own != kAbsent && c + i < channels)
          *reinterpret_cast<BitsOf<Bytes>*>(to) = element_of<BitsOf<Bytes>>(words, i);
      }
    }
  }

  const EpilogueArithmetic& e_;
  const PixelRoute& route_;
  const Pixels& pixels_;
  PixelPlace own_ = pixels_.place(lane_index());
  char* buffer_;
  const PairFactors* factors_ = nullptr;
  int first_channel_ = 0, end_channel_;
};

CONVOY_END_PER_FILE

// The store policy of the wgmma kernels: a warpgroup's 64 channels of N pixels go from its accumulators, through the
// epilogue's arithmetic in registers, to a buffer in shared memory (output_route.cuh).
#pragma once

#include <cstdint>
#include <type_traits>

#include "convoy/gpu/arch/matrix_io.cuh"
#include "convoy/gpu/common/epilogue/output_route.cuh"

CONVOY_BEGIN_PER_FILE(gpu)

/// Rows are swizzled as TMA does it. They are cut into blocks of 128 bytes, or of 64 if those are the
/// elements, one after the other.
CONVOY_DEVICE unsigned buffer_offset(int element_bytes, unsigned rows, unsigned row, unsigned byte) {
  const unsigned width = element_bytes == 1 ? 64 : 128;
  const unsigned in_block = byte & (width - 1);
  const unsigned plain = (byte - in_block) * rows + row * width + in_block;
  return plain ^ (plain >> 3 & (element_bytes == 1 ? 0x30 : 0x70));
}

/// Where a warpgroup's tile lies in the output.
struct TilePlace {
  const PixelIndex& index;
  CountedImages counted;
  int first_channel, first_pixel;
  Phase phase{};
  bool is_shuffled = false;  ///< Column p of the MMA is pixel p ^ (p / 8 % 4).

  /// The image is -1 if the column is no output.
  [[nodiscard]] CONVOY_DEVICE PixelPlace pixel(int column) const {
    const auto [n, in_plane] =
        counted.counted_plane.divide(first_pixel + (is_shuffled ? column ^ column / 8 % 4 : column));
    const PixelPlace at = index.output(n * counted.plane + in_plane, phase);
    return {n < counted.images && in_plane < counted.plane && index.holds(at) ? n : -1, at.row, at.column};
  }
};

/// The addend that TMA has brought to shared memory, as a buffer whose rows are pixels.
struct LoadedAddend {
  int index;
  const char* buffer;
};

struct ChannelFactors {
  float multiplier[2], bias[2];
};

/// The scales and biases of a thread's two channels. They stay as they were stored until a tile's MMAs are issued,
/// because a conversion would hold those up until its load has landed.
class ThreadChannels {
 public:
  /// With a `period`, the arrays have only so many values, which repeat.
  CONVOY_DEVICE void load(const BoundEpilogue& e, int first_channel, int warp, int lane, int period = 0) {
    if (channel_ == first_channel) return;
    channel_ = first_channel;
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      int k = min(first_channel + warp * 16 + lane / 4 + 8 * i, static_cast<int>(e.channels) - 1);
      if (period > 0) k %= period;
      load_bits(e.scale, e.scale_type, k, scale_[i]);
      load_bits(e.bias, e.bias_type, k, bias_[i]);
    }
  }

  /// Called just before the wait for the last MMAs, it costs no time.
  [[nodiscard]] CONVOY_DEVICE ChannelFactors factors(const BoundEpilogue& e) const {
    ChannelFactors result;
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      result.multiplier[i] = e.scale != nullptr ? e.alpha * real_of_bits(scale_[i], e.scale_type) : e.alpha;
      result.bias[i] = real_of_bits(bias_[i], e.bias_type);
    }
    return result;
  }

 private:
  static CONVOY_DEVICE void load_bits(const void* data, DataType type, int k, std::uint32_t& bits) {
    if (data == nullptr) return;
    if (type == DataType::fp32) {
      bits = static_cast<const std::uint32_t*>(data)[k];
    } else {
      bits = static_cast<const std::uint16_t*>(data)[k];
    }
  }

  std::uint32_t scale_[2] = {}, bias_[2] = {};
  int channel_ = -1;
};

/// A thread's values 4 j to 4 j + 3 are channels g and g + 8 of pixels 8 j + 2 t and the next, in lane 4 g + t.
template <class T, int N>
class WgmmaTile {
 public:
  /// `warp` counts within the warpgroup.
  CONVOY_DEVICE WgmmaTile(int warp, int lane) : warp_(warp), lane_(lane) {}

  /// The two flags say whether the kernel can have a LoadedAddend, and an output of another type than T.
  template <bool MayLoad, bool MayWiden, class Functor>
  CONVOY_DEVICE void finish(Accumulator<T>* accumulators, const EpilogueArithmetic& epilogue,
                            [[maybe_unused]] const ZeroPointCorrection& correction, const ChannelFactors& factors,
                            const TilePlace& place, LoadedAddend loaded, const Functor& functor) {
    const Policy<MayLoad, MayWiden> policy{{}, *this, factors, place, loaded, static_cast<int>(epilogue.channels)};
    if constexpr (Traits<T>::kIsInteger) {
      if (__builtin_expect(correction.sums != nullptr, false)) correct(accumulators, correction, policy);
    }
    epilogue.template apply<T>(accumulators, values_, policy, functor);
  }

  template <class Packer>
  [[nodiscard]] CONVOY_DEVICE std::uint32_t word(const Packer& packer, int first) const {
    return packer(values_ + first);
  }

  /// Four bytes: both channels of the first pixel, then of the second.
  template <class Packer>
  [[nodiscard]] CONVOY_DEVICE std::uint32_t word_by_pixel(const Packer& packer, int first) const {
    const float reordered[4] = {values_[first], values_[first + 2], values_[first + 1], values_[first + 3]};
    return packer(reordered);
  }

  /// To a buffer whose rows are pixels.
  template <class Packer>
  CONVOY_DEVICE void write(const Packer& packer, char* buffer) const {
    if constexpr (Packer::kBytes == 1) {
      write_bytes(packer, shared_address(buffer) + buffer_offset(1, N, lane_, 16 * warp_));
    } else if constexpr (Packer::kBytes == 2) {
#pragma unroll
      for (int i = 0; i < N / 2; i += 8) {
        store_matrices_transposed(shared_address(buffer) + matrix_offset(i), matrices(packer, i));
      }
    } else {
#pragma unroll
      for (int i = 0; i < N / 2; ++i) store_words(buffer + element_offset(4, i), Words<1>{{word(packer, i)}});
    }
  }

  /// 16-bit elements to a buffer whose rows are channels.
  template <class Packer>
  CONVOY_DEVICE void write_planes(const Packer& packer, char* buffer) const {
    const int channel = 16 * warp_ + lane_ / 8 % 2 * 8 + lane_ % 8;
    const unsigned first = shared_address(buffer) + buffer_offset(2, kSubtileChannels, channel, lane_ / 16 * 16);
#pragma unroll
    for (int i = 0; i < N / 2; i += 8) {
      store_matrices((first ^ (4 * i % 128)) + buffer_offset(2, kSubtileChannels, 0, 4 * i / 128 * 128),
                     matrices(packer, i));
    }
  }

  /// FP32 to a buffer whose rows are channels.
  CONVOY_DEVICE void write_planes(const PackFp32& packer, char* buffer) const {
    const unsigned first = buffer_offset(4, kSubtileChannels, 16 * warp_ + lane_ / 4, 8 * (lane_ % 4));
#pragma unroll
    for (int i = 0; i < N / 2; i += 2) {
      store_words(buffer + (first ^ (i / 4 % 4 * 32)) + buffer_offset(4, kSubtileChannels, i / 2 % 2 * 8, i / 16 * 128),
                  Words<2>{{word(packer, i), word(packer, i + 1)}});
    }
  }

  /// Bytes to a buffer whose rows are channels, or groups of 2^lane_bits of them.
  template <class Packer>
  CONVOY_DEVICE void write_byte_planes(const Packer& packer, char* buffer, [[maybe_unused]] int lane_bits) const {
    if constexpr (N % kSubtilePixels == 0) {
      if (lane_bits == 2) return write_quads(packer, buffer);
      if (lane_bits > 2) {
        // A box has two rows of 32 pixels.
        return write_bytes(packer, shared_address(buffer) + warp_ / 2 * 1024 + lane_ * 32 + warp_ % 2 * 16);
      }
    }
    write_byte_pairs(packer, buffer);
  }

 private:
  template <bool MayLoad, bool MayWiden>
  struct Policy : StorePolicy {
    static constexpr bool kMayStoreExactSums = MayWiden;
    static constexpr bool kMayHaveSpareLanes = false;
    static constexpr bool kScalesAlways = true;
    static constexpr bool kHasSmallAdd = true;
    static constexpr Limiter kLimiter = Limiter::special_functions;

    const WgmmaTile& tile;
    const ChannelFactors& factors;
    const TilePlace& place;
    LoadedAddend loaded;
    int channels;

    [[nodiscard]] CONVOY_DEVICE int column(int i) const { return i / 4 * 8 + tile.lane_ % 4 * 2 + i % 2; }
    [[nodiscard]] CONVOY_DEVICE int channel(int i) const {
      return place.first_channel + 16 * tile.warp_ + tile.lane_ / 4 + i / 2 % 2 * 8;
    }
    [[nodiscard]] CONVOY_DEVICE int real_channel(int i) const { return min(channel(i), channels - 1); }

    [[nodiscard]] CONVOY_DEVICE float multiplier(int i) const { return factors.multiplier[i / 2 % 2]; }
    [[nodiscard]] CONVOY_DEVICE float bias(int i) const { return factors.bias[i / 2 % 2]; }
    [[nodiscard]] CONVOY_DEVICE bool exists(int i) const {
      return channel(i) < channels && place.pixel(column(i)).n >= 0;
    }

    [[nodiscard]] CONVOY_DEVICE Coordinates coordinates(int i) const {
      const PixelPlace at = place.pixel(column(i));
      return {at.n, channel(i), at.row, at.column};
    }

    CONVOY_DEVICE void add(float (&values)[N / 2], const Addend& addend, int index) const {
      if (MayLoad && index == loaded.index) return tile.add_buffer(values, loaded.buffer, addend);
      // Any other addend has one value for each image and channel.
      const auto plane = static_cast<unsigned>(place.counted.counted_plane.value());
      auto [n, past_start] = place.counted.counted_plane.divide(place.first_pixel);
#pragma unroll 1
      for (; past_start > -N && n < place.counted.images; ++n, past_start -= plane) {
        const float z[2] = {addend.z.load<Traits<T>::kIsFp8>({n, real_channel(0), 0, 0}),
                            addend.z.load<Traits<T>::kIsFp8>({n, real_channel(2), 0, 0})};
        change_each(values, [&, first = column(0) + past_start](float value, int i) {
          return static_cast<unsigned>(first + i / 4 * 8 + i % 2) < plane ? value + z[i / 2 % 2] : value;
        });
      }
    }
  };

  /// The lanes find the border classes of one pixel each, and the warp then goes through the few that occur.
  template <class AnyPolicy>
  CONVOY_DEVICE void correct(std::int32_t* accumulators, const ZeroPointCorrection& correction,
                             const AnyPolicy& policy) const {
    constexpr int kDone = INT32_MAX;
    int classes[N / kWarpSize];
#pragma unroll
    for (int i = 0; i < N / kWarpSize; ++i) {
      const PixelPlace at = policy.place.pixel(i * kWarpSize + lane_);
      classes[i] = at.n >= 0 ? correction.borders.class_of(at.row, at.column) : kDone;
    }
#pragma unroll 1
    for (;;) {
      int least = kDone;
#pragma unroll
      for (const int one : classes) least = min(least, one);
      least = warp_minimum(least);
      if (least == kDone) return;
      const std::uint32_t amounts[2] = {correction.for_zero_point(least, policy.real_channel(0)),
                                        correction.for_zero_point(least, policy.real_channel(2))};
#pragma unroll
      for (int i = 0; i < N / kWarpSize; ++i) {
        const unsigned members = __ballot_sync(kAllLanes, classes[i] == least) >> policy.column(0);
        if (classes[i] == least) classes[i] = kDone;
#pragma unroll
        for (int j = 0; j < 16; ++j) {
          std::int32_t& accumulator = accumulators[16 * i + j];
          if ((members >> (j / 4 * 8 + j % 2) & 1) != 0)
            accumulator = static_cast<std::int32_t>(accumulator + amounts[j / 2 % 2]);
        }
      }
    }
  }

  /// `first` is where the warp's 16 channels of the lane's pixel go. Only 16-bit elements can be transposed, so lanes
  /// first trade bytes until row g holds channels 2 g and 2 g + 1.
  template <class Packer>
  CONVOY_DEVICE void write_bytes(const Packer& packer, std::uint32_t first) const {
    const int source = lane_ / 4 % 4 * 8 + lane_ % 4;
    const auto pairs = [&](int i) {
      const std::uint32_t bytes = word(packer, i);
      return __byte_perm(__shfl_sync(kAllLanes, bytes, source), __shfl_sync(kAllLanes, bytes, source + 4),
                         lane_ < 16 ? 0x5140 : 0x7362);
    };
#pragma unroll
    for (int i = 0; i < N / 2; i += 16) {
      store_matrices_transposed(first + 2 * i * 64, {{pairs(i), pairs(i + 4), pairs(i + 8), pairs(i + 12)}});
    }
  }

  template <class Packer>
  CONVOY_DEVICE void write_byte_pairs(const Packer& packer, char* buffer) const {
    const unsigned first = buffer_offset(1, kSubtileChannels, 16 * warp_ + lane_ / 4, 2 * (lane_ % 4));
#pragma unroll
    for (int i = 0; i < N / 2; i += 4) {
      const std::uint32_t bytes = word(packer, i);
      char* const to = buffer + (first ^ (2 * i % 64)) + buffer_offset(1, kSubtileChannels, 0, i / 32 * 64);
      *reinterpret_cast<std::uint16_t*>(to) = static_cast<std::uint16_t>(bytes);
      *reinterpret_cast<std::uint16_t*>(to + 8 * 64) = static_cast<std::uint16_t>(bytes >> 16);
    }
  }

  /// A box of VECT_C4 has 16 rows of 32 words. Four lanes with consecutive channels transpose their bytes.
  template <class Packer>
  CONVOY_DEVICE void write_quads(const Packer& packer, char* buffer) const {
    const int g = lane_ / 4;
    const unsigned first = buffer_offset(4, 16, 4 * warp_ + g / 4 + (g & 2), 4 * (2 * (lane_ % 4) + g % 2));
#pragma unroll
    for (int i = 0; i < N / 2; i += 4) {
      std::uint32_t bytes = word(packer, i);
      bytes = __byte_perm(bytes, __shfl_xor_sync(kAllLanes, bytes, 4), (g & 1) != 0 ? 0x3715 : 0x6240);
      bytes = __byte_perm(bytes, __shfl_xor_sync(kAllLanes, bytes, 8), (g & 2) != 0 ? 0x3276 : 0x5410);
      store_words(buffer + (first ^ (i / 4 % 4 * 32)) + i / 16 * 2048, Words<1>{{bytes}});
    }
  }

  template <class Packer>
  [[nodiscard]] CONVOY_DEVICE Words<4> matrices(const Packer& packer, int i) const {
    return {{word(packer, i), word(packer, i + 2), word(packer, i + 4), word(packer, i + 6)}};
  }

  // Where a thread's values lie in a buffer whose rows are pixels: as rows of 16-bit matrices, and one by one.
  [[nodiscard]] CONVOY_DEVICE unsigned matrix_offset(int value) const {
    return buffer_offset(2, N, lane_ / 16 * 8 + lane_ % 8, 2 * (16 * warp_ + lane_ / 8 % 2 * 8)) + 2 * value * 128;
  }

  [[nodiscard]] CONVOY_DEVICE unsigned element_offset(int size, int value) const {
    const int channel = 16 * warp_ + value / 2 % 2 * 8 + lane_ / 4;
    return buffer_offset(size, N, 2 * (lane_ % 4) + value % 2, size * channel) + value / 4 * 8 * (size == 1 ? 64 : 128);
  }

  CONVOY_DEVICE void add_buffer(float (&values)[N / 2], const char* buffer, const Addend& addend) const {
    if constexpr (sizeof(T) == 2) {
#pragma unroll
      for (int i = 0; i < N / 2; i += 8) {
        const Words<4> words = load_matrices_transposed(buffer + matrix_offset(i));
#pragma unroll
        for (int j = 0; j < 8; ++j)
          values[i + j] = fmaf(addend.weight, to_float(element_of<T>(words, j)), values[i + j]);
      }
    } else {
      change_each(values, [&, z = addend.z](float value, int i) {
        const T element = *reinterpret_cast<const T*>(buffer + element_offset(sizeof(T), i));
        return fmaf(addend.weight, real_of(element, z), value);
      });
    }
  }

  int warp_, lane_;
  float values_[N / 2];
};

CONVOY_END_PER_FILE

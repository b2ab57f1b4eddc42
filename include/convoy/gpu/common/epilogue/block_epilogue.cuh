// The store policy for a thread that holds blocks of 4 consecutive channels by a run of consecutive pixels. Such a
// block moves in whole vectors along either of its sides, so a thread writes every layout straight from its registers.
//
// If y has a quick type (pack.cuh) and nothing is added to it, all of a thread's blocks are finished at once. Any other
// epilogue takes the runs one by one in rolled loops, which keeps the usual path short and the kernel quick to compile.
#pragma once

#include <cstdint>

#include "convoy/gpu/common/epilogue/arithmetic.cuh"
#include "convoy/gpu/common/indexing/pieces.cuh"

CONVOY_BEGIN_PER_FILE(gpu)

inline constexpr int kBlockChannels = 4;

template <class T, int Run>
struct PixelRun {
  T pixel[Run];
};

template <class T, int Run>
struct Block {
  PixelRun<T, Run> channel[kBlockChannels];
};

/// Where a run of pixels starts in the output, and how many of them exist.
struct RunPlace {
  int row, column, pixels;
};

enum class BlockOrder : std::uint8_t {
  channels,            ///< A vector for each pixel: NHWC and VECT_C.
  pixels,              ///< A vector for each channel: NCHW.
  whole_block,         ///< Bytes in 4 lanes, where a block is contiguous.
  scattered_channels,  ///< Element by element.
  scattered_pixels,    ///< Element by element, after lanes trade values so that a warp writes along the row.
};

inline BlockOrder block_order_for(const TensorDesc& y, int run) {
  const Addressing at = addressing_of(y);
  const int size = size_of(y.type);
  if (has_short_strides(y)) {
    if (size == 1 && y.lanes == kBlockChannels && at.column == kBlockChannels && y.shape.w() % run == 0 &&
        y.alignment >= kFullAlignment && (at.outer | at.channel | at.row) % kFullAlignment == 0) {
      return BlockOrder::whole_block;
    }
    if (has_pieces(y, false, run * size)) return BlockOrder::pixels;
    if (has_pieces(y, true, kBlockChannels * size)) return BlockOrder::channels;
  }
  return y.lanes == 1 && at.column < at.channel ? BlockOrder::scattered_pixels : BlockOrder::scattered_channels;
}

/// The multipliers and biases of a warp's 32 channels. Each lane keeps one channel's, which takes only two registers.
struct WarpChannels {
  float multiplier[1] = {}, bias[1] = {};
  int first = -1;
};

/// T is the operands' type.
template <class T, int Run>
class BlockEpilogue {
 public:
  BlockEpilogue(const Problem& problem, const Arguments& args)
      : e_(problem, args),
        order_(block_order_for(problem.y, Run)),
        is_usual_(is_quick_output(problem.y.type, data_type_of<T>) && !e_.has_addends()),
        is_requantisation_(e_.only_rounds_to(data_type_of<T>) && has_vectors()) {}

  /// Call it before the MMAs, which hide its latency.
  CONVOY_DEVICE void prepare(WarpChannels& channels, int first) const {
    if (!e_.is_affine() || channels.first == first) return;
    channels.first = first;
    load_channel_values(e_, first + lane_index(), channels.multiplier, channels.bias);
  }

  /// Finishes and stores channels k to k + 3 of image n, with block i at locate(i). The whole warp calls it, and lanes
  /// `LaneStride` apart hold consecutive groups of channels of the same pixels, eight groups in all.
  template <int LaneStride, class Acc, int Count, class Locate, class Functor>
  CONVOY_DEVICE void finish(Block<Acc, Run> (&blocks)[Count], const WarpChannels& channels, int n, int k, Locate locate,
                            const Functor& functor) const {
    if constexpr (Traits<T>::kBytes == 1) {
      if (__builtin_expect(is_requantisation_, true)) return requantise<Count>(blocks, channels, n, k, locate);
    }
    if constexpr (!Traits<T>::kIsFp8) {
      if (__builtin_expect(is_usual_, true))
        return finish_usual<LaneStride, Count>(blocks, channels, n, k, locate, functor);
    }
#pragma unroll 1
    for (int b = 0;; ++b) {
      // Unless k is hidden, every route's addresses are worked out before the loop, and spill.
      const auto own_k = static_cast<int>(pinned(k));
      const RunPlace place = locate(b);
      // FP8's many output types leave no registers for all the blocks at once.
      if (Traits<T>::kIsFp8 && is_usual_) {
        finish_usual<LaneStride, 1>(blocks, channels, n, own_k, [&](int /*block*/) { return place; }, functor);
      } else {
        finish_any(blocks[0], channels, n, own_k, place, functor);
      }
      if (b + 1 == Count) return;
#pragma unroll
      for (int i = 0; i + 1 < Count; ++i) blocks[i] = blocks[i + 1];
    }
  }

 private:
  static constexpr int kBlockValues = kBlockChannels * Run;

  [[nodiscard]] CONVOY_HOST_DEVICE bool has_vectors() const { return order_ <= BlockOrder::whole_block; }

  /// Describes values in the order [block][channel][pixel].
  template <class Locate, bool MayAdd>
  struct Policy : StorePolicy {
    static constexpr bool kMayAdd = MayAdd;
    static constexpr Limiter kLimiter = Limiter::special_functions;  ///< A first layer has few MMAs for each output.

    const BlockEpilogue& own;
    int n, k;
    Locate locate;
    float multipliers[kBlockChannels] = {}, biases[kBlockChannels] = {};

    template <int Channels>
    CONVOY_DEVICE void fetch(const WarpChannels& channels) {
#pragma unroll
      for (int c = 0; c < Channels; ++c) {
        multipliers[c] = __shfl_sync(kAllLanes, channels.multiplier[0], k + c - channels.first);
        biases[c] = __shfl_sync(kAllLanes, channels.bias[0], k + c - channels.first);
      }
    }

    static CONVOY_DEVICE int channel(int i) { return i / Run % kBlockChannels; }
    [[nodiscard]] CONVOY_DEVICE float multiplier(int i) const { return multipliers[channel(i)]; }
    [[nodiscard]] CONVOY_DEVICE float bias(int i) const { return biases[channel(i)]; }
    [[nodiscard]] CONVOY_DEVICE bool is_spare_lane(int i) const { return channel(i) >= own.channels_from(k); }
    [[nodiscard]] CONVOY_DEVICE bool exists(int i) const {
      return !is_spare_lane(i) && i % Run < locate(i / kBlockValues).pixels;
    }
    [[nodiscard]] CONVOY_DEVICE Coordinates coordinates(int i) const {
      const RunPlace place = locate(i / kBlockValues);
      return {n, k + channel(i), place.row, place.column + i % Run};
    }

    /// Takes one run. It branches once on the type, and the last pixel stands in for those that do not exist, so that
    /// all the loads are in flight together.
    CONVOY_DEVICE void add(float (&values)[Run], const Addend& addend, int /*index*/) const {
      if (!exists(0)) return;
      const InputAccessor& z = addend.z;
      const std::int64_t first = z.addressing.offset(coordinates(0));
      with_element_type<AnyOutputOf<T>>(z.type, [&](auto element) {
        change_each(values, [&](float value, int i) {
          const std::int64_t index = first + min(i, locate(0).pixels - 1) * z.addressing.column;
          return fmaf(addend.weight, real_of(load_element<decltype(element)>(z.data, index), z.quantization), value);
        });
      });
    }
  };

  [[nodiscard]] CONVOY_DEVICE int channels_from(int k) const { return static_cast<int>(e_.channels) - k; }

  template <class Acc, int Count>
  static CONVOY_DEVICE void gather(float (&values)[Count], const Block<Acc, Run>* blocks) {
    change_each(values, [&](float, int i) {
      return static_cast<float>(blocks[i / kBlockValues].channel[i / Run % kBlockChannels].pixel[i % Run]);
    });
  }

  template <int Count, class Acc, class Locate>
  CONVOY_DEVICE void requantise(const Block<Acc, Run>* blocks, const WarpChannels& channels, int n, int k,
                                Locate locate) const {
    float values[Count * kBlockValues];
    gather(values, blocks);
    if (e_.is_affine()) {
      Policy<Locate, false> policy{{}, *this, n, k, locate};
      policy.template fetch<kBlockChannels>(channels);
      EpilogueArithmetic::scale_and_shift(values, policy);
    }
    with_packer<T>(data_type_of<T>, 0, [&](auto packer) { store_vectors<Count>(packer, values, n, k, locate); });
  }

  template <int LaneStride, int Count, class Acc, class Locate, class Functor>
  CONVOY_DEVICE void finish_usual(const Block<Acc, Run>* blocks, const WarpChannels& channels, int n, int k,
                                  Locate locate, const Functor& functor) const {
    float values[Count * kBlockValues];
    gather(values, blocks);
    Policy<Locate, false> policy{{}, *this, n, k, locate};
    if (e_.is_affine()) policy.template fetch<kBlockChannels>(channels);
    e_.apply<QuickOutputOf<T>>(values, values, policy, functor);
    with_packer<QuickOutputOf<T>>(e_.y.type, e_.y.quantization.zero_point, [&](auto packer) {
      if (__builtin_expect(has_vectors(), true)) return store_vectors<Count>(packer, values, n, k, locate);
#pragma unroll
      for (int b = 0; b < Count; ++b) store_elements<LaneStride>(packer, values + b * kBlockValues, n, k, locate(b));
    });
  }

  template <class Packer>
  static CONVOY_DEVICE auto pack_pixel(const Packer& packer, const float* block, int i) {
    return pack(packer, {block[i], block[Run + i], block[2 * Run + i], block[3 * Run + i]});
  }

  template <int Count, class Packer, class Locate>
  CONVOY_DEVICE void store_vectors(const Packer& packer, const float* values, int n, int k, Locate locate) const {
    constexpr int kBytes = Packer::kBytes;
    const Addressing& at = e_.y.addressing;
    if (k >= e_.stored_channels) return;
    char* const origin = static_cast<char*>(e_.y.data) + at.offset({n, k, 0, 0}) * kBytes;
    const auto each_block = [&](auto use) {
#pragma unroll
      for (int b = 0; b < Count; ++b) {
        const auto [row, column, pixels] = locate(b);
        if (pixels <= 0) continue;
        use(b,
            advance(advance(origin, row, static_cast<int>(at.row) * kBytes), column,
                    static_cast<int>(at.column) * kBytes),
            pixels);
      }
    };
    if (order_ == BlockOrder::channels) {
      each_block([&](int b, char* to, int pixels) {
#pragma unroll
        for (int i = 0; i < Run; ++i) {
          const auto words = pack_pixel(packer, values + b * kBlockValues, i);
          if (i < pixels) store_words(advance(to, i, static_cast<int>(at.column) * kBytes), words);
        }
      });
    } else if (order_ == BlockOrder::pixels) {
      each_block([&](int b, char* to, int /*pixels*/) {
#pragma unroll
        for (int c = 0; c < kBlockChannels; ++c, to += at.channel * kBytes) {
          float run[Run];
          change_each(run, [&](float, int i) { return values[b * kBlockValues + c * Run + i]; });
          const auto words = pack(packer, run);
          if (c < channels_from(k)) store_words(to, words);
        }
      });
    } else if constexpr (kBytes == 1) {
      each_block([&](int b, char* to, int /*pixels*/) {
        Words<Run> words;
#pragma unroll
        for (int i = 0; i < Run; ++i) words[i] = pack_pixel(packer, values + b * kBlockValues, i)[0];
        store_words(to, words);
      });
    }
  }

  /// After a trade between lanes, a thread has one pixel of `Run` groups of channels, in place of a run of one group.
  template <int LaneStride, class Packer>
  CONVOY_DEVICE void store_elements(const Packer& packer, const float* block, int n, int k, RunPlace place) const {
    constexpr int kBytes = Packer::kBytes;
    const Addressing& at = e_.y.addressing;
    const bool trades = order_ == BlockOrder::scattered_pixels;
    std::uint32_t words[kBytes][Run];
#pragma unroll
    for (int i = 0; i < kBytes * Run; ++i) words[i / Run][i % Run] = pack_pixel(packer, block, i % Run)[i / Run];
    const int pixel = trades ? static_cast<int>(threadIdx.x / LaneStride % Run) : 0;
    if (trades) {
#pragma unroll
      for (auto& word : words) transpose_across_lanes<LaneStride>(word);
    }
    const int first = k - pixel * kBlockChannels;
    const std::int64_t step = trades ? kBlockChannels * at.channel : at.column;
    auto* const origin =
        static_cast<BitsOf<kBytes>*>(e_.y.data) + at.offset({n, first, place.row, place.column + pixel});
#pragma unroll
    for (int c = 0; c < kBlockChannels; ++c) {
      const int channels = static_cast<int>(e_.stored_channels) - first - c;
      const int most = trades ? ceil_div(channels, kBlockChannels) : place.pixels;
      const int count = channels > 0 && pixel < place.pixels ? most : 0;
      auto* to = origin + at.channel_offset(c);
#pragma unroll
      for (int i = 0; i < Run; ++i, to += step) {
        if (i < count) *to = static_cast<BitsOf<kBytes>>(words[c * kBytes / 4][i] >> (c * kBytes % 4 * 8));
      }
    }
  }

  template <class Acc, class Functor>
  CONVOY_DEVICE void finish_any(Block<Acc, Run>& block, const WarpChannels& channels, int n, int k,
                                const RunPlace& place, const Functor& functor) const {
    const auto locate = [&](int /*block*/) { return place; };
    rolled_for_each(block.channel, [&](PixelRun<Acc, Run>& run, int c) {
      Policy<decltype(locate), true> policy{{}, *this, n, k + c, locate};
      policy.template fetch<1>(channels);
      float values[Run];
      e_.apply<AnyOutputOf<T>>(run.pixel, values, policy, functor);
#pragma unroll
      for (int i = 0; i < Run; ++i) run.pixel[i] = bit_cast<Acc>(values[i]);
      if (has_vectors() || k + c >= e_.stored_channels) return;
      rolled_for_each(values, [&](float value, int i) {
        const std::int64_t offset = e_.y.addressing.offset(policy.coordinates(i));
        if (i < place.pixels)
          pack_one<AnyOutputOf<T>>(static_cast<char*>(e_.y.data) + offset * size_of(e_.y.type), e_.y, value);
      });
    });
    if (!has_vectors()) return;
    float values[kBlockValues];
    change_each(values, [&](float, int i) { return bit_cast<float>(block.channel[i / Run].pixel[i % Run]); });
    with_packer<AnyOutputOf<T>>(e_.y.type, e_.y.quantization.zero_point,
                                [&](auto packer) { store_vectors<1>(packer, values, n, k, locate); });
  }

  EpilogueArithmetic e_;
  BlockOrder order_;
  bool is_usual_;
  bool is_requantisation_;  ///< Bytes are stored after their scale and bias, and one test covers all that it skips.
};

CONVOY_END_PER_FILE

// The MMAs on tensor cores, with taps and channels flattened into one reduction.
//
// The filter is the MMA's A operand, packed in fragment order. The pixels are B, and each lane's share of a fragment is
// one or two slots of the patch: no im2col matrix is ever built. Channels and pixels are assigned to rows and columns
// so that a lane ends up with whole blocks for the epilogue.
#pragma once

#include <cstdint>

#include "convoy/gpu/common/epilogue/block_epilogue.cuh"
#include "convoy/gpu/common/operands/multipliers.cuh"
#include "convoy/gpu/few_channel/patch.cuh"

CONVOY_BEGIN_PER_FILE(gpu::few_channel)

/// With `Compensated`, T is float and each product is three TF32 MMAs, which keeps FP32's accuracy. FP8 becomes FP16
/// on its way into the patch, so that the main loop converts nothing.
template <class T, bool Compensated = false>
class TensorCoreMma : public OnTensorCores<T, Compensated> {
  using Cores = OnTensorCores<T, Compensated>;
  using Multiplied = Traits<Widened<T>>;

 public:
  static constexpr int kRun = Traits<T>::kIsFp32 ? 4 : 8;
  static constexpr int kRunsPerThread = 16 / kRun;
  static constexpr int kMostTeams = Compensated ? 3 : 4;  ///< The split operands need more registers.
  using Accumulators = Block<Accumulator<T>, kRun>[kRunsPerThread];

  static constexpr int kChannelLaneStride = 4;

  /// A slot is a whole pixel, except for TF32, which has a plane for each channel.
  static constexpr int kSlotBytes = Multiplied::kIs16Bit ? 8 : 4;
  static constexpr int planes_for(int channels) { return Traits<T>::kIsFp32 ? channels : 1; }

  /// Zeros after the patch, which the taps that fill up the last k-block read: a zero weight would not remove infinity.
  static constexpr int kZeroSlots = kRun;

  /// A load spans four taps, which may lie in different lines. This pitch puts those in different banks.
  static int pitch_for(const Taps& taps, int outputs) {
    const int needed = outputs + taps.reach();
    return needed + (8 + (taps.reach() + 2) % 8 - needed % 8) % 8;
  }

  TensorCoreMma(const Taps& taps, const Patch& patch)
      : taps_(taps),
        patch_(patch),
        k_blocks_(ceil_div(taps.count(), kTapsPerKBlock)),
        patch_bytes_(patch.slots() * kSlotBytes) {}

  [[nodiscard]] double products_per_output() const { return k_blocks_ * Multiplied::kMmaDepth * Cores::kMmasEach; }

  [[nodiscard]] Accumulation accumulation(std::int64_t length) const {
    return Compensated ? Accumulation{length, 3, k_blocks_} : Accumulation{length, k_blocks_, 0};
  }

  /// A multiprocessor's clocks for one warp's turn: the tensor cores' or shared memory's, whichever are more.
  [[nodiscard]] double clocks(const Device& device) const {
    constexpr double kPixels = kRunsAcrossWarp * kRunsPerThread * kRun;
    return std::max(Cores::clocks(device, kPixels * kWarpChannels * k_blocks_ * Multiplied::kMmaDepth),
                    k_blocks_ * (kPixels + kWarpChannels) * 32 / 128);
  }

  /// [k-block][lane % 4][2]: the byte offsets of the lane's taps in the patch. Each k-block fetches the next one's.
  [[nodiscard]] CONVOY_HOST_DEVICE int table_words() const { return (k_blocks_ + 1) * kTableKBlockWords; }

  [[nodiscard]] CONVOY_DEVICE std::uint32_t table_word(int index) const {
    const int tap = tap_of(index / kTableKBlockWords, index / 2 % 4, index % 2);
    return tap < taps_.count() ? patch_.slot_of(taps_, taps_[tap]) * kSlotBytes : kBeyondPatch;
  }

  /// [channel]: the sum of its weights, for the input's zero point. Then [k-block][half of the rows][lane]: A
  /// fragments.
  [[nodiscard]] CONVOY_HOST_DEVICE int chunk_words() const { return kWarpChannels + k_blocks_ * kKBlockWords; }

  [[nodiscard]] CONVOY_DEVICE std::uint32_t chunk_word(int index, const ChunkWeights<T>& weights) const {
    if (index < kWarpChannels) return sum_of_weights(weights, index);
    const int word = index - kWarpChannels;
    const int lane = word / 4 % kWarpSize;
    const int part = word % 4;
    const int k = channel_group(lane) * kBlockChannels + word / (kKBlockWords / 2) % 2 * 2 + part % 2;
    const int tap = tap_of(word / kKBlockWords, lane % 4, part / 2);
    if (tap >= taps_.count()) return 0;
    const auto [plane, r, s] = taps_[tap];
    const int first = Multiplied::kIs16Bit ? part / 2 * 2 : plane;
    std::uint32_t bits = 0;
    for (int i = 0; i < 4 / Multiplied::kBytes; ++i) bits |= weights.bits(k, first + i, r, s) << (8 * kBytes * i);
    if constexpr (Traits<T>::kIsFp8) bits = widen_pair<E4M3>(bits, 0);
    return Cores::kRoundsToTf32 ? round_to_tf32(bits) : bits;
  }

  CONVOY_DEVICE void store_pixel(char* patch, int slot, const Pixel<T>& pixel, int /*zero_point*/) const {
    if constexpr (Traits<T>::kIsFp32) {
#pragma unroll
      for (int c = 0; c < kMaxChannels; ++c) {
        auto* const plane = reinterpret_cast<std::uint32_t*>(patch) + c * patch_.plane_slots();
        if (c < patch_.planes) plane[slot] = Cores::kRoundsToTf32 ? round_to_tf32(pixel[c]) : pixel[c];
      }
    } else if constexpr (Traits<T>::kIsFp8) {
      store_words(patch + slot * kSlotBytes, Words<2>{{widen_pair<T>(pixel[0], 0), widen_pair<T>(pixel[0], 1)}});
    } else {
      store_words(patch + slot * kSlotBytes, pixel);
    }
  }

  static CONVOY_DEVICE int channel_group(int lane) { return lane / 4; }
  static CONVOY_DEVICE int run_across_warp(int lane) { return lane % 4; }

  /// `slot_of(i)` is where the warp's i-th run starts in the patch.
  template <class SlotOf>
  CONVOY_DEVICE void accumulate(Accumulators& accumulators, const char* patch, const std::uint32_t* table,
                                const std::uint32_t* chunk, int zero_point, SlotOf slot_of) const {
    const int lane = lane_index();
    int pixels[kRunsPerThread];  // Byte offsets. A lane loads B's column lane / 4, which is not one that it owns.
#pragma unroll
    for (int b = 0; b < kRunsPerThread; ++b) {
      pixels[b] = (slot_of(b * kRunsAcrossWarp + lane / 8) + lane / 4 % 2) * kSlotBytes;
    }
    start_accumulators(accumulators, chunk + channel_group(lane) * kBlockChannels, zero_point);

    table += lane % 4 * 2;
    const std::uint32_t* fragments = chunk + kWarpChannels + lane * 4;
    Words<2> next_taps = load_words<2>(table);
    __builtin_assume(k_blocks_ > 0);
#pragma unroll 1
    for (int k_block = 0; k_block < k_blocks_; ++k_block, fragments += kKBlockWords) {
      const Words<2> taps = next_taps;
      const Words<4> filter[2] = {load_words<4>(fragments), load_words<4>(fragments + kKBlockWords / 2)};
      next_taps = load_words<2>(table += kTableKBlockWords);
#pragma unroll
      for (int b = 0; b < kRunsPerThread; ++b) {
        const char* const first = patch + min(pixels[b] + static_cast<int>(taps[0]), patch_bytes_);
        const char* const second = patch + min(pixels[b] + static_cast<int>(taps[1]), patch_bytes_);
#pragma unroll
        for (int i = 0; i < kRun; i += 2) {
          const Words<2> pair = load_pixels(first + i * kSlotBytes, second + i * kSlotBytes);
          auto& c = accumulators[b].channel;
          Cores::multiply(filter[0], pair, c[0].pixel[i], c[0].pixel[i + 1], c[1].pixel[i], c[1].pixel[i + 1]);
          Cores::multiply(filter[1], pair, c[2].pixel[i], c[2].pixel[i + 1], c[3].pixel[i], c[3].pixel[i + 1]);
        }
      }
    }
  }

 private:
  static constexpr int kBytes = Traits<T>::kBytes;
  static constexpr int kTapsPerKBlock = 32 / kSlotBytes;
  static constexpr int kTableKBlockWords = 8;
  static constexpr int kKBlockWords = 2 * kWarpSize * 4;
  static constexpr int kBeyondPatch = 1 << 30;

  /// The tap in word `word` of the B fragment of a lane with lane % 4 == t.
  static CONVOY_DEVICE int tap_of(int k_block, int t, int word) {
    return k_block * kTapsPerKBlock + t + (kSlotBytes == 4 ? 4 * word : 0);
  }

  static CONVOY_DEVICE Words<2> load_pixels(const char* first, [[maybe_unused]] const char* second) {
    if constexpr (kSlotBytes == 8) {
      return load_words<2>(first);
    } else {
      return {{load_words<1>(first)[0], load_words<1>(second)[0]}};
    }
  }

  /// The patch holds x, not x less its zero point, so the accumulators start at what makes up for that.
  static CONVOY_DEVICE void start_accumulators(Accumulators& accumulators, const std::uint32_t* weight_sums,
                                               int zero_point) {
    const auto start_at = [&](const Words<kBlockChannels>& weights) {
#pragma unroll
      for (auto& block : accumulators) {
#pragma unroll
        for (int i = 0; i < kBlockChannels * kRun; ++i) {
          block.channel[i / kRun].pixel[i % kRun] =
              bit_cast<Accumulator<T>>(weights[i / kRun] * static_cast<std::uint32_t>(-zero_point));
        }
      }
    };
    // One instruction clears two registers, but copies only one.
    if (!Traits<T>::kIsInteger || zero_point == 0) return start_at({});
    start_at(load_words<kBlockChannels>(weight_sums));
  }

  [[nodiscard]] CONVOY_DEVICE std::uint32_t sum_of_weights([[maybe_unused]] const ChunkWeights<T>& weights,
                                                           [[maybe_unused]] int k) const {
    int sum = 0;
    if constexpr (Traits<T>::kIsInteger) {
      // A call with a raw filter waits for this one thread, so it keeps many loads in flight.
      for (int r = 0; r < taps_.r; ++r) {
#pragma unroll 4
        for (int s = 0; s < taps_.s; ++s) {
#pragma unroll
          for (int c = 0; c < kMaxChannels; ++c) sum += weights.value(k, c, r, s);
        }
      }
    }
    return static_cast<std::uint32_t>(sum);
  }

  Taps taps_;
  Patch patch_;
  int k_blocks_;
  int patch_bytes_;
};

CONVOY_END_PER_FILE

// The products on tensor cores, with taps and channels flattened into one reduction.
//
// The filter is the MMA's A operand, packed in fragment order and read through L1, so its size is no limit. The pixels
// are B, and each lane's share of a fragment is one or two slots of the patch: no im2col matrix is ever built. Channels
// and pixels are assigned to rows and columns so that a lane ends up with whole blocks for the epilogue.
#pragma once

#include <cstdint>
#include <type_traits>

#include "convoy/core/algorithm.hpp"
#include "convoy/gpu/few_channel/patch.cuh"
#include "convoy/gpu/primitives/block_epilogue.cuh"
#include "convoy/gpu/primitives/mma.cuh"

namespace convoy::detail::CONVOY_GPU::few_channel {

template <class T>
struct TensorCoreTuning {
  static constexpr int kRun = sizeof(T) == 2 ? 8 : 4;
  static constexpr int kRunsPerThread = 16 / kRun;
  static constexpr int kBlocksPerMultiprocessor = 4;
};

template <class T, class Tuning = TensorCoreTuning<T>>
class TensorCoreProducts : public Tuning {
 public:
  using Element = T;
  using Tuning::kRun;
  using Tuning::kRunsPerThread;
  using Sums = Block<Accumulator<T>, kRun>[kRunsPerThread];

  static constexpr const char* kName = "few_channel_mma";
  static constexpr int kChannelLaneStride = 4;

  /// A slot is a whole pixel, except for TF32, which has a plane for each channel.
  static constexpr int kSlotBytes = sizeof(T) == 2 ? 8 : 4;
  static constexpr int planes_for(int channels) { return sizeof(T) == 4 ? channels : 1; }

  /// Zeros after the patch, which the taps that fill up the last step read: a zero weight would not remove infinity.
  static constexpr int kZeroSlots = kRun;

  static Status check(const Request& request) {
    if (sizeof(T) == 4 && !allows(request.options.math, Math::tf32)) return unsupported("the math mode forbids TF32");
    if (request.device.tensor_rate(data_type_of<T>) > 0) return {};
    return unsupported("this GPU, as compiled for, has no tensor cores for ", data_type_of<T>);
  }

  /// A load spans four taps, which may lie in different lines. This pitch puts those in different banks.
  static int pitch_for(const Taps& taps, int outputs) {
    const int needed = outputs + taps.reach();
    return needed + (8 + (taps.reach() + 2) % 8 - needed % 8) % 8;
  }

  TensorCoreProducts(const Taps& taps, const Patch& patch, int channels)
      : taps_(taps),
        patch_(patch),
        steps_(ceil_div(taps.count(), kTapsPerStep)),
        chunks_(ceil_div(channels, kWarpChannels)),
        sums_start_(round_up((steps_ + 1) * 8, kWarpSize)),
        fragments_start_(sums_start_ + chunks_ * kWarpChannels),
        patch_bytes_(patch.slots() * kSlotBytes) {}

  [[nodiscard]] double products_per_output() const { return steps_ * 32.0 / sizeof(T); }

  /// A multiprocessor's clocks for one warp's sums: the tensor cores' or shared memory's, whichever are more.
  [[nodiscard]] double clocks(const Device& device) const {
    constexpr double kPixels = kRunsAcrossWarp * kRunsPerThread * kRun;
    constexpr double kShareOfPeak = 0.6;  // Of what the newest instructions reach.
    const double per_clock =
        kShareOfPeak * device.tensor_rate(data_type_of<T>) / device.multiprocessors / device.clock_hz;
    return std::max(2 * kPixels * kWarpChannels * products_per_output() / per_clock,
                    steps_ * (kPixels + kWarpChannels) * 32 / 128);
  }

  // The packed filter, in words. One spare step ends the first and last parts, because each step prefetches the next.
  //   [step][lane % 4][2]              the byte offsets of the lane's taps in the patch
  //   [channel]                        the sum of its weights, for the input's zero point
  //   [chunk][step][row half][lane][4] A fragments
  [[nodiscard]] CONVOY_HOST_DEVICE std::int64_t packed_words() const {
    return fragments_start_ + (std::int64_t{chunks_} * steps_ + 1) * kStepWords;
  }

  [[nodiscard]] CONVOY_DEVICE std::uint32_t packed_word(std::int64_t index, const FilterAccessor& w, int inputs,
                                                        int outputs) const {
    if (index < sums_start_) {
      const int tap = tap_of(static_cast<int>(index / 8), static_cast<int>(index / 2 % 4), static_cast<int>(index % 2));
      return tap < taps_.count() ? patch_.slot_of(taps_, taps_[tap]) * kSlotBytes : kBeyondPatch;
    }
    if (index < fragments_start_) {
      const std::int64_t k = index - sums_start_;
      return std::is_integral_v<T> && k < outputs ? sum_of_weights(w, k, inputs) : 0;
    }
    const std::int64_t word = index - fragments_start_;
    const auto lane = static_cast<int>(word / 4 % kWarpSize);
    const auto part = static_cast<int>(word % 4);
    const std::int64_t step = word / kStepWords;
    const std::int64_t k = step / steps_ * kWarpChannels + lane / 4 * kBlockChannels + word / 128 % 2 * 2 + part % 2;
    const int tap = tap_of(static_cast<int>(step % steps_), lane % 4, part / 2);
    if (k >= outputs || tap >= taps_.count()) return 0;
    const auto [plane, r, s] = taps_[tap];
    const int first = sizeof(T) == 2 ? part / 2 * 2 : plane;
    std::uint32_t bits = 0;
    for (int i = 0; i < 4 / kBytes && first + i < inputs; ++i) {
      const std::int64_t at = w.offset({k, first + i, r, s});
      bits |= load_constant_bits<kBytes>(static_cast<const T*>(w.data) + at) << (8 * kBytes * i);
    }
    return sizeof(T) == 4 ? round_to_tf32(bits) : bits;
  }

  CONVOY_DEVICE void store_pixel(char* patch, int slot, const Pixel<T>& pixel, int /*zero_point*/) const {
    if constexpr (sizeof(T) == 4) {
#pragma unroll
      for (int c = 0; c < kMaxChannels; ++c) {
        auto* const plane = reinterpret_cast<std::uint32_t*>(patch) + c * patch_.plane_slots();
        if (c < patch_.planes) plane[slot] = round_to_tf32(pixel[c]);
      }
    } else {
      store_words(patch + slot * kSlotBytes, pixel);
    }
  }

  static CONVOY_DEVICE int channel_group(int lane) { return lane / 4; }
  static CONVOY_DEVICE int run_across_warp(int lane) { return run_of_columns(lane % 4); }

  /// `slot_of(i)` is where the warp's i-th run starts in the patch.
  template <class SlotOf>
  CONVOY_DEVICE void accumulate(Sums& sums, const char* patch, const std::uint32_t* packed, int chunk, int zero_point,
                                SlotOf slot_of) const {
    const auto lane = static_cast<int>(threadIdx.x % kWarpSize);
    int pixels[kRunsPerThread];  // Byte offsets. A lane loads B's column lane / 4, which is not one that it sums.
#pragma unroll
    for (int b = 0; b < kRunsPerThread; ++b) {
      pixels[b] = (slot_of(b * kRunsAcrossWarp + run_of_columns(lane / 8)) + lane / 4 % 2) * kSlotBytes;
    }
    start_sums(sums, packed + sums_start_ + chunk * kWarpChannels + channel_group(lane) * kBlockChannels, zero_point);

    const std::uint32_t* table = packed + lane % 4 * 2;
    const std::uint32_t* fragments = packed + fragments_start_ + std::int64_t{chunk} * steps_ * kStepWords + lane * 4;
    Step next = load_step(table, fragments);
    __builtin_assume(steps_ > 0);
#pragma unroll 2
    for (int step = 0; step < steps_; ++step) {
      const Step now = next;
      next = load_step(table += 8, fragments += kStepWords);
#pragma unroll
      for (int b = 0; b < kRunsPerThread; ++b) {
        const char* const first = patch + min(pixels[b] + static_cast<int>(now.taps[0]), patch_bytes_);
        const char* const second = patch + min(pixels[b] + static_cast<int>(now.taps[1]), patch_bytes_);
#pragma unroll
        for (int i = 0; i < kRun; i += 2) {
          const Words<2> pair = load_pixels(first + i * kSlotBytes, second + i * kSlotBytes);
          auto& c = sums[b].channel;
          mma<T>(now.filter[0], pair, c[0].pixel[i], c[0].pixel[i + 1], c[1].pixel[i], c[1].pixel[i + 1]);
          mma<T>(now.filter[1], pair, c[2].pixel[i], c[2].pixel[i + 1], c[3].pixel[i], c[3].pixel[i + 1]);
        }
      }
    }
  }

 private:
  static constexpr int kBytes = sizeof(T);
  static constexpr int kTapsPerStep = 32 / kSlotBytes;
  static constexpr int kStepWords = 2 * kWarpSize * 4;
  static constexpr int kBeyondPatch = 1 << 30;

  struct Step {
    Words<2> taps;
    Words<4> filter[2];
  };

  /// The tap in word `word` of the B fragment of a lane with lane % 4 == t.
  static CONVOY_DEVICE int tap_of(int step, int t, int word) {
    return step * kTapsPerStep + t + (kSlotBytes == 4 ? 4 * word : 0);
  }

  /// The run in B's columns 2t and 2t + 1. Half a warp's wide loads share the banks, and its runs must be 8 slots
  /// apart.
  static CONVOY_DEVICE int run_of_columns(int t) { return kSlotBytes == 8 && kRun == 4 ? t % 2 * 2 + t / 2 : t; }

  static CONVOY_DEVICE Step load_step(const std::uint32_t* table, const std::uint32_t* fragments) {
    return {load_constant_words<2>(table),
            {load_constant_words<4>(fragments), load_constant_words<4>(fragments + kStepWords / 2)}};
  }

  static CONVOY_DEVICE Words<2> load_pixels(const char* first, [[maybe_unused]] const char* second) {
    if constexpr (kSlotBytes == 8) {
      return load_words<2>(first);
    } else {
      return {{load_words<1>(first)[0], load_words<1>(second)[0]}};
    }
  }

  /// The patch holds x, not x less its zero point, so the sums start at what makes up for that.
  static CONVOY_DEVICE void start_sums(Sums& sums, const std::uint32_t* weight_sums, int zero_point) {
    Words<kBlockChannels> weights{};
    if (std::is_integral_v<T> && zero_point != 0) weights = load_constant_words<kBlockChannels>(weight_sums);
#pragma unroll
    for (auto& block : sums) {
#pragma unroll
      for (int i = 0; i < kBlockChannels * kRun; ++i) {
        block.channel[i / kRun].pixel[i % kRun] =
            bit_cast<Accumulator<T>>(weights[i / kRun] * static_cast<std::uint32_t>(-zero_point));
      }
    }
  }

  [[nodiscard]] CONVOY_DEVICE std::uint32_t sum_of_weights(const FilterAccessor& w, std::int64_t k, int inputs) const {
    int sum = 0;
    for (int c = 0; c < inputs; ++c) {
      for (int r = 0; r < taps_.r; ++r) {
        for (int s = 0; s < taps_.s; ++s) sum += load_element<std::int8_t>(w.data, w.offset({k, c, r, s}));
      }
    }
    return static_cast<std::uint32_t>(sum);
  }

  Taps taps_;
  Patch patch_;
  int steps_, chunks_;
  int sums_start_, fragments_start_;
  int patch_bytes_;
};

}  // namespace convoy::detail::CONVOY_GPU::few_channel

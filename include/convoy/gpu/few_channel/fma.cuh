// The multiply-adds on the ordinary cores: true FP32, and every type on a GPU without tensor cores for it.
//
// The patch has a plane of widened values for each channel. A thread holds 4 channels by 4 runs of 4 pixels. It loads
// a segment of a line for each run, 8 values in two vectors, and slides up to four taps over it in registers, so a load
// feeds up to 32 multiply-adds. The weights are packed in the order in which they are used.
#pragma once

#include <cstdint>

#include "convoy/gpu/common/epilogue/block_epilogue.cuh"
#include "convoy/gpu/common/operands/multipliers.cuh"
#include "convoy/gpu/common/reduce/second_level.cuh"
#include "convoy/gpu/few_channel/patch.cuh"

CONVOY_BEGIN_PER_FILE(gpu::few_channel)

template <class T>
class ScalarMma : public OnOrdinaryCores<T> {
 public:
  using Acc = Accumulator<T>;
  static constexpr int kRunsPerThread = 4;
  static constexpr int kMostTeams = 4;
  static constexpr int kRun = 4;
  using Accumulators = Block<Acc, kRun>[kRunsPerThread];

  static constexpr int kChannelLaneStride = 1;  ///< Neighbouring lanes share pixels, which halves a wide load's cost.
  static constexpr int kSlotBytes = 4;
  static constexpr int kZeroSlots = 0;
  static constexpr int planes_for(int channels) { return channels; }

  /// Whole vectors, with room for the last segment's second one.
  static int pitch_for(const Taps& taps, int outputs) { return outputs + round_up(taps.reach(), kSegmentTaps); }

  ScalarMma(const Taps& taps, const Patch& patch)
      : taps_(taps),
        patch_(patch),
        segments_per_line_(taps.reach() / kSegmentTaps + 1),
        segments_(taps.planes * taps.r * taps.period * segments_per_line_) {}

  [[nodiscard]] double products_per_output() const { return taps_.count(); }

  [[nodiscard]] Accumulation accumulation(std::int64_t length) const {
    if (!Traits<T>::kIsFp32 || length <= kFlushSegments * kSegmentTaps) return Accumulation::on_ordinary_cores(length);
    return {length, 0, kFlushSegments * kSegmentTaps + kClosingSums};
  }

  /// A multiprocessor's clocks for one warp's turn.
  [[nodiscard]] double clocks(const Device& device) const {
    constexpr double kPerTap = kValues + 6;
    constexpr double kPerSegment = 3 * kRunsPerThread + 10;
    return OnOrdinaryCores<T>::clocks(device, kWarpSize * (taps_.count() * kPerTap + segments_ * kPerSegment));
  }

  /// [segment]: its byte offset in the patch, with a bit for each of its taps below that. Each fetches the next one's.
  [[nodiscard]] CONVOY_HOST_DEVICE int table_words() const { return (segments_ + 4) & ~3; }

  [[nodiscard]] CONVOY_DEVICE std::uint32_t table_word(int index) const {
    return index < segments_ ? segment(index) : 0;
  }

  /// [tap][channel]: widened weights. Each tap fetches the next one's.
  [[nodiscard]] CONVOY_HOST_DEVICE int chunk_words() const { return (taps_.count() + 1) * kWarpChannels; }

  [[nodiscard]] CONVOY_DEVICE std::uint32_t chunk_word(int index, const ChunkWeights<T>& weights) const {
    if (index / kWarpChannels >= taps_.count()) return 0;
    const auto [c, r, s] = taps_[index / kWarpChannels];
    return bit_cast<std::uint32_t>(widen(weights.value(index % kWarpChannels, c, r, s), 0));
  }

  CONVOY_DEVICE void store_pixel(char* patch, int slot, const Pixel<T>& pixel, int zero_point) const {
#pragma unroll
    for (int c = 0; c < kMaxChannels; ++c) {
      if (c >= patch_.planes) break;
      reinterpret_cast<Acc*>(patch)[c * patch_.plane_slots() + slot] = widen(element_of<T>(pixel, c), zero_point);
    }
  }

  static CONVOY_DEVICE int channel_group(int lane) { return lane % 8; }
  static CONVOY_DEVICE int run_across_warp(int lane) { return lane / 8; }

  /// `slot_of(i)` is where the warp's i-th run starts in the patch.
  template <class SlotOf>
  CONVOY_DEVICE void accumulate(Accumulators& accumulators, const char* patch, const std::uint32_t* table,
                                const std::uint32_t* chunk, int /*zero_point*/, SlotOf slot_of) const {
    const int lane = lane_index();
    const char* runs[kRunsPerThread];
#pragma unroll
    for (int b = 0; b < kRunsPerThread; ++b) {
      runs[b] = patch + slot_of(b * kRunsAcrossWarp + run_across_warp(lane)) * kSlotBytes;
      accumulators[b] = {};
    }
    const std::uint32_t* weights = chunk + channel_group(lane) * kBlockChannels;
    Words<kBlockChannels> next_weights = load_words<kBlockChannels>(weights);
    std::uint32_t next_segment = table[0];

    const auto add_segment = [&](int i) {
      const std::uint32_t offset = next_segment & ~kTapBits;
      const std::uint32_t taps = next_segment & kTapBits;
      next_segment = table[i];
      Words<kRun> line[kRunsPerThread][2];
#pragma unroll
      for (int b = 0; b < kRunsPerThread; ++b) line[b][0] = load_words<kRun>(runs[b] + offset);
#pragma unroll
      for (int b = 0; b < kRunsPerThread; ++b) {
        if (taps > 1) line[b][1] = load_words<kRun>(runs[b] + offset + sizeof(Words<kRun>));
      }
#pragma unroll
      for (int tap = 0; tap < kSegmentTaps; ++tap) {
        if ((taps >> tap & 1) == 0) continue;
        const Words<kBlockChannels> w = next_weights;
        next_weights = load_words<kBlockChannels>(weights += kWarpChannels);
#pragma unroll
        for (int j = 0; j < kValues; ++j) {
          // A pixel stays in the operand cache while the channels snake past it, which avoids register bank conflicts.
          const int pixel = j / kBlockChannels;
          const int c = pixel % 2 == 0 ? j % kBlockChannels : kBlockChannels - 1 - j % kBlockChannels;
          const int b = pixel / kRun;
          const int at = pixel % kRun + tap;
          Acc& accumulator = accumulators[b].channel[c].pixel[pixel % kRun];
          accumulator += bit_cast<Acc>(line[b][at / kRun][at % kRun]) * bit_cast<Acc>(w[c]);
        }
      }
    };
    int done = 0;
    const auto add_until = [&](int end) {
#pragma unroll 1
      do add_segment(++done);
      while (done < end);
    };
    if constexpr (Traits<T>::kIsFp32) {
      SecondLevel<kValues> second_level;
      AccumulationRuns long_sum(segments_, taps_.count() > kFlushSegments * kSegmentTaps ? kFlushSegments : segments_);
      do add_until(long_sum.end());
      while (long_sum.flush(second_level, reinterpret_cast<float (&)[kValues]>(accumulators)));
    } else {
      add_until(segments_);
    }
  }

 private:
  static constexpr int kValues = kRunsPerThread * kRun * kBlockChannels;
  static constexpr int kFlushSegments = 108;  ///< Their taps are as many as FP32's error bound allows in a row.
  static constexpr int kSegmentTaps = 4;
  static constexpr std::uint32_t kTapBits = (1U << kSegmentTaps) - 1;

  template <class Element>
  static CONVOY_DEVICE Acc widen(Element value, [[maybe_unused]] int zero_point) {
    if constexpr (Traits<T>::kIsInteger) {
      return value - zero_point;
    } else {
      return to_float(value);
    }
  }

  [[nodiscard]] CONVOY_DEVICE std::uint32_t segment(int index) const {
    const int line = index / segments_per_line_;
    const int filter_row = line / taps_.period;
    const int start = index % segments_per_line_ * kSegmentTaps;
    std::uint32_t entry = 0;
    for (int s = line % taps_.period; s < taps_.s; s += taps_.period) {
      const int tap = s * taps_.column_dilation / taps_.stride - start;
      if (tap < 0 || tap >= kSegmentTaps) continue;
      const int slot = patch_.slot_of(taps_, {filter_row / taps_.r, filter_row % taps_.r, s}) - tap;
      entry |= static_cast<std::uint32_t>(slot * kSlotBytes | 1 << tap);
    }
    return entry;
  }

  Taps taps_;
  Patch patch_;
  int segments_per_line_, segments_;
};

CONVOY_END_PER_FILE

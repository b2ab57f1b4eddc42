// A warp's MMAs for one position and one step: 64 channels by 32 tiles, 8 deep.
//
// No other warp needs its part of the transformed filter, so that is a stream of its own in global memory: a piece for
// each position of each step, in the order in which the lanes want it. Afterwards accumulators[i][j] of a thread are
// those of channel 8 i + channel_lane() and slot 8 * slot_lane() + j.
#pragma once

#include "convoy/gpu/arch/async_copy.cuh"
#include "convoy/gpu/common/operands/multipliers.cuh"
#include "convoy/gpu/winograd/transforms.cuh"

CONVOY_BEGIN_PER_FILE(gpu::winograd)

inline constexpr int kPieceFloats = kChannels * kDepth;

using Accumulators = float[8][8];

/// What one of a piece's floats is.
struct PieceEntry {
  int channel, depth;
};

/// Reads ahead of the products, and repeats the last piece rather than pass the end.
class FilterStream {
 public:
  static constexpr int kVectors = kPieceFloats / 4 / kWarpSize;

  CONVOY_DEVICE FilterStream(const float* first, int pieces) : first_(first + 4 * lane_index()), last_(pieces - 1) {}

  /// The lane's share of a piece.
  [[nodiscard]] CONVOY_DEVICE const float* address(int piece, int vector) const {
    return advance(first_, min(piece, last_), kPieceFloats) + vector * 4 * kWarpSize;
  }

  /// Where it goes in the warp's own shared memory, which has room for a piece of each position.
  static CONVOY_DEVICE int offset(int position, int vector) {
    return position * kPieceFloats + 4 * (vector * kWarpSize + lane_index());
  }

 private:
  const float* first_;
  int last_;
};

/// Each product takes three TF32 MMAs. A lane copies its own fragments of the filter, a step ahead, so none waits for
/// another.
class CompensatedMma : public OnTensorCores<float, true> {
 public:
  static CONVOY_DEVICE PieceEntry entry(int index) {
    const int owner = index / 4 % kWarpSize;
    return {index / 128 * 16 + index % 2 * 8 + owner / 4, owner % 4 * 2 + index / 2 % 2};
  }

  /// Gives an offset in floats, among one position's patches. 16 bytes hold two depths of two slots, which is two
  /// fragments.
  static CONVOY_DEVICE int patch_offset(unsigned depth, unsigned slot) {
    const unsigned row = depth / 2 * 2 + slot / 2 % 2;
    return row * kTiles + twisted(slot / 4 * 4 + slot % 2 * 2 + depth % 2, row);
  }

  static CONVOY_DEVICE int channel_lane() { return lane_index() / 4; }
  static CONVOY_DEVICE int slot_lane() { return lane_index() % 4; }

  CONVOY_DEVICE CompensatedMma(const FilterStream& stream, float* own_memory) : stream_(stream), pieces_(own_memory) {
#pragma unroll
    for (int position = 0; position < kWarpPositions; ++position) fetch(0, position);
  }

  CONVOY_DEVICE void multiply(Accumulators& accumulators, const float* patches, int step, int position) const {
    SplitWords<2> b[4][1];
#pragma unroll
    for (int j = 0; j < 4; j += 2) {  // Column g of the j-th product is slot 4 g + j.
      const Words<4> words = load_words<4>(patches + patch_offset(lane_index() % 4 * 2, lane_index() / 4 * 4 + j));
      b[j][0] = split_b<2>({{words[0], words[1]}});
      b[j + 1][0] = split_b<2>({{words[2], words[3]}});
    }
    wait_for_copies<kWarpPositions - 1>();
    Words<4> a[kVectors];
#pragma unroll
    for (int i = 0; i < kVectors; ++i) a[i] = load_words<4>(pieces_ + FilterStream::offset(position, i));
    fetch(step + 1, position);
#pragma unroll
    for (int i = 0; i < kVectors; ++i) {
      float short_accumulators[4][4] = {};
      compensated_mma({split_a(a[i])}, b, short_accumulators);
#pragma unroll
      for (int e = 0; e < 16; ++e)
        accumulators[2 * i + e / 2 % 2][e % 2 * 4 + e / 4] += short_accumulators[e / 4][e % 4];
    }
  }

 private:
  static constexpr int kVectors = FilterStream::kVectors;

  CONVOY_DEVICE void fetch(int step, int position) const {
#pragma unroll
    for (int i = 0; i < kVectors; ++i) {
      copy_async(pieces_ + FilterStream::offset(position, i), stream_.address(step * kWarpPositions + position, i));
    }
    commit_copies();
  }

  FilterStream stream_;
  float* pieces_;
};

/// FP32 multiply-adds. While one piece is multiplied, the next moves from registers to the warp's own shared memory.
class ScalarMma : public OnOrdinaryCores<float> {
 public:
  static CONVOY_DEVICE PieceEntry entry(int index) {
    return {index / 32 % 2 * 32 + index % 4 * 8 + index / 4 % 8, index / kChannels};
  }

  /// Pairs of slots change places, which puts a sum and its factor in different banks of registers.
  static CONVOY_DEVICE int patch_offset(unsigned depth, unsigned slot) {
    return depth * kTiles + twisted(slot ^ 1, depth);
  }

  // Lanes 1 apart read the same channels and lanes 2 apart the same slots, which halves the cost of a 16-byte load.
  static CONVOY_DEVICE int channel_lane() { return lane_index() / 2 % 8; }
  static CONVOY_DEVICE int slot_lane() { return lane_index() % 2 * 2 + lane_index() / 16; }

  CONVOY_DEVICE ScalarMma(const FilterStream& stream, float* own_memory) : stream_(stream), pieces_(own_memory) {
    hold(0);
    put(0);
    hold(1);
  }

  CONVOY_DEVICE void multiply(Accumulators& accumulators, const float* patches, int step, int position) {
    __syncwarp();
    put(1 - position);
    hold((step + 1) * kWarpPositions + position);
    const float* const filter = pieces_ + position * kPieceFloats + 4 * channel_lane();
#pragma unroll
    for (int depth = 0; depth < kDepth; ++depth) {
      Words<4> a[2];
      Words<4> b[2];
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        a[half] = load_words<4>(filter + depth * kChannels + half * kChannels / 2);
        b[half] = load_words<4>(patches + depth * kTiles + twisted(8 * slot_lane(), depth & 6) +
                                twisted(4 * half, depth & 1));
      }
#pragma unroll
      for (int i = 0; i < 8; ++i) {
#pragma unroll
        for (int j = 0; j < 8; ++j) {
          accumulators[i][j] =
              fmaf(__uint_as_float(a[i / 4][i % 4]), __uint_as_float(b[j / 4][j % 4 ^ 1]), accumulators[i][j]);
        }
      }
    }
  }

 private:
  CONVOY_DEVICE void hold(int piece) {
#pragma unroll
    for (int i = 0; i < FilterStream::kVectors; ++i) held_[i] = load_constant_words<4>(stream_.address(piece, i));
  }

  CONVOY_DEVICE void put(int position) const {
#pragma unroll
    for (int i = 0; i < FilterStream::kVectors; ++i) {
      store_words(pieces_ + FilterStream::offset(position, i), held_[i]);
    }
  }

  FilterStream stream_;
  float* pieces_;
  Words<4> held_[FilterStream::kVectors];
};

CONVOY_END_PER_FILE

// The stages of a kernel whose warps all load and all multiply. While they multiply one k-block, cp.async fills the
// stages for the next Stages - 1, and one block-wide barrier for each k-block keeps the two apart.
#pragma once

#include "convoy/gpu/arch/async_copy.cuh"

CONVOY_BEGIN_PER_FILE(gpu)

/// Stages are given as offsets in bytes from the first.
template <int Stages, int StageBytes>
class MultistagePipeline {
  static constexpr int kAhead = Stages - 1;

 public:
  /// For the k-blocks from `first` up to `end`, of which there is at least one. load(k_block, stage) starts the first
  /// few, and the first of all has landed when this returns.
  template <class Load>
  CONVOY_DEVICE MultistagePipeline(int first, int end, Load load) : k_block_(first), end_(end) {
#pragma unroll 1
    for (int i = 0; i < kAhead; ++i) {
      if (first + i < end) load(first + i, i * StageBytes);
      commit_copies();
    }
    wait_for_oldest();
  }

  [[nodiscard]] CONVOY_DEVICE bool is_done() const { return k_block_ >= end_; }
  [[nodiscard]] CONVOY_DEVICE int full_stage() const { return full_; }

  /// What to load during this k-block, and where to.
  [[nodiscard]] CONVOY_DEVICE bool has_more_to_load() const { return k_block_to_load() < end_; }
  [[nodiscard]] CONVOY_DEVICE int k_block_to_load() const { return k_block_ + kAhead; }
  [[nodiscard]] CONVOY_DEVICE int empty_stage() const { return empty_; }

  /// Afterwards the next k-block has landed, and every warp is done with this one's stage. Past the last k-block
  /// full_stage() stays where it is, because a short reduction has no other stages.
  CONVOY_DEVICE void advance() {
    commit_copies();
    wait_for_oldest();
    empty_ = full_;
    if (++k_block_ < end_) full_ = full_ == kAhead * StageBytes ? 0 : full_ + StageBytes;
  }

 private:
  static CONVOY_DEVICE void wait_for_oldest() {
    wait_for_copies<kAhead - 1>();
    __syncthreads();
  }

  int k_block_, end_;
  int full_ = 0, empty_ = kAhead * StageBytes;
};

CONVOY_END_PER_FILE

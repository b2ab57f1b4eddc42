// A second level of FP32 accumulators, with which a kernel can run a sum of any length in one block.
//
// The kernel adds a run of k-blocks that is short enough for the error bound, and then flushes its accumulators into
// totals. A flush is a compensated addition: what rounding takes from a total stays behind in the accumulator, so any
// number of flushes err like one. The totals are in local memory, where they take no registers, shared memory or
// workspace, and a sum of one run never touches them.
#pragma once

#include <cmath>
#include <cstddef>
#include <type_traits>

#include "convoy/core/accumulation.hpp"
#include "convoy/gpu/arch/target.cuh"

CONVOY_BEGIN_PER_FILE(gpu)

/// The most k-blocks in a run, where chain_of(k_blocks) gives their Accumulation. It is 0 if even one is too long.
template <class Chain>
int longest_run(const AccumulationLimit& limit, Chain chain_of) {
  int run = 0;
  for (int bit = 1 << 12; bit > 0; bit /= 2) run += limit.admits(chain_of(run + bit)) ? bit : 0;
  return run;
}

/// What flushes and the second pass of split-K add to a chain, as a count for Accumulation::then_added().
inline constexpr int kClosingSums = 7;

/// Make it a variable of its own, since a class that held it would go to local memory as a whole.
template <int Count>
struct SecondLevel {
  /// A flush has the loads of so many totals in flight. More would take registers that the kernels lack.
  static constexpr int kBatch = 16;
  static constexpr int kBatches = ceil_div(Count, kBatch);

  struct alignas(16) Batch {
    float totals[kBatch];
  } batches[kBatches];
};

/// Cuts a block's k-blocks, counted from 0, into runs.
class AccumulationRuns {
 public:
  CONVOY_DEVICE AccumulationRuns(int k_blocks, int run) : k_blocks_(k_blocks), run_(run), end_(min(run, k_blocks)) {}

  /// The k-block before which flush() is due.
  [[nodiscard]] CONVOY_DEVICE int end() const { return end_; }

  /// Ends a run, and returns whether another follows. After the last, the accumulators hold the whole sums. They are
  /// floats, or arrays of floats of any rank.
  template <int Count, class... Accumulators>
  CONVOY_DEVICE bool flush(SecondLevel<Count>& level, Accumulators&... accumulators) {
    static_assert((sizeof(Accumulators) + ...) == Count * sizeof(float));
    if (k_blocks_ <= run_) return false;
    using Level = SecondLevel<Count>;
    const bool is_last = end_ == k_blocks_;
    const float limit = is_last ? 0 : INFINITY;
    // The loop stays rolled, which keeps the totals out of registers, and branches to each batch's accumulators.
#pragma unroll 1
    for (int turn = 0; turn < Level::kBatches; ++turn) {
      typename Level::Batch batch{};
      if (end_ > run_) batch = level.batches[turn];
#pragma unroll
      for (int known = 0; known < Level::kBatches; ++known) {
        if (turn != known) continue;
        int index = -known * Level::kBatch;
        const auto visit = [&](float& accumulator) {
          if (index >= 0 && index < Level::kBatch) add(accumulator, batch.totals[index], limit);
          ++index;
        };
        (for_each_float(accumulators, visit), ...);
      }
      if (!is_last) level.batches[turn] = batch;
    }
    end_ = min(end_ + run_, k_blocks_);
    return !is_last;
  }

 private:
  /// Leaves in the accumulator the addition's rounding error, or from `limit` on the total itself. That spares an
  /// infinite total a subtraction which would turn it into a NaN.
  static CONVOY_DEVICE void add(float& accumulator, float& total, float limit) {
    const float old = total;
    total = __fadd_rn(old, accumulator);
    accumulator = fabsf(total) < limit ? __fsub_rn(accumulator, __fsub_rn(total, old)) : total;
  }

  template <class Item, class Visit>
  static CONVOY_DEVICE void for_each_float(Item& item, const Visit& visit) {
    if constexpr (std::is_array_v<Item>) {
#pragma unroll
      for (std::size_t i = 0; i < std::extent_v<Item>; ++i) for_each_float(item[i], visit);
    } else {
      visit(item);
    }
  }

  int k_blocks_, run_, end_;
};

CONVOY_END_PER_FILE

// A second level of FP32 accumulators, with which a kernel can run a sum of any length in one block.
//
// The kernel adds a run of k-blocks that is short enough for the error bound, and then flushes its accumulators into
// totals. A flush is a compensated addition: what rounding takes from a total stays behind in the accumulator, so any
// number of flushes err like one. The totals are in local memory, where they take no registers, shared memory or
// workspace, and a sum of one run never touches them.
#pragma once

#include <cstddef>
#include <type_traits>

#include "convoy/core/accumulation.hpp"
#include "convoy/gpu/arch/target.cuh"

namespace convoy::detail::CONVOY_GPU {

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
struct alignas(16) SecondLevel {
  /// Accumulators pass through memory so many at a time, on their way to a rolled loop. Unrolled, the additions would
  /// take registers that the kernels lack, and nothing would keep the totals out of registers.
  static constexpr int kBatch = 32;

  float batch[kBatch];
  float totals[Count];

  /// Adds the batch to the totals from `first` on. Leaves in it their rounding errors, or if `is_last` their values.
  CONVOY_DEVICE void add_batch(int first, bool is_first, bool is_last) {
#pragma unroll 2
    for (int i = 0; i < min(kBatch, Count - first); ++i) {
      const float old = is_first ? 0 : totals[first + i];
      const float total = __fadd_rn(old, batch[i]);
      totals[first + i] = total;
      // Subtracting an infinite total would turn it into a NaN.
      batch[i] = is_last || isinf(total) ? total : __fsub_rn(batch[i], __fsub_rn(total, old));
    }
  }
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
    constexpr int kBatch = SecondLevel<Count>::kBatch;
    const bool is_last = end_ == k_blocks_;
#pragma unroll
    for (int first = 0; first < Count; first += kBatch) {
      const auto for_each_in_batch = [&](auto use) {
        int index = -first;
        const auto visit = [&](float& accumulator) {
          if (index >= 0 && index < kBatch) use(accumulator, level.batch[index]);
          ++index;
        };
        (for_each_float(accumulators, visit), ...);
      };
      for_each_in_batch([](float& accumulator, float& stored) { stored = accumulator; });
      level.add_batch(first, end_ == run_, is_last);
      for_each_in_batch([](float& accumulator, float& stored) { accumulator = stored; });
    }
    end_ = min(end_ + run_, k_blocks_);
    return !is_last;
  }

 private:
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

}  // namespace convoy::detail::CONVOY_GPU

// The GPU's passes that only copy. They serve the depth of a 3-D problem and a pixel shuffle.
#pragma once

#include "convoy/core/passes.hpp"
#include "convoy/gpu/common/operands/repack.cuh"

CONVOY_BEGIN_PER_FILE(gpu)

template <class T>
class CopyPasses : public Passes {
 public:
  [[nodiscard]] double seconds(double passes, double bytes, const Device& device) const override {
    constexpr double kShareOfBandwidth = 0.7;
    return passes * kLaunchSeconds + bytes / (kShareOfBandwidth * device.bytes_per_second);
  }

  Status load(const Device& device) const override { return repack_.load(device); }

  /// What is not a copy of operands is small: zeros for a frame of padding, a bias, or the sums of a filter gradient.
  Status copy(const Conversion& job, const Queue& queue) const override {
    if (job.to.empty()) return {};
    const bool copies_operands = job.keeps_bits() && size_of(job.to.type) == sizeof(T) && !job.from.empty();
    return copies_operands ? repack_.launch(job, queue.multiprocessors, queue.stream)
                           : repack_.launch_by_element(job, queue.stream);
  }

 private:
  Repack<T> repack_;
};

CONVOY_END_PER_FILE

// The GPU's streaming passes, for inputs of one type.
#pragma once

#include "convoy/gpu/common/operands/repack.cuh"
#include "convoy/gpu/passes/input.cuh"
#include "convoy/gpu/passes/statistics.cuh"

CONVOY_BEGIN_PER_FILE(gpu)

template <class T>
class GpuPasses final : public Passes {
 public:
  [[nodiscard]] double seconds(double passes, double bytes, const Device& device) const override {
    constexpr double kShareOfBandwidth = 0.8;
    return passes * kLaunchSeconds + bytes / (kShareOfBandwidth * device.bytes_per_second);
  }

  Status load(const Device& device) const override {
    CONVOY_TRY(input_.load(device));
    CONVOY_TRY(fold_.load(device));
    CONVOY_TRY(statistics_.load(device));
    return repack_.load(device);
  }

  /// What is not a copy of operands is small: zeros for a frame of padding, a bias, or the sums of a filter gradient.
  Status copy(const Conversion& job, const Queue& queue) const override {
    if (job.to.empty()) return {};
    const bool copies_operands = job.keeps_bits() && size_of(job.to.type) == sizeof(T) && !job.from.empty();
    return copies_operands ? repack_.launch(job, queue.multiprocessors, queue.stream)
                           : repack_.launch_by_element(job, queue.stream);
  }

  Status run(const InputPass& pass, const Queue& queue) const override { return input_.launch(pass, queue); }
  Status run(const FilterFold& pass, const Queue& queue) const override { return fold_.launch(queue.stream, pass); }
  Status run(const StatisticsPass& pass, const Queue& queue) const override {
    return statistics_.launch(pass, queue.stream);
  }

  [[nodiscard]] std::size_t statistics_scratch(const TensorDesc& desc) const override {
    return statistics_.scratch_for(desc);
  }

 private:
  Repack<T> repack_;
  InputPassKernels<T> input_;
  ItemsKernel<FilterFold> fold_;
  StatisticsKernels<> statistics_;
};

CONVOY_END_PER_FILE

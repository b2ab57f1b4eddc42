// The GPU's streaming passes, for inputs of one type.
#pragma once

#include <type_traits>

#include "convoy/gpu/common/operands/repack.cuh"
#include "convoy/gpu/passes/input.cuh"
#include "convoy/gpu/passes/statistics.cuh"

CONVOY_BEGIN_PER_FILE(gpu)

/// A prologue quantises to E4M3 from any wider type.
template <class T>
class QuantizingInputPasses {
 public:
  Status load(const Device& device) const {
    CONVOY_TRY(from_fp32_.load(device));
    CONVOY_TRY(from_fp16_.load(device));
    CONVOY_TRY(from_bf16_.load(device));
    return from_own_.load(device);
  }

  Status launch(const InputPass& pass, const Queue& queue) const {
    switch (pass.arrays.from.type) {
      case DataType::fp32: return from_fp32_.launch(pass, queue);
      case DataType::fp16: return from_fp16_.launch(pass, queue);
      case DataType::bf16: return from_bf16_.launch(pass, queue);
      default: return from_own_.launch(pass, queue);
    }
  }

 private:
  InputPassKernels<float, T> from_fp32_;
  InputPassKernels<Half, T> from_fp16_;
  InputPassKernels<BFloat16, T> from_bf16_;
  InputPassKernels<T> from_own_;
};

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
  std::conditional_t<std::is_same_v<T, E4M3>, QuantizingInputPasses<T>, InputPassKernels<T>> input_;
  ItemsKernel<FilterFold> fold_;
  StatisticsKernels<T> statistics_;
};

CONVOY_END_PER_FILE

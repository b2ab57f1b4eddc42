// A convolution with its prologue and epilogue, written into a tensor that the caller owns.
#pragma once

#include <ATen/core/Tensor.h>
#include <cstddef>
#include <cstdint>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include <convoy/convoy.hpp>

namespace convoy_torch {

struct Activation {
  std::string name;  ///< Empty for none.
  std::vector<double> parameters;
};

/// The fields of Python's Formula, which explains them.
struct Formula {
  at::Tensor input, weight;
  std::vector<std::int64_t> stride, padding_before, padding_after, dilation, output_padding, upsample;
  std::int64_t groups = 1, pixel_shuffle = 1;
  bool transposed = false;
  std::string padding_mode;
  std::optional<at::Tensor> input_scale, input_shift, scale, bias, residual_before, residual_after;
  Activation input_activation, activation;
};

/// The plans of one frozen weight, each with the weight repacked for it.
class PreparedFilters {
 public:
  /// Runs the problem, whose filter is that weight.
  convoy::Status run(c10::Device device, const convoy::Problem& problem, convoy::Arguments args);

  std::size_t size();

 private:
  /// Each costs a copy of the weight, and none can be evicted, since a CUDA graph may have captured its address.
  static constexpr std::size_t kMostPlans = 8;

  struct Entry {
    convoy::Plan plan;
    convoy::PreparedFilter filter;
    at::Tensor memory;
  };

  /// Gives null where the filter has to be repacked in each call.
  convoy::Result<const Entry*> find_or_prepare(c10::Device device, const convoy::Problem& problem, const void* w);

  std::mutex mutex_;
  std::map<std::vector<double>, Entry> entries_;
};

/// Returns why convoy does not take the formula, or an empty string once it has run. `prepared` may be null.
std::string run_fused(const Formula& formula, const at::Tensor& out, const std::optional<at::Tensor>& statistics,
                      PreparedFilters* prepared);

/// Why convoy has no such fusion for this device and type, or an empty string if it has. The fusion is "prologue",
/// "upsample", "padding_mode" or "statistics", or is empty to ask about a plain convolution.
std::string why_not_fused(c10::Device device, at::ScalarType type, const std::string& fusion);

}  // namespace convoy_torch

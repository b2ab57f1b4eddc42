// A model made ready to run on one processor in one precision: its tensors, a plan for each convolution, and its
// prepared filters.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "model.hpp"
#include "processor.hpp"

namespace networks {

/// The values that a tensor was seen to hold, from which INT8 takes its scale.
struct Range {
  float lowest = 0, highest = 0;
};

/// A view on the processor.
struct Placed {
  convoy::TensorDesc desc;
  char* data = nullptr;
};

class Engine {
 public:
  /// `type` is fp32, fp16 or int8, which needs the `ranges` of an FP32 engine. The model must outlive the engine.
  Engine(const Model& model, Processor& processor, convoy::DataType type, convoy::Options options = {},
         std::vector<Range> ranges = {});

  /// Values go in and come out as packed NHWC floats.
  void set_input(const std::vector<float>& values);
  [[nodiscard]] std::vector<float> read(const View& view) const;

  /// All the model's outputs, one after another.
  [[nodiscard]] std::vector<float> read_outputs() const;

  /// These neither allocate nor wait, so they can be recorded.
  void run() const;
  void run_layer(std::size_t index) const;

  /// Widens the ranges, one for each tensor, to hold what the last run left.
  void widen(std::vector<Range>& ranges) const;

  /// Empty for a layer that is no convolution.
  [[nodiscard]] const convoy::Plan& plan(std::size_t index) const { return steps_[index].plan; }
  [[nodiscard]] Placed place(const View& view) const;

 private:
  struct Step {
    convoy::Plan plan;
    convoy::Arguments args;
  };

  [[nodiscard]] Step make_step(const Layer& layer, const convoy::Options& options);
  [[nodiscard]] Memory upload(const void* data, std::size_t bytes) const;
  [[nodiscard]] const void* keep(const std::vector<float>& values);

  const Model& model_;
  Processor& processor_;
  std::vector<Placed> tensors_;
  std::vector<Step> steps_;
  std::vector<Memory> memory_;
};

/// The norm of the difference over the norm of `expected`. NaN if either holds one.
double relative_error(const std::vector<float>& values, const std::vector<float>& expected);

}  // namespace networks

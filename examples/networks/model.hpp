// A network as plain data: NHWC tensors, and layers with FP32 weights that read and write them.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <convoy/convoy.hpp>

namespace networks {

/// Some or all channels of a tensor. Layers that write views of one tensor concatenate without a copy.
struct View {
  std::size_t tensor = 0;
  convoy::Shape2d shape;
  std::int64_t first_channel = 0;

  [[nodiscard]] View channels(std::int64_t first, std::int64_t count) const {
    return {tensor, {shape.n(), count, shape.h(), shape.w()}, first_channel + first};
  }
};

enum class Operation : std::uint8_t {
  convolution,
  max_pool,  ///< 3x3, with stride 2 and padding 1.
  upsample,  ///< Each pixel becomes 2x2.
};

struct Layer {
  std::string name;
  Operation operation = Operation::convolution;
  View x, y;

  convoy::Conv2d conv;
  convoy::Shape2d filter_shape;
  std::vector<float> filter;  ///< KCRS.
  std::vector<float> bias;
  convoy::Epilogue epilogue;  ///< The activation and alpha. The engine adds what has an address.
  std::optional<View> residual_before, residual_after;
};

struct Model {
  std::vector<convoy::Shape2d> tensors;
  std::vector<Layer> layers;
  View input;
  std::vector<View> outputs;

  View add_tensor(const convoy::Shape2d& shape) {
    tensors.push_back(shape);
    return {tensors.size() - 1, shape};
  }

  /// Returns the output, which gets a tensor of its own unless `y` is given.
  View add_convolution(Layer layer, const std::optional<View>& y = {}) {
    layer.y = y ? *y : add_tensor(layer.conv.output_shape(layer.x.shape, layer.filter_shape));
    return layers.emplace_back(std::move(layer)).y;
  }

  View add_resampling(std::string name, Operation operation, const View& x, const View& y) {
    Layer& layer = layers.emplace_back();
    layer.name = std::move(name);
    layer.operation = operation;
    layer.x = x;
    return layer.y = y;
  }
};

}  // namespace networks

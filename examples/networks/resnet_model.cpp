#include "resnet_model.hpp"

#include <algorithm>
#include <cmath>
#include <stdexcept>

namespace networks {
namespace {

constexpr int kSize = 224;
constexpr int kScaledSize = 235;  // Of the shorter side, so that 95% of it is kept.

class Builder {
 public:
  explicit Builder(Weights weights) : weights_(std::move(weights)) {}

  Model build() && {
    model_.input = model_.add_tensor({1, 3, kSize, kSize});
    View x = model_.add_convolution(folded(model_.input, "conv1", "bn1", 2));
    x = model_.add_resampling("maxpool", Operation::max_pool, x,
                              model_.add_tensor({1, x.shape.c(), (x.shape.h() + 1) / 2, (x.shape.w() + 1) / 2}));
    for (int stage = 1; stage <= 4; ++stage) {
      const auto name = [&](int index) { return "layer" + std::to_string(stage) + "." + std::to_string(index) + "."; };
      for (int i = 0; i == 0 || has(name(i) + "conv1"); ++i) x = block(x, name(i), stage > 1 && i == 0 ? 2 : 1);
    }
    model_.outputs = {model_.add_convolution(classifier(model_.add_convolution(average(x))))};
    if (!weights_.empty()) refuse(weights_.begin()->first + " has no place in it");
    return std::move(model_);
  }

 private:
  [[noreturn]] static void refuse(const std::string& why) {
    throw std::runtime_error("the weights are not those of a plain ResNet from timm or torchvision: " + why);
  }

  [[nodiscard]] bool has(const std::string& layer) const { return weights_.count(layer + ".weight") != 0; }

  Weight take(const std::string& name, std::size_t rank, std::optional<std::int64_t> channels = {}) {
    auto node = weights_.extract(name);
    if (node.empty()) refuse(name + " is missing");
    const std::vector<std::int64_t>& shape = node.mapped().shape;
    if (shape.size() != rank || shape[0] != channels.value_or(shape[0])) refuse(name + " has another shape");
    return std::move(node.mapped());
  }

  /// A convolution with the batch norm and the ReLU that follow it.
  Layer folded(const View& x, const std::string& name, const std::string& norm, int stride) {
    Weight filter = take(name + ".weight", 4);
    const std::int64_t channels = filter.shape[0];
    const auto statistic = [&](const char* suffix) { return take(norm + suffix, 1, channels).values; };
    const std::vector<float> gamma = statistic(".weight");
    const std::vector<float> mean = statistic(".running_mean");
    const std::vector<float> variance = statistic(".running_var");
    Layer layer;
    layer.name = name;
    layer.x = x;
    layer.filter_shape = {channels, filter.shape[1], filter.shape[2], filter.shape[3]};
    layer.conv = convoy::Conv2d{}.stride(stride).padding(filter.shape[2] / 2).groups(x.shape.c() / filter.shape[1]);
    layer.filter = std::move(filter.values);
    layer.bias = statistic(".bias");
    layer.epilogue = convoy::Epilogue{}.relu();
    const std::size_t length = layer.filter.size() / gamma.size();
    for (std::size_t k = 0; k < gamma.size(); ++k) {
      if (variance[k] < 0) refuse(norm + " has a negative variance");
      const float factor = gamma[k] / std::sqrt(variance[k] + 1e-5F);
      for (std::size_t i = 0; i < length; ++i) layer.filter[k * length + i] *= factor;
      layer.bias[k] -= factor * mean[k];
    }
    return layer;
  }

  /// Two convolutions, or a bottleneck of three. The shortcut is added in the last one, before its ReLU.
  View block(const View& x, const std::string& name, int stride) {
    View shortcut = x;
    if (has(name + "downsample.0")) {
      Layer projection = folded(x, name + "downsample.0", name + "downsample.1", stride);
      projection.epilogue = {};
      shortcut = model_.add_convolution(std::move(projection));
    }
    const int count = has(name + "conv3") ? 3 : 2;
    View y = x;
    for (int i = 1; i <= count; ++i) {
      const auto numbered = [&](const char* kind) { return name + kind + std::to_string(i); };
      Layer layer = folded(y, numbered("conv"), numbered("bn"), i == count - 1 ? stride : 1);
      if (i == count) layer.residual_before = shortcut;
      y = model_.add_convolution(std::move(layer));
    }
    return y;
  }

  /// Global average pooling is a depthwise convolution with ones.
  static Layer average(const View& x) {
    Layer layer;
    layer.name = "avgpool";
    layer.x = x;
    layer.filter_shape = {x.shape.c(), 1, x.shape.h(), x.shape.w()};
    layer.conv = convoy::Conv2d{}.groups(x.shape.c());
    layer.filter.assign(static_cast<std::size_t>(layer.filter_shape.elements()), 1);
    layer.epilogue = convoy::Epilogue{}.alpha(1 / static_cast<float>(x.shape.h() * x.shape.w()));
    return layer;
  }

  Layer classifier(const View& x) {
    Weight matrix = take("fc.weight", 2);
    Layer layer;
    layer.name = "fc";
    layer.x = x;
    layer.filter_shape = {matrix.shape[0], matrix.shape[1], 1, 1};
    layer.filter = std::move(matrix.values);
    layer.bias = take("fc.bias", 1, matrix.shape[0]).values;
    return layer;
  }

  Weights weights_;
  Model model_;
};

}  // namespace

Model resnet(Weights weights) { return Builder(std::move(weights)).build(); }

std::vector<float> resnet_input(const Picture& picture) {
  const auto check = [](const convoy::Status& status) {
    if (!status.ok()) throw std::runtime_error(status.message());
  };
  const auto placement = convoy::center_crop({picture.height, picture.width}, {kSize, kSize}, kScaledSize);
  check(placement.status());
  // Bytes would do, as for Pillow. Floats are not rounded on the way, as in PyTorch, so the logits can be compared
  // closely.
  const std::vector<float> pixels(picture.rgb.begin(), picture.rgb.end());
  convoy::Image image{pixels.data(), picture.height, picture.width};
  image.target = placement->target;
  const auto normalize = convoy::Normalize{}
                             .resize(convoy::Interpolation::pillow_bicubic)
                             .mean({123.675F, 116.28F, 103.53F})
                             .stddev({58.395F, 57.12F, 57.375F});
  std::vector<float> input(std::size_t{3} * kSize * kSize);
  const convoy::Tensor<float, convoy::NHWC> y{input.data(), {1, 3, kSize, kSize}};
  convoy::CpuContext cpu;
  check(convoy::crop_mirror_normalize(convoy::ImageBatch::on_host(&image, 1, 3, convoy::PixelType::fp32), y, normalize,
                                      cpu));
  return input;
}

}  // namespace networks

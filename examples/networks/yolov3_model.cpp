#include "yolov3_model.hpp"

#include <cmath>
#include <stdexcept>

namespace networks {
namespace {

/// Uniform from `low` to `high`, and the same on every platform.
std::vector<float> noise(std::int64_t count, float low, float high, std::uint64_t& state) {
  std::vector<float> values(static_cast<std::size_t>(count));
  for (float& value : values) {
    state = state * 6364136223846793005 + 1442695040888963407;
    value = low + (high - low) * 0x1p-24F * static_cast<float>(static_cast<std::int32_t>(state >> 40));
  }
  return values;
}

class Builder {
 public:
  Model build(int batch, int size) && {
    model_.input = model_.add_tensor({batch, 3, size, size});
    // A route joins an upsampled tensor and an earlier one. Both are written where the join needs them.
    const View route26 = model_.add_tensor({batch, 256 + 512, size / 16, size / 16});
    const View route52 = model_.add_tensor({batch, 128 + 256, size / 8, size / 8});

    View x = model_.add_convolution(layer(model_.input, 32, 3));
    x = stage(x, 64, 1);
    x = stage(x, 128, 2);
    x = stage(x, 256, 8, route52.channels(128, 256));
    x = stage(x, 512, 8, route26.channels(256, 512));
    x = stage(x, 1024, 4);

    upsample(detect(x, 512), route26.channels(0, 256));
    upsample(detect(route26, 256), route52.channels(0, 128));
    detect(route52, 128);
    return std::move(model_);
  }

 private:
  /// With a gain of 1 the output is about as large as the input.
  Layer layer(const View& x, std::int64_t channels, int taps, int stride = 1, float gain = 1) {
    Layer made;
    made.name = "conv" + std::to_string(++convolutions_);
    made.x = x;
    made.conv = convoy::Conv2d{}.stride(stride).padding(taps / 2);
    made.filter_shape = {channels, x.shape.c(), taps, taps};
    const float bound = gain * std::sqrt(6 / static_cast<float>(x.shape.c() * taps * taps));
    made.filter = noise(made.filter_shape.elements(), -bound, bound, state_);
    made.bias = noise(channels, -0.1F, 0.1F, state_);
    made.epilogue = convoy::Epilogue{}.leaky_relu(0.1F);
    return made;
  }

  /// Halves the resolution, then runs residual blocks whose shortcut is part of the second convolution.
  View stage(View x, std::int64_t channels, int blocks, const std::optional<View>& y = {}) {
    x = model_.add_convolution(layer(x, channels, 3, 2));
    for (int block = 1; block <= blocks; ++block) {
      Layer second = layer(model_.add_convolution(layer(x, channels / 2, 1)), channels, 3, 1, 0.25F);
      second.residual_after = x;
      x = model_.add_convolution(std::move(second), block == blocks ? y : std::nullopt);
    }
    return x;
  }

  /// Adds a head, and returns the tensor from which the next one branches.
  View detect(View x, std::int64_t channels) {
    View branch;
    for (int pair = 0; pair < 3; ++pair) {
      branch = model_.add_convolution(layer(x, channels, 1));
      x = model_.add_convolution(layer(branch, 2 * channels, 3));
    }
    Layer head = layer(x, 255, 1);
    head.epilogue = {};
    // A pitch of 256 channels keeps each pixel aligned.
    const View y = model_.add_tensor({x.shape.n(), 256, x.shape.h(), x.shape.w()}).channels(0, 255);
    model_.outputs.push_back(model_.add_convolution(std::move(head), y));
    return branch;
  }

  void upsample(const View& x, const View& y) {
    model_.add_resampling("upsample", Operation::upsample, model_.add_convolution(layer(x, y.shape.c(), 1)), y);
  }

  Model model_;
  int convolutions_ = 0;
  std::uint64_t state_ = 1;
};

}  // namespace

Model yolov3(int batch, int size) {
  if (size % 32 != 0) throw std::runtime_error("the size is " + std::to_string(size) + "; give a multiple of 32");
  return Builder().build(batch, size);
}

std::vector<float> seeded_input(const Model& model) {
  std::uint64_t state = 2;
  return noise(model.input.shape.elements(), 0, 1, state);
}

}  // namespace networks

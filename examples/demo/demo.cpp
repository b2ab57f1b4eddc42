// Convolves a photograph with a bank of edge filters in FP32, FP16 and INT8, and draws the feature maps.
//
//     convoy_demo [photograph]
#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <string>
#include <type_traits>
#include <vector>

#include <convoy/convoy.hpp>

#include "picture.hpp"
#include "processor.hpp"

namespace {

constexpr int kFilters = 32;  // 8 directions at each of 4 blurs.
constexpr int kDirections = 8;
constexpr int kTaps = 5;
constexpr convoy::Conv2d kConv = convoy::Conv2d{}.stride(2).padding(2);
constexpr float kLargestResponse = 1;  // The filters are scaled to this, for an edge from black to white.

/// Derivatives of a Gaussian of the brightness, in KRSC order.
std::vector<float> edge_filters() {
  std::vector<float> weights;
  for (int k = 0; k < kFilters; ++k) {
    const int blur = k / kDirections;
    const float sigma = 0.6F + 0.4F * static_cast<float>(blur);
    const float angle = 6.2831853F * static_cast<float>(k % kDirections) / kDirections;
    const std::size_t first = weights.size();
    float gain = 0;
    for (int tap = 0; tap < kTaps * kTaps; ++tap) {
      const int row = tap / kTaps - kTaps / 2;
      const int column = tap % kTaps - kTaps / 2;
      const float slope = (column * std::cos(angle) + row * std::sin(angle)) *
                          std::exp(-(row * row + column * column) / (2 * sigma * sigma));
      for (const float brightness : {0.3F, 0.59F, 0.11F}) weights.push_back(slope * brightness);
      gain += std::max(slope, 0.0F);
    }
    for (std::size_t i = first; i < weights.size(); ++i) weights[i] *= kLargestResponse / gain;
  }
  return weights;
}

struct Layer {
  convoy::Shape2d x_shape, w_shape, y_shape;
  std::vector<float> x, w;  // NHWC and KRSC.

  explicit Layer(const Picture& photo)
      : x_shape{1, 3, photo.height, photo.width},
        w_shape{kFilters, 3, kTaps, kTaps},
        y_shape(kConv.output_shape(x_shape, w_shape)),
        w(edge_filters()) {
    for (const std::uint8_t byte : photo.rgb) x.push_back(static_cast<float>(byte) / 255);
  }

  /// One output in double precision, to measure the errors against.
  [[nodiscard]] double exact(std::int64_t index) const {
    const std::int64_t k = index % kFilters;
    const std::int64_t pixel = index / kFilters;
    double sum = 0;
    for (int i = 0; i < kTaps * kTaps * 3; ++i) {
      const std::int64_t row = pixel / y_shape.w() * 2 - 2 + i / 3 / kTaps;
      const std::int64_t column = pixel % y_shape.w() * 2 - 2 + i / 3 % kTaps;
      if (row < 0 || row >= x_shape.h() || column < 0 || column >= x_shape.w()) continue;
      sum += double{x[(row * x_shape.w() + column) * 3 + i % 3]} * w[k * kTaps * kTaps * 3 + i];
    }
    return std::max(sum, 0.0);
  }
};

template <class T>
std::vector<T> narrow(const std::vector<float>& values, convoy::Quantization quantization) {
  std::vector<T> result;
  for (const float value : values) {
    if constexpr (std::is_integral_v<T>) {
      result.push_back(static_cast<T>(std::lround(value / quantization.scale) + quantization.zero_point));
    } else if constexpr (std::is_same_v<T, convoy::Half>) {
      result.push_back(convoy::to_half(value));
    } else {
      result.push_back(value);
    }
  }
  return result;
}

template <class T>
float widen(T value, convoy::Quantization quantization) {
  if constexpr (std::is_integral_v<T>) {
    return quantization.scale * static_cast<float>(value - quantization.zero_point);
  } else {
    return convoy::to_float(value);
  }
}

/// Runs the layer in type T and prints a line about it. Gives the output as floats.
template <class T, class Processor>
convoy::Result<std::vector<float>> convolve(const Layer& layer, Processor& processor) {
  const convoy::Quantization pixels{1.0F / 255, -128};
  const convoy::Quantization weights{*std::max_element(layer.w.begin(), layer.w.end()) / 127, 0};
  const convoy::Quantization responses{kLargestResponse / 255, -128};
  std::vector<T> output(layer.y_shape.elements());
  const auto x_data = processor.upload(narrow<T>(layer.x, pixels));
  const auto w_data = processor.upload(narrow<T>(layer.w, weights));
  const auto y_data = processor.upload(output);

  convoy::Tensor<const T, convoy::NHWC> x{x_data.get(), layer.x_shape};
  const convoy::Filter<const T, convoy::KRSC> w{w_data.get(), layer.w_shape};
  convoy::Tensor<T, convoy::NHWC> y{y_data.get(), layer.y_shape};
  auto epilogue = convoy::Epilogue{}.relu();
  if constexpr (std::is_integral_v<T>) {
    x = x.quantized(pixels.scale, pixels.zero_point);
    y = y.quantized(responses.scale, responses.zero_point);
    epilogue = epilogue.alpha(weights.scale);
  }
  const auto call = [&] { return processor.conv2d(x, w, y, kConv, epilogue); };

  CONVOY_TRY(call());  // The first call chooses and loads the kernel.
  const auto start = std::chrono::steady_clock::now();
  std::chrono::duration<double, std::micro> elapsed{};
  int calls = 0;
  for (int batch = 1; elapsed.count() < 1e5; batch *= 2) {
    for (int i = 0; i < batch; ++i, ++calls) CONVOY_TRY(call());
    if (!processor.wait()) return convoy::Status(convoy::StatusCode::cuda_error, "the GPU failed");
    elapsed = std::chrono::steady_clock::now() - start;
  }

  processor.download(output.data(), y.data(), output.size() * sizeof(T));
  std::vector<float> result;
  double error = 0;
  double norm = 0;
  for (const T value : output) {
    const double exact = layer.exact(static_cast<std::int64_t>(result.size()));
    error += std::pow(result.emplace_back(widen(value, responses)) - exact, 2);
    norm += exact * exact;
  }
  const convoy::Result<convoy::Plan> plan = processor.plan(x, w, y, kConv, epilogue);
  std::printf("%-5s %-20s %10.1f us %10.1e\n", to_string(convoy::data_type_of<T>), plan->algorithm(),
              elapsed.count() / calls, norm > 0 ? std::sqrt(error / norm) : std::sqrt(error));
  return result;
}

/// The maps side by side: a row for each blur and a column for each direction.
Picture mosaic(const std::vector<float>& maps, int height, int width) {
  constexpr float kContrast = 3;
  Picture picture{kFilters / kDirections * height, kDirections * width, {}};
  for (int row = 0; row < picture.height; ++row) {
    for (int column = 0; column < picture.width; ++column) {
      const int k = row / height * kDirections + column / width;
      const float value = maps[(static_cast<std::size_t>(row % height) * width + column % width) * kFilters + k];
      picture.rgb.insert(picture.rgb.end(), 3, static_cast<std::uint8_t>(255 * std::min(kContrast * value, 1.0F)));
    }
  }
  return picture;
}

template <class Processor>
convoy::Status demonstrate(const Layer& layer, Processor&& processor) {
  std::printf("x %s, w %s, y %s\n\n%-5s %-20s %13s %10s\n", to_string(layer.x_shape).c_str(),
              to_string(layer.w_shape).c_str(), to_string(layer.y_shape).c_str(), "type", "kernel", "time a call",
              "error");
  CONVOY_TRY(convolve<float>(layer, processor).status());
  const auto maps = convolve<convoy::Half>(layer, processor);
  CONVOY_TRY(maps.status());
  CONVOY_TRY(convolve<std::int8_t>(layer, processor).status());
  const auto path = write_picture(
      "feature_maps", mosaic(*maps, static_cast<int>(layer.y_shape.h()), static_cast<int>(layer.y_shape.w())));
  if (path.ok()) std::printf("\nThe FP16 feature maps are in %s\n", path->c_str());
  return path.status();
}

convoy::Status run(const convoy::Result<Picture>& photo) {
  CONVOY_TRY(photo.status());
  const Layer layer(*photo);
#if defined(__CUDACC__)
  cudaDeviceProp gpu{};
  const cudaError_t error = cudaGetDeviceProperties(&gpu, 0);
  if (error == cudaSuccess) {
    std::printf("Running on %s.\n", gpu.name);
    return demonstrate(layer, Gpu{});
  }
  std::printf("There is no GPU to use (%s), so this runs on the CPU.\n", cudaGetErrorName(error));
#else
  std::printf("This was built without the CUDA toolkit, so it runs on the CPU.\n");
#endif
  return demonstrate(layer, Cpu{});
}

}  // namespace

int main(int argc, char** argv) {
  if (argc > 2 || (argc == 2 && argv[1][0] == '-')) {
    std::fprintf(stderr, "usage: convoy_demo [photograph]\n");
    return 2;
  }
  const convoy::Status status = run(argc == 2 ? read_picture(argv[1]) : read_sample(CONVOY_DEMO_PHOTO));
  if (!status.ok()) std::fprintf(stderr, "convoy_demo: %s\n", status.message().c_str());
  return status.ok() ? 0 : 1;
}

// From 1080p NV12 camera frames, through a letterbox, to the output of a detector's first layer, in one CUDA graph. The
// graph is captured once. Each replay takes new frames and a new zoom, because their descriptors lie in device memory.
#include <algorithm>
#include <array>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <random>
#include <vector>

#include "convoy/convoy.hpp"

namespace {

constexpr int kCameras = 2;
constexpr int kFramesInRing = 3;  // A camera fills one buffer while the network reads another.
constexpr int kFrameHeight = 1080;
constexpr int kFrameWidth = 1920;
constexpr int kSteps = 5;
const convoy::Shape2d kInput{kCameras, 3, 640, 640};
const convoy::Shape2d kFilter{32, 3, 3, 3};

void check(const convoy::Status& status) {
  if (status.ok()) return;
  std::fprintf(stderr, "convoy_camera: %s\n", status.message().c_str());
  std::exit(1);
}

void check(cudaError_t error) {
  if (error != cudaSuccess) check({convoy::StatusCode::cuda_error, cudaGetErrorString(error)});
}

/// The example frees nothing: its buffers last as long as the program.
template <class T>
T* allocate(std::size_t count) {
  T* memory = nullptr;
  check(cudaMalloc(&memory, count * sizeof(T)));
  return memory;
}

template <class T>
T* upload(const std::vector<T>& values) {
  T* const memory = allocate<T>(values.size());
  check(cudaMemcpy(memory, values.data(), values.size() * sizeof(T), cudaMemcpyHostToDevice));
  return memory;
}

/// Stands in for a camera's buffer: noise, in rows with the pitch that CUDA likes. The rows of U and V follow Y's.
convoy::Image make_frame(std::mt19937& random) {
  constexpr std::size_t kRows = kFrameHeight * 3 / 2;
  std::vector<unsigned char> nv12(kRows * kFrameWidth);
  std::generate(nv12.begin(), nv12.end(), [&] { return static_cast<unsigned char>(random()); });
  unsigned char* planes = nullptr;
  std::size_t pitch = 0;
  check(cudaMallocPitch(&planes, &pitch, kFrameWidth, kRows));
  check(cudaMemcpy2D(planes, pitch, nv12.data(), kFrameWidth, kFrameWidth, kRows, cudaMemcpyHostToDevice));
  convoy::Image frame{planes, kFrameHeight, kFrameWidth, static_cast<std::int64_t>(pitch)};
  frame.chroma = planes + kFrameHeight * pitch;
  return frame;
}

float largest_difference(const __half* a, const __half* b, std::size_t count) {
  std::vector<__half> both(2 * count);
  check(cudaMemcpy(both.data(), a, count * sizeof(__half), cudaMemcpyDeviceToHost));
  check(cudaMemcpy(both.data() + count, b, count * sizeof(__half), cudaMemcpyDeviceToHost));
  float largest = 0;
  for (std::size_t i = 0; i < count; ++i) {
    const float difference = std::abs(__half2float(both[i]) - __half2float(both[count + i]));
    largest = std::isnan(difference) ? INFINITY : std::max(largest, difference);
  }
  return largest;
}

}  // namespace

int main() {
  using Activations = convoy::Tensor<__half, convoy::NHWC>;
  const auto normalize = convoy::Normalize{}
                             .from_nv12(convoy::YuvMatrix::bt709)
                             .resize(convoy::Interpolation::opencv_bilinear)
                             .border({114})
                             .stddev({255})
                             .out_of_bounds(convoy::OutOfBounds::pad);
  const auto conv = convoy::Conv2d{}.stride(2).padding(1);
  const convoy::Shape2d output = conv.output_shape(kInput, kFilter);
  const auto outputs = static_cast<std::size_t>(output.elements());

  std::mt19937 random(1);
  std::vector<__half> weights(static_cast<std::size_t>(kFilter.elements()));
  for (__half& weight : weights) weight = __float2half(std::uniform_real_distribution<float>(-0.1F, 0.1F)(random));
  const convoy::Filter<const __half, convoy::KRSC> w{upload(weights), kFilter};
  const auto epilogue = convoy::Epilogue{}.bias({upload(std::vector<float>(32, 0.1F)), 32}).relu();
  const Activations y{allocate<__half>(outputs), output};
  std::array<convoy::Image, std::size_t{kCameras} * kFramesInRing> ring;
  for (convoy::Image& frame : ring) frame = make_frame(random);
  check(cudaDeviceSynchronize());

  // Once: plan, prepare the filter, and capture. The normalised input is never stored, so it has no pointer.
  cudaStream_t stream = nullptr;
  check(cudaStreamCreate(&stream));
  const auto plan = convoy::plan_image_conv2d(normalize, Activations{nullptr, kInput}, w, y, conv, epilogue);
  check(plan.status());
  const std::size_t filter_bytes = plan->prepared_filter_bytes();
  const auto prepared = plan->prepare_filter(w.data(), allocate<char>(filter_bytes), filter_bytes, stream);
  check(prepared.status());
  convoy::Arguments args(epilogue.pointers());
  args.prepared_filter = *prepared;
  args.y = y.data();
  args.workspace_bytes = plan->workspace_bytes();  // It holds the resized frames.
  args.workspace = allocate<char>(args.workspace_bytes);

  auto* const descriptors = allocate<convoy::Image>(kCameras);
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t first_layer = nullptr;
  check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  check(plan->run(convoy::ImageBatch::on_device(descriptors, kCameras, 3), args, stream));
  check(cudaStreamEndCapture(stream, &graph));
  check(cudaGraphInstantiate(&first_layer, graph, 0));

  const Activations x{allocate<__half>(static_cast<std::size_t>(kInput.elements())), kInput};
  const Activations unfused{allocate<__half>(outputs), output};
  for (int step = 0; step < kSteps; ++step) {
    // For each step: describe the new frames, with a window that closes in on the middle, and replay.
    const convoy::Window window{60 * step, 200 * step, kFrameHeight - 120 * step, kFrameWidth - 400 * step};
    const auto placement = convoy::letterbox({window.height, window.width}, {kInput.h(), kInput.w()});
    check(placement.status());
    std::array<convoy::Image, kCameras> frames;
    for (std::size_t camera = 0; camera < frames.size(); ++camera) {
      frames[camera] = ring[camera * kFramesInRing + step % kFramesInRing];
      frames[camera].window = window;
      frames[camera].target = placement->target;
      frames[camera].mirror = camera == 1;  // It faces backwards.
    }
    check(cudaMemcpyAsync(descriptors, frames.data(), sizeof(frames), cudaMemcpyHostToDevice, stream));
    check(cudaGraphLaunch(first_layer, stream));

    // The same by two calls, to compare.
    check(convoy::crop_mirror_normalize(convoy::ImageBatch::on_host(frames.data(), kCameras, 3), x, normalize, stream));
    check(convoy::conv2d<convoy::Families<>>(x, w, unfused, conv, epilogue, stream));
    check(cudaStreamSynchronize(stream));
    const float difference = largest_difference(y.data(), unfused.data(), outputs);
    std::printf("step %d: %s becomes %s, so a box at x = 400 is at %.1f; at most %g from two calls\n", step,
                to_string(window).c_str(), to_string(placement->target).c_str(),
                static_cast<float>(window.left) + placement->image_x(400), difference);
    if (difference > 0.01F) return 1;
  }
  return 0;
}

// One training step of a MobileNetV2 block, forward and backward, in NHWC:
//
//     x -> 1x1 expansion, ReLU6 -> 3x3 depthwise, ReLU6 -> 1x1 projection -> + x -> y
//
// The loss is half the sum of y's squares, so dy is y. The program checks that a small step against the gradients
// lowers the loss by as much as they predict.
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <random>

#include <convoy/family/depthwise.cuh>

namespace {

using Activations = convoy::Tensor<float, convoy::NHWC>;
using Weights = convoy::Filter<float, convoy::KRSC>;
using Families = convoy::Families<convoy::family::Depthwise>;  // The 1x1 layers are small: the general kernels will do.

void check(bool ok, const char* message) {
  if (ok) return;
  std::fprintf(stderr, "%s\n", message);
  std::exit(1);
}

void check(const convoy::Status& status) { check(status.ok(), status.message().c_str()); }
void check(cudaError_t error) { check(error == cudaSuccess, cudaGetErrorString(error)); }

/// Managed memory, which the host can read too.
class Buffer {
 public:
  explicit Buffer(std::int64_t count, float spread = 0) : count_(count) {
    static std::mt19937 random(1);
    float* data = nullptr;
    check(cudaMallocManaged(&data, static_cast<std::size_t>(count) * sizeof(float)));
    data_.reset(data);
    for (float& value : *this) value = spread * std::uniform_real_distribution<float>(-1, 1)(random);
  }

  [[nodiscard]] float* begin() const { return data_.get(); }
  [[nodiscard]] float* end() const { return data_.get() + count_; }

  [[nodiscard]] double squares() const {
    check(cudaDeviceSynchronize());
    double sum = 0;
    for (const double value : *this) sum += value * value;
    return sum;
  }

  void subtract(float rate, const Buffer& gradient) const {
    for (std::int64_t i = 0; i < count_; ++i) begin()[i] -= rate * gradient.begin()[i];
  }

 private:
  std::int64_t count_;
  std::unique_ptr<float, decltype(&cudaFree)> data_{nullptr, cudaFree};
};

/// An activation and its gradient.
struct Node {
  Buffer values, gradients;
  Activations value, gradient;

  explicit Node(const convoy::Shape2d& shape, float spread = 0)
      : values(shape.elements(), spread),
        gradients(shape.elements()),
        value(values.begin(), shape),
        gradient(gradients.begin(), shape) {}
};

struct Layer {
  convoy::Conv2d conv;
  convoy::Shape2d shape;
  Buffer w{shape.elements(), 0.3F}, dw{shape.elements()};
  Buffer bias{shape.k(), 0.1F}, dbias{shape.k()};

  void forward(const Activations& x, const Activations& y, const convoy::Epilogue& epilogue) const {
    check(convoy::conv2d<Families>(x, Weights{w.begin(), shape}, y, conv, epilogue.bias({bias.begin(), shape.k()})));
  }

  void backward(const Node& x, const Activations& dy, const convoy::Epilogue& epilogue = {}) const {
    const auto with_bias = convoy::FilterGradient{}.bias(dbias.begin(), shape.k());
    check(convoy::conv2d_backward_filter<Families>(x.value, dy, Weights{dw.begin(), shape}, conv, with_bias));
    check(convoy::conv2d_backward_data<Families>(dy, Weights{w.begin(), shape}, x.gradient, conv, epilogue));
  }
};

__global__ void relu6_backward_kernel(const float* output, float* gradient, int count) {
  const int i = static_cast<int>(blockIdx.x * blockDim.x + threadIdx.x);
  if (i < count && (output[i] <= 0 || output[i] >= 6)) gradient[i] = 0;
}

void relu6_backward(const Node& node) {
  const auto count = static_cast<int>(node.value.span());
  relu6_backward_kernel<<<(count + 255) / 256, 256>>>(node.value.data(), node.gradient.data(), count);
  check(cudaGetLastError());
}

}  // namespace

int main() {
  constexpr int kNarrow = 24;
  constexpr int kWide = 6 * kNarrow;
  const Node x({8, kNarrow, 28, 28}, 1), expanded({8, kWide, 28, 28}), filtered({8, kWide, 28, 28}), y(x.value.shape());
  const Layer expand{{}, {kWide, kNarrow, 1, 1}};
  const Layer depthwise{convoy::Conv2d{}.padding(1).groups(kWide), {kWide, 1, 3, 3}};
  const Layer project{{}, {kNarrow, kWide, 1, 1}};

  const auto forward = [&] {
    expand.forward(x.value, expanded.value, convoy::Epilogue{}.clamp(0, 6));
    depthwise.forward(expanded.value, filtered.value, convoy::Epilogue{}.clamp(0, 6));
    project.forward(filtered.value, y.value, convoy::Epilogue{}.residual_after(x.value));
    return y.values.squares() / 2;
  };
  const double loss = forward();

  project.backward(filtered, y.value);
  relu6_backward(filtered);
  depthwise.backward(expanded, filtered.gradient);
  relu6_backward(expanded);
  expand.backward(x, expanded.gradient, convoy::Epilogue{}.residual_after(y.value));  // The skip path's share of dx.

  double slope = 0;
  for (const Layer* layer : {&expand, &depthwise, &project}) slope += layer->dw.squares() + layer->dbias.squares();
  const double predicted = 0.002 * loss;
  for (const Layer* layer : {&expand, &depthwise, &project}) {
    layer->w.subtract(static_cast<float>(predicted / slope), layer->dw);
    layer->bias.subtract(static_cast<float>(predicted / slope), layer->dbias);
  }
  const double fall = loss - forward();
  std::printf("The loss of %.1f fell by %.2f. The gradients predicted %.2f.\n", loss, fall, predicted);
  check(std::fabs(fall / predicted - 1) < 0.01, "Those differ by more than 1%.");
}

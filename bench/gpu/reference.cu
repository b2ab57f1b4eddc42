#include "bench/gpu/indexing.cuh"
#include "bench/gpu/reference.hpp"
#include "bench/gpu/replay.hpp"

namespace convoy::bench {
namespace {

struct Finish {
  const float* bias;
  Array residual;
  float alpha;
  Activation activation;
  float negative_slope;
  bool to_int8;

  __device__ float operator()(double sum, const Coordinates& at) const {
    double value = alpha * sum + (bias != nullptr ? bias[at.c] : 0) + (residual.data != nullptr ? residual[at] : 0);
    if (activation == Activation::clamp) value = fmax(value, 0.0);
    if (activation == Activation::leaky_relu && value < 0) value *= negative_slope;
    if (activation == Activation::silu) value /= 1 + exp(-value);
    if (activation == Activation::gelu) value *= normcdf(value);
    return static_cast<float>(to_int8 ? fmin(fmax(rint(value), -128.0), 127.0) : value);
  }
};

__global__ void forward_kernel(detail::Geometry g, detail::SpatialAxis depth, Array x, Array w, Array y, Finish finish,
                               float* expected) {
  for (std::int64_t i = first_item(); i < y.count(); i += item_step()) {
    const Coordinates at = y.coordinates(i);
    const std::int64_t first_input = at.c / (g.k / g.groups) * w.extents.c;
    double sum = 0;
    for (int line = 0; line < depth.taps * g.r; ++line) {
      const std::int64_t t = line / g.r, r = line % g.r;
      const std::int64_t frame = at.d * depth.conv.stride - depth.conv.pad_before + t * depth.conv.dilation;
      if (frame < 0 || frame >= depth.inputs) continue;
      for (int s = 0; s < g.s; ++s) {
        const std::int64_t row = at.h * g.rows.stride - g.rows.pad_before + r * g.rows.dilation;
        const std::int64_t column = at.w * g.columns.stride - g.columns.pad_before + s * g.columns.dilation;
        if (row < 0 || row >= g.h || column < 0 || column >= g.w) continue;
        for (int c = 0; c < w.extents.c; ++c)
          sum += double{x[{at.n, first_input + c, row, column, frame}]} * w[{at.c, c, r, s, t}];
      }
    }
    expected[i] = finish(sum, at);
  }
}

__global__ void backward_data_kernel(detail::Geometry g, detail::SpatialAxis depth, Array dy, Array w, Array dx,
                                     Finish finish, float* expected) {
  const auto outputs = static_cast<int>(g.k / g.groups);
  const auto row_stride = static_cast<int>(g.rows.stride);
  const auto column_stride = static_cast<int>(g.columns.stride);
  for (std::int64_t i = first_item(); i < dx.count(); i += item_step()) {
    const Coordinates at = dx.coordinates(i);
    const std::int64_t first_output = at.c / w.extents.c * outputs;
    const std::int64_t c = at.c % w.extents.c;
    double sum = 0;
    for (int line = 0; line < depth.taps * g.r; ++line) {
      const std::int64_t t = line / g.r, r = line % g.r;
      const std::int64_t front = at.d + depth.conv.pad_before - t * depth.conv.dilation,
                         frame = front / depth.conv.stride;
      if (front < 0 || front % depth.conv.stride != 0 || frame >= depth.outputs) continue;
      const auto top = static_cast<int>(at.h + g.rows.pad_before - r * g.rows.dilation);
      if (top < 0 || top % row_stride != 0 || top / row_stride >= g.p) continue;
      for (int s = 0; s < g.s; ++s) {
        const auto left = static_cast<int>(at.w + g.columns.pad_before - s * g.columns.dilation);
        if (left < 0 || left % column_stride != 0 || left / column_stride >= g.q) continue;
        for (std::int64_t k = first_output; k < first_output + outputs; ++k)
          sum += double{dy[{at.n, k, top / row_stride, left / column_stride, frame}]} * w[{k, c, r, s, t}];
      }
    }
    expected[i] = finish(sum, at);
  }
}

/// A warp for each weight.
__global__ void backward_filter_kernel(detail::Geometry g, detail::SpatialAxis depth, Array x, Array dy, Array dw,
                                       float* expected) {
  const auto rows = static_cast<int>(g.p);
  const auto columns = static_cast<int>(g.q);
  for (std::int64_t i = first_item() / 32; i < dw.count(); i += item_step() / 32) {
    const Coordinates at = dw.coordinates(i);
    const std::int64_t c = at.n / (g.k / g.groups) * dw.extents.c + at.c;
    double sum = 0;
    for (int plane = 0; plane < g.n * depth.outputs; ++plane) {
      const std::int64_t n = plane / depth.outputs, output = plane % depth.outputs;
      const std::int64_t frame = output * depth.conv.stride - depth.conv.pad_before + at.d * depth.conv.dilation;
      if (frame < 0 || frame >= depth.inputs) continue;
      for (int pixel = static_cast<int>(threadIdx.x % 32); pixel < rows * columns; pixel += 32) {
        const std::int64_t row = pixel / columns * g.rows.stride - g.rows.pad_before + at.h * g.rows.dilation;
        const std::int64_t column =
            pixel % columns * g.columns.stride - g.columns.pad_before + at.w * g.columns.dilation;
        if (row < 0 || row >= g.h || column < 0 || column >= g.w) continue;
        sum += double{x[{n, c, row, column, frame}]} * dy[{n, at.n, pixel / columns, pixel % columns, output}];
      }
    }
    for (int step = 16; step > 0; step /= 2) sum += __shfl_xor_sync(~0U, sum, step);
    if (threadIdx.x % 32 == 0) expected[i] = static_cast<float>(sum);
  }
}

Expected filter_gradient_of(const Problem& problem, const Arguments& args) {
  Expected expected(problem.w.shape);
  backward_filter_kernel<<<blocks_for(32 * problem.w.shape.elements()), kThreads, 0, stream()>>>(
      detail::geometry_of(problem), detail::spatial_axis(problem, kDepth), Array(problem.x, args.x),
      Array(problem.y, args.dy), Array(problem.w, args.dw), expected.data());
  check(cudaGetLastError());
  return expected;
}

}  // namespace

Expected reference_of(const Problem& problem, const Arguments& args) {
  if (problem.pass == Pass::backward_filter) return filter_gradient_of(problem, args);
  const EpilogueDesc& e = problem.epilogue;
  const Finish finish{static_cast<const float*>(args.bias),
                      Array(problem.y, args.residual_before),
                      e.alpha,
                      e.activation,
                      e.negative_slope,
                      is_integer(problem.y.type)};
  Expected expected(problem.y.shape);
  const auto kernel = problem.pass == Pass::forward ? forward_kernel : backward_data_kernel;
  kernel<<<blocks_for(problem.y.shape.elements()), kThreads, 0, stream()>>>(
      detail::geometry_of(problem), detail::spatial_axis(problem, kDepth), Array(problem.x, args.x),
      Array(problem.w, args.w), Array(problem.y, args.y), finish, expected.data());
  check(cudaGetLastError());
  return expected;
}

}  // namespace convoy::bench

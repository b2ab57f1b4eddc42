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
  bool to_int8;

  __device__ float operator()(double sum, const Coordinates& at) const {
    double value = alpha * sum + (bias != nullptr ? bias[at.c] : 0) + (residual.data != nullptr ? residual[at] : 0);
    if (activation == Activation::clamp) value = fmax(value, 0.0);
    if (activation == Activation::silu) value /= 1 + exp(-value);
    return static_cast<float>(to_int8 ? fmin(fmax(rint(value), -128.0), 127.0) : value);
  }
};

__global__ void forward_kernel(detail::Geometry g, Array x, Array w, Array y, Finish finish, float* expected) {
  for (std::int64_t i = first_item(); i < y.count(); i += item_step()) {
    const Coordinates at = y.coordinates(i);
    const std::int64_t first_input = at.c / (g.k / g.groups) * w.extents.c;
    double sum = 0;
    for (int r = 0; r < g.r; ++r) {
      for (int s = 0; s < g.s; ++s) {
        const std::int64_t row = at.h * g.rows.stride - g.rows.pad_before + r * g.rows.dilation;
        const std::int64_t column = at.w * g.columns.stride - g.columns.pad_before + s * g.columns.dilation;
        if (row < 0 || row >= g.h || column < 0 || column >= g.w) continue;
        for (int c = 0; c < w.extents.c; ++c)
          sum += double{x[{at.n, first_input + c, row, column}]} * w[{at.c, c, r, s}];
      }
    }
    expected[i] = finish(sum, at);
  }
}

}  // namespace

Expected reference_of(const Problem& problem, const Arguments& args) {
  const EpilogueDesc& e = problem.epilogue;
  const Finish finish{static_cast<const float*>(args.bias), Array(problem.y, args.residual_before), e.alpha,
                      e.activation, is_integer(problem.y.type)};
  Expected expected(problem.y.shape);
  forward_kernel<<<blocks_for(problem.y.shape.elements()), kThreads, 0, stream()>>>(
      detail::geometry_of(problem), Array(problem.x, args.x), Array(problem.w, args.w), Array(problem.y, args.y),
      finish, expected.data());
  check(cudaGetLastError());
  return expected;
}

}  // namespace convoy::bench

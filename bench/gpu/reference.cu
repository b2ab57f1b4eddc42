#include "bench/gpu/indexing.cuh"
#include "bench/gpu/reference.hpp"
#include "bench/gpu/replay.hpp"

namespace convoy::bench {
namespace {

using detail::SpatialAxis;

constexpr int kTogether = 8;  // The output channels of one thread, which share its loads of the input.

struct Axes {
  SpatialAxis depth, rows, columns;

  explicit Axes(const Problem& problem)
      : depth(detail::spatial_axis(problem, kDepth)),
        rows(detail::spatial_axis(problem, kHeight)),
        columns(detail::spatial_axis(problem, kWidth)) {}
};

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

/// Writes planes of floats, which the sums read with neighbouring threads side by side. With a scale, the values go
/// through that, the shift and SiLU, and are rounded to their own type.
__global__ void planes_kernel(Array x, const float* scale, const float* shift, float* planes) {
  for (std::int64_t i = first_item(); i < x.count(); i += item_step()) {
    const Coordinates at = x.coordinates(i);
    planes[i] = x[at];
    if (scale == nullptr) continue;
    const double normed = double{x[at]} * scale[at.n * x.extents.c + at.c] + shift[at.n * x.extents.c + at.c];
    float rounded = 0;
    detail::store_real(&rounded, 0, x.type, {}, static_cast<float>(normed / (1 + exp(-normed))));
    planes[i] = detail::load_real(&rounded, 0, x.type);
  }
}

Expected planes_of(const TensorDesc& desc, const void* data, const void* scale = nullptr, const void* shift = nullptr) {
  Expected planes(desc.shape);
  planes_kernel<<<blocks_for(desc.shape.elements()), kThreads, 0, stream()>>>(
      Array(desc, data), static_cast<const float*>(scale), static_cast<const float*>(shift), planes.data());
  return planes;
}

/// The channels that a forward pass or a data gradient reads and writes in each group.
struct Channels {
  std::int64_t read, written, sets;  ///< A set is kTogether of those written.
  bool is_transposed;
};

/// The weights as [group][set][tap][channel read][kTogether].
__global__ void weights_kernel(Array w, Channels channels, std::int64_t count, double* weights) {
  for (std::int64_t i = first_item(); i < count; i += item_step()) {
    const std::int64_t taps = w.extents.d * w.extents.h * w.extents.w, read = i / kTogether % channels.read;
    const std::int64_t tap = i / kTogether / channels.read % taps, set = i / kTogether / channels.read / taps;
    const std::int64_t group = set / channels.sets, written = set % channels.sets * kTogether + i % kTogether;
    Coordinates at = w.coordinates(tap);
    at.n = channels.is_transposed ? group * channels.read + read : group * channels.written + written;
    at.c = channels.is_transposed ? written : read;
    weights[i] = written < channels.written ? w[at] : 0;
  }
}

/// The position in the tensor read that a position in the tensor written meets through a tap, or -1.
__device__ int source_of(const SpatialAxis& axis, std::int64_t position, int tap, bool is_transposed) {
  const ConvAxis& conv = axis.conv;
  if (is_transposed) {
    const auto start = static_cast<int>(position + conv.pad_before - tap * conv.dilation);
    const auto stride = static_cast<int>(conv.stride);
    return start >= 0 && start % stride == 0 && start / stride < axis.outputs ? start / stride : -1;
  }
  const auto factor = static_cast<int>(axis.resampling.upsampling), last = static_cast<int>(axis.inputs) * factor - 1;
  auto at = static_cast<int>(position * conv.stride - conv.pad_before + tap * conv.dilation);
  if (axis.resampling.padding_mode == PaddingMode::reflect) at = last - abs(last - abs(at));
  return at >= 0 && at <= last ? at / factor : -1;
}

__global__ void output_kernel(Axes axes, Channels channels, Coordinates from, const float* x, const double* weights,
                              Array y, Finish finish, float* expected) {
  const std::int64_t groups = from.c / channels.read, plane = from.d * from.h * from.w;
  const std::int64_t pixels = y.extents.d * y.extents.h * y.extents.w;
  const std::int64_t taps = axes.depth.taps * axes.rows.taps * axes.columns.taps;
  for (std::int64_t i = first_item(); i < y.extents.n * groups * channels.sets * pixels; i += item_step()) {
    const std::int64_t set = i / pixels % (groups * channels.sets), group = set / channels.sets;
    Coordinates at = y.coordinates(i % pixels);
    at.n = i / pixels / (groups * channels.sets);
    const double* tap = weights + set * taps * channels.read * kTogether;
    double sums[kTogether] = {};
    for (int t = 0; t < axes.depth.taps; ++t) {
      const int frame = source_of(axes.depth, at.d, t, channels.is_transposed);
      for (int r = 0; r < axes.rows.taps; ++r) {
        const int row = source_of(axes.rows, at.h, r, channels.is_transposed);
        for (int s = 0; s < axes.columns.taps; ++s, tap += channels.read * kTogether) {
          const int column = source_of(axes.columns, at.w, s, channels.is_transposed);
          if ((frame | row | column) < 0) continue;
          const float* const inputs =
              x + (at.n * from.c + group * channels.read) * plane + (frame * from.h + row) * from.w + column;
          for (int c = 0; c < channels.read; ++c) {
            const double input = inputs[c * plane];
            for (int j = 0; j < kTogether; j += 2) {
              const double2 pair = *reinterpret_cast<const double2*>(tap + c * kTogether + j);
              sums[j] += input * pair.x;
              sums[j + 1] += input * pair.y;
            }
          }
        }
      }
    }
    for (int j = 0; j < kTogether; ++j) {
      const std::int64_t written = set % channels.sets * kTogether + j;
      at.c = group * channels.written + written;
      if (written < channels.written) expected[(at.n * y.extents.c + at.c) * pixels + i % pixels] = finish(sums[j], at);
    }
  }
}

__device__ double sum_across_warp(double sum) {
  for (int step = 16; step > 0; step /= 2) sum += __shfl_xor_sync(~0U, sum, step);
  return sum;
}

/// A warp sums one weight of each of a set of filters.
__global__ void backward_filter_kernel(Axes axes, Channels channels, std::int64_t images, const float* x,
                                       const float* dy, Array dw, float* expected) {
  const std::int64_t groups = dw.extents.n / channels.written, filter = dw.count() / dw.extents.n;
  const auto rows = static_cast<int>(axes.rows.outputs), columns = static_cast<int>(axes.columns.outputs);
  const std::int64_t dy_plane = axes.depth.outputs * rows * columns;
  for (std::int64_t i = first_item() / 32; i < groups * channels.sets * filter; i += item_step() / 32) {
    const Coordinates at = dw.coordinates(i % filter);
    const std::int64_t group = i / filter / channels.sets, first = i / filter % channels.sets * kTogether;
    const std::int64_t k = group * channels.written + first, count = channels.written - first;
    double sums[kTogether] = {};
    for (std::int64_t plane = 0; plane < images * axes.depth.outputs; ++plane) {
      const std::int64_t n = plane / axes.depth.outputs, output = plane % axes.depth.outputs;
      const int frame = source_of(axes.depth, output, static_cast<int>(at.d), false);
      if (frame < 0) continue;
      const float* const inputs = x + (((n * groups + group) * channels.read + at.c) * axes.depth.inputs + frame) *
                                          axes.rows.inputs * axes.columns.inputs;
      const float* const outputs = dy + (n * dw.extents.n + k) * dy_plane + output * rows * columns;
      for (int pixel = static_cast<int>(threadIdx.x % 32); pixel < rows * columns; pixel += 32) {
        const int row = source_of(axes.rows, pixel / columns, static_cast<int>(at.h), false);
        const int column = source_of(axes.columns, pixel % columns, static_cast<int>(at.w), false);
        if ((row | column) < 0) continue;
        const double input = inputs[row * axes.columns.inputs + column];
        for (int j = 0; j < kTogether; ++j) sums[j] += j < count ? input * outputs[j * dy_plane + pixel] : 0;
      }
    }
    for (int j = 0; j < kTogether; ++j) {
      const double sum = sum_across_warp(sums[j]);
      if (threadIdx.x % 32 == 0 && j < count) expected[(k + j) * filter + i % filter] = static_cast<float>(sum);
    }
  }
}

/// A warp finds the mean of one plane, and then its variance.
__global__ void moments_kernel(const float* planes, std::int64_t count, std::int64_t pixels, float* expected) {
  for (std::int64_t plane = first_item() / 32; plane < count; plane += item_step() / 32) {
    const auto mean_of = [&](auto term) {
      double sum = 0;
      for (std::int64_t i = threadIdx.x % 32; i < pixels; i += 32) sum += term(planes[plane * pixels + i]);
      return sum_across_warp(sum) / static_cast<double>(pixels);
    };
    const double mean = mean_of([](double value) { return value; });
    expected[2 * plane] = static_cast<float>(mean);
    expected[2 * plane + 1] =
        static_cast<float>(mean_of([&](double value) { return (value - mean) * (value - mean); }));
  }
}

/// The kernels read temporary arrays, which must outlive them.
Expected finished(Expected expected) {
  check(cudaGetLastError());
  check(cudaStreamSynchronize(stream()));
  return expected;
}

}  // namespace

Expected reference_of(const Problem& problem, const Arguments& args) {
  const std::int64_t groups = problem.conv.group_count(), written = problem.y.shape.c() / groups;
  const Channels channels{problem.x.shape.c() / groups, written, detail::ceil_div(written, kTogether),
                          problem.pass == Pass::backward_data};
  const AnyShape& w = problem.w.shape;
  const std::int64_t weights = groups * channels.sets * w.t() * w.r() * w.s() * channels.read * kTogether;
  const Expected x = planes_of(problem.x, args.x, args.input_scale, args.input_shift);
  if (problem.pass == Pass::backward_filter) {
    const Expected dy = planes_of(problem.y, args.dy), expected(w);
    backward_filter_kernel<<<blocks_for(32 * weights / kTogether), kThreads, 0, stream()>>>(
        Axes(problem), channels, problem.x.shape.n(), x.data(), dy.data(), Array(problem.w, args.dw), expected.data());
    return finished(expected);
  }
  const EpilogueDesc& e = problem.epilogue;
  const Finish finish{static_cast<const float*>(args.bias),
                      Array(problem.y, args.residual_before),
                      e.alpha,
                      e.activation,
                      e.negative_slope,
                      is_integer(problem.y.type)};
  const auto memory = allocate(static_cast<std::size_t>(weights) * sizeof(double));
  auto* const ordered = reinterpret_cast<double*>(memory.get());
  weights_kernel<<<blocks_for(weights), kThreads, 0, stream()>>>(Array(problem.w, args.w), channels, weights, ordered);
  const Expected expected(problem.y.shape);
  output_kernel<<<blocks_for(problem.y.shape.elements()), kThreads, 0, stream()>>>(
      Axes(problem), channels, Array(problem.x, args.x).extents, x.data(), ordered, Array(problem.y, args.y), finish,
      expected.data());
  return finished(expected);
}

void check_statistics(const TensorDesc& y, const void* data, const Moments* found) {
  constexpr double kTolerance = 1e-6;
  const std::int64_t count = y.shape.n() * y.shape.c();
  const TensorDesc pairs(DataType::fp32, NCHW, {1, 1, count, 2});
  const Expected planes = planes_of(y, data), expected(pairs.shape);
  moments_kernel<<<blocks_for(32 * count), kThreads, 0, stream()>>>(planes.data(), count, y.shape.elements() / count,
                                                                    expected.data());
  const double error = finished(expected).worst_error(pairs, found, 1, 0);
  if (error > kTolerance) throw std::runtime_error(detail::text("the statistics are WRONG: their error is ", error));
}

}  // namespace convoy::bench

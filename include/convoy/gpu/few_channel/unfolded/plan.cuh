// A first layer as a matrix product, which another family's kernel computes as a 1 x 1 layer. That suits layers whose
// windows overlap little, such as patch embeddings, and data gradients, whose 1 to 4 output channels would fill no MMA.
//
//   forward         matrix = unfold(x), then y = epilogue(matrix * unfold(w))
//   data gradient   matrix = dy * unfold(w), then dx = epilogue(fold(matrix))
//
// Where a data gradient's matrix would pass the workspace's cap, it is made for one part of the batch at a time.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <utility>

#include "convoy/core/kernels.hpp"
#include "convoy/gpu/common/indexing/batch_parts.cuh"
#include "convoy/gpu/few_channel/patch.cuh"
#include "convoy/gpu/few_channel/unfolded/kernel.cuh"
#include "convoy/gpu/runtime/launch.cuh"

CONVOY_BEGIN_PER_FILE(gpu::few_channel)

/// These are estimates, and have not been fitted.
struct UnfoldedCosts {
  static constexpr double kShareOfBandwidth = 0.6, kLatencyClocks = 2500;
  static constexpr double kInstructionsPerEntry = 16, kInstructionsPerPixel = 25;
};

/// What follows from a problem's structure.
struct Unfolding {
  Geometry g;
  bool is_forward;
  WindowOrder order;
  int pitch;  ///< The elements in a row of the matrix, which has zeros up to a whole vector.
  TensorDesc matrix;
  FilterDesc filter;

  explicit Unfolding(const Problem& problem)
      : g(geometry_of(problem)),
        is_forward(problem.pass == Pass::forward),
        order{has_channels_last(is_forward ? problem.x : problem.y), static_cast<int>(g.c), static_cast<int>(g.r),
              static_cast<int>(g.s)},
        pitch(round_up(order.count(), kFullAlignment / size_of(problem.x.type))),
        matrix(problem.x.type, NHWC, {g.n, pitch, g.p, g.q}),
        filter(problem.w.type, KRSC, {g.k, pitch, 1, 1}) {
    // An output is rounded only once, so an entry that is not yet an output stays in FP32.
    const bool entries_are_outputs =
        g.r <= g.rows.stride && g.s <= g.columns.stride && has_no_epilogue(problem) && problem.y.type == problem.x.type;
    if (!is_forward && !entries_are_outputs) matrix.type = DataType::fp32;
  }

  [[nodiscard]] Problem product(const Problem& problem) const {
    if (!is_forward) return Problem::backward_data(problem.x, filter, matrix);
    Problem result = Problem::forward(matrix, filter, problem.y, {}, problem.epilogue);
    result.x.quantization = problem.x.quantization;
    return result;
  }

  /// The unfolded filter and the matrix come first, each before the product's own memory of that kind.
  [[nodiscard]] MemoryNeeds memory() const {
    return {round_up(filter.span_bytes(), std::size_t{256}), round_up(matrix.span_bytes(), std::size_t{256})};
  }

  static WindowAxis axis(const ConvAxis& conv, std::int64_t pixels, std::int64_t windows) {
    return {static_cast<int>(pixels), static_cast<int>(windows), Divisor(conv.stride),
            static_cast<int>(conv.pad_before)};
  }

  [[nodiscard]] std::int64_t fold_lines() const { return ceil_div(g.h, kCopyLine * g.rows.stride) * g.rows.stride; }
};

template <class T, Pass P>
class UnfoldedKernel final : public Kernel {
 public:
  /// `u` and `product` are for one of the `parts`.
  UnfoldedKernel(const Unfolding& u, std::int64_t parts, std::shared_ptr<const Kernel> product)
      : u_(u), parts_(parts), product_(std::move(product)) {
    if constexpr (P == Pass::backward_data)
      fold_ = u.matrix.type == DataType::fp32 ? fold_kernel<T, float> : fold_kernel<T, T>;
  }

  [[nodiscard]] MemoryNeeds memory() const override {
    return {u_.memory().packed_filter + product_->memory().packed_filter,
            u_.memory().scratch + product_->memory().scratch};
  }

  Status load(const Device& device) const override {
    if (fold_ != nullptr) CONVOY_TRY(load_kernel(fold_, device));
    CONVOY_TRY(load_kernel(unfold_, device));
    return product_->load(device);
  }

  Status pack_filter(const Call& call, void* packed) const override {
    const FilterAccessor w(call.problem, call.args);
    CONVOY_TRY(unfold(static_cast<const T*>(w.data) + w.origin, w.addressing, 0, packed, u_.g.k,
                      Unfolding::axis({}, u_.g.r, 1), Unfolding::axis({}, u_.g.s, 1), call.stream));
    if (product_->memory().packed_filter == 0) return {};
    Arguments args;
    args.w = packed;
    return product_->pack_filter({u_.product(BatchParts(call.problem, parts_).problem()), args, call.stream},
                                 static_cast<char*>(packed) + u_.memory().packed_filter);
  }

  Status launch(const Call& call) const override {
    const BatchParts parts(call.problem, parts_);
    const Problem part = parts.problem();
    Arguments args = call.args;
    for (std::int64_t i = 0; i < parts_; ++i) {
      if (i > 0) parts.advance(args);
      CONVOY_TRY(launch_part({part, args, call.stream}));
    }
    return {};
  }

 private:
  Status launch_part(const Call& call) const {
    const Problem& problem = call.problem;
    const Geometry& g = u_.g;
    const WindowAxis rows = Unfolding::axis(g.rows, g.h, g.p), columns = Unfolding::axis(g.columns, g.w, g.q);
    void* const matrix = call.args.workspace;
    Arguments args = P == Pass::forward ? call.args : Arguments{};
    args.w =
        static_cast<const char*>(call.args.w) + (product_->memory().packed_filter > 0 ? u_.memory().packed_filter : 0);
    args.workspace = static_cast<char*>(matrix) + u_.memory().scratch;
    args.workspace_bytes = product_->memory().scratch;
    if constexpr (P == Pass::forward) {
      const auto zero = static_cast<std::uint8_t>(problem.x.quantization.zero_point);
      CONVOY_TRY(unfold(call.args.x, addressing_of(problem.x), zero, matrix, g.n, rows, columns, call.stream));
      args.x = matrix;
      return product_->launch({u_.product(problem), args, call.stream});
    } else {
      args.x = call.args.x;
      args.y = matrix;
      CONVOY_TRY(product_->launch({u_.product(problem), args, call.stream}));
      const std::int64_t channels = round_up(g.c, problem.y.lanes);
      const bool last = u_.order.channels_last;
      return launch_kernel(fold_, grid_of(g.n * u_.fold_lines() * g.w * channels), call.stream,
                           {matrix,
                            u_.pitch,
                            static_cast<int>(g.n),
                            rows,
                            columns,
                            Divisor(last ? channels : g.w),
                            Divisor(last ? g.w : channels),
                            Divisor(u_.fold_lines()),
                            u_.order,
                            {problem, call.args, {0, rows.stride.value(), 0}}});
    }
  }

  static LaunchShape grid_of(std::int64_t threads) {
    return {dim3(static_cast<unsigned>(ceil_div(threads, kCopyThreads))), kCopyThreads};
  }

  Status unfold(const void* from, const Addressing& addressing, std::uint32_t padding, void* to, std::int64_t images,
                const WindowAxis& rows, const WindowAxis& columns, Stream stream) const {
    const WindowOrder& order = u_.order;
    const int words = u_.pitch * Traits<T>::kBytes / 4;
    const int lines = ceil_div(columns.windows, kCopyLine);
    return launch_kernel(unfold_, grid_of(images * rows.windows * lines * words), stream,
                         {static_cast<const char*>(from), addressing, padding, static_cast<std::uint32_t*>(to),
                          static_cast<int>(images), rows, columns, Divisor(words), Divisor(lines),
                          Divisor(rows.windows), order, Divisor(order.channels_last ? order.channels : order.columns),
                          Divisor(order.channels_last ? order.columns : order.rows)});
  }

  Unfolding u_;
  std::int64_t parts_;
  std::shared_ptr<const Kernel> product_;
  void (*unfold_)(Unfold) = unfold_kernel<Traits<T>::kBytes>;
  void (*fold_)(Fold<T>) = nullptr;
};

inline Status check_unfolds(const Problem& problem) {
  const Geometry g = geometry_of(problem);
  if (g.rows.dilation * g.columns.dilation != 1 || problem.x.empty())
    return unsupported("the filter is dilated, or x is empty");
  const std::int64_t row = g.c * g.r * g.s + kFullAlignment;
  const std::int64_t pixels = saturating_mul(g.n * (g.h + kCopyLine * g.rows.stride), g.w * problem.y.lanes * g.c);
  if (std::max({saturating_mul(saturating_mul(g.n * g.p, g.q), row), g.k * row, pixels}) > (1 << 30) ||
      (problem.pass == Pass::backward_data &&
       !Fold<float>::Epilogue::takes(problem, {0, static_cast<int>(g.rows.stride), 0}))) {
    return unsupported("the matrix or the image has over 2^30 elements, or the rows of y lie over 2^29 apart");
  }
  return {};
}

/// It is no Method, because its error bound and its unit are those of the kernel that it borrows from `Inner`.
template <class Inner, class T, class Functor, Pass P>
class Unfolded final : public Algorithm {
 public:
  Unfolded() { Inner::template add_to<P, T, Functor>(products_); }

  [[nodiscard]] AlgorithmInfo info() const override {
    return algorithm_info<T, Functor>("few_channel_unfolded", Role::tuned, P, Feature::input_zero_point);
  }

  Result<Estimate> estimate(const Request& request) const override {
    // A forward matrix is that large only where windows overlap, which the family's own kernel does better.
    constexpr std::int64_t kMostParts = P == Pass::backward_data ? 64 : 1;
    const auto& [problem, device, options] = request;
    CONVOY_TRY(check_fits_family(problem));
    const std::size_t allowed = workspace_bound(problem);
    Status refusal;
    for (std::int64_t parts = 1; parts <= kMostParts; ++parts) {
      if (problem.x.shape.n() % parts != 0) continue;
      Result<Estimate> one = estimate_in_parts({BatchParts(problem, parts).problem(), device, options}, parts, allowed);
      if (one.ok()) return one;
      if (parts == 1) refusal = one.status();
    }
    return refusal;
  }

 private:
  Result<Estimate> estimate_in_parts(const Request& part, std::int64_t parts, std::size_t allowed) const {
    using Costs = UnfoldedCosts;
    const auto& [problem, device, options] = part;
    CONVOY_TRY(check_unfolds(problem));
    const Unfolding u(problem);
    const std::size_t own = u.memory().workspace(options.filter_is_prepared);
    if (own > allowed) return unsupported("its matrix would be larger than the operands and 64 MB");
    CONVOY_TRY(check_workspace_limit(u.memory(), options));
    Options left = options;
    left.workspace_limit = std::min(options.workspace_limit, allowed) - own;

    const Problem product = u.product(problem);
    std::optional<Estimate> best;
    for (const Algorithm* algorithm : products_) {
      if (!check_features(features_of(product), algorithm->info().features).ok()) continue;
      const Result<Estimate> one = algorithm->estimate({product, device, left});
      if (one.ok() && check_workspace_limit(one->memory(), left).ok() && (!best || one->seconds < best->seconds))
        best = *one;
    }
    if (!best) return unsupported("no kernel takes its matrix product");

    const TensorDesc& image = u.is_forward ? problem.x : problem.y;
    const auto pixels = static_cast<double>(image.shape.elements());
    const double instructions = Costs::kInstructionsPerEntry * static_cast<double>(u.matrix.span()) +
                                (u.is_forward ? 0 : Costs::kInstructionsPerPixel * pixels);
    const double bytes = static_cast<double>(u.matrix.span_bytes()) + pixels * size_of(image.type);
    // A forward filter is usually prepared ahead, but in training it changes with every step.
    best->seconds +=
        (u.is_forward ? 1 : 2) * kLaunchSeconds + Costs::kLatencyClocks / device.clock_hz +
        std::max(instructions / (device.fp32_rate / 2), bytes / (Costs::kShareOfBandwidth * device.bytes_per_second));
    best->seconds *= static_cast<double>(parts);
    best->executed_operations *= static_cast<double>(parts);
    best->kernel = make_kernel<UnfoldedKernel<T, P>>(u, parts, best->kernel);
    return *best;
  }

  Kernels::Algorithms products_;
};

CONVOY_END_PER_FILE

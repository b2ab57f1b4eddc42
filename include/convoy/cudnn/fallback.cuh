// cuDNN as one more candidate. It computes the bare convolution. A filter in another order is repacked before it, and
// an epilogue, or an output that cuDNN cannot write, is left to a second kernel that reads the sums from the workspace.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <type_traits>
#include <utility>
#include <vector>

#include "convoy/core/accumulation.hpp"
#include "convoy/core/algorithm.hpp"
#include "convoy/core/bound_epilogue.hpp"
#include "convoy/core/counts.hpp"
#include "convoy/core/direct_sum.hpp"
#include "convoy/cudnn/graph.hpp"
#include "convoy/cudnn/vetting.cuh"
#include "convoy/gpu/common/indexing/frames.cuh"
#include "convoy/gpu/runtime/launch.cuh"
#include "convoy/gpu/runtime/pool_allocator.cuh"

CONVOY_BEGIN_PER_FILE(gpu)

template <class T>
__global__ void reorder_filter_kernel(const FilterAccessor w, const OutputOrder order, T* const packed) {
  for (std::int64_t i = first_item(); i < order.count; i += item_step()) {
    packed[i] = load_element<T>(w.data, w.offset(order[i]));
  }
}

template <class T, class Functor>
__global__ void finish_sums_kernel(const InputAccessor sums, const OutputOrder outputs, const BoundEpilogue epilogue,
                                   const Functor functor) {
  for (std::int64_t i = first_item(); i < outputs.count; i += item_step()) {
    const Coordinates at = outputs[i];
    epilogue.finish(static_cast<Accumulator<T>>(at.c < epilogue.channels ? sums.load<false>(at) : 0), at, functor);
  }
}

template <class T, class Functor>
class CudnnFallback final : public Algorithm {
 public:
  [[nodiscard]] AlgorithmInfo info() const override {
    return algorithm_info<T, Functor>(
        "cudnn", Role::fallback, Pass::forward,
        std::is_same_v<Functor, NoFunctor> ? Feature::groups | Feature::depth : Feature::groups);
  }

  Result<Estimate> estimate(const Request& request) const override {
    const Problem& p = request.problem;
    if (p.x.lanes > 1 || p.x.empty() || !is_dense(p.x)) return unsupported("x is not packed, aligned NCHW or NHWC");
    CONVOY_TRY(check_even_rows(p));
    if (is_integer(p.x.type) && with_rank(p.x.layout, 2) != NHWC)
      return unsupported("cuDNN takes INT8 in NCHW but sums it wrongly");
    if (std::max({p.x.shape.elements(), p.w.shape.elements(), p.y.shape.elements()}) > INT32_MAX) {
      return unsupported("a tensor has over 2^31 elements");
    }
    if (request.options.math == Math::strict && p.conv.group_count() > 1) {
      return unsupported("cuDNN may multiply by zeros between groups, which would spread a NaN");
    }
    if (p.y.type == DataType::int32 && p.w.shape.elements() / p.w.shape.k() > 1024) {
      return unsupported("the sums pass through FP32, which is exact only for up to 1024 products");
    }
    if (request.options.algorithm != info().name) CONVOY_TRY(check_accumulation(request));
    return Estimate{0, nominal_operations(p), {}, Unit::unknown};
  }

  Result<std::shared_ptr<const Kernel>> load(const Request& request, const Estimate& /*estimate*/,
                                             Resources& resources) const override {
    CONVOY_TRY(check_legacy_stream_is_free());
    const auto handle = resources.get<cudnn::Handle>(make_handle);
    CONVOY_TRY(handle.status());
    const auto allocator = make_scratch_allocator(request.device.ordinal);
    CONVOY_TRY(allocator.status());
    cudnn::Handle& cudnn_handle = **handle;
    for (const Route& route : routes_for(request)) {
      const auto engines =
          cudnn_handle.with(nullptr, [&](cudnnHandle_t raw) -> Result<std::vector<cudnn::EngineConfig>> {
            return cudnn::list_engines(raw, {cudnn::operation(route.bare)},
                                       {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK});
          });
      for (const cudnn::EngineConfig& engine : *engines) {
        if (!is_allowed(engine, request)) continue;
        const auto plan =
            cudnn_handle.with(nullptr, [&](cudnnHandle_t raw) { return cudnn::ExecutionPlan::make(raw, engine); });
        if (!plan.ok()) continue;
        const auto kernel = make_kernel<Loaded>(*handle, route, *plan);
        const bool fits =
            kernel->memory().workspace(request.options.filter_is_prepared) <= request.options.workspace_limit;
        if (!fits || !check_keeps_infinity(cudnn_handle, **allocator, route.bare, *plan).ok()) continue;
        CONVOY_TRY(kernel->load(request.device));
        return kernel;
      }
    }
    return unsupported(
        "cuDNN has no engine for it that repeats bit for bit within the math mode and the workspace limit");
  }

 private:
  /// One way to use cuDNN: the problem that it is given, and which of the two extra kernels that takes.
  struct Route {
    Problem bare;
    bool reorders_filter;
    bool finishes_sums;
  };

  /// cuDNN sets itself up on the legacy stream, which would ruin the capture of any stream that waits for that one.
  static Status check_legacy_stream_is_free() {
    cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
    if (cuda_call("looking for a capture", [&] { return cudaStreamIsCapturing(cudaStreamLegacy, &capture); }).ok())
      return {};
    return unsupported(
        "cuDNN cannot be set up while a blocking stream is being captured; plan before the capture, "
        "or create the stream with cudaStreamNonBlocking");
  }

  static Result<std::shared_ptr<cudnn::Handle>> make_handle() {
    const Result<Site> site = current_site();
    CONVOY_TRY(site.status());
    std::shared_ptr<cudnn::Handle> handle(new cudnn::Handle, [site = *site](cudnn::Handle* owned) {
      if (is_alive(site)) delete owned;
    });
    CONVOY_TRY(handle->create());
    return handle;
  }

  /// cuDNN may run the whole reduction through one accumulator, on either kind of core.
  static Status check_accumulation(const Request& request) {
    const DataType type = request.problem.x.type;
    const std::int64_t products = reduction_length(request.problem);
    const bool may_use_tf32 = allows(request.options.math, Math::tf32);
    const AccumulationLimit limit(request.problem, may_use_tf32);
    if (type != DataType::fp32 || may_use_tf32) CONVOY_TRY(limit.check(Accumulation::on_tensor_cores(products, type)));
    return limit.check(Accumulation::on_ordinary_cores(products));
  }

  template <class Desc>
  static bool is_dense(const Desc& desc) {
    return desc.alignment >= kFullAlignment && desc.strides == packed_strides(desc.shape, traits_of(desc.layout));
  }

  /// Winograd and FFT are out in every mode, since cuDNN gives no bound on their error.
  static bool is_allowed(const cudnn::EngineConfig& engine, const Request& request) {
    for (const auto note :
         {CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC, CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS,
          CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION, CUDNN_NUMERICAL_NOTE_FFT, CUDNN_NUMERICAL_NOTE_WINOGRAD}) {
      if (engine.has(note)) return false;
    }
    const bool is_tf32 = request.problem.x.type == DataType::fp32 && engine.has(CUDNN_NUMERICAL_NOTE_TENSOR_CORE);
    return !is_tf32 || allows(request.options.math, Math::tf32);
  }

  /// The best route comes first.
  static std::vector<Route> routes_for(const Request& request) {
    const Problem& p = request.problem;
    const FilterDesc w(p.w.type, with_rank(with_rank(p.x.layout, 2) == NHWC ? KRSC : KCRS, p.w.shape.rank()),
                       p.w.shape);
    const bool reorders = p.w.layout != w.layout || !is_dense(p.w) || p.conv.flips_filter();
    std::vector<Route> routes;
    const auto add = [&](DataType sums, bool finishes) {
      routes.push_back({Problem::forward({p.x.type, p.x.layout, p.x.shape}, w, {sums, p.x.layout, p.y.shape},
                                         p.x.shape.rank() == 3 ? AnyConv(Conv3d(p.conv).flip_filter(false))
                                                               : AnyConv(Conv2d(p.conv).flip_filter(false))),
                        reorders, finishes});
    };
    if (has_no_epilogue(p) && p.y.layout == p.x.layout && is_dense(p.y)) add(p.y.type, false);
    add(DataType::fp32, true);
    if (is_integer(p.x.type)) add(DataType::int32, true);
    return routes;
  }

  class Loaded final : public Kernel {
   public:
    Loaded(std::shared_ptr<cudnn::Handle> handle, Route route, cudnn::ExecutionPlan plan)
        : handle_(std::move(handle)), route_(std::move(route)), plan_(std::move(plan)) {}

    [[nodiscard]] MemoryNeeds memory() const override {
      return {route_.reorders_filter ? route_.bare.w.span_bytes() : 0, sums_bytes() + plan_.workspace_bytes()};
    }

    Status load(const Device& device) const override {
      CONVOY_TRY(load_kernel(reorder_, device));
      return load_kernel(finish_, device);
    }

    Status pack_filter(const Call& call, void* packed) const override {
      const OutputOrder order(
          frames_as_rows(TensorDesc(route_.bare.w.type, route_.bare.x.layout, route_.bare.w.shape)));
      return launch_kernel(reorder_, grid_stride_shape(order.count), call.stream,
                           {with_frames_as_rows(call.problem), call.args}, order, static_cast<T*>(packed));
    }

    Status launch(const Call& call) const override {
      const Arguments& args = call.args;
      void* const sums = route_.finishes_sums ? args.workspace : args.y;
      void* const scratch = plan_.workspace_bytes() > 0 ? static_cast<char*>(args.workspace) + sums_bytes() : nullptr;
      CONVOY_TRY(
          handle_->with(call.stream, [&](cudnnHandle_t raw) { return plan_.run(raw, args.x, args.w, sums, scratch); }));
      if (!route_.finishes_sums) return {};
      const Problem flat = with_frames_as_rows(call.problem);
      const OutputOrder outputs(flat.y);
      return launch_kernel(finish_, grid_stride_shape(outputs.count), call.stream,
                           {frames_as_rows(route_.bare.y), sums}, outputs, {flat, args},
                           functor_of<Functor>(call.problem));
    }

   private:
    [[nodiscard]] std::size_t sums_bytes() const {
      return route_.finishes_sums ? round_up(route_.bare.y.span_bytes(), std::size_t{256}) : 0;
    }

    std::shared_ptr<cudnn::Handle> handle_;
    Route route_;
    cudnn::ExecutionPlan plan_;
    decltype(&reorder_filter_kernel<T>) reorder_ = reorder_filter_kernel<T>;
    decltype(&finish_sums_kernel<T, Functor>) finish_ = finish_sums_kernel<T, Functor>;
  };
};

CONVOY_END_PER_FILE

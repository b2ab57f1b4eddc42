#include <optional>
#include <set>

#include "bench/gpu/cudnn_engines.hpp"
#include "bench/gpu/replay.hpp"
#include "convoy/cudnn/graph.hpp"

namespace convoy::bench {
namespace {

namespace cudnn = detail::cudnn;

std::string name_of(const cudnn::EngineConfig& engine) {
  std::string name =
      detail::text("e", engine.engine.values<std::int64_t>(CUDNN_ATTR_ENGINE_GLOBAL_INDEX, CUDNN_TYPE_INT64, 1).at(0));
  std::set<std::string> knobs;
  for (const cudnn::Descriptor& knob : engine.config.children(
           CUDNN_ATTR_ENGINECFG_KNOB_CHOICES, CUDNN_BACKEND_KNOB_CHOICE_DESCRIPTOR, CUDNN_KNOB_TYPE_COUNTS)) {
    knobs.insert(detail::text(":", knob.values<int>(CUDNN_ATTR_KNOB_CHOICE_KNOB_TYPE, CUDNN_TYPE_KNOB_TYPE, 1).at(0),
                              "=",
                              knob.values<std::int64_t>(CUDNN_ATTR_KNOB_CHOICE_KNOB_VALUE, CUDNN_TYPE_INT64, 1).at(0)));
  }
  for (const std::string& knob : knobs) name += knob;
  return name;
}

cudnn::Descriptor operation_of(const Problem& problem) {
  if (problem.pass == Pass::forward) return cudnn::operation(problem);
  if (problem.pass == Pass::backward_data) {
    return cudnn::Descriptor(CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR)
        .set(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY, cudnn::tensor(problem.x, 'x'))
        .set(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W, cudnn::tensor(problem.w, 'w'))
        .set(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX, cudnn::tensor(problem.y, 'y'))
        .set(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC, cudnn::convolution(problem))
        .set(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA, CUDNN_TYPE_FLOAT, problem.epilogue.alpha)
        .set(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_BETA, CUDNN_TYPE_FLOAT, 0.0F)
        .finalize("the data gradient");
  }
  return cudnn::Descriptor(CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR)
      .set(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X, cudnn::tensor(problem.x, 'x'))
      .set(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW, cudnn::tensor(problem.w, 'w'))
      .set(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY, cudnn::tensor(problem.y, 'y'))
      .set(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC, cudnn::convolution(problem))
      .set(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA, CUDNN_TYPE_FLOAT, 1.0F)
      .set(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_BETA, CUDNN_TYPE_FLOAT, 0.0F)
      .finalize("the filter gradient");
}

BuiltEngine build(cudnnHandle_t builder, const cudnn::EngineConfig& engine) {
  const Result<cudnn::ExecutionPlan> plan = cudnn::ExecutionPlan::make(builder, engine);
  if (!plan.ok()) return {};
  return {plan->workspace_bytes(), [built = *plan](cudnnHandle_t handle, const Arguments& args) {
            check(args.dw != nullptr ? built.run(handle, args.x, args.dw, args.dy, args.workspace)
                                     : built.run(handle, args.x, args.w, args.y, args.workspace));
          }};
}

/// A value that passes from one operation to the next without being stored.
cudnn::Descriptor intermediate(const AnyShape& shape, std::int64_t id) {
  const TensorDesc packed(DataType::fp32, with_rank(NHWC, shape.rank()), shape);
  std::vector<std::int64_t> extents, strides;
  for (int axis = 0; axis < shape.axes(); ++axis) {
    extents.push_back(shape[axis]);
    strides.push_back(packed.strides[axis]);
  }
  return cudnn::Descriptor(CUDNN_BACKEND_TENSOR_DESCRIPTOR)
      .set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT)
      .set(CUDNN_ATTR_TENSOR_DIMENSIONS, extents)
      .set(CUDNN_ATTR_TENSOR_STRIDES, strides)
      .set(CUDNN_ATTR_TENSOR_UNIQUE_ID, CUDNN_TYPE_INT64, id)
      .set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, CUDNN_TYPE_INT64, std::int64_t{16})
      .set(CUDNN_ATTR_TENSOR_IS_VIRTUAL, CUDNN_TYPE_BOOLEAN, char{1})
      .finalize("an intermediate");
}

/// Without a bias, the sums are multiplied by 1, since cuDNN's FP8 engines expect a scale.
std::vector<cudnn::Descriptor> fused_operations(const Problem& problem) {
  const EpilogueDesc& e = problem.epilogue;
  cudnn::Descriptor value = intermediate(problem.y.shape, 0);
  std::vector<cudnn::Descriptor> operations{
      cudnn::Descriptor(CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR)
          .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, cudnn::tensor(problem.x, 'x'))
          .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W, cudnn::tensor(problem.w, 'w'))
          .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y, value)
          .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC, cudnn::convolution(problem))
          .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA, CUDNN_TYPE_FLOAT, 1.0F)
          .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA, CUDNN_TYPE_FLOAT, 0.0F)
          .finalize("the convolution")};
  const bool is_leaky = e.activation == Activation::leaky_relu;
  const std::size_t count = 2 + (is_leaky ? 1 : 0) + (e.residual_after ? 1 : 0);
  const auto append = [&](cudnnPointwiseMode_t mode, const std::optional<cudnn::Descriptor>& addend) {
    cudnn::Descriptor function(CUDNN_BACKEND_POINTWISE_DESCRIPTOR);
    function.set(CUDNN_ATTR_POINTWISE_MODE, CUDNN_TYPE_POINTWISE_MODE, mode)
        .set(CUDNN_ATTR_POINTWISE_MATH_PREC, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT);
    if (!addend) function.set(CUDNN_ATTR_POINTWISE_RELU_LOWER_CLIP_SLOPE, CUDNN_TYPE_DOUBLE, double{e.negative_slope});
    cudnn::Descriptor operation(CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR);
    operation.set(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, function.finalize("a function"))
        .set(CUDNN_ATTR_OPERATION_POINTWISE_XDESC, value);
    if (addend) operation.set(CUDNN_ATTR_OPERATION_POINTWISE_BDESC, *addend);
    value = operations.size() + 1 == count
                ? cudnn::tensor(problem.y, 'y')
                : intermediate(problem.y.shape, static_cast<std::int64_t>(operations.size()));
    operations.push_back(operation.set(CUDNN_ATTR_OPERATION_POINTWISE_YDESC, value).finalize("an operation"));
  };
  if (e.bias) {
    append(CUDNN_POINTWISE_ADD, cudnn::tensor(TensorDesc(e.bias->type, NHWC, {1, problem.y.shape.c(), 1, 1}), 'b'));
  } else {
    append(
        CUDNN_POINTWISE_MUL,
        cudnn::tensor(detail::with_rank(TensorDesc(DataType::fp32, NHWC, {1, 1, 1, 1}), problem.y.shape.rank()), 'b'));
  }
  if (is_leaky) append(CUDNN_POINTWISE_RELU_FWD, {});
  if (e.residual_after) append(CUDNN_POINTWISE_ADD, cudnn::tensor(*e.residual_after, 'z'));
  return operations;
}

const void* one_on_the_device() {
  static const std::shared_ptr<char> memory = [] {
    constexpr float kOne = 1;
    std::shared_ptr<char> made = allocate(sizeof(kOne));
    check(cudaMemcpy(made.get(), &kOne, sizeof(kOne), cudaMemcpyHostToDevice));
    return made;
  }();
  return memory.get();
}

BuiltEngine build_fused(cudnnHandle_t builder, const cudnn::EngineConfig& engine) {
  const Result<cudnn::ExecutionPlan> plan = cudnn::ExecutionPlan::make(builder, engine);
  if (!plan.ok()) return {};
  return {plan->workspace_bytes(),
          [built = *plan, one = one_on_the_device()](cudnnHandle_t handle, const Arguments& a) {
            std::vector<std::int64_t> ids{'x', 'w', 'y', 'b', 'z'};
            std::vector<const void*> addresses{a.x, a.w, a.y, a.bias != nullptr ? a.bias : one, a.residual_after};
            ids.resize(a.residual_after != nullptr ? 5 : 4);
            addresses.resize(ids.size());
            check(built.run(handle, ids, addresses, a.workspace));
          }};
}

}  // namespace

std::vector<Engine> fused_engines(cudnnHandle_t handle, const Problem& problem) {
  std::vector<Engine> engines;
  std::set<std::string> seen;
  for (const cudnn::EngineConfig& engine : cudnn::list_engines(
           handle, fused_operations(problem), {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_B, CUDNN_HEUR_MODE_FALLBACK})) {
    if (!seen.insert(name_of(engine)).second) continue;
    engines.push_back({(problem.epilogue.bias ? "" : "scaled_") + name_of(engine),
                       [engine](cudnnHandle_t builder) { return build_fused(builder, engine); }});
  }
  return engines;
}

std::vector<Engine> graph_engines(cudnnHandle_t handle, const Problem& problem, bool true_fp32) {
  std::vector<Engine> engines;
  std::set<std::string> seen;
  for (const cudnn::EngineConfig& engine : cudnn::list_engines(
           handle, {operation_of(problem)}, {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_B, CUDNN_HEUR_MODE_FALLBACK})) {
    const bool narrows =
        engine.has(CUDNN_NUMERICAL_NOTE_TENSOR_CORE) || engine.has(CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS);
    const std::string name = name_of(engine);
    if ((true_fp32 && narrows) || !seen.insert(name).second) continue;
    engines.push_back({name, [engine](cudnnHandle_t builder) { return build(builder, engine); },
                       !engine.has(CUDNN_NUMERICAL_NOTE_WINOGRAD) && !engine.has(CUDNN_NUMERICAL_NOTE_FFT)});
  }
  return engines;
}

}  // namespace convoy::bench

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

}  // namespace

std::vector<Engine> graph_engines(cudnnHandle_t handle, const Problem& problem, bool true_fp32) {
  std::vector<Engine> engines;
  std::set<std::string> seen;
  for (const cudnn::EngineConfig& engine : cudnn::list_engines(
           handle, operation_of(problem), {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_B, CUDNN_HEUR_MODE_FALLBACK})) {
    const bool narrows =
        engine.has(CUDNN_NUMERICAL_NOTE_TENSOR_CORE) || engine.has(CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS);
    const std::string name = name_of(engine);
    if ((true_fp32 && narrows) || !seen.insert(name).second) continue;
    engines.push_back({name, [engine](cudnnHandle_t builder) { return build(builder, engine); }});
  }
  return engines;
}

}  // namespace convoy::bench

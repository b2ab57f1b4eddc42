// One convolution as a cuDNN graph: its engines, and their plans.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

#include <cudnn.h>

#include "convoy/core/problem.hpp"
#include "convoy/cudnn/descriptor.hpp"

namespace convoy::detail::cudnn {

inline cudnnDataType_t data_type(DataType type) {
  switch (type) {
    case DataType::fp16: return CUDNN_DATA_HALF;
    case DataType::bf16: return CUDNN_DATA_BFLOAT16;
    case DataType::int8: return CUDNN_DATA_INT8;
    case DataType::uint8: return CUDNN_DATA_UINT8;
    case DataType::int32: return CUDNN_DATA_INT32;
    case DataType::e4m3: return CUDNN_DATA_FP8_E4M3;
    case DataType::e5m2: return CUDNN_DATA_FP8_E5M2;
    default: return CUDNN_DATA_FLOAT;
  }
}

inline Descriptor tensor(const ArrayDesc& array, std::int64_t id) {
  std::vector<std::int64_t> extents, strides;
  for (int axis = 0; axis < array.shape.axes(); ++axis) {
    extents.push_back(strided_extents(array.shape, array.lanes)[axis]);
    strides.push_back(array.strides[axis] / array.lanes);  // cuDNN counts whole vectors.
  }
  Descriptor result(CUDNN_BACKEND_TENSOR_DESCRIPTOR);
  result.set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, data_type(array.type))
      .set(CUDNN_ATTR_TENSOR_DIMENSIONS, extents)
      .set(CUDNN_ATTR_TENSOR_STRIDES, strides)
      .set(CUDNN_ATTR_TENSOR_UNIQUE_ID, CUDNN_TYPE_INT64, id)
      .set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, CUDNN_TYPE_INT64, std::int64_t{array.alignment});
  if (array.lanes > 1) {
    result.set(CUDNN_ATTR_TENSOR_VECTOR_COUNT, CUDNN_TYPE_INT64, std::int64_t{array.lanes})
        .set(CUDNN_ATTR_TENSOR_VECTORIZED_DIMENSION, CUDNN_TYPE_INT64, std::int64_t{1});
  }
  return result.finalize("a tensor");
}

inline Descriptor convolution(const Problem& problem) {
  const int rank = problem.x.shape.rank();
  const auto of_each_axis = [&](std::int64_t ConvAxis::* field) {
    std::vector<std::int64_t> values;
    for (int along = 3 - rank; along < 3; ++along) values.push_back(spatial_axis(problem, along).conv.*field);
    return values;
  };
  return Descriptor(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR)
      .set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE,
           is_integer(problem.x.type) ? CUDNN_DATA_INT32 : CUDNN_DATA_FLOAT)
      .set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE,
           problem.conv.flips_filter() ? CUDNN_CONVOLUTION : CUDNN_CROSS_CORRELATION)
      .set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, CUDNN_TYPE_INT64, std::int64_t{rank})
      .set(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, of_each_axis(&ConvAxis::pad_before))
      .set(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, of_each_axis(&ConvAxis::pad_after))
      .set(CUDNN_ATTR_CONVOLUTION_DILATIONS, of_each_axis(&ConvAxis::dilation))
      .set(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, of_each_axis(&ConvAxis::stride))
      .finalize("the geometry");
}

/// The operation includes the epilogue's alpha, and nothing else of it.
inline Descriptor operation(const Problem& problem) {
  return Descriptor(CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR)
      .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, tensor(problem.x, 'x'))
      .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W, tensor(problem.w, 'w'))
      .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y, tensor(problem.y, 'y'))
      .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC, convolution(problem))
      .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA, CUDNN_TYPE_FLOAT, problem.epilogue.alpha)
      .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA, CUDNN_TYPE_FLOAT, 0.0F)
      .finalize("the convolution");
}

/// An engine with its knobs set.
struct EngineConfig {
  Descriptor config;
  Descriptor engine;
  std::vector<cudnnBackendNumericalNote_t> notes;

  [[nodiscard]] bool has(cudnnBackendNumericalNote_t note) const {
    return std::find(notes.begin(), notes.end(), note) != notes.end();
  }
};

/// What cuDNN's heuristics list in each of the modes, best first.
inline std::vector<EngineConfig> list_engines(cudnnHandle_t handle, const std::vector<Descriptor>& operations,
                                              const std::vector<cudnnBackendHeurMode_t>& modes) {
  const Descriptor graph = Descriptor(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR)
                               .set_all(CUDNN_ATTR_OPERATIONGRAPH_OPS, operations)
                               .set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, handle)
                               .finalize("the graph");
  std::vector<EngineConfig> result;
  for (const cudnnBackendHeurMode_t mode : modes) {
    const Descriptor heuristics = Descriptor(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR)
                                      .set(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph)
                                      .set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, mode)
                                      .finalize("the heuristics");
    const std::int64_t count = heuristics.count_children(CUDNN_ATTR_ENGINEHEUR_RESULTS);
    for (const Descriptor& config :
         heuristics.children(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, count)) {
      for (const Descriptor& engine :
           config.children(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_BACKEND_ENGINE_DESCRIPTOR, 1)) {
        result.push_back(
            {config, engine,
             engine.values<cudnnBackendNumericalNote_t>(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE,
                                                        CUDNN_NUMERICAL_NOTE_TYPE_COUNT)});
      }
    }
  }
  return result;
}

class ExecutionPlan {
 public:
  static Result<ExecutionPlan> make(cudnnHandle_t handle, const EngineConfig& engine) {
    ExecutionPlan result;
    result.plan_ = Descriptor(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR)
                       .set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, handle)
                       .set(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, engine.config)
                       .finalize("the plan");
    CONVOY_TRY(result.plan_.status());
    const auto bytes = result.plan_.values<std::int64_t>(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, 1);
    if (bytes.empty()) return Status(StatusCode::cudnn_error, "cuDNN gave no size for the plan's workspace");
    result.workspace_bytes_ = static_cast<std::size_t>(bytes[0]);
    return result;
  }

  [[nodiscard]] std::size_t workspace_bytes() const { return workspace_bytes_; }

  Status run(cudnnHandle_t handle, const void* x, const void* w, const void* y, void* workspace) const {
    return run(handle, {'x', 'w', 'y'}, {x, w, y}, workspace);
  }

  Status run(cudnnHandle_t handle, const std::vector<std::int64_t>& ids, const std::vector<const void*>& addresses,
             void* workspace) const {
    const Descriptor pointers = Descriptor(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR)
                                    .set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, ids)
                                    .set(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, addresses)
                                    .set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, workspace)
                                    .finalize("the pointers");
    CONVOY_TRY(pointers.status());
    return check(cudnnBackendExecute(handle, plan_.get(), pointers.get()), "running the plan");
  }

 private:
  Descriptor plan_;
  std::size_t workspace_bytes_ = 0;
};

}  // namespace convoy::detail::cudnn

// The calls that cuDNN 9 deprecates. They are sometimes its fastest.
#include <algorithm>
#include <memory>

#include "bench/gpu/cudnn_engines.hpp"
#include "bench/gpu/replay.hpp"
#include "convoy/cudnn/graph.hpp"

namespace convoy::bench {
namespace {

struct Descriptors {
  cudnnTensorDescriptor_t x = nullptr, y = nullptr;
  cudnnFilterDescriptor_t w = nullptr;
  cudnnConvolutionDescriptor_t conv = nullptr;
  float alpha = 1;
  float beta = 0;

  Descriptors() {
    cudnnCreateTensorDescriptor(&x);
    cudnnCreateTensorDescriptor(&y);
    cudnnCreateFilterDescriptor(&w);
    cudnnCreateConvolutionDescriptor(&conv);
  }

  Descriptors(const Descriptors&) = delete;
  Descriptors& operator=(const Descriptors&) = delete;

  ~Descriptors() {
    cudnnDestroyTensorDescriptor(x);
    cudnnDestroyTensorDescriptor(y);
    cudnnDestroyFilterDescriptor(w);
    cudnnDestroyConvolutionDescriptor(conv);
  }

  /// False if the legacy calls cannot express the problem.
  bool describe(const Problem& problem, bool true_fp32) {
    const int rank = problem.x.shape.rank();
    const auto i = [](std::int64_t value) { return static_cast<int>(value); };
    std::vector<int> padding, strides, dilations;
    for (int along = 3 - rank; along < 3; ++along) {
      const ConvAxis axis = detail::spatial_axis(problem, along).conv;
      if (axis.pad_before != axis.pad_after) return false;
      padding.push_back(i(axis.pad_before));
      strides.push_back(i(axis.stride));
      dilations.push_back(i(axis.dilation));
    }
    cudnnTensorFormat_t format = with_rank(problem.x.layout, 2) == NHWC ? CUDNN_TENSOR_NHWC : CUDNN_TENSOR_NCHW;
    cudnnDataType_t type = detail::cudnn::data_type(problem.x.type);
    if (problem.x.lanes > 1) {
      if (!is_integer(problem.x.type)) return false;
      format = CUDNN_TENSOR_NCHW_VECT_C;
      type = problem.x.lanes == 4 ? CUDNN_DATA_INT8x4 : CUDNN_DATA_INT8x32;
    }
    alpha = problem.epilogue.alpha;
    const bool is_transposed = problem.pass == Pass::backward_data;
    const Shape3d input = (is_transposed ? problem.y : problem.x).shape;
    const Shape3d output = (is_transposed ? problem.x : problem.y).shape, filter = problem.w.shape;
    const auto extents = [&](const Shape3d& s) { return std::array{i(s.n()), i(s.c()), i(s.d()), i(s.h()), i(s.w())}; };
    const auto set_tensor = [&](cudnnTensorDescriptor_t tensor, const Shape3d& s) {
      return rank == 2 ? cudnnSetTensor4dDescriptor(tensor, format, type, i(s.n()), i(s.c()), i(s.h()), i(s.w()))
                       : cudnnSetTensorNdDescriptorEx(tensor, format, type, 5, extents(s).data());
    };
    const std::array statuses{set_tensor(x, input),
                              set_tensor(y, output),
                              rank == 2 ? cudnnSetFilter4dDescriptor(w, type, format, i(filter.k()), i(filter.c()),
                                                                     i(filter.r()), i(filter.s()))
                                        : cudnnSetFilterNdDescriptor(w, type, format, 5, extents(filter).data()),
                              cudnnSetConvolutionNdDescriptor(
                                  conv, rank, padding.data(), strides.data(), dilations.data(), CUDNN_CROSS_CORRELATION,
                                  is_integer(problem.x.type) ? CUDNN_DATA_INT32 : CUDNN_DATA_FLOAT),
                              cudnnSetConvolutionGroupCount(conv, i(problem.conv.group_count())),
                              cudnnSetConvolutionMathType(conv, true_fp32 ? CUDNN_FMA_MATH : CUDNN_TENSOR_OP_MATH)};
    return std::all_of(statuses.begin(), statuses.end(),
                       [](cudnnStatus_t status) { return status == CUDNN_STATUS_SUCCESS; });
  }
};

BuiltEngine build_forward(cudnnHandle_t builder, const std::shared_ptr<Descriptors>& d, int number) {
  const auto algorithm = static_cast<cudnnConvolutionFwdAlgo_t>(number);
  std::size_t bytes = 0;
  if (cudnnGetConvolutionForwardWorkspaceSize(builder, d->x, d->w, d->conv, d->y, algorithm, &bytes) !=
      CUDNN_STATUS_SUCCESS) {
    return {};
  }
  return {bytes, [=](cudnnHandle_t handle, const Arguments& a) {
            check(detail::cudnn::check(cudnnConvolutionForward(handle, &d->alpha, d->x, a.x, d->w, a.w, d->conv,
                                                               algorithm, a.workspace, bytes, &d->beta, d->y, a.y),
                                       "a legacy call"));
          }};
}

BuiltEngine build_backward_data(cudnnHandle_t builder, const std::shared_ptr<Descriptors>& d, int number) {
  const auto algorithm = static_cast<cudnnConvolutionBwdDataAlgo_t>(number);
  std::size_t bytes = 0;
  if (cudnnGetConvolutionBackwardDataWorkspaceSize(builder, d->w, d->y, d->conv, d->x, algorithm, &bytes) !=
      CUDNN_STATUS_SUCCESS) {
    return {};
  }
  return {bytes, [=](cudnnHandle_t handle, const Arguments& a) {
            check(detail::cudnn::check(cudnnConvolutionBackwardData(handle, &d->alpha, d->w, a.w, d->y, a.x, d->conv,
                                                                    algorithm, a.workspace, bytes, &d->beta, d->x, a.y),
                                       "a legacy call"));
          }};
}

BuiltEngine build_backward_filter(cudnnHandle_t builder, const std::shared_ptr<Descriptors>& d, int number) {
  const auto algorithm = static_cast<cudnnConvolutionBwdFilterAlgo_t>(number);
  std::size_t bytes = 0;
  if (cudnnGetConvolutionBackwardFilterWorkspaceSize(builder, d->x, d->y, d->conv, d->w, algorithm, &bytes) !=
      CUDNN_STATUS_SUCCESS) {
    return {};
  }
  return {
      bytes, [=](cudnnHandle_t handle, const Arguments& a) {
        check(detail::cudnn::check(cudnnConvolutionBackwardFilter(handle, &d->alpha, d->x, a.x, d->y, a.dy, d->conv,
                                                                  algorithm, a.workspace, bytes, &d->beta, d->w, a.dw),
                                   "a legacy call"));
      }};
}

struct LegacyPass {
  int algorithms;
  decltype(&build_forward) build;
  std::vector<int> direct_sums;  ///< The algorithms that are neither Winograd nor FFT.
};

LegacyPass legacy_pass(Pass pass) {
  if (pass == Pass::backward_data) return {CUDNN_CONVOLUTION_BWD_DATA_ALGO_COUNT, build_backward_data, {0, 1}};
  if (pass == Pass::backward_filter) return {CUDNN_CONVOLUTION_BWD_FILTER_ALGO_COUNT, build_backward_filter, {0, 1, 3}};
  return {CUDNN_CONVOLUTION_FWD_ALGO_COUNT, build_forward, {0, 1, 2, 3}};
}

}  // namespace

std::vector<Engine> legacy_engines(const Problem& problem, bool true_fp32) {
  std::vector<Engine> engines;
  const LegacyPass pass = legacy_pass(problem.pass);
  for (int number = 0; number < pass.algorithms; ++number) {
    const auto descriptors = std::make_shared<Descriptors>();
    if (!descriptors->describe(problem, true_fp32)) break;
    engines.push_back({detail::text("a", number),
                       [=](cudnnHandle_t builder) { return pass.build(builder, descriptors, number); },
                       std::count(pass.direct_sums.begin(), pass.direct_sums.end(), number) > 0});
  }
  return engines;
}

}  // namespace convoy::bench

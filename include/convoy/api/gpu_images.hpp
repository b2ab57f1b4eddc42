// The GPU's calls that read images. None allocates or waits, so a graph can capture them.
#pragma once

#include <type_traits>

#include "convoy/api/image_plan.hpp"
#include "convoy/api/typed_call.hpp"
#include "convoy/core/placement.hpp"
#include "convoy/dispatch/prebuilt.hpp"

#if CONVOY_COMPILES_KERNELS
#include "convoy/api/gpu_image_plan.cuh"
#include "convoy/api/gpu_preprocess.cuh"
#endif

namespace convoy {
inline namespace {

/// For an output whose type and layout are values: `Desc` is TensorDesc or RaggedDesc.
template <class Desc>
CONVOY_LOCAL Status crop_mirror_normalize(const ImageBatch& images, const Desc& y, void* y_data,
                                          const Normalize& normalize, Stream stream = nullptr) {
  constexpr bool kIsRagged = std::is_same_v<Desc, RaggedDesc>;
  const detail::Preprocessing job(images, normalize.desc(), y, y_data);
  CONVOY_TRY(detail::check_preprocessing(job));
#if CONVOY_COMPILES_KERNELS
  return detail::gpu::queue_preprocessing<kIsRagged>(job, detail::DefaultStream::resolve(stream));
#else
  detail::prebuilt::require_preprocessing<Desc>();
  return detail::prebuilt::queue_preprocessing<kIsRagged>(job, detail::DefaultStream::resolve(stream));
#endif
}

/// Queues the writing of each image's window, resized, mirrored and normalised, into a Tensor or a Ragged.
template <class Output>
CONVOY_LOCAL Status crop_mirror_normalize(const ImageBatch& images, const Output& y, const Normalize& normalize,
                                          Stream stream = nullptr) {
  return crop_mirror_normalize(images, y.desc(), y.data(), normalize, stream);
}

/// The kernels that normalise images into these element types, for make_image_plan().
template <class... Inputs>
CONVOY_LOCAL const ImageKernels& gpu_image_kernels() {
#if CONVOY_COMPILES_KERNELS
  return detail::gpu::image_candidates<detail::NoFunctor, detail::Operand<Inputs>...>();
#else
  (detail::prebuilt::require_preprocessing<Inputs>(), ...);
  (detail::prebuilt::require_type<detail::Operand<Inputs>>(), ...);
  static const auto* const kernels =
      new ImageKernels{detail::prebuilt::joined(detail::prebuilt::image_candidates<detail::Operand<Inputs>>(false)...),
                       detail::prebuilt::joined(detail::prebuilt::image_candidates<detail::Operand<Inputs>>(true)...)};
  return *kernels;
#endif
}

/// Plans y = epilogue(conv(x, w)), where x is what crop_mirror_normalize() would write. x is never stored, so its
/// pointer is null: it gives the type, the extents and, for integers, the scale and zero point.
template <class X, Layout XOrder, class W, FilterLayout WOrder, class Y, Layout YOrder,
          class Functor = detail::NoFunctor>
CONVOY_LOCAL Result<ImagePlan> plan_image_conv2d(const Normalize& normalize, const Tensor<X, XOrder>& x,
                                                 const Filter<W, WOrder>& w, const Tensor<Y, YOrder>& y,
                                                 const Conv2d& conv = {}, const BasicEpilogue<Functor>& epilogue = {},
                                                 const Options& options = {}) {
  const Problem problem = detail::forward_problem(x, w, y, conv, epilogue);
#if CONVOY_COMPILES_KERNELS
  return make_image_plan(problem, normalize, detail::gpu::image_candidates<Functor, detail::Operand<X>>(), options);
#else
  static_assert(std::is_same_v<Functor, detail::NoFunctor>,
                "convoy: convoy::kernels has no functors, so compile this call with nvcc in a target that links only "
                "convoy::convoy");
  return make_image_plan(problem, normalize, gpu_image_kernels<X>(), options);
#endif
}

}  // namespace
}  // namespace convoy

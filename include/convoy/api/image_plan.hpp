// A first layer that reads images: crop-mirror-normalize and a convolution in one kernel. Resizing and NV12 take a
// launch before that one, which leaves bytes in the workspace.
#pragma once

#include <cstddef>
#include <string>
#include <utility>

#include "convoy/api/plan.hpp"
#include "convoy/core/check_images.hpp"
#include "convoy/core/image_input.hpp"

namespace convoy {

/// Immutable, like a Plan. Comes from plan_image_conv2d() or make_image_plan().
class ImagePlan {
 public:
  /// An empty plan, which refuses to run.
  ImagePlan() = default;

  /// Its x is the tensor that crop-mirror-normalize would have written.
  [[nodiscard]] const Problem& problem() const { return described_.problem(); }
  [[nodiscard]] const char* algorithm() const { return described_.algorithm(); }
  [[nodiscard]] std::string explain() const {
    return described_.explain() + (normalize_.desc().resamples() ? "a first launch resamples the images\n" : "");
  }
  [[nodiscard]] Counts counts() const { return described_.counts(); }
  [[nodiscard]] std::size_t workspace_bytes() const { return described_.workspace_bytes(); }
  [[nodiscard]] std::size_t prepared_filter_bytes() const { return described_.prepared_filter_bytes(); }

  template <class Default = detail::DefaultStream>
  Result<PreparedFilter> prepare_filter(const void* w, void* buffer, std::size_t buffer_bytes,
                                        Stream stream = nullptr) const {
    return described_.prepare_filter(w, buffer, buffer_bytes, Default::resolve(stream));
  }

  /// The images take the place of `args.x`. Never allocates, synchronises or compiles.
  template <class Default = detail::DefaultStream>
  Status run(const ImageBatch& images, Arguments args, Stream stream = nullptr) const {
    if (choice_) CONVOY_TRY(check(images, args));
    const detail::ImageInput input{images, reading_, resizing_};
    args.x = &input;
    return without_x_.run(args, Default::resolve(stream));
  }

  /// For convoy's own use.
  ImagePlan(const Problem& problem, Normalize normalize, std::shared_ptr<const detail::Choice> choice,
            bool needs_prepared_filter)
      : described_(problem, choice, needs_prepared_filter),
        without_x_(with_empty_x(problem), choice, needs_prepared_filter),
        normalize_(std::move(normalize)),
        reading_(normalize_.desc()),
        choice_(std::move(choice)) {
    if (!reading_.resamples()) return;
    const NormalizeDesc& all = normalize_.desc();
    const Normalize first = Normalize{}.order(all.order).out_of_bounds(all.out_of_bounds).resize(all.interpolation);
    resizing_ = (all.is_nv12 ? first.from_nv12(all.yuv_matrix, all.yuv_range) : first).desc();
    reading_.order.clear();
    reading_.out_of_bounds = OutOfBounds::pad;
  }

 private:
  static Problem with_empty_x(Problem problem) {
    problem.x.shape[0] = 0;
    return problem;
  }

  Status check(const ImageBatch& images, const Arguments& args) const {
    if (args.x != nullptr) return detail::invalid("x is ", args.x, " but the images take its place; leave it null");
    if (images.type != PixelType::uint8) {
      return detail::unsupported("the images are ", images.type,
                                 "; this plan reads uint8, so call crop_mirror_normalize() and conv2d()");
    }
    const NormalizeDesc& how = normalize_.desc();
    if (!images.descriptors_on_device && !how.resamples() && images.count > detail::kImagesPerLaunch) {
      return detail::unsupported("the batch has ", images.count, " descriptors on the host; this plan takes ",
                                 detail::kImagesPerLaunch, ", or any number in device memory");
    }
    CONVOY_TRY(detail::check_normalize(how, images.channels, images.type, "x", problem().x));
    CONVOY_TRY(detail::check_dense_batch(images, how, "x", problem().x.shape, {problem().y, args.y}));
#if !defined(NDEBUG)
    if (images.count > 0)
      CONVOY_TRY(detail::check_images_reachable(images, *choice_->backend, choice_->device.ordinal));
#endif
    return {};
  }

  Plan described_;
  Plan without_x_;  ///< The one that runs. Its x is empty, so its checks look for no memory behind args.x.
  Normalize normalize_;
  NormalizeDesc reading_, resizing_;  ///< The parts of it for the convolution's kernel and for a launch before that.
  std::shared_ptr<const detail::Choice> choice_;
};

/// The kernels that read images, as a value. Comes from gpu_image_kernels().
struct ImageKernels {
  Kernels kernels;
  Kernels after_resizing;  ///< The same ones, each with the launch that resamples the images.
};

/// Plans for the current device. `problem.x` gives the type, the extents and the quantisation of the normalised
/// tensor, which is never stored: its layout and strides do not count.
CONVOY_LOCAL inline Result<ImagePlan> make_image_plan(Problem problem, const Normalize& normalize,
                                                      const ImageKernels& readers, const Options& options = {}) {
  if (problem.pass != Pass::forward)
    return detail::invalid("the pass is ", problem.pass, "; only forward reads images");
  CONVOY_TRY(detail::check_is_2d("x", problem.x.shape));
  problem.x.alignment = detail::kFullAlignment;
  Options untuned = options;  // A trial would need images.
  untuned.tune = false;
  untuned.tuning_cache = nullptr;
  const Kernels& kernels = normalize.desc().resamples() ? readers.after_resizing : readers.kernels;
  const auto choice = detail::check_and_choose(problem, kernels, untuned, detail::context_of(options));
  CONVOY_TRY(choice.status());
  return ImagePlan(problem, normalize, *choice, options.filter_is_prepared);
}

}  // namespace convoy

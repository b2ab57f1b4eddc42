// A first layer from images that are resized or NV12, in two launches. Resizing gives bytes, so the first launch leaves
// those in the workspace, with their descriptors, and the kernel that reads images takes them from there. The
// normalised tensor and the border are still never stored, and no pixel is resized once for each patch that overlaps
// it.
#pragma once

#include <cstddef>
#include <memory>
#include <utility>

#include "convoy/core/algorithm.hpp"
#include "convoy/gpu/preprocess/plan.cuh"

CONVOY_BEGIN_PER_FILE(gpu::preprocess)

/// `Reader` is an algorithm that reads images and needs no scratch memory.
template <class Reader, class Table = ResizeTable>
class AfterResizing final : public Algorithm {
 public:
  [[nodiscard]] AlgorithmInfo info() const override { return instance<Reader>()->info(); }

  Result<Estimate> estimate(const Request& request) const override {
    Result<Estimate> estimate = instance<Reader>()->estimate(request);
    if (estimate.ok()) estimate->kernel = make_kernel<Both>(request, estimate->kernel);
    return estimate;
  }

 private:
  class Both final : public Kernel {
   public:
    Both(const Request& request, std::shared_ptr<const Kernel> reader)
        : reader_(std::move(reader)), x_(request.problem.x.shape), multiprocessors_(request.device.multiprocessors) {}

    [[nodiscard]] MemoryNeeds memory() const override {
      return {reader_->memory().packed_filter, static_cast<std::size_t>(x_.n() * sizeof(Image) + x_.elements())};
    }

    Status load(const Device& device) const override {
      CONVOY_TRY(load_kernel(resize_, device));
      return reader_->load(device);
    }

    Status pack_filter(const Call& call, void* packed) const override { return reader_->pack_filter(call, packed); }

    Status launch(const Call& call) const override {
      const ImageInput& input = *static_cast<const ImageInput*>(call.args.x);
      const auto channels = static_cast<int>(taken_channels(input.resizing, input.batch.channels));
      auto* const descriptors = static_cast<Image*>(call.args.workspace);
      if (x_.elements() > 0) {
        const TensorDesc bytes(DataType::uint8, NHWC, {x_.n(), channels, x_.h(), x_.w()});
        const Preprocessing job(input.batch, input.resizing, bytes, descriptors + x_.n());
        Resizing p = plan_resizing(job, Constants(job, 0, multiprocessors_), multiprocessors_);
        p.descriptors = descriptors;
        CONVOY_TRY(launch_resizing(resize_, job, p, call.stream));
      }
      const ImageInput resized{ImageBatch::on_device(descriptors, x_.n(), channels), input.how, input.resizing};
      Call second = call;
      second.args.x = &resized;
      return reader_->launch(second);
    }

   private:
    std::shared_ptr<const Kernel> reader_;
    Shape2d x_;
    int multiprocessors_;
    void (*resize_)(Resizing, Divisor, int, Table) = resize_kernel<Table>;
  };
};

CONVOY_END_PER_FILE

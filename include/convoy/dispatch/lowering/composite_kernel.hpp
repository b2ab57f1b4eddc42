// The base of kernels that launch other kernels, with streaming passes before, between or after them.
#pragma once

#include "convoy/core/passes.hpp"

namespace convoy::detail {

class CompositeKernel : public Kernel {
 protected:
  CompositeKernel(const Passes& passes, const Device& device)
      : passes_(passes), multiprocessors_(device.multiprocessors) {}

  Status load_passes(const Device& device) const { return passes_.load(device); }

  template <class AnyPass>
  Status run_pass(const AnyPass& pass, const Call& call) const {
    return passes_.run(pass, queue_of(call));
  }

  Status copy(const Conversion& job, const Call& call) const { return passes_.copy(job, queue_of(call)); }

  Status clear(const TensorDesc& desc, void* data, const Call& call) const {
    return passes_.clear(desc, data, queue_of(call));
  }

 private:
  [[nodiscard]] Queue queue_of(const Call& call) const { return {call.stream, call.threads, multiprocessors_}; }

  const Passes& passes_;
  int multiprocessors_;
};

}  // namespace convoy::detail

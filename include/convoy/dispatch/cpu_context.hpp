// The CPU's counterpart of a stream.
#pragma once

#include "convoy/core/threads.hpp"
#include "convoy/dispatch/context.hpp"

namespace convoy {

/// Takes the place of the stream in a call that runs on the CPU. Such a call returns when its output is complete.
class CpuContext : public Context {
 public:
  using Context::Context;

  /// For convoy's own use.
  [[nodiscard]] const detail::Threads& threads() const { return threads_; }

 private:
  detail::Threads threads_;
};

}  // namespace convoy

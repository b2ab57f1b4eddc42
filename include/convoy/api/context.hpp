// The state behind the one-call form: a plan cache, scratch memory and what algorithms keep for each device.
#pragma once

#include <cstddef>
#include <memory>
#include <utility>

#include "convoy/dispatch/context_state.hpp"

namespace convoy {

/// Threads may share a context, and it serves every device. Plans made with it may outlive it.
class Context {
 public:
  static constexpr std::size_t kDefaultMaxPlans = 1024;

  /// Without an allocator, scratch memory comes from a pool of the context's own.
  explicit Context(std::shared_ptr<Allocator> allocator = nullptr, std::size_t max_plans = kDefaultMaxPlans)
      : state_(std::move(allocator), max_plans) {}

  [[nodiscard]] std::size_t cached_plans() const { return state_.plans.size(); }

  /// Only convoy itself calls this.
  detail::ContextState& state() { return state_; }

 private:
  detail::ContextState state_;
};

namespace detail {

/// Each shared library has its own default context. It is never destroyed, because the CUDA runtime may be gone by
/// then.
CONVOY_LOCAL inline Context& default_context() {
  static auto* const context = new Context;
  return *context;
}

CONVOY_LOCAL inline Context& context_of(const Options& options) {
  return options.context != nullptr ? *options.context : default_context();
}

}  // namespace detail
}  // namespace convoy

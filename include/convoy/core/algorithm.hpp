// The interface that every algorithm shows to dispatch. It is internal, and may change between releases.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <type_traits>
#include <utility>

#include "convoy/core/config.hpp"
#include "convoy/core/counts.hpp"
#include "convoy/core/device.hpp"
#include "convoy/core/features.hpp"
#include "convoy/core/options.hpp"
#include "convoy/core/problem.hpp"
#include "convoy/core/resources.hpp"
#include "convoy/core/status.hpp"
#include "convoy/core/threads.hpp"

namespace convoy::detail {

/// What an algorithm is asked to do. It may depend on the problem's structure (dispatch/keys.hpp) but not on the
/// values of its scalars: a cached kernel is launched with other alphas, scales and zero points.
struct Request {
  const Problem& problem;
  const Device& device;
  const Options& options;
};

struct MemoryNeeds {
  std::size_t packed_filter = 0;  ///< 0 if the kernel reads the caller's filter in place.
  std::size_t scratch = 0;

  /// A run that gets a raw filter packs it at the start of its workspace, before the scratch memory.
  [[nodiscard]] std::size_t scratch_offset(bool filter_is_prepared) const {
    return filter_is_prepared ? 0 : round_up(packed_filter, std::size_t{256});
  }

  [[nodiscard]] std::size_t workspace(bool filter_is_prepared) const {
    return scratch_offset(filter_is_prepared) + scratch;
  }
};

/// The workspace that a problem should stay within.
inline std::size_t workspace_bound(const Problem& problem) {
  return problem.x.span_bytes() + problem.w.span_bytes() + problem.y.span_bytes() + 64'000'000;
}

inline Status check_workspace_limit(const MemoryNeeds& memory, const Options& options) {
  const std::size_t needed = memory.workspace(options.filter_is_prepared);
  if (needed <= options.workspace_limit) return {};
  return unsupported("it needs ", needed, " bytes of workspace and the limit is ", options.workspace_limit);
}

/// One run, with checked arguments. `args.w` is the packed filter if the kernel has one, and `args.workspace` is its
/// scratch memory.
struct Call {
  const Problem& problem;
  Arguments args;
  Stream stream = nullptr;
  const Threads* threads = nullptr;  ///< Only a run on the CPU has threads.
};

/// An algorithm made ready for one problem on one device. Threads share it, and only load() may allocate or wait.
class Kernel {
 public:
  virtual ~Kernel() = default;

  [[nodiscard]] virtual MemoryNeeds memory() const { return {}; }

  /// Selection calls this once for the winner, before anything is launched. If it fails, selection moves on to the next
  /// candidate.
  virtual Status load(const Device& /*device*/) const { return {}; }

  /// Repacks the caller's filter, `call.args.w`. Called only if memory().packed_filter is not 0.
  virtual Status pack_filter(const Call& /*call*/, void* /*packed*/) const { return {}; }

  virtual Status launch(const Call& call) const = 0;

  /// For explain(): a line for each thing that runs beside the algorithm's own kernel.
  [[nodiscard]] virtual std::string passes() const { return {}; }
};

struct Estimate {
  double seconds = 0;
  double executed_operations = 0;  ///< These include the padding of tiles.
  std::shared_ptr<const Kernel> kernel;
  Unit unit = Unit::ordinary_cores;

  [[nodiscard]] MemoryNeeds memory() const { return kernel ? kernel->memory() : MemoryNeeds{}; }
};

enum class Role : std::uint8_t {
  tuned,
  fallback,  ///< It has no estimate, and is tried only where the general kernel would be next.
  general,   ///< It takes every valid problem, with no workspace.
};

struct AlgorithmInfo {
  const char* name;
  Role role;
  DataType operand;
  const void* functor_id;  ///< Null without a user's activation.
  Pass pass = Pass::forward;
  /// Selection never asks an algorithm about a problem with a feature that it does not list here.
  Features features = {};  // NOLINT(readability-redundant-member-init): it lets an initialiser leave this out
};

/// A general kernel computes the definition itself, so it has the plain features without listing them.
template <class T, class Functor>
AlgorithmInfo algorithm_info(const char* name, Role role, Pass pass = Pass::forward, Features features = {}) {
  const void* const functor = std::is_same_v<Functor, NoFunctor> ? nullptr : &functor_id<Functor>;
  return {name, role, data_type_of<T>, functor, pass, role == Role::general ? features | kPlainFeatures : features};
}

class Algorithm {
 public:
  virtual ~Algorithm() = default;

  [[nodiscard]] virtual AlgorithmInfo info() const = 0;

  /// The kernel and its cost, or the reason for declining. A pure function: it never touches the device.
  virtual Result<Estimate> estimate(const Request& request) const = 0;

  /// This is overridden only by an algorithm that needs the device to make its kernel, and so has none in its estimate.
  virtual Result<std::shared_ptr<const Kernel>> load(const Request& request, const Estimate& estimate,
                                                     Resources& /*resources*/) const {
    CONVOY_TRY(estimate.kernel->load(request.device));
    return estimate.kernel;
  }
};

CONVOY_OUT_OF_LINE inline std::shared_ptr<const Kernel> shared(const Kernel* made) {
  return std::shared_ptr<const Kernel>(made);
}

/// std::make_shared would compile a control block for each of the dozens of kernel classes.
template <class K, class... Args>
std::shared_ptr<const Kernel> make_kernel(Args&&... args) {
  return shared(new K(std::forward<Args>(args)...));
}

/// The one object of a stateless class. It is never destroyed, so it can be used while the program exits.
template <class T>
CONVOY_LOCAL const T* instance() {
  static const T* const object = new T;
  return object;
}

}  // namespace convoy::detail

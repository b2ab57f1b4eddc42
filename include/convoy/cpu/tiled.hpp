// The algorithms that run as register tiles over a packed filter: all the tuned ones but cpu_full_filter.
#pragma once

#include <cstdint>
#include <memory>

#include "convoy/core/algorithm.hpp"
#include "convoy/cpu/scheduler.hpp"
#include "convoy/cpu/shape_kind.hpp"
#include "convoy/cpu/vector/select.hpp"
#include "convoy/cpu/worker.hpp"

namespace convoy::detail::cpu {

class TiledKernel final : public Kernel {
 public:
  TiledKernel(const Problem& problem, const Schedule& s, const Routines& routines, FunctorCall functor)
      : plan_{s, routines, functor, step_table(s, addressing_of(problem.x), s.chunk_channels),
              step_table(s, addressing_of(problem.x), s.inputs - ((s.chunks() - 1) * s.chunk_channels))} {}

  [[nodiscard]] MemoryNeeds memory() const override { return {PackedFilter(plan_.schedule).bytes(), 0}; }

  Status pack_filter(const Call& call, void* packed) const override {
    const Schedule& s = plan_.schedule;
    PackedFilter(s).pack(call, s.by_pixels() ? plan_.routines.to_broadcast : plan_.routines.to_lanes, packed);
    return {};
  }

  Status launch(const Call& call) const override {
    const Shares shares(plan_.schedule, call.threads->count());
    call.threads->for_each(shares.count(), [&](std::int64_t share) {
      Worker(plan_, call, shares.count()).run(shares.pixels(share), shares.panels(share));
    });
    return {};
  }

 private:
  TiledPlan plan_;
};

template <class T, class Functor>
class Tiled final : public Algorithm {
 public:
  Tiled(const char* name, ShapeKind kind, InstructionSet set, bool sums_in_fp16)
      : name_(name), kind_(kind), set_(set), sums_in_fp16_(sums_in_fp16) {}

  [[nodiscard]] AlgorithmInfo info() const override { return algorithm_info<T, Functor>(name_, Role::tuned); }

  Result<Estimate> estimate(const Request& request) const override {
    CONVOY_TRY(check_kind(request.problem, kind_));
    if (sums_in_fp16_ && !allows(request.options.math, Math::fp16_accumulate)) {
      return unsupported("it sums in FP16, which needs Math::fp16_accumulate or CONVOY_FP16_ACCUMULATE=1");
    }
    if (sums_in_fp16_ && !traits_of(set_).has_fp16_arithmetic) {
      return unsupported("FP16 accumulation is ignored, because ", traits_of(set_).name, " has no FP16 arithmetic");
    }
    const Schedule s = Scheduler(request.problem, set_, sums_in_fp16_).best();
    if (s.inputs == 0)
      return unsupported("one channel of a window does not fit in its patch of ", kPatchBytes, " bytes");
    const double margin = sums_in_fp16_ ? 1.15 : 1;  // Precision is given up only for a clear gain.
    return Estimate{
        margin * s.cycles / request.device.clock_hz, executed_operations(s),
        make_kernel<TiledKernel>(request.problem, s, routines_for<T>(set_, sums_in_fp16_), call_functor<Functor>)};
  }

 private:
  const char* name_;
  ShapeKind kind_;
  InstructionSet set_;
  bool sums_in_fp16_;
};

}  // namespace convoy::detail::cpu

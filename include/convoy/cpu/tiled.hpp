// The forward algorithms and data gradients that run as register tiles over a packed filter.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "convoy/core/algorithm.hpp"
#include "convoy/cpu/depthwise_worker.hpp"
#include "convoy/cpu/scheduler.hpp"
#include "convoy/cpu/shape_kind.hpp"
#include "convoy/cpu/shares.hpp"
#include "convoy/cpu/vector/select.hpp"
#include "convoy/cpu/worker.hpp"

namespace convoy::detail::cpu {

class TiledKernel final : public Kernel {
 public:
  TiledKernel(const Problem& problem, const std::vector<Schedule>& schedules, const Routines& routines,
              FunctorCall functor)
      : routines_(routines), functor_(functor), packs_in_each_run_(problem.w.channel_zero_points.has_value()) {
    for (const Schedule& s : schedules) {
      parts_.push_back({s, StepTables(s, addressing_of(problem.x)), bytes_});
      if (s.taps() > 0) bytes_ = saturating_add(bytes_, PackedFilter(s).bytes());
    }
  }

  /// With room to start on a cache line, since the caller's buffer need not.
  [[nodiscard]] MemoryNeeds memory() const override {
    const auto bytes = static_cast<std::size_t>(bytes_ + kCacheLineBytes);
    return packs_in_each_run_ ? MemoryNeeds{0, bytes} : MemoryNeeds{bytes, 0};
  }

  Status pack_filter(const Call& call, void* packed) const override {
    for (const auto& [s, steps, offset] : parts_) {
      if (s.taps() == 0) continue;
      PackedFilter(s).pack(call, s.by_pixels() ? routines_.to_broadcast : routines_.to_lanes,
                           static_cast<char*>(packed) + start_in(packed) + offset);
    }
    return {};
  }

  Status launch(const Call& call) const override {
    if (packs_in_each_run_) CONVOY_TRY(pack_filter(call, call.args.workspace));
    const void* const packed = packs_in_each_run_ ? call.args.workspace : call.args.w;
    for (const Part& part : parts_) {
      const Schedule& s = part.schedule;
      const char* const weights = static_cast<const char*>(packed) + start_in(packed) + part.offset;
      const bool has_sums = s.products == Products::dot && s.taps() > 0;
      const Job job{call,     s,       routines_,
                    functor_, weights, has_sums ? weights + PackedFilter(s).weight_bytes() : nullptr};
      const Shares shares(s, call.threads->count());
      call.threads->for_each(shares.count(), [&](std::int64_t share) {
        if (s.taps() == 0) return shares.run<EmptyWorker>(share, job);
        if (s.mapping == Mapping::depthwise) return shares.run<DepthwiseWorker>(share, job);
        shares.run<Worker>(share, job, part.steps, shares.count());
      });
    }
    return {};
  }

 private:
  struct Part {
    Schedule schedule;
    StepTables steps;
    std::int64_t offset;  ///< In the packed filter.
  };

  /// For a phase that no tap reaches, whose sums are all 0.
  struct EmptyWorker {
    const Schedule& s;
    OutputWriter output;

    explicit EmptyWorker(const Job& job) : s(job.schedule), output(job) {}

    void run_block(const Block& block, Range own, Range panels) {
      alignas(kCacheLineBytes) std::array<float, kSumsCapacity> sums;
      output.start_block(block, own);
      for (std::int64_t k = panels.begin * s.panel_width; k < panels.end * s.panel_width; k += s.panel_width) {
        const std::int64_t channels = std::min(s.panel_width, s.outputs - k), width = s.stored_width(channels);
        output.start_panel(k, channels);
        std::fill_n(sums.begin(), own.size() * width, 0.0F);
        output.write({sums.data(), own.size(), width, width, true}, 0, own.size(), block.columns);
      }
    }
  };

  static std::size_t start_in(const void* buffer) {
    return -reinterpret_cast<std::uintptr_t>(buffer) % kCacheLineBytes;
  }

  std::vector<Part> parts_;
  std::int64_t bytes_ = 0;
  Routines routines_;
  FunctorCall functor_;
  bool packs_in_each_run_;  ///< The zero points of the channels come only with a run's arguments.
};

/// All that does not depend on the operands' type, so that it is compiled once.
class Tiled final : public Algorithm {
 public:
  template <class T, class Functor>
  static const Algorithm* make(Pass pass, ShapeKind kind, InstructionSet set, Products products) {
    Features features = Feature::groups | Feature::input_zero_point;
    if (products != Products::dot) features = features | Feature::filter_zero_point;
    return new Tiled(algorithm_info<T, Functor>("", Role::tuned, pass, features), kind, set, products, routines_for<T>,
                     call_functor<Functor>);
  }

  [[nodiscard]] AlgorithmInfo info() const override { return info_; }

  Result<Estimate> estimate(const Request& request) const override {
    const Problem& problem = request.problem;
    CONVOY_TRY(check_kind(problem, kind_));
    if (products_ == Products::fp16 && !allows(request.options.math, Math::fp16_accumulate)) {
      return unsupported("it sums in FP16, which needs Math::fp16_accumulate or CONVOY_FP16_ACCUMULATE=1");
    }
    if (products_ == Products::fp16 && !traits_of(set_).has_fp16_arithmetic) {
      return unsupported("FP16 accumulation is ignored, because ", traits_of(set_).name, " has no FP16 arithmetic");
    }
    if (lacks_dot_products_)
      return unsupported("this processor's ", traits_of(set_).name, " has no dot products of bytes");
    std::vector<Schedule> schedules;
    Estimate total;
    for (const Correlation& correlation : correlations_of(problem)) {
      const Schedule& s = schedules.emplace_back(Scheduler(problem, correlation, set_, products_).best());
      if (s.outputs == 0)
        return unsupported("one channel of a window does not fit in its patch of ", kPatchBytes, " bytes");
      total.seconds += s.cycles / request.device.clock_hz;
      total.executed_operations += executed_operations(s);
    }
    if (schedules.empty()) return unsupported("the stride has more than ", kMostPhases, " phases");
    if (products_ == Products::fp16) total.seconds *= 1.15;  // Precision is given up only for a clear gain.
    total.kernel = make_kernel<TiledKernel>(problem, schedules, routines_(set_, products_), functor_);
    return total;
  }

 private:
  using RoutinesFor = Routines (*)(InstructionSet, Products);

  Tiled(const AlgorithmInfo& info, ShapeKind kind, InstructionSet set, Products products, RoutinesFor routines,
        FunctorCall functor)
      : name_(std::string(algorithm_for(kind)) + std::array{"", "_fp16", "_dot"}[static_cast<int>(products)]),
        info_(info),
        kind_(kind),
        set_(set),
        products_(products),
        lacks_dot_products_(products == Products::dot && !detect_dot_products(set)),
        routines_(routines),
        functor_(functor) {
    info_.name = name_.c_str();
  }

  std::string name_;
  AlgorithmInfo info_;
  ShapeKind kind_;
  InstructionSet set_;
  Products products_;
  bool lacks_dot_products_;
  RoutinesFor routines_;
  FunctorCall functor_;
};

}  // namespace convoy::detail::cpu

// A filter as large as the image: each output is one long dot product. Memory limits its speed, so both factors stay in
// their own type until they are in registers, and the sums are FP32 in every mode. A product is cut into segments of a
// fixed length, so that threads can share it without changing the result.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>

#include "convoy/core/algorithm.hpp"
#include "convoy/core/counts.hpp"
#include "convoy/cpu/instruction_set.hpp"
#include "convoy/cpu/shape_kind.hpp"
#include "convoy/cpu/shares.hpp"
#include "convoy/cpu/vector/select.hpp"

namespace convoy::detail::cpu {

template <class T, class Functor>
class FullFilter final : public Algorithm {
 public:
  explicit FullFilter(InstructionSet set) : set_(set) {}

  [[nodiscard]] AlgorithmInfo info() const override {
    return algorithm_info<T, Functor>("cpu_full_filter", Role::tuned);
  }

  Result<Estimate> estimate(const Request& request) const override {
    CONVOY_TRY(check_kind(request.problem, ShapeKind::full_filter));
    const auto kernel = std::make_shared<const Loaded>(request.problem, set_);
    return Estimate{kernel->cycles / request.device.clock_hz, nominal_operations(request.problem), kernel};
  }

 private:
  static constexpr std::int64_t kSegment = 8192;

  struct Loaded final : Kernel {
    Geometry g;
    Layout order;
    bool packs;
    std::int64_t length, segments;
    double cycles;
    Routines routines;

    Loaded(const Problem& problem, InstructionSet set)
        : g(geometry_of(problem)),
          order(is_packed_as(problem.x, NHWC) ? NHWC : NCHW),
          packs(!is_packed_as(problem.w, order) || problem.conv.flips_filter()),
          length(g.c * g.h * g.w),
          segments(ceil_div(length, kSegment)),
          cycles(nominal_operations(problem) / traits_of(set).lanes * 1.5),
          routines(routines_for<T>(set, false)) {}

    [[nodiscard]] MemoryNeeds memory() const override {
      return {packs ? static_cast<std::size_t>(g.k * length) * sizeof(T) : 0,
              segments > 1 ? static_cast<std::size_t>(saturating_mul(g.n * g.k, segments)) * sizeof(float) : 0};
    }

    Status pack_filter(const Call& call, void* packed) const override {
      const FilterAccessor w(call.problem, call.args);
      const Strides2d to = packed_strides(call.problem.w.shape, detail::traits_of(order));
      call.threads->for_each(g.k * g.r, [&](std::int64_t task) {
        const std::int64_t k = task / g.r, r = task % g.r;
        for (std::int64_t c = 0; c < g.c; ++c) {
          for (std::int64_t s = 0; s < g.s; ++s) {
            store_element(packed, (k * length) + (c * to.c()) + (r * to.r()) + (s * to.s()),
                          load_element<T>(w.data, w.offset({k, c, r, s})));
          }
        }
      });
      return {};
    }

    Status launch(const Call& call) const override {
      const BoundEpilogue epilogue(call.problem, call.args);
      const auto finish = [&](std::int64_t output, float sum) {
        Coordinates at{output % g.n, output / g.n, 0, 0};
        const std::int64_t end = at.c + 1 == g.k ? epilogue.stored_channels : at.c + 1;
        for (; at.c < end; ++at.c) epilogue.finish(sum, at, functor_of<Functor>(call.problem));
      };
      const std::int64_t image_stride = addressing_of(call.problem.x).outer;
      const std::int64_t filter_stride = packs ? length : addressing_of(call.problem.w).outer;
      auto* const partial_sums = static_cast<float*>(call.args.workspace);
      const Range all{0, g.k * g.n * segments};
      const std::int64_t shares = std::min(useful_threads(cycles, call.threads->count()), all.size());
      call.threads->for_each(shares, [&](std::int64_t share) {
        const Range own = all.part(share, shares);
        for (std::int64_t i = own.begin; i < own.end; ++i) {
          const std::int64_t output = i / segments, start = i % segments * kSegment;
          const float sum = routines.dot(static_cast<const T*>(call.args.x) + (output % g.n * image_stride) + start,
                                         static_cast<const T*>(call.args.w) + (output / g.n * filter_stride) + start,
                                         std::min(kSegment, length - start));
          if (segments == 1) {
            finish(output, sum);
          } else {
            partial_sums[i] = sum;
          }
        }
      });
      for (std::int64_t output = 0; output < g.k * g.n && segments > 1; ++output) {
        float sum = 0;
        for (std::int64_t i = 0; i < segments; ++i) sum += partial_sums[(output * segments) + i];
        finish(output, sum);
      }
      return {};
    }
  };

  InstructionSet set_;
};

}  // namespace convoy::detail::cpu

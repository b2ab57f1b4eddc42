// A filter as large as the image: each output is one long dot product. Memory limits its speed, so both factors stay in
// their own type until they are in registers, and short runs are summed in FP32 in every mode. A product is cut into
// segments of a fixed length, so that threads can share it without changing the result.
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
    return algorithm_info<T, Functor>(algorithm_for(ShapeKind::full_filter), Role::tuned, Pass::forward,
                                      Feature::input_zero_point | Feature::filter_zero_point);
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
          routines(routines_for<T>(set)) {}

    [[nodiscard]] MemoryNeeds memory() const override {
      return {packs ? static_cast<std::size_t>(g.k * length) * sizeof(T) : 0,
              segments > 1 ? static_cast<std::size_t>(saturating_mul(g.n * g.k, segments)) * sizeof(double) : 0};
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
      const auto finish = [&](std::int64_t output, double total) {
        const auto sum = static_cast<typename Traits<T>::WideAccumulator>(total);
        Coordinates at{output % g.n, output / g.n, 0, 0};
        const std::int64_t end = at.c + 1 == g.k ? epilogue.stored_channels : at.c + 1;
        for (; at.c < end; ++at.c) epilogue.finish(sum, at, functor_of<Functor>(call.problem));
      };
      const std::int64_t image_stride = addressing_of(call.problem.x).outer;
      const std::int64_t filter_stride = packs ? length : addressing_of(call.problem.w).outer;
      auto* const partial_sums = static_cast<double*>(call.args.workspace);
      const FilterAccessor w(call.problem, call.args);
      const ByteFormat x_format = ByteFormat::of(call.problem.x.type, call.problem.x.quantization.zero_point);
      for_each_task(*call.threads, cycles, g.k * g.n * segments, [&](std::int64_t i) {
        const std::int64_t output = i / segments, start = i % segments * kSegment, k = output / g.n;
        const double sum = routines.dot(
            {static_cast<const T*>(call.args.x) + (output % g.n * image_stride) + start, x_format},
            {static_cast<const T*>(w.data) + (k * filter_stride) + start, ByteFormat::of(w.type, w.zero_point_of(k))},
            std::min(kSegment, length - start));
        if (segments == 1) return finish(output, sum);
        partial_sums[i] = sum;
      });
      for (std::int64_t output = 0; output < g.k * g.n && segments > 1; ++output) {
        double sum = 0;
        for (std::int64_t i = 0; i < segments; ++i) sum += partial_sums[(output * segments) + i];
        finish(output, sum);
      }
      return {};
    }
  };

  InstructionSet set_;
};

}  // namespace convoy::detail::cpu

// The Hopper kernel as dispatch sees it: one algorithm for each width of tile.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "convoy/core/algorithm.hpp"
#include "convoy/gpu/implicit_gemm/hopper_kernel.cuh"
#include "convoy/gpu/implicit_gemm/hopper_model.cuh"
#include "convoy/gpu/implicit_gemm/operands.cuh"

namespace convoy::detail::CONVOY_GPU::implicit_gemm {

inline bool is_pointwise(const Geometry& g) {
  return g.r * g.s * g.rows.stride * g.columns.stride == 1 && g.p == g.h && g.q == g.w;
}

inline bool has_readable_planes(const Problem& problem) {
  const TensorDesc& x = problem.x;
  const auto is_mappable = [](std::int64_t stride) {
    return stride > 0 && stride % 8 == 0 && stride < kLongestMappedStride;
  };
  return is_pointwise(geometry_of(problem)) && size_of(x.type) == 2 && x.lanes == 1 && x.alignment >= kFullAlignment &&
         x.strides.w() == 1 && x.strides.h() == x.shape.w() && is_mappable(x.strides.c()) && is_mappable(x.strides.n());
}

template <class T>
Operands<T> hopper_operands(const Problem& problem, const Device& device, int consumer_pixels) {
  const bool reads_planes = consumer_pixels % kStagePixels == 0 && has_readable_planes(problem);
  return {problem, device, reads_planes ? InputReading::planes : InputReading::pixels};
}

template <class T>
HopperSchedule hopper_schedule(const Problem& problem, const Operands<T>& operands, const HopperCut& cut,
                               const Device& device) {
  const Geometry g = geometry_of(problem);
  InputForm form = is_pointwise(g) && operands.x_pitch_bytes() != 0 ? InputForm::matrix : InputForm::windows;
  if (operands.reading() == InputReading::planes) form = InputForm::planes;
  return {problem, g, operands.channels(), form, cut, device};
}

template <class T, int N, class Functor>
class CONVOY_LOCAL LoadedHopper final : public Kernel {
 public:
  LoadedHopper(const Operands<T>& operands, const HopperSchedule& schedule)
      : operands_(operands), schedule_(schedule) {}

  [[nodiscard]] MemoryNeeds memory() const override { return operands_.memory(); }
  Status pack_filter(const Call& call, void* packed) const override { return operands_.pack_filter(call, packed); }

  Status launch(const Call& call) const override {
    const Result<OperandAddresses> at = operands_.prepare(call);
    CONVOY_TRY(at.status());
    HopperMaps maps{};
    CONVOY_TRY(map_operands(maps, call.problem, *at));
    if (schedule_.output.route == Route::copy_engine) {
      CONVOY_TRY(map_output(maps.y, schedule_.output, call.problem.y, call.args.y, N));
    }
    return launch_kernel(hopper_kernel<T, N, Functor>, schedule_.launch_shape(), call.stream, maps, schedule_,
                         {call.problem, call.args, at->correction}, functor_of<Functor>(call.problem));
  }

 private:
  Status map_operands(HopperMaps& maps, const Problem& problem, const OperandAddresses& at) const {
    const Geometry g = geometry_of(problem);
    const auto u = [](std::int64_t value) { return static_cast<cuuint64_t>(value); };
    const auto array = [&](const PixelRows& rows, std::int64_t outer, std::int64_t height, std::int64_t width) {
      return MappedArray<4>{rows.data,
                            sizeof(T),
                            true,
                            {u(operands_.channels()), u(width), u(height), u(outer)},
                            {u(rows.column), u(rows.row), u(rows.outer)}};
    };
    const auto piece = static_cast<cuuint32_t>(schedule_.piece_channels);
    CONVOY_TRY(map_boxes<4>(maps.w, array(at.w, g.k, g.r, g.s),
                            {piece, 1, 1, static_cast<cuuint32_t>(schedule_.tile_channels)}));
    if (schedule_.form == InputForm::planes) {
      const cuuint64_t image_bytes = u(problem.x.strides.n()) * sizeof(T);
      const MappedArray<4> planes{at.x.data,
                                  sizeof(T),
                                  false,
                                  {u(g.h * g.w), u(g.c), 1, u(g.n)},
                                  {u(problem.x.strides.c()) * sizeof(T), image_bytes, image_bytes}};
      return map_boxes<4>(maps.x, planes, {kStagePixels, piece, 1, 1});
    }
    if (schedule_.form == InputForm::windows) return map_windows(maps.x, array(at.x, g.n, g.h, g.w), g, piece, N);
    const MappedArray<2> matrix{
        at.x.data, sizeof(T), true, {u(operands_.channels()), u(g.n * g.h * g.w)}, {u(operands_.x_pitch_bytes())}};
    return map_boxes<2>(maps.x, matrix, {piece, N});
  }

  Operands<T> operands_;
  HopperSchedule schedule_;
};

template <class T, int N, class Functor>
class CONVOY_LOCAL Hopper final : public Algorithm {
 public:
  [[nodiscard]] AlgorithmInfo info() const override { return algorithm_info<T, Functor>(name_.c_str(), Role::tuned); }

  Result<Estimate> estimate(const Request& request) const override {
    const auto& [problem, device, options] = request;
    if (!device.has_warpgroup_mma) return unsupported("this GPU, as compiled for, has no warpgroup products");
    if (sizeof(T) == 4 && !allows(options.math, Math::tf32)) return unsupported("the math mode forbids TF32");
    CONVOY_TRY(check_fits_family(problem));
    if (!has_mappable_windows(geometry_of(problem))) {
      return unsupported("the copy engine takes strides up to 8, and padding and filters up to 128 pixels");
    }
    const Operands<T> operands = hopper_operands<T>(problem, device, N);
    const std::optional<HopperSchedule> s = best_schedule(request, operands);
    if (!s) return unsupported("it has too many tiles");
    const double products =
        static_cast<double>(s->tiles) * s->tile_channels * s->tile_pixels * s->pieces * s->piece_channels;
    return Estimate{operands.repack_seconds(device) + hopper_seconds(problem, *s, device), 2 * products,
                    operands.memory()};
  }

  Result<std::shared_ptr<const Kernel>> load(const Request& request, Resources& /*resources*/) const override {
    const Operands<T> operands = hopper_operands<T>(request.problem, request.device, N);
    const std::optional<HopperSchedule> schedule = best_schedule(request, operands);
    if (!schedule) return unsupported("it has too many tiles");
    tensor_map_encoders();
    CONVOY_TRY(operands.load(request.device));
    CONVOY_TRY(load_kernel(hopper_kernel<T, N, Functor>, request.device, kHopperThreads));
    return make_kernel<LoadedHopper<T, N, Functor>>(operands, *schedule);
  }

 private:
  static std::optional<HopperSchedule> best_schedule(const Request& request, const Operands<T>& operands) {
    std::optional<HopperSchedule> best;
    double best_seconds = 0;
    for (const Arrangement arrangement :
         {Arrangement::same_pixels, Arrangement::same_channels, Arrangement::one_consumer}) {
      if (arrangement == Arrangement::one_consumer && N > kStagePixels)
        break;  // Wider tiles need both to free registers.
      for (int splits = 1; splits <= (N <= kMostSplitPixels ? kMostSplits : 1); splits *= 2) {
        const HopperSchedule schedule =
            hopper_schedule(request.problem, operands, {N, arrangement, splits}, request.device);
        if (!schedule.is_valid()) break;
        const double seconds = hopper_seconds(request.problem, schedule, request.device);
        if (!best || seconds < best_seconds) {
          best = schedule;
          best_seconds = seconds;
        }
        if (schedule.blocks >= request.device.multiprocessors) break;
      }
    }
    return best;
  }

  std::string name_ = text("gemm_wgmma_", N);
};

}  // namespace convoy::detail::CONVOY_GPU::implicit_gemm

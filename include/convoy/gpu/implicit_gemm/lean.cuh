// The lean Hopper kernel as dispatch sees it: one algorithm for each width of tile, with and without a split.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "convoy/core/algorithm.hpp"
#include "convoy/gpu/implicit_gemm/hopper_maps.cuh"
#include "convoy/gpu/implicit_gemm/lean_kernel.cuh"
#include "convoy/gpu/implicit_gemm/lean_model.cuh"
#include "convoy/gpu/primitives/compensated_mma.cuh"

namespace convoy::detail::CONVOY_GPU::implicit_gemm {

using LeanKernel = void (*)(HeadStart, LeanSchedule, PixelIndex, BoundEpilogue, LeanMaps);

template <class T>
class CONVOY_LOCAL LoadedLean final : public Kernel {
 public:
  LoadedLean(LeanKernel kernel, const Operands<T>& operands, const LeanSchedule& schedule, const Options& options)
      : kernel_(kernel), operands_(operands), schedule_(schedule), is_dependent_(options.dependent_launch) {}

  [[nodiscard]] MemoryNeeds memory() const override { return operands_.memory(); }
  Status pack_filter(const Call& call, void* packed) const override { return operands_.pack_filter(call, packed); }

  Status load(const Device& device) const override {
    tensor_map_encoders();
    CONVOY_TRY(operands_.load(device));
    return load_kernel(kernel_, device, kLeanThreads);
  }

  Status launch(const Call& call) const override {
    const Result<OperandAddresses> at = operands_.prepare(call);
    CONVOY_TRY(at.status());
    const Geometry window = forward_form(call.problem);
    LeanMaps maps{};
    CONVOY_TRY(map_operands(maps, window, *at));
    CONVOY_TRY(map_outputs(maps, call));
    LeanSchedule schedule = schedule_;
    schedule.finishing = {call.problem, schedule.finishing.addend};
    return launch_kernel(kernel_, schedule.launch_shape(is_dependent_), call.stream,
                         is_dependent_ ? HeadStart{} : operands_.head_start(call), schedule, PixelIndex(window),
                         {call.problem, call.args}, maps);
  }

 private:
  static constexpr cuuint32_t kStepChannels = kStepBytes / sizeof(T);

  [[nodiscard]] cuuint32_t consumer_pixels() const {
    return static_cast<cuuint32_t>(schedule_.tile_pixels / (schedule_.shares_pixels ? 1 : kMostConsumers));
  }

  Status map_operands(LeanMaps& maps, const Geometry& window, const OperandAddresses& at) const {
    const auto rows = schedule_.transposes_filter ? kStepChannels : static_cast<cuuint32_t>(schedule_.tile_channels);
    CONVOY_TRY(map_boxes<4>(maps.w, mapped_pixels(operands_.w_shape(), at.w, sizeof(T)), {kStepChannels, 1, 1, rows}));
    const Shape2d& x = operands_.x_shape();
    if (!schedule_.is_matrix) {
      return map_windows(maps.x, mapped_pixels(x, at.x, sizeof(T)), window, kStepChannels, consumer_pixels());
    }
    return map_boxes<2>(maps.x, mapped_matrix(x, at.x.data, sizeof(T), operands_.x_pitch_bytes()),
                        {kStepChannels, consumer_pixels()});
  }

  Status map_outputs(LeanMaps& maps, const Call& call) const {
    const auto map = [](CUtensorMap& to, const TensorDesc& t, const void* data, cuuint32_t pixels) {
      return map_boxes<2>(to, mapped_matrix(t.shape, data, sizeof(T), pixel_pitch(t) * std::int64_t{sizeof(T)}),
                          {kStageChannels, pixels});
    };
    const EpilogueDesc& e = call.problem.epilogue;
    const Arguments& args = call.args;
    CONVOY_TRY(map(maps.y, call.problem.y, args.y, schedule_.splits.value() > 1 ? kUnitPixels : consumer_pixels()));
    if (e.residual_before) return map(maps.addend, *e.residual_before, args.residual_before, consumer_pixels());
    if (e.residual_after) return map(maps.addend, *e.residual_after, args.residual_after, consumer_pixels());
    return e.beta != 0 ? map(maps.addend, call.problem.y, args.y, consumer_pixels()) : Status{};
  }

  LeanKernel kernel_;
  Operands<T> operands_;
  LeanSchedule schedule_;
  bool is_dependent_;
};

/// Takes its width as a value, so that it is compiled once for all of them.
template <class T>
class CONVOY_LOCAL AnyLean : public Algorithm {
 public:
  AnyLean(LeanKernel kernel, int width, bool splits, Pass pass)
      : kernel_(kernel), width_(width), splits_(splits), pass_(pass) {}

  [[nodiscard]] AlgorithmInfo info() const override {
    return algorithm_info<T, NoFunctor>(name_.c_str(), Role::tuned, pass_);
  }

  Result<Estimate> estimate(const Request& request) const override {
    const auto& [problem, device, options] = request;
    CONVOY_TRY(check(request));
    const OutputRoute output(problem, {false, false, 1, 1});
    if (output.route != Route::copy_engine || operand_type(problem.y.type) != data_type_of<T>) {
      return unsupported("it is for a piecewise-linear epilogue into aligned NHWC of x's type, with no zero point in x");
    }
    const Operands<T> operands(problem, device, InputReading::pixels, {kFullAlignment, sizeof(T) == 2});
    CONVOY_TRY(operands.check());
    const std::optional<Best> best = best_cut(request, operands, output.addend);
    if (!best) return unsupported(splits_ ? "its tiles are too many, or too short, to split" : "it has too many tiles");
    const LeanSchedule& s = best->schedule;
    return Estimate{operands.repack_seconds(device, pass_) + best->seconds,
                    2.0 * s.tiles * s.tile_channels * s.tile_pixels * s.steps * kStepBytes / sizeof(T),
                    make_kernel<LoadedLean<T>>(kernel_, operands, s, options), Unit::tensor_cores};
  }

 private:
  struct Best {
    LeanSchedule schedule;
    double seconds;
  };

  static Status check(const Request& request) {
    const Problem& problem = request.problem;
    if (!request.device.has_warpgroup_mma) return unsupported("this GPU, as compiled for, has no warpgroup products");
    CONVOY_TRY(check_fits_family(problem));
    const Geometry g = geometry_of(problem);
    if (problem.pass == Pass::backward_data && g.rows.stride * g.columns.stride > 1) {
      return unsupported("it takes no data gradient with a stride");
    }
    return check_mappable_windows(forward_form(problem));
  }

  std::optional<Best> best_cut(const Request& request, const Operands<T>& operands, Addend addend) const {
    const Geometry g = geometry_of(request.problem);
    const bool is_matrix = is_pointwise(forward_form(request.problem)) && operands.x_pitch_bytes() != 0;
    std::optional<Best> best;
    const auto rate = [&](const LeanCut& cut) {
      const LeanSchedule s(request, g, operands.channels(), is_matrix, operands.transposes_filter(), addend, cut);
      if (!s.is_valid() || (splits_ && s.blocks > request.device.multiprocessors)) return;
      const double seconds = lean_seconds(request.problem, s, request.device);
      if (!best || seconds < best->seconds) best = {s, seconds};
    };
    const int units = width_ / kUnitPixels;
    for (const Arrangement arrangement :
         {Arrangement::same_pixels, Arrangement::same_channels, Arrangement::one_consumer}) {
      for (int splits = 2; splits_ && splits <= units; ++splits) {
        if (units % splits == 0) rate({width_, splits, arrangement, false});
      }
      if (splits_) continue;
      for (const bool keeps_filter : {true, false}) rate({width_, 1, arrangement, keeps_filter});
    }
    return best;
  }

  LeanKernel kernel_;
  int width_;
  bool splits_;
  Pass pass_;
  std::string name_ = text("gemm_wgmma_lean_", splits_ ? "split_" : "", width_);
};

template <class T, int N, bool Splits, Pass P>
struct CONVOY_LOCAL Lean final : AnyLean<T> {
  Lean() : AnyLean<T>(lean_kernel<T, N, Splits>, N, Splits, P) {}
};

}  // namespace convoy::detail::CONVOY_GPU::implicit_gemm

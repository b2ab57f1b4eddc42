// The Hopper kernel as dispatch sees it: one algorithm for each width of tile and each feed.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "convoy/core/algorithm.hpp"
#include "convoy/gpu/dense/sm90/hopper_kernel.cuh"
#include "convoy/gpu/dense/sm90/hopper_model.cuh"

namespace convoy::detail::CONVOY_GPU::dense {

template <class Functor>
using HopperKernel = void (*)(HeadStart, HopperSchedule, HopperEpilogue, HopperMaps, Functor);

template <class T, class Functor>
class CONVOY_LOCAL LoadedHopper final : public Kernel {
 public:
  LoadedHopper(HopperKernel<Functor> kernel, const Operands<T>& operands, const HopperSchedule& schedule,
               const Options& options)
      : kernel_(kernel), operands_(operands), schedule_(schedule), is_dependent_(options.dependent_launch) {}

  [[nodiscard]] MemoryNeeds memory() const override { return operands_.memory(); }
  Status pack_filter(const Call& call, void* packed) const override { return operands_.pack_filter(call, packed); }

  Status load(const Device& device) const override {
    tensor_map_encoders();
    CONVOY_TRY(operands_.load(device));
    return load_kernel(kernel_, device, hopper_threads(schedule_.feed));
  }

  Status launch(const Call& call) const override {
    const Problem& problem = call.problem;
    const Arguments& args = call.args;
    const Result<OperandAddresses> at = operands_.prepare(call);
    CONVOY_TRY(at.status());
    const HopperMapper mapper(problem, schedule_);
    HopperMaps maps{};
    CONVOY_TRY(mapper.map_filter(maps.w, operands_.w_shape(), at->w));
    CONVOY_TRY(mapper.map_input(maps.x, operands_.x_shape(), at->x, operands_.x_pitch_bytes()));
    HopperSchedule schedule = schedule_;
    schedule.finishing = {problem, schedule.output.addend};
    if (schedule.output.route == Route::tma) CONVOY_TRY(mapper.map_outputs(maps, args));
    HopperEpilogue epilogue(problem, args, at->correction);
    if (schedule_.form == InputForm::patches) epilogue.count_in_strips(schedule_.consumer_pixels / kStripColumns);
    return launch_kernel(kernel_, schedule_.launch_shape(is_dependent_), call.stream,
                         is_dependent_ ? HeadStart{} : operands_.head_start(call), schedule, epilogue, maps,
                         functor_of<Functor>(problem));
  }

  [[nodiscard]] const HopperSchedule& schedule() const { return schedule_; }

 private:
  HopperKernel<Functor> kernel_;
  Operands<T> operands_;
  HopperSchedule schedule_;
  bool is_dependent_;
};

/// Takes its width and feed as values, so that it is compiled once for all of them.
template <class T, class Functor>
class CONVOY_LOCAL AnyHopper : public Algorithm {
  using Loaded = LoadedHopper<T, Functor>;

 public:
  AnyHopper(HopperKernel<Functor> kernel, int width, Feed feed, Pass pass)
      : kernel_(kernel), width_(width), feed_(feed), pass_(pass) {}

  [[nodiscard]] AlgorithmInfo info() const override {
    return algorithm_info<T, Functor>(name_.c_str(), Role::tuned, pass_);
  }

  Result<Estimate> estimate(const Request& request) const override {
    std::optional<Best> best;
    CONVOY_TRY(find_best_cut(request, best));
    if (!best) return unsupported("it has too many tiles");
    const HopperSchedule& s = best->kernel.schedule();
    const double products = static_cast<double>(s.tiles) * s.tile_channels * s.tile_pixels *
                            mean_steps(request.problem, s) * kStepBytes / sizeof(T);
    return Estimate{best->seconds, 2 * products * (feed_ == Feed::compensated ? 3 : 1),
                    make_kernel<Loaded>(best->kernel), Unit::tensor_cores};
  }

  /// Calls use(operands, schedule) for each way to run the problem.
  template <class Use>
  Status for_each_cut(const Request& request, Use use) const {
    const auto& [problem, device, options] = request;
    if (!device.has_wgmma) return unsupported("this GPU, as compiled for, has no warpgroup products");
    CONVOY_TRY(check_fits_slices(problem));
    const bool is_compensated = feed_ == Feed::compensated;
    CONVOY_TRY((is_compensated ? check_tensor_cores<T, true>(request) : check_tensor_cores<T, false>(request)));
    const Geometry window = forward_form(problem);
    CONVOY_TRY(check_mappable_windows(window));
    const OperandNeeds needs{feed_ == Feed::direct ? 32 : kStepBytes, sizeof(T) == 2};
    if (reads_planes(problem, window)) {
      const InputForm form = feed_ == Feed::direct ? InputForm::planes : InputForm::word_planes;
      cut(request, window, {problem, device, InputReading::planes, needs}, form, use);
      if (feed_ == Feed::transposed || window.p * window.q % kStagePixels == 0) return {};
    }
    if (feed_ == Feed::transposed) return unsupported("it is for aligned NCHW or VECT_C under a plain 1 x 1 filter");
    const Operands<T> operands(problem, device, InputReading::pixels, needs);
    CONVOY_TRY(operands.check());
    const bool is_matrix = is_pointwise(window) && operands.x_pitch_bytes() != 0;
    cut(request, window, operands, is_matrix ? InputForm::matrix : InputForm::windows, use);
    if (feed_ == Feed::direct && is_wide(width_) && suits_patches(problem, operands.channels())) {
      cut(request, window, operands, InputForm::patches, use);
    }
    return {};
  }

 private:
  struct Best {
    Loaded kernel;
    double seconds;
  };

  bool reads_planes(const Problem& problem, const Geometry& window) const {
    const bool suits_type =
        feed_ == Feed::transposed || (problem.x.lanes == 1 && (sizeof(T) == 2 || feed_ == Feed::compensated));
    return width_ % kStagePixels == 0 && suits_type && window.groups == 1 && is_pointwise(window) &&
           has_mappable_planes(problem.x);
  }

  static bool suits_patches(const Problem& problem, int channels) {
    constexpr int kMostHalo = 16;
    const Geometry g = geometry_of(problem);
    const int tap_products = channels * sizeof(T) > 64 ? 4 : ceil_div(channels * int{sizeof(T)}, 32);
    return g.groups * g.rows.stride * g.columns.stride == 1 && channels * sizeof(T) <= kStepBytes && g.r * g.s > 1 &&
           g.r * g.s * tap_products <= kMostPatchProducts &&
           std::max(g.rows.window(g.r), g.columns.window(g.s)) <= kMostHalo;
  }

  template <class Use>
  void cut(const Request& request, const Geometry& window, const Operands<T>& operands, InputForm form,
           Use& use) const {
    const HopperLayout layout(request.problem, window, form, feed_, operands.channels(), operands.transposes_filter());
    for (const Arrangement arrangement :
         {Arrangement::same_pixels, Arrangement::same_channels, Arrangement::one_consumer}) {
      if (arrangement == Arrangement::one_consumer && moves_registers(width_, feed_)) break;
      const auto schedule_for = [&](int splits, bool keeps_filter) {
        return HopperSchedule(request.problem, layout, {width_, splits, arrangement, feed_, keeps_filter},
                              request.device);
      };
      const HopperSchedule kept = schedule_for(1, true);
      if (kept.is_valid() && (kept.tiles > kept.blocks || form == InputForm::patches)) use(operands, kept);
      for (int splits = 1; splits <= (width_ <= kMostSplitPixels ? kMostSplits : 1); splits *= 2) {
        const HopperSchedule schedule = schedule_for(splits, false);
        if (!schedule.is_valid()) break;
        use(operands, schedule);
        if (schedule.blocks >= request.device.multiprocessors) break;
      }
    }
  }

  /// A cut that needs too much workspace wins only if they all do.
  Status find_best_cut(const Request& request, std::optional<Best>& best) const {
    const auto fits = [&](const Operands<T>& operands) {
      return operands.memory().workspace(request.options.filter_is_prepared) <= request.options.workspace_limit;
    };
    return for_each_cut(request, [&](const Operands<T>& operands, const HopperSchedule& schedule) {
      const double seconds =
          operands.repack_seconds(request.device, pass_) + hopper_seconds(request.problem, schedule, request.device);
      if (!best || (seconds < best->seconds && fits(operands)))
        best = {{kernel_, operands, schedule, request.options}, seconds};
    });
  }

  [[nodiscard]] const char* feed_name() const {
    if (feed_ == Feed::direct) return "";
    return feed_ == Feed::compensated ? "3xtf32_" : "lanes_";
  }

  HopperKernel<Functor> kernel_;
  int width_;
  Feed feed_;
  Pass pass_;
  std::string name_ = text("gemm_wgmma_", feed_name(), width_);
};

template <class T, int N, Feed F, class Functor, Pass P = Pass::forward>
struct CONVOY_LOCAL Hopper final : AnyHopper<T, Functor> {
  Hopper() : AnyHopper<T, Functor>(hopper_kernel<T, N, F, Functor>, N, F, P) {}
};

}  // namespace convoy::detail::CONVOY_GPU::dense

// The lean Hopper kernel as dispatch sees it: one algorithm for each kind and each width of tile.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>

#include "convoy/core/algorithm.hpp"
#include "convoy/gpu/common/operands/compensated_mma.cuh"
#include "convoy/gpu/dense/sm90/hopper_maps.cuh"
#include "convoy/gpu/dense/sm90/lean_kernel.cuh"
#include "convoy/gpu/dense/sm90/lean_model.cuh"

namespace convoy::detail::CONVOY_GPU::dense {

using LeanKernel = void (*)(HeadStart, LeanSchedule, PixelIndex, BoundEpilogue, LeanMaps);

template <class T>
class CONVOY_LOCAL LoadedLean final : public Kernel {
 public:
  LoadedLean(LeanKernel kernel, Lean kind, const Operands<T>& operands, const LeanSchedule& schedule,
             const Options& options)
      : kernel_(kernel),
        kind_(kind),
        operands_(operands),
        schedule_(schedule),
        is_dependent_(options.dependent_launch) {}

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
    CONVOY_TRY(map_operands(maps, call.problem, window, *at));
    CONVOY_TRY(map_outputs(maps, call));
    LeanSchedule schedule = schedule_;
    schedule.finishing = {call.problem, schedule.finishing.addend};
    return launch_kernel(kernel_, schedule.launch_shape(is_dependent_), call.stream,
                         is_dependent_ ? HeadStart{} : operands_.head_start(call), schedule, PixelIndex(window),
                         {call.problem, call.args}, maps);
  }

 private:
  static constexpr cuuint32_t kStepChannels = kStepBytes / sizeof(T);
  static constexpr bool kIsTf32 = sizeof(T) == 4;

  [[nodiscard]] cuuint32_t box_pixels() const {
    return static_cast<cuuint32_t>(kind_ == Lean::planes ? kStagePixels : schedule_.consumer_pixels());
  }

  Status map_operands(LeanMaps& maps, const Problem& problem, const Geometry& window,
                      const OperandAddresses& at) const {
    const auto channels = static_cast<cuuint32_t>(schedule_.tile_channels);
    const std::array<cuuint32_t, 4> box{kStepChannels, 1, 1, schedule_.transposes_filter ? kStepChannels : channels};
    CONVOY_TRY(map_boxes<4>(maps.w, mapped_pixels(operands_.w_shape(), at.w, sizeof(T), kIsTf32), box));
    const Shape2d& x = operands_.x_shape();
    if (schedule_.form == InputForm::planes) {
      return kind_ == Lean::lanes ? map_lanes(maps.x, problem.x, at.x.data)
                                  : map_planes(maps.x, problem.x, at.x.data, kStagePixels, kStepChannels, true);
    }
    if (schedule_.form == InputForm::windows) {
      return map_windows(maps.x, mapped_pixels(x, at.x, sizeof(T), kIsTf32), window, kStepChannels, box_pixels());
    }
    return map_boxes<2>(maps.x, mapped_matrix(x, at.x.data, sizeof(T), operands_.x_pitch_bytes(), kIsTf32),
                        {kStepChannels, box_pixels()});
  }

  Status map_lanes(CUtensorMap& map, const TensorDesc& x, const void* data) const {
    const auto u = [](std::int64_t value) { return static_cast<cuuint64_t>(value); };
    const Addressing at = addressing_of(x);
    const MappedArray<4> rows{
        data,
        1,
        false,
        {kStepBytes, u(schedule_.plane / kRowPixels), u(ceil_div(x.shape.c(), x.lanes)), u(x.shape.n())},
        {kStepBytes, mapped_stride(at.channel, 1), mapped_stride(at.outer, 1)}};
    return map_boxes<4>(
        map, rows, {kStepBytes, static_cast<cuuint32_t>(schedule_.consumer_pixels() / kRowPixels), kStepProducts, 1});
  }

  Status map_outputs(LeanMaps& maps, const Call& call) const {
    const auto map = [](CUtensorMap& to, const TensorDesc& t, const void* data, cuuint32_t pixels) {
      return map_boxes<2>(to, mapped_matrix(t.shape, data, sizeof(T), pixel_pitch(t) * std::int64_t{sizeof(T)}),
                          {box_channels(sizeof(T)), pixels});
    };
    const EpilogueDesc& e = call.problem.epilogue;
    const Arguments& args = call.args;
    if (kind_ == Lean::lanes) return {};
    if (kind_ == Lean::planes) return map_planes(maps.y, call.problem.y, args.y, kStagePixels, kStageChannels, true);
    const auto parts = static_cast<cuuint32_t>(parts_of(kind_, schedule_.consumer_pixels(), sizeof(T)));
    CONVOY_TRY(map(maps.y, call.problem.y, args.y, box_pixels() / parts));
    if (e.residual_before) return map(maps.addend, *e.residual_before, args.residual_before, box_pixels());
    if (e.residual_after) return map(maps.addend, *e.residual_after, args.residual_after, box_pixels());
    return e.beta != 0 ? map(maps.addend, call.problem.y, args.y, box_pixels()) : Status{};
  }

  LeanKernel kernel_;
  Lean kind_;
  Operands<T> operands_;
  LeanSchedule schedule_;
  bool is_dependent_;
};

/// Takes its width as a value, so that it is compiled once for all of them.
template <class T>
class CONVOY_LOCAL AnyLean : public Algorithm {
 public:
  AnyLean(LeanKernel kernel, int width, Lean kind, Pass pass)
      : kernel_(kernel), width_(width), kind_(kind), pass_(pass) {}

  [[nodiscard]] AlgorithmInfo info() const override {
    return algorithm_info<T, NoFunctor>(name_.c_str(), Role::tuned, pass_);
  }

  Result<Estimate> estimate(const Request& request) const override {
    const Problem& problem = request.problem;
    CONVOY_TRY(check(request));
    const OutputRoute output(problem, {kind_ == Lean::planes, false, 1, 1});
    if (!can_write(problem.y, output)) {
      return unsupported("it is for a piecewise-linear epilogue into aligned ", words().layout,
                         " of x's type, with no zero point in x");
    }
    if (!can_multiply_planes(problem)) return estimate_reading(request, InputReading::pixels, output);
    Result<Estimate> direct = estimate_reading(request, InputReading::planes, output);
    if (sizeof(T) > 1 || !direct.ok()) return direct;
    // Transposing bytes, or counting each image's pixels up to whole tiles, may cost more than the copy.
    Result<Estimate> copied = estimate_reading(request, InputReading::pixels, output);
    const Options& options = request.options;
    const bool copy_pays = copied.ok() && copied->seconds < direct->seconds &&
                           copied->memory().workspace(options.filter_is_prepared) <= options.workspace_limit;
    return copy_pays ? copied : direct;
  }

 private:
  struct Best {
    LeanSchedule schedule;
    double seconds;
  };

  static Status check(const Request& request) {
    const Problem& problem = request.problem;
    if (!request.device.has_wgmma) return unsupported("this GPU, as compiled for, has no warpgroup products");
    CONVOY_TRY(check_fits_family(problem));
    CONVOY_TRY((check_tensor_cores<T, false>(request)));
    const Geometry g = geometry_of(problem);
    if (problem.pass == Pass::backward_data && g.rows.stride * g.columns.stride > 1) {
      return unsupported("it takes no data gradient with a stride");
    }
    return check_mappable_windows(forward_form(problem));
  }

  [[nodiscard]] bool can_write(const TensorDesc& y, const OutputRoute& output) const {
    if (operand_type(y.type) != data_type_of<T> || (y.lanes > 1) != (kind_ == Lean::lanes)) return false;
    if (y.lanes == 1) return output.route == Route::tma;
    return output.route == Route::threads && output.unit_bytes == std::min(y.lanes, kFullAlignment) &&
           (y.shape.w() == 1 || y.strides.w() == y.lanes) && has_gapless_rows(y);
  }

  [[nodiscard]] bool can_multiply_planes(const Problem& problem) const {
    const TensorDesc& x = problem.x;
    const bool has_whole_rows = x.lanes == kProductBytes && x.shape.h() * x.shape.w() % kRowPixels == 0;
    return may_read_planes(kind_) && is_pointwise(forward_form(problem)) &&
           (kind_ == Lean::lanes ? has_whole_rows : x.lanes == 1) && has_mappable_planes(x);
  }

  Result<Estimate> estimate_reading(const Request& request, InputReading reading, const OutputRoute& output) const {
    const auto& [problem, device, options] = request;
    const Operands<T> operands(problem, device, reading, {kFullAlignment, sizeof(T) == 2});
    CONVOY_TRY(operands.check());
    InputForm form = InputForm::planes;
    if (reading == InputReading::pixels) {
      const bool is_matrix = is_pointwise(forward_form(problem)) && operands.x_pitch_bytes() != 0;
      form = is_matrix && kind_ != Lean::planes ? InputForm::matrix : InputForm::windows;
    }
    const std::optional<Best> best = best_cut(request, operands, form, output);
    if (!best) return unsupported("its tiles are too many, or too short to split");
    const LeanSchedule& s = best->schedule;
    return Estimate{operands.repack_seconds(device, pass_) + best->seconds,
                    2.0 * s.tiles * s.tile_channels * s.tile_pixels * s.steps * kStepBytes / sizeof(T),
                    make_kernel<LoadedLean<T>>(kernel_, kind_, operands, s, options), Unit::tensor_cores};
  }

  std::optional<Best> best_cut(const Request& request, const Operands<T>& operands, InputForm form,
                               const OutputRoute& output) const {
    const Geometry g = geometry_of(request.problem);
    std::optional<Best> best;
    for (const Arrangement arrangement :
         {Arrangement::same_pixels, Arrangement::same_channels, Arrangement::one_consumer}) {
      if (transposes_bytes(kind_, form, sizeof(T)) && arrangement == Arrangement::same_pixels) continue;
      for (const bool keeps_filter : {true, false}) {
        const LeanSchedule s(request, g, operands.channels(), form, operands.transposes_filter(), output,
                             {kind_, width_, arrangement, keeps_filter});
        if (!s.is_valid() || s.blocks > request.device.multiprocessors) continue;
        const double seconds = lean_seconds(request.problem, s, kind_, request.device);
        if (!best || seconds < best->seconds) best = {s, seconds};
      }
    }
    return best;
  }

  struct KindWords {
    const char *name, *layout;
  };

  [[nodiscard]] KindWords words() const {
    constexpr std::array<KindWords, 4> kWords{
        {{"", "NHWC"}, {"split_", "NHWC"}, {"planes_", "NCHW"}, {"lanes_", "VECT_C"}}};
    return kWords[static_cast<std::size_t>(kind_)];
  }

  LeanKernel kernel_;
  int width_;
  Lean kind_;
  Pass pass_;
  std::string name_ = text("gemm_wgmma_lean_", words().name, width_);
};

template <class T, int N, Lean Kind, Pass P>
struct CONVOY_LOCAL LeanHopper final : AnyLean<T> {
  LeanHopper() : AnyLean<T>(lean_kernel<T, N, Kind>, N, Kind, P) {}
};

}  // namespace convoy::detail::CONVOY_GPU::dense

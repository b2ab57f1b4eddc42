// The lean Hopper kernel's planner: its search, the tensor maps and the launch.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <string>

#include "convoy/gpu/common/operands/compensated_mma.cuh"
#include "convoy/gpu/dense/operands.cuh"
#include "convoy/gpu/dense/sm90/lean/cost_model.cuh"
#include "convoy/gpu/dense/sm90/lean/joined_pixels.cuh"
#include "convoy/gpu/dense/sm90/lean/kernel.cuh"

CONVOY_BEGIN_PER_FILE(gpu::dense)

inline bool lean_can_write(const Problem& problem, const OutputRoute& output, Lean kind) {
  const TensorDesc y = frames_as_rows(problem.y);
  if (operand_type(y.type) != operand_type(problem.x.type) || (y.lanes > 1) != (kind == Lean::lanes)) return false;
  if (kind == Lean::ragged) return output.route == Route::threads && RaggedPlanes::unit_bytes(y) > 0;
  if (y.lanes == 1) return output.route == Route::tma;
  return output.route == Route::threads && output.unit_bytes == std::min(y.lanes, kFullAlignment) &&
         (y.shape.w() == 1 || y.strides.w() == y.lanes) && has_gapless_rows(y);
}

inline bool lean_can_read_planes(const Problem& problem, Lean kind) {
  const TensorDesc& x = problem.x;
  if (!may_read_planes(kind) || x.shape.rank() != 2 || !is_pointwise(forward_form(problem))) return false;
  if (kind == Lean::ragged) return RaggedPlanes::can_load(x);
  const bool has_whole_rows = x.lanes == kMmaBytes && x.shape.h() * x.shape.w() % kRowPixels == 0;
  return (kind == Lean::lanes ? has_whole_rows : x.lanes == 1) && has_mappable_planes(x);
}

/// What one kernel was compiled for, and how the problem is put to it.
struct LeanVariant {
  Lean kind;
  int consumer_pixels, narrowest_width;
  PixelJoining joining = {};
};

template <class T>
struct LeanConfig {
  Operands<T> operands;
  LeanSchedule schedule;
  LeanVariant variant;

  [[nodiscard]] MemoryNeeds memory() const {
    return {operands.memory().packed_filter, operands.memory().scratch + schedule.statistics.bytes()};
  }

  [[nodiscard]] Accumulation accumulation(std::int64_t length) const {
    if (Traits<T>::kIsFp8) return {length, 0, schedule.k_blocks};
    return {length, std::int64_t{schedule.split_k_blocks} * kKBlockMmas, schedule.splits - 1};
  }
};

template <class T>
CONVOY_COLD void offer_lean_tiles(const Request& request, const Operands<T>& operands, const OutputRoute& output,
                                  const LeanVariant& variant, Search<LeanConfig<T>>& search) {
  const auto& [problem, device, options] = request;
  const Lean kind = variant.kind;
  const Geometry g = geometry_of(problem);
  const SpatialAxis depth = spatial_axis(problem, kDepth);
  const bool is_matrix = is_pointwise(forward_form(problem)) && depth.is_pointwise() && operands.x_pitch_bytes() != 0 &&
                         kind != Lean::planes;
  const InputForm from_pixels = is_matrix ? InputForm::matrix : InputForm::windows;
  const LeanInputs inputs{operands.reading() == InputReading::planes ? InputForm::planes : from_pixels,
                          operands.channels(),
                          operands.transposes_filter(),
                          operands.has_padded_filter(),
                          output.loaded_addend,
                          FrameIndex(window_axis(problem, kDepth)),
                          nominal_bytes(problem)};
  const double repacking = operands.repack_seconds(device, problem.pass);
  const auto offer = [&](const LeanTile& tile, const LeanSchedule& s) {
    const LeanConfig<T> config{operands, s, variant};
    const MemoryNeeds memory = variant.joining.around(config.memory());
    search.offer(config, {repacking + lean_seconds(request.problem, s, inputs, tile, request.device),
                          2.0 * s.tiles * s.tile_channels * s.tile_pixels * s.k_blocks * kKBlockBytes / sizeof(T),
                          config.accumulation(reduction_length(request.problem)), memory});
  };
  for (const Arrangement arrangement : kArrangements) {
    if (transposes_bytes(kind, inputs.form, sizeof(T)) && arrangement == Arrangement::same_pixels) continue;
    for (int resident = 1; resident <= most_resident_blocks(kind, variant.consumer_pixels); ++resident) {
      for (const bool keeps_filter : {true, false}) {
        LeanTile tile{kind, variant.consumer_pixels, variant.consumer_pixels, arrangement, keeps_filter, resident};
        LeanSchedule s = lean_schedule(request, g, depth, inputs, tile);
        if (s.blocks == 0) continue;
        tile.width = std::clamp(width_for_whole_waves(s, resident * device.multiprocessors), variant.narrowest_width,
                                tile.width);
        if (tile.width < s.width) s = lean_schedule(request, g, depth, inputs, tile);
        if (!is_valid(s, tile, device) || !has_few_shares(s, problem)) continue;
        offer(tile, s);
        s.is_paired = can_pair(s, tile, device);
        if (s.is_paired) offer(tile, s);
        const double in_flight = std::max(std::round(stages_to_cover_latency(inputs, s, tile, device)), 1.0);
        if (1 + in_flight >= s.stages || s.tiles <= s.blocks) continue;
        tile.most_stages = 1 + static_cast<int>(in_flight);
        s = lean_schedule(request, g, depth, inputs, tile);
        if (is_valid(s, tile, device)) offer(tile, s);
      }
    }
  }
}

/// It takes the variant as a value, so that it is compiled once for all of them.
template <class T>
CONVOY_COLD Status search_lean(const Request& request, const LeanVariant& variant, Search<LeanConfig<T>>& search) {
  const auto& [problem, device, options] = request;
  const Lean kind = variant.kind;
  CONVOY_TRY(check_has_wgmma(device));
  CONVOY_TRY(check_fits_slices(problem));
  CONVOY_TRY((check_tensor_cores<T, false>(request)));
  const Geometry g = geometry_of(problem);
  const SpatialAxis depth = spatial_axis(problem, kDepth);
  if (problem.pass == Pass::backward_data && std::max({depth.conv.stride, g.rows.stride, g.columns.stride}) > 1) {
    return unsupported("it takes no data gradient with a stride");
  }
  if (problem.epilogue.functor && has_frames(depth)) return unsupported("it cannot tell a functor the frame");
  CONVOY_TRY(check_mappable_windows(forward_form(problem), window_axis(problem, kDepth)));
  const OutputRoute output(with_frames_as_rows(problem), {kind == Lean::planes, false, 1, 1});
  if (!lean_can_write(problem, output, kind)) {
    constexpr std::array kLayouts{"aligned NHWC", "aligned NHWC", "aligned NCHW", "aligned VECT_C", "NCHW"};
    return unsupported("it is for ", kLayouts[static_cast<std::size_t>(kind)],
                       " of x's type, with at most one such addend in NHWC");
  }

  const OperandNeeds needs{kFullAlignment, Traits<T>::kIs16Bit};
  const bool reads_planes = lean_can_read_planes(problem, kind);
  for (const InputReading reading : {InputReading::planes, InputReading::pixels}) {
    // Transposing bytes, or having threads copy planes for every tile of channels, may cost more than a copy to NHWC.
    if (reading == InputReading::planes ? !reads_planes : reads_planes && sizeof(T) > 1 && kind != Lean::ragged)
      continue;
    const Operands<T> operands(problem, device, reading, needs);
    CONVOY_TRY(operands.check());
    offer_lean_tiles(request, operands, output, variant, search);
    if (!gains_by_padded_filter(request)) continue;
    offer_lean_tiles<T>(request, {problem, device, reading, needs.with_padded_filter()}, output, variant, search);
  }
  return {};
}

template <class T, class Functor>
class LeanPlan final : public DenseKernel<T> {
 public:
  using Function = void (*)(HeadStart, LeanSchedule, EpilogueArithmetic, LeanMaps, ZeroPointCorrection, RaggedOperands,
                            Functor);

  LeanPlan(Function kernel, const Request& request, const LeanConfig<T>& config)
      : DenseKernel<T>(request, config.operands),
        kernel_(kernel),
        kind_(config.variant.kind),
        schedule_(config.schedule),
        memory_(config.memory()) {
    schedule_.channel_period = config.variant.joining.outputs;
  }

  [[nodiscard]] MemoryNeeds memory() const override { return memory_; }

  Status load(const Device& device) const override {
    tensor_map_encoders();
    CONVOY_TRY(operands_.load(device));
    if (schedule_.statistics.shares > 0) CONVOY_TRY(moments_.load(device));
    return load_kernel(kernel_, device, lean_threads(kind_));
  }

  Status launch(const Call& call) const override {
    const Result<OperandAddresses> at = operands_.prepare(call);
    CONVOY_TRY(at.status());
    const Geometry window = forward_form(call.problem);
    const SpatialAxis depth = window_axis(call.problem, kDepth);
    const Problem flat = with_frames_as_rows(call.problem);
    LeanMaps maps{};
    CONVOY_TRY(map_operands(maps, flat, window, depth, *at));
    CONVOY_TRY(map_outputs(maps, {flat, call.args}));
    LeanSchedule s = schedule_;
    s.pixels = PixelIndex(with_frames_as_images(window, depth));
    s.statistics.data = static_cast<Deviations*>(at_byte(call.args.workspace, operands_.memory().scratch));
    const LaunchShape shape{dim3(static_cast<unsigned>(s.blocks)), lean_threads(kind_, s.form, s.consumers),
                            static_cast<std::size_t>(s.epilogue_start + s.consumers * s.epilogue_bytes),
                            s.is_paired ? 2 : s.splits, this->is_dependent()};
    const RaggedOperands ragged =
        kind_ == Lean::ragged ? RaggedOperands{{flat.x, call.args.x}, {flat.y, call.args.y}} : RaggedOperands{};
    CONVOY_TRY(launch_kernel(kernel_, shape, call.stream, this->head_start(call), s,
                             {flat, call.args, can_rectify(flat)}, maps, at->correction, ragged,
                             functor_of<Functor>(call.problem)));
    if (s.statistics.shares == 0) return {};
    return moments_.launch(s.statistics, {}, s.counted.plane, call.args.statistics, call.stream);
  }

 private:
  using DenseKernel<T>::operands_;
  static constexpr cuuint32_t kKBlockChannels = kKBlockBytes / sizeof(T);
  static constexpr bool kIsTf32 = Traits<T>::kIsFp32;

  [[nodiscard]] cuuint32_t box_pixels() const {
    return static_cast<cuuint32_t>(kind_ == Lean::planes ? kSubtilePixels : schedule_.width);
  }

  Status map_operands(LeanMaps& maps, const Problem& problem, const Geometry& window, const SpatialAxis& depth,
                      const OperandAddresses& at) const {
    const auto channels = static_cast<cuuint32_t>(schedule_.tile_channels);
    const std::array<cuuint32_t, 4> box{kKBlockChannels, 1, 1,
                                        schedule_.transposes_filter ? kKBlockChannels : channels};
    CONVOY_TRY(map_boxes<4>(maps.w, mapped_pixels(operands_.w_shape(), at.w, sizeof(T), kIsTf32), box));
    const Shape2d& x = operands_.x_shape();
    const cuuint32_t pixels = box_pixels() / (schedule_.is_paired ? 2 : 1);
    if (copies_planes(kind_, schedule_.form)) return {};
    if (schedule_.form == InputForm::planes && kind_ == Lean::lanes) return map_vect_c32(maps.x, problem.x, at.x.data);
    const auto map = [&](CUtensorMap& to, int mmas) {
      const auto row = static_cast<cuuint32_t>(mmas * Traits<T>::kMmaDepth);
      if (schedule_.form == InputForm::planes)
        return map_planes(to, problem.x, at.x.data, kSubtilePixels, mmas * Traits<T>::kMmaDepth, true);
      if (schedule_.form == InputForm::windows)
        return map_windows(to, mapped_pixels(x, at.x, sizeof(T), kIsTf32).in_rows_of(kKBlockBytes), window, row, pixels,
                           depth);
      return map_boxes<2>(
          to, mapped_matrix(x, at.x.data, sizeof(T), operands_.x_pitch_bytes(), kIsTf32).in_rows_of(kKBlockBytes),
          {row, pixels});
    };
    CONVOY_TRY(map(maps.x, kKBlockMmas));
    return schedule_.last_mmas < kKBlockMmas ? map(maps.short_x, schedule_.last_mmas) : Status{};
  }

  Status map_vect_c32(CUtensorMap& map, const TensorDesc& x, const void* data) const {
    const auto u = [](std::int64_t value) { return static_cast<cuuint64_t>(value); };
    const Addressing at = addressing_of(x);
    const MappedArray<4> rows{
        data,
        1,
        false,
        {kKBlockBytes, u(schedule_.counted.plane / kRowPixels), u(ceil_div(x.shape.c(), x.lanes)), u(x.shape.n())},
        {kKBlockBytes, mapped_stride(at.channel, 1), mapped_stride(at.outer, 1)}};
    return map_boxes<4>(map, rows,
                        {kKBlockBytes, static_cast<cuuint32_t>(schedule_.width / kRowPixels), kKBlockMmas, 1});
  }

  Status map_outputs(LeanMaps& maps, const Call& call) const {
    const auto map = [](CUtensorMap& to, const TensorDesc& t, const void* data, cuuint32_t pixels) {
      return map_boxes<2>(to, mapped_matrix(t.shape, data, sizeof(T), pixel_pitch(t) * std::int64_t{sizeof(T)}),
                          {box_channels(sizeof(T)), pixels});
    };
    const Arguments& args = call.args;
    if (!stores_by_tma(kind_)) return {};
    if (kind_ == Lean::planes)
      return map_planes(maps.y, call.problem.y, args.y, kSubtilePixels, kSubtileChannels, true);
    const auto parts = static_cast<cuuint32_t>(parts_of(kind_, schedule_.width, sizeof(T)));
    CONVOY_TRY(map(maps.y, call.problem.y, args.y, box_pixels() / parts));
    const int addend = schedule_.loaded_addend;
    return addend == kNoAddend
               ? Status{}
               : map(maps.addend, *addend_of(call.problem, addend), addend_data(args, addend), box_pixels());
  }

  Function kernel_;
  Lean kind_;
  LeanSchedule schedule_;
  MemoryNeeds memory_;
  MomentsReduction<> moments_;
};

template <class T, int N, Lean Kind, class Functor, Pass P>
struct LeanMethod : Method<T, Functor, P> {
  using Config = LeanConfig<T>;
  static constexpr Unit kUnit = Unit::tensor_cores;
  static constexpr Features kFeatures = Feature::input_zero_point |
                                        (may_have_depth(Kind, N) ? Feature::depth : Features{}) |
                                        (finds_statistics<T>(Kind, N) ? Feature::statistics : Features{});
  static constexpr bool kRoundsToTf32 = true;
  static constexpr bool kMayJoinPixels =
      Traits<T>::kIsInteger && Kind == Lean::pixels && P == Pass::forward && std::is_same_v<Functor, NoFunctor>;

  static std::string name() {
    constexpr std::array kKinds{"", "split_", "planes_", "lanes_", "ragged_"};
    return text("gemm_wgmma_lean_", kKinds[static_cast<std::size_t>(Kind)], N);
  }

  static Status search(const Request& request, Search<Config>& search) {
    LeanVariant variant{Kind, N, narrowest_width<T, Functor>(Kind, N)};
    Status status = search_lean<T>(request, variant, search);
    if constexpr (kMayJoinPixels) {
      variant.joining = PixelJoining::of(request.problem);
      if (variant.joining.pixels > 1 &&
          search_lean<T>({variant.joining.joined(request.problem), request.device, request.options}, variant, search)
              .ok())
        return {};
    }
    return status;
  }

  static std::shared_ptr<const Kernel> kernel(const Request& request, const Config& config) {
    auto lean = make_kernel<LeanPlan<T, Functor>>(lean_kernel<T, N, Kind, Functor>, request, config);
    if constexpr (kMayJoinPixels) {
      if (config.variant.joining.pixels > 1) return make_kernel<JoinedPixels<T>>(config.variant.joining, lean);
    }
    return lean;
  }
};

CONVOY_END_PER_FILE

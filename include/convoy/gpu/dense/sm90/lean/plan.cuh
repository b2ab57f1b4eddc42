// The lean Hopper kernel's planner: its tile configurations, their cost, the tensor maps and the launch.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <string>

#include "convoy/gpu/common/operands/compensated_mma.cuh"
#include "convoy/gpu/dense/operands.cuh"
#include "convoy/gpu/dense/sm90/lean/kernel.cuh"

namespace convoy::detail::CONVOY_GPU::dense {

struct LeanTile {
  Lean kind;
  int consumer_pixels;
  Arrangement arrangement;
  bool keeps_filter;
};

/// How the operands reach the kernel, whatever the tile.
struct LeanInputs {
  InputForm form;
  int channels;  ///< Those that are read at one tap.
  bool transposes_filter;
  int loaded_addend;
};

/// Gives the schedule as many stages as fit beside the epilogue's memory, and as it can use.
inline void lay_out_memory(LeanSchedule& s, Lean kind, int output_bytes, const Device& device) {
  const int part_pixels = s.consumer_pixels() / parts_of(kind, s.consumer_pixels(), output_bytes);
  s.buffer_bytes = part_pixels * kSubtileChannels * output_bytes;
  s.epilogue_bytes = s.buffer_bytes + (s.splits > 1 ? s.splits * kUnitPartialBytes : 0);
  s.pixel_stage_bytes = s.tile_pixels * kKBlockBytes;
  s.filter_stage_bytes = s.tile_channels * kKBlockBytes;
  const std::int64_t kept = s.keeps_filter ? std::int64_t{s.k_blocks} * s.filter_stage_bytes : 0;
  const int stage_bytes = s.pixel_stage_bytes + (s.keeps_filter ? 0 : s.filter_stage_bytes);
  const std::int64_t free = static_cast<std::int64_t>(device.shared_memory_per_block) - int{sizeof(LeanBarriers)} -
                            s.consumers * s.epilogue_bytes - kept;
  const std::int64_t needed = std::int64_t{s.split_k_blocks + s.addend_stages} * s.block_tiles();
  s.stages = static_cast<int>(
      std::min<std::int64_t>({std::max<std::int64_t>(free, 0) / stage_bytes, kMostLeanStages, needed}));
  if (s.stages == 0) return;
  s.filter_start = int{sizeof(LeanBarriers)} + s.stages * s.pixel_stage_bytes;
  s.epilogue_start = int{sizeof(LeanBarriers)} + s.stages * stage_bytes + static_cast<int>(kept);
}

inline LeanSchedule lean_schedule(const Request& request, const Geometry& g, const LeanInputs& inputs,
                                  const LeanTile& tile) {
  const auto& [problem, device, options] = request;
  const auto i = [](std::int64_t value) { return static_cast<int>(value); };
  const Shape2d& y = problem.y.shape;
  const bool is_reversed = problem.conv.flips_filter() != (problem.pass == Pass::backward_data);
  const auto taps = [&](std::int64_t count, const ConvAxis& axis) {
    return LeanTaps{is_reversed ? i(count - 1) : 0, is_reversed ? -1 : 1, i(axis.dilation)};
  };
  LeanSchedule s{};
  s.consumers = tile.arrangement == Arrangement::one_consumer ? 1 : kMostConsumers;
  s.has_same_pixels = tile.arrangement != Arrangement::same_channels;
  s.tile_channels = kSubtileChannels * (s.has_same_pixels ? s.consumers : 1);
  s.tile_pixels = tile.consumer_pixels * (s.has_same_pixels ? 1 : s.consumers);
  s.form = inputs.form;
  s.transposes_filter = inputs.transposes_filter;
  s.keeps_filter = tile.keeps_filter;
  s.x_is_unsigned = problem.x.type == DataType::uint8;
  s.loaded_addend = inputs.loaded_addend;
  s.addend_stages = s.loaded_addend == kNoAddend ? 0 : s.tile_channels / box_channels(size_of(problem.y.type));

  s.rows = taps(g.r, g.rows);
  s.columns = taps(g.s, g.columns);
  s.row_taps = Divisor(g.s);
  s.tap_k_blocks = Divisor(ceil_div(inputs.channels * size_of(problem.x.type), kKBlockBytes));
  s.k_blocks = i(g.r * g.s) * s.tap_k_blocks.value();
  s.splits = splits_of(tile.kind, tile.consumer_pixels);
  s.split_k_blocks = ceil_div(s.k_blocks, s.splits);

  // An MMA needs its rows evenly spaced, so a consumer's pixels of VECT_C32 must be one box.
  const int vect_c_run = s.form == InputForm::planes ? tile.consumer_pixels : 1;
  const int plane = i(y.h() * y.w());
  s.counted = {Divisor(round_up(plane, tile.kind == Lean::planes ? kSubtilePixels : vect_c_run)), plane, i(y.n())};
  s.channel_tiles = Divisor(ceil_div(y.c(), s.tile_channels));
  const std::int64_t pixels = y.n() * s.counted.counted_plane.value();
  s.tiles = pixels > (1 << 30)
                ? kMostTiles
                : i(std::min<std::int64_t>(s.channel_tiles.value() * ceil_div(pixels, s.tile_pixels), kMostTiles));
  s.blocks = s.splits > 1 ? s.tiles * s.splits : std::min(s.tiles, device.multiprocessors);
  lay_out_memory(s, tile.kind, size_of(problem.y.type), device);
  // A lead holds up the last tile, which only a block with several makes up for.
  if (s.consumers == kMostConsumers && s.tiles >= 3 * s.blocks) s.lead = std::min({2, s.split_k_blocks, s.stages - 1});
  return s;
}

inline bool is_valid(const LeanSchedule& s, const Device& device) {
  const bool may_keep_filter = s.tiles > s.blocks && s.blocks % s.channel_tiles.value() == 0;
  return s.stages >= std::max(std::min(3, s.split_k_blocks + s.addend_stages), s.addend_stages) &&
         s.tiles < kMostTiles && s.blocks <= device.multiprocessors && s.splits <= device.largest_cluster &&
         (s.splits - 1) * s.split_k_blocks < s.k_blocks && (!s.keeps_filter || may_keep_filter);
}

/// A k-block takes as long as the slowest of the tensor cores, the loads and the loop's own instructions. The constants
/// here and below are a multiprocessor's clocks, fitted on an H100 and an H200.
inline double k_block_clocks(const Problem& problem, const LeanSchedule& s, Lean kind, const Device& device) {
  constexpr double kMmaSlowdown = 1.225;
  constexpr double kPerTransposedPixel = 2.5;
  constexpr double kPerFilterRow = 1.5;
  constexpr double kPerMissingFilterRow = 5.2;  // Filling a row with zeros is slower than fetching it.
  constexpr double kPerUnevenRow = 1.3;
  constexpr double kPerPixel = 1.27;
  constexpr double kPerPixelReadAlone = 1.9;  // Blocks that read the same pixels share the trip to the L2 cache.
  constexpr double kUncontendedShare = 0.15;
  constexpr double kPerKBlock = 240;
  const double channel_tiles = s.channel_tiles.value();
  const double filter_rows = static_cast<double>(s.tile_channels) / (s.keeps_filter ? s.block_tiles() : 1);
  const double missing = 1 - static_cast<double>(problem.y.shape.c()) / (channel_tiles * s.tile_channels);
  const bool is_uneven = problem.x.shape.c() * size_of(problem.x.type) % kKBlockBytes != 0;
  const bool transposes = transposes_bytes(kind, s.form, size_of(problem.x.type));
  // Planes of bytes come in rows of half the length.
  const int pixel_rows = s.tile_pixels * (transposes ? kKBlockBytes / kSubtilePixels : 1);
  const double loads = filter_rows * (kPerFilterRow + kPerMissingFilterRow * missing) +
                       pixel_rows * (kPerPixel + kPerPixelReadAlone / channel_tiles) +
                       (is_uneven ? kPerUnevenRow * (filter_rows + s.tile_pixels) / s.tap_k_blocks.value() : 0);
  const double contention = kUncontendedShare + (1 - kUncontendedShare) * s.blocks / device.multiprocessors;
  const double per_pixel =
      kMmaSlowdown * pixel_mma_clocks(problem.x.type, device) * s.tile_channels / kSubtileChannels +
      (transposes ? kPerTransposedPixel : 0);
  return slowest_of(per_pixel * s.tile_pixels, loads * contention, kPerKBlock);
}

inline double lean_seconds(const Problem& problem, const LeanSchedule& s, Lean kind, const Device& device) {
  constexpr double kPerLaunch = -850;  // Beyond kLaunchSeconds, which has part of the first tile.
  constexpr double kPerFirstRow = 8.3;
  constexpr double kPerTile = 680;
  constexpr double kPerPixel = 0.3;
  constexpr double kPerPixelOfBytes = 1.7;
  constexpr double kPerSplitConsumer = 1800;
  constexpr double kShareOfBandwidth = 0.83;
  constexpr double kStarvedMmas = 0.85;
  constexpr double kStarvedMemory = 0.18;
  // Clusters leave some multiprocessors over in each part of the chip.
  const int waves = s.splits > 1 ? ceil_div(s.blocks, ceil_div(device.multiprocessors * 9, 11)) : s.block_tiles();
  const bool reuses_stages = s.stages < std::int64_t{s.split_k_blocks} * s.block_tiles();
  const double stages_ahead = std::max(s.stages - 1, 1);
  const double starvation = reuses_stages ? 1 / (stages_ahead * stages_ahead) : 0;
  const double per_pixel = size_of(problem.y.type) == 1 ? kPerPixelOfBytes : kPerPixel;
  const double tile = s.split_k_blocks * k_block_clocks(problem, s, kind, device) * (1 + kStarvedMmas * starvation) +
                      kPerTile + per_pixel * s.consumer_pixels() / s.splits;
  const double clocks = waves * tile + kPerFirstRow * (s.tile_channels + s.tile_pixels) +
                        (s.splits > 1 ? kPerSplitConsumer * s.consumers : 0);
  const double memory = memory_seconds(problem, device, kShareOfBandwidth) * (1 + kStarvedMemory * starvation);
  return kLaunchSeconds + kPerLaunch / device.clock_hz + slowest_of(clocks / device.clock_hz, memory);
}

inline bool lean_can_write(const Problem& problem, const OutputRoute& output, Lean kind) {
  const TensorDesc& y = problem.y;
  if (operand_type(y.type) != operand_type(problem.x.type) || (y.lanes > 1) != (kind == Lean::lanes)) return false;
  if (y.lanes == 1) return output.route == Route::tma;
  return output.route == Route::threads && output.unit_bytes == std::min(y.lanes, kFullAlignment) &&
         (y.shape.w() == 1 || y.strides.w() == y.lanes) && has_gapless_rows(y);
}

inline bool lean_can_read_planes(const Problem& problem, Lean kind) {
  const TensorDesc& x = problem.x;
  const bool has_whole_rows = x.lanes == kMmaBytes && x.shape.h() * x.shape.w() % kRowPixels == 0;
  return may_read_planes(kind) && is_pointwise(forward_form(problem)) &&
         (kind == Lean::lanes ? has_whole_rows : x.lanes == 1) && has_mappable_planes(x);
}

template <class T>
struct LeanConfig {
  Operands<T> operands;
  LeanSchedule schedule;
  Lean kind;
};

/// It takes the kind and the width as values, so that it is compiled once for all of them.
template <class T>
CONVOY_COLD Status search_lean(const Request& request, Lean kind, int consumer_pixels, Search<LeanConfig<T>>& search) {
  const auto& [problem, device, options] = request;
  CONVOY_TRY(check_has_wgmma(device));
  CONVOY_TRY(check_fits_slices(problem));
  CONVOY_TRY((check_tensor_cores<T, false>(request)));
  const Geometry g = geometry_of(problem);
  if (problem.pass == Pass::backward_data && (g.rows.stride > 1 || g.columns.stride > 1)) {
    return unsupported("it takes no data gradient with a stride");
  }
  const Geometry window = forward_form(problem);
  CONVOY_TRY(check_mappable_windows(window));
  const OutputRoute output(problem, {kind == Lean::planes, false, 1, 1});
  if (!lean_can_write(problem, output, kind)) {
    constexpr std::array kLayouts{"NHWC", "NHWC", "NCHW", "VECT_C"};
    return unsupported("it is for aligned ", kLayouts[static_cast<std::size_t>(kind)],
                       " of x's type, with at most one such addend in NHWC");
  }

  const bool reads_planes = lean_can_read_planes(problem, kind);
  for (const InputReading reading : {InputReading::planes, InputReading::pixels}) {
    // Transposing bytes, or counting each image's pixels up to whole tiles, may cost more than a copy to NHWC.
    if (reading == InputReading::planes ? !reads_planes : reads_planes && sizeof(T) > 1) continue;
    const Operands<T> operands(problem, device, reading, {kFullAlignment, Traits<T>::kIs16Bit});
    CONVOY_TRY(operands.check());
    const bool is_matrix = is_pointwise(window) && operands.x_pitch_bytes() != 0 && kind != Lean::planes;
    const InputForm from_pixels = is_matrix ? InputForm::matrix : InputForm::windows;
    const LeanInputs inputs{reading == InputReading::planes ? InputForm::planes : from_pixels, operands.channels(),
                            operands.transposes_filter(), output.loaded_addend};
    const double repacking = operands.repack_seconds(device, problem.pass);
    for (const Arrangement arrangement : kArrangements) {
      if (transposes_bytes(kind, inputs.form, sizeof(T)) && arrangement == Arrangement::same_pixels) continue;
      for (const bool keeps_filter : {true, false}) {
        const LeanSchedule s = lean_schedule(request, g, inputs, {kind, consumer_pixels, arrangement, keeps_filter});
        if (!is_valid(s, device)) continue;
        search.offer({operands, s, kind},
                     {repacking + lean_seconds(problem, s, kind, device),
                      2.0 * s.tiles * s.tile_channels * s.tile_pixels * s.k_blocks * kKBlockBytes / sizeof(T),
                      {reduction_length(problem), std::int64_t{s.split_k_blocks} * kKBlockMmas, s.splits - 1},
                      operands.memory()});
      }
    }
  }
  return {};
}

template <class T, class Functor>
class CONVOY_LOCAL LeanPlan final : public DenseKernel<T> {
 public:
  using Function = void (*)(HeadStart, LeanSchedule, PixelIndex, EpilogueArithmetic, LeanMaps, ZeroPointCorrection,
                            Functor);

  LeanPlan(Function kernel, const Request& request, const LeanConfig<T>& config)
      : DenseKernel<T>(request, config.operands), kernel_(kernel), kind_(config.kind), schedule_(config.schedule) {}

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
    const LeanSchedule& s = schedule_;
    const LaunchShape shape{dim3(static_cast<unsigned>(s.blocks)), s.consumers * kWarpgroupThreads + kWarpSize,
                            static_cast<std::size_t>(s.epilogue_start + s.consumers * s.epilogue_bytes), s.splits,
                            this->is_dependent()};
    return launch_kernel(kernel_, shape, call.stream, this->head_start(call), s, PixelIndex(window),
                         {call.problem, call.args, can_rectify(call.problem)}, maps, at->correction,
                         functor_of<Functor>(call.problem));
  }

 private:
  using DenseKernel<T>::operands_;
  static constexpr cuuint32_t kKBlockChannels = kKBlockBytes / sizeof(T);
  static constexpr bool kIsTf32 = Traits<T>::kIsFp32;

  [[nodiscard]] cuuint32_t box_pixels() const {
    return static_cast<cuuint32_t>(kind_ == Lean::planes ? kSubtilePixels : schedule_.consumer_pixels());
  }

  Status map_operands(LeanMaps& maps, const Problem& problem, const Geometry& window,
                      const OperandAddresses& at) const {
    const auto channels = static_cast<cuuint32_t>(schedule_.tile_channels);
    const std::array<cuuint32_t, 4> box{kKBlockChannels, 1, 1,
                                        schedule_.transposes_filter ? kKBlockChannels : channels};
    CONVOY_TRY(map_boxes<4>(maps.w, mapped_pixels(operands_.w_shape(), at.w, sizeof(T), kIsTf32), box));
    const Shape2d& x = operands_.x_shape();
    if (schedule_.form == InputForm::planes) {
      return kind_ == Lean::lanes ? map_vect_c32(maps.x, problem.x, at.x.data)
                                  : map_planes(maps.x, problem.x, at.x.data, kSubtilePixels, kKBlockChannels, true);
    }
    if (schedule_.form == InputForm::windows) {
      return map_windows(maps.x, mapped_pixels(x, at.x, sizeof(T), kIsTf32), window, kKBlockChannels, box_pixels());
    }
    return map_boxes<2>(maps.x, mapped_matrix(x, at.x.data, sizeof(T), operands_.x_pitch_bytes(), kIsTf32),
                        {kKBlockChannels, box_pixels()});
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
    return map_boxes<4>(
        map, rows, {kKBlockBytes, static_cast<cuuint32_t>(schedule_.consumer_pixels() / kRowPixels), kKBlockMmas, 1});
  }

  Status map_outputs(LeanMaps& maps, const Call& call) const {
    const auto map = [](CUtensorMap& to, const TensorDesc& t, const void* data, cuuint32_t pixels) {
      return map_boxes<2>(to, mapped_matrix(t.shape, data, sizeof(T), pixel_pitch(t) * std::int64_t{sizeof(T)}),
                          {box_channels(sizeof(T)), pixels});
    };
    const Arguments& args = call.args;
    if (kind_ == Lean::lanes) return {};
    if (kind_ == Lean::planes)
      return map_planes(maps.y, call.problem.y, args.y, kSubtilePixels, kSubtileChannels, true);
    const auto parts = static_cast<cuuint32_t>(parts_of(kind_, schedule_.consumer_pixels(), sizeof(T)));
    CONVOY_TRY(map(maps.y, call.problem.y, args.y, box_pixels() / parts));
    const int addend = schedule_.loaded_addend;
    return addend == kNoAddend
               ? Status{}
               : map(maps.addend, *addend_of(call.problem, addend), addend_data(args, addend), box_pixels());
  }

  Function kernel_;
  Lean kind_;
  LeanSchedule schedule_;
};

template <class T, int N, Lean Kind, class Functor, Pass P>
struct LeanMethod : Method<T, Functor, P> {
  using Config = LeanConfig<T>;
  static constexpr Unit kUnit = Unit::tensor_cores;
  static constexpr Features kFeatures = Feature::input_zero_point;
  static constexpr bool kRoundsToTf32 = true;

  static std::string name() {
    constexpr std::array kKinds{"", "split_", "planes_", "lanes_"};
    return text("gemm_wgmma_lean_", kKinds[static_cast<std::size_t>(Kind)], N);
  }

  static Status search(const Request& request, Search<Config>& search) {
    return search_lean<T>(request, Kind, N, search);
  }

  static std::shared_ptr<const Kernel> kernel(const Request& request, const Config& config) {
    return make_kernel<LeanPlan<T, Functor>>(lean_kernel<T, N, Kind, Functor>, request, config);
  }
};

}  // namespace convoy::detail::CONVOY_GPU::dense

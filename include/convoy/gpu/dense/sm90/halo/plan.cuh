// The halo kernel's planner: its tile configurations, their cost, the tensor maps and the launch.
#pragma once

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <string>

#include "convoy/gpu/common/operands/compensated_mma.cuh"
#include "convoy/gpu/dense/operands.cuh"
#include "convoy/gpu/dense/sm90/halo/kernel.cuh"

CONVOY_BEGIN_PER_FILE(gpu::dense)

/// One tile configuration for one problem.
template <class T>
class HaloConfig {
 public:
  /// What all configurations have in common.
  HaloConfig(const Problem& problem, const Operands<T>& read)
      : operands(read),
        window(forward_form(problem)),
        depth(window_axis(problem, kDepth)),
        s(problem),
        features_(features_of(problem)),
        stores_vectors_(PixelRoute(with_frames_as_rows(problem)).stores_vectors),
        taps_(problem.w.shape.t() * problem.w.shape.r() * problem.w.shape.s()) {
    const AnyShape& w = problem.w.shape;
    s.is_transposed = problem.pass == Pass::backward_data;
    s.frame_spread = s.is_transposed ? i(spatial_axis(problem, kDepth).conv.stride) : 1;
    s.output_frames = i(problem.y.shape.d());
    s.phases = Divisor(s.frame_taps.count().value() * s.row_taps.count().value() * s.column_taps.count().value());
    s.group_inputs = operands.channels();
    s.group_outputs = i(problem.y.shape.c() / window.groups);
    s.frame_rows = i(w.r());
    s.period = i(w.s());
    s.buffer_bytes = PixelRoute::buffer_bytes(problem);
    counted_ = window;
  }

  /// Lets the taps of a row that see the same pixels share their loads. False if there are no such taps.
  bool share_loads() {
    const ConvAxis& along = window.columns;
    s.shares_loads = true;
    s.period = i(along.stride / std::gcd(along.stride, along.dilation));
    s.shift_step = s.period * s.column_taps.offset_step / i(along.stride);
    halo_ = i(s.is_transposed ? window.s - 1 : (ceil_div(window.s, s.period) - 1) * s.shift_step);
    // What a tap reads past the end of a row is the next row's padding, so with zeros one side's is enough.
    const bool joins_padding = along.stride == 1 && !features_.has(Feature::padding_mode);
    const std::int64_t joined = std::clamp<std::int64_t>(std::min(along.pad_before, along.pad_after), 0, halo_);
    counted_.q = window.q + halo_ - (joins_padding ? joined : 0);
    counted_.s = 1;
    counted_.columns.pad_after = (counted_.q - 1) * along.stride + 1 - window.w - along.pad_before;
    return s.column_taps.most_taps().value() > s.period && has_mappable_windows(counted_, depth);
  }

  /// False if the tile does not fit the problem or the device.
  bool set_tile(int shape, int row_bytes, const Device& device) {
    const auto [channels, mma_tiles] = kHaloShapes[shape];
    s.shape = shape;
    s.tile_channels = channels;
    s.consumer_pixels = mma_tiles * kMmaRows;
    s.row_bytes = row_bytes;
    s.load_rows = s.consumer_pixels + halo_;
    s.k_blocks = Divisor(ceil_div(s.group_inputs * Traits<T>::kBytes, row_bytes));
    s.row_loads = Divisor(std::min(s.period, s.column_taps.most_taps().value()));
    s.k_block_mmas = row_bytes / kMmaBytes;
    s.last_mmas = tap_mmas() - (s.k_blocks.value() - 1) * s.k_block_mmas;
    s.group_tiles = Divisor(ceil_div(s.group_outputs, channels));
    s.channel_tiles = Divisor(window.groups * s.group_tiles.value());
    if (!count_tiles(device)) return false;
    return lay_out_memory(static_cast<int>(device.shared_memory_per_block));
  }

  [[nodiscard]] const Geometry& counted_window() const { return counted_; }
  [[nodiscard]] int filter_box_rows() const { return s.filter_stage_bytes / s.row_bytes; }
  [[nodiscard]] int blocks() const { return s.walkers * s.channel_tiles.value(); }
  [[nodiscard]] int shared_bytes() const { return s.buffer_start + kHaloConsumerWarps * s.buffer_bytes; }

  [[nodiscard]] StatisticsPartials statistics(void* workspace) const {
    const int shares =
        features_.has(Feature::statistics) ? std::min(s.walkers, s.image_tiles.value()) * kHaloConsumerWarps : 0;
    return {shares > 0 ? static_cast<Deviations*>(at_byte(workspace, operands.memory().scratch)) : nullptr, window.n,
            window.k, shares};
  }

  [[nodiscard]] MemoryNeeds memory() const {
    return {operands.memory().packed_filter, operands.memory().scratch + statistics(nullptr).bytes()};
  }

  [[nodiscard]] Cost cost(const Problem& problem, const Device& device) const {
    const double taps = static_cast<double>(taps_) / s.phases.value();
    const double tile_operations = 2.0 * kMostConsumers * s.consumer_pixels * s.tile_channels * Traits<T>::kMmaDepth;
    const std::int64_t most_taps = std::int64_t{s.frame_taps.most_taps().value()} * s.row_taps.most_taps().value() *
                                   s.column_taps.most_taps().value();
    return {operands.repack_seconds(device, problem.pass) + seconds(problem, device, taps),
            tile_operations * taps * tap_mmas() * s.tiles * s.channel_tiles.value(),
            {reduction_length(problem), Traits<T>::kIsFp8 ? 0 : most_taps * tap_mmas(),
             Traits<T>::kIsFp8 ? most_taps * s.k_blocks.value() : 0},
            memory()};
  }

  Operands<T> operands;
  Geometry window;
  SpatialAxis depth;
  HaloSchedule s;

 private:
  static int i(std::int64_t value) { return static_cast<int>(value); }

  [[nodiscard]] int tap_mmas() const { return ceil_div(s.group_inputs, Traits<T>::kMmaDepth); }
  [[nodiscard]] int taps_of_load() const { return ceil_div(s.column_taps.most_taps().value(), s.period); }
  [[nodiscard]] bool transforms() const {
    return features_.has(Feature::prologue) || features_.has(Feature::padding_mode);
  }

  bool count_tiles(const Device& device) {
    const int tile_pixels = kMostConsumers * s.consumer_pixels;
    const std::int64_t plane = depth.outputs * window.p * counted_.q;
    const bool keeps_to_images = transforms() || features_.has(Feature::statistics);
    const std::int64_t counted_plane = keeps_to_images ? round_up(plane, tile_pixels) : plane;
    const std::int64_t pixels = saturating_mul(window.n, counted_plane);
    if (pixels > (1 << 30) || ceil_div(pixels, tile_pixels) * s.phases.value() > kMostTiles) return false;
    s.pixels.columns = Divisor(counted_.q);
    s.counted = {Divisor(counted_plane), i(plane), i(window.n)};
    s.tiles = i(ceil_div(pixels, tile_pixels)) * s.phases.value();
    s.walkers = blocks_that_meet_every_phase(std::max(device.multiprocessors / s.channel_tiles.value(), 1), s.tiles,
                                             s.phases.value());
    s.image_tiles = Divisor(ceil_div(counted_plane, tile_pixels));
    return true;
  }

  bool lay_out_memory(int shared_bytes) {
    constexpr int kSwizzleBytes = 1024, kFewestStages = 2;
    const int whole_stage = s.tile_channels * s.row_bytes;
    s.pixel_stage_bytes = round_up(s.load_rows * s.row_bytes, kSwizzleBytes);
    // An MMA reads on past the rows of a narrow filter. What it finds there reaches only columns that are dropped.
    s.filter_stage_bytes = std::min(s.tile_channels, round_up(s.group_outputs, 8)) * s.row_bytes;
    const int overhang = whole_stage - s.filter_stage_bytes;
    const int free = shared_bytes - int{sizeof(HaloHeader)} - overhang - kHaloConsumerWarps * s.buffer_bytes;
    const int pixel_stages = kMostConsumers * s.pixel_stage_bytes;
    const std::int64_t all_stages = taps_ * s.k_blocks.value();
    if (s.tiles > s.walkers && !s.has_phases() && all_stages * s.filter_stage_bytes + 3 * pixel_stages <= free)
      s.kept_filter_bytes = i(all_stages * s.filter_stage_bytes);
    for (s.pixel_stages = kMostPixelStages;; --s.pixel_stages) {
      const int room = std::max(free - s.pixel_stages * pixel_stages, 0) / s.filter_stage_bytes;
      s.filter_stages = s.keeps_filter() ? i(all_stages) : std::min(room, kMostFilterStages);
      const int as_far_ahead = std::min((s.pixel_stages - 1) * taps_of_load() + 1, kMostFilterStages);
      if (room >= (s.keeps_filter() ? s.filter_stages : as_far_ahead) || s.pixel_stages == kFewestStages) break;
    }
    s.filter_start = int{sizeof(HaloHeader)} + s.pixel_stages * pixel_stages;
    s.buffer_start = s.filter_start + s.filter_stages * s.filter_stage_bytes + overhang;
    s.pixel_matrix = matrix_descriptor(s.row_bytes).moved(sizeof(HaloHeader) / 16);
    s.filter_matrix = matrix_descriptor(s.row_bytes).moved(s.filter_start / 16);
    s.row_step = s.row_bytes / 16;
    s.pixel_step = s.pixel_stage_bytes / 16;
    s.filter_step = s.filter_stage_bytes / 16;
    if (s.tiles > s.walkers) s.lead = s.keeps_filter() ? INT32_MAX : s.filter_stages / 2 / taps_of_load();
    return s.keeps_filter() || s.filter_stages > kFewestStages;
  }

  /// A tile takes as long as the slowest of the tensor cores, of shared memory, of the loads, and of a consumer's own
  /// path through its waits and its epilogue. `taps` is the mean over the phases.
  [[nodiscard]] double seconds(const Problem& problem, const Device& device, double taps) const {
    const auto& c = cost_constants.halo;
    const int mma_tiles = s.consumer_pixels / kMmaRows;
    const double loads = s.k_blocks.value() * taps / taps_of_load();
    const double own_mmas = taps * tap_mmas() * mma_tiles;
    const double mma =
        std::max(c.mma_slowdown * pixel_mma_clocks(problem.x.type, device) / kKBlockMmas * s.tile_channels,
                 c.per_operand_row * (kMmaRows + s.tile_channels));
    const double pixel_rows = kMostConsumers * loads * s.load_rows;
    const double filter_rows = s.keeps_filter() ? 0 : taps * s.k_blocks.value() * filter_box_rows();
    const double fullness = 1.0 * tap_mmas() / (s.k_blocks.value() * kKBlockMmas);
    const bool is_uneven = s.group_inputs * Traits<T>::kBytes % s.row_bytes != 0;
    const double copying =
        (pixel_rows + filter_rows) * (c.per_row + c.per_full_row * fullness + (is_uneven ? c.per_uneven_row : 0)) +
        pixel_rows * fullness * c.per_pixel_read_alone / s.channel_tiles.value();
    const double landing = (pixel_rows + filter_rows) * s.row_bytes * c.per_landed_byte;

    const double per_part =
        c.per_part + (Traits<T>::kBytes == 1 ? c.per_part_of_bytes : 0) +
        (has_smooth_activation(problem) ? c.per_activated_part : 0) + (stores_vectors_ ? 0 : scattered_part(problem)) +
        (features_.has(Feature::statistics) ? c.per_summed_part : 0) +
        (problem.epilogue.residual_before || problem.epilogue.residual_after ? c.per_added_part : 0);
    const double epilogue =
        c.per_tile + per_part * ceil_div(mma_tiles << tile_bits_of(s.tile_channels), kPartFragments);
    const double per_byte = features_.has(Feature::prologue) ? c.per_prologue_byte : c.per_padded_byte;
    const double rewriting = transforms() ? loads * s.load_rows * s.row_bytes * per_byte : 0;
    const double short_sums = Traits<T>::kIsFp8 ? mma_tiles * s.tile_channels * c.per_short_sum : 0;
    const double waits = taps * s.k_blocks.value();
    const double per_load = c.per_load + padding_turns() * c.per_padding_turn;
    const double path = own_mmas * mma + loads * per_load + waits * (c.per_tap + short_sums) + rewriting + epilogue;
    const double shared = kMostConsumers * own_mmas * mma + landing + c.epilogue_slowdown * epilogue + rewriting;
    const double tile = slowest_of(path, shared, copying, loads * c.per_issued_load);

    const int waves = ceil_div(blocks(), device.multiprocessors);
    const double imbalance = s.phases.value() > 1 ? 1 : 0;
    const double slowdown = problem.conv.group_count() > 1 ? c.grouped_slowdown : 1;
    const double clocks = slowdown * waves * ((ceil_div(s.tiles, s.walkers) + imbalance) * tile + c.per_launch);
    return (features_.has(Feature::statistics) ? 2 : 1) * kLaunchSeconds +
           slowest_of(clocks / device.clock_hz, memory_seconds(problem, device, c.share_of_bandwidth));
  }

  /// How often, for one load, a consumer waits for global memory to bring the pixels that padding repeats. A turn
  /// covers a pixel for each thread, and waits only if it reaches the end of a row.
  [[nodiscard]] double padding_turns() const {
    if (!features_.has(Feature::padding_mode)) return 0;
    return static_cast<double>(s.consumer_pixels) / std::max<std::int64_t>(kWarpgroupThreads, counted_.q);
  }

  /// Lanes that store single elements touch a few sectors if those lie in planes, and otherwise one each.
  [[nodiscard]] double scattered_part(const Problem& problem) const {
    const auto& c = cost_constants.halo;
    const auto apart =
        static_cast<double>(addressing_of(problem.y).column * s.pixels.column_spread * size_of(problem.y.type));
    return 2 * std::min(s.group_outputs, kFragmentChannels) *
           (c.per_scattered_store + c.per_stored_sector * std::min(apart, 32.0));
  }

  Features features_;
  bool stores_vectors_;
  std::int64_t taps_;
  Geometry counted_{};  ///< The window as TMA slides it.
  int halo_ = 0;
};

inline Status check_fits_halo(const Problem& problem) {
  CONVOY_TRY(PixelRoute::check(problem));
  const Features features = features_of(problem);
  const std::int64_t group_bytes = problem.x.shape.c() / problem.conv.group_count() * size_of(problem.x.type);
  if (features.has(Feature::prologue) &&
      group_bytes % (features.has(Feature::groups) ? kMmaBytes : kFullAlignment) != 0)
    return unsupported("it runs a prologue only on whole vectors of channels");
  std::int64_t phases = 1;
  for (const int along : {kDepth, kHeight, kWidth}) {
    const SpatialAxis axis = spatial_axis(problem, along);
    if (!PaddedAxis::can_follow(axis)) return unsupported("its padding goes round x more than once");
    if (problem.pass == Pass::backward_data) phases = saturating_mul(phases, axis.conv.stride);
  }
  if (phases > kMostTiles) return unsupported("it has too many phases");
  return check_mappable_windows(forward_form(problem), window_axis(problem, kDepth));
}

template <class T>
CONVOY_COLD void offer_halo_tiles(const Request& request, const HaloConfig<T>& base, Search<HaloConfig<T>>& search) {
  const int bytes = base.s.group_inputs * Traits<T>::kBytes, outputs = base.s.group_outputs;
  int widest = kKBlockBytes;
  while (widest / 2 >= std::max(bytes, kMmaBytes)) widest /= 2;
  // Rows of half the length fit some channel counts exactly, and give the longest tiles more stages.
  const bool halves_fit = bytes < 3 * kKBlockBytes && round_up(bytes, widest) - bytes >= widest / 2;
  for (int shape = 0; shape < kHaloShapeCount; ++shape) {
    const int channels = kHaloShapes[shape].channels;
    if (channels > round_up(outputs, kFragmentChannels) || (channels == kFragmentChannels && outputs > 5 * channels))
      continue;
    const bool may_halve = widest == kKBlockBytes && (halves_fit || kHaloShapes[shape].mma_tiles > 2);
    for (int row_bytes = widest; row_bytes >= (may_halve ? widest / 2 : widest); row_bytes /= 2) {
      HaloConfig<T> config = base;
      if (config.set_tile(shape, row_bytes, request.device))
        search.offer(config, config.cost(request.problem, request.device));
    }
  }
}

template <class T>
CONVOY_COLD Status search_halo(const Request& request, Search<HaloConfig<T>>& search) {
  const auto& [problem, device, options] = request;
  CONVOY_TRY(check_has_wgmma(device));
  CONVOY_TRY(check_fits_slices(problem));
  CONVOY_TRY(check_fits_halo(problem));
  const OperandNeeds needs{kMmaBytes};
  const Operands<T> operands(problem, device, InputReading::pixels,
                             gains_by_padded_filter(request, kMmaBytes) ? needs.with_padded_filter() : needs);
  CONVOY_TRY(operands.check());
  HaloConfig<T> config(problem, operands);
  offer_halo_tiles(request, config, search);
  if (config.share_loads()) offer_halo_tiles(request, config, search);
  return {};
}

template <class T, class Functor>
class HaloPlan final : public DenseKernel<T> {
 public:
  HaloPlan(const Request& request, const HaloConfig<T>& config)
      : DenseKernel<T>(request, config.operands), config_(config) {}

  [[nodiscard]] MemoryNeeds memory() const override { return config_.memory(); }

  Status load(const Device& device) const override {
    tensor_map_encoders();
    CONVOY_TRY(config_.operands.load(device));
    if (config_.statistics(nullptr).shares > 0) CONVOY_TRY(moments_.load(device));
    return load_kernel(kernel_, device, kHaloThreads);
  }

  Status launch(const Call& call) const override {
    const Result<OperandAddresses> at = config_.operands.prepare(call);
    CONVOY_TRY(at.status());
    const HaloSchedule& s = config_.s;
    const auto channels = static_cast<cuuint32_t>(s.row_bytes / Traits<T>::kBytes);
    HaloMaps maps{};
    CONVOY_TRY(map_windows(maps.x, mapped_pixels(config_.operands.x_shape(), at->x, sizeof(T)),
                           config_.counted_window(), channels, static_cast<cuuint32_t>(s.load_rows), config_.depth));
    CONVOY_TRY(map_boxes<4>(maps.w, mapped_pixels(config_.operands.w_shape(), at->w, sizeof(T)),
                            {channels, 1, 1, static_cast<cuuint32_t>(config_.filter_box_rows())}));
    const Problem flat = with_frames_as_rows(call.problem);
    const HaloOutput output{
        {flat, call.args, can_rectify(flat)}, PixelRoute(flat), config_.statistics(call.args.workspace)};
    const LaunchShape shape{dim3(static_cast<unsigned>(config_.blocks())), kHaloThreads,
                            static_cast<std::size_t>(config_.shared_bytes()), 1, this->is_dependent()};
    CONVOY_TRY(launch_kernel(kernel_, shape, call.stream, this->head_start(call), s, maps, output,
                             transform_of(call, at->x), functor_of<Functor>(flat)));
    if (output.statistics.shares == 0) return {};
    return moments_.launch(output.statistics, {}, flat.y.shape.h() * flat.y.shape.w(), call.args.statistics,
                           call.stream);
  }

 private:
  [[nodiscard]] HaloTransform transform_of(const Call& call, const PixelRows& x) const {
    const auto axis = [&](int along) {
      const SpatialAxis given = spatial_axis(call.problem, along);
      return PaddedAxis{static_cast<int>(given.inputs), given.resampling.padding_mode};
    };
    const Features features = features_of(call.problem);
    const bool is_padded = spatial_axis(call.problem, kDepth).is_padded() ||
                           spatial_axis(call.problem, kHeight).is_padded() ||
                           spatial_axis(call.problem, kWidth).is_padded();
    return {features.has(Feature::prologue),
            features.has(Feature::padding_mode),
            is_padded,
            {call.problem, call.args},
            x,
            axis(kDepth),
            axis(kHeight),
            axis(kWidth),
            static_cast<int>(config_.operands.x_shape().c())};
  }

  HaloConfig<T> config_;
  MomentsReduction<> moments_;
  void (*kernel_)(HeadStart, HaloSchedule, HaloMaps, HaloOutput, HaloTransform, Functor) = halo_kernel<T, Functor>;
};

template <class T, class Functor, Pass P>
struct HaloMethod : Method<T, Functor, P> {
  using Config = HaloConfig<T>;
  static constexpr Unit kUnit = Unit::tensor_cores;
  static constexpr Features kFeatures = Feature::groups | Feature::depth | Feature::padding_mode |
                                        (Traits<T>::kIs16Bit ? Feature::prologue | Feature::statistics : Features{});

  static std::string name() { return "gemm_wgmma_halo"; }

  static Status search(const Request& request, Search<Config>& search) { return search_halo<T>(request, search); }

  static std::shared_ptr<const Kernel> kernel(const Request& request, const Config& config) {
    return make_kernel<HaloPlan<T, Functor>>(request, config);
  }
};

CONVOY_END_PER_FILE

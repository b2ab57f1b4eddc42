// The general Hopper kernel's planner: its tile configurations, their cost, the tensor maps and the launch.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <string>

#include "convoy/gpu/dense/operands.cuh"
#include "convoy/gpu/dense/sm90/general/kernel.cuh"

CONVOY_BEGIN_PER_FILE(gpu::dense)

/// The k-blocks of a tile's whole reduction, as a mean over the phases.
inline double mean_k_blocks(const Problem& problem, const HopperSchedule& s) {
  if (!s.slices.has_phases()) return s.most_k_blocks;
  const double taps = static_cast<double>(problem.w.shape.r() * problem.w.shape.s()) / s.slices.phases();
  return taps * s.tap_pieces.value() / s.k_block_pieces + std::max(1 - taps, 0.0);
}

/// TMA's time for one piece.
inline double piece_clocks(const Problem& problem, const HopperSchedule& s, bool has_padded_filter) {
  const auto& c = cost_constants.hopper;
  const std::int64_t groups = problem.conv.group_count();
  const std::int64_t outputs = problem.y.shape.c() / groups;
  const std::int64_t tiles = ceil_div(outputs, s.tile_channels);
  const int filter_rows = s.keeps_filter ? 0 : s.tile_channels;
  const int pixels = s.form == InputForm::patches ? 0 : s.tile_pixels;
  const auto missing_rows =
      static_cast<double>(s.keeps_filter || has_padded_filter ? 0 : tiles * s.tile_channels - outputs);
  const bool is_uneven = problem.x.shape.c() / groups % s.piece_channels != 0;
  const double per_full_pixel = c.per_full_pixel + c.per_full_pixel_read_alone / static_cast<double>(tiles);
  return c.per_filter_row * filter_rows + c.per_missing_filter_row * missing_rows +
         pixels * (c.per_pixel + per_full_pixel * s.piece_bytes / kKBlockBytes) +
         (is_uneven ? c.per_uneven_row * ((has_padded_filter ? 0 : filter_rows) + pixels) : 0);
}

/// A k-block takes as long as the slowest of the tensor cores, shared memory, TMA and the loop's own instructions.
inline double k_block_clocks(const Problem& problem, const HopperSchedule& s, bool has_padded_filter,
                             const Device& device) {
  const auto& c = cost_constants.hopper;
  const int pixels = s.consumers * s.consumer_pixels;
  const double mma = pixels * pixel_mma_clocks(problem.x.type, device);
  const int copied_rows = (s.keeps_filter ? 0 : s.tile_channels) + (s.form == InputForm::patches ? 0 : s.tile_pixels);
  return slowest_of(
      s.feed == Feed::compensated ? std::max(c.compensated_slowdown * mma + c.per_compensated_k_block, 3 * mma)
                                  : c.mma_slowdown * mma,
      c.per_shared_row * (s.consumers * kSubtileChannels + pixels + copied_rows) +
          (s.feed != Feed::direct ? c.per_converted_pixel * s.tile_pixels : 0),
      piece_clocks(problem, s, has_padded_filter) * std::min(s.k_block_pieces, s.most_pieces), c.per_k_block);
}

inline double epilogue_clocks(const Problem& problem, const HopperSchedule& s) {
  const auto& c = cost_constants.hopper;
  const DataType output = problem.y.type;
  if (s.output.route == Route::subtiles) return c.per_tile + c.per_subtile_pixel * s.consumer_pixels / s.splits;
  const std::array by_size{c.per_pixel_of_bytes, c.per_pixel_of_halves, c.per_pixel_of_words};
  double per_pixel = by_size[static_cast<std::size_t>(size_of(output) / 2)] +
                     (has_smooth_activation(problem) ? c.per_activated_pixel : 0) +
                     (has_misaligned_outputs(problem) ? c.per_misaligned_store : 0);
  if (s.output.route == Route::threads) {
    per_pixel +=
        c.per_pixel_by_threads + s.output.moves * (s.output.locates_each_row ? c.per_located_move : c.per_move);
  }
  if (s.output.loaded_addend != kNoAddend && s.buffers == 1) per_pixel += c.per_awaited_addend_byte * size_of(output);
  return c.per_tile + per_pixel * s.consumer_pixels;
}

inline double hopper_seconds(const Problem& problem, const HopperSchedule& s, bool has_padded_filter,
                             const Device& device) {
  const auto& c = cost_constants.hopper;
  // Larger clusters leave some multiprocessors over in each part of the chip.
  const int at_once = s.splits > 2 ? ceil_div(device.multiprocessors * 10, 11) : device.multiprocessors;
  const double k_blocks = std::ceil(mean_k_blocks(problem, s) / s.splits);
  const bool reuses_stages =
      s.form != InputForm::patches && s.stages < k_blocks * ceil_div(s.tiles * s.splits, s.blocks);
  const double starvation = reuses_stages ? 1.0 / ((s.stages - 1) * (s.stages - 1)) : 0;
  const double tile =
      k_blocks * k_block_clocks(problem, s, has_padded_filter, device) * (1 + c.starved_mmas * starvation) +
      epilogue_clocks(problem, s);
  const double clocks =
      ceil_div(s.tiles * s.splits, at_once) * tile + c.per_first_row * (s.tile_channels + s.tile_pixels) +
      (s.splits > 1 ? c.per_split + c.per_split_pixel * s.splits * s.consumers * s.consumer_pixels : 0);
  const double memory = memory_seconds(problem, device, c.share_of_bandwidth);
  // A strip covers only part of each sector of a plane, and the threads that store it wait for the L2 cache to fill it.
  const bool splits_sectors = s.form == InputForm::patches && s.output.rows_are_channels;
  return kLaunchSeconds + c.per_launch / device.clock_hz +
         slowest_of(clocks / device.clock_hz, memory * (1 + c.starved_memory * starvation)) +
         (splits_sectors ? c.split_sectors * memory : 0) + phased_store_seconds(problem, device);
}

template <class T>
struct HopperConfig {
  Operands<T> operands;
  HopperSchedule schedule;
};

/// It takes the width and the feed as values, so that it is compiled once for all of them.
template <class T>
class HopperSearch {
 public:
  HopperSearch(const Request& request, int width, Feed feed, Search<HopperConfig<T>>& search)
      : request_(request), problem_(request.problem), width_(width), feed_(feed), search_(search) {}

  CONVOY_COLD Status run() const {
    const Device& device = request_.device;
    CONVOY_TRY(check_has_wgmma(device));
    CONVOY_TRY(check_fits_slices(problem_));
    const bool is_compensated = feed_ == Feed::compensated;
    CONVOY_TRY((is_compensated ? check_tensor_cores<T, true>(request_) : check_tensor_cores<T, false>(request_)));
    const Geometry window = forward_form(problem_);
    CONVOY_TRY(check_mappable_windows(window));
    const OperandNeeds needs{feed_ == Feed::direct ? kMmaBytes : kKBlockBytes, Traits<T>::kIs16Bit};
    if (can_read_planes(window)) {
      const InputForm form = feed_ == Feed::direct ? InputForm::planes : InputForm::word_planes;
      offer_tiles(window, {problem_, device, InputReading::planes, needs}, form);
      if (feed_ == Feed::transposed || window.p * window.q % kSubtilePixels == 0) return {};
    }
    if (feed_ == Feed::transposed) return unsupported("it is for aligned NCHW or VECT_C under a plain 1 x 1 filter");
    const Operands<T> operands(problem_, device, InputReading::pixels, needs);
    CONVOY_TRY(operands.check());
    const bool is_matrix = is_pointwise(window) && operands.x_pitch_bytes() != 0;
    offer_tiles(window, operands, is_matrix ? InputForm::matrix : InputForm::windows);
    if (gains_by_padded_filter(request_)) {
      offer_tiles(window, {problem_, device, InputReading::pixels, needs.with_padded_filter()},
                  is_matrix ? InputForm::matrix : InputForm::windows);
    }
    if (feed_ == Feed::direct && is_wide(width_) && suits_patches(operands.channels())) {
      offer_tiles(window, operands, InputForm::patches);
    }
    return {};
  }

 private:
  [[nodiscard]] bool can_read_planes(const Geometry& window) const {
    const bool suits_type =
        feed_ == Feed::transposed || (problem_.x.lanes == 1 && (Traits<T>::kIs16Bit || feed_ == Feed::compensated));
    return width_ % kSubtilePixels == 0 && suits_type && window.groups == 1 && is_pointwise(window) &&
           has_mappable_planes(problem_.x);
  }

  [[nodiscard]] bool suits_patches(int channels) const {
    constexpr int kMostHalo = 16;
    const Geometry g = geometry_of(problem_);
    const int bytes = channels * int{sizeof(T)};
    const int tap_mmas = bytes > 64 ? kKBlockMmas : ceil_div(bytes, kMmaBytes);
    return g.groups == 1 && g.rows.stride == 1 && g.columns.stride == 1 && bytes <= kKBlockBytes && g.r * g.s > 1 &&
           g.r * g.s * tap_mmas <= kMostPatchMmas && std::max(g.rows.window(g.r), g.columns.window(g.s)) <= kMostHalo;
  }

  CONVOY_COLD void offer_tiles(const Geometry& window, const Operands<T>& operands, InputForm form) const {
    const Device& device = request_.device;
    const HopperLayout layout(problem_, window, form, feed_, operands.channels(), operands.transposes_filter());
    for (const Arrangement arrangement : kArrangements) {
      if (arrangement == Arrangement::one_consumer && moves_registers(width_, feed_)) break;
      const HopperSchedule kept(problem_, layout, {width_, 1, arrangement, feed_, true}, device);
      if (kept.is_valid() && (kept.tiles > kept.blocks || form == InputForm::patches)) offer(operands, kept);
      for (int splits = 1; splits <= (width_ <= kMostSplitPixels ? std::min(kMostSplits, device.largest_cluster) : 1);
           splits *= 2) {
        const HopperSchedule schedule(problem_, layout, {width_, splits, arrangement, feed_, false}, device);
        if (!schedule.is_valid()) break;
        offer(operands, schedule);
        // Once the GPU is full, a split serves only to shorten a sum that has no second level.
        const bool is_too_long = !has_second_level(width_, feed_) && schedule.split_k_blocks > kRunKBlocks;
        if (schedule.blocks >= device.multiprocessors && !is_too_long) break;
      }
    }
  }

  CONVOY_COLD void offer(const Operands<T>& operands, const HopperSchedule& s) const {
    const bool is_compensated = feed_ == Feed::compensated;
    const double products = static_cast<double>(s.tiles) * s.tile_channels * s.tile_pixels *
                            mean_k_blocks(problem_, s) * kKBlockBytes / sizeof(T);
    const std::int64_t run = std::min(s.split_k_blocks, has_second_level(width_, feed_) ? kRunKBlocks : INT32_MAX);
    search_.offer({operands, s}, {operands.repack_seconds(request_.device, problem_.pass) +
                                      hopper_seconds(problem_, s, operands.has_padded_filter(), request_.device),
                                  2 * products * (is_compensated ? 3 : 1),
                                  {reduction_length(problem_), (is_compensated ? 3 : run) * kKBlockMmas,
                                   (is_compensated ? run : 0) + s.splits + kClosingSums},
                                  operands.memory()});
  }

  const Request& request_;
  const Problem& problem_;
  int width_;
  Feed feed_;
  Search<HopperConfig<T>>& search_;
};

class HopperMapper {
 public:
  HopperMapper(const Problem& problem, const HopperSchedule& schedule)
      : problem_(problem), s_(schedule), size_(size_of(problem.x.type)), piece_(u32(schedule.piece_channels)) {}

  Status map_filter(CUtensorMap& map, const Shape2d& shape, const PixelRows& rows) const {
    if (s_.transposes_filter) return map_boxes<4>(map, pixels(shape, rows), {kSubtileChannels, 1, 1, piece_});
    return map_boxes<4>(map, pixels(shape, rows), {piece_, 1, 1, u32(s_.tile_channels)});
  }

  Status map_input(CUtensorMap& map, const Shape2d& shape, const PixelRows& rows, std::int64_t pitch_bytes) const {
    if (s_.form == InputForm::windows) {
      return map_windows(map, pixels(shape, rows), forward_form(problem_), piece_, u32(s_.consumer_pixels));
    }
    if (s_.form == InputForm::patches) {
      return map_boxes<4>(map, pixels(shape, rows),
                          {piece_, u32(s_.patch_columns), u32(s_.patch_pixels() / s_.patch_columns), 1});
    }
    if (s_.form == InputForm::matrix) {
      return map_boxes<2>(map, mapped_matrix(shape, rows.data, size_, pitch_bytes, rounds()),
                          {piece_, u32(s_.consumer_pixels)});
    }
    const bool is_words = s_.form == InputForm::word_planes;
    return map_planes(map, problem_.x, rows.data, is_words ? kBlockPixels : kSubtilePixels, s_.piece_channels,
                      !is_words);
  }

  Status map_outputs(HopperMaps& maps, const Arguments& args) const {
    if (s_.output.boxes == Boxes::phases) return map_phases(maps, args.y);
    CONVOY_TRY(map_output(maps.y[0], problem_.y, args.y));
    const int addend = s_.output.loaded_addend;
    if (addend == kNoAddend) return {};
    return map_output(maps.y[kAddendMap], *addend_of(problem_, addend), addend_data(args, addend));
  }

 private:
  static cuuint64_t u(std::int64_t value) { return static_cast<cuuint64_t>(value); }
  static cuuint32_t u32(int value) { return static_cast<cuuint32_t>(value); }

  /// Every `row_step`-th row and `column_step`-th column of NHWC.
  static MappedArray<4> images(const TensorDesc& y, const void* data, std::int64_t row_step, std::int64_t column_step) {
    const int size = size_of(y.type);
    const Addressing at = addressing_of(y);
    return {data,
            size,
            false,
            {u(y.shape.c()), u(y.shape.w() / column_step), u(y.shape.h() / row_step), u(y.shape.n())},
            {mapped_stride(at.column * column_step, size), mapped_stride(at.row * row_step, size),
             mapped_stride(at.outer, size)}};
  }

  Status map_output(CUtensorMap& map, const TensorDesc& y, const void* data) const {
    const int row = s_.output.box_row;
    if (s_.output.boxes == Boxes::planes) return map_planes(map, y, data, row, kSubtileChannels, y.lanes <= 4);
    if (s_.output.boxes == Boxes::strips) {
      return map_boxes<4>(map, images(y, data, 1, 1),
                          {u32(row), kStripColumns, u32(s_.consumer_pixels / kStripColumns), 1});
    }
    const int size = size_of(y.type);
    return map_boxes<2>(map, mapped_matrix(y.shape, data, size, pixel_pitch(y) * size),
                        {u32(row), u32(s_.consumer_pixels)});
  }

  Status map_phases(HopperMaps& maps, const void* data) const {
    const TensorDesc& y = problem_.y;
    const int rows = s_.slices.rows.count().value();
    const int columns = s_.slices.columns.count().value();
    Geometry pointwise{};
    pointwise.r = pointwise.s = 1;
    for (int phase = 0; phase < rows * columns; ++phase) {
      const std::int64_t first = addressing_of(y).offset({0, 0, phase / columns, phase % columns});
      CONVOY_TRY(map_windows(maps.y[phase],
                             images(y, static_cast<const char*>(data) + first * size_of(y.type), rows, columns),
                             pointwise, u32(s_.output.box_row), u32(s_.consumer_pixels)));
    }
    return {};
  }

  [[nodiscard]] bool rounds() const { return s_.feed != Feed::compensated; }

  [[nodiscard]] MappedArray<4> pixels(const Shape2d& shape, const PixelRows& rows) const {
    return mapped_pixels(shape, rows, size_, rounds());
  }

  const Problem& problem_;
  const HopperSchedule& s_;
  int size_;
  cuuint32_t piece_;
};

template <class T, class Functor>
class HopperPlan final : public DenseKernel<T> {
 public:
  using Function = void (*)(HeadStart, HopperSchedule, HopperEpilogue, HopperMaps, Functor);

  HopperPlan(Function kernel, const Request& request, const HopperConfig<T>& config)
      : DenseKernel<T>(request, config.operands), kernel_(kernel), schedule_(config.schedule) {}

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
    if (schedule_.output.route == Route::tma) CONVOY_TRY(mapper.map_outputs(maps, args));
    HopperEpilogue epilogue(problem, args, at->correction, ItemChannels::any,
                            schedule_.output.route != Route::subtiles && can_rectify(problem));
    if (schedule_.form == InputForm::patches) epilogue.count_in_strips(schedule_.consumer_pixels / kStripColumns);
    return launch_kernel(kernel_, schedule_.launch_shape(this->is_dependent()), call.stream, this->head_start(call),
                         schedule_, epilogue, maps, functor_of<Functor>(problem));
  }

 private:
  using DenseKernel<T>::operands_;
  Function kernel_;
  HopperSchedule schedule_;
};

template <class T, int N, Feed F, class Functor, Pass P>
struct HopperMethod : Method<T, Functor, P> {
  using Config = HopperConfig<T>;
  static constexpr Unit kUnit = Unit::tensor_cores;
  static constexpr Features kFeatures = Feature::groups | Feature::input_zero_point;
  static constexpr bool kRoundsToTf32 = F != Feed::compensated;

  static std::string name() {
    constexpr std::array kFeeds{"", "lanes_", "3xtf32_"};
    return text("gemm_wgmma_", kFeeds[static_cast<std::size_t>(F)], N);
  }

  static Status search(const Request& request, Search<Config>& search) {
    return HopperSearch<T>(request, N, F, search).run();
  }

  static std::shared_ptr<const Kernel> kernel(const Request& request, const Config& config) {
    return make_kernel<HopperPlan<T, Functor>>(hopper_kernel<T, N, F, Functor>, request, config);
  }
};

CONVOY_END_PER_FILE

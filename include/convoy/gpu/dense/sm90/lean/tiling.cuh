// How a problem and a tile configuration become the lean kernel's schedule, and which of those are valid.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "convoy/gpu/common/epilogue/output_route.cuh"
#include "convoy/gpu/dense/sm90/lean/schedule.cuh"

CONVOY_BEGIN_PER_FILE(gpu::dense)

struct LeanTile {
  Lean kind;
  int consumer_pixels;  ///< The kernel's, of which a consumer multiplies `width`.
  int width;
  Arrangement arrangement;
  bool keeps_filter;
  int resident;  ///< The blocks on a multiprocessor.
  int most_stages = kMostLeanStages;
};

/// How the operands reach the kernel, whatever the tile.
struct LeanInputs {
  InputForm form;
  int channels;  ///< Those that are read at one tap.
  bool transposes_filter, has_padded_filter;
  int loaded_addend;
  FrameIndex frames;
  double nominal_bytes;  ///< Of the whole problem.
};

/// Gives the schedule as many stages as fit beside the epilogue's memory, and as it can use.
inline void lay_out_memory(LeanSchedule& s, const LeanTile& tile, int output_bytes, std::int64_t shared_bytes) {
  const int part_pixels = tile.consumer_pixels / parts_of(tile.kind, tile.consumer_pixels, output_bytes);
  s.buffer_bytes = part_pixels * kSubtileChannels * output_bytes;
  s.epilogue_bytes = s.buffer_bytes + (s.splits > 1 ? s.splits * kUnitPartialBytes : 0);
  s.pixel_stage_bytes = s.tile_pixels * kKBlockBytes;
  s.filter_stage_bytes = s.tile_channels * kKBlockBytes;
  const std::int64_t kept = s.keeps_filter ? std::int64_t{s.k_blocks} * s.filter_stage_bytes : 0;
  const int stage_bytes = s.pixel_stage_bytes + (s.keeps_filter ? 0 : s.filter_stage_bytes);
  const std::int64_t free = shared_bytes - int{sizeof(LeanBarriers)} - s.consumers * s.epilogue_bytes - kept;
  const std::int64_t needed = std::int64_t{s.split_k_blocks + s.addend_stages} * s.block_tiles();
  s.stages = static_cast<int>(
      std::min<std::int64_t>({std::max<std::int64_t>(free, 0) / stage_bytes, tile.most_stages, needed}));
  if (s.stages == 0) return;
  s.filter_start = int{sizeof(LeanBarriers)} + s.stages * s.pixel_stage_bytes;
  s.epilogue_start = int{sizeof(LeanBarriers)} + s.stages * stage_bytes + static_cast<int>(kept);
}

inline LeanSchedule lean_schedule(const Request& request, const Geometry& g, const SpatialAxis& depth,
                                  const LeanInputs& inputs, const LeanTile& tile) {
  const auto& [problem, device, options] = request;
  const auto i = [](std::int64_t value) { return static_cast<int>(value); };
  const AnyShape& y = problem.y.shape;
  const bool is_reversed = problem.conv.flips_filter() != (problem.pass == Pass::backward_data);
  const auto taps = [&](std::int64_t count, const ConvAxis& axis) {
    return LeanTaps{is_reversed ? i(count - 1) : 0, is_reversed ? -1 : 1, i(axis.dilation)};
  };
  LeanSchedule s{};
  s.consumers = tile.arrangement == Arrangement::one_consumer ? 1 : kMostConsumers;
  s.has_same_pixels = tile.arrangement != Arrangement::same_channels;
  s.tile_channels = kSubtileChannels * (s.has_same_pixels ? s.consumers : 1);
  s.width = tile.width;
  s.tile_pixels = tile.width * (s.has_same_pixels ? 1 : s.consumers);
  s.form = inputs.form;
  s.transposes_filter = inputs.transposes_filter;
  s.keeps_filter = tile.keeps_filter;
  s.x_is_unsigned = problem.x.type == DataType::uint8;
  s.loaded_addend = inputs.loaded_addend;
  s.addend_stages = s.loaded_addend == kNoAddend ? 0 : s.tile_channels / box_channels(size_of(problem.y.type));

  s.rows = taps(depth.taps * g.r, g.rows);
  s.frames = inputs.frames;
  s.frame_taps = Divisor(g.r);
  s.depth_dilation = i(depth.conv.dilation);
  s.columns = taps(g.s, g.columns);
  s.row_taps = Divisor(g.s);
  s.tap_k_blocks = Divisor(ceil_div(inputs.channels * size_of(problem.x.type), kKBlockBytes));
  s.k_blocks = i(depth.taps * g.r * g.s) * s.tap_k_blocks.value();
  const int tap_mmas = ceil_div(inputs.channels * size_of(problem.x.type), kMmaBytes);
  const bool loads_whole_planes =
      copies_planes(tile.kind, s.form) || transposes_bytes(tile.kind, s.form, size_of(problem.x.type));
  s.last_mmas = loads_whole_planes || !has_short_k_blocks(tile.kind, tile.consumer_pixels)
                    ? kKBlockMmas
                    : (tap_mmas - 1) % kKBlockMmas + 1;
  s.splits = splits_of(tile.kind, tile.consumer_pixels);
  s.split_k_blocks = ceil_div(s.k_blocks, s.splits);

  // An MMA needs its rows evenly spaced, so a consumer's pixels of VECT_C32 must be one box.
  const int vect_c_run = tile.kind == Lean::lanes && s.form == InputForm::planes ? tile.consumer_pixels : 1;
  const int plane = i(y.d() * y.h() * y.w());
  s.counted = {Divisor(round_up(plane, tile.kind == Lean::planes ? kSubtilePixels : vect_c_run)), plane, i(y.n())};
  s.channel_tiles = Divisor(ceil_div(y.c(), s.tile_channels));
  const std::int64_t pixels = y.n() * s.counted.counted_plane.value();
  s.tiles = pixels > (1 << 30)
                ? kMostTiles
                : i(std::min<std::int64_t>(s.channel_tiles.value() * ceil_div(pixels, s.tile_pixels), kMostTiles));
  // A block keeps its filter, or its sums for the statistics, only if all its tiles have the same channels.
  const bool keeps_channels = s.keeps_filter || problem.epilogue.statistics;
  const int slots = tile.resident * device.multiprocessors;
  s.blocks = s.splits > 1 ? s.tiles * s.splits
                          : std::min(s.tiles, slots - (keeps_channels ? slots % s.channel_tiles.value() : 0));
  if (s.blocks == 0) return s;
  if (problem.epilogue.statistics) {
    s.run_step = s.blocks / s.channel_tiles.value() * (s.tile_pixels / s.width);
    s.statistics = {nullptr, y.n(), y.c(), std::min(s.run_step, ceil_div(plane - 1, s.width) + 1) * kWarpgroupWarps};
  }
  const auto whole = static_cast<std::int64_t>(device.shared_memory_per_multiprocessor);
  const std::int64_t reserved = whole - static_cast<std::int64_t>(device.shared_memory_per_block);
  // Copies of under 16 bytes pass through the L1 cache, so it limits how many are in flight.
  const std::int64_t left_to_l1 = copies_planes(tile.kind, s.form) ? 32 << 10 : 0;
  lay_out_memory(s, tile, size_of(problem.y.type), whole / tile.resident - reserved - left_to_l1);
  // A lead holds up the last tile, which only a block with several makes up for.
  if (s.consumers == kMostConsumers && s.tiles >= 3 * s.blocks) s.lead = std::min({2, s.split_k_blocks, s.stages - 1});
  return s;
}

inline bool is_valid(const LeanSchedule& s, const LeanTile& tile, const Device& device) {
  const bool fills_its_slots =
      s.blocks > (tile.resident - 1) * device.multiprocessors && s.blocks <= tile.resident * device.multiprocessors;
  return s.stages >= std::max(std::min(3, s.split_k_blocks + s.addend_stages), s.addend_stages) &&
         s.tiles < kMostTiles && fills_its_slots && s.splits <= device.largest_cluster &&
         (s.splits - 1) * s.split_k_blocks < s.k_blocks && (!s.keeps_filter || s.tiles > s.blocks);
}

/// With small images, the statistics' shares would cost more than a pass over y.
inline bool has_few_shares(const LeanSchedule& s, const Problem& problem) {
  constexpr std::size_t kNegligibleBytes = 1 << 21;
  return s.statistics.bytes() <= kNegligibleBytes + problem.y.span_bytes() / 4;
}

inline bool can_pair(const LeanSchedule& s, const LeanTile& tile, const Device& device) {
  return may_pair(tile.kind, tile.consumer_pixels) && tile.arrangement == Arrangement::same_pixels &&
         tile.resident == 1 && device.largest_cluster >= 2 && !s.frames.has_depth() &&
         (s.channel_tiles.value() | s.blocks) % 2 == 0;
}

/// The least width at which a block has no more tiles than in `s`.
inline int width_for_whole_waves(const LeanSchedule& s, int slots) {
  const std::int64_t pixels = std::int64_t{s.counted.images} * s.counted.counted_plane.value();
  const std::int64_t pixel_tiles = std::max<std::int64_t>(
      std::int64_t{s.block_tiles()} * (s.tiles > s.blocks ? s.blocks : slots) / s.channel_tiles.value(), 1);
  return static_cast<int>(round_up(ceil_div(pixels, pixel_tiles * (s.tile_pixels / s.width)), kWidthStep));
}

CONVOY_END_PER_FILE

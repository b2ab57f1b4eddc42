// What all the kernels of crop-mirror-normalize are told about a launch.
#pragma once

#include <algorithm>
#include <cstdint>

#include "convoy/core/crop.hpp"
#include "convoy/gpu/common/indexing/divisor.cuh"
#include "convoy/gpu/common/operands/rows.cuh"

CONVOY_BEGIN_PER_FILE(gpu::preprocess)

inline constexpr int kThreads = 128;

/// The sizes of the tiled kernel.
struct Tuning {
  static constexpr int kBufferBytes = 36864;  ///< All buffers share it, and with the margins stay under 48 KB.
  static constexpr int kStages = 2;           ///< The pipeline's input buffers. The output has two of its own.
  static constexpr int kBlockTiles = 16;      ///< A block describes at most this many tiles at once.
  static constexpr int kResidentBlocks = 5;
  static constexpr int kLeastTilePixels = 256;
  static constexpr int kStagedPixelBytes = 32;  ///< A wider pixel is read in place.
  static constexpr int kHeaderBytes = 3456;     ///< Shared memory starts with the tiles' descriptions.
  static constexpr int kRowMarginBytes = 512;   ///< An input buffer also holds chunks that its rows only touch.
};

/// A Divisor that is cheap to make in a kernel too. The dividend times the divisor must stay below 2^31.
class SmallDivisor {
 public:
  SmallDivisor() = default;
  CONVOY_HOST_DEVICE explicit SmallDivisor(int divisor)
      : divisor_(divisor), multiplier_(0x80000000U / static_cast<std::uint32_t>(divisor) + 1) {}

  [[nodiscard]] CONVOY_HOST_DEVICE int value() const { return divisor_; }

  [[nodiscard]] CONVOY_DEVICE Quotient divide(int dividend) const {
    const auto quotient = static_cast<int>(__umulhi(2 * static_cast<std::uint32_t>(dividend), multiplier_));
    return {quotient, dividend - quotient * divisor_};
  }

 private:
  int divisor_ = 1;
  std::uint32_t multiplier_ = 0;
};

/// How a tile's part of the output lies in memory.
enum class Form : std::uint8_t {
  planar,       ///< Each channel is one run of bytes.
  interleaved,  ///< All channels make one run.
  scattered,    ///< Anything else is written element by element, without shared memory.
};

struct Constants {
  static constexpr int kChannels = 32;  ///< The most that one launch writes.

  ChannelRule rules[kChannels];
  OutputAccessor y;
  std::int64_t first_channel, stored_channels;
  int channels;        ///< This launch writes so many, from first_channel on.
  int taken_channels;  ///< So many of them come from the image; the others pad the output.
  int image_channels, sample_bytes, pixel_bytes, element_bytes;
  int tile_pixels;
  int input_bytes, output_bytes;  ///< The tiled kernel has buffers of these sizes.
  int plane_bytes;                ///< The planes of an output buffer lie this far apart.
  PixelType pixel_type;
  OutOfBounds policy;
  Form form;
  bool rows_join;  ///< The output has no gap between rows.

  Constants(const Preprocessing& job, std::int64_t first, int multiprocessors)
      : rules{},
        y(job.output()),
        first_channel(first),
        stored_channels(job.stored_channels()),
        channels(clamp_to(stored_channels - first, 1, kChannels)),
        taken_channels(clamp_to(detail::taken_channels(job.how, job.batch.channels) - first, 0, channels)),
        image_channels(job.batch.channels),
        sample_bytes(size_of(job.batch.type)),
        pixel_bytes(image_channels * sample_bytes),
        element_bytes(size_of(y.type)),
        pixel_type(job.batch.type),
        policy(job.how.out_of_bounds),
        form(form_of(job)),
        rows_join(job.is_ragged || job.y.shape.h() == 1 ||
                  y.addressing.row == job.y.shape.w() * (form == Form::planar ? 1 : stored_channels)) {
    for (int c = 0; c < channels; ++c) rules[c] = job.rule(first + c);
    const bool staged = form != Form::scattered;
    const int most =
        Tuning::kBufferBytes / ((staged ? Tuning::kStages * pixel_bytes : 0) + 2 * channels * element_bytes);
    const std::int64_t for_four_waves = job.y.shape.elements() / job.y.shape.c() / (4 * multiprocessors);
    tile_pixels = std::min(most, clamp_to(for_four_waves, Tuning::kLeastTilePixels, INT32_MAX));
    input_bytes = staged ? round_up(tile_pixels * pixel_bytes, kChunkBytes) + Tuning::kRowMarginBytes : 0;
    plane_bytes = round_up(tile_pixels * element_bytes, kChunkBytes) + 2 * kChunkBytes;
    output_bytes = staged ? channels * plane_bytes : 0;
  }

  /// Where the output of a dense launch's image `n` lies.
  [[nodiscard]] CONVOY_DEVICE OutputAccessor output_of(std::int64_t n) const {
    OutputAccessor output = y;
    output.data = static_cast<char*>(y.data) + n * y.addressing.outer * element_bytes;
    return output;
  }

  [[nodiscard]] std::size_t shared_bytes() const {
    return Tuning::kHeaderBytes + Tuning::kStages * input_bytes + 2 * output_bytes;
  }

 private:
  [[nodiscard]] Form form_of(const Preprocessing& job) const {
    if (channels < stored_channels || pixel_bytes > Tuning::kStagedPixelBytes) return Form::scattered;
    const TensorDesc& to = job.y;
    const auto columns_lie = [&](std::int64_t apart) { return to.shape.w() == 1 || to.strides.w() == apart; };
    const bool channels_join = to.lanes > 1 ? channels == to.lanes : to.strides.c() == 1;
    if (job.is_ragged && to.lanes == 1) return to.layout == NHWC ? Form::interleaved : Form::planar;
    if (channels_join && columns_lie(channels)) return Form::interleaved;
    return to.lanes == 1 && columns_lie(1) ? Form::planar : Form::scattered;
  }
};

CONVOY_END_PER_FILE

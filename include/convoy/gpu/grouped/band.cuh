// A grouped filter is a block-diagonal matrix of output by input channels. The kernels cut it into strips of 16 or 32
// outputs, with no regard for where groups end. A strip reads the inputs of every group that it touches, widened to
// aligned chunks of 16 bytes, and has zeros for the weights that are off the diagonal. So any counts of channels can be
// read in place, and small groups share one MMA.
#pragma once

#include <algorithm>
#include <cstdint>

#include "convoy/core/problem.hpp"
#include "convoy/gpu/common/indexing/divisor.cuh"
#include "convoy/gpu/common/operands/rows.cuh"

CONVOY_BEGIN_PER_FILE(gpu::grouped)

struct ChannelRange {
  int begin, end;
};

/// The inputs of a strip: so many k-blocks, from this channel.
struct Reach {
  int first, k_blocks;
};

/// For a data gradient, the inputs are the channels of dy and the outputs those of dx.
class Band {
 public:
  /// A kernel takes in `k_block_channels` inputs at once, a power of two and a whole number of chunks.
  Band(const Problem& problem, int strip_channels, int k_block_channels)
      : outputs_per_group_(problem.y.shape.c() / problem.conv.group_count()),
        inputs_per_group_(static_cast<int>(problem.x.shape.c() / problem.conv.group_count())),
        outputs_(static_cast<int>(problem.y.shape.c())),
        strip_channels_(strip_channels),
        chunk_channels_(kChunkBytes / size_of(problem.x.type)) {
    const int lanes = problem.pass == Pass::backward_filter ? 1 : problem.y.lanes;
    strips_ = ceil_div(round_up(outputs_, lanes), strip_channels);
    while ((1 << k_block_bits_) < k_block_channels) ++k_block_bits_;
    for (int strip = 0; strip < std::min(strips_, period()); ++strip)
      k_blocks_ = std::max(k_blocks_, reach(strip).k_blocks);
  }

  [[nodiscard]] CONVOY_HOST_DEVICE int outputs() const { return outputs_; }
  [[nodiscard]] int inputs_per_group() const { return inputs_per_group_; }
  [[nodiscard]] CONVOY_HOST_DEVICE int strips() const { return strips_; }
  [[nodiscard]] CONVOY_HOST_DEVICE int most_k_blocks() const { return k_blocks_; }

  /// The inputs of the groups of outputs `first` to `last`. Outputs that do not exist count as the last that does.
  [[nodiscard]] CONVOY_HOST_DEVICE ChannelRange inputs_of(int first, int last) const {
    return {group_of(first) * inputs_per_group_, (group_of(last) + 1) * inputs_per_group_};
  }

  [[nodiscard]] CONVOY_HOST_DEVICE Reach reach(int strip) const {
    const ChannelRange inputs = inputs_of(strip * strip_channels_, (strip + 1) * strip_channels_ - 1);
    const int first = inputs.begin & -chunk_channels_;
    return {first, ((inputs.end - first - 1) >> k_block_bits_) + 1};
  }

  [[nodiscard]] CONVOY_DEVICE int place_in_group(int output) const {
    return outputs_per_group_.divide(output).remainder;
  }

  [[nodiscard]] int chunks_of(int k_blocks) const { return (k_blocks << k_block_bits_) / chunk_channels_; }

  /// About how many of a strip's k-blocks hold the inputs of a few of its outputs.
  [[nodiscard]] double share_of_k_blocks_for(int outputs) const {
    const int inputs = ceil_div(outputs, outputs_per_group_.value()) * inputs_per_group_;
    return std::min(1.0, 1.0 * ceil_div(inputs, 1 << k_block_bits_) / k_blocks_);
  }

  /// The most chunks that a slab of so many strips reads.
  [[nodiscard]] int chunks_of_slab(int slab_strips) const {
    const auto channels_of = [&](int slab) {
      const int first = reach(slab * slab_strips).first;
      int most = 0;
      for (int strip = slab * slab_strips; strip < std::min((slab + 1) * slab_strips, strips_); ++strip) {
        const Reach own = reach(strip);
        most = std::max(most, own.first - first + (own.k_blocks << k_block_bits_));
      }
      return most;
    };
    const int last = (strips_ - 1) / slab_strips;
    int channels = channels_of(last);
    for (int slab = 0; slab < std::min(last, period()); ++slab) channels = std::max(channels, channels_of(slab));
    return channels / chunk_channels_;
  }

 private:
  /// After so many strips, groups and chunks line up with them as they did at the start.
  [[nodiscard]] int period() const { return outputs_per_group_.value(); }

  [[nodiscard]] CONVOY_HOST_DEVICE int group_of(int output) const {
#if defined(__CUDA_ARCH__)
    return outputs_per_group_.divide(min(output, outputs_ - 1)).quotient;
#else
    return std::min(output, outputs_ - 1) / outputs_per_group_.value();
#endif
  }

  Divisor outputs_per_group_;
  int inputs_per_group_, outputs_, strip_channels_, chunk_channels_;
  int strips_ = 0, k_blocks_ = 0, k_block_bits_ = 0;
};

CONVOY_END_PER_FILE

// Transforms the filter into the warps' streams: [64 output channels][warp][step][position][piece].
#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>

#include "convoy/core/accessors.hpp"
#include "convoy/gpu/runtime/launch.cuh"
#include "convoy/gpu/winograd/products.cuh"

namespace convoy::detail::CONVOY_GPU::winograd {

struct FilterShape {
  int outputs, inputs;
  int channel_blocks, steps;

  explicit FilterShape(const Problem& problem)
      : outputs(static_cast<int>(problem.y.shape.c())),
        inputs(static_cast<int>(problem.x.shape.c())),
        channel_blocks(ceil_div(round_up(outputs, problem.y.lanes), kChannels)),
        steps(ceil_div(inputs, kDepth)) {}

  /// Pairs of an output and an input channel, with the padding.
  [[nodiscard]] CONVOY_HOST_DEVICE std::int64_t pairs() const {
    return std::int64_t{channel_blocks} * steps * kPieceFloats;
  }
  [[nodiscard]] std::size_t bytes() const { return static_cast<std::size_t>(pairs()) * kPositions * sizeof(float); }

  /// In floats.
  [[nodiscard]] CONVOY_DEVICE std::int64_t piece_offset(int channel_block, int step, int position) const {
    const int stream = channel_block * (kPositions / kWarpPositions) + position / kWarpPositions;
    return ((std::int64_t{stream} * steps + step) * kWarpPositions + position % kWarpPositions) * kPieceFloats;
  }
};

/// A data gradient is the forward convolution with the filter turned round and its channel axes swapped.
template <class Products>
__global__ void filter_kernel(const FilterShape shape, const FilterAccessor w, const bool is_transposed,
                              float* const packed) {
  for (std::int64_t pair = first_item(); pair < shape.pairs(); pair += item_step()) {
    const auto index = static_cast<int>(pair % kPieceFloats);
    const auto piece = static_cast<int>(pair / kPieceFloats);
    const int k = piece / shape.steps * kChannels + Products::entry(index).channel;
    const int c = piece % shape.steps * kDepth + Products::entry(index).depth;
    double taps[9] = {};
#pragma unroll
    for (int i = 0; i < 9; ++i) {
      const Coordinates at = is_transposed ? Coordinates{c, k, 2 - i / 3, 2 - i % 3} : Coordinates{k, c, i / 3, i % 3};
      if (k < shape.outputs && c < shape.inputs) taps[i] = load_element<float>(w.data, w.offset(at));
    }
    double transformed[kPositions];
    transform_filter(taps, transformed);
#pragma unroll
    for (int position = 0; position < kPositions; ++position) {
      packed[shape.piece_offset(piece / shape.steps, piece % shape.steps, position) + index] =
          static_cast<float>(transformed[position]);
    }
  }
}

}  // namespace convoy::detail::CONVOY_GPU::winograd

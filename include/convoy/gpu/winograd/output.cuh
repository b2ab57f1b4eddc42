// Turns the sums of all positions into outputs, and runs the epilogue. Each warp has summed two positions, so they meet
// in shared memory, half of the channels at a time. Then a thread takes four tiles of one channel.
#pragma once

#include <cstdint>
#include <optional>

#include "convoy/core/bound_epilogue.hpp"
#include "convoy/gpu/common/reduce/output_partials.cuh"
#include "convoy/gpu/winograd/input.cuh"
#include "convoy/gpu/winograd/products.cuh"

namespace convoy::detail::CONVOY_GPU::winograd {

inline constexpr int kStageChannels = kChannels / 2;
inline constexpr int kStageFloats = kPositions * kStageChannels * kTiles;

class Output {
 public:
  Output(const Problem& problem, const Arguments& args, const OutputPartials& split)
      : e_(problem, args),
        split_(split),
        tiles_(problem.y.shape),
        by_channels_(follows_channels(problem.y)),
        is_plain_(!problem.epilogue.functor && is_plain(problem.y) && is_plain(problem.epilogue.residual_before) &&
                  is_plain(problem.epilogue.residual_after)) {
    const Addressing& y = e_.y.addressing;
    stores_pairs_ = y.column == 1 && (y.outer | y.channel | y.row | tiles_.width) % 2 == 0 && problem.y.alignment >= 8;
  }

  [[nodiscard]] CONVOY_DEVICE const TileIndex& tiles() const { return tiles_; }

  /// The whole block calls it.
  template <class Products, class Functor>
  CONVOY_DEVICE void finish(const ThreadSums (&sums)[kWarpPositions], float* stage, int first_channel, int first_tile,
                            const Functor& functor) const {
    const auto thread = static_cast<int>(threadIdx.x);
    const int channel = by_channels_ ? thread % kStageChannels : thread / (kTiles / kOwnTiles);
    const int slot = (by_channels_ ? thread / kStageChannels : thread % (kTiles / kOwnTiles)) * kOwnTiles;
    TilePlace places[kOwnTiles];
#pragma unroll
    for (int i = 0; i < kOwnTiles; ++i) places[i] = tiles_[first_tile + TileIndex::tile_in(slot + i)];
#pragma unroll 1
    for (int half = 0; half < 2; ++half) {
      const int k = first_channel + half * kStageChannels + channel;
      const int real_k = min(k, static_cast<int>(e_.channels) - 1);
      const float multiplier = e_.multiplier_of(real_k);
      const float bias = e_.bias_of(real_k);
      __syncthreads();
      if (half == 0) {
        put<Products>(sums, 0, stage);
      } else {
        put<Products>(sums, 1, stage);
      }
      __syncthreads();
      Values values;
      gather(values, stage + offset_of(channel, slot));
      if (split_.is_split()) {
        store_share(values, places, k);
      } else if (!is_plain_) {
        finish_each(values, first_tile, slot, k, functor);
      } else if (k < e_.channels) {
#pragma unroll
        for (float& value : values) value = fmaf(value, multiplier, bias);
        finish_plain(values, places, k);
      }
    }
  }

 private:
  static constexpr int kOwnTiles = 4;
  using Values = float[kOwnTiles * 4];  // Tile after tile, row after row.
  using Places = TilePlace[kOwnTiles];

  static bool is_plain(const std::optional<TensorDesc>& t) {
    return !t || (t->type == DataType::fp32 && t->lanes == 1);
  }

  static CONVOY_DEVICE int offset_of(int channel, int slot) { return channel * kTiles + twisted(slot, channel % 8); }

  template <class Products>
  static CONVOY_DEVICE void put(const ThreadSums (&sums)[kWarpPositions], int half, float* stage) {
    float* const own = stage + threadIdx.x / kWarpSize * kWarpPositions * kStageChannels * kTiles;
#pragma unroll
    for (int row = 0; row < kWarpPositions * 4; ++row) {
#pragma unroll
      for (int j = 0; j < 8; j += 4) {
        const float* const sum = &sums[row / 4][4 * half + row % 4][j];
        const int offset = offset_of(Products::channel_lane(), 8 * Products::slot_lane() + j) + 8 * row * kTiles;
        *reinterpret_cast<float4*>(own + offset) = {sum[0], sum[1], sum[2], sum[3]};
      }
    }
  }

  static CONVOY_DEVICE void gather(Values& values, const float* first) {
    float sums[kOwnTiles][kPositions];
#pragma unroll
    for (int position = 0; position < kPositions; ++position) {
      const Words<kOwnTiles> words = load_words<kOwnTiles>(first + position * kStageChannels * kTiles);
#pragma unroll
      for (int i = 0; i < kOwnTiles; ++i) sums[i][position] = __uint_as_float(words[i]);
    }
#pragma unroll
    for (int i = 0; i < kOwnTiles; ++i) {
      float tile[4];
      transform_sums(sums[i], tile);
#pragma unroll
      for (int j = 0; j < 4; ++j) values[4 * i + j] = tile[j];
    }
  }

  [[nodiscard]] CONVOY_DEVICE bool exists(const TilePlace& tile, int output) const {
    return tile.n < tiles_.images && tile.row + output / 2 < tiles_.height && tile.column + output % 2 < tiles_.width;
  }

  /// Calls visit(index of the value, offset in the tensor, exists) for every `Step`-th value.
  template <int Step = 1, class Visit>
  CONVOY_DEVICE void each_output(const Addressing& tensor, const Places& places, int k, Visit visit) const {
#pragma unroll
    for (int i = 0; i < kOwnTiles; ++i) {
      const std::int64_t first = tensor.offset({places[i].n, 0, places[i].row, places[i].column}) + k * tensor.channel;
#pragma unroll
      for (int j = 0; j < 4; j += Step) {
        visit(4 * i + j, first + j / 2 * tensor.row + j % 2 * tensor.column, exists(places[i], j));
      }
    }
  }

  CONVOY_DEVICE void finish_plain(Values& values, const Places& places, int k) const {
    const auto add = [&](const auto& z, float weight) {
      each_output(z.addressing, places, k, [&](int i, std::int64_t offset, bool exists) {
        values[i] = fmaf(weight, static_cast<const float*>(z.data)[exists ? offset : 0], values[i]);
      });
    };
    if (e_.residual_before.data != nullptr) add(e_.residual_before, 1);
    e_.activation.apply(values);
    if (e_.residual_after.data != nullptr) add(e_.residual_after, 1);
    if (e_.beta != 0) add(e_.y, e_.beta);
    auto* const y = static_cast<float*>(e_.y.data);
    if (stores_pairs_) {
      each_output<2>(e_.y.addressing, places, k, [&](int i, std::int64_t offset, bool exists) {
        store_if(exists, y + offset, Words<2>{{__float_as_uint(values[i]), __float_as_uint(values[i + 1])}});
      });
    } else {
      each_output(e_.y.addressing, places, k, [&](int i, std::int64_t offset, bool exists) {
        store_if(exists, y + offset, Words<1>{{__float_as_uint(values[i])}});
      });
    }
  }

  template <class Functor>
  CONVOY_DEVICE void finish_each(Values& values, int first_tile, int slot, int k, const Functor& functor) const {
    rolled_for_each(values, [&](float value, int index) {
      const TilePlace tile = tiles_[first_tile + TileIndex::tile_in(slot + index / 4)];
      if (k >= e_.stored_channels || !exists(tile, index % 4)) return;
      e_.finish(value, Coordinates{tile.n, k, tile.row + index / 2 % 2, tile.column + index % 2}, functor);
    });
  }

  CONVOY_DEVICE void store_share(const Values& values, const Places& places, int k) const {
#pragma unroll
    for (int i = 0; i < kOwnTiles * 4; ++i) {
      const TilePlace& tile = places[i / 4];
      const int pixel = (tile.n * tiles_.height + tile.row + i / 2 % 2) * tiles_.width + tile.column + i % 2;
      std::uint32_t* const to = split_.address(static_cast<int>(blockIdx.y), pixel, k);
      store_if(to != nullptr && exists(tile, i % 4), to, Words<1>{{__float_as_uint(values[i])}});
    }
  }

  BoundEpilogue e_;
  OutputPartials split_;
  TileIndex tiles_;
  bool by_channels_;
  bool is_plain_;  ///< All FP32 without lanes, and no functor. Anything else is finished one element at a time.
  bool stores_pairs_;
};

}  // namespace convoy::detail::CONVOY_GPU::winograd

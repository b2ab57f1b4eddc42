// FP32 3 x 3 convolution with stride 1, in one kernel: only the filter is transformed beforehand.
//
// A block takes 64 output channels of 32 tiles, and each of its 8 warps takes two of the 16 positions. A step covers 8
// input channels. During it the threads transform the next step's patches into the other of two buffers in shared
// memory, and start loading those of the step after that. At the end the positions meet in shared memory, half of the
// channels at a time, and a thread turns four tiles of one channel into outputs.
//
//   warps           8, all alike; the two that share a scheduler take turns to transform and to multiply
//   barriers        one of the whole block for each step, and four in the epilogue
//   shared memory   two buffers of patches and each warp's pieces of the filter; at the end, the staged accumulators
#pragma once

#include <cstddef>
#include <cstdint>

#include "convoy/gpu/common/epilogue/arithmetic.cuh"
#include "convoy/gpu/common/reduce/output_partials.cuh"
#include "convoy/gpu/winograd/mma.cuh"

CONVOY_BEGIN_PER_FILE(gpu::winograd)

/// The transformed filter is the warps' streams: [64 output channels][warp][step][position][piece].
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

  /// The offset counts floats.
  [[nodiscard]] CONVOY_DEVICE std::int64_t piece_offset(int channel_block, int step, int position) const {
    const int stream = channel_block * (kPositions / kWarpPositions) + position / kWarpPositions;
    return ((std::int64_t{stream} * steps + step) * kWarpPositions + position % kWarpPositions) * kPieceFloats;
  }
};

/// A data gradient is the forward convolution with the filter turned round and its channel axes swapped.
template <class Mma>
__global__ void filter_kernel(const FilterShape shape, const FilterAccessor w, const bool is_transposed,
                              float* const packed) {
  for (std::int64_t pair = first_item(); pair < shape.pairs(); pair += item_step()) {
    const auto index = static_cast<int>(pair % kPieceFloats);
    const auto piece = static_cast<int>(pair / kPieceFloats);
    const int k = piece / shape.steps * kChannels + Mma::entry(index).channel;
    const int c = piece % shape.steps * kDepth + Mma::entry(index).depth;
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

/// Whether neighbouring lanes should take neighbouring channels of a tensor, rather than neighbouring tiles.
inline bool follows_channels(const TensorDesc& t) { return t.lanes > 1 || t.strides.c() < t.strides.w(); }

struct Input {
  InputAccessor x;
  int channels, height, width;
  int pad_top, pad_left;  ///< Negative if a transposed convolution crops.
  int row_bytes, column_bytes;
  bool by_channels;

  Input(const Problem& problem, const Arguments& args)
      : x(problem.x, args.x),
        channels(static_cast<int>(problem.x.shape.c())),
        height(static_cast<int>(problem.x.shape.h())),
        width(static_cast<int>(problem.x.shape.w())),
        pad_top(padding_of(problem, geometry_of(problem).rows)),
        pad_left(padding_of(problem, geometry_of(problem).columns)),
        row_bytes(static_cast<int>(x.addressing.row * size_of(x.type))),
        column_bytes(static_cast<int>(x.addressing.column * size_of(x.type))),
        by_channels(follows_channels(problem.x)) {}

 private:
  static int padding_of(const Problem& problem, const ConvAxis& axis) {
    return static_cast<int>(problem.pass == Pass::forward ? axis.pad_before : 2 - axis.pad_before);
  }
};

/// Reads the input in place, in any layout. In each step a thread loads and transforms one channel of one patch.
template <class Mma>
class PatchLoader {
 public:
  CONVOY_DEVICE PatchLoader(const Input& input, const TileIndex& tiles, int first_tile) : in_(input) {
    const int thread = thread_index();
    const int slot = in_.by_channels ? thread / kDepth : TileIndex::slot_of(thread % kTiles);
    depth_ = in_.by_channels ? thread % kDepth
                             : (thread / kTiles) ^ (thread / (kTiles / 2) % 2);  // Keeps the stores in different banks.
    offset_ = Mma::patch_offset(depth_, slot);
    const TilePlace tile = tiles[first_tile + TileIndex::tile_in(slot)];
    const int top = tile.row - in_.pad_top;
    const int left = tile.column - in_.pad_left;
    corner_ = static_cast<const float*>(in_.x.data) + in_.x.addressing.offset({tile.n, 0, top, left});
    unsigned columns = 0;
#pragma unroll
    for (int i = 0; i < 4; ++i) columns |= is_within(left + i, in_.width) ? 1U << i : 0;
#pragma unroll
    for (int i = 0; i < 4; ++i)
      inside_ |= is_within(top + i, in_.height) && tile.n < tiles.images ? columns << 4 * i : 0;
  }

  /// Any step will do: past the last channel the patch is zero.
  CONVOY_DEVICE void load(int step) {
    const int channel = step * kDepth + depth_;
    const auto* const corner = reinterpret_cast<const char*>(corner_ + in_.x.addressing.channel_offset(channel));
    const unsigned inside = channel < in_.channels ? inside_ : 0;
#pragma unroll
    for (int i = 0; i < kPositions; ++i) {
      const char* const from = advance(advance(corner, i / 4, in_.row_bytes), i % 4, in_.column_bytes);
      patch_[i] = (inside >> i & 1) != 0 ? __uint_as_float(load_constant_bits<4>(from)) : 0;
    }
  }

  /// Transforms what load() fetched.
  CONVOY_DEVICE void store(float* patches) const {
    float transformed[kPositions];
    transform_patch(patch_, transformed);
#pragma unroll
    for (int i = 0; i < kPositions; ++i) patches[i * kDepth * kTiles + offset_] = transformed[i];
  }

 private:
  static CONVOY_DEVICE bool is_within(int index, int extent) {
    return static_cast<unsigned>(index) < static_cast<unsigned>(extent);
  }

  const Input& in_;
  const float* corner_;
  int depth_, offset_;
  unsigned inside_ = 0;  ///< A bit for each position.
  float patch_[kPositions];
};

inline constexpr int kStageChannels = kChannels / 2;
inline constexpr int kStageFloats = kPositions * kStageChannels * kTiles;

class Output {
 public:
  Output(const Problem& problem, const Arguments& args, const OutputPartials& split)
      : e_(problem, args),
        partials_(split),
        tiles_(problem.y.shape),
        by_channels_(follows_channels(problem.y)),
        is_native_(is_native(&problem.y) && is_native(addend_of(problem, kResidualBefore)) &&
                   is_native(addend_of(problem, kResidualAfter))) {
    const Addressing& y = e_.y.addressing;
    stores_pairs_ = y.column == 1 && (y.outer | y.channel | y.row | tiles_.width) % 2 == 0 && problem.y.alignment >= 8;
  }

  [[nodiscard]] CONVOY_DEVICE const TileIndex& tiles() const { return tiles_; }

  /// The whole block calls it.
  template <class Mma, class Functor>
  CONVOY_DEVICE void finish(const Accumulators (&accumulators)[kWarpPositions], float* stage, int first_channel,
                            int first_tile, const Functor& functor) const {
    const int thread = thread_index();
    const int channel = by_channels_ ? thread % kStageChannels : thread / (kTiles / kOwnTiles);
    const int slot = (by_channels_ ? thread / kStageChannels : thread % (kTiles / kOwnTiles)) * kOwnTiles;
    TilePlace places[kOwnTiles];
#pragma unroll
    for (int i = 0; i < kOwnTiles; ++i) places[i] = tiles_[first_tile + TileIndex::tile_in(slot + i)];
#pragma unroll 1
    for (int half = 0; half < 2; ++half) {
      const int k = first_channel + half * kStageChannels + channel;
      Policy policy{{}, tiles_, places, k};
      load_channel_values(e_, k, policy.multipliers, policy.biases);
      __syncthreads();
      if (half == 0) {
        put<Mma>(accumulators, 0, stage);
      } else {
        put<Mma>(accumulators, 1, stage);
      }
      __syncthreads();
      Values values;
      gather(values, stage + offset_of(channel, slot));
      if (partials_.is_split()) {
        store_partial(values, places, k);
      } else if (!is_native_) {
        finish_each(values, first_tile, slot, k, functor);
      } else if (k < e_.channels) {
        e_.apply<float>(values, values, policy, functor);
        store(values, policy);
      }
    }
  }

 private:
  static constexpr int kOwnTiles = 4;
  using Values = float[kOwnTiles * 4];  // Tile after tile, row after row.
  using Places = TilePlace[kOwnTiles];

  static bool is_native(const TensorDesc* z) { return z == nullptr || (z->type == DataType::fp32 && z->lanes == 1); }

  /// Describes one channel of four tiles, in tensors of FP32 without lanes.
  struct Policy : StorePolicy {
    static constexpr bool kMayHaveSpareLanes = false;
    static constexpr bool kScalesAlways = true;

    const TileIndex& tiles;
    const Places& places;
    int k;
    float multipliers[1] = {}, biases[1] = {};

    [[nodiscard]] CONVOY_DEVICE float multiplier(int /*i*/) const { return multipliers[0]; }
    [[nodiscard]] CONVOY_DEVICE float bias(int /*i*/) const { return biases[0]; }
    [[nodiscard]] CONVOY_DEVICE bool exists(int i) const { return tiles.has(places[i / 4], i % 4); }
    [[nodiscard]] CONVOY_DEVICE Coordinates coordinates(int i) const { return places[i / 4].coordinates(k, i % 4); }

    [[nodiscard]] CONVOY_DEVICE std::int64_t offset(const Addressing& at, int i) const {
      const TilePlace& tile = places[i / 4];
      return at.offset({tile.n, 0, tile.row, tile.column}) + k * at.channel + i / 2 % 2 * at.row + i % 2 * at.column;
    }

    CONVOY_DEVICE void add(Values& values, const Addend& addend, int /*index*/) const {
      change_each(values, [&](float value, int i) {
        return fmaf(addend.weight,
                    static_cast<const float*>(addend.z.data)[exists(i) ? offset(addend.z.addressing, i) : 0], value);
      });
    }
  };

  static CONVOY_DEVICE int offset_of(int channel, int slot) { return channel * kTiles + twisted(slot, channel % 8); }

  template <class Mma>
  static CONVOY_DEVICE void put(const Accumulators (&accumulators)[kWarpPositions], int half, float* stage) {
    float* const own = stage + threadIdx.x / kWarpSize * kWarpPositions * kStageChannels * kTiles;
#pragma unroll
    for (int row = 0; row < kWarpPositions * 4; ++row) {
#pragma unroll
      for (int j = 0; j < 8; j += 4) {
        const float* const sum = &accumulators[row / 4][4 * half + row % 4][j];
        const int offset = offset_of(Mma::channel_lane(), 8 * Mma::slot_lane() + j) + 8 * row * kTiles;
        *reinterpret_cast<float4*>(own + offset) = {sum[0], sum[1], sum[2], sum[3]};
      }
    }
  }

  static CONVOY_DEVICE void gather(Values& values, const float* first) {
    float accumulators[kOwnTiles][kPositions];
#pragma unroll
    for (int position = 0; position < kPositions; ++position) {
      const Words<kOwnTiles> words = load_words<kOwnTiles>(first + position * kStageChannels * kTiles);
#pragma unroll
      for (int i = 0; i < kOwnTiles; ++i) accumulators[i][position] = __uint_as_float(words[i]);
    }
#pragma unroll
    for (int i = 0; i < kOwnTiles; ++i) {
      float tile[4];
      transform_accumulators(accumulators[i], tile);
#pragma unroll
      for (int j = 0; j < 4; ++j) values[4 * i + j] = tile[j];
    }
  }

  CONVOY_DEVICE void store(const Values& values, const Policy& policy) const {
    const auto address = [&](int i) { return static_cast<float*>(e_.y.data) + policy.offset(e_.y.addressing, i); };
    if (stores_pairs_) {
#pragma unroll
      for (int i = 0; i < kOwnTiles * 4; i += 2)
        store_if(policy.exists(i), address(i), pack(PackFp32{}, {values[i], values[i + 1]}));
    } else {
#pragma unroll
      for (int i = 0; i < kOwnTiles * 4; ++i) store_if(policy.exists(i), address(i), pack(PackFp32{}, {values[i]}));
    }
  }

  template <class Functor>
  CONVOY_DEVICE void finish_each(Values& values, int first_tile, int slot, int k, const Functor& functor) const {
    rolled_for_each(values, [&](float value, int index) {
      const TilePlace tile = tiles_[first_tile + TileIndex::tile_in(slot + index / 4)];
      if (k >= e_.stored_channels || !tiles_.has(tile, index % 4)) return;
      e_.finish(value, tile.coordinates(k, index % 4), functor);
    });
  }

  CONVOY_DEVICE void store_partial(const Values& values, const Places& places, int k) const {
#pragma unroll
    for (int i = 0; i < kOwnTiles * 4; ++i) {
      const TilePlace& tile = places[i / 4];
      const int pixel = (tile.n * tiles_.height + tile.row + i / 2 % 2) * tiles_.width + tile.column + i % 2;
      std::uint32_t* const to = partials_.address(static_cast<int>(blockIdx.y), pixel, k);
      store_if(to != nullptr && tiles_.has(tile, i % 4), to, Words<1>{{__float_as_uint(values[i])}});
    }
  }

  EpilogueArithmetic e_;
  OutputPartials partials_;
  TileIndex tiles_;
  bool by_channels_;
  bool is_native_;  ///< Unless every tensor is FP32 without lanes, y is finished one element at a time.
  bool stores_pairs_;
};

inline constexpr int kBufferFloats = kPositions * kDepth * kTiles;
inline constexpr int kSharedBytes = kStageFloats * sizeof(float);
static_assert(2 * kBufferFloats + kPositions * kPieceFloats <= kStageFloats);

struct Schedule {
  FilterShape filter;
  Divisor channel_blocks;
  int steps_per_split;
};

template <class Mma, class Functor>
__global__ void __launch_bounds__(kThreads, 1)
    winograd_kernel(const __grid_constant__ Schedule schedule, const float* const filter,
                    const __grid_constant__ Input input, const __grid_constant__ Output output, const Functor functor) {
  auto* const shared = reinterpret_cast<float*>(shared_memory());
  const auto [tile_block, channel_block] = schedule.channel_blocks.divide(static_cast<int>(blockIdx.x));
  const int first_position = thread_index() / kWarpSize * kWarpPositions;
  const int first_step = static_cast<int>(blockIdx.y) * schedule.steps_per_split;
  const int steps = min(schedule.steps_per_split, schedule.filter.steps - first_step);

  PatchLoader<Mma> patches(input, output.tiles(), tile_block * kTiles);
  patches.load(first_step);
  Mma mma({filter + schedule.filter.piece_offset(channel_block, first_step, first_position), steps * kWarpPositions},
          shared + 2 * kBufferFloats + first_position * kPieceFloats);
  patches.store(shared);
  patches.load(first_step + 1);
  __syncthreads();

  // The two warps that share a scheduler take turns, so that one multiplies while the other transforms.
  const int transforms_before = thread_index() / (kThreads / 2);
  Accumulators accumulators[kWarpPositions] = {};
  int step = 0;
#pragma unroll 1
  do {
    const float* const own = shared + step % 2 * kBufferFloats + first_position * kDepth * kTiles;
#pragma unroll
    for (int position = 0; position < kWarpPositions; ++position) {
      if (position == transforms_before && step + 1 < steps) {
        patches.store(shared + (step + 1) % 2 * kBufferFloats);
        patches.load(first_step + step + 2);
      }
      mma.multiply(accumulators[position], own + position * kDepth * kTiles, step, position);
    }
    __syncthreads();
  } while (++step < steps);
  wait_for_copies<0>();  // Those that ran ahead of the last step would land in the stage.

  output.finish<Mma>(accumulators, shared, channel_block * kChannels, tile_block * kTiles, functor);
}

CONVOY_END_PER_FILE

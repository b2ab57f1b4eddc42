// Reads the input where it lies, in any layout. In each step a thread loads and transforms one channel of one patch.
#pragma once

#include <cstdint>

#include "convoy/core/accessors.hpp"
#include "convoy/gpu/arch/vector.cuh"
#include "convoy/gpu/winograd/tiles.cuh"

namespace convoy::detail::CONVOY_GPU::winograd {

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

template <class Products>
class PatchLoader {
 public:
  CONVOY_DEVICE PatchLoader(const Input& input, const TileIndex& tiles, int first_tile) : in_(input) {
    const auto thread = static_cast<int>(threadIdx.x);
    const int slot = in_.by_channels ? thread / kDepth : TileIndex::slot_of(thread % kTiles);
    depth_ = in_.by_channels ? thread % kDepth
                             : (thread / kTiles) ^ (thread / (kTiles / 2) % 2);  // Keeps the stores in different banks.
    offset_ = Products::patch_offset(depth_, slot);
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

}  // namespace convoy::detail::CONVOY_GPU::winograd

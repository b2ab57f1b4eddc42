// The filter gradient of a layer with 1 to 4 input channels, on tensor cores.
//
// Such an x is small, and has no vectors of channels to copy. So a block reads the patch of x under a rectangle of dy
// element by element, in any layout, and the warps pick their fragments out of it. The columns are the filter's
// (r, s, c) with no padding. A fragment of a 16-bit type holds two pixels in each word, which would take two reads. So
// a k-block has two rectangles, and each word of its patch holds the same position of both.
//
//   Warps          16, which stand over the tile's rows, its columns and the pixels of a k-block. All of them load.
//   Barriers       __syncthreads() once for each k-block.
//   Shared memory  3 stages of dy, filled by cp.async, then 2 patches of x, filled through registers. In the end it
//                  stages the accumulators.
#pragma once

#include <cstdint>

#include "convoy/gpu/common/operands/packed_operand.cuh"
#include "convoy/gpu/common/reduce/second_level.cuh"
#include "convoy/gpu/dense/wgrad/tiling.cuh"
#include "convoy/gpu/dense/wgrad/warp_tile.cuh"

CONVOY_BEGIN_PER_FILE(gpu::dense::wgrad::first_layer)

inline constexpr int kWarps = 16;
inline constexpr int kThreads = kWarps * kWarpSize;
inline constexpr int kWarpRows = 32;
inline constexpr int kWarpColumns = 40;
inline constexpr int kWidth = 8;       ///< Of a rectangle. One of its rows is one MMA's depth.
inline constexpr int kPatchWords = 8;  ///< The most that a thread fetches for a k-block.
inline constexpr int kDyStages = 3;
inline constexpr int kStagingPitch = kWarpColumns + 8;  ///< With the bias's fragment.
inline constexpr int kStagingFloats = kWarpRows * kStagingPitch;

struct Schedule {
  Divisor channels, row_taps;
  int filters, taps, tile_taps;
  int row_warp_bits, column_warp_bits;

  int height, width, dy_height, dy_width, images;
  int row_stride, column_stride, row_dilation, column_dilation, pad_top, pad_left;

  Divisor rectangles_across, rectangles_down;  ///< In an image.
  int rectangle_rows;
  int k_blocks, run;

  Divisor patch_row_words;
  int patch_rows, patch_rows_at_once, patch_pitch;
  int dy_pitch;     ///< In shared memory.
  int dy_channels;  ///< With their padding.
  std::int64_t dy_pixel_bytes;

  [[nodiscard]] CONVOY_HOST_DEVICE int tile_rows() const { return kWarpRows << row_warp_bits; }
  [[nodiscard]] CONVOY_HOST_DEVICE int patch_bytes() const { return 4 * patch_rows * patch_pitch; }
  [[nodiscard]] CONVOY_HOST_DEVICE int dy_row_bytes() const { return 4 * kWidth * dy_pitch; }
  [[nodiscard]] CONVOY_HOST_DEVICE int dy_stage_bytes() const { return rectangle_rows * dy_row_bytes(); }
  [[nodiscard]] CONVOY_HOST_DEVICE int patches_at() const { return kDyStages * dy_stage_bytes(); }
  [[nodiscard]] CONVOY_HOST_DEVICE int pixel_warps() const { return kWarps >> (row_warp_bits + column_warp_bits); }

  /// Its first pixel in dy. Past the last one, `n` is past the batch.
  [[nodiscard]] CONVOY_DEVICE PixelPlace rectangle(int index) const {
    const Quotient across = rectangles_across.divide(index);
    const Quotient down = rectangles_down.divide(across.quotient);
    return {down.quotient, down.remainder * rectangle_rows, across.remainder * kWidth};
  }
};

template <class T>
inline constexpr int kRectangles = Traits<T>::kMmaDepth / kWidth;  ///< In a k-block.

/// Without pinned(), these loops would spend most of their instructions on working out the same values again.
CONVOY_DEVICE int held(int value) { return static_cast<int>(pinned(value)); }

CONVOY_DEVICE int held_address(int offset) { return held(static_cast<int>(shared_address(shared_memory())) + offset); }

/// A thread's share of a patch: one place in every few rows. It waits in registers while the last k-block is
/// multiplied.
template <class Multiplier>
class PatchLoader {
  using T = typename Multiplier::Element;

 public:
  CONVOY_DEVICE PatchLoader(const Schedule& s, const InputAccessor& x) : s_(s), x_(x) {
    const auto [row, word] = s.patch_row_words.divide(thread_index());
    const auto [column, c] = s.channels.divide(word);
    row_ = held(row - s.pad_top);
    column_ = held(column - s.pad_left);
    rows_left_ = held(row < s.patch_rows_at_once ? s.patch_rows - row : 0);
    to_ = held_address(s.patches_at() + 4 * (row * s.patch_pitch + word));
    channel_ = static_cast<const T*>(x.data) + x.addressing.channel_offset(c);
  }

  CONVOY_DEVICE void fetch(int k_block) {
    const auto row_bytes = static_cast<int>(x_.addressing.row * sizeof(T));
    const auto column_bytes = static_cast<int>(x_.addressing.column * sizeof(T));
#pragma unroll
    for (int half = 0; half < kRectangles<T>; ++half) {
      const PixelPlace at = s_.rectangle(k_block * kRectangles<T> + half);
      const int top = at.row * s_.row_stride + row_;
      const int column = at.column * s_.column_stride + column_;
      const bool exists = at.n < s_.images && static_cast<unsigned>(column) < static_cast<unsigned>(s_.width);
      const auto end = static_cast<unsigned>(exists ? max(min(s_.height, top + rows_left_), 0) : 0);
      const char* const first =
          advance(reinterpret_cast<const char*>(channel_ + at.n * x_.addressing.outer), column, column_bytes);
#pragma unroll
      for (int i = 0; i < kPatchWords; ++i) {
        const int row = top + i * s_.patch_rows_at_once;
        bits_[half][i] =
            static_cast<unsigned>(row) < end ? load_constant_bits<sizeof(T)>(advance(first, row, row_bytes)) : 0;
      }
    }
  }

  CONVOY_DEVICE void store(int patch_offset) const {
#pragma unroll
    for (int i = 0; i < kPatchWords; ++i) {
      const int row = i * s_.patch_rows_at_once;
      const std::uint32_t word =
          Traits<T>::kIsFp32 ? bits_[0][i] : __byte_perm(bits_[0][i], bits_[kRectangles<T> - 1][i], 0x5410);
      auto* const to = at_shared<Words<1>>(to_ + patch_offset + 4 * row * s_.patch_pitch);
      if (row < rows_left_) *to = Multiplier::rounded(Words<1>{{word}});
    }
  }

 private:
  const Schedule& s_;
  const InputAccessor& x_;
  const T* channel_;
  int row_, column_, rows_left_, to_;
  std::uint32_t bits_[kRectangles<T>][kPatchWords];
};

/// A thread's share of dy: one vector in every few rows of a rectangle. A stage has a row for each position, and within
/// that for each rectangle.
template <class T>
class RectangleLoader {
 public:
  CONVOY_DEVICE RectangleLoader(const Schedule& s, const PixelRows& dy, int first_row) : s_(s), dy_(dy) {
    const int thread = thread_index();
    const int vector_bits = s.row_warp_bits + (Traits<T>::kIs16Bit ? 2 : 3);
    const int channel = (thread & ((1 << vector_bits) - 1)) * kVectorChannels<T>;
    stage_row_ = held(thread >> vector_bits);
    channel_ = held(first_row + channel);
    to_ = held_address((stage_row_ * s.dy_pitch + channel) * kBytes);
  }

  CONVOY_DEVICE void copy(int k_block, int stage_offset) const {
    const int rows_at_once = kThreads / (8 * kWidth) >> s_.row_warp_bits;
    const PixelPlace at = s_.rectangle(k_block * kRectangles<T> + stage_row_ % kRectangles<T>);
    const int column = at.column + stage_row_ / kRectangles<T> % kWidth;
    const bool exists = at.n < s_.images && column < s_.dy_width && channel_ < s_.dy_channels;
    const int rows = exists ? s_.dy_height - at.row : 0;
    int row = stage_row_ / (kRectangles<T> * kWidth);
    const char* from = dy_.data + channel_ * kBytes +
                       ((at.n * s_.dy_height + at.row + row) * s_.dy_width + column) * s_.dy_pixel_bytes;
#pragma unroll 1
    for (int to = to_ + stage_offset; row < s_.rectangle_rows; row += rows_at_once) {
      copy_async(at_shared<char>(to), from, static_cast<unsigned>(row < rows));
      from += rows_at_once * dy_.row;
      to += rows_at_once * s_.dy_row_bytes();
    }
  }

 private:
  static constexpr int kBytes = sizeof(T);

  const Schedule& s_;
  const PixelRows& dy_;
  int stage_row_, channel_, to_;
};

/// Adds up what the warps have staged, over those that shared the pixels.
template <class T>
CONVOY_DEVICE void store_tile(const Schedule& s, const GradientOutput<T>& output, const float* staged, int split,
                              int first_row, int first_tap) {
  const auto total = [&](int row, int column_warp, int column) {
    const int first_warp = (column_warp << s.row_warp_bits) + row / kWarpRows;
    const float* const first = staged + row % kWarpRows * kStagingPitch + column;
    float sum = 0;
#pragma unroll 1
    for (int warp = first_warp; warp < kWarps; warp += kWarps / s.pixel_warps()) {
      sum += first[warp * kStagingFloats];
    }
    return sum;
  };
  const int thread = thread_index();
  const int rows = min(s.tile_rows(), s.filters - first_row);
#pragma unroll 1
  for (int item = thread; item < rows * s.tile_taps; item += kThreads) {
    const int row = item / s.tile_taps;
    const int tap = item % s.tile_taps;
    Words<4> quad{};
#pragma unroll
    for (int c = 0; c < 4; ++c) {
      const int column = tap * s.channels.value() + c;
      if (c >= s.channels.value()) continue;
      quad[c] = __float_as_uint(total(row, column / kWarpColumns, column % kWarpColumns));
    }
    output.put(split, {first_row + row, first_tap + tap, 0}, 1, 0, [&](int) { return quad; });
  }
  if (output.has_bias() && first_tap == 0 && thread < rows) {
    output.put_bias(split, first_row + thread, total(thread, 0, kWarpColumns));
  }
}

/// The grid is row tiles by column tiles by splits.
template <class Multiplier>
__global__ void __launch_bounds__(kThreads, 1)
    kernel(const __grid_constant__ Schedule s, const __grid_constant__ InputAccessor x,
           const __grid_constant__ PixelRows dy,
           const __grid_constant__ GradientOutput<typename Multiplier::Element> output) {
  using T = typename Multiplier::Element;
  constexpr int kRows = kWarpRows / 16;
  constexpr int kColumns = kWarpColumns / 8;
  using Warp = WarpTile<Multiplier, kRows, kColumns + 1>;  // The last column is for the bias.
  const int first_row = static_cast<int>(blockIdx.x) * s.tile_rows();
  const int first_tap = static_cast<int>(blockIdx.y) * s.tile_taps;
  const auto split = static_cast<int>(blockIdx.z);
  const auto splits = static_cast<int>(gridDim.z);
  const int warp = warp_index();
  const int row_warp = warp & ((1 << s.row_warp_bits) - 1);
  const int column_warp = (warp >> s.row_warp_bits) & ((1 << s.column_warp_bits) - 1);
  const int pixel_warp = warp >> (s.row_warp_bits + s.column_warp_bits);
  const bool adds_bias = held(output.has_bias() && first_tap == 0 && column_warp == 0 ? 1 : 0) != 0;

  // Where this thread finds its fragments for the warp's first row. Spare columns repeat the last tap.
  const int own_dy = held_address(pixel_warp * s.dy_row_bytes() +
                                  (row_warp * kWarpRows + Warp::own_offset(s.dy_pitch)) * int{sizeof(T)});
  const int pixel_bytes = 4 * s.column_stride * s.channels.value();
  int own_x[kColumns];
#pragma unroll
  for (int j = 0; j < kColumns; ++j) {
    const auto [tap, c] = s.channels.divide(column_warp * kWarpColumns + 8 * j + lane_index() / 4);
    const auto [down, right] = s.row_taps.divide(min(first_tap + tap, s.taps - 1));
    const int word = (pixel_warp * s.row_stride + down * s.row_dilation) * s.patch_pitch +
                     right * s.column_dilation * s.channels.value() + c;
    own_x[j] = held_address(s.patches_at() + 4 * word + lane_index() % 4 * pixel_bytes);
  }
  const int own_rows = held((s.rectangle_rows - pixel_warp + s.pixel_warps() - 1) / s.pixel_warps());
  const int dy_step = held(s.pixel_warps() * s.dy_row_bytes());
  const int x_step = held(s.pixel_warps() * s.row_stride * s.patch_pitch * 4);

  PatchLoader<Multiplier> patches(s, x);
  const RectangleLoader<T> rectangles(s, dy, first_row);
  typename Warp::Accumulators accumulators = {};
  SecondLevel<kRows*(kColumns + 1) * 4> second_level;
  AccumulationRuns runs(s.k_blocks - split, s.run * splits);  // The splits take the k-blocks in turn.
  int stage = 1;                                              // So that turn 0 has stage 0.
#pragma unroll 1
  for (int turn = 1 - kDyStages, k_block = split + turn * splits; k_block < s.k_blocks; ++turn, k_block += splits) {
    int in_x = (turn & 1) * s.patch_bytes();
    int in_dy = own_dy + stage * s.dy_stage_bytes();
    if (turn >= 0) {
      patches.store(in_x);
      wait_for_copies<kDyStages - 2>();
      __syncthreads();  // This k-block has landed, and every warp is done with the last.
    }
    if (turn >= -1 && k_block + splits < s.k_blocks) patches.fetch(k_block + splits);
    if (const int ahead = k_block + (kDyStages - 1) * splits; ahead < s.k_blocks) {
      rectangles.copy(ahead, (stage == 0 ? kDyStages - 1 : stage - 1) * s.dy_stage_bytes());
    }
    commit_copies();
    stage = stage + 1 == kDyStages ? 0 : stage + 1;
#pragma unroll 1
    for (int rows = turn >= 0 ? own_rows : 0; rows > 0; --rows, in_x += x_step, in_dy += dy_step) {
      Words<4> a[kRows];
      Warp::load_a(a, at_shared<T>(in_dy), s.dy_pitch);
#pragma unroll
      for (int i = 0; i < kRows; ++i) a[i] = Multiplier::rounded(a[i]);
#pragma unroll
      for (int j = 0; j < kColumns; ++j) {
        const Words<2> b{
            {*at_shared<std::uint32_t>(own_x[j] + in_x), *at_shared<std::uint32_t>(own_x[j] + in_x + 4 * pixel_bytes)}};
        Warp::multiply_column(accumulators, j, a, b);
      }
      if (adds_bias) Warp::multiply_column(accumulators, kColumns, a, {{Multiplier::kOnes, Multiplier::kOnes}});
    }
    if (k_block + splits - split >= runs.end()) runs.flush(second_level, accumulators);
  }

  __syncthreads();
  auto* const staged = reinterpret_cast<float*>(shared_memory());
  stage_accumulators<Warp>(accumulators, staged + warp * kStagingFloats, kStagingPitch);
  __syncthreads();
  store_tile(s, output, staged, split, first_row, first_tap);
}

CONVOY_END_PER_FILE

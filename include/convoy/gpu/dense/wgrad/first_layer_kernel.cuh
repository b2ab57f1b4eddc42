// The filter gradient of a layer with 1 to 4 input channels, on tensor cores.
//
// Such an x is small, and has no vectors of channels to copy. So a block reads the patch of x under a rectangle of dy
// element by element, in any layout, and the warps pick their fragments out of it. The columns are the filter's
// (r, s, c) with no padding. A fragment of a 16-bit type holds two pixels in each word, which would take two reads. So
// a step has two rectangles, and each word of its patch holds the same position of both.
//
// One block runs on each multiprocessor. Its warps stand over the rows, the columns and the pixels of a step.
#pragma once

#include <cstdint>
#include <type_traits>

#include "convoy/gpu/dense/pixel_index.cuh"
#include "convoy/gpu/dense/wgrad/inputs.cuh"
#include "convoy/gpu/dense/wgrad/products.cuh"
#include "convoy/gpu/dense/wgrad/split_sums.cuh"

namespace convoy::detail::CONVOY_GPU::dense::wgrad {

struct FirstLayerTuning {
  static constexpr int kWarps = 16;
  static constexpr int kThreads = kWarps * kWarpSize;
  static constexpr int kWarpRows = 32;
  static constexpr int kWarpColumns = 40;
  static constexpr int kWidth = 8;       ///< Of a rectangle. One of its rows is one product's depth.
  static constexpr int kPatchWords = 8;  ///< The most that a thread fetches for a step.
  static constexpr int kDySlots = 3;
  static constexpr int kStagePitch = kWarpColumns + 8;  ///< With the bias's fragment.
  static constexpr int kStageFloats = kWarpRows * kStagePitch;
};

struct FirstLayerSchedule {
  Divisor channels, row_taps;
  int filters, taps, tile_taps;
  int row_warp_bits, column_warp_bits;

  int height, width, dy_height, dy_width, images;
  int row_stride, column_stride, row_dilation, column_dilation, pad_top, pad_left;

  Divisor rectangles_across, rectangles_down;  ///< In an image.
  int rectangle_rows;
  int steps;

  Divisor patch_row_words;
  int patch_rows, patch_rows_at_once, patch_pitch;
  int dy_pitch;

  [[nodiscard]] CONVOY_HOST_DEVICE int tile_rows() const { return FirstLayerTuning::kWarpRows << row_warp_bits; }
  [[nodiscard]] CONVOY_HOST_DEVICE int patch_bytes() const { return 4 * patch_rows * patch_pitch; }
  [[nodiscard]] CONVOY_HOST_DEVICE int dy_row_bytes() const { return 4 * FirstLayerTuning::kWidth * dy_pitch; }
  [[nodiscard]] CONVOY_HOST_DEVICE int dy_slot_bytes() const { return rectangle_rows * dy_row_bytes(); }
  [[nodiscard]] CONVOY_HOST_DEVICE int patches_at() const { return FirstLayerTuning::kDySlots * dy_slot_bytes(); }
  [[nodiscard]] CONVOY_HOST_DEVICE int pixel_warps() const {
    return FirstLayerTuning::kWarps >> (row_warp_bits + column_warp_bits);
  }

  /// Its first pixel in dy. Past the last one, `n` is past the batch.
  [[nodiscard]] CONVOY_DEVICE PixelPlace rectangle(int index) const {
    const Quotient across = rectangles_across.divide(index);
    const Quotient down = rectangles_down.divide(across.quotient);
    return {down.quotient, down.remainder * rectangle_rows, across.remainder * FirstLayerTuning::kWidth};
  }
};

template <class T>
inline constexpr int kRectanglesInStep = 4 / sizeof(T);

/// The same value, which the compiler now keeps in a register. It would otherwise work it out again at every use, and
/// these loops would spend most of their instructions on that.
CONVOY_DEVICE int held(int value) { return __shfl_sync(kAllLanes, value, lane_index()); }

CONVOY_DEVICE int held_address(int offset) { return held(static_cast<int>(shared_address(shared_memory())) + offset); }

template <class T>
CONVOY_DEVICE T* at_shared(int address) {
  return static_cast<T*>(__cvta_shared_to_generic(static_cast<std::uint32_t>(address)));
}

/// A thread's share of a patch: one place in every few rows. It waits in registers while the last step is multiplied.
template <class Products>
class PatchLoader {
  using T = typename Products::Element;

 public:
  CONVOY_DEVICE PatchLoader(const FirstLayerSchedule& s, const InputAccessor& x) : s_(s), x_(x) {
    const auto [row, word] = s.patch_row_words.divide(static_cast<int>(threadIdx.x));
    const auto [column, c] = s.channels.divide(word);
    row_ = held(row - s.pad_top);
    column_ = held(column - s.pad_left);
    rows_left_ = held(row < s.patch_rows_at_once ? s.patch_rows - row : 0);
    to_ = held_address(s.patches_at() + 4 * (row * s.patch_pitch + word));
    channel_ = static_cast<const T*>(x.data) + x.addressing.channel_offset(c);
  }

  CONVOY_DEVICE void fetch(int step) {
    const auto row_bytes = static_cast<int>(x_.addressing.row * sizeof(T));
    const auto column_bytes = static_cast<int>(x_.addressing.column * sizeof(T));
#pragma unroll
    for (int half = 0; half < kRectanglesInStep<T>; ++half) {
      const PixelPlace at = s_.rectangle(step * kRectanglesInStep<T> + half);
      const int top = at.row * s_.row_stride + row_;
      const int column = at.column * s_.column_stride + column_;
      const bool exists = at.n < s_.images && static_cast<unsigned>(column) < static_cast<unsigned>(s_.width);
      const auto end = static_cast<unsigned>(exists ? max(min(s_.height, top + rows_left_), 0) : 0);
      const char* const first =
          advance(reinterpret_cast<const char*>(channel_ + at.n * x_.addressing.outer), column, column_bytes);
#pragma unroll
      for (int i = 0; i < kWords; ++i) {
        const int row = top + i * s_.patch_rows_at_once;
        bits_[half][i] =
            static_cast<unsigned>(row) < end ? load_constant_bits<sizeof(T)>(advance(first, row, row_bytes)) : 0;
      }
    }
  }

  CONVOY_DEVICE void store(int patch_offset) const {
#pragma unroll
    for (int i = 0; i < kWords; ++i) {
      const int row = i * s_.patch_rows_at_once;
      const std::uint32_t word =
          sizeof(T) == 4 ? bits_[0][i] : __byte_perm(bits_[0][i], bits_[kRectanglesInStep<T> - 1][i], 0x5410);
      if (row < rows_left_)
        *at_shared<Words<1>>(to_ + patch_offset + 4 * row * s_.patch_pitch) = Products::rounded(Words<1>{{word}});
    }
  }

 private:
  static constexpr int kWords = FirstLayerTuning::kPatchWords;

  const FirstLayerSchedule& s_;
  const InputAccessor& x_;
  const T* channel_;
  int row_, column_, rows_left_, to_;
  std::uint32_t bits_[kRectanglesInStep<T>][kWords];
};

/// A thread's share of dy: one vector in every few rows of a rectangle. A slot has a row for each position, and within
/// that for each rectangle.
template <class T>
class RectangleLoader {
 public:
  CONVOY_DEVICE RectangleLoader(const FirstLayerSchedule& s, const Pixels& dy, int first_row) : s_(s), dy_(dy) {
    constexpr int kVectorChannels = kFullAlignment / sizeof(T);
    const auto thread = static_cast<int>(threadIdx.x);
    const int vector_bits = s.row_warp_bits + (sizeof(T) == 2 ? 2 : 3);
    const int channel = (thread & ((1 << vector_bits) - 1)) * kVectorChannels;
    slot_row_ = held(thread >> vector_bits);
    channel_ = held(first_row + channel);
    to_ = held_address((slot_row_ * s.dy_pitch + channel) * kBytes);
  }

  CONVOY_DEVICE void copy(int step, int slot_offset) const {
    const int rows_at_once = FirstLayerTuning::kThreads / (8 * FirstLayerTuning::kWidth) >> s_.row_warp_bits;
    const PixelPlace at = s_.rectangle(step * kRectanglesInStep<T> + slot_row_ % kRectanglesInStep<T>);
    const int column = at.column + slot_row_ / kRectanglesInStep<T> % FirstLayerTuning::kWidth;
    const bool exists = at.n < s_.images && column < s_.dy_width && channel_ < dy_.group_channels;
    const int rows = exists ? s_.dy_height - at.row : 0;
    int row = slot_row_ / (kRectanglesInStep<T> * FirstLayerTuning::kWidth);
    const char* from =
        dy_.data + channel_ * kBytes + ((at.n * s_.dy_height + at.row + row) * s_.dy_width + column) * dy_.pitch;
#pragma unroll 1
    for (int to = to_ + slot_offset; row < s_.rectangle_rows; row += rows_at_once) {
      copy_async(at_shared<char>(to), from, static_cast<unsigned>(row < rows));
      from += rows_at_once * dy_.row;
      to += rows_at_once * s_.dy_row_bytes();
    }
  }

 private:
  static constexpr int kBytes = sizeof(T);

  const FirstLayerSchedule& s_;
  const Pixels& dy_;
  int slot_row_, channel_, to_;
};

/// Adds up what the warps have staged, over those that shared the pixels.
template <class T>
CONVOY_DEVICE void drain_first_layer(const FirstLayerSchedule& s, const SplitSums<T>& output, const float* stages,
                                     int part, int first_row, int first_tap) {
  using Tuning = FirstLayerTuning;
  const auto total = [&](int row, int column_warp, int column) {
    const int first_warp = (column_warp << s.row_warp_bits) + row / Tuning::kWarpRows;
    const float* const first = stages + row % Tuning::kWarpRows * Tuning::kStagePitch + column;
    float sum = 0;
#pragma unroll 1
    for (int warp = first_warp; warp < Tuning::kWarps; warp += Tuning::kWarps / s.pixel_warps()) {
      sum += first[warp * Tuning::kStageFloats];
    }
    return sum;
  };
  const auto thread = static_cast<int>(threadIdx.x);
  const int rows = min(s.tile_rows(), s.filters - first_row);
#pragma unroll 1
  for (int item = thread; item < rows * s.tile_taps; item += Tuning::kThreads) {
    const int row = item / s.tile_taps;
    const int tap = item % s.tile_taps;
    Words<4> quad{};
#pragma unroll
    for (int c = 0; c < 4; ++c) {
      const int column = tap * s.channels.value() + c;
      if (c >= s.channels.value()) continue;
      quad[c] = __float_as_uint(total(row, column / Tuning::kWarpColumns, column % Tuning::kWarpColumns));
    }
    output.put(part, {first_row + row, first_tap + tap, 0}, 1, 0, [&](int) { return quad; });
  }
  if (output.has_bias() && first_tap == 0 && thread < rows) {
    output.put_bias(part, first_row + thread, total(thread, 0, Tuning::kWarpColumns));
  }
}

/// The grid is row tiles by column tiles by parts.
template <class Products>
__global__ void __launch_bounds__(FirstLayerTuning::kThreads, 1)
    first_layer_kernel(const __grid_constant__ FirstLayerSchedule s, const __grid_constant__ InputAccessor x,
                       const __grid_constant__ Pixels dy,
                       const __grid_constant__ SplitSums<typename Products::Element> output) {
  using T = typename Products::Element;
  using Tuning = FirstLayerTuning;
  constexpr int kRows = Tuning::kWarpRows / 16;
  constexpr int kColumns = Tuning::kWarpColumns / 8;
  constexpr std::uint32_t kShortOnes = std::is_same_v<T, Half> ? 0x3c003c00 : 0x3f803f80;
  [[maybe_unused]] constexpr std::uint32_t kOnes = sizeof(T) == 2 ? kShortOnes : 0x3f800000;
  const int first_row = static_cast<int>(blockIdx.x) * s.tile_rows();
  const int first_tap = static_cast<int>(blockIdx.y) * s.tile_taps;
  const auto part = static_cast<int>(blockIdx.z);
  const auto parts = static_cast<int>(gridDim.z);
  const int warp = own_warp();
  const int row_warp = warp & ((1 << s.row_warp_bits) - 1);
  const int column_warp = (warp >> s.row_warp_bits) & ((1 << s.column_warp_bits) - 1);
  const int pixel_warp = warp >> (s.row_warp_bits + s.column_warp_bits);
  const bool adds_bias = held(output.has_bias() && first_tap == 0 && column_warp == 0 ? 1 : 0) != 0;

  // Where this thread finds its fragments for the warp's first row. Spare columns repeat the last tap.
  const int own_dy = held_address(pixel_warp * s.dy_row_bytes() +
                                  (row_warp * Tuning::kWarpRows + Products::own_offset(s.dy_pitch)) * int{sizeof(T)});
  const int pixel_bytes = 4 * s.column_stride * s.channels.value();
  int own_x[kColumns];
#pragma unroll
  for (int j = 0; j < kColumns; ++j) {
    const auto [tap, c] = s.channels.divide(column_warp * Tuning::kWarpColumns + 8 * j + lane_index() / 4);
    const auto [down, right] = s.row_taps.divide(min(first_tap + tap, s.taps - 1));
    const int word = (pixel_warp * s.row_stride + down * s.row_dilation) * s.patch_pitch +
                     right * s.column_dilation * s.channels.value() + c;
    own_x[j] = held_address(s.patches_at() + 4 * word + lane_index() % 4 * pixel_bytes);
  }
  const int own_rows = held((s.rectangle_rows - pixel_warp + s.pixel_warps() - 1) / s.pixel_warps());
  const int dy_step = held(s.pixel_warps() * s.dy_row_bytes());
  const int x_step = held(s.pixel_warps() * s.row_stride * s.patch_pitch * 4);

  PatchLoader<Products> patches(s, x);
  const RectangleLoader<T> rectangles(s, dy, first_row);
  float sums[kRows][kColumns + 1][4] = {};
  int slot = 1;  // So that turn 0 has slot 0.
#pragma unroll 1
  for (int turn = 1 - Tuning::kDySlots, step = part + turn * parts; step < s.steps; ++turn, step += parts) {
    int in_x = (turn & 1) * s.patch_bytes();
    int in_dy = own_dy + slot * s.dy_slot_bytes();
    if (turn >= 0) {
      patches.store(in_x);
      wait_for_copies<Tuning::kDySlots - 2>();
      __syncthreads();  // This step is there, and every warp is done with the last.
    }
    if (turn >= -1 && step + parts < s.steps) patches.fetch(step + parts);
    if (const int ahead = step + (Tuning::kDySlots - 1) * parts; ahead < s.steps) {
      rectangles.copy(ahead, (slot == 0 ? Tuning::kDySlots - 1 : slot - 1) * s.dy_slot_bytes());
    }
    commit_copies();
    slot = slot + 1 == Tuning::kDySlots ? 0 : slot + 1;
#pragma unroll 1
    for (int rows = turn >= 0 ? own_rows : 0; rows > 0; --rows, in_x += x_step, in_dy += dy_step) {
      Words<4> a[kRows];
      Products::load_rows(a, at_shared<T>(in_dy), s.dy_pitch);
#pragma unroll
      for (int i = 0; i < kRows; ++i) a[i] = Products::rounded(a[i]);
#pragma unroll
      for (int j = 0; j < kColumns; ++j) {
        const Words<2> b{
            {*at_shared<std::uint32_t>(own_x[j] + in_x), *at_shared<std::uint32_t>(own_x[j] + in_x + 4 * pixel_bytes)}};
        Products::multiply_column(sums, j, a, b);
      }
      if (adds_bias) Products::multiply_column(sums, kColumns, a, {{kOnes, kOnes}});
    }
  }

  __syncthreads();
  auto* const stages = reinterpret_cast<float*>(shared_memory());
  Products::template stage<Tuning::kStagePitch>(sums, stages + warp * Tuning::kStageFloats);
  __syncthreads();
  drain_first_layer(s, output, stages, part, first_row, first_tap);
}

}  // namespace convoy::detail::CONVOY_GPU::dense::wgrad

// The forward pass, and the data gradient without a stride, for packed NCHW whose rows are not aligned vectors.
//
// A tile is a few whole planes, or some rows of one, so its inputs and its outputs are each one run of memory. Those
// runs move in aligned vectors whatever the plane's extents, and only shared memory is read element by element. A 1-D
// problem counts as planes of one column.
//
//   warps           1 to 8, all alike
//   barriers        two of the whole block, after the copy of x and after the arithmetic
//   shared memory   the run of x at its own alignment, a zero, the run of y as floats, and a 1-D problem's weights
#pragma once

#include <cstdint>

#include "convoy/gpu/arch/async_copy.cuh"
#include "convoy/gpu/common/epilogue/line_epilogue.cuh"
#include "convoy/gpu/depthwise/sliding/windows.cuh"
#include "convoy/gpu/runtime/launch.cuh"

CONVOY_BEGIN_PER_FILE(gpu::depthwise)

inline constexpr int kMostFlatThreads = 256;
inline constexpr int kFlatColumns = 2;      ///< A thread's strip is this wide in a 2-D problem.
inline constexpr int kFlatLineOutputs = 8;  ///< A thread computes this many at a time in a 1-D problem.

struct FlatPlan {
  Axis rows, columns;
  int planes;  ///< Counts the channels of all images.
  int tile_planes = 1, tile_rows = 1, strip_rows = 1;
  Divisor channels, row_tiles;
  Divisor strips, strips_across;  ///< Each plane of a tile has that many down and across, a thread for each.
  int zero_at = 0, staged_start = 0, weights_start = 0;

  FlatPlan(const Correlation& shape, const Shape2d& y)
      : rows(shape.images_as_rows ? shape.columns : shape.rows),
        columns(shape.images_as_rows ? Axis(Pass::forward, {}, 1, 1, 1) : shape.columns),
        planes(static_cast<int>(y.n() * y.c())),
        channels(y.c()) {}

  [[nodiscard]] CONVOY_HOST_DEVICE bool is_1d() const { return columns.taps == 1; }
};

template <class T>
struct FlatParams : FlatPlan {
  using Plan = FlatPlan;
  static constexpr int kVector = Traits<T>::kIsFp32 ? 4 : 8;
  static constexpr LineStep kStep{0, 0, 1};
  using Epilogue = LineEpilogue<T, kVector, 1, Outputs::native_and_contiguous>;

  const char* x;
  Decoder<T> decode;
  FilterReader<T> filter;
  BoundEpilogue affine;  ///< A vector may span two planes, so the scale and the bias are applied before the staging.
  Epilogue rest;

  FlatParams(const FlatPlan& plan, const Problem& problem, const Arguments& args)
      : FlatPlan(plan),
        x(static_cast<const char*>(args.x)),
        decode(problem.x),
        filter(problem, args),
        affine(problem, args),
        rest(rest_of(problem, args)) {}

 private:
  /// The rest of the epilogue sees each tensor as one row.
  static Epilogue rest_of(Problem problem, Arguments args) {
    const auto flatten = [](TensorDesc& z) {
      z.shape = {1, 1, 1, z.shape.elements()};
      z.strides = {0, 0, 0, 1};
    };
    flatten(problem.y);
    if (problem.epilogue.residual_before) flatten(*problem.epilogue.residual_before);
    if (problem.epilogue.residual_after) flatten(*problem.epilogue.residual_after);
    problem.epilogue.alpha = problem.x.quantization.scale = 1;
    args.scale = args.bias = nullptr;
    return {problem, args, kStep};
  }
};

/// A thread's view of its block's tile.
template <class T>
class FlatTile {
 public:
  /// Starts the copy of x.
  CONVOY_DEVICE explicit FlatTile(const FlatParams<T>& p) : p_(p) {
    const auto [plane_tile, row_tile] = p.row_tiles.divide(static_cast<int>(blockIdx.x));
    const int first_plane = plane_tile * p.tile_planes;
    const int planes = min(p.tile_planes, p.planes - first_plane);
    row_ = row_tile * p.tile_rows;
    rows_ = min(p.tile_rows, p.rows.outputs - row_);
    first_output_ = (first_plane * p.rows.outputs + row_) * p.columns.outputs;
    outputs_ = planes * rows_ * p.columns.outputs;
    const int top = row_ * p.rows.down - p.rows.pad;
    input_row_ = min(max(top, 0), p.rows.inputs);
    input_rows_ = max(min(top + (rows_ - 1) * p.rows.down + p.rows.taps, p.rows.inputs) - input_row_, 0);
    const char* const from = p.x + (std::int64_t{first_plane} * p.rows.inputs + input_row_) * pitch();
    const auto shift = static_cast<int>(reinterpret_cast<std::uintptr_t>(from) % 16);
    copy(from, shift, ((planes - 1) * p.rows.inputs + input_rows_) * pitch());

    const Quotient across = p.strips_across.divide(thread_index());
    const Quotient down = p.strips.divide(across.quotient);
    column_ = across.remainder * kFlatColumns;
    strip_ = down.remainder;
    has_work_ = down.quotient < planes;
    plane_ = min(down.quotient, planes - 1);
    channel_ = p.channels.divide(first_plane + plane_).remainder;
    input_ = shift + plane_ * p.rows.inputs * pitch();
    // The run of y lies as far past a multiple of a vector in shared memory as it does in the tensor.
    const int staged = (first_output_ & (FlatParams<T>::kVector - 1)) + plane_ * rows_ * p.columns.outputs;
    staged_ = pinned(p.staged_start + 4 * staged);
    load_channel_values(p.affine, channel_, multiplier_, bias_);
  }

  /// The thread slides down its strip, as in the sliding kernel.
  template <int Taps, int Down>
  CONVOY_DEVICE void compute_strip() const {
    using Move = Movement<T, Taps, Down, 1>;
    constexpr int kInputs = (kFlatColumns - 1) * Down + Taps;
    constexpr int kPadding = 1 << 29;  // Such an offset lands on the zero, so padding costs no branch.
    float weights[Taps][Taps];
#pragma unroll
    for (int i = 0; i < Taps * Taps; ++i) weights[i / Taps][i % Taps] = p_.filter.weight(channel_, i / Taps, i % Taps);
    int offsets[kInputs];
#pragma unroll
    for (int i = 0; i < kInputs; ++i) {
      const int column = column_ * Down - p_.columns.pad + i;
      offsets[i] =
          static_cast<unsigned>(column) < static_cast<unsigned>(p_.columns.inputs) ? column * kBytes : kPadding;
    }
    const int first = strip_ * p_.strip_rows;
    const int count = has_work_ ? min(p_.strip_rows, rows_ - first) : 0;
    const int top = (row_ + first) * Down - p_.rows.pad;
    const int skipped = min(max(-top, 0) / Down, Move::kWarmUp);
    int row = top + skipped * Down - input_row_;
    float* to = staged(first * p_.columns.outputs + column_);
    wait_for_input();

    float slots[Move::kSlots][kFlatColumns] = {};
#pragma unroll 1
    for (int step = skipped - Move::kWarmUp; step < count; ++step) {
#pragma unroll
      for (int i = 0; i < Down; ++i, ++row) {
        const int start =
            static_cast<unsigned>(row) < static_cast<unsigned>(input_rows_) ? input_ + row * pitch() : kPadding;
        float inputs[kInputs];
#pragma unroll
        for (int j = 0; j < kInputs; ++j) inputs[j] = p_.decode(shared_memory() + min(start + offsets[j], p_.zero_at));
#pragma unroll
        for (int j = 0; j < Move::kSlots * kFlatColumns; ++j) {
          const int slot = j / kFlatColumns, b = j % kFlatColumns, r = Move::filter_row(i, slot);
          if (i == 0) slots[slot][b] = slot + 1 < Move::kSlots ? slots[slot + 1][b] : 0;
#pragma unroll
          for (int s = 0; s < Taps && r >= 0; ++s)
            slots[slot][b] = fmaf(inputs[b * Down + s], weights[r][s], slots[slot][b]);
        }
      }
      if (step < 0) continue;
#pragma unroll
      for (int b = 0; b < kFlatColumns; ++b) {
        if (b == 0 || column_ + b < p_.columns.outputs) to[b] = scaled(slots[0][b]);
      }
      to += p_.columns.outputs;
    }
  }

  /// In 1-D, a plane's threads take its outputs in turn, so that neighbours read neighbouring inputs.
  CONVOY_DEVICE void compute_line() const {
    const int taps = p_.rows.taps, threads = p_.strips.value();
    float* const weights = reinterpret_cast<float*>(shared_memory() + p_.weights_start) + plane_ * taps;
    for (int s = strip_; s < taps && has_work_; s += threads) weights[s] = p_.filter.weight(channel_, 0, s);
    wait_for_input();

    const auto start_of = [&](int output) { return (row_ + output) * p_.rows.down - p_.rows.pad - input_row_; };
    const int last_start = input_rows_ - taps;
#pragma unroll 1
    for (int first = strip_; first < rows_ && has_work_; first += kFlatLineOutputs * threads) {
      const char* inputs[kFlatLineOutputs];
#pragma unroll
      for (int i = 0; i < kFlatLineOutputs; ++i)
        inputs[i] = shared_memory() + input_ + max(min(start_of(first + i * threads), last_start), 0) * kBytes;
      float accumulators[kFlatLineOutputs] = {};
#pragma unroll 4
      for (int s = 0; s < taps; ++s) {
#pragma unroll
        for (int i = 0; i < kFlatLineOutputs; ++i)
          accumulators[i] = fmaf(p_.decode(inputs[i] + s * kBytes), weights[s], accumulators[i]);
      }
#pragma unroll
      for (int i = 0; i < kFlatLineOutputs; ++i) {
        if (first + i * threads < rows_) *staged(first + i * threads) = scaled(accumulators[i]);
      }
    }

    // A window that reaches into the padding was moved inside above, and is now computed in its own place.
    const auto redo = [&](int output) {
      const int start = start_of(output);
      float accumulator = 0;
#pragma unroll 1
      for (int s = max(-start, 0); s < min(taps, input_rows_ - start); ++s)
        accumulator = fmaf(p_.decode(shared_memory() + input_ + (start + s) * kBytes), weights[s], accumulator);
      *staged(output) = scaled(accumulator);
    };
    if (!has_work_ || strip_ >= rows_) return;
    for (int output = strip_; output < rows_ && start_of(output) < 0; output += threads) redo(output);
    const int last = rows_ - 1 - p_.strips.divide(rows_ - 1 - strip_).remainder;
    for (int output = last; output >= 0 && start_of(output) > last_start; output -= threads) redo(output);
  }

  CONVOY_DEVICE void store() const {
    constexpr int kVector = FlatParams<T>::kVector;
    constexpr typename FlatParams<T>::Epilogue::Affine kIdentity{{1}, {0}};
    const int shift = first_output_ & (kVector - 1);
#pragma unroll 1
    for (int i = kVector * thread_index(); i < shift + outputs_; i += kVector * block_threads()) {
      Words<4> words[kVector / 4];
#pragma unroll
      for (int j = 0; j < kVector / 4; ++j)
        words[j] = load_words<4>(shared_memory() + p_.staged_start + 4 * i + 16 * j);
      float values[kVector];
      change_each(values, [&](float, int j) { return __uint_as_float(words[j / 4][j % 4]); });
      const unsigned present = (1U << min(shift + outputs_ - i, kVector)) - (1U << max(shift - i, 0));
      const int at = first_output_ - shift + i;
      p_.rest.finish(values, kIdentity, {0, 0, 0, at, present, p_.rest.address_of(0, 0, 0, at)}, NoFunctor{});
    }
  }

 private:
  static constexpr int kBytes = Traits<T>::kBytes;

  [[nodiscard]] CONVOY_DEVICE int pitch() const { return p_.columns.inputs * kBytes; }
  [[nodiscard]] CONVOY_DEVICE float scaled(float value) const { return fmaf(value, multiplier_[0], bias_[0]); }

  [[nodiscard]] CONVOY_DEVICE float* staged(int output) const {
    return reinterpret_cast<float*>(shared_memory() + staged_) + output;
  }

  /// The few elements before the first whole vector and after the last are copied one by one.
  CONVOY_DEVICE void copy(const char* from, int shift, int bytes) const {
    char* const to = shared_memory() + shift;
    const int thread = thread_index();
    const int head = min(-shift & 15, bytes);
    const int body = (bytes - head) & ~15;
#pragma unroll 1
    for (int i = head + 16 * thread; i < head + body; i += 16 * block_threads()) copy_async(to + i, from + i);
    commit_copies();
    const int loose = thread * kBytes + (thread * kBytes < head ? 0 : body);
    if (loose < bytes) *reinterpret_cast<BitsOf<kBytes>*>(to + loose) = load_constant_bits<kBytes>(from + loose);
    if (thread == 0) p_.decode.store_zero(shared_memory() + p_.zero_at);
  }

  static CONVOY_DEVICE void wait_for_input() {
    wait_for_copies<0>();
    __syncthreads();
  }

  const FlatParams<T>& p_;
  int row_, rows_, input_row_, input_rows_, first_output_, outputs_;  ///< These describe the tile.
  int plane_, channel_, strip_, column_;                              ///< These describe the thread's strip.
  int input_;             ///< Where row input_row_ of the thread's plane starts in shared memory.
  std::uint32_t staged_;  ///< Where the plane's first output waits in shared memory.
  bool has_work_;
  float multiplier_[1], bias_[1];
};

template <class T>
__global__ void __launch_bounds__(kMostFlatThreads, 4)
    flat_kernel(const __grid_constant__ FlatParams<T> p, const NoFunctor /*functor*/) {
  const FlatTile<T> tile(p);
  if (p.is_1d()) {
    tile.compute_line();
  } else if (p.rows.taps == 3) {
    p.rows.down == 1 ? tile.template compute_strip<3, 1>() : tile.template compute_strip<3, 2>();
  } else {
    p.rows.down == 1 ? tile.template compute_strip<5, 1>() : tile.template compute_strip<5, 2>();
  }
  __syncthreads();
  tile.store();
}

CONVOY_END_PER_FILE

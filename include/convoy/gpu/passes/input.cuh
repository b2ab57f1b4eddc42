// The pass that writes an input through its prologue, upsampled and padded. A thread keeps to a few channels of one
// image, so it loads their scales and shifts once, and has several pieces of them in flight.
//
//   warps           8, all alike
//   barriers        none
//   shared memory   none
#pragma once

#include <algorithm>
#include <cstdint>
#include <type_traits>

#include "convoy/core/passes.hpp"
#include "convoy/gpu/common/indexing/divisor.cuh"
#include "convoy/gpu/common/indexing/padded_axis.cuh"
#include "convoy/gpu/common/indexing/pieces.cuh"
#include "convoy/gpu/common/prologue/pieces.cuh"
#include "convoy/gpu/runtime/items_kernel.cuh"

CONVOY_BEGIN_PER_FILE(gpu)

inline constexpr int kInputPassThreads = 256;
inline constexpr int kPiecesInFlight = 4;

/// One axis of the result.
struct ResampledAxis {
  PaddedAxis upsampled;
  Divisor upsampling;
  int pad_before;

  explicit ResampledAxis(const SpatialAxis& axis)
      : upsampled{static_cast<int>(axis.upsampled()), axis.resampling.padding_mode},
        upsampling(axis.resampling.upsampling),
        pad_before(static_cast<int>(axis.conv.pad_before)) {}

  [[nodiscard]] CONVOY_DEVICE int source(int position) const {
    return upsampling.divide(upsampled.source(position - pad_before)).quotient;
  }
};

/// A piece is a vector of one pixel's channels, a vector of one channel's pixels, or a single element.
struct InputPieces {
  InputAccessor from;
  OutputAccessor to;
  BoundPrologue prologue;
  ResampledAxis rows, columns;
  bool resamples, channels_first;  ///< Neighbouring threads take neighbouring channels, and not pixels.
  Divisor inner, outer;            ///< An image's threads are counted by these two, in that order.
  Divisor row_pieces;
  int images, plane_pieces;
  int plane_threads;  ///< Also the pieces from one of a thread's to its next.
};

template <class T, class To, int Channels, int Pixels>
__global__ void __launch_bounds__(kInputPassThreads) input_pass_kernel(const __grid_constant__ InputPieces p) {
  constexpr int kBytes = Channels * Pixels * Traits<T>::kBytes, kToBytes = Channels * Pixels * Traits<To>::kBytes;
  const Quotient inner = p.inner.divide(static_cast<int>(blockIdx.x * kInputPassThreads + threadIdx.x));
  const auto [n, outer] = p.outer.divide(inner.quotient);
  if (n >= p.images) return;
  const int c = (p.channels_first ? inner.remainder : outer) * Channels;
  const T* const from = static_cast<const T*>(p.from.data) + p.from.addressing.offset({n, c, 0, 0});
  To* const to = static_cast<To*>(p.to.data) + p.to.addressing.offset({n, c, 0, 0});
  const PrologueFactors<Channels> factors(p.prologue, n, c);

#pragma unroll 1
  for (int first = p.channels_first ? outer : inner.remainder; first < p.plane_pieces;
       first += kPiecesInFlight * p.plane_threads) {
    Words<ceil_div(kBytes, 4)> pieces[kPiecesInFlight];
    To* places[kPiecesInFlight];
#pragma unroll
    for (int i = 0; i < kPiecesInFlight; ++i) {
      auto [row, column] = p.row_pieces.divide(min(first + i * p.plane_threads, p.plane_pieces - 1));
      places[i] = to + row * p.to.addressing.row + column * Pixels * p.to.addressing.column;
      if (p.resamples) {
        row = p.rows.source(row);
        if constexpr (Pixels == 1) column = p.columns.source(column);
      }
      pieces[i] =
          load_constant_piece<kBytes>(from + row * p.from.addressing.row + column * Pixels * p.from.addressing.column);
    }
    const auto store = [&](const auto& results) {
#pragma unroll
      for (int i = 0; i < kPiecesInFlight; ++i) {
        if (first + i * p.plane_threads >= p.plane_pieces) break;
        if constexpr (kToBytes >= 4) {
          store_words(places[i], results[i]);
        } else {
          *places[i] = element_of<To>(results[i], 0);
        }
      }
    };
    if constexpr (!std::is_same_v<T, To>) {
      Words<ceil_div(kToBytes, 4)> results[kPiecesInFlight];
      apply_prologue<T, To, Channels * Pixels>(p.prologue.activation, factors, pieces, results, p.to.quantization);
      store(results);
    } else {
      if constexpr (Traits<T>::kBytes > 1) {
        if (!p.prologue.is_none())
          apply_prologue<T, T, Channels * Pixels>(p.prologue.activation, factors, pieces, pieces);
      }
      store(pieces);
    }
  }
}

/// To is T, unless the prologue quantises.
template <class T, class To = T>
class InputPassKernels {
 public:
  Status load(const Device& device) const {
    for (const Function& kernel : kernels_) CONVOY_TRY(load_kernel(kernel, device));
    return by_definition_.load(device);
  }

  Status launch(InputPass pass, const Queue& queue) const {
    TensorDesc &from = pass.arrays.from, &to = pass.arrays.to;
    if (to.empty()) return {};
    if (!has_short_counts(pass)) return by_definition_.launch(queue.stream, InputPassItems(pass));
    const auto resamples = [](const SpatialAxis& axis) { return axis.resampling.upsampling > 1 || axis.is_padded(); };
    const bool is_plain = !resamples(pass.rows) && !resamples(pass.columns);
    if (is_plain && can_join(from, 2, 3) && can_join(to, 2, 3)) {
      join(from, 2, 3, 3);
      join(to, 2, 3, 3);
    }
    const auto has_vectors = [&](bool along_channels) {
      return has_pieces(from, along_channels, kFullAlignment) &&
             has_pieces(to, along_channels, kVector * Traits<To>::kBytes);
    };
    const bool along_channels = has_vectors(true) && to.shape.c() % kVector == 0;
    const bool along_pixels = !along_channels && !resamples(pass.columns) && has_vectors(false);

    const std::int64_t channel_pieces = to.shape.c() / (along_channels ? kVector : 1);
    const std::int64_t row_pieces = to.shape.w() / (along_pixels ? kVector : 1);
    const std::int64_t plane_pieces = to.shape.h() * row_pieces, planes = to.shape.n() * channel_pieces;
    // A large tensor's threads take several turns, which spreads the cost of their factors.
    const std::int64_t turns =
        std::clamp<std::int64_t>(planes * plane_pieces / (kPiecesInFlight * 16384 * queue.multiprocessors), 1, 4);
    const std::int64_t plane_threads = ceil_div(plane_pieces, kPiecesInFlight * turns);
    const bool channels_first = along_channels || (!along_pixels && to.strides.c() < to.strides.w());
    const InputPieces pieces{{from, pass.arrays.source},
                             {to, pass.arrays.destination},
                             pass.prologue,
                             ResampledAxis(pass.rows),
                             ResampledAxis(pass.columns),
                             !is_plain,
                             channels_first,
                             Divisor(channels_first ? channel_pieces : plane_threads),
                             Divisor(channels_first ? plane_threads : channel_pieces),
                             Divisor(row_pieces),
                             static_cast<int>(to.shape.n()),
                             static_cast<int>(plane_pieces),
                             static_cast<int>(plane_threads)};
    const dim3 grid(static_cast<unsigned>(ceil_div(planes * plane_threads, kInputPassThreads)));
    return launch_kernel(kernels_[(along_channels ? 1 : 0) + (along_pixels ? 2 : 0)], {grid, kInputPassThreads},
                         queue.stream, pieces);
  }

 private:
  using Function = void (*)(InputPieces);
  static constexpr int kVector = kFullAlignment / Traits<T>::kBytes;

  /// Whether 32 bits can count the threads and the positions, and PaddedAxis can follow the padding.
  static bool has_short_counts(const InputPass& pass) {
    const AnyShape& to = pass.arrays.to.shape;
    return to.h() * to.w() < (1 << 29) && to.n() * to.c() * ceil_div(to.h() * to.w(), kPiecesInFlight) < (1 << 30) &&
           PaddedAxis::can_follow(pass.rows) && PaddedAxis::can_follow(pass.columns);
  }

  Function kernels_[3] = {input_pass_kernel<T, To, 1, 1>, input_pass_kernel<T, To, kVector, 1>,
                          input_pass_kernel<T, To, 1, kVector>};
  ItemsKernel<InputPassItems> by_definition_;
};

CONVOY_END_PER_FILE

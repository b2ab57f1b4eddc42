// What TMA cannot do to the pixels that it loads: a prologue, and padding other than zeros. A consumer rewrites its
// stage in place, while the tensor cores work for the other one.
#pragma once

#include <cstdint>

#include "convoy/gpu/arch/named_barriers.cuh"
#include "convoy/gpu/common/indexing/padded_axis.cuh"
#include "convoy/gpu/common/prologue/pieces.cuh"
#include "convoy/gpu/dense/sm90/halo/schedule.cuh"

CONVOY_BEGIN_PER_FILE(gpu::dense)

struct HaloTransform {
  bool has_prologue, repeats_pixels, is_padded;
  BoundPrologue prologue;
  PixelRows x;  ///< It has its frames as rows.
  PaddedAxis frames, rows, columns;
  int channels;

  [[nodiscard]] CONVOY_DEVICE bool is_needed() const { return has_prologue || repeats_pixels; }
};

/// A whole consumer makes one for each load. All of a tile's pixels lie in one image.
template <class T>
class StageTransform {
 public:
  CONVOY_DEVICE StageTransform(const HaloSchedule& s, const HaloTransform& how, int first_pixel, const HaloLoad& load,
                               char* stage)
      : s_(s),
        how_(how),
        tap_(load.offset),
        start_(s.counted.counted_plane.divide(first_pixel)),
        channel_(s.own_channels().input + load.k_block * s.row_bytes / Traits<T>::kBytes),
        stage_(stage) {}

  /// `await()` returns when the stage has landed.
  template <class Await>
  CONVOY_DEVICE void run(Await await) const {
    if constexpr (Traits<T>::kIs16Bit) {
      if (how_.has_prologue) {
        // The channels that TMA has filled with zeros stay so.
        const int byte = member() * kFullAlignment & (s_.row_bytes - 1), c = channel_ + byte / Traits<T>::kBytes;
        const PrologueFactors<kVectorChannels> factors(how_.prologue, start_.quotient, c < how_.channels ? c : 0);
        await();
        if (how_.repeats_pixels) {
          repeat_pixels();
          meet();
        }
        if (c < how_.channels) apply(factors);
        if (how_.is_padded) {
          meet();
          restore_zeros();
        }
        return hand_over();
      }
    }
    await();
    repeat_pixels();
    hand_over();
  }

 private:
  static constexpr int kVectorChannels = kFullAlignment / Traits<T>::kBytes;
  static constexpr int kMostVectors = kKBlockBytes / kFullAlignment;

  static CONVOY_DEVICE int member() { return thread_index() % kWarpgroupThreads; }
  static CONVOY_DEVICE void meet() {
    sync_threads(kConsumerBarrier + thread_index() / kWarpgroupThreads, kWarpgroupThreads);
  }

  static CONVOY_DEVICE void hand_over() {
    async_proxy_fence();
    meet();
  }

  [[nodiscard]] CONVOY_DEVICE char* place_of(int row, int byte) const {
    return stage_ + swizzled_offset(s_.row_bytes, row, byte);
  }

  /// A thread looks at one row of the stage at a time. If that is padding, it calls each(row, frame, line, column) with
  /// the pixel that is repeated there. One of the three is -1 for zeros.
  template <class Each>
  CONVOY_DEVICE void for_each_row_of_padding(Each each) const {
#pragma unroll 1
    for (int row = member(); row < s_.load_rows; row += kWarpgroupThreads) {
      const PixelPlace corner = s_.pixels.window(start_.remainder + row);
      const int d = corner.n * s_.frames.stride - s_.frames.pad_front + tap_.deep;
      const int h = corner.row + tap_.down, w = corner.column + tap_.right;
      if (how_.frames.holds(d) && how_.rows.holds(h) && how_.columns.holds(w)) continue;
      each(row, how_.frames.source(d), how_.rows.source(h), how_.columns.source(w));
    }
  }

  CONVOY_DEVICE void repeat_pixels() const {
    const int bytes = min(s_.row_bytes, (how_.channels - channel_) * Traits<T>::kBytes);
    for_each_row_of_padding([&, &x = how_.x](int row, int frame, int line, int column) {
      if ((frame | line | column) < 0) return;
      const char* const from = x.data + start_.quotient * x.outer + (frame * how_.rows.extent + line) * x.row +
                               column * x.column + channel_ * Traits<T>::kBytes;
      Words<4> vectors[kMostVectors];
#pragma unroll
      for (int i = 0; i < kMostVectors; ++i)
        vectors[i] = load_if<4>(i * kFullAlignment < bytes, from + i * kFullAlignment);
#pragma unroll
      for (int i = 0; i < kMostVectors; ++i) {
        if (i * kFullAlignment < bytes) store_words(place_of(row, i * kFullAlignment), vectors[i]);
      }
    });
  }

  CONVOY_DEVICE void restore_zeros() const {
    for_each_row_of_padding([&](int row, int frame, int line, int column) {
#pragma unroll
      for (int byte = 0; byte < kKBlockBytes; byte += kFullAlignment) {
        if ((frame | line | column) < 0 && byte < s_.row_bytes)
          store_words(stage_ + row * s_.row_bytes + byte, Words<4>{});
      }
    });
  }

  /// A thread takes the same 16 bytes of every few rows, which are all swizzled alike.
  CONVOY_DEVICE void apply(const PrologueFactors<kVectorChannels>& factors) const {
    constexpr int kAtOnce = 3, kStep = kWarpgroupThreads * kFullAlignment;
    const int end = s_.load_rows * s_.row_bytes;
#pragma unroll 1
    for (int first = swizzled_offset(s_.row_bytes, 0, member() * kFullAlignment); first < end;
         first += kAtOnce * kStep) {
      Words<4> vectors[kAtOnce] = {};
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        if (first + i * kStep < end) vectors[i] = load_words<4>(stage_ + first + i * kStep);
      }
      apply_prologue<T, T, kVectorChannels>(how_.prologue.activation, factors, vectors, vectors);
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        if (first + i * kStep < end) store_words(stage_ + first + i * kStep, vectors[i]);
      }
    }
  }

  const HaloSchedule& s_;
  const HaloTransform& how_;
  TapOffset tap_;
  Quotient start_;  ///< The image, and the first pixel in it.
  int channel_;
  char* stage_;
};

CONVOY_END_PER_FILE

// What TMA cannot do to the pixels that it loads: a prologue, and padding other than zeros. A consumer rewrites its
// stage in place, while the tensor cores work for the other one.
#pragma once

#include <cstdint>

#include "convoy/gpu/common/indexing/padded_axis.cuh"
#include "convoy/gpu/common/prologue/pieces.cuh"
#include "convoy/gpu/dense/sm90/halo/schedule.cuh"

CONVOY_BEGIN_PER_FILE(gpu::dense)

struct HaloTransform {
  bool has_prologue, repeats_pixels;
  BoundPrologue prologue;
  PixelRows x;  ///< It has its frames as rows.
  PaddedAxis frames, rows, columns;
  int channels;

  [[nodiscard]] CONVOY_DEVICE bool is_needed() const { return has_prologue || repeats_pixels; }
};

/// A thread takes the same 16 bytes of every few rows. All of a tile's pixels lie in one image.
template <class T>
class StageTransform {
 public:
  CONVOY_DEVICE StageTransform(const HaloSchedule& s, const HaloTransform& how, int first_pixel, int first_channel,
                               const HaloLoad& load)
      : s_(s),
        how_(how),
        tap_(load.offset),
        start_(s.counted.counted_plane.divide(first_pixel)),
        byte_(member() * kFullAlignment & (s.row_bytes - 1)),
        channel_(first_channel + (load.k_block * s.row_bytes + byte_) / Traits<T>::kBytes) {}

  /// `await()` returns when the stage has landed.
  template <class Await>
  CONVOY_DEVICE void run(char* stage, Await await) const {
    const bool has_channels = channel_ < how_.channels;
    if constexpr (Traits<T>::kIs16Bit) {
      if (how_.has_prologue) {
        const PrologueFactors<kVectorChannels> factors(how_.prologue, start_.quotient, has_channels ? channel_ : 0);
        await();
        if (has_channels) rewrite_all(stage, factors);
        return;
      }
    }
    await();
#pragma unroll 1
    for (int row = first_row(); row < s_.load_rows && has_channels; row += row_step()) {
      const Source source = source_of(row);
      if (source.address != nullptr) store_words(place_of(stage, row), load_words<4>(source.address));
    }
  }

 private:
  static constexpr int kVectorChannels = kFullAlignment / Traits<T>::kBytes;

  struct Source {
    bool has_landed;
    const char* address;  ///< Of the pixel that the padding repeats here, if any.
  };

  static CONVOY_DEVICE int member() { return thread_index() % kWarpgroupThreads; }
  [[nodiscard]] CONVOY_DEVICE int row_bits() const { return 31 - __clz(s_.row_bytes); }
  [[nodiscard]] CONVOY_DEVICE int first_row() const { return member() * kFullAlignment >> row_bits(); }
  [[nodiscard]] CONVOY_DEVICE int row_step() const { return kWarpgroupThreads * kFullAlignment >> row_bits(); }

  [[nodiscard]] CONVOY_DEVICE char* place_of(char* stage, int row) const {
    return stage + swizzled_offset(s_.row_bytes, row, byte_);
  }

  [[nodiscard]] CONVOY_DEVICE Source source_of(int row) const {
    if (row >= s_.load_rows || start_.remainder + row >= s_.counted.plane) return {};
    const PixelPlace corner = s_.pixels.window(start_.remainder + row);
    const int d = corner.n * s_.frames.stride - s_.frames.pad_front + tap_.deep;
    const int h = corner.row + tap_.down, w = corner.column + tap_.right;
    if (how_.frames.holds(d) && how_.rows.holds(h) && how_.columns.holds(w)) return {true, nullptr};
    if (!how_.repeats_pixels) return {};
    const int frame = how_.frames.source(d), line = how_.rows.source(h), column = how_.columns.source(w);
    if ((frame | line | column) < 0) return {};
    const PixelRows& x = how_.x;
    return {false, x.data + start_.quotient * x.outer + (frame * how_.rows.extent + line) * x.row + column * x.column +
                       channel_ * Traits<T>::kBytes};
  }

  CONVOY_DEVICE void rewrite_all(char* stage, const PrologueFactors<kVectorChannels>& factors) const {
    constexpr int kAtOnce = 3;
#pragma unroll 1
    for (int first = first_row(); first < s_.load_rows; first += kAtOnce * row_step()) {
      Words<4> vectors[kAtOnce] = {};
      bool exists[kAtOnce];
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        const Source source = source_of(first + i * row_step());
        exists[i] = source.has_landed || source.address != nullptr;
        if (source.has_landed) vectors[i] = load_words<4>(place_of(stage, first + i * row_step()));
        if (source.address != nullptr) vectors[i] = load_words<4>(source.address);
      }
      apply_prologue<T, kVectorChannels>(how_.prologue.activation, factors, vectors);
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        if (exists[i]) store_words(place_of(stage, first + i * row_step()), vectors[i]);
      }
    }
  }

  const HaloSchedule& s_;
  const HaloTransform& how_;
  TapOffset tap_;
  Quotient start_;  ///< The image, and the first pixel in it.
  int byte_, channel_;
};

CONVOY_END_PER_FILE

// Converts planes (NCHW or VECT_C4) into pixels that are aligned 16-byte vectors (NHWC or VECT_C32).
//
// A change of type leaves too few instructions for the general tiles of repack.cuh. Here only the source passes through
// shared memory: a thread collects a vector's channels from there, and stores it from its registers.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "convoy/gpu/common/operands/repack.cuh"

namespace convoy::detail::CONVOY_GPU::layout {

/// A block takes a tile of channels by pixels. Distances are in bytes.
struct Interleave {
  static constexpr int kThreads = 128;
  static constexpr int kTileElements = 8192;
  static constexpr int kLeastChannels = 32;
  static constexpr int kLeastPixels = 64;
  static constexpr int kThreadElements = 4 * repack::kQuads;  ///< One vector of bytes, or more of a wider type.

  struct Steps {
    int outer, channel_tile, pixel;

    Steps(const TensorDesc& t, const std::array<repack::Axis, 3>& axes, std::size_t side, int tile_channels)
        : outer(static_cast<int>(axes[1].strides[side]) * size_of(t.type)),
          channel_tile(tile_channels < t.shape.c()
                           ? static_cast<int>(addressing_of(t).channel_offset(tile_channels)) * size_of(t.type)
                           : 0),
          pixel(static_cast<int>(axes[0].strides[side]) * size_of(t.type)) {}
  };

  Bounds source;
  char* destination;
  Divisor vectors;  ///< Of a pixel in a tile.
  int tile_channels;
  Steps from, to;
  int plane_bytes, tile_planes;
  int pixels, tile_pixels = 0;
  int pixels_apart, pixels_at_once;  ///< Between a thread's vectors, and of all the threads together.
  int chunk_bits = 3;                ///< Of the threads that load a plane.
  Divisor channel_tiles, pixel_tiles;
  bool has_quads;

  // In shared memory, a skew after the planes of each vector spreads a pixel's vectors over the banks.
  int pitch = 0, skew = 0, vector_plane_bits = 0;
  int offsets[kThreadElements] = {};  ///< Of a thread's elements from its first.
  LaunchShape shape;

  static bool takes(const Conversion& job) {
    const TensorDesc& from = job.from;
    const TensorDesc& to = job.to;
    if (to.empty() || from.shape.c() != to.shape.c() || to.shape.c() % kLeastChannels != 0) return false;
    const std::array<repack::Axis, 3> axes = repack::joined_axes(job);
    const bool has_planes = axes[0].extent >= kLeastPixels && axes[0].strides[0] == from.lanes && axes[2].extent == 1 &&
                            (from.lanes == 1 || (from.lanes == 4 && size_of(from.type) == 1 &&
                                                 alignment_of_rows(job.source, from, axes, 0) >= 4));
    const bool has_vectors = (to.lanes == 1 ? to.strides.c() == 1 : to.lanes == kLeastChannels) &&
                             alignment_of_rows(job.destination, to, axes, 1) == kChunkBytes &&
                             axes[0].strides[1] * size_of(to.type) % kChunkBytes == 0 && vectors_in_tile(to) > 0;
    return has_planes && has_vectors && from.span_bytes() <= INT32_MAX && to.span_bytes() <= INT32_MAX;
  }

  explicit Interleave(const Conversion& job) : Interleave(job, repack::joined_axes(job)) {}

 private:
  Interleave(const Conversion& job, const std::array<repack::Axis, 3>& axes)
      : source{static_cast<const char*>(job.source), static_cast<const char*>(job.source) + job.from.span_bytes()},
        destination(static_cast<char*>(job.destination)),
        vectors(vectors_in_tile(job.to)),
        tile_channels(vectors.value() * kChunkBytes / size_of(job.to.type)),
        from(job.from, axes, 0, tile_channels),
        to(job.to, axes, 1, tile_channels),
        plane_bytes(static_cast<int>(addressing_of(job.from).channel) * size_of(job.from.type)),
        tile_planes(tile_channels / job.from.lanes),
        pixels(static_cast<int>(axes[0].extent)),
        pixels_apart(kThreads / vectors.value()),
        pixels_at_once(pixels_apart * size_of(job.to.type)),
        channel_tiles(job.to.shape.c() / tile_channels),
        has_quads(job.from.lanes == 4) {
    // Planes that start anywhere need a chunk more than their bytes fill.
    const int spare = alignment_of_rows(job.source, job.from, axes, 0) == kChunkBytes ? 0 : kChunkBytes;
    cut_planes(spare);
    const int shared_bytes = lay_out_shared_memory(job.from.lanes, spare);
    const auto blocks = static_cast<unsigned>(axes[1].extent) * channel_tiles.value() * pixel_tiles.value();
    shape = {dim3(blocks), kThreads, static_cast<std::size_t>(shared_bytes)};
  }

  /// Of the first pixel in every image and plane.
  static int alignment_of_rows(const void* data, const TensorDesc& t, const std::array<repack::Axis, 3>& axes,
                               std::size_t side) {
    const bool has_planes = side == 0 || t.lanes > 1;
    const std::int64_t strides = axes[1].strides[side] | (has_planes ? addressing_of(t).channel : 0);
    return alignment_of(reinterpret_cast<std::uintptr_t>(data) | static_cast<std::uint64_t>(strides * size_of(t.type)));
  }

  /// 0 if tiles would write too little of each pixel.
  static int vectors_in_tile(const TensorDesc& to) {
    const std::int64_t in_pixel = (to.lanes > 1 ? to.lanes : to.shape.c()) * size_of(to.type) / kChunkBytes;
    for (const int count : {8, 6, 4}) {
      if (in_pixel % count == 0) return count;
    }
    return in_pixel == 2 ? 2 : 0;
  }

  void cut_planes(int spare) {
    while ((2 * kChunkBytes << chunk_bits) <= kTileElements / tile_channels * from.pixel) ++chunk_bits;
    const int most = ((kChunkBytes << chunk_bits) - spare) / from.pixel;
    pixel_tiles = Divisor(ceil_div(pixels, most));
    tile_pixels = std::min(spare == 0 ? most : ceil_div(pixels, pixel_tiles.value()), pixels);
  }

  /// Returns its size, which lets threads read past the last pixel.
  int lay_out_shared_memory(int lanes, int spare) {
    constexpr int kBankBytes = 128;
    const int vector_channels = tile_channels / vectors.value();
    while ((lanes << vector_plane_bits) < vector_channels) ++vector_plane_bits;
    pitch = round_up(tile_pixels * from.pixel, kChunkBytes) + spare + plane_bytes % kChunkBytes;
    const int vector_bytes = pitch << vector_plane_bits;
    skew = (kBankBytes / vectors.value() / kChunkBytes - vector_bytes / kChunkBytes) * kChunkBytes & (kBankBytes - 1);
    for (int i = 0; i < kThreadElements; ++i) {
      const int c = i % vector_channels;
      offsets[i] = i / vector_channels * pixels_apart * from.pixel + c / lanes * pitch + c % lanes;
    }
    return vectors.value() * (vector_bytes + skew) + pixels_at_once * from.pixel + kChunkBytes;
  }
};

/// A thread's elements in shared memory, which a mover reads like repack::Quads.
struct StagedElements {
  const Interleave& s;
  const char* first;

  template <int Bytes>
  CONVOY_DEVICE void load(Words<Bytes> (&quads)[repack::kQuads], std::uint32_t /*absent*/) const {
    if (Bytes == 1 && s.has_quads) {
#pragma unroll
      for (int i = 0; i < repack::kQuads; ++i) quads[i] = load_words<Bytes>(first + s.offsets[4 * i]);
      return;
    }
#pragma unroll
    for (int i = 0; i < repack::kQuads; ++i) {
      quads[i] = repack::quad_of<Bytes>(
          [&](int c) { return *reinterpret_cast<const BitsOf<Bytes>*>(first + s.offsets[4 * i + c]); });
    }
  }
};

/// Where they go.
struct PixelVectors {
  const Interleave& s;
  char* first;
  int pixels;  ///< From the first on.

  template <int Bytes>
  CONVOY_DEVICE void store(const Words<Bytes> (&quads)[repack::kQuads]) const {
#pragma unroll
    for (int i = 0; i < Bytes; ++i) {
      Words<4> vector;
#pragma unroll
      for (int j = 0; j < 4; ++j) vector[j] = quads[(4 * i + j) / Bytes][j % Bytes];
      store_if(i * s.pixels_apart < pixels, advance(first, i * s.pixels_apart, s.to.pixel), vector);
    }
  }
};

template <class Mover>
__global__ void __launch_bounds__(Interleave::kThreads)
    interleave_kernel(const __grid_constant__ Interleave s, const Mover mover) {
  const auto thread = static_cast<int>(threadIdx.x);
  const Quotient by_channels = s.channel_tiles.divide(static_cast<int>(blockIdx.x));
  const Quotient by_pixels = s.pixel_tiles.divide(by_channels.quotient);
  const int first_pixel = by_pixels.remainder * s.tile_pixels;
  const int pixels = min(s.tile_pixels, s.pixels - first_pixel);
  const auto offset_of_tile = [&](const Interleave::Steps& steps) {
    return by_pixels.quotient * steps.outer + by_channels.remainder * steps.channel_tile + first_pixel * steps.pixel;
  };

  const char* const from = s.source.begin + offset_of_tile(s.from);
  char* const staged = shared_memory() + phase_of(from);
  const int row_bytes = pixels * s.from.pixel;
#pragma unroll 1
  for (int plane = thread >> s.chunk_bits; plane < s.tile_planes; plane += Interleave::kThreads >> s.chunk_bits) {
    const char* const row = advance(from, plane, s.plane_bytes);
    const int offset = (thread & ((1 << s.chunk_bits) - 1)) * kChunkBytes - phase_of(row);
    char* const to = staged + plane * s.pitch + (plane >> s.vector_plane_bits) * s.skew;
    if (offset < row_bytes) start_loading_chunk(row + offset, to + offset, -offset, row_bytes - offset, s.source);
  }
  commit_copies();

  const Quotient own = s.vectors.divide(thread);
  const int pixel = own.quotient;
  StagedElements in{s, staged + own.remainder * ((s.pitch << s.vector_plane_bits) + s.skew) + pixel * s.from.pixel};
  PixelVectors out{s, advance(s.destination + (offset_of_tile(s.to) + own.remainder * kChunkBytes), pixel, s.to.pixel),
                   pixel < s.pixels_apart ? pixels - pixel : 0};
  wait_for_copies<0>();
  __syncthreads();
#pragma unroll 1
  for (; out.pixels > 0; out.pixels -= s.pixels_at_once) {
    mover(in, out);
    in.first += s.pixels_at_once * s.from.pixel;
    out.first = advance(out.first, s.pixels_at_once, s.to.pixel);
  }
}

}  // namespace convoy::detail::CONVOY_GPU::layout

// The device code of the conversions that change a type: a mover for the general tiles of repack.cuh, and a kernel that
// turns planes (NCHW or VECT_C4) into pixels of aligned 16-byte vectors (NHWC or VECT_C32).
//
// That kernel exists because a change of type leaves too few instructions for the general tiles. All its warps do
// alike.
//
//   Shared memory   the tile's planes, copied with cp.async; the output never passes through it
//   Barriers        one, between those copies and the threads that each gather a vector's channels and store it
#pragma once

#include <cstdint>

#include "convoy/gpu/common/epilogue/pack.cuh"
#include "convoy/gpu/common/epilogue/quantizer.cuh"
#include "convoy/gpu/common/operands/repack.cuh"

CONVOY_BEGIN_PER_FILE(gpu::layout)

/// Both types are run-time values: the branches are uniform, and a kernel for each pair would make 64.
struct ChangeType {
  static constexpr bool kMayHaveRuns = true;

  DataType from_type, to_type;
  Quantization from_quantization, to_quantization;
  float reciprocal;         ///< It is one over the destination's scale.
  std::uint32_t sign_bits;  ///< Flipping them makes the source's bytes unsigned.
  float raised_zero;        ///< The zero point plus 2^23, for load_bytes().

  static bool takes(const Conversion& job) {
    return job.to.type != DataType::int32 && has_normal_reciprocal(job.to.quantization.scale);
  }

  explicit ChangeType(const Conversion& job)
      : from_type(job.from.type),
        to_type(job.to.type),
        from_quantization(job.from.quantization),
        to_quantization(job.to.quantization),
        reciprocal(1 / to_quantization.scale),
        sign_bits(from_type == DataType::int8 ? 0x80808080U : 0),
        raised_zero(0x1p23F + static_cast<float>(from_quantization.zero_point) + (sign_bits != 0 ? 128 : 0)) {}

  template <class From, class To>
  CONVOY_DEVICE void operator()(const From& from, const To& to) const {
    Values values;
    load(from, values);
    if (to_type == DataType::fp16) return store(to, values, PackFp16{});
    if (to_type == DataType::bf16) return store(to, values, PackBf16{});
    if (to_type == DataType::fp32) return store(to, values, PackFp32{});
    if (is_fp8(to_type)) {
      divide_for_fp8(reinterpret_cast<float (&)[4 * repack::kQuads]>(values), to_quantization.whole_scale());
      return to_type == DataType::e4m3 ? store(to, values, PackFp8<E4M3>{}) : store(to, values, PackFp8<E5M2>{});
    }
    for (auto& quad : values) {
      for (float& value : quad) value = divide_by_scale(value, to_quantization.scale, reciprocal);
    }
    if (to_type == DataType::int8 && to_quantization.zero_point == 0) return store(to, values, PackInt8{});
    store(to, values, PackShiftedInt8(to_type, to_quantization.zero_point));
  }

 private:
  using Values = float[repack::kQuads][4];

  template <class To, class Packer>
  CONVOY_DEVICE static void store(const To& to, const Values& values, const Packer& packer) {
    Words<Packer::kBytes> quads[repack::kQuads];
#pragma unroll
    for (int i = 0; i < repack::kQuads; ++i) quads[i] = pack(packer, values[i]);
    to.store(quads);
  }

  template <class T, class From, class Decode>
  CONVOY_DEVICE void load_as(const From& from, Values& values, Decode decode) const {
    Words<sizeof(T)> quads[repack::kQuads];
    from.load(quads, static_cast<std::uint32_t>(from_quantization.zero_point));
#pragma unroll
    for (int i = 0; i < 4 * repack::kQuads; ++i) values[i / 4][i % 4] = decode(element_of<T>(quads[i / 4], i % 4));
  }

  /// An unsigned byte goes into the low bits of 2^23, from which one subtraction takes both that and the zero point.
  template <class From>
  CONVOY_DEVICE void load_bytes(const From& from, Values& values) const {
    Words<1> quads[repack::kQuads];
    from.load(quads, static_cast<std::uint32_t>(from_quantization.zero_point));
#pragma unroll
    for (int i = 0; i < 4 * repack::kQuads; ++i) {
      const float raised = __uint_as_float(__byte_perm(quads[i / 4][0] ^ sign_bits, 0x4b000000U, 0x7440 + i % 4));
      values[i / 4][i % 4] = from_quantization.scale * __fsub_rn(raised, raised_zero);
    }
  }

  template <class From>
  CONVOY_DEVICE void load(const From& from, Values& values) const {
    const auto widen = [](auto value) { return to_float(value); };
    if (from_type == DataType::fp32) return load_as<float>(from, values, widen);
    if (from_type == DataType::fp16) return load_as<Half>(from, values, widen);
    if (from_type == DataType::int8 || from_type == DataType::uint8) return load_bytes(from, values);
    if (from_type == DataType::bf16) return load_as<BFloat16>(from, values, widen);
    const auto scale = [&](auto element) { return real_of(element, from_quantization); };
    if (from_type == DataType::e4m3) return load_as<E4M3>(from, values, scale);
    if (from_type == DataType::e5m2) return load_as<E5M2>(from, values, scale);
    load_as<std::int32_t>(from, values, scale);
  }
};

/// The interleaving kernel's parameters. A block takes a tile of channels by pixels. Distances are in bytes.
struct Interleave {
  static constexpr int kThreads = 128;
  static constexpr int kThreadElements =
      4 * repack::kQuads;  ///< They make one vector of bytes, or more of a wider type.

  struct Steps {
    int outer, channel_tile, pixel;
  };

  Bounds source;
  char* destination;
  Divisor vectors;  ///< The vectors that a pixel has in a tile.
  Steps from, to;
  int plane_bytes, tile_planes;
  int pixels, tile_pixels;
  int pixels_apart;    ///< A thread's vectors lie this many pixels apart.
  int pixels_at_once;  ///< All the threads together convert this many pixels in one turn.
  int chunk_bits;      ///< 2^chunk_bits threads load a plane.
  Divisor channel_tiles, pixel_tiles;
  bool has_quads;  ///< The source is VECT_C4.

  // In shared memory, a skew after the planes of each vector spreads a pixel's vectors over the banks.
  int pitch, skew, vector_plane_bits;
  int offsets[kThreadElements];  ///< They lead from a thread's first element to each of its elements.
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

/// The place of a thread's vectors in the output, to which a mover writes.
struct PixelVectors {
  const Interleave& s;
  char* first;
  int pixels;  ///< The tile has this many from `first` on.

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

CONVOY_END_PER_FILE

// Copies a tensor into another layout, for the public conversions and for kernels that need their input repacked.
//
// A block takes a tile of channels by pixels. Shared memory holds it twice, once as each array has it, so global memory
// sees only long runs of aligned 16-byte accesses, whatever the extents and pointers. In between, a thread moves four
// channels of a pixel at a time. Strides that leave no runs go to a kernel with one thread for each element.
#pragma once

#include <cstdint>
#include <type_traits>

#include "convoy/gpu/primitives/launch.cuh"
#include "convoy/gpu/primitives/repack_schedule.cuh"

namespace convoy::detail::CONVOY_GPU {
namespace repack {

/// Four channels of one pixel in shared memory, of which the first `count` exist.
struct Quad {
  char* address;
  int step;
  int count;
  bool is_one_access;

  /// Channels that do not exist read as `absent`.
  template <int Bytes>
  [[nodiscard]] CONVOY_DEVICE Words<Bytes> load(std::uint32_t absent) const {
    if (is_one_access) return load_words<Bytes>(address);
    std::uint32_t bits[4];
#pragma unroll
    for (int i = 0; i < 4; ++i)
      bits[i] = i < count ? *reinterpret_cast<const Bits<Bytes>*>(address + i * step) : absent;
    if constexpr (Bytes == 1) {
      return {{__byte_perm(__byte_perm(bits[0], bits[1], 0x40), __byte_perm(bits[2], bits[3], 0x40), 0x5410)}};
    } else if constexpr (Bytes == 2) {
      return {{__byte_perm(bits[0], bits[1], 0x5410), __byte_perm(bits[2], bits[3], 0x5410)}};
    } else {
      return {{bits[0], bits[1], bits[2], bits[3]}};
    }
  }

  template <int Bytes>
  CONVOY_DEVICE void store(const Words<Bytes>& words) const {
    if (is_one_access) return store_words(address, words);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (i < count) *reinterpret_cast<Bits<Bytes>*>(address + i * step) = element_of<Bits<Bytes>>(words, i);
    }
  }

 private:
  template <int Bytes>
  using Bits =
      std::conditional_t<Bytes == 4, std::uint32_t, std::conditional_t<Bytes == 2, std::uint16_t, std::uint8_t>>;
};

/// The mover for arrays of one type. A mover is made from the conversion and called on each pair of quads.
template <int Bytes>
struct CopyBits {
  std::uint32_t real_zero;

  explicit CopyBits(const Conversion& job) : real_zero(static_cast<std::uint32_t>(job.to.quantization.zero_point)) {}

  CONVOY_DEVICE void operator()(const Quad& from, const Quad& to) const { to.store(from.load<Bytes>(real_zero)); }
};

struct Tile {
  int channel_tile, pixel_tile;
  Quotient outer;
  std::int64_t first_channel;
  int channels, pixels;

  CONVOY_DEVICE explicit Tile(const Schedule& s) : channels(s.tile_channels) {
    const Quotient by_channels = s.channel_tiles.divide(static_cast<int>(blockIdx.x));
    const Quotient by_pixels = s.pixel_tiles.divide(by_channels.quotient);
    channel_tile = by_channels.remainder;
    pixel_tile = by_pixels.remainder;
    outer = s.inner_outer.divide(by_pixels.quotient);
    first_channel = std::int64_t{channel_tile} * s.tile_channels;
    pixels = pixel_tile + 1 < s.pixel_tiles.value() ? s.tile_pixels : s.last_tile_pixels;
  }

  /// How many of an array's first `total` channels are here.
  [[nodiscard]] CONVOY_DEVICE int channels_of(std::int64_t total) const {
    return static_cast<int>(max(min(total - first_channel, std::int64_t{channels}), std::int64_t{0}));
  }

  template <class Byte>
  CONVOY_DEVICE Rows<Byte> rows(const Side& side, Byte* array, char* shared) const {
    Byte* const first = array + outer.remainder * side.outer_strides[0] + outer.quotient * side.outer_strides[1] +
                        channel_tile * side.channel_tile_stride + pixel_tile * side.pixel_tile_stride;
    const int stored = channels_of(side.stored_channels);
    int count = side.row_is_pixel ? pixels : stored >> side.lane_bits;
    int bytes = (side.row_is_pixel ? stored : pixels << side.lane_bits) * side.element_bytes;
    if (side.rows_join) {
      bytes *= count;
      count = 1;
    }
    return {first, shared + phase_of(first), side.global_pitch, side.shared_pitch, bytes > 0 ? count : 0, bytes};
  }
};

CONVOY_DEVICE Quad quad_at(const Side& side, char* tile, int channel, int pixel, int channels) {
  const int lane = channel & ((1 << side.lane_bits) - 1);
  const int offset =
      (channel >> side.lane_bits) * side.group_step + lane * side.element_bytes + pixel * side.pixel_step;
  return {tile + offset, side.channel_step, channels - channel, side.has_quads && channels - channel >= 4};
}

template <class Mover>
__global__ void __launch_bounds__(Tuning::kThreads)
    tile_kernel(const Schedule s, const Bounds source, char* const destination, const Mover mover) {
  const Tile tile(s);
  const Rows<const char> from = tile.rows(s.from, source.begin, shared_memory());
  load_rows(from, s.from.chunks, source);
  const Rows<char> to = tile.rows(s.to, destination, shared_memory() + s.from.shared_bytes);
  __syncthreads();

  // From its lowest bit, a thread's number counts the warp's quads, the pixels, and the block's other quads.
  const auto thread = static_cast<int>(threadIdx.x);
  const int pixel_threads = Tuning::kThreads >> s.quad_bits;
  const int first_pixel = (thread >> s.warp_quad_bits) & (pixel_threads - 1);
  const int first_quad = (thread & ((1 << s.warp_quad_bits) - 1)) |
                         (((thread << s.quad_bits) / Tuning::kThreads) & -(1 << s.warp_quad_bits));
  const int real_channels = tile.channels_of(s.channels);
  const int stored_channels = tile.channels_of(s.to.stored_channels);
#pragma unroll 1
  for (int channel = 4 * first_quad; channel < stored_channels; channel += 4 << s.quad_bits) {
    Quad in = quad_at(s.from, from.shared, channel, first_pixel, real_channels);
    Quad out = quad_at(s.to, to.shared, channel, first_pixel, stored_channels);
#pragma unroll 1
    for (int pixel = first_pixel; pixel < tile.pixels; pixel += pixel_threads) {
      mover(in, out);
      in.address += pixel_threads * s.from.pixel_step;
      out.address += pixel_threads * s.to.pixel_step;
    }
  }
  __syncthreads();
  store_rows(to, s.to.chunks);
}

template <class Each>
__global__ void element_kernel(const Each each) {
  for (std::int64_t i = first_item(); i < each.order.count; i += item_step()) each(each.order[i]);
}

}  // namespace repack

/// Packed NHWC that holds `x`, with its channels rounded up to a multiple.
inline TensorDesc padded_nhwc(const TensorDesc& x, int multiple) {
  TensorDesc padded(x.type, NHWC, {x.shape.n(), round_up(x.shape.c(), multiple), x.shape.h(), x.shape.w()});
  padded.quantization = x.quantization;
  return padded;
}

template <class Mover>
struct CONVOY_LOCAL BasicRepack {
  /// For plan time. After it, launch() neither allocates nor waits.
  static Status load(const Device& device) {
    CONVOY_TRY(load_kernel(repack::tile_kernel<Mover>, device));
    return load_kernel(repack::element_kernel<ElementConversion>, device);
  }

  /// `job` must be one that check_conversion() accepts.
  static Status launch(const Conversion& job, int multiprocessors, Stream stream) {
    if (job.to.empty()) return {};
    if (const std::optional<repack::Schedule> tiles = repack::schedule_of(job, multiprocessors)) {
      const auto shared_bytes = static_cast<std::size_t>(tiles->from.shared_bytes) + tiles->to.shared_bytes;
      const auto* const source = static_cast<const char*>(job.source);
      return launch_kernel(repack::tile_kernel<Mover>, {dim3(tiles->blocks), repack::Tuning::kThreads, shared_bytes},
                           stream, *tiles, {source, source + job.from.span_bytes()},
                           static_cast<char*>(job.destination), Mover(job));
    }
    const ElementConversion each(job);
    return launch_kernel(repack::element_kernel<ElementConversion>, grid_stride_shape(each.order.count), stream, each);
  }
};

/// Copies elements of T's size bit for bit. For example, into workspace:
///
///     Repack<T>::launch({x, args.x, padded_nhwc(x, 8), args.workspace}, device.multiprocessors, stream)
template <class T>
using Repack = BasicRepack<repack::CopyBits<sizeof(T)>>;

}  // namespace convoy::detail::CONVOY_GPU

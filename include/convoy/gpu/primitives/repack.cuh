// Copies a tensor into another layout, for the public conversions and for kernels that need their input repacked.
//
// A block takes a tile of channels by pixels. Shared memory holds it twice, once as each array has it, so global memory
// sees only long runs of aligned 16-byte accesses, whatever the extents and pointers. In between, a thread moves four
// channels of four pixels at a time. Strides that leave no runs go to a kernel with one thread for each element.
#pragma once

#include <cstdint>

#include "convoy/gpu/primitives/launch.cuh"
#include "convoy/gpu/primitives/repack_schedule.cuh"

namespace convoy::detail::CONVOY_GPU {
namespace repack {

inline constexpr int kQuads = 4;  ///< Moved by a thread at once, which spreads the cost of its branches.

/// The same four channels of kQuads pixels, in shared memory. The first `channels` and `pixels` of them exist.
struct Quads {
  char* address;
  int channel_step, pixel_step;
  int channels, pixels;
  bool in_one_access;

  /// Channels that do not exist read as `absent`, and pixels as any other.
  template <int Bytes>
  CONVOY_DEVICE void load(Words<Bytes> (&quads)[kQuads], std::uint32_t absent) const {
    const auto each = [&](auto read) {
#pragma unroll
      for (int i = 0; i < kQuads; ++i) quads[i] = read(address + min(i, pixels - 1) * pixel_step);
    };
    if (in_one_access) return each([](const char* quad) { return load_words<Bytes>(quad); });
    each([&](const char* quad) -> Words<Bytes> {
      std::uint32_t bits[4];
#pragma unroll
      for (int c = 0; c < 4; ++c) {
        bits[c] = c < channels ? *reinterpret_cast<const BitsOf<Bytes>*>(quad + c * channel_step) : absent;
      }
      if constexpr (Bytes == 1) {
        return {{__byte_perm(__byte_perm(bits[0], bits[1], 0x40), __byte_perm(bits[2], bits[3], 0x40), 0x5410)}};
      } else if constexpr (Bytes == 2) {
        return {{__byte_perm(bits[0], bits[1], 0x5410), __byte_perm(bits[2], bits[3], 0x5410)}};
      } else {
        return {{bits[0], bits[1], bits[2], bits[3]}};
      }
    });
  }

  template <int Bytes>
  CONVOY_DEVICE void store(const Words<Bytes> (&quads)[kQuads]) const {
    const auto each = [&](auto write) {
#pragma unroll
      for (int i = 0; i < kQuads; ++i) {
        if (i == 0 || i < pixels) write(address + i * pixel_step, quads[i]);
      }
    };
    if (in_one_access) return each([](char* quad, const Words<Bytes>& words) { store_words(quad, words); });
    each([&](char* quad, const Words<Bytes>& words) {
#pragma unroll
      for (int c = 0; c < 4; ++c) {
        if (c == 0 || c < channels) {
          *reinterpret_cast<BitsOf<Bytes>*>(quad + c * channel_step) = element_of<BitsOf<Bytes>>(words, c);
        }
      }
    });
  }
};

/// The mover for arrays of one type. A mover is made from the conversion and called on each pair of Quads.
template <int Bytes>
struct CopyBits {
  std::uint32_t real_zero;

  explicit CopyBits(const Conversion& job) : real_zero(static_cast<std::uint32_t>(job.to.quantization.zero_point)) {}

  CONVOY_DEVICE void operator()(const Quads& from, const Quads& to) const {
    Words<Bytes> quads[kQuads];
    from.load(quads, real_zero);
    to.store(quads);
  }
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

CONVOY_DEVICE Quads quads_at(const Side& side, char* tile, int channel, int channels, int pixel, int pixels_apart) {
  const int lane = channel & ((1 << side.lane_bits) - 1);
  const int offset =
      (channel >> side.lane_bits) * side.group_step + lane * side.element_bytes + pixel * side.pixel_step;
  return {tile + offset,
          side.channel_step,
          pixels_apart * side.pixel_step,
          channels - channel,
          0,
          side.has_quads && channels - channel >= 4};
}

template <class Mover>
__global__ void __launch_bounds__(Tuning::kThreads)
    tile_kernel(const Schedule s, const Bounds source, char* const destination, const Mover mover) {
  const Tile tile(s);
  const Rows<const char> from = tile.rows(s.from, source.begin, shared_memory());
  start_loading(from, s.from.chunks, source);
  const Rows<char> to = tile.rows(s.to, destination, shared_memory() + s.from.shared_bytes);

  // From its lowest bit, a thread's number counts the warp's quads, the pixels, and the block's other quads.
  const auto thread = static_cast<int>(threadIdx.x);
  const int pixel_threads = Tuning::kThreads >> s.quad_bits;
  const int first_pixel = (thread >> s.warp_quad_bits) & (pixel_threads - 1);
  const int first_quad = (thread & ((1 << s.warp_quad_bits) - 1)) |
                         (((thread << s.quad_bits) / Tuning::kThreads) & -(1 << s.warp_quad_bits));
  const int real_channels = tile.channels_of(s.channels);
  const int stored_channels = tile.channels_of(s.to.stored_channels);
  const int own_pixels = ((tile.pixels - first_pixel + pixel_threads - 1) << s.quad_bits) / Tuning::kThreads;
  wait_for_copies<0>();
  __syncthreads();

#pragma unroll 1
  for (int channel = 4 * first_quad; channel < stored_channels; channel += 4 << s.quad_bits) {
    Quads in = quads_at(s.from, from.shared, channel, real_channels, first_pixel, pixel_threads);
    Quads out = quads_at(s.to, to.shared, channel, stored_channels, first_pixel, pixel_threads);
#pragma unroll 1
    for (int left = own_pixels; left > 0; left -= kQuads) {
      in.pixels = out.pixels = left;
      mover(in, out);
      in.address += kQuads * in.pixel_step;
      out.address += kQuads * out.pixel_step;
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
    return launch_by_element(job, stream);
  }

  static Status launch_by_element(const Conversion& job, Stream stream) {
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

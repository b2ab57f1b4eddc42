// Copies a tensor into another layout, for the public conversions and for kernels that need their input repacked.
//
// A block takes a tile of channels by pixels. Shared memory holds it twice, once as each array has it, so global memory
// sees only long runs of aligned 16-byte accesses, whatever the extents and pointers. In between, a thread moves four
// channels of four pixels at a time. Strides that leave no runs go to a kernel with one thread for each element.
#pragma once

#include <array>
#include <cstdint>

#include "convoy/gpu/common/operands/gather.cuh"
#include "convoy/gpu/common/operands/repack_schedule.cuh"
#include "convoy/gpu/runtime/launch.cuh"

CONVOY_BEGIN_PER_FILE(gpu)
namespace repack {

inline constexpr int kQuads = 4;  ///< Moved by a thread at once, which spreads the cost of its branches.

/// The elements with the bits read(0) to read(3), side by side.
template <int Bytes, class Read>
CONVOY_DEVICE Words<Bytes> quad_of(Read read) {
  const std::uint32_t bits[4] = {read(0), read(1), read(2), read(3)};
  if constexpr (Bytes == 1) {
    return {{__byte_perm(__byte_perm(bits[0], bits[1], 0x40), __byte_perm(bits[2], bits[3], 0x40), 0x5410)}};
  } else if constexpr (Bytes == 2) {
    return {{__byte_perm(bits[0], bits[1], 0x5410), __byte_perm(bits[2], bits[3], 0x5410)}};
  } else {
    return {{bits[0], bits[1], bits[2], bits[3]}};
  }
}

/// The same four channels of kQuads pixels, in shared memory. The first `channels` and `pixels` of them exist.
struct Quads {
  char* address;
  int channel_step, pixel_step;
  int channels, pixels;
  bool in_one_access;
  bool in_runs;  ///< A channel's pixels are one access.
  int swizzle;   ///< Quad i is pixel i ^ swizzle, so that threads with consecutive pixels meet different banks.

  /// Channels that do not exist read as `absent`, and pixels as any other.
  template <int Bytes>
  CONVOY_DEVICE void load(Words<Bytes> (&quads)[kQuads], std::uint32_t absent) const {
    if constexpr (Bytes < 4) {
      if (in_runs) return load_runs(quads, absent);
    }
    const auto each = [&](auto read) {
#pragma unroll
      for (int i = 0; i < kQuads; ++i) quads[i] = read(address + min(i ^ swizzle, pixels - 1) * pixel_step);
    };
    if (in_one_access) return each([](const char* quad) { return load_words<Bytes>(quad); });
    each([&](const char* quad) {
      return quad_of<Bytes>([&](int c) -> std::uint32_t {
        return c < channels ? *reinterpret_cast<const BitsOf<Bytes>*>(quad + c * channel_step) : absent;
      });
    });
  }

  template <int Bytes>
  CONVOY_DEVICE void store(const Words<Bytes> (&quads)[kQuads]) const {
    if constexpr (Bytes < 4) {
      if (in_runs) return store_runs(quads);
    }
    const auto each = [&](auto write) {
#pragma unroll
      for (int i = 0; i < kQuads; ++i) {
        if (i == 0 || i < pixels) write(address + (i ^ swizzle) * pixel_step, quads[i]);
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

 private:
  template <int Bytes>
  [[nodiscard]] CONVOY_DEVICE Words<Bytes> swizzled(const Words<Bytes>& run) const {
    Words<Bytes> result;
#pragma unroll
    for (int i = 0; i < Bytes; ++i)
      result[i] = __byte_perm(run[0], run[Bytes - 1], (0x3210 + 0x4444 * i) ^ (0x1111 * Bytes * swizzle));
    return result;
  }

  template <int Bytes>
  CONVOY_DEVICE void load_runs(Words<Bytes> (&quads)[kQuads], std::uint32_t absent) const {
    const std::uint32_t nothing = __byte_perm(absent, 0, Bytes == 1 ? 0 : 0x1010);
    Words<Bytes> runs[4];
#pragma unroll
    for (int c = 0; c < 4; ++c) {
      runs[c][0] = runs[c][Bytes - 1] = nothing;
      if (c < channels) runs[c] = load_words<Bytes>(address + c * channel_step);
      runs[c] = swizzled(runs[c]);
    }
    transpose_quads(runs, quads);
  }

  template <int Bytes>
  CONVOY_DEVICE void store_runs(const Words<Bytes> (&quads)[kQuads]) const {
    Words<Bytes> runs[4];
    transpose_quads(quads, runs);
#pragma unroll
    for (int c = 0; c < 4; ++c) {
      if (c == 0 || c < channels) store_words(address + c * channel_step, swizzled(runs[c]));
    }
  }
};

/// The mover for arrays of one type. A mover is made from the conversion and called on each pair of Quads.
template <int Bytes>
struct CopyBits {
  static constexpr bool kMayHaveRuns = Bytes < 4;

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

/// A thread's pixels in a tile. With `Runs` they come in consecutive fours.
template <bool Runs>
struct Pixels {
  static constexpr int kRun = Runs ? kQuads : 1;

  int first, apart, swizzle;
  int count;

  /// `member` is one of the `members` that have the same channels.
  CONVOY_DEVICE Pixels(const Schedule& s, const Tile& tile, int member, int members)
      : first(kRun * member),
        apart(Runs ? 1 : members),
        swizzle(member / 2 % kRun),
        count(((tile.pixels / kRun - member + members - 1) << s.quad_bits) / Tuning::kThreads * kRun) {}
};

template <bool Runs>
CONVOY_DEVICE Quads quads_at(const Side& side, char* tile, int channel, int channels, const Pixels<Runs>& pixels) {
  const int lane = channel & ((1 << side.lane_bits) - 1);
  const int offset =
      (channel >> side.lane_bits) * side.group_step + lane * side.element_bytes + pixels.first * side.pixel_step;
  return {tile + offset,
          side.channel_step,
          pixels.apart * side.pixel_step,
          channels - channel,
          0,
          side.has_quads && channels - channel >= 4,
          Runs && side.has_runs,
          pixels.swizzle};
}

template <class Mover, bool Runs>
__global__ void __launch_bounds__(Tuning::kThreads)
    tile_kernel(const Schedule s, const Bounds source, char* const destination, const Mover mover) {
  const Tile tile(s);
  const Rows<const char> from = tile.rows(s.from, source.begin, shared_memory());
  start_loading(from, s.from.chunks, source);
  const Rows<char> to = tile.rows(s.to, destination, shared_memory() + s.from.shared_bytes);

  // From its lowest bit, a thread's number counts the warp's quads, the pixels, and the block's other quads.
  const auto thread = static_cast<int>(threadIdx.x);
  const int pixel_threads = Tuning::kThreads >> s.quad_bits;
  const Pixels<Runs> pixels(s, tile, (thread >> s.warp_quad_bits) & (pixel_threads - 1), pixel_threads);
  const int first_quad = (thread & ((1 << s.warp_quad_bits) - 1)) |
                         (((thread << s.quad_bits) / Tuning::kThreads) & -(1 << s.warp_quad_bits));
  const int real_channels = tile.channels_of(s.channels);
  const int stored_channels = tile.channels_of(s.to.stored_channels);
  wait_for_copies<0>();
  __syncthreads();

#pragma unroll 1
  for (int channel = 4 * first_quad; channel < stored_channels; channel += 4 << s.quad_bits) {
    Quads in = quads_at(s.from, from.shared, channel, real_channels, pixels);
    Quads out = quads_at(s.to, to.shared, channel, stored_channels, pixels);
#pragma unroll 1
    for (int left = pixels.count; left > 0; left -= kQuads) {
      in.pixels = out.pixels = Runs ? kQuads : left;
      mover(in, out);
      in.address += kQuads * pixel_threads * s.from.pixel_step;
      out.address += kQuads * pixel_threads * s.to.pixel_step;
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
class BasicRepack {
 public:
  BasicRepack()
      : tile_kernel_(repack::tile_kernel<Mover, false>),
        runs_kernel_(repack::tile_kernel<Mover, Mover::kMayHaveRuns>),
        element_kernel_(repack::element_kernel<ElementConversion>) {}

  /// For plan time. After it, launch() neither allocates nor waits.
  Status load(const Device& device) const {
    CONVOY_TRY(load_kernel(tile_kernel_, device));
    CONVOY_TRY(load_kernel(runs_kernel_, device));
    return load_kernel(element_kernel_, device);
  }

  /// `job` must be one that check_conversion() accepts.
  Status launch(const Conversion& job, int multiprocessors, Stream stream) const {
    if (job.to.empty()) return {};
    if (const std::optional<repack::Schedule> tiles = repack::schedule_of(job, multiprocessors)) {
      const auto shared_bytes = static_cast<std::size_t>(tiles->from.shared_bytes) + tiles->to.shared_bytes;
      const auto* const source = static_cast<const char*>(job.source);
      return launch_kernel(tiles->has_runs ? runs_kernel_ : tile_kernel_,
                           {dim3(tiles->blocks), repack::Tuning::kThreads, shared_bytes}, stream, *tiles,
                           {source, source + job.from.span_bytes()}, static_cast<char*>(job.destination), Mover(job));
    }
    return launch_by_element(job, stream);
  }

  Status launch_by_element(const Conversion& job, Stream stream) const {
    const ElementConversion each(job);
    return launch_kernel(element_kernel_, grid_stride_shape(each.order.count), stream, each);
  }

 private:
  decltype(&repack::tile_kernel<Mover, false>) tile_kernel_, runs_kernel_;
  void (*element_kernel_)(ElementConversion);
};

/// Copies elements of T's size bit for bit. For example, into workspace:
///
///     Repack<T>{}.launch({x, args.x, padded_nhwc(x, 8), args.workspace}, device.multiprocessors, stream)
template <class T>
class Repack {
 public:
  Repack() {
    gather_kernels_[0] = repack::gather_kernel<sizeof(T)>;
    if constexpr (sizeof(T) == 1) {
      gather_kernels_[1] = repack::gather_kernel<4>;
      gather_kernels_[2] = repack::gather_kernel<kChunkBytes>;
    }
  }

  Status load(const Device& device) const {
    for (const GatherKernel& kernel : gather_kernels_) CONVOY_TRY(load_kernel(kernel, device));
    return by_tiles_.load(device);
  }

  Status launch(const Conversion& job, int multiprocessors, Stream stream) const {
    if (job.to.empty() || !repack::Gather::takes(job.from, job.to))
      return by_tiles_.launch(job, multiprocessors, stream);
    const repack::Gather gather(job);
    return launch_kernel(gather_kernel_for(job.from.lanes), {dim3(gather.blocks()), repack::Gather::kThreads}, stream,
                         gather);
  }

  /// This takes any conversion, slowly.
  Status launch_by_element(const Conversion& job, Stream stream) const {
    return by_tiles_.launch_by_element(job, stream);
  }

 private:
  using GatherKernel = void (*)(repack::Gather);

  [[nodiscard]] GatherKernel gather_kernel_for(int lanes) const {
    if constexpr (sizeof(T) == 1) {
      if (lanes == 4) return gather_kernels_[1];
    }
    return lanes == 1 ? gather_kernels_.front() : gather_kernels_.back();
  }

  BasicRepack<repack::CopyBits<sizeof(T)>> by_tiles_;
  std::array<GatherKernel, sizeof(T) == 1 ? 3 : 1> gather_kernels_{};  ///< For 1, 4 and 32 lanes.
};

CONVOY_END_PER_FILE

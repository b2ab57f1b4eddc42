// Chooses the kernel of a public conversion, plans its tiles and launches it.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>

#include "convoy/gpu/layout/kernel.cuh"

CONVOY_BEGIN_PER_FILE(gpu::layout)

struct InterleavePlan {
  Interleave tiles;
  LaunchShape shape;
};

/// The 16-byte vectors of each pixel that a tile writes, or 0 if they would be too few to write efficiently.
inline int vectors_in_tile(const TensorDesc& to) {
  const std::int64_t in_pixel = (to.lanes > 1 ? to.lanes : to.shape.c()) * size_of(to.type) / kChunkBytes;
  for (const int count : {8, 6, 4}) {
    if (in_pixel % count == 0) return count;
  }
  return in_pixel == 2 ? 2 : 0;
}

/// There is no plan unless the source has planes and the destination's pixels are aligned vectors.
inline std::optional<InterleavePlan> plan_interleaving(const Conversion& job) {
  constexpr int kTileElements = 8192, kLeastChannels = 32, kLeastPixels = 64, kBankBytes = 128;
  const TensorDesc& from = job.from;
  const TensorDesc& to = job.to;
  if (to.empty() || from.shape.c() != to.shape.c() || to.shape.c() % kLeastChannels != 0) return {};
  const std::array<repack::Axis, 3> axes = repack::joined_axes(job);
  const auto alignment_of_planes = [&](const void* data, const TensorDesc& t, std::size_t side) {
    const std::int64_t strides = axes[1].strides[side] | (side == 0 || t.lanes > 1 ? addressing_of(t).channel : 0);
    return alignment_of(reinterpret_cast<std::uintptr_t>(data) | static_cast<std::uint64_t>(strides * size_of(t.type)));
  };
  const int source_alignment = alignment_of_planes(job.source, from, 0);
  const int vectors = vectors_in_tile(to);
  const bool has_planes = axes[0].extent >= kLeastPixels && axes[0].strides[0] == from.lanes && axes[2].extent == 1 &&
                          (from.lanes == 1 || (from.lanes == 4 && size_of(from.type) == 1 && source_alignment >= 4));
  const bool has_vectors = (to.lanes == 1 ? to.strides.c() == 1 : to.lanes == kLeastChannels) &&
                           alignment_of_planes(job.destination, to, 1) == kChunkBytes &&
                           axes[0].strides[1] * size_of(to.type) % kChunkBytes == 0 && vectors > 0;
  if (!has_planes || !has_vectors || from.span_bytes() > INT32_MAX || to.span_bytes() > INT32_MAX) return {};

  const int vector_channels = kChunkBytes / size_of(to.type);
  const int tile_channels = vectors * vector_channels;
  const auto steps_of = [&](const TensorDesc& t, std::size_t side) {
    const auto bytes = [&](std::int64_t elements) { return static_cast<int>(elements) * size_of(t.type); };
    return Interleave::Steps{bytes(axes[1].strides[side]),
                             tile_channels < t.shape.c() ? bytes(addressing_of(t).channel_offset(tile_channels)) : 0,
                             bytes(axes[0].strides[side])};
  };
  Interleave s{};
  s.source = {static_cast<const char*>(job.source), static_cast<const char*>(job.source) + from.span_bytes()};
  s.destination = static_cast<char*>(job.destination);
  s.vectors = Divisor(vectors);
  s.from = steps_of(from, 0);
  s.to = steps_of(to, 1);
  s.plane_bytes = static_cast<int>(addressing_of(from).channel) * size_of(from.type);
  s.tile_planes = tile_channels / from.lanes;
  s.pixels = static_cast<int>(axes[0].extent);
  s.pixels_apart = Interleave::kThreads / vectors;
  s.pixels_at_once = s.pixels_apart * size_of(to.type);
  s.channel_tiles = Divisor(to.shape.c() / tile_channels);
  s.has_quads = from.lanes == 4;

  // A plane that may start anywhere needs one chunk more than its bytes fill.
  const int spare = source_alignment == kChunkBytes ? 0 : kChunkBytes;
  s.chunk_bits = 3;
  while ((2 * kChunkBytes << s.chunk_bits) <= kTileElements / tile_channels * s.from.pixel) ++s.chunk_bits;
  const int most = ((kChunkBytes << s.chunk_bits) - spare) / s.from.pixel;
  s.pixel_tiles = Divisor(ceil_div(s.pixels, most));
  s.tile_pixels = std::min(spare == 0 ? most : ceil_div(s.pixels, s.pixel_tiles.value()), s.pixels);

  while ((from.lanes << s.vector_plane_bits) < vector_channels) ++s.vector_plane_bits;
  s.pitch = round_up(s.tile_pixels * s.from.pixel, kChunkBytes) + spare + s.plane_bytes % kChunkBytes;
  const int vector_bytes = s.pitch << s.vector_plane_bits;
  s.skew = (kBankBytes / vectors / kChunkBytes - vector_bytes / kChunkBytes) * kChunkBytes & (kBankBytes - 1);
  for (int i = 0; i < Interleave::kThreadElements; ++i) {
    const int c = i % vector_channels;
    s.offsets[i] = i / vector_channels * s.pixels_apart * s.from.pixel + c / from.lanes * s.pitch + c % from.lanes;
  }
  // Threads may read past the tile's last pixel, so shared memory has room for one more turn.
  const int shared_bytes = vectors * (vector_bytes + s.skew) + s.pixels_at_once * s.from.pixel + kChunkBytes;
  const auto blocks = static_cast<unsigned>(axes[1].extent) * s.channel_tiles.value() * s.pixel_tiles.value();
  return InterleavePlan{s, {dim3(blocks), Interleave::kThreads, static_cast<std::size_t>(shared_bytes)}};
}

/// It is a template so that only a file that converts compiles the kernels.
template <class Mover = ChangeType>
Status convert(const Conversion& job, int multiprocessors, Stream stream) {
  if (!job.keeps_bits()) {
    const BasicRepack<Mover> change{};
    if (!Mover::takes(job)) return change.launch_by_element(job, stream);
    const std::optional<InterleavePlan> plan = plan_interleaving(job);
    if (!plan) return change.launch(job, multiprocessors, stream);
    void (*const kernel)(Interleave, Mover) = interleave_kernel<Mover>;
    return launch_kernel(kernel, plan->shape, stream, plan->tiles, Mover(job));
  }
  switch (size_of(job.to.type)) {
    case 1: return Repack<std::uint8_t>{}.launch(job, multiprocessors, stream);
    case 2: return Repack<std::uint16_t>{}.launch(job, multiprocessors, stream);
    default: return Repack<std::uint32_t>{}.launch(job, multiprocessors, stream);
  }
}

CONVOY_END_PER_FILE

// The tuned kernel of crop-mirror-normalize: UINT8 pixels of 1, 3 or 4 bytes into a tensor of up to four channels.
//
// It is shaped like a copy, because nothing else reaches a copy's speed: short-lived blocks whose threads request all
// their bytes at once. A block takes consecutive pixels of one output, and a thread a few groups of four. It loads the
// aligned words around a group and shifts them into place, so the window's offset costs nothing. Where a group's
// results are one aligned vector they are stored at once. Otherwise the block lines them up in shared memory first,
// passes its one barrier, and stores them as bulk copies.
#pragma once

#include <cstdint>

#include "convoy/gpu/common/epilogue/pack.cuh"
#include "convoy/gpu/common/operands/image_table.cuh"
#include "convoy/gpu/common/operands/image_window.cuh"
#include "convoy/gpu/common/operands/long_rows.cuh"
#include "convoy/gpu/preprocess/constants.cuh"
#include "convoy/gpu/runtime/launch.cuh"

CONVOY_BEGIN_PER_FILE(gpu::preprocess)

struct Streaming {
  static constexpr int kGroups = 4;  ///< A thread takes this many groups.
  static constexpr int kGroupPixels = 4;
  static constexpr int kResidentBlocks = 8;
  static constexpr int kBlockPixels = kThreads * kGroups * kGroupPixels;

  ChannelRule rules[4];
  void* y;
  std::int64_t image_bytes, plane_bytes;
  Divisor width;
  int height, pixels;
  int pixel_bytes, channels, taken_channels, element_bytes;
  std::uint32_t selectors[4];  ///< They pick each channel's byte from a pixel.
  DataType type;
  OutOfBounds policy;
  bool planar, stores_directly;

  /// The output of a block is one run of bytes for each plane, or one run in all.
  [[nodiscard]] CONVOY_HOST_DEVICE int runs() const { return planar ? channels : 1; }
  [[nodiscard]] CONVOY_HOST_DEVICE int run_pixel_bytes() const {
    return planar ? element_bytes : channels * element_bytes;
  }

  [[nodiscard]] std::size_t shared_bytes() const {
    return stores_directly ? 0 : runs() * (kBlockPixels * run_pixel_bytes() + 2 * kChunkBytes);
  }
};

/// A thread's pixels, each in the low bytes of a word.
struct Groups {
  std::uint32_t pixels[Streaming::kGroups][Streaming::kGroupPixels];
  std::uint32_t missing;  ///< A bit for each pixel that is outside the image.
};

/// The place in the block of a thread's i-th group.
CONVOY_DEVICE int first_pixel_of(int group) {
  return (group * kThreads + static_cast<int>(threadIdx.x)) * Streaming::kGroupPixels;
}

/// The groups that can be loaded as words, with 32-bit offsets: those in one row of the image, if the words around
/// them are in the image too.
struct WholeGroups {
  const std::uint8_t* base;  ///< The image's first byte, rounded down to a word.
  unsigned origin, pitch, step;
  unsigned first_row, rows, first_column, columns;
  unsigned first_offset, offsets;

  CONVOY_DEVICE WholeGroups(const ImageWindow& image, const Streaming& k) {
    constexpr int kLast = Streaming::kGroupPixels - 1;
    constexpr unsigned kFar = 1U << 29;
    const auto lead = static_cast<unsigned>(reinterpret_cast<std::uintptr_t>(image.data) % 4);
    base = image.data - lead;
    pitch = static_cast<unsigned>(image.pitch);
    step = image.direction * k.pixel_bytes;
    origin = lead + image.top * pitch + image.image_column(image.direction > 0 ? 0 : kLast) * k.pixel_bytes;

    const auto top = static_cast<int>(image.top);
    const auto leftmost =
        static_cast<int>(image.direction > 0 ? -image.first_column : image.first_column + 1 - image.image_width);
    const bool is_small = ((image.top + kFar) | (image.first_column + kFar) | image.width) < 2 * kFar &&
                          image.pitch < kFar && std::uint64_t{pitch} * image.image_height < 4 * kFar;
    first_row = max(-top, 0);
    first_column = max(leftmost, 0);
    const int end_row =
        min(min(static_cast<int>(image.height), k.height), static_cast<int>(image.image_height - image.top));
    const int end_column =
        min(min(static_cast<int>(image.width), k.width.value()), static_cast<int>(leftmost + image.image_width));
    rows = is_small ? max(end_row - static_cast<int>(first_row), 0) : 0;
    columns = is_small ? max(end_column - kLast - static_cast<int>(first_column), 0) : 0;

    // A group that starts on a word is loaded with the word after it, like any other.
    const unsigned end = lead + (image.image_height - 1) * pitch + image.image_width * k.pixel_bytes;
    first_offset = lead > 0 ? 4 : 0;
    offsets = max(static_cast<int>((end & ~3U) - Streaming::kGroupPixels * k.pixel_bytes - first_offset), 0);
  }

  [[nodiscard]] CONVOY_DEVICE unsigned offset_of(Quotient at) const {
    return origin + at.quotient * pitch + at.remainder * step;
  }

  [[nodiscard]] CONVOY_DEVICE bool has(Quotient at, unsigned offset) const {
    return at.quotient - first_row < rows && at.remainder - first_column < columns && offset - first_offset < offsets;
  }
};

/// Loads the groups that `whole` has, and returns a bit for each of the others.
template <int PixelBytes>
CONVOY_DEVICE std::uint32_t load_whole_groups(Groups& groups, const Streaming& k, const WholeGroups& whole, int first,
                                              bool mirror) {
  std::uint32_t words[Streaming::kGroups][PixelBytes + 1] = {};
  unsigned offsets[Streaming::kGroups];
  std::uint32_t left_out = 0;
#pragma unroll
  for (int g = 0; g < Streaming::kGroups; ++g) {
    const Quotient at = k.width.divide(first + first_pixel_of(g));
    offsets[g] = whole.offset_of(at);
    const bool is_whole = whole.has(at, offsets[g]);
    if (!is_whole && at.quotient < k.height) left_out |= 1U << g;
    if (!is_whole) continue;
    const std::uint8_t* const from = whole.base + (offsets[g] & ~3U);
#pragma unroll
    for (int i = 0; i <= PixelBytes; ++i) words[g][i] = load_constant_bits<4>(from + 4 * i);
  }
#pragma unroll
  for (int g = 0; g < Streaming::kGroups; ++g) {
    std::uint32_t bytes[PixelBytes + 1] = {};
#pragma unroll
    for (int i = 0; i < PixelBytes; ++i) bytes[i] = __funnelshift_r(words[g][i], words[g][i + 1], 8 * offsets[g]);
    const auto pixel = [&](int i) {
      return __funnelshift_r(bytes[i * PixelBytes / 4], bytes[i * PixelBytes / 4 + 1], i * PixelBytes * 8);
    };
#pragma unroll
    for (int i = 0; i < Streaming::kGroupPixels; ++i)
      groups.pixels[g][i] = mirror ? pixel(Streaming::kGroupPixels - 1 - i) : pixel(i);
  }
  return left_out;
}

/// Loads one group a byte at a time: it spans two rows, or lies at or beyond an edge of the image.
CONVOY_DEVICE void gather_group(Groups& groups, int group, const Streaming& k, const ImageWindow& image, int first) {
  const Quotient at = k.width.divide(first + first_pixel_of(group));
#pragma unroll
  for (int i = 0; i < Streaming::kGroupPixels; ++i) {
    const bool wraps = at.remainder + i >= k.width.value();
    const unsigned row = at.quotient + (wraps ? 1 : 0);
    const unsigned column = at.remainder + i - (wraps ? k.width.value() : 0);
    const bool exists = image.has_row(row) && image.has_column(column);
    const std::uint8_t* const from = image.address(image.image_row(row), image.image_column(column), k.pixel_bytes);
    std::uint32_t pixel = 0;
#pragma unroll
    for (int c = 0; c < 4; ++c) pixel |= (exists && c < k.pixel_bytes ? load_constant_bits<1>(from + c) : 0) << (8 * c);
    if (!exists) groups.missing |= 1U << (group * Streaming::kGroupPixels + i);
#pragma unroll
    for (int g = 0; g < Streaming::kGroups; ++g) groups.pixels[g][i] = g == group ? pixel : groups.pixels[g][i];
  }
}

template <class Images>
CONVOY_DEVICE Groups load_groups(const Streaming& k, const Images& images, int first) {
  const ImageWindow image(images[static_cast<int>(blockIdx.y)], k.policy, k.pixel_bytes);
  const WholeGroups whole(image, k);
  const bool mirror = image.direction < 0;
  Groups groups{};
  std::uint32_t left_out = 0;
  if (k.pixel_bytes == 3) {
    left_out = load_whole_groups<3>(groups, k, whole, first, mirror);
  } else if (k.pixel_bytes == 4) {
    left_out = load_whole_groups<4>(groups, k, whole, first, mirror);
  } else {
    left_out = load_whole_groups<1>(groups, k, whole, first, mirror);
  }
  for (; left_out != 0; left_out &= left_out - 1)
    gather_group(groups, __ffs(static_cast<int>(left_out)) - 1, k, image, first);
  return groups;
}

/// Channels [first, first + Channels) of a thread's groups, packed pixel by pixel. Those from `Taken` on are known to
/// pad the output.
template <int Channels, int Taken, class Packer>
struct Results {
  static constexpr int kWords = Channels * Packer::kBytes;             ///< A group packs into this many words.
  static constexpr int kGroups = kWords > 8 ? 1 : Streaming::kGroups;  ///< The registers hold this many at once.
  static constexpr int kGroupsApart = 4 * kWords * kThreads;
  static constexpr int kWidest = kWords % 4 == 0 ? 4 : 2 - kWords % 2;

  std::uint32_t words[kGroups][kWords];
  int first_group;

  CONVOY_DEVICE Results(const Streaming& k, const Groups& groups, int group, int first, const Packer& packer)
      : first_group(group) {
    constexpr int kValues = Streaming::kGroupPixels * Channels;
    constexpr int kPerWord = 4 / Packer::kBytes;
    float values[kValues];
#pragma unroll
    for (int g = 0; g < kGroups; ++g) {
#pragma unroll
      for (int i = 0; i < kValues; ++i) {
        const int c = first + i % Channels;
        // The ignored upper half differs by thread, which keeps the selector in a register and saves a move a byte.
        const std::uint32_t selector = k.selectors[c] + (groups.missing << 16);
        const std::uint32_t pixel = groups.pixels[first_group + g][i / Channels];
        values[i] = i % Channels < Taken ? k.rules[c](float_of_byte(pixel, selector)) : k.rules[c].fill;
      }
#pragma unroll
      for (int i = 0; i < kWords; ++i) words[g][i] = packer(values + i * kPerWord);
    }
    if (groups.missing == 0) return;

    const std::uint32_t missing = groups.missing >> (first_group * Streaming::kGroupPixels);
#pragma unroll
    for (int i = 0; i < kValues; ++i) values[i] = k.rules[first + i % Channels].fill;
#pragma unroll
    for (int i = 0; i < kGroups * kValues; ++i) {
      constexpr std::uint32_t kElement = ~0U >> (32 - 8 * Packer::kBytes);
      const std::uint32_t mask = kElement << (i % kPerWord * 8 * Packer::kBytes);
      const int word = i % kValues / kPerWord;
      std::uint32_t& bits = words[i / kValues][word];
      if ((missing >> (i / Channels) & 1) != 0) bits = (bits & ~mask) | (packer(values + word * kPerWord) & mask);
    }
  }

  /// Stores the groups before pixel `end` in pieces of `Bytes`. `to` is the place of the thread's first pixel.
  template <int Bytes>
  CONVOY_DEVICE void store(char* to, int end) const {
#pragma unroll
    for (int g = 0; g < kGroups; ++g) {
      if (first_pixel_of(first_group + g) >= end) break;
#pragma unroll
      for (int byte = 0; byte < 4 * kWords; byte += Bytes) {
        char* const place = to + (first_group + g) * kGroupsApart + byte;
        if constexpr (Bytes < 4) {
          *reinterpret_cast<BitsOf<Bytes>*>(place) = static_cast<BitsOf<Bytes>>(words[g][byte / 4] >> (byte % 4 * 8));
        } else {
          Words<Bytes / 4> piece;
#pragma unroll
          for (int i = 0; i < Bytes / 4; ++i) piece[i] = words[g][byte / 4 + i];
          store_words(place, piece);
        }
      }
    }
  }
};

/// Normalises one run of a thread's groups, and stores it into the output or into shared memory.
template <int Channels, int Taken = Channels, class Packer>
CONVOY_DEVICE void write_run(const Streaming& k, const Groups& groups, const Packer& packer, const LongRows& rows,
                             int run, int pixels) {
  using Run = Results<Channels, Taken, Packer>;
  constexpr int kWideBytes = 4 * Run::kWidest;
  const int offset = first_pixel_of(0) * Run::kWords;
  const int start = rows.shared + run * rows.shared_pitch;  // It keeps the misalignment of the output.
  char* const staged = shared_memory() + start + offset;
#pragma unroll
  for (int group = 0; group < Streaming::kGroups; group += Run::kGroups) {
    const Run results(k, groups, group, run, packer);
    if (Run::kWidest == Run::kWords && k.stores_directly) {
      results.template store<kWideBytes>(rows.global + run * rows.global_pitch + offset, pixels);
    } else if (start % kWideBytes == 0) {
      results.template store<kWideBytes>(staged, INT32_MAX);
    } else if (Packer::kBytes == 4 || start % 4 == 0) {
      results.template store<4>(staged, INT32_MAX);
    } else {
      results.template store<Packer::kBytes>(staged, INT32_MAX);
    }
  }
}

/// The grid's x counts the blocks of an image, and its y the images.
template <class Images>
__global__ void __launch_bounds__(kThreads, Streaming::kResidentBlocks)
    streaming_kernel(const __grid_constant__ Streaming k, const __grid_constant__ Images images) {
  const int first = static_cast<int>(blockIdx.x) * Streaming::kBlockPixels;
  const Groups groups = load_groups(k, images, first);

  const int pixels = min(k.pixels - first, Streaming::kBlockPixels);
  char* const destination = advance(static_cast<char*>(k.y) + blockIdx.y * k.image_bytes, first, k.run_pixel_bytes());
  const int pitch =
      Streaming::kBlockPixels * k.element_bytes + kChunkBytes + static_cast<int>(k.plane_bytes & (kChunkBytes - 1));
  const LongRows rows{destination, k.plane_bytes, phase_of(destination), pitch, k.runs(), pixels * k.run_pixel_bytes()};
  const auto write = [&](const auto& packer) {
    if (k.planar) {
#pragma unroll 1
      for (int c = 0; c < k.channels; ++c) write_run<1>(k, groups, packer, rows, c, pixels);
    } else if (k.channels == 3) {
      write_run<3>(k, groups, packer, rows, 0, pixels);
    } else if (k.taken_channels < 4) {
      write_run<4, 3>(k, groups, packer, rows, 0, pixels);
    } else {
      write_run<4>(k, groups, packer, rows, 0, pixels);
    }
  };
  if (k.type == DataType::fp16) {
    write(PackFp16{});
  } else if (k.type == DataType::fp32) {
    write(PackFp32{});
  } else if (k.type == DataType::int8) {
    write(PackInt8{});
  } else {
    write(PackBf16{});
  }
  if (k.stores_directly) return;
  sync_for_storing();
  start_storing<kThreads>(rows, shared_memory());
  finish_storing();
}

CONVOY_END_PER_FILE

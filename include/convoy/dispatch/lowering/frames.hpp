// Frames of a 3-D tensor as the batch of a 2-D one.
#pragma once

#include <algorithm>
#include <cstdint>

#include "convoy/core/descriptor.hpp"

namespace convoy::detail {

/// Which positions of one axis a view has.
struct Positions {
  std::int64_t first = 0, step = 1, count = 1;
};

/// A tensor or a filter of any rank, cut down to some positions of its axes.
template <class Desc>
struct Slice {
  Desc desc;  ///< It has rank 3, and its alignment holds for every slice that differs only in where it starts.
  std::int64_t offset = 0;  ///< In elements.

  CONVOY_COLD explicit Slice(const Desc& whole) : desc(with_rank(whole, 3)) {}

  CONVOY_COLD Slice& along(int axis, const Positions& kept) {
    const std::int64_t stride = desc.strides[axis];
    if (kept.count < desc.shape[axis]) {
      desc.alignment = std::min(desc.alignment, alignment_of(static_cast<std::uint64_t>(stride) * size_of(desc.type)));
    }
    offset += kept.first * stride;
    desc.shape[axis] = kept.count;
    if (kept.count > 1) desc.strides[axis] = stride * kept.step;
    return *this;
  }

  [[nodiscard]] bool has_even_frames() const { return can_join(desc, 0, 2); }

  /// Every frame of every image becomes an image. This needs has_even_frames().
  [[nodiscard]] CONVOY_COLD Desc batch() const {
    Desc joined = desc;
    join(joined, 0, 2, 0);
    return with_rank(joined, 2);
  }

  template <class Void>
  [[nodiscard]] Void* address(Void* whole) const {
    return desc.empty() ? whole : advanced(whole, offset, desc.type);
  }
};

/// The largest divisor of `count` that is at most `most`, or 1 if a short search finds none.
inline std::int64_t largest_divisor(std::int64_t count, std::int64_t most) {
  constexpr std::int64_t kTries = 4096;
  const std::int64_t fewest = ceil_div(count, std::max<std::int64_t>(most, 1));
  for (std::int64_t parts = std::max<std::int64_t>(fewest, 1); parts < std::min(count, fewest + kTries); ++parts) {
    if (count % parts == 0) return count / parts;
  }
  return 1;
}

/// How many images, and how many frames of each, one launch takes. All launches are alike, so that one kernel serves.
struct Chunk {
  std::int64_t images = 1, frames = 1;

  /// Takes at most `most` frames in all, or else one. Whole images go together only if their frames are evenly spaced.
  static Chunk largest(std::int64_t all_images, std::int64_t all_frames, bool has_even_frames, std::int64_t most) {
    if (has_even_frames && most >= all_frames) return {largest_divisor(all_images, most / all_frames), all_frames};
    const std::int64_t images = largest_divisor(all_images, most), frames = largest_divisor(all_frames, most);
    return images > frames ? Chunk{images, 1} : Chunk{1, frames};
  }
};

}  // namespace convoy::detail

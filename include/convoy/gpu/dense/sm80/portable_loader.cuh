// Copies the portable kernel's operands into its ring, one step of the reduction at a time.
//
// The reduction runs over 16-byte groups of channels, tap after tap, so no channel count wastes a step. A thread copies
// the same group of several rows. FP32 planes, such as NCHW's, are read where they lie: there a thread copies the same
// element of every group, and each tap is padded to whole steps.
#pragma once

#include <cstdint>

#include "convoy/gpu/arch/async_copy.cuh"
#include "convoy/gpu/dense/operands.cuh"
#include "convoy/gpu/dense/slices.cuh"
#include "convoy/gpu/dense/sm80/portable_order.cuh"
#include "convoy/gpu/dense/sm80/portable_products.cuh"
#include "convoy/gpu/dense/sm80/portable_tile.cuh"

namespace convoy::detail::CONVOY_GPU::dense {

/// Quick products would wait for so many small copies.
template <class Tile>
inline constexpr bool kCanReadPlanes = sizeof(typename Tile::Element) == 4 && !Tile::Products::kIsQuick;

/// An operand's strides, in units of one copy: 16 bytes, or an element of a plane. Offsets in them fit in 32 bits,
/// which saves a register for each row. They may wrap on the way, in the padding.
struct CopyStrides {
  std::uint32_t outer, row, column;
};

struct Reduction {
  Slices slices;
  Divisor tap_groups;
  int outputs;                  ///< Channels, of all groups.
  int channels, height, width;  ///< Of one group's input.
  std::uint32_t plane;          ///< The stride between channels, if the input is read in planes.
  bool reads_planes;
  CopyStrides x{}, w{};
};

template <class Tile>
class RingLoader {
  using T = typename Tile::Element;
  static constexpr int kGroups = Tile::kRowBytes / kFullAlignment;
  static constexpr int kGroupChannels = kFullAlignment / sizeof(T);
  static constexpr int kRowsAtOnce = Tile::kThreads / kGroups;
  static constexpr int kFilterCopies = Tile::kChannels / kRowsAtOnce;
  static constexpr int kPixelCopies = Tile::kPixels / kRowsAtOnce;
  static constexpr int kFarBelow = 1 << 30;  // The row of a pixel that does not exist, past any image's last.

 public:
  static constexpr int kCopies = kFilterCopies + kPixelCopies;

  /// `order` says which channel each row of the tile holds, and which pixel each column. Those past the end are zeros:
  /// to read the last one for all of them would queue up at one line of the cache.
  CONVOY_DEVICE RingLoader(const Reduction& reduction, const OperandAddresses& at, const Slice& slice,
                           const PixelIndex& pixels, const TileOrder<Tile>& order)
      : r_(reduction), at_(at), row_taps_(slice.row_taps), tap_rows_(slice.rows.count) {
    const std::uint32_t first_tap =
        slice.rows.first_tap * r_.w.row + slice.columns.first_tap * r_.w.column + slice.filter_channel / kGroupChannels;
    const std::uint32_t first_channel =
        reads_planes() ? slice.input_channel * r_.plane : slice.input_channel / kGroupChannels;
    const int own = order.channel_in_tile(row(0));
    filter_ = (slice.filter_row + own) * r_.w.outer + first_tap;
    outputs_left_ = min(slice.window.end_channel, r_.outputs) - slice.window.first_channel - own;
    // The order only shuffles the bits of a row's number, so these are the same for every thread.
#pragma unroll
    for (int i = 0; i < kFilterCopies; ++i) channel_steps_[i] = order.channel_in_tile(i * kRowsAtOnce);

    // The lanes that copy the same pixels work out one each.
    const auto from_lane = [](auto value, int lane) { return __shfl_sync(kAllLanes, value, lane, kGroups); };
    const int pixel = order.pixel_of(row(group()));
    const PixelPlace corner = pixels.window(pixel);
    const int top = pixel < pixels.count ? corner.row + slice.rows.first_offset : kFarBelow;
    const int left = corner.column + slice.columns.first_offset;
    const std::uint32_t start = first_channel + corner.n * r_.x.outer + top * r_.x.row + left * r_.x.column;
    static_assert(kPixelCopies <= kGroups);
#pragma unroll
    for (int i = 0; i < kPixelCopies; ++i) {
      top_[i] = from_lane(top, i);
      left_[i] = from_lane(left, i);
      pixels_[i] = from_lane(start, i);
    }
  }

  /// What a thread's copies of one step have in common.
  struct Step {
    char* slot;
    std::uint32_t in_filter, in_window;
    int down, right;
    unsigned height;    ///< 0 past the last tap.
    int channels_left;  ///< From the thread's first on.
    int outputs_left;   ///< Likewise, and 0 where the filter has no such group.
  };

  [[nodiscard]] CONVOY_DEVICE Step locate(int step, char* slot) const {
    const auto [tap, in_tap] = r_.tap_groups.divide(step * kGroups + group());
    const auto [r, s] = row_taps_.divide(tap);
    const bool exists = r < tap_rows_;
    const int down = r * r_.slices.rows.offset_step;
    const int right = s * r_.slices.columns.offset_step;
    const int channel = reads_planes() ? (in_tap - group()) * kGroupChannels + group() : in_tap * kGroupChannels;
    return {
        slot,
        filter_ + r * (r_.slices.rows.tap_step * r_.w.row) + s * (r_.slices.columns.tap_step * r_.w.column) + in_tap,
        down * r_.x.row + right * r_.x.column + (reads_planes() ? channel * r_.plane : in_tap),
        down,
        right,
        exists ? static_cast<unsigned>(r_.height) : 0,
        r_.channels - channel,
        exists && (!reads_planes() || in_tap * kGroupChannels < r_.channels) ? outputs_left_ : 0};
  }

  /// Starts the copies from `first` up to `last`, of kCopies.
  CONVOY_DEVICE void start(const Step& step, int first = 0, int last = kCopies, bool wanted = true) {
#pragma unroll
    for (int i = first; i < min(last, kPixelCopies); ++i) {
      const std::uint32_t from = pixels_[i] + step.in_window;
      const bool inside = static_cast<unsigned>(top_[i] + step.down) < step.height &&
                          static_cast<unsigned>(left_[i] + step.right) < static_cast<unsigned>(r_.width);
      if (reads_planes()) {
#pragma unroll
        for (int g = 0; g < kGroups; ++g) {
          copy<1>(wanted, element_place(step, i, g), at_.x.data, from + g * kGroupChannels * r_.plane,
                  inside && g * kGroupChannels < step.channels_left, &held_[i][g]);
        }
      } else {
        copy<4>(wanted, group_place(step, Tile::kChannels, i), at_.x.data, from, inside, held_[i]);
      }
    }
#pragma unroll
    for (int i = max(first - kPixelCopies, 0); i < last - kPixelCopies; ++i) {
      copy<4>(wanted, group_place(step, 0, i), at_.w.data, step.in_filter + channel_steps_[i] * r_.w.outer,
              channel_steps_[i] < step.outputs_left, held_[kPixelCopies + i]);
    }
  }

  /// Before Ampere, moves what start() loaded from registers to the slot.
  CONVOY_DEVICE void land([[maybe_unused]] const Step& step) const {
#if CONVOY_ARCH < 800
#pragma unroll
    for (int i = 0; i < kCopies; ++i) {
      const Words<4> words{{held_[i][0], held_[i][1], held_[i][2], held_[i][3]}};
      if (i >= kPixelCopies) {
        store_words(group_place(step, 0, i - kPixelCopies), words);
      } else if (reads_planes()) {
#pragma unroll
        for (int g = 0; g < kGroups; ++g) store_words<1>(element_place(step, i, g), {{words[g]}});
      } else {
        store_words(group_place(step, Tile::kChannels, i), words);
      }
    }
#endif
  }

 private:
  static CONVOY_DEVICE int group() { return static_cast<int>(threadIdx.x % kGroups); }
  static CONVOY_DEVICE int row(int i) { return static_cast<int>(threadIdx.x / kGroups) + i * kRowsAtOnce; }

  static CONVOY_DEVICE char* group_place(const Step& step, int first_row, int i) {
    return step.slot + swizzled<Tile::kRowBytes>(row(0), group()) + (first_row + i * kRowsAtOnce) * Tile::kRowBytes;
  }

  static CONVOY_DEVICE char* element_place(const Step& step, int i, int g) {
    return step.slot + swizzled<Tile::kRowBytes>(row(0), g) + group() * sizeof(T) +
           (Tile::kChannels + i * kRowsAtOnce) * Tile::kRowBytes;
  }

  template <int Count>
  static CONVOY_DEVICE void copy([[maybe_unused]] bool wanted, [[maybe_unused]] char* to, const char* array,
                                 std::uint32_t offset, bool exists, [[maybe_unused]] std::uint32_t* held) {
    const char* const from = advance(array, static_cast<int>(offset), 4 * Count);
#if CONVOY_ARCH >= 800
    if constexpr (Count == 4) {
      copy_async_if(wanted, to, from, exists);
    } else if (wanted) {
      copy_async<4 * Count>(to, from, exists);
    }
#else
    const Words<Count> words = exists ? load_constant_words<Count>(from) : Words<Count>{};
#pragma unroll
    for (int i = 0; i < Count; ++i) held[i] = words[i];
#endif
  }

  [[nodiscard]] CONVOY_DEVICE bool reads_planes() const { return kCanReadPlanes<Tile> && r_.reads_planes; }

  const Reduction& r_;
  const OperandAddresses& at_;
  Divisor row_taps_;
  int tap_rows_;
  int outputs_left_, channel_steps_[kFilterCopies];
  std::uint32_t filter_, pixels_[kPixelCopies];
  int top_[kPixelCopies], left_[kPixelCopies];
  std::uint32_t held_[kCopies][kGroups];
};

}  // namespace convoy::detail::CONVOY_GPU::dense

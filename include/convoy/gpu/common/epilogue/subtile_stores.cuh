// The store policy that takes every output: any type, layout, alignment and addend.
//
// A kernel puts the accumulators of a subtile, 64 channels of up to 64 pixels, in shared memory. Then 128 threads take
// items of 4 channels of one pixel, a few items each at a time so that their loads overlap. Neighbouring threads take
// neighbouring channels or neighbouring pixels, whichever lie side by side in the output.
#pragma once

#include <algorithm>
#include <cstdint>
#include <type_traits>

#include "convoy/core/bound_epilogue.hpp"
#include "convoy/gpu/arch/async_copy.cuh"
#include "convoy/gpu/common/epilogue/arithmetic.cuh"
#include "convoy/gpu/common/epilogue/zero_point.cuh"
#include "convoy/gpu/common/indexing/pixel_index.cuh"

CONVOY_BEGIN_PER_FILE(gpu)

inline constexpr int kSubtileChannels = 64;
inline constexpr int kSubtilePixels = 64;
inline constexpr int kSubtileThreads = 128;
inline constexpr int kSubtilePitch = kSubtileChannels + 4;  ///< In words. Spreads the pixels over the banks.
inline constexpr int kSubtileBytes = kSubtilePixels * kSubtilePitch * 4;

/// What is worked out once for each pixel and each channel.
template <int Pixels, int Channels>
struct alignas(16) EpilogueTables {
  struct alignas(16) Pixel {
    PixelPlace place;
    int border_class;
  };

  Pixel pixel[Pixels];
  float multiplier[Channels];
  float bias[Channels];
  std::int64_t y_offset[Pixels];  ///< Negative if the pixel is outside the output.
};

using SubtileTables = EpilogueTables<kSubtilePixels, kSubtileChannels>;

enum class ItemChannels : std::uint8_t { any, consecutive };

/// Adds four accumulators of a split-K partial to their totals, all given as bits.
template <class Acc>
CONVOY_DEVICE void add_partial(Words<4>& total, const Words<4>& part) {
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    total[i] = std::is_integral_v<Acc> ? total[i] + part[i]
                                       : __float_as_uint(__uint_as_float(total[i]) + __uint_as_float(part[i]));
  }
}

/// `Items` is how many a thread takes at a time. Each costs about 20 registers.
template <int Items, class Out = AnyOutput>
class SubtileEpilogue {
 public:
  static constexpr int kItem = 4;

  SubtileEpilogue(const Problem& problem, const Arguments& args, const ZeroPointCorrection& correction,
                  ItemChannels items = ItemChannels::any, bool can_rectify = false)
      : stores_vectors_(has_vectors(problem.y, problem)),
        follows_pixels_(problem.y.lanes == kItem || (problem.y.lanes == 1 && addressing_of(problem.y).channel != 1)),
        channel_step_(stores_vectors_ || follows_pixels_ || problem.y.lanes > 1 || items == ItemChannels::consecutive
                          ? 1
                          : kPixelItems),
        pixels_(problem),
        correction_(correction),
        e_(problem, args, can_rectify) {
    for (int index = 0; index < kAddends; ++index) {
      const TensorDesc* const z = addend_of(problem, index);
      loads_vectors_[index] = z != nullptr && channel_step_ == 1 && has_vectors(*z, problem);
    }
  }

  [[nodiscard]] CONVOY_DEVICE const EpilogueArithmetic& arithmetic() const { return e_; }
  [[nodiscard]] CONVOY_DEVICE const ZeroPointCorrection& correction() const { return correction_; }
  [[nodiscard]] CONVOY_DEVICE const PixelIndex& pixels() const { return pixels_; }
  void count_in_strips(int row_multiple) { pixels_.count_in_strips(row_multiple); }

  /// A warp puts its accumulators for 16 channels, from `first_channel` on, in the subtile. They are in the order of
  /// mma.cuh, with 8 pixels after another.
  template <int Pixels, class Acc>
  CONVOY_DEVICE void put(const Acc* accumulators, Acc* first_pixel, int first_channel) const {
    const auto lane = static_cast<int>(threadIdx.x % kWarpSize);
    Acc* const row = first_pixel + lane % 4 * 2 * kSubtilePitch;
    Acc* const to[2] = {row + column_of(first_channel + lane / 4), row + column_of(first_channel + lane / 4 + 8)};
#pragma unroll
    for (int i = 0; i < Pixels / 2; ++i) to[i / 2 % 2][(i / 4 * 8 + i % 2) * kSubtilePitch] = accumulators[i];
  }

  /// Asks for the addends of the first channels of a pixel ahead of time.
  CONVOY_DEVICE void prefetch(int first_channel, int pixel, Phase phase = {}) const {
    if (!e_.has_addends() || pixel >= pixels_.count || first_channel >= e_.channels) return;
    const PixelPlace at = pixels_.output(pixel, phase);
    if (!pixels_.holds(at)) return;
#pragma unroll 1
    for (int index = 0; index < kAddends; ++index) {
      if (!loads_vectors_[index]) continue;
      const InputAccessor& z = e_.addend(index).z;
      const std::int64_t offset = z.addressing.offset({at.n, first_channel, at.row, at.column});
      prefetch_to_l2(static_cast<const char*>(z.data) + offset * size_of(z.type));
    }
  }

  /// Fills the tables for a subtile. `member` counts the 128 threads. A barrier must come between this and drain().
  CONVOY_DEVICE void fill(SubtileTables& tables, const OutputTile& window, int member) const {
    if (member < kSubtilePixels) {
      fill_pixel(tables, member, window.first_pixel + member, window.phase);
    } else {
      fill_channel(tables, column_of(member - kSubtilePixels), window.first_channel + member - kSubtilePixels);
    }
  }

  /// Four channels of a pixel that are finished with no subtile, in a problem of one group and one phase.
  struct LoneItem {
    EpilogueTables<1, kItem> tables;
    int k;
    bool is_real = false;
  };

  /// Looks up all that channels k to k + 3 of a pixel need beside their sums. The items must be consecutive.
  [[nodiscard]] CONVOY_DEVICE LoneItem lone_item(int k, int pixel) const {
    LoneItem item;
    item.k = k;
    item.is_real = pixel < pixels_.count && k < static_cast<int>(e_.stored_channels);
    fill_pixel(item.tables, 0, pixel, {});
    load_channel_values(e_, k, item.tables.multiplier, item.tables.bias);
    return item;
  }

  template <class Acc, class Functor>
  CONVOY_DEVICE void finish_item(const Words<kItem>& accumulators, const LoneItem& item, const Functor& functor) const {
    static_assert(Items == 1);
    if (!item.is_real) return;
    const Batch<decltype(item.tables)> batch{{},  *this,    item.tables, static_cast<int>(e_.stored_channels),
                                             {0}, {item.k}, {0},         {true}};
    finish<Acc>({accumulators}, batch, functor);
  }

  /// Asks for a channel's scale and bias ahead of time.
  CONVOY_DEVICE void prefetch_channel(int k) const {
    if (e_.scale != nullptr)
      prefetch_to_l2(static_cast<const char*>(e_.scale) + real_channel(k) * size_of(e_.scale_type));
    if (e_.bias != nullptr) prefetch_to_l2(static_cast<const char*>(e_.bias) + real_channel(k) * size_of(e_.bias_type));
  }

  /// `read(word)` gives the four accumulators at that index of the subtile.
  template <class Acc, class Read, class Functor>
  CONVOY_DEVICE void drain(const SubtileTables& tables, const OutputTile& window, int member, Read read,
                           const Functor& functor) const {
    const int pixels = min(window.pixels, pixels_.count - window.first_pixel);
    if (pixels <= 0) return;
    const int pixel_bits = 32 - __clz(pixels - 1);
#pragma unroll 1
    for (int first = member; first < kPixelItems << pixel_bits; first += Items * kSubtileThreads) {
      Batch<SubtileTables> batch{{}, *this, tables, min(window.end_channel, static_cast<int>(e_.stored_channels))};
      Words<kItem> accumulators[Items];
#pragma unroll
      for (int b = 0; b < Items; ++b) {
        const int item = first + b * kSubtileThreads;
        const int pixel = follows_pixels_ ? item & ((1 << pixel_bits) - 1) : item / kPixelItems;
        const int group = follows_pixels_ ? item >> pixel_bits : item % kPixelItems;
        const int k = window.first_channel + (channel_step_ == 1 ? group * kItem : group);
        const bool is_real = pixel < pixels && group < kPixelItems && k < batch.end_channel &&
                             tables.y_offset[pixel % kSubtilePixels] >= 0;
        batch.is_real[b] = is_real;
        batch.pixel[b] = is_real ? pixel : 0;
        batch.k[b] = is_real ? k : 0;
        batch.column[b] = group % kPixelItems * kItem;
        accumulators[b] = is_real ? read(pixel * kSubtilePitch + group * kItem) : Words<kItem>{};
      }
      finish<Acc>(accumulators, batch, functor);
    }
  }

 private:
  static constexpr int kPixelItems = kSubtileChannels / kItem;
  using Values = float[Items * kItem];

  /// A thread's items. One that is not real has pixel and channel 0, so that loads from the tables need no guard.
  template <class Tables>
  struct Batch : StorePolicy {
    static constexpr bool kScalesAlways = true;

    const SubtileEpilogue& owner;
    const Tables& tables;
    int end_channel;
    int pixel[Items] = {}, k[Items] = {}, column[Items] = {};
    bool is_real[Items] = {};

    [[nodiscard]] CONVOY_DEVICE int channel(int i) const { return k[i / kItem] + i % kItem * owner.channel_step_; }
    [[nodiscard]] CONVOY_DEVICE float multiplier(int i) const { return of_channel(tables.multiplier, i); }
    [[nodiscard]] CONVOY_DEVICE float bias(int i) const { return of_channel(tables.bias, i); }
    [[nodiscard]] CONVOY_DEVICE bool is_spare_lane(int i) const { return channel(i) >= owner.e_.channels; }

    [[nodiscard]] CONVOY_DEVICE bool exists(int i) const {
      return is_real[i / kItem] && channel(i) < end_channel && !is_spare_lane(i);
    }

    [[nodiscard]] CONVOY_DEVICE Coordinates coordinates(int i) const {
      const PixelPlace at = tables.pixel[pixel[i / kItem]].place;
      return {at.n, channel(i), at.row, at.column};
    }

    CONVOY_DEVICE void add(Values& values, const Addend& addend, int index) const {
      owner.add(values, *this, addend, owner.loads_vectors_[index]);
    }

    [[nodiscard]] CONVOY_DEVICE float of_channel(const float* table, int i) const {
      return __uint_as_float(load_words<kItem>(table + column[i / kItem])[i % kItem]);
    }
  };

  static bool has_vectors(const TensorDesc& t, const Problem& problem) {
    const Addressing at = addressing_of(t);
    const std::int64_t groups = problem.conv.group_count();
    const bool has_items = (t.lanes > 1 ? at.channel % kItem == 0 : at.channel == 1) &&
                           (t.shape.c() / groups % kItem == 0 || (t.lanes > 1 && groups == 1));
    return has_items && (at.outer | at.row | at.column) % kItem == 0 && t.alignment >= kItem * size_of(t.type);
  }

  /// Where a channel goes in a pixel of the subtile. Unaligned NHWC interleaves them, so that single stores still
  /// coalesce.
  [[nodiscard]] CONVOY_DEVICE int column_of(int channel) const {
    return channel_step_ == 1 ? channel : channel % kPixelItems * kItem + channel / kPixelItems;
  }

  [[nodiscard]] CONVOY_DEVICE int real_channel(int k) const { return min(k, static_cast<int>(e_.channels) - 1); }

  template <class Tables>
  CONVOY_DEVICE void fill_pixel(Tables& tables, int entry, int pixel, Phase phase) const {
    const PixelPlace at = pixels_.output(min(pixel, pixels_.count - 1), phase);
    tables.pixel[entry] = {at, correction_.sums != nullptr ? correction_.borders.class_of(at.row, at.column) : 0};
    tables.y_offset[entry] = pixels_.holds(at) ? e_.y.addressing.offset({at.n, 0, at.row, at.column}) : -1;
  }

  CONVOY_DEVICE void fill_channel(SubtileTables& tables, int column, int k) const {
    tables.multiplier[column] = e_.multiplier_of(real_channel(k));
    tables.bias[column] = e_.bias_of(real_channel(k));
  }

  template <class Acc, class Tables, class Functor>
  CONVOY_DEVICE void finish(const Words<kItem> (&items)[Items], const Batch<Tables>& batch,
                            const Functor& functor) const {
    Acc accumulators[Items * kItem];
#pragma unroll
    for (int i = 0; i < Items * kItem; ++i) accumulators[i] = bit_cast<Acc>(items[i / kItem][i % kItem]);
    if (std::is_integral_v<Acc> && correction_.sums != nullptr) {
#pragma unroll
      for (int i = 0; i < Items * kItem; ++i) {
        // A pixel outside the output, at the end of a strip, has no class.
        const int border_class = batch.is_real[i / kItem] ? batch.tables.pixel[batch.pixel[i / kItem]].border_class : 0;
        accumulators[i] =
            bit_cast<Acc>(items[i / kItem][i % kItem] + correction_.of(border_class, real_channel(batch.channel(i))));
      }
    }
    Values values;
    e_.template apply<Out>(accumulators, values, batch, functor);
    store(values, batch);
  }

  template <class Tables>
  CONVOY_DEVICE void add(Values& values, const Batch<Tables>& batch, const Addend& addend, bool has_vectors) const {
    const InputAccessor& z = addend.z;
    std::int64_t pixel[Items];
#pragma unroll
    for (int b = 0; b < Items; ++b) {
      const PixelPlace at = batch.tables.pixel[batch.pixel[b]].place;
      pixel[b] = z.addressing.offset({at.n, 0, at.row, at.column});
    }
    // Items that are not real are skipped: where z is y, another thread may be writing the element they point at.
    with_element_type<Out>(z.type, [&](auto element) {
      using Z = decltype(element);
      Words<sizeof(Z)> items[Items] = {};
      if (has_vectors) {
#pragma unroll
        for (int b = 0; b < Items; ++b) {
          const std::int64_t offset = pixel[b] + z.addressing.channel_offset(real_channel(batch.k[b]) & -kItem);
          if (batch.is_real[b]) items[b] = load_words<sizeof(Z)>(static_cast<const Z*>(z.data) + offset);
        }
      } else {
#pragma unroll 1
        for (int i = 0; i < kItem; ++i) {
#pragma unroll
          for (int b = 0; b < Items; ++b) {
            const std::int64_t offset =
                pixel[b] + z.addressing.channel_offset(real_channel(batch.k[b] + i * channel_step_));
            items[b] = shift_in<Z>(items[b], batch.is_real[b] ? load_element<Z>(z.data, offset) : Z{});
          }
        }
      }
      change_each(values, [&](float value, int i) {
        return fmaf(addend.weight, real_of(element_of<Z>(items[i / kItem], i % kItem), z.quantization), value);
      });
    });
  }

  template <class Tables>
  CONVOY_DEVICE void store(const Values& values, const Batch<Tables>& batch) const {
    const OutputAccessor& y = e_.y;
    with_packer<Out>(y.type, y.quantization.zero_point, [&](const auto& packer) {
      constexpr int kBytes = std::decay_t<decltype(packer)>::kBytes;
      const std::int64_t step = y.addressing.channel_offset(channel_step_) * kBytes;
#pragma unroll
      for (int b = 0; b < Items; ++b) {
        const float* const v = &values[b * kItem];
        const Words<kBytes> words = pack(packer, {v[0], v[1], v[2], v[3]});
        char* to = static_cast<char*>(y.data) +
                   (batch.tables.y_offset[batch.pixel[b]] + y.addressing.channel_offset(batch.k[b])) * kBytes;
        if (stores_vectors_) {
          if (batch.is_real[b]) store_words(to, words);
          continue;
        }
        const int channels = batch.is_real[b] ? batch.end_channel - batch.k[b] : 0;
#pragma unroll
        for (int i = 0; i < kItem; ++i, to += step) {
          if (i * channel_step_ < channels)
            *reinterpret_cast<BitsOf<kBytes>*>(to) = element_of<BitsOf<kBytes>>(words, i);
        }
      }
    });
  }

  bool stores_vectors_, follows_pixels_;
  bool loads_vectors_[kAddends] = {};
  int channel_step_;  ///< Between an item's channels.
  PixelIndex pixels_;
  ZeroPointCorrection correction_;
  EpilogueArithmetic e_;
};

CONVOY_END_PER_FILE

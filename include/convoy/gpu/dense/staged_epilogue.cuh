// The whole epilogue, for any layout, from sums that lie in shared memory.
//
// A kernel stages 64 channels of up to 64 pixels at a time. Then 128 threads take items of 4 channels of one pixel,
// a few items each at a time so that their loads overlap. Neighbouring threads take neighbouring channels or
// neighbouring pixels, whichever lie side by side in the output.
#pragma once

#include <algorithm>
#include <cstdint>
#include <type_traits>

#include "convoy/core/bound_epilogue.hpp"
#include "convoy/gpu/arch/async_copy.cuh"
#include "convoy/gpu/common/epilogue/pack.cuh"
#include "convoy/gpu/dense/border_sums.cuh"
#include "convoy/gpu/dense/pixel_index.cuh"

namespace convoy::detail::CONVOY_GPU::dense {

inline constexpr int kStageChannels = 64;
inline constexpr int kStagePixels = 64;
inline constexpr int kStageThreads = 128;
inline constexpr int kStagePitch = kStageChannels + 4;  ///< In words. Spreads the pixels over the banks.
inline constexpr int kStageBytes = kStagePixels * kStagePitch * 4;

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

using StageTables = EpilogueTables<kStagePixels, kStageChannels>;

enum class ItemChannels : std::uint8_t { any, consecutive };

/// Adds the bits of four sums.
template <class Sum>
CONVOY_DEVICE void add_sums(Words<4>& total, const Words<4>& part) {
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    total[i] = std::is_integral_v<Sum> ? total[i] + part[i]
                                       : __float_as_uint(__uint_as_float(total[i]) + __uint_as_float(part[i]));
  }
}

/// `Items` is how many a thread takes at a time. Each costs about 20 registers.
template <int Items>
class StagedEpilogue {
 public:
  StagedEpilogue(const Problem& problem, const Arguments& args, const ZeroPointCorrection& correction,
                 ItemChannels items = ItemChannels::any)
      : e_(problem, args),
        pixels_(problem),
        borders_(geometry_of(problem)),
        correction_(correction),
        reciprocal_scale_(1 / problem.y.quantization.scale),
        stores_vectors_(has_vectors(problem.y, problem)),
        follows_pixels_(problem.y.lanes == kItem || (problem.y.lanes == 1 && e_.y.addressing.channel != 1)),
        channel_step_(stores_vectors_ || follows_pixels_ || problem.y.lanes > 1 || items == ItemChannels::consecutive
                          ? 1
                          : kGroups),
        quantizes_each_(problem.y.type == DataType::int32 ? !e_.stores_exact_sum
                                                          : !has_normal_reciprocal(problem.y.quantization.scale)) {
    const EpilogueDesc& e = problem.epilogue;
    const auto loads_vectors = [&](const TensorDesc& z) { return channel_step_ == 1 && has_vectors(z, problem); };
    if (e.residual_before) addends_[0] = {e_.residual_before, 1, loads_vectors(*e.residual_before)};
    if (e.residual_after) addends_[1] = {e_.residual_after, 1, loads_vectors(*e.residual_after)};
    if (e.beta != 0) addends_[2] = {InputAccessor(problem.y, args.y), e.beta, stores_vectors_};
    has_addends_ = e.residual_before || e.residual_after || e.beta != 0;
  }

  [[nodiscard]] CONVOY_HOST_DEVICE const BoundEpilogue& bound() const { return e_; }
  [[nodiscard]] CONVOY_DEVICE const PixelIndex& pixels() const { return pixels_; }
  void count_in_strips(int row_multiple) { pixels_.count_in_strips(row_multiple); }

  /// A warp stages its fragments for 16 channels from `first_channel` on. `sums` is as in mma.cuh, 8 pixels after
  /// another.
  template <int Pixels, class Sum>
  CONVOY_DEVICE void stage(const Sum* sums, Sum* first_pixel, int first_channel) const {
    const auto lane = static_cast<int>(threadIdx.x % kWarpSize);
    Sum* const row = first_pixel + lane % 4 * 2 * kStagePitch;
    Sum* const to[2] = {row + column_of(first_channel + lane / 4), row + column_of(first_channel + lane / 4 + 8)};
#pragma unroll
    for (int i = 0; i < Pixels / 2; ++i) to[i / 2 % 2][(i / 4 * 8 + i % 2) * kStagePitch] = sums[i];
  }

  /// Asks for the addends of the first channels of a pixel ahead of time.
  CONVOY_DEVICE void prefetch(int first_channel, int pixel, Phase phase = {}) const {
    if (!has_addends_ || pixel >= pixels_.count || first_channel >= e_.channels) return;
    const PixelPlace at = pixels_.output(pixel, phase);
    if (!pixels_.holds(at)) return;
#pragma unroll 1
    for (const Addend& z : addends_) {
      if (!z.has_vectors) continue;
      const std::int64_t offset = z.tensor.addressing.offset({at.n, first_channel, at.row, at.column});
      prefetch_to_l2(static_cast<const char*>(z.tensor.data) + offset * size_of(z.tensor.type));
    }
  }

  /// `member` counts the 128 threads. A barrier must come between this and drain().
  CONVOY_DEVICE void fill(StageTables& tables, const StageWindow& window, int member) const {
    if (member < kStagePixels) {
      fill_pixel(tables, member, window.first_pixel + member, window.phase);
    } else {
      fill_channel(tables, column_of(member - kStagePixels), window.first_channel + member - kStagePixels);
    }
  }

  /// Without a stage, for one group and phase: channels k to k + 3 of a pixel. The items must be consecutive.
  template <class Sum, class Functor>
  CONVOY_DEVICE void finish_item(const Words<4>& sums, int k, int pixel, const Functor& functor) const {
    static_assert(Items == 1);
    Batch batch{{}, {0}, {k}, {true}, static_cast<int>(e_.stored_channels)};
    if (pixel >= pixels_.count || k >= batch.end_channel) return;
    EpilogueTables<1, kItem> tables;
    fill_pixel(tables, 0, pixel, {});
    load_channel_values(e_, k, tables.multiplier, tables.bias);
    scale<Sum>(batch, 0, sums, tables, 0);
    if (has_addends_ || e_.activation.kind != Activation::identity) finish(batch, tables, functor);
    store(batch, tables);
  }

  /// Asks for a channel's scale and bias ahead of time.
  CONVOY_DEVICE void prefetch_channel(int k) const {
    if (e_.scale != nullptr)
      prefetch_to_l2(static_cast<const char*>(e_.scale) + real_channel(k) * size_of(e_.scale_type));
    if (e_.bias != nullptr) prefetch_to_l2(static_cast<const char*>(e_.bias) + real_channel(k) * size_of(e_.bias_type));
  }

  /// `read(word)` gives the four sums at that index of the stage.
  template <class Sum, class Read, class Functor>
  CONVOY_DEVICE void drain(const StageTables& tables, const StageWindow& window, int member, Read read,
                           const Functor& functor) const {
    const int pixels = min(window.pixels, pixels_.count - window.first_pixel);
    if (pixels <= 0) return;
    const int pixel_bits = 32 - __clz(pixels - 1);
#pragma unroll 1
    for (int first = member; first < kGroups << pixel_bits; first += Items * kStageThreads) {
      Batch batch;
      batch.end_channel = min(window.end_channel, static_cast<int>(e_.stored_channels));
#pragma unroll
      for (int b = 0; b < Items; ++b) {
        const int item = first + b * kStageThreads;
        const int pixel = follows_pixels_ ? item & ((1 << pixel_bits) - 1) : item / kGroups;
        const int group = follows_pixels_ ? item >> pixel_bits : item % kGroups;
        const int k = window.first_channel + (channel_step_ == 1 ? group * kItem : group);
        batch.exists[b] =
            pixel < pixels && group < kGroups && k < batch.end_channel && tables.y_offset[pixel % kStagePixels] >= 0;
        batch.pixel[b] = batch.exists[b] ? pixel : 0;
        batch.k[b] = batch.exists[b] ? k : 0;
        const Words<kItem> sums = batch.exists[b] ? read(pixel * kStagePitch + group * kItem) : Words<kItem>{};
        scale<Sum>(batch, b, sums, tables, group % kGroups * kItem);
      }
      if (has_addends_ || e_.activation.kind != Activation::identity) finish(batch, tables, functor);
      store(batch, tables);
    }
  }

 private:
  static constexpr int kItem = 4;
  static constexpr int kGroups = kStageChannels / kItem;

  struct Addend {
    InputAccessor tensor;
    float weight = 0;
    bool has_vectors = false;
  };

  /// An item that does not exist has pixel and channel 0, so that loads from the tables need no guard.
  struct Batch {
    float value[Items * kItem];
    int pixel[Items], k[Items];
    bool exists[Items];
    int end_channel;
  };

  static bool has_vectors(const TensorDesc& t, const Problem& problem) {
    const Addressing at = addressing_of(t);
    const std::int64_t groups = problem.conv.group_count();
    const bool has_items = (t.lanes > 1 ? at.channel % kItem == 0 : at.channel == 1) &&
                           (t.shape.c() / groups % kItem == 0 || (t.lanes > 1 && groups == 1));
    return has_items && (at.outer | at.row | at.column) % kItem == 0 && t.alignment >= kItem * size_of(t.type);
  }

  /// Where a channel goes in a staged pixel. Unaligned NHWC interleaves them, so that single stores still coalesce.
  [[nodiscard]] CONVOY_DEVICE int column_of(int channel) const {
    return channel_step_ == 1 ? channel : channel % kGroups * kItem + channel / kGroups;
  }

  [[nodiscard]] CONVOY_DEVICE int real_channel(int k) const { return min(k, static_cast<int>(e_.channels) - 1); }

  template <class Tables>
  CONVOY_DEVICE void fill_pixel(Tables& tables, int entry, int pixel, Phase phase) const {
    const PixelPlace at = pixels_.output(min(pixel, pixels_.count - 1), phase);
    tables.pixel[entry] = {at, correction_.sums != nullptr ? borders_.class_of(at.row, at.column) : 0};
    tables.y_offset[entry] = pixels_.holds(at) ? e_.y.addressing.offset({at.n, 0, at.row, at.column}) : -1;
  }

  CONVOY_DEVICE void fill_channel(StageTables& tables, int column, int k) const {
    tables.multiplier[column] = e_.multiplier_of(real_channel(k));
    tables.bias[column] = e_.bias_of(real_channel(k));
  }

  template <class Sum, class Tables>
  CONVOY_DEVICE void scale(Batch& batch, int b, Words<kItem> sums, const Tables& tables, int column) const {
    if (std::is_integral_v<Sum> && correction_.sums != nullptr) {
      // A pixel outside the output, at the end of a strip, has no class.
      const int border_class = batch.exists[b] ? tables.pixel[batch.pixel[b]].border_class : 0;
#pragma unroll
      for (int i = 0; i < kItem; ++i)
        sums[i] += correction_.of(border_class, real_channel(batch.k[b] + i * channel_step_));
    }
    const Words<kItem> multiplier = load_words<kItem>(&tables.multiplier[column]);
    const Words<kItem> bias = load_words<kItem>(&tables.bias[column]);
#pragma unroll
    for (int i = 0; i < kItem; ++i) {
      const float scaled =
          fmaf(static_cast<float>(bit_cast<Sum>(sums[i])), __uint_as_float(multiplier[i]), __uint_as_float(bias[i]));
      batch.value[b * kItem + i] = std::is_integral_v<Sum> && e_.stores_exact_sum ? __uint_as_float(sums[i]) : scaled;
    }
  }

  template <class Tables, class Functor>
  CONVOY_DEVICE void finish(Batch& batch, const Tables& tables, const Functor& functor) const {
#pragma unroll 1
    for (int i = 0; i < 3; ++i) {
      if (addends_[i].weight != 0) add(batch, tables, addends_[i]);
      if (i > 0) continue;
      e_.activation.apply(batch.value);
#pragma unroll
      for (int j = 0; j < Items * kItem; ++j) {
        const PixelPlace at = tables.pixel[batch.pixel[j / kItem]].place;
        const int k = batch.k[j / kItem] + j % kItem * channel_step_;
        if (batch.exists[j / kItem] && k < e_.channels && k < batch.end_channel)
          batch.value[j] = functor(batch.value[j], Coordinates{at.n, k, at.row, at.column});
      }
      if (!has_addends_) return;
    }
  }

  template <class Tables>
  CONVOY_DEVICE void add(Batch& batch, const Tables& tables, const Addend& addend) const {
    const InputAccessor& z = addend.tensor;
    std::int64_t pixel[Items];
#pragma unroll
    for (int b = 0; b < Items; ++b) {
      const PixelPlace at = tables.pixel[batch.pixel[b]].place;
      pixel[b] = z.addressing.offset({at.n, 0, at.row, at.column});
    }
    // Items that do not exist are skipped: where z is y, another thread may be writing the element they point at.
    with_element_type(z.type, [&](auto element) {
      using Z = decltype(element);
      Words<sizeof(Z)> items[Items] = {};
      if (addend.has_vectors) {
#pragma unroll
        for (int b = 0; b < Items; ++b) {
          const std::int64_t offset = pixel[b] + z.addressing.channel_offset(real_channel(batch.k[b]) & -kItem);
          if (batch.exists[b]) items[b] = load_words<sizeof(Z)>(static_cast<const Z*>(z.data) + offset);
        }
      } else {
#pragma unroll 1
        for (int i = 0; i < kItem; ++i) {
#pragma unroll
          for (int b = 0; b < Items; ++b) {
            const std::int64_t offset =
                pixel[b] + z.addressing.channel_offset(real_channel(batch.k[b] + i * channel_step_));
            items[b] = shift_in<Z>(items[b], batch.exists[b] ? load_element<Z>(z.data, offset) : Z{});
          }
        }
      }
#pragma unroll
      for (int j = 0; j < Items * kItem; ++j) {
        batch.value[j] =
            fmaf(addend.weight, real_of(element_of<Z>(items[j / kItem], j % kItem), z.quantization), batch.value[j]);
      }
    });
  }

  template <class Tables>
  CONVOY_DEVICE void store(Batch& batch, const Tables& tables) const {
    const OutputAccessor& y = e_.y;
    if (e_.stored_channels != e_.channels) {
#pragma unroll
      for (int j = 0; j < Items * kItem; ++j)
        batch.value[j] = batch.k[j / kItem] + j % kItem < e_.channels ? batch.value[j] : 0;
    }
    if (quantizes_each_) {
      rolled_for_each(batch.value, [&](float& value, int) {
        const std::int32_t stored = quantize(value, y.quantization, y.type);
        value =
            y.type == DataType::int32 ? __int_as_float(stored) : static_cast<float>(stored - y.quantization.zero_point);
      });
    } else if (y.quantization.scale != 1) {
#pragma unroll
      for (float& value : batch.value) value = divide_by_scale(value, y.quantization.scale, reciprocal_scale_);
    }
    with_packer(y.type, y.quantization.zero_point, [&](const auto& packer) {
      constexpr int kBytes = std::decay_t<decltype(packer)>::kBytes;
      const std::int64_t step = y.addressing.channel_offset(channel_step_) * kBytes;
#pragma unroll
      for (int b = 0; b < Items; ++b) {
        const float* const v = &batch.value[b * kItem];
        const Words<kBytes> words = pack(packer, {v[0], v[1], v[2], v[3]});
        char* to = static_cast<char*>(y.data) +
                   (tables.y_offset[batch.pixel[b]] + y.addressing.channel_offset(batch.k[b])) * kBytes;
        if (stores_vectors_) {
          if (batch.exists[b]) store_words(to, words);
          continue;
        }
        const int channels = batch.exists[b] ? batch.end_channel - batch.k[b] : 0;
#pragma unroll
        for (int i = 0; i < kItem; ++i, to += step) {
          if (i * channel_step_ < channels)
            *reinterpret_cast<BitsOf<kBytes>*>(to) = element_of<BitsOf<kBytes>>(words, i);
        }
      }
    });
  }

  BoundEpilogue e_;
  PixelIndex pixels_;
  BorderClasses borders_;
  ZeroPointCorrection correction_;
  float reciprocal_scale_;
  bool stores_vectors_, follows_pixels_;
  int channel_step_;     ///< Between an item's channels.
  bool quantizes_each_;  ///< For the rare outputs that no packer rounds.
  bool has_addends_;
  Addend addends_[3];  ///< The residual before the activation, the one after it, and the old output.
};

}  // namespace convoy::detail::CONVOY_GPU::dense

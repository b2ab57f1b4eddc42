// The store policy for a thread that holds 4 or 8 consecutive channels of pixels that may lie anywhere in the output.
// Aligned NHWC and VECT_C are stored in vectors of channels, and any other output one channel of 32 pixels at a time.
#pragma once

#include <algorithm>
#include <cstdint>
#include <type_traits>

#include "convoy/gpu/common/epilogue/arithmetic.cuh"
#include "convoy/gpu/grouped/correlation/warp_tile.cuh"

CONVOY_BEGIN_PER_FILE(gpu::grouped)

struct Affine {
  float multiplier, bias;
};

template <class Value, int Count>
struct alignas(16) Several {
  Value at[Count];
};

/// The epilogue takes so many of a thread's values at a time, which bounds the size of its code.
inline constexpr int kEpilogueValues = 32;

/// Value i is channel k + i % Channels of the thread's pixel i / Channels.
template <int Channels, class Out>
struct PixelValues : StorePolicy {
  static constexpr int kPixels = kEpilogueValues / Channels;

  const Target* targets;
  const Several<Affine, Channels>& affines;
  int k, channels;

  [[nodiscard]] CONVOY_DEVICE float multiplier(int i) const { return affines.at[i % Channels].multiplier; }
  [[nodiscard]] CONVOY_DEVICE float bias(int i) const { return affines.at[i % Channels].bias; }
  [[nodiscard]] CONVOY_DEVICE bool is_spare_lane(int i) const { return k + i % Channels >= channels; }
  [[nodiscard]] CONVOY_DEVICE bool exists(int i) const { return coordinates(i).n >= 0 && !is_spare_lane(i); }

  [[nodiscard]] CONVOY_DEVICE Coordinates coordinates(int i) const {
    const OutputPixel& pixel = own_target(targets, i / Channels).pixel;
    return {pixel.image, k + i % Channels, pixel.row, pixel.column};
  }

  /// It loads four channels at a time in a rolled loop, through which the values rotate.
  CONVOY_DEVICE void add(float (&values)[kEpilogueValues], const Addend& addend, int /*index*/) const {
    const InputAccessor& z = addend.z;
#pragma unroll 1
    for (int first = 0; first < kEpilogueValues; first += 4) {
      const std::int64_t offset = z.addressing.offset(coordinates(first));
      const int count = exists(first) ? channels - k - first % Channels : 0;
      float sums[4] = {values[0], values[1], values[2], values[3]};
      with_element_type<Out>(z.type, [&](auto element) {
        change_each(sums, [&](float sum, int c) {
          const std::int64_t index = c < count ? offset + c * z.addressing.channel_offset(1) : 0;
          return fmaf(addend.weight, real_of(load_element<decltype(element)>(z.data, index), z.quantization), sum);
        });
      });
      change_each(values, [&](float, int i) {
        return i + 4 < kEpilogueValues ? values[(i + 4) % kEpilogueValues] : sums[i % 4];
      });
    }
  }
};

/// `Out` is AnyOutputOf the operands' type.
template <int Channels, class Out>
class PixelStores {
 public:
  PixelStores(const Problem& problem, const Arguments& args)
      : e_(problem, args),
        vector_channels_(vector_channels_of(problem.y)),
        is_plain_(has_no_epilogue(problem) && e_.stored_channels == e_.channels && !e_.stores_exact_sum) {}

  /// How many channels one store can take: Channels, 4 or 1.
  static int vector_channels_of(const TensorDesc& y) {
    const Addressing at = addressing_of(y);
    for (const int channels : {Channels, 4}) {
      const int aligned = std::min(channels, kFullAlignment / size_of(y.type));
      const bool are_adjacent = y.lanes > 1 ? y.lanes >= channels && at.channel % aligned == 0
                                            : at.channel == 1 && y.shape.c() % channels == 0;
      if (are_adjacent && y.alignment >= aligned * size_of(y.type) && (at.outer | at.row | at.column) % aligned == 0) {
        return channels;
      }
    }
    return 1;
  }

  [[nodiscard]] CONVOY_DEVICE Target target(const OutputPixel& pixel) const {
    const std::int64_t offset = e_.y.addressing.offset({pixel.image, 0, pixel.row, pixel.column});
    return {pixel.image < 0 ? -1 : offset * size_of(e_.y.type), pixel};
  }

  CONVOY_DEVICE void stage_affine(Affine& staged, int k) const {
    if (e_.is_affine()) staged = k < e_.channels ? Affine{e_.multiplier_of(k), e_.bias_of(k)} : Affine{};
  }

  /// Finishes and stores a batch's pixels for the strip that starts at `first_channel`. The whole warp calls it.
  template <class Acc, class Functor>
  CONVOY_DEVICE void finish(Acc (&accumulators)[kThreadPixels * Channels], const Target* targets, const Affine* affines,
                            int first_channel, const Functor& functor) const {
    const int own = lane_index() % 4 * Channels;
#pragma unroll 1
    for (int pixel = 0; pixel < kThreadPixels; pixel += Policy::kPixels) {
      const Policy policy{{},
                          targets + 8 * pixel,
                          *reinterpret_cast<const Several<Affine, Channels>*>(affines + own),
                          first_channel + own,
                          static_cast<int>(e_.channels)};
      Values values = {};
      if (is_plain_) {
        change_each(values, [&](float, int i) { return static_cast<float>(accumulators[i]); });
      } else {
        e_.apply<Out>(accumulators, values, policy, functor);
      }
      with_packer<Out>(e_.y.type, e_.y.quantization.zero_point, [&](const auto& packer) {
        const auto words = pack(packer, values);
        if (vector_channels_ > 1) return store_vectors(words, policy);
        store_elements(words, policy.targets, first_channel);
      });
#pragma unroll
      for (int i = kEpilogueValues; i < kThreadPixels * Channels; ++i)
        accumulators[i - kEpilogueValues] = accumulators[i];
    }
  }

 private:
  using Policy = PixelValues<Channels, Out>;
  using Values = float[kEpilogueValues];

  template <int Count>
  CONVOY_DEVICE void store_vectors(const Words<Count>& words, const Policy& policy) const {
    constexpr int kBytes = 4 * Count / kEpilogueValues;
    const Addressing& at = e_.y.addressing;
    char* const origin = static_cast<char*>(e_.y.data) + at.channel_offset(policy.k) * kBytes;
    const std::int64_t quad_step = at.channel_offset(4) * kBytes;
    const int left = static_cast<int>(e_.stored_channels) - policy.k;
    const auto write = [&](auto channels) {
      constexpr int kWords = decltype(channels)::value * kBytes / 4;
#pragma unroll
      for (int first = 0; first < Count; first += kWords) {
        const int value = first * 4 / kBytes;
        const std::int64_t offset = own_target(policy.targets, value / Channels).offset;
        Words<kWords> vector;
#pragma unroll
        for (int w = 0; w < kWords; ++w) vector[w] = words[first + w];
        store_if(offset >= 0 && value % Channels < left, origin + offset + value % Channels / 4 * quad_step, vector);
      }
    };
    if constexpr (Channels > 4 && kBytes < 4) {
      if (vector_channels_ == Channels) return write(std::integral_constant<int, Channels>{});
    }
    write(std::integral_constant<int, 4>{});
  }

  /// Lanes trade values until each has all the strip's channels of one pixel, so a store covers 32 pixels in a row.
  template <int Count>
  CONVOY_DEVICE void store_elements(const Words<Count>& words, const Target* targets, int first_channel) const {
    constexpr int kBytes = 4 * Count / kEpilogueValues;
    constexpr int kWords = Channels * kBytes / 4;  // Of one pixel.
    struct FourPixels {
      std::uint32_t word[kWords][4];
    } fours[Policy::kPixels / 4];
#pragma unroll
    for (int i = 0; i < Count; ++i) fours[i / kWords / 4].word[i % kWords][i / kWords % 4] = words[i];
    const Addressing& at = e_.y.addressing;
    const std::int64_t step = at.channel_offset(1) * kBytes;
    const std::int64_t next_quad = at.channel_offset(4) * kBytes - 3 * step;
    rolled_for_each(fours, [&](FourPixels& four, int index) {
#pragma unroll
      for (int w = 0; w < kWords; ++w) transpose_across_lanes<1>(four.word[w]);
      const std::int64_t offset = own_target(targets, 4 * index + lane_index() % 4).offset;
      const int channels = offset >= 0 ? static_cast<int>(e_.stored_channels) - first_channel : 0;
      char* to = static_cast<char*>(e_.y.data) + at.channel_offset(first_channel) * kBytes + offset;
#pragma unroll
      for (int c = 0; c < 4 * Channels; to += ++c % 4 == 0 ? next_quad : step) {
        const Words<1> word{{four.word[c % Channels * kBytes / 4][c / Channels]}};
        if constexpr (kBytes == 4) {
          store_if(c < channels, to, word);
        } else {
          store_if(c < channels, to, element_of<BitsOf<kBytes>>(word, c % (4 / kBytes)));
        }
      }
    });
  }

  EpilogueArithmetic e_;
  int vector_channels_;
  bool is_plain_;
};

CONVOY_END_PER_FILE

// The epilogue for a thread that holds 4 or 8 consecutive channels of pixels that may lie anywhere in the output.
//
// Scale, bias and the piecewise-linear activations are unrolled, and the rest runs in a rolled loop. NHWC and
// VECT_C are stored in vectors of channels, NCHW along its rows, and unaligned outputs element by element.
#pragma once

#include <algorithm>
#include <cstdint>
#include <type_traits>

#include "convoy/core/bound_epilogue.hpp"
#include "convoy/gpu/grouped/products.cuh"

namespace convoy::detail::CONVOY_GPU::grouped {

struct Affine {
  float multiplier, bias;
};

/// Whether neighbouring pixels are closer than neighbouring channels, as in NCHW.
inline bool is_planar(const TensorDesc& y) {
  const Addressing at = addressing_of(y);
  return y.lanes == 1 && at.channel != 1 && at.column < at.channel;
}

template <int Count>
class PixelEpilogue {
 public:
  PixelEpilogue(const Problem& problem, const Arguments& args)
      : e_(problem, args),
        reciprocal_scale_(1 / problem.y.quantization.scale),
        vector_channels_(vector_channels_of(problem.y)),
        has_packer_((vector_channels_ > 1 || is_planar(problem.y)) &&
                    (problem.y.type == DataType::int32 ? e_.stores_exact_sum
                                                       : has_normal_reciprocal(problem.y.quantization.scale))),
        is_affine_(e_.alpha != 1 || e_.scale != nullptr || e_.bias != nullptr),
        is_piecewise_linear_(e_.residual_before.data == nullptr && e_.residual_after.data == nullptr && e_.beta == 0 &&
                             (e_.activation.kind == Activation::identity || e_.activation.kind == Activation::clamp ||
                              e_.activation.kind == Activation::leaky_relu)),
        is_plain_(has_no_epilogue(problem) && e_.stored_channels == e_.channels) {}

  [[nodiscard]] CONVOY_DEVICE Target target(const Place& place) const {
    const std::int64_t offset = e_.y.addressing.offset({place.image, 0, place.row, place.column});
    return {place.image < 0 ? -1 : offset * size_of(e_.y.type), place};
  }

  CONVOY_DEVICE void stage_affine(Affine& staged, int k) const {
    if (is_affine_) staged = k < e_.channels ? Affine{e_.multiplier_of(k), e_.bias_of(k)} : Affine{};
  }

  /// Finishes and stores a batch's pixels for the strip that starts at `first_channel`. The whole warp calls it.
  template <class Sum, class Functor>
  CONVOY_DEVICE void finish(const Channels<Sum, Count> (&sums)[kThreadPixels], const Target* targets,
                            const Affine* affines, int first_channel, const Functor& functor) const {
    const int own = lane_index() % 4 * Count;
    const int k = first_channel + own;
    Values pixels[kThreadPixels];
#pragma unroll
    for (int i = 0; i < kThreadPixels * Count; ++i) {
      const Sum sum = sums[i / Count].channel[i % Count];
      const bool keeps_bits = std::is_integral_v<Sum> && e_.stores_exact_sum;
      pixels[i / Count].channel[i % Count] = keeps_bits ? bit_cast<float>(sum) : static_cast<float>(sum);
    }
    if (!is_plain_) transform(pixels, targets, affines + own, k, functor);
    if (!has_packer_) {
      return for_each_quad(pixels, targets, k, e_.stored_channels,
                           [&](Quad& quad, const Coordinates& at, int count) { store_elements(quad, at, count); });
    }
    with_packer(e_.y.type, e_.y.quantization.zero_point, [&](const auto& packer) {
      if (vector_channels_ > 1) return store_vectors(packer, pixels, targets, k);
      store_planes(packer, pixels, targets, first_channel);
    });
  }

 private:
  using Values = Channels<float, Count>;
  using Quad = Channels<float, 4>;

  /// How many channels one store can take: Count, 4 or 1.
  static int vector_channels_of(const TensorDesc& y) {
    const Addressing at = addressing_of(y);
    for (const int channels : {Count, 4}) {
      const int aligned = std::min(channels, kFullAlignment / size_of(y.type));
      const bool are_adjacent = y.lanes > 1 ? y.lanes >= channels && at.channel % aligned == 0
                                            : at.channel == 1 && y.shape.c() % channels == 0;
      if (are_adjacent && y.alignment >= aligned * size_of(y.type) && (at.outer | at.row | at.column) % aligned == 0) {
        return channels;
      }
    }
    return 1;
  }

  template <class Functor>
  CONVOY_DEVICE void transform(Values (&pixels)[kThreadPixels], const Target* targets, const Affine* affines, int k,
                               const Functor& functor) const {
    const auto each = [&](auto change) {
#pragma unroll
      for (int i = 0; i < kThreadPixels * Count; ++i) {
        float& value = pixels[i / Count].channel[i % Count];
        value = change(value, i % Count);
      }
    };
    if (is_affine_) {
      struct alignas(16) Affines {
        Affine channel[Count];
      };
      const Affines own = *reinterpret_cast<const Affines*>(affines);
      each([&](float value, int c) { return fmaf(value, own.channel[c].multiplier, own.channel[c].bias); });
    }
    if (!is_piecewise_linear_) {
      for_each_quad(pixels, targets, k, e_.channels,
                    [&](Quad& quad, const Coordinates& at, int count) { finish_quad(quad, at, count, functor); });
    } else if (e_.activation.kind == Activation::clamp) {
      each([&](float value, int) { return clamp_keeping_nan(value, e_.activation.lower, e_.activation.upper); });
    } else if (e_.activation.kind == Activation::leaky_relu) {
      each([&](float value, int) { return value < 0 ? value * e_.activation.negative_slope : value; });
    }
    if (e_.stored_channels != e_.channels) each([&](float value, int c) { return k + c < e_.channels ? value : 0; });
    if (has_packer_ && e_.y.quantization.scale != 1) {
      each([&](float value, int) { return divide_by_scale(value, e_.y.quantization.scale, reciprocal_scale_); });
    }
  }

  /// Calls body(quad, at, count) on each four channels of each pixel, of which `count` are under `channels`.
  template <class Body>
  static CONVOY_DEVICE void for_each_quad(Values (&pixels)[kThreadPixels], const Target* targets, int k,
                                          std::int64_t channels, Body body) {
    constexpr int kQuads = Count / 4;
    Quad quads[kThreadPixels * kQuads];
#pragma unroll
    for (int i = 0; i < kThreadPixels * Count; ++i) quads[i / 4].channel[i % 4] = pixels[i / Count].channel[i % Count];
    rolled_for_each(quads, [&](Quad& quad, int i) {
      const Place place = own_target(targets, i / kQuads).place;
      const int first = k + i % kQuads * 4;
      const int count = static_cast<int>(channels) - first;
      if (place.image >= 0 && count > 0) body(quad, Coordinates{place.image, first, place.row, place.column}, count);
    });
#pragma unroll
    for (int i = 0; i < kThreadPixels * Count; ++i) pixels[i / Count].channel[i % Count] = quads[i / 4].channel[i % 4];
  }

  /// It branches on the type once, so that the loads overlap.
  template <class Accessor>
  static CONVOY_DEVICE void add(Quad& quad, float weight, const Accessor& z, const Coordinates& at, int count) {
    const std::int64_t first = z.addressing.offset(at);
    const std::int64_t step = z.addressing.channel_offset(1);
    Quad addend;
    with_element_type(z.type, [&](auto element) {
#pragma unroll
      for (int c = 0; c < 4; ++c) {
        const std::int64_t index = c < count ? first + c * step : first;
        addend.channel[c] = real_of(load_element<decltype(element)>(z.data, index), z.quantization);
      }
    });
#pragma unroll
    for (int c = 0; c < 4; ++c) quad.channel[c] = fmaf(weight, addend.channel[c], quad.channel[c]);
  }

  template <class Functor>
  CONVOY_DEVICE void finish_quad(Quad& quad, const Coordinates& at, int count, const Functor& functor) const {
    if (e_.residual_before.data != nullptr) add(quad, 1, e_.residual_before, at, count);
    e_.activation.apply(quad.channel);
#pragma unroll
    for (int c = 0; c < 4; ++c) {
      if (c < count) quad.channel[c] = functor(quad.channel[c], Coordinates{at.n, at.c + c, at.h, at.w});
    }
    if (e_.residual_after.data != nullptr) add(quad, 1, e_.residual_after, at, count);
    if (e_.beta != 0) add(quad, e_.beta, e_.y, at, count);
  }

  CONVOY_DEVICE void store_elements(Quad& quad, const Coordinates& at, int count) const {
    const std::int64_t first = e_.y.addressing.offset(at);
    const DataType type = e_.stores_exact_sum ? DataType::fp32 : e_.y.type;
    rolled_for_each(quad.channel, [&](float value, int c) {
      if (c < count)
        store_real(e_.y.data, first + c * e_.y.addressing.channel_offset(1), type, e_.y.quantization, value);
    });
  }

  template <class Packer>
  CONVOY_DEVICE void store_vectors(const Packer& packer, const Values (&pixels)[kThreadPixels], const Target* targets,
                                   int k) const {
    constexpr int kBytes = Packer::kBytes;
    const Addressing& at = e_.y.addressing;
    char* const origin = static_cast<char*>(e_.y.data) + at.channel_offset(k) * kBytes;
    const std::int64_t quad_step = at.channel_offset(4) * kBytes;
    const int left = static_cast<int>(e_.stored_channels) - k;
    const auto write = [&](auto channels) {
      constexpr int kWords = decltype(channels)::value * kBytes / 4;
#pragma unroll
      for (int i = 0; i < kThreadPixels; ++i) {
        const std::int64_t offset = own_target(targets, i).offset;
        const auto words = pack(packer, pixels[i].channel);
#pragma unroll
        for (int first = 0; first < Count * kBytes / 4; first += kWords) {
          Words<kWords> vector;
#pragma unroll
          for (int w = 0; w < kWords; ++w) vector[w] = words[first + w];
          store_if(offset >= 0 && first * 4 / kBytes < left, origin + offset + first / kBytes * quad_step, vector);
        }
      }
    };
    if constexpr (Count > 4 && kBytes < 4) {
      if (vector_channels_ == Count) return write(std::integral_constant<int, Count>{});
    }
    write(std::integral_constant<int, 4>{});
  }

  /// Lanes trade values until each has all the strip's channels of one pixel, so a store covers 32 pixels in a row.
  template <class Packer>
  CONVOY_DEVICE void store_planes(const Packer& packer, const Values (&pixels)[kThreadPixels], const Target* targets,
                                  int first_channel) const {
    constexpr int kBytes = Packer::kBytes;
    constexpr int kWords = Count * kBytes / 4;
    struct Traded {
      std::uint32_t word[kWords][4];
    } halves[2];
#pragma unroll
    for (int i = 0; i < kThreadPixels; ++i) {
      const Words<kWords> words = pack(packer, pixels[i].channel);
#pragma unroll
      for (int w = 0; w < kWords; ++w) halves[i / 4].word[w][i % 4] = words[w];
    }
    const std::int64_t step = e_.y.addressing.channel * kBytes;
    const int left = static_cast<int>(e_.channels) - first_channel;
    rolled_for_each(halves, [&](Traded& half, int index) {
#pragma unroll
      for (int w = 0; w < kWords; ++w) transpose_across_lanes<1>(half.word[w]);
      const std::int64_t offset = own_target(targets, 4 * index + lane_index() % 4).offset;
      const int channels = offset >= 0 ? left : 0;
      char* to = static_cast<char*>(e_.y.data) + first_channel * step + offset;
#pragma unroll
      for (int c = 0; c < 4 * Count; ++c, to += step) {
        const Words<1> word{{half.word[c % Count * kBytes / 4][c / Count]}};
        if constexpr (kBytes == 4) {
          store_if(c < channels, to, word);
        } else {
          store_if(c < channels, to, element_of<BitsOf<kBytes>>(word, c % (4 / kBytes)));
        }
      }
    });
  }

  BoundEpilogue e_;
  float reciprocal_scale_;
  int vector_channels_;
  bool has_packer_, is_affine_, is_piecewise_linear_, is_plain_;
};

}  // namespace convoy::detail::CONVOY_GPU::grouped

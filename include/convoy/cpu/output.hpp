// From finished sums to y. Each stage of the epilogue is a pass over sums that are still in the first-level cache.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <limits>

#include "convoy/core/algorithm.hpp"
#include "convoy/cpu/patch.hpp"
#include "convoy/cpu/routines.hpp"

namespace convoy::detail::cpu {

/// A user's activation behind a pointer, so that no kernel is compiled again for it.
using FunctorCall = float (*)(const Problem&, float, const Coordinates&);

template <class Functor>
float call_functor(const Problem& problem, float value, const Coordinates& at) {
  return functor_of<Functor>(problem)(value, at);
}

/// Which outputs some sums are: `count` pixels of a block from `first` on, in row order, for one panel's channels.
struct Place {
  const Block& block;
  std::int64_t first, count;
  std::int64_t row_pitch;  ///< Pixels of the sums from one of the block's rows to the next.
};

/// Belongs to one thread.
class OutputWriter {
 public:
  OutputWriter(const Call& call, const Routines& routines, FunctorCall functor)
      : problem_(call.problem), routines_(routines), functor_(functor), e_(call.problem, call.args) {
    const auto is_plain = [](const auto& tensor) {
      return !is_integer(tensor.type) && tensor.addressing.lane_bits == 0;
    };
    in_vectors_ = is_plain(e_.y) && is_plain(e_.residual_before) && is_plain(e_.residual_after);
    const bool clamps_early = e_.activation.kind == Activation::clamp && e_.residual_before.data == nullptr;
    constexpr float kInfinity = std::numeric_limits<float>::infinity();
    affine_ = {multipliers_.data(), biases_.data(), clamps_early ? e_.activation.lower : -kInfinity,
               clamps_early ? e_.activation.upper : kInfinity};
    has_affine_ = clamps_early || e_.alpha != 1 || e_.scale != nullptr || e_.bias != nullptr;
    activates_ = !clamps_early && e_.activation.kind != Activation::identity;
    const bool is_fp16 = e_.y.type == DataType::fp16;
    direct_ = {nullptr, is_fp16, has_affine_ ? &affine_ : nullptr};
    is_direct_ = in_vectors_ && (is_fp16 || e_.y.type == DataType::fp32) && e_.y.addressing.channel == 1 &&
                 !activates_ && e_.beta == 0 && e_.residual_before.data == nullptr && e_.residual_after.data == nullptr;
  }

  OutputWriter(const OutputWriter&) = delete;  // It points into itself.
  OutputWriter& operator=(const OutputWriter&) = delete;

  [[nodiscard]] const OutputAccessor& y() const { return e_.y; }

  void start_panel(std::int64_t first_channel, std::int64_t channels) {
    if (first_channel == first_channel_) return;
    first_channel_ = first_channel;
    channels_ = channels;
    if (is_direct_) direct_.y = static_cast<char*>(address(e_.y, {0, first_channel, 0, 0}));
    for (std::int64_t i = 0; i < channels && has_affine_; ++i) {
      multipliers_[i] = e_.multiplier_of(first_channel + i);
      biases_[i] = e_.bias_of(first_channel + i);
    }
  }

  /// Null unless tiles of this width can finish the panel themselves.
  [[nodiscard]] const DirectStore* direct_store(std::int64_t width) const {
    return is_direct_ && width == channels_ ? &direct_ : nullptr;
  }

  void write(const Sums& sums, const Place& place) const {
    if (!in_vectors_) return for_each_row(sums, place, [&](const Row& row) { write_one_by_one(row); });
    const auto add = [&](const auto& tensor, float factor) {
      for_each_row(sums, place, [&](const Row& row) {
        const auto [line, step] = row.distances_in(tensor.addressing);
        routines_.add(tensor.type,
                      {row.values, sums.pitch, 1, address(tensor, row.at), line, step, row.lines(), row.length()},
                      factor);
      });
    };
    if (has_affine_) routines_.affine(sums, affine_);
    if (e_.residual_before.data != nullptr) add(e_.residual_before, 1);
    if (e_.activation.kind == Activation::functor) {
      for_each_row(sums, place, [&](const Row& row) {
        row.for_each([&](float& value, const Coordinates& at) { value = functor_(problem_, value, at); });
      });
    } else if (activates_) {
      routines_.activate(sums, e_);
    }
    if (e_.residual_after.data != nullptr) add(e_.residual_after, 1);
    if (e_.beta != 0) add(e_.y, e_.beta);
    for_each_row(sums, place, [&](const Row& row) {
      const auto [line, step] = row.distances_in(e_.y.addressing);
      routines_.store(e_.y.type,
                      {address(e_.y, row.at), line, step, row.values, sums.pitch, 1, row.lines(), row.length()});
    });
  }

 private:
  /// The sums that lie in one row of the image.
  struct Row {
    float* values;
    std::int64_t pitch;
    bool along_channels;
    Coordinates at;
    std::int64_t pixels, channels;

    [[nodiscard]] std::int64_t lines() const { return along_channels ? pixels : channels; }
    [[nodiscard]] std::int64_t length() const { return along_channels ? channels : pixels; }

    /// From line to line, and within one.
    [[nodiscard]] std::array<std::int64_t, 2> distances_in(const Addressing& tensor) const {
      if (along_channels) return {tensor.column, tensor.channel};
      return {tensor.channel, tensor.column};
    }

    template <class Body>
    void for_each(const Body& body) const {
      for (std::int64_t line = 0; line < lines(); ++line) {
        for (std::int64_t i = 0; i < length(); ++i) {
          body(values[(line * pitch) + i],
               {at.n, at.c + (along_channels ? i : line), at.h, at.w + (along_channels ? line : i)});
        }
      }
    }
  };

  template <class Void>
  static Void* address(const TensorAccessor<Void>& tensor, const Coordinates& at) {
    using Byte = std::conditional_t<std::is_const_v<Void>, const char, char>;
    return static_cast<Byte*>(tensor.data) + (tensor.addressing.offset(at) * size_of(tensor.type));
  }

  template <class Body>
  void for_each_row(const Sums& sums, const Place& place, const Body& body) const {
    const Block& block = place.block;
    std::int64_t row = place.first / block.columns;
    std::int64_t column = place.first % block.columns;
    for (std::int64_t left = place.count, position = 0; left > 0; ++row, column = 0) {
      const std::int64_t pixels = std::min(left, block.columns - column);
      body(Row{sums.values + (position * (sums.along_channels ? sums.pitch : 1)),
               sums.pitch,
               sums.along_channels,
               {block.n, first_channel_, block.row + row, block.column + column},
               pixels,
               channels_});
      position += place.row_pitch - column;
      left -= pixels;
    }
  }

  /// For integers and for VECT_C, whose spare lanes follow the last channel.
  void write_one_by_one(const Row& row) const {
    const auto functor = [&](float value, const Coordinates& at) { return functor_(problem_, value, at); };
    row.for_each([&](float sum, Coordinates at) {
      const std::int64_t end = at.c + 1 == e_.channels ? e_.stored_channels : at.c + 1;
      for (; at.c < end; ++at.c) e_.finish(sum, at, functor);
    });
  }

  const Problem& problem_;
  const Routines& routines_;
  FunctorCall functor_;
  BoundEpilogue e_;
  bool in_vectors_, has_affine_, activates_, is_direct_;
  std::int64_t first_channel_ = -1, channels_ = 0;
  alignas(kCacheLineBytes) std::array<float, kMostTileWidth> multipliers_{}, biases_{};
  Affine affine_;
  DirectStore direct_;
};

}  // namespace convoy::detail::cpu

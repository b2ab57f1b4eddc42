// A StatisticsPass as two lists of items, for a processor with many threads. Each item of the first sums a share of one
// channel's pixels, and each of the second adds up a channel's shares in order, so the result repeats bit for bit.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "convoy/core/definition.hpp"
#include "convoy/core/passes.hpp"

namespace convoy::detail {

class StatisticsItems {
 public:
  static std::size_t scratch_for(const TensorDesc& desc) {
    const std::int64_t shares = shares_of(desc);
    return shares > 1 ? static_cast<std::size_t>(desc.shape.n() * desc.shape.c() * shares) * sizeof(Deviations) : 0;
  }

  /// Without scratch memory each channel is one share, and the first list writes the result.
  StatisticsItems(const StatisticsPass& pass, bool adds_up_shares)
      : tensor_(pass.desc, pass.data),
        moments_(pass.moments),
        partials_(static_cast<Deviations*>(pass.scratch)),
        channels_(pass.desc.shape.c()),
        planes_(pass.desc.shape.n() * channels_),
        rows_(pass.desc.shape.h()),
        columns_(pass.desc.shape.w()),
        pixels_(pass.desc.shape.d() * rows_ * columns_),
        frame_bytes_(frame_bytes(pass.desc)),
        shares_(partials_ != nullptr ? shares_of(pass.desc) : 1),
        has_adjacent_channels_(tensor_.addressing.channel == 1 || pass.desc.lanes > 1),
        adds_up_shares_(adds_up_shares) {}

  [[nodiscard]] CONVOY_HOST_DEVICE std::int64_t count() const {
    if (!adds_up_shares_) return planes_ * shares_;
    return shares_ > 1 ? planes_ : 0;
  }

  CONVOY_HOST_DEVICE void operator()(std::int64_t item) const {
    if (adds_up_shares_) {
      Deviations total;
      for (std::int64_t share = 0; share < shares_; ++share) total.add(partials_[share * planes_ + item]);
      return finish(item, total);
    }
    // Neighbouring items read neighbouring elements.
    const std::int64_t plane = has_adjacent_channels_ ? item % planes_ : item / shares_;
    const std::int64_t share = has_adjacent_channels_ ? item / planes_ : item % shares_;
    const double origin = value(plane, 0);
    Deviations own;
    for (std::int64_t pixel = share; pixel < pixels_; pixel += shares_) {
      const double deviation = value(plane, pixel) - origin;
      own.add({deviation, deviation * deviation});
    }
    if (shares_ == 1) return finish(plane, own);
    partials_[share * planes_ + plane] = own;
  }

 private:
  static std::int64_t shares_of(const TensorDesc& desc) {
    constexpr std::int64_t kEnoughItems = 1 << 18, kLeastPixels = 32, kMostShares = 2048;
    const std::int64_t planes = std::max<std::int64_t>(desc.shape.n() * desc.shape.c(), 1);
    const std::int64_t wanted = std::min(kEnoughItems / planes, desc.shape.elements() / planes / kLeastPixels);
    return std::clamp<std::int64_t>(wanted, 1, kMostShares);
  }

  [[nodiscard]] CONVOY_HOST_DEVICE float value(std::int64_t plane, std::int64_t pixel) const {
    const std::int64_t row = pixel / columns_;
    InputAccessor frame = tensor_;
    frame.data = at_byte(frame.data, row / rows_ * frame_bytes_);
    return frame.load({plane / channels_, plane % channels_, row % rows_, pixel % columns_});
  }

  CONVOY_HOST_DEVICE void finish(std::int64_t plane, const Deviations& total) const {
    moments_[plane] = total.moments(value(plane, 0), static_cast<double>(pixels_));
  }

  InputAccessor tensor_;
  Moments* moments_;
  Deviations* partials_;
  std::int64_t channels_, planes_, rows_, columns_, pixels_, frame_bytes_, shares_;
  bool has_adjacent_channels_, adds_up_shares_;
};

}  // namespace convoy::detail

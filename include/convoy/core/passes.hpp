// The streaming passes that run beside a kernel which lacks one of a problem's features: what each computes for one
// element, and the interface through which a processor offers them. dispatch/lowering/ puts them together.
#pragma once

#include <cstddef>
#include <cstdint>

#include "convoy/core/algorithm.hpp"
#include "convoy/core/bound_prologue.hpp"
#include "convoy/core/conversion.hpp"

namespace convoy::detail {

/// Writes a batch of 2-D images as a plain convolution reads them: through the prologue, upsampled, and padded with
/// anything but zeros. Both sides have one type, unless the prologue quantises.
struct InputPass {
  Conversion arrays;
  SpatialAxis rows, columns;  ///< Pixel i of the result is source(i - conv.pad_before), which is never -1.
  BoundPrologue prologue;
};

/// An InputPass as items, each of which is one element of the result.
struct InputPassItems {
  ElementConversion copy;
  SpatialAxis rows, columns;
  BoundPrologue prologue;

  explicit InputPassItems(const InputPass& pass)
      : copy(pass.arrays), rows(pass.rows), columns(pass.columns), prologue(pass.prologue) {}

  [[nodiscard]] CONVOY_HOST_DEVICE std::int64_t count() const { return copy.order.count; }

  CONVOY_HOST_DEVICE void operator()(std::int64_t item) const {
    const Coordinates at = copy.order[item];
    const Coordinates source{at.n, at.c, rows.source(at.h - rows.conv.pad_before),
                             columns.source(at.w - columns.conv.pad_before)};
    if (!is_quantized(copy.from.type))
      return copy.to.store(
          at, prologue(load_float(copy.from.data, copy.from.addressing.offset(source), copy.from.type), at.n, at.c));
    store_element(copy.to.data, copy.to.addressing.offset(at),
                  load_element<std::uint8_t>(copy.from.data, copy.from.addressing.offset(source)));
  }
};

/// Along one axis, tap i of a derived filter is the sum of the caller's taps first + i * step + [0, span), as far as
/// those exist.
struct TapRanges {
  std::int64_t first = 0, step = 1, span = 1;

  [[nodiscard]] CONVOY_HOST_DEVICE std::int64_t begin(std::int64_t i) const {
    return first + i * step < 0 ? 0 : first + i * step;
  }

  [[nodiscard]] CONVOY_HOST_DEVICE std::int64_t end(std::int64_t i, std::int64_t all) const {
    return first + i * step + span < all ? first + i * step + span : all;
  }
};

/// Folds an upsampling into a filter, by adding up the taps that meet the same input. An item is one weight of the 2-D
/// result.
struct FilterFold {
  InputAccessor from;  ///< Its address is that of the first depth tap which takes part.
  OutputAccessor to;
  OutputOrder order;
  TapRanges rows, columns;
  std::int64_t all_rows, all_columns;
  std::int64_t frames, frame_step;  ///< The step counts elements.
  float factor;                     ///< A power of two that keeps every sum finite. The epilogue's alpha undoes it.
  bool flips;

  [[nodiscard]] CONVOY_HOST_DEVICE std::int64_t count() const { return order.count; }

  CONVOY_HOST_DEVICE void operator()(std::int64_t item) const {
    const Coordinates at = order[item];
    float sum = 0;
    for (std::int64_t t = 0; t < frames; ++t) {
      for (std::int64_t r = rows.begin(at.h); r < rows.end(at.h, all_rows); ++r) {
        for (std::int64_t s = columns.begin(at.w); s < columns.end(at.w, all_columns); ++s) {
          const Coordinates tap{at.n, at.c, flips ? all_rows - 1 - r : r, flips ? all_columns - 1 - s : s};
          sum += factor * load_float(from.data, from.addressing.offset(tap) + t * frame_step, from.type);
        }
      }
    }
    store_float(to.data, to.addressing.offset(at), to.type, sum);
  }
};

/// Finds the Moments of each image and channel of a tensor of any rank.
struct StatisticsPass {
  TensorDesc desc;
  const void* data;
  Moments* moments;
  void* scratch;  ///< Null, or as many bytes as Passes::statistics_scratch() asks for.
};

/// Sums of values less an origin that lies among them, so that a large mean cancels nothing in the variance.
struct Deviations {
  double plain = 0, squared = 0;

  CONVOY_HOST_DEVICE void add(const Deviations& more) {
    plain += more.plain;
    squared += more.squared;
  }

  [[nodiscard]] CONVOY_HOST_DEVICE Moments moments(double origin, double count) const {
    const double mean = plain / count, variance = squared / count - mean * mean;
    return {static_cast<float>(origin + mean), static_cast<float>(variance < 0 ? 0 : variance)};
  }
};

/// Where a pass runs.
struct Queue {
  Stream stream;
  const Threads* threads;
  int multiprocessors;
};

class Passes {
 public:
  virtual ~Passes() = default;

  /// The time of so many passes that read and write so many bytes in all.
  [[nodiscard]] virtual double seconds(double passes, double bytes, const Device& device) const = 0;

  /// How large a staged part of the input may be, where the batch can be cut.
  [[nodiscard]] virtual std::size_t largest_stage() const { return SIZE_MAX; }

  virtual Status load(const Device& /*device*/) const { return {}; }

  /// The conversion is 2-D and valid.
  virtual Status copy(const Conversion& job, const Queue& queue) const = 0;

  virtual Status run(const InputPass& pass, const Queue& queue) const = 0;
  virtual Status run(const FilterFold& pass, const Queue& queue) const = 0;
  virtual Status run(const StatisticsPass& pass, const Queue& queue) const = 0;
  [[nodiscard]] virtual std::size_t statistics_scratch(const TensorDesc& /*desc*/) const { return 0; }

  /// Writes real zero.
  Status clear(const TensorDesc& desc, void* data, const Queue& queue) const {
    TensorDesc no_channels = desc;
    no_channels.shape[1] = 0;
    return copy({no_channels, nullptr, desc, data}, queue);
  }
};

}  // namespace convoy::detail

// The conversions on the CPU, a row of the destination at a time.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>

#include "convoy/core/conversion.hpp"
#include "convoy/cpu/gather.hpp"
#include "convoy/cpu/shares.hpp"

namespace convoy::detail::cpu {

/// Copies the bits of `count` elements. The steps count elements.
template <int Bytes>
void copy_line(char* to, std::int64_t to_step, const char* from, std::int64_t from_step, std::int64_t count) {
  if (to_step == 1 && from_step == 1) return static_cast<void>(std::memcpy(to, from, count * Bytes));
  for (std::int64_t i = 0; i < count; ++i)
    std::memcpy(to + (i * to_step * Bytes), from + (i * from_step * Bytes), Bytes);
}

/// Copies the bits of some pixels of one row, in the order in which `to` lies. Both sides have one type.
inline void copy_pixels(const OutputAccessor& to, Coordinates to_at, const InputAccessor& from, Coordinates from_at,
                        std::int64_t pixels, std::int64_t channels) {
  const int bytes = size_of(to.type);
  const auto copy = std::array{copy_line<1>, copy_line<2>, copy_line<4>}[bytes / 2];
  const Addressing &into = to.addressing, &out_of = from.addressing;
  for (std::int64_t c = 0, count = 0; c < channels; c += count, to_at.c += count, from_at.c += count) {
    count = channel_run(into, to_at.c, channel_run(out_of, from_at.c, channels - c));
    char* const first = address_of(to, to_at);
    const char* const source = address_of(from, from_at);
    if (count > 1 && (pixels == 1 || channel_step(into) < into.column)) {
      for (std::int64_t w = 0; w < pixels; ++w) {
        copy(first + (w * into.column * bytes), channel_step(into), source + (w * out_of.column * bytes),
             channel_step(out_of), count);
      }
    } else {
      for (std::int64_t i = 0; i < count; ++i) {
        copy(first + (i * channel_step(into) * bytes), into.column, source + (i * channel_step(out_of) * bytes),
             out_of.column, pixels);
      }
    }
  }
}

/// The conversion is 2-D.
inline void convert(const Conversion& job, const Threads& threads) {
  if (job.to.empty()) return;
  const ElementConversion each(job);
  const AnyShape& shape = job.to.shape;
  const std::int64_t stored = round_up(shape.c(), job.to.lanes), copied = each.keeps_bits ? each.channels : 0;
  // Real zero has the same bits in every element, so what a source without channels gives is a copy of one element.
  std::uint32_t zero = 0;
  store_real(&zero, 0, job.to.type, {1, job.to.quantization.zero_point}, 0);
  const InputAccessor zeros(TensorDesc(job.to.type, NCHW, {1, 1, 1, 1}), &zero);

  const double cycles = static_cast<double>(shape.elements()) * (each.keeps_bits ? 0.5 : 10);
  for_each_task(threads, cycles, shape.n() * shape.h(), [&](std::int64_t task) {
    const std::int64_t n = task / shape.h(), h = task % shape.h();
    if (copied > 0) copy_pixels(each.to, {n, 0, h, 0}, each.from, {n, 0, h, 0}, shape.w(), copied);
    copy_pixels(each.to, {n, each.channels, h, 0}, zeros, {}, shape.w(), stored - each.channels);
    const bool is_planar = each.order.inner_channels == 1;
    for (std::int64_t outer = 0; outer < (is_planar ? each.channels : shape.w()) && !each.keeps_bits; ++outer) {
      for (std::int64_t inner = 0; inner < (is_planar ? shape.w() : each.channels); ++inner)
        each(is_planar ? Coordinates{n, outer, h, inner} : Coordinates{n, inner, h, outer});
    }
  });
}

}  // namespace convoy::detail::cpu

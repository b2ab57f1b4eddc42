// The conversions on the CPU: every element by its definition, a row of the destination at a time.
#pragma once

#include <cstdint>

#include "convoy/core/conversion.hpp"
#include "convoy/core/threads.hpp"

namespace convoy::detail::cpu {

inline void convert(const Conversion& job, const Threads& threads) {
  if (job.to.empty()) return;
  const ElementConversion each(job);
  const OutputOrder& order = each.order;
  const std::int64_t row_elements = order.columns * order.inner_channels;
  threads.for_each(order.count / row_elements, [&](std::int64_t row) {
    const Coordinates first = order[row * row_elements];
    for (std::int64_t w = 0; w < order.columns; ++w) {
      for (std::int64_t c = 0; c < order.inner_channels; ++c) each({first.n, first.c + c, first.h, w});
    }
  });
}

}  // namespace convoy::detail::cpu

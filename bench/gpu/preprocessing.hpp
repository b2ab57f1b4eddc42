// The passes that measure crop-mirror-normalize, its fused form and the layout conversions.
#pragma once

#include <vector>

#include "bench/common/shape_table.hpp"
#include "bench/gpu/contest.hpp"

namespace convoy::bench {

/// --pass cmn, with descriptors in device memory, and cmn_calls, which times plain calls that bring their own.
Result<std::vector<Entry>> cmn_entries(const Run& run);

/// The run's table at its batch size, without the layers whose input is empty.
Result<std::vector<dev::Layer>> layers_with_input(const Run& run);

/// --pass fused: each layer of a table of stems from images, as one kernel, as two, and the first of those two alone.
Result<std::vector<Entry>> fused_entries(const Run& run);

/// --pass convert: each layer's input from the run's type and layout into the other layouts, and into another type.
Result<std::vector<Entry>> conversion_entries(const Run& run);

}  // namespace convoy::bench

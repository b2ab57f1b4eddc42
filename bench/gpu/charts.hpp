// The charts of the manual, drawn from the rows of --csv.
#pragma once

#include <vector>

#include "bench/gpu/settings.hpp"

namespace convoy::bench {

/// For each run of convolutions that names a folder: a roofline, and the speed-up by layer if cuDNN was measured. Of a
/// layer's rows the last counts, and only rows from the same GPU as the run's last.
Status draw_charts(const std::vector<Run>& runs);

}  // namespace convoy::bench

// YOLOv3 as in darknet's yolov3.cfg, with seeded weights that stand for those with batch norm folded in.
#pragma once

#include <vector>

#include "model.hpp"

namespace networks {

/// `size` is a multiple of 32. The outputs are the three heads, coarsest first.
Model yolov3(int batch, int size);

/// Seeded noise in [0, 1).
std::vector<float> seeded_input(const Model& model);

}  // namespace networks

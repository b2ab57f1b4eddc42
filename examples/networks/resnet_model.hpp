// A ResNet of any depth from weights named as in torchvision and timm, with batch norm folded into the convolutions.
#pragma once

#include <vector>

#include "files.hpp"
#include "model.hpp"

namespace networks {

/// For one picture at a time. Weights that are missing or left over are refused.
Model resnet(Weights weights);

/// The middle of the picture, scaled and normalised as timm does for these weights.
std::vector<float> resnet_input(const Picture& picture);

}  // namespace networks

// The prologue's arithmetic for one element: the definition that every faster form must agree with.
#pragma once

#include <cstdint>
#include <optional>

#include "convoy/core/convert.hpp"
#include "convoy/core/problem.hpp"

namespace convoy::detail {

/// An optional array with a value for each image and channel, or the same values for every image.
struct ImageChannelValues {
  const void* data = nullptr;
  std::int64_t image_step = 0;
  DataType type = DataType::fp32;

  ImageChannelValues() = default;

  ImageChannelValues(const std::optional<ChannelValuesDesc>& desc, const void* address, std::int64_t channels) {
    if (!desc) return;
    data = address;
    image_step = desc->count == channels ? 0 : channels;
    type = desc->type;
  }

  [[nodiscard]] CONVOY_HOST_DEVICE float value_or(std::int64_t n, std::int64_t c, float absent) const {
    return data != nullptr ? load_float(data, n * image_step + c, type) : absent;
  }
};

struct BoundPrologue {
  ImageChannelValues scale, shift;
  BoundActivation activation;

  BoundPrologue() = default;

  BoundPrologue(const Problem& problem, const Arguments& args)
      : scale(problem.prologue.scale, args.input_scale, problem.x.shape.c()),
        shift(problem.prologue.shift, args.input_shift, problem.x.shape.c()),
        activation(problem.prologue.activation) {}

  [[nodiscard]] CONVOY_HOST_DEVICE bool is_none() const {
    return scale.data == nullptr && shift.data == nullptr && activation.kind == Activation::identity;
  }

  /// For a batch that starts at image `first`, and whose members are `step` images apart.
  [[nodiscard]] BoundPrologue from_image(std::int64_t first, std::int64_t step) const {
    BoundPrologue result = *this;
    for (ImageChannelValues* values : {&result.scale, &result.shift}) {
      values->data = advanced(values->data, first * values->image_step, values->type);
      values->image_step *= step;
    }
    return result;
  }

  /// The result still has to be rounded or quantised.
  CONVOY_HOST_DEVICE float operator()(float x, std::int64_t n, std::int64_t c) const {
    float value[1] = {fmaf(x, scale.value_or(n, c, 1), shift.value_or(n, c, 0))};
    activation.apply(value);
    return value[0];
  }
};

}  // namespace convoy::detail

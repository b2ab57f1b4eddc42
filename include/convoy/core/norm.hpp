// From statistics to the scale and shift that a prologue applies: group, instance and batch normalisation.
#pragma once

#include <cmath>
#include <cstdint>
#include <optional>

#include "convoy/core/bound_prologue.hpp"
#include "convoy/core/check_arguments.hpp"
#include "convoy/core/check_problem.hpp"

namespace convoy {

namespace detail {
class NormItems;
}  // namespace detail

/// y = gamma[c] * (x - mean) / sqrt(variance + epsilon) + beta[c]. It is built by chaining, as in
/// Norm::group(32).gamma({g, c}).beta({b, c}).
class Norm {
 public:
  /// The mean and the variance are those of each image's groups of consecutive channels.
  static Norm group(std::int64_t groups) { return {groups, false}; }
  /// They are those of each channel of each image.
  static Norm instance() { return {std::nullopt, false}; }
  /// They are those of each channel over the whole batch, as in training.
  static Norm batch() { return {std::nullopt, true}; }

  [[nodiscard]] Norm epsilon(float value) const { return with(&Norm::epsilon_, value); }
  [[nodiscard]] Norm gamma(ChannelValues values) const { return with(&Norm::gamma_, values); }
  [[nodiscard]] Norm beta(ChannelValues values) const { return with(&Norm::beta_, values); }

 private:
  friend class detail::NormItems;

  Norm(std::optional<std::int64_t> groups, bool joins_images) : groups_(groups), joins_images_(joins_images) {}

  template <class Field, class Value>
  [[nodiscard]] Norm with(Field Norm::* field, const Value& value) const {
    Norm result = *this;
    result.*field = value;
    return result;
  }

  std::optional<std::int64_t> groups_;
  bool joins_images_;
  float epsilon_ = 1e-5F;
  std::optional<ChannelValues> gamma_, beta_;
};

namespace detail {

inline Status check_statistics(const TensorDesc& x, const void* data, const Moments* moments, std::int64_t count) {
  CONVOY_TRY(check_tensor("x", x));
  if (is_fp8(x.type)) return unsupported("x is ", x.type, "; convert() it to fp16 or bf16 for its statistics");
  CONVOY_TRY(check_moments(count, x.shape));
  if (x.empty() && count > 0) return invalid("x has extents ", x.shape, "; statistics need at least one pixel");
  CONVOY_TRY(check_address("x", x, data));
  CONVOY_TRY(check_address("statistics", array_of_moments(count), moments));
  return check_apart({"statistics", array_of_moments(count), moments}, {"x", x, data});
}

/// An item is one set of channels and images that share their mean and variance.
class NormItems {
 public:
  NormItems(const Norm& norm, const Moments* moments, std::int64_t images, std::int64_t channels, float* scale,
            float* shift)
      : moments_(moments),
        scale_(scale),
        shift_(shift),
        gamma_(bound(norm.gamma_, channels)),
        beta_(bound(norm.beta_, channels)),
        channels_(channels),
        members_(norm.joins_images_ ? images : channels / norm.groups_.value_or(channels)),
        member_step_(norm.joins_images_ ? channels : 1),
        count_(images * channels / members_),
        epsilon_(norm.epsilon_) {}

  /// The constructor needs these arguments to pass, and to describe at least one value.
  static Status check(const Norm& norm, const Moments* moments, std::int64_t images, std::int64_t channels,
                      const float* scale, const float* shift) {
    const std::int64_t count = saturating_mul(images, channels);
    if (images < 0 || channels < 0 || count >= kTooLarge / 8) {
      return invalid("there are ", images, " images of ", channels, " channels; give the tensor's n and c");
    }
    if (norm.groups_ && (*norm.groups_ < 1 || channels % *norm.groups_ != 0)) {
      return invalid("the norm has ", *norm.groups_, " groups; that must divide the ", channels, " channels");
    }
    if (!is_finite(norm.epsilon_) || norm.epsilon_ < 0) {
      return invalid("epsilon is ", norm.epsilon_, "; it must be finite, and not negative");
    }
    const TensorDesc floats = flat_array({DataType::fp32, count});
    const auto check_input = [&](const NamedArray& input) {
      CONVOY_TRY(check_address(input.name, input.desc, input.data));
      CONVOY_TRY(check_apart({"scale", floats, scale}, input));
      return check_apart({"shift", floats, shift}, input);
    };
    const auto check_values = [&](const char* name, const std::optional<ChannelValues>& values) {
      if (!values) return Status{};
      CONVOY_TRY(check_channel_values(name, values->desc, channels));
      return check_input({name, flat_array(values->desc), values->data});
    };
    CONVOY_TRY(check_address("scale", floats, scale));
    CONVOY_TRY(check_address("shift", floats, shift));
    CONVOY_TRY(check_apart({"scale", floats, scale}, {"shift", floats, shift}));
    CONVOY_TRY(check_values("gamma", norm.gamma_));
    CONVOY_TRY(check_values("beta", norm.beta_));
    return check_input({"statistics", array_of_moments(count), moments});
  }

  [[nodiscard]] CONVOY_HOST_DEVICE std::int64_t count() const { return count_; }

  /// Calls visit(name, address) on each array, until one fails.
  template <class Visit>
  Status for_each_array(Visit visit) const {
    if (gamma_.data != nullptr) CONVOY_TRY(visit("gamma", gamma_.data));
    if (beta_.data != nullptr) CONVOY_TRY(visit("beta", beta_.data));
    CONVOY_TRY(visit("statistics", moments_));
    CONVOY_TRY(visit("scale", scale_));
    return visit("shift", shift_);
  }

  /// The members have equally many pixels, so the variance is the mean of theirs plus the variance of their means.
  CONVOY_HOST_DEVICE void operator()(std::int64_t item) const {
    const std::int64_t first = member_step_ == 1 ? item * members_ : item, end = first + members_ * member_step_;
    double mean = 0, variance = 0;
    for (std::int64_t i = first; i < end; i += member_step_) mean += moments_[i].mean;
    mean /= static_cast<double>(members_);
    for (std::int64_t i = first; i < end; i += member_step_) {
      variance += moments_[i].variance + (moments_[i].mean - mean) * (moments_[i].mean - mean);
    }
    const double inverse_deviation = 1 / sqrt(variance / static_cast<double>(members_) + epsilon_);
    for (std::int64_t i = first; i < end; i += member_step_) {
      scale_[i] = static_cast<float>(gamma_.value_or(0, i % channels_, 1) * inverse_deviation);
      shift_[i] = static_cast<float>(beta_.value_or(0, i % channels_, 0) - mean * scale_[i]);
    }
  }

 private:
  static ImageChannelValues bound(const std::optional<ChannelValues>& values, std::int64_t channels) {
    return values ? ImageChannelValues(values->desc, values->data, channels) : ImageChannelValues();
  }

  const Moments* moments_;
  float *scale_, *shift_;
  ImageChannelValues gamma_, beta_;
  std::int64_t channels_, members_, member_step_, count_;
  float epsilon_;
};

}  // namespace detail
}  // namespace convoy

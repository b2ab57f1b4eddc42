// The parts of a problem that an algorithm has to opt in to. A kernel that was written before a feature existed does
// not list it, so it is never handed a problem whose new field it would ignore.
#pragma once

#include <cstdint>

#include "convoy/core/problem.hpp"
#include "convoy/core/status.hpp"

namespace convoy::detail {

enum class Feature : std::uint8_t {
  groups,
  input_zero_point,
  filter_zero_point,
  bias_gradient,
  depth,
  prologue,
  upsampling,
  padding_mode,
  pixel_shuffle,
  statistics,
};

inline constexpr int kFeatureCount = static_cast<int>(Feature::statistics) + 1;

constexpr const char* to_string(Feature feature) {
  switch (feature) {
    case Feature::groups: return "several groups";
    case Feature::input_zero_point: return "an input that is uint8 or has a zero point";
    case Feature::filter_zero_point: return "a filter that is uint8 or has a zero point";
    case Feature::bias_gradient: return "the bias's gradient";
    case Feature::depth: return "a third spatial axis";
    case Feature::prologue: return "a prologue";
    case Feature::upsampling: return "upsampling";
    case Feature::padding_mode: return "padding other than zeros";
    case Feature::pixel_shuffle: return "a pixel shuffle";
    case Feature::statistics: return "the output's statistics";
  }
  return "an unknown feature";
}

class Features {
 public:
  constexpr Features() = default;
  constexpr Features(Feature one) : bits_(1U << static_cast<int>(one)) {}

  [[nodiscard]] constexpr bool has(Feature one) const { return (bits_ & Features(one).bits_) != 0; }
  [[nodiscard]] constexpr Features with(Features more) const { return Features(bits_ | more.bits_); }
  [[nodiscard]] constexpr Features without(Features less) const { return Features(bits_ & ~less.bits_); }
  [[nodiscard]] constexpr bool is_empty() const { return bits_ == 0; }

 private:
  explicit constexpr Features(std::uint32_t bits) : bits_(bits) {}

  std::uint32_t bits_ = 0;
};

constexpr Features operator|(Features a, Features b) { return a.with(b); }
constexpr Features operator|(Feature a, Feature b) { return Features(a).with(b); }

/// Those of a 2-D convolution with nothing around it but an epilogue.
inline constexpr Features kPlainFeatures =
    Feature::groups | Feature::input_zero_point | Feature::filter_zero_point | Feature::bias_gradient;

inline Features features_of(const Problem& problem) {
  // These bindings stop compiling when a field is added, so that its author has to decide whether it is a feature.
  [[maybe_unused]] const auto& [pass, x, w, y, conv, epilogue, filter_gradient, prologue] = problem;
  [[maybe_unused]] const auto& [gradient_alpha, accumulates, dbias] = filter_gradient;
  Features features;
  if (conv.group_count() > 1) features = features | Feature::groups;
  if (x.type == DataType::uint8 || x.quantization.zero_point != 0) features = features | Feature::input_zero_point;
  if (w.type == DataType::uint8 || w.has_zero_point()) features = features | Feature::filter_zero_point;
  if (dbias) features = features | Feature::bias_gradient;
  if (x.shape.rank() != 2) features = features | Feature::depth;
  if (!prologue.is_none()) features = features | Feature::prologue;
  if (epilogue.statistics) features = features | Feature::statistics;
  for (const int along : {kDepth, kHeight, kWidth}) {
    const auto& [upsampling, shuffle, padding_mode] = conv.resampling(along);
    if (upsampling != 1) features = features | Feature::upsampling;
    if (shuffle != 1) features = features | Feature::pixel_shuffle;
    if (padding_mode != PaddingMode::zeros) features = features | Feature::padding_mode;
  }
  return features;
}

inline Status check_features(Features needed, Features implemented) {
  for (int index = 0; index < kFeatureCount; ++index) {
    const auto feature = static_cast<Feature>(index);
    if (needed.has(feature) && !implemented.has(feature)) return unsupported("it does not implement ", feature);
  }
  return {};
}

}  // namespace convoy::detail

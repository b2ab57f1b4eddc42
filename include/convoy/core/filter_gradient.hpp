// What happens to the sums of a filter gradient before they are stored:
//
//     dw = alpha * sum(x * dy) [+ dw]        dbias = alpha * sum(dy) [+ dbias]
#pragma once

#include <cstdint>
#include <optional>
#include <type_traits>

#include "convoy/core/epilogue.hpp"

namespace convoy {

/// A FilterGradient without the address of its bias: what a plan is made from.
struct FilterGradientDesc {
  float alpha = 1;
  bool accumulates = false;
  std::optional<ChannelValuesDesc> bias;
};

/// Built by chaining, as in FilterGradient{}.bias(dbias, 32).accumulate().
class FilterGradient {
 public:
  /// Scales both gradients while they are still FP32, for instance to undo a loss scale.
  [[nodiscard]] FilterGradient alpha(float value) const {
    FilterGradient result = *this;
    result.desc_.alpha = value;
    return result;
  }

  /// Adds to what dw and dbias hold. Otherwise their old values are never read.
  [[nodiscard]] FilterGradient accumulate(bool adds = true) const {
    FilterGradient result = *this;
    result.desc_.accumulates = adds;
    return result;
  }

  /// Also writes the bias's gradient: one FP32, FP16 or BF16 value for each channel of dy.
  template <class T>
  [[nodiscard]] FilterGradient bias(T* dbias, std::int64_t count) const {
    static_assert(!std::is_const_v<T>, "convoy: dbias is written, so its elements cannot be const");
    FilterGradient result = *this;
    result.desc_.bias = ChannelValuesDesc{data_type_of<T>, count};
    result.bias_data_ = dbias;
    return result;
  }

  [[nodiscard]] const FilterGradientDesc& desc() const { return desc_; }
  [[nodiscard]] void* bias_data() const { return bias_data_; }

 private:
  FilterGradientDesc desc_;
  void* bias_data_ = nullptr;
};

}  // namespace convoy

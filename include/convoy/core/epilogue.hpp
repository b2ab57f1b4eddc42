// What happens to each sum before it is stored:
//
//     y = convert(act(alpha * scale[k] * acc + bias[k] + z_before) + z_after + beta * y)
#pragma once

#include <cstdint>
#include <limits>
#include <memory>
#include <optional>
#include <type_traits>
#include <utility>

#include "convoy/core/activation.hpp"
#include "convoy/core/descriptor.hpp"
#include "convoy/core/views.hpp"

namespace convoy {

/// The position of an output element, as a user's activation receives it.
struct Coordinates {
  std::int64_t n, c, h, w;
  std::int64_t d = 0;  ///< The frame, in 3-D.
};

/// The statistics of one channel of one image, over its pixels. The variance is the mean squared deviation.
struct Moments {
  float mean, variance;
};

/// An array of FP32, FP16 or BF16 values, one for each output channel.
struct ChannelValuesDesc {
  DataType type = DataType::fp32;
  std::int64_t count = 0;
};

/// Such an array with its address is written {pointer, count}.
struct ChannelValues {
  const void* data;
  ChannelValuesDesc desc;

  template <class T, class Int>
  ChannelValues(const T* values, Int count) : data(values), desc{data_type_of<T>, static_cast<std::int64_t>(count)} {}
  ChannelValues(const void* values, DataType type, std::int64_t count) : data(values), desc{type, count} {}
};

namespace detail {

struct NoFunctor {
  CONVOY_HOST_DEVICE float operator()(float value, Coordinates /*at*/) const { return value; }
};

/// Its address identifies a functor's type without RTTI.
template <class Functor>
inline char functor_id = 0;

// Host code cannot see the parameters of a __device__ lambda, nor under clang those of any __device__ function.
template <class Functor>
inline constexpr bool kIsFunctor =
#if defined(__CUDACC_EXTENDED_LAMBDA__)
    __nv_is_extended_device_lambda_closure_type(Functor) ||
#elif defined(__clang__) && defined(__CUDA__)
    std::is_class_v<Functor> ||
#endif
    std::is_invocable_r_v<float, const Functor&, float, Coordinates>;

/// A functor that has been refused goes no further, since every kernel would report it again.
template <class Functor>
using CheckedFunctor = std::conditional_t<kIsFunctor<Functor>, Functor, NoFunctor>;

}  // namespace detail

/// An epilogue without the addresses of its arrays: what a plan is made from.
struct EpilogueDesc {
  float alpha = 1;
  float beta = 0;
  std::optional<ChannelValuesDesc> scale;
  std::optional<ChannelValuesDesc> bias;
  std::optional<TensorDesc> residual_before;
  std::optional<TensorDesc> residual_after;

  Activation activation = Activation::identity;
  float negative_slope = 1;
  float lower = -std::numeric_limits<float>::infinity();
  float upper = std::numeric_limits<float>::infinity();
  std::shared_ptr<const void> functor;
  const void* functor_id = nullptr;
  std::optional<std::int64_t> statistics;  ///< How many Moments there is room for.
  bool amax = false;

  [[nodiscard]] detail::BoundActivation bound_activation() const { return {activation, negative_slope, lower, upper}; }
};

struct EpiloguePointers {
  const void* scale = nullptr;
  const void* bias = nullptr;
  const void* residual_before = nullptr;
  const void* residual_after = nullptr;
  Moments* statistics = nullptr;
  float* amax = nullptr;
};

/// An epilogue is built by chaining, as in Epilogue{}.bias({b, 32}).relu(). The order of the calls does not matter, and
/// a later activation replaces an earlier one.
template <class Functor>
class BasicEpilogue : public detail::ActivationSetters<BasicEpilogue<Functor>> {
 public:
  BasicEpilogue() = default;

  [[nodiscard]] BasicEpilogue alpha(float value) const { return with(&EpilogueDesc::alpha, value); }

  /// With beta 0 the old output is never read.
  [[nodiscard]] BasicEpilogue beta(float value) const { return with(&EpilogueDesc::beta, value); }

  [[nodiscard]] BasicEpilogue scale(ChannelValues values) const {
    return with(&EpilogueDesc::scale, values.desc, &EpiloguePointers::scale, values.data);
  }

  /// The bias is in real units, for integer problems too.
  [[nodiscard]] BasicEpilogue bias(ChannelValues values) const {
    return with(&EpilogueDesc::bias, values.desc, &EpiloguePointers::bias, values.data);
  }

  /// z is added before the activation, as in ResNet. It may be the output itself.
  template <class T, Layout Order>
  [[nodiscard]] BasicEpilogue residual_before(const Tensor<T, Order>& z) const {
    return with(&EpilogueDesc::residual_before, only(z.desc(), desc_.residual_before),
                &EpiloguePointers::residual_before, z.data());
  }

  /// z is added after the activation, as in YOLOv3. It may be the output itself.
  template <class T, Layout Order>
  [[nodiscard]] BasicEpilogue residual_after(const Tensor<T, Order>& z) const {
    return with(&EpilogueDesc::residual_after, only(z.desc(), desc_.residual_after), &EpiloguePointers::residual_after,
                z.data());
  }

  /// Also writes the statistics of the output as it is stored: one Moments for each image and channel of y, with the
  /// channels innermost.
  [[nodiscard]] BasicEpilogue statistics(Moments* moments, std::int64_t count) const {
    BasicEpilogue result = with(&EpilogueDesc::statistics, count);
    result.pointers_.statistics = moments;
    return result;
  }

  /// With FP8 operands, also writes the output's largest magnitude in real units, before it is rounded or saturates.
  /// That is NaN if any output is.
  [[nodiscard]] BasicEpilogue amax(float* largest) const {
    BasicEpilogue result = with(&EpilogueDesc::amax, true);
    result.pointers_.amax = largest;
    return result;
  }

  /// Your own activation: a copyable object with `float operator()(float, Coordinates) const`, which is __device__
  /// code for the GPU. Kernels are compiled again for each type of functor.
  template <class Own>
  [[nodiscard]] BasicEpilogue<detail::CheckedFunctor<Own>> activation(Own functor) const {
    static_assert(detail::kIsFunctor<Own>,
                  "convoy: an activation must be callable as float operator()(float, convoy::Coordinates) const");
    auto result = activated<detail::CheckedFunctor<Own>>({Activation::functor});
    result.desc_.functor = std::make_shared<const Own>(std::move(functor));
    result.desc_.functor_id = &detail::functor_id<Own>;
    return result;
  }

  [[nodiscard]] const EpilogueDesc& desc() const { return desc_; }
  [[nodiscard]] const EpiloguePointers& pointers() const { return pointers_; }

 private:
  template <class>
  friend class BasicEpilogue;
  friend class detail::ActivationSetters<BasicEpilogue>;

  /// A second residual in one place reads as a second addend, so it is refused and does not replace the first.
  static TensorDesc only(TensorDesc z, const std::optional<TensorDesc>& earlier) {
    if (earlier)
      z.defect = "given twice, but an epilogue adds one tensor there; add the two beforehand, or use beta for one";
    return z;
  }

  template <class Field, class Value>
  [[nodiscard]] BasicEpilogue with(Field EpilogueDesc::* field, const Value& value,
                                   const void* EpiloguePointers::* pointer = nullptr,
                                   const void* data = nullptr) const {
    BasicEpilogue result = *this;
    result.desc_.*field = value;
    if (pointer != nullptr) result.pointers_.*pointer = data;
    return result;
  }

  template <class Next = detail::NoFunctor>
  [[nodiscard]] BasicEpilogue<Next> activated(const detail::BoundActivation& activation) const {
    BasicEpilogue<Next> result;  // Starts afresh, so that no parameter of an earlier activation stays.
    result.desc_.activation = activation.kind;
    result.desc_.negative_slope = activation.negative_slope;
    result.desc_.lower = activation.lower;
    result.desc_.upper = activation.upper;
    result.desc_.alpha = desc_.alpha;
    result.desc_.beta = desc_.beta;
    result.desc_.scale = desc_.scale;
    result.desc_.bias = desc_.bias;
    result.desc_.residual_before = desc_.residual_before;
    result.desc_.residual_after = desc_.residual_after;
    result.desc_.statistics = desc_.statistics;
    result.desc_.amax = desc_.amax;
    result.pointers_ = pointers_;
    return result;
  }

  EpilogueDesc desc_;
  EpiloguePointers pointers_;
};

using Epilogue = BasicEpilogue<detail::NoFunctor>;

}  // namespace convoy

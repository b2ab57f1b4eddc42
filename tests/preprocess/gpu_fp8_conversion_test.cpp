// FP8 conversions against the toolkit's own, on every value and on both sides of every rounding boundary.
#include <cmath>
#include <limits>
#include <vector>

#include <cuda_fp8.h>

#include "convoy/convoy.hpp"
#include "tests/support/machine.hpp"

namespace convoy::test {
namespace {

template <class Fp8>
Fp8 with_bits(int bits) {
  Fp8 value;
  value.__x = static_cast<__nv_fp8_storage_t>(bits);
  return value;
}

template <class Fp8>
std::vector<float> values_and_boundaries() {
  std::vector<float> all{INFINITY, -INFINITY, 1e30F, -1e30F, 1e-42F, 464, 480, 61440, 65536};
  for (int bits = 0; bits < 256; ++bits) {
    const auto value = static_cast<float>(with_bits<Fp8>(bits));
    const float middle = (value + static_cast<float>(with_bits<Fp8>(bits + 1))) / 2;
    all.insert(all.end(), {value, middle, std::nextafter(middle, 0.0F), std::nextafter(middle, 2 * middle)});
  }
  all.resize(32 * 64);
  return all;
}

class Fp8Conversions : public ::testing::TestWithParam<std::string> {
 protected:
  void SetUp() override { require(machine()); }
  static Machine& machine() { return GetParam() == "gpu" ? gpu() : cpu(); }

  /// The layouts differ or not, which takes different kernels, but the values keep their order. FP8's scale lies in
  /// memory.
  template <class To, Layout ToOrder, class From>
  static std::vector<To> converted(const std::vector<From>& values, float scale) {
    const Shape2d shape{1, 32, 1, static_cast<std::int64_t>(values.size()) / 32};
    const auto source = machine().allocate(values.size() * sizeof(From)),
               target = machine().allocate(values.size() * sizeof(To));
    const auto factor = machine().allocate(sizeof(float));
    machine().copy(source.get(), values.data(), values.size() * sizeof(From));
    machine().copy(factor.get(), &scale, sizeof(float));
    Tensor<From, NCHW> from(reinterpret_cast<From*>(source.get()), shape);
    Tensor<To, ToOrder> to(reinterpret_cast<To*>(target.get()), shape);
    if constexpr (sizeof(To) == 1) {
      to = to.scaled_by(reinterpret_cast<float*>(factor.get()));
    } else {
      from = from.scaled_by(reinterpret_cast<float*>(factor.get()));
    }
    CpuContext context;
    EXPECT_TRUE(is_ok(GetParam() == "gpu" ? convert(from, to, cudaStreamLegacy) : convert(from, to, context)));
    if (GetParam() == "gpu") cudaDeviceSynchronize();
    std::vector<To> stored(values.size()), ordered;
    machine().copy(stored.data(), target.get(), stored.size() * sizeof(To));
    for (std::int64_t i = 0; i < shape.elements(); ++i)
      ordered.push_back(stored[i / shape.w() * to.strides().c() + i % shape.w() * to.strides().w()]);
    return ordered;
  }

  template <class Fp8, Layout Order>
  static void check(float scale) {
    std::vector<float> reals = values_and_boundaries<Fp8>();
    for (float& real : reals) real *= scale;
    const std::vector<Fp8> narrow = converted<Fp8, Order>(reals, scale);
    const std::vector<float> wide = converted<float, Order>(narrow, scale);
    for (std::size_t i = 0; i < reals.size(); ++i) {
      const Fp8 wanted(reals[i] / scale);
      const auto value = static_cast<float>(wanted);
      if (std::isnan(value)) {
        ASSERT_TRUE(std::isnan(static_cast<float>(narrow[i])) && std::isnan(wide[i]));
      } else {
        ASSERT_EQ(narrow[i].__x, wanted.__x) << reals[i] << " with scale " << scale;
        ASSERT_EQ(wide[i], value * scale);
      }
    }
  }
};

INSTANTIATE_TEST_SUITE_P(, Fp8Conversions, ::testing::Values("cpu", "gpu"),
                         [](const auto& where) { return where.param; });

TEST_P(Fp8Conversions, AgreeWithTheToolkit) {
  for (const float scale : {1.0F, 0.125F, 3.0F}) {
    check<__nv_fp8_e4m3, NCHW>(scale);
    check<__nv_fp8_e4m3, NHWC>(scale);
    check<__nv_fp8_e5m2, NCHW>(scale);
    check<__nv_fp8_e5m2, NHWC>(scale);
  }
}

}  // namespace
}  // namespace convoy::test

// The values at which splitting a float into a high and a low part could go wrong.
#include <algorithm>
#include <cfloat>
#include <cmath>
#include <cstdint>

#include "tests/kernels/every_candidate.hpp"

namespace convoy::test {
namespace {

struct Layer {
  Shape2d w;
  std::int64_t groups;

  /// The filter covers the whole of each image.
  [[nodiscard]] Problem problem(const EpilogueDesc& epilogue = {}) const {
    constexpr std::int64_t kImages = 200;
    return Problem::forward({DataType::fp32, NHWC, {kImages, groups * w.c(), w.r(), w.s()}}, {DataType::fp32, KRSC, w},
                            {DataType::fp32, NHWC, {kImages, w.k(), 1, 1}}, Conv2d{}.groups(groups), epilogue);
  }
};

/// A dense, a grouped and a first layer.
constexpr Layer kLayers[] = {{{64, 64, 1, 1}, 1}, {{64, 32, 1, 1}, 2}, {{32, 3, 3, 3}, 1}};

template <class T>
std::vector<T> filled(const ArrayDesc& desc, T value) {
  return std::vector<T>(static_cast<std::size_t>(desc.shape.elements()), value);
}

template <class X, class W, class IsRight>
void expect_of_every_output(const Problem& problem, const std::vector<X>& x, const std::vector<W>& w,
                            IsRight is_right) {
  bool is_compensated = false;
  for (const auto& [name, y] : run_every_candidate<float>(gpu(), problem, x, w)) {
    EXPECT_TRUE(std::all_of(y.begin(), y.end(), is_right)) << name << " gives " << y.front();
    is_compensated = is_compensated || name.find("3xtf32") != std::string::npos;
  }
  EXPECT_EQ(is_compensated, has_tensor_cores(DataType::fp32));
}

using CompensatedProducts = OnGpu;

TEST_F(CompensatedProducts, ANanOfAnyBitsSurvivesRelu) {
  const auto is_nan = [](float y) { return std::isnan(y); };
  for (const Layer& layer : kLayers) {
    const Problem problem = layer.problem(Epilogue{}.relu().desc());
    for (const std::uint32_t nan : {0x7f800001U, 0x7f801fffU, 0x7fffffffU, 0xff800001U}) {
      const float other = nan >> 31 == 0 ? -0.3F : 0.3F;
      expect_of_every_output(problem, filled(problem.x, nan), filled(problem.w, other), is_nan);
      expect_of_every_output(problem, filled(problem.x, other), filled(problem.w, nan), is_nan);
    }
  }
}

TEST_F(CompensatedProducts, TheLargestFloatsPassThroughAnIdentityFilter) {
  for (const Layer& layer : kLayers) {
    const Problem problem = layer.problem();
    const auto filter_size = static_cast<std::size_t>(layer.w.elements() / layer.w.k());
    std::vector<float> identity = filled(problem.w, 0.0F);
    for (std::size_t k = 0; k * filter_size < identity.size(); ++k) identity[k * filter_size + k % filter_size] = 1;
    for (const float x : {FLT_MAX, -FLT_MAX, std::nextafter(FLT_MAX, 0.0F)}) {
      expect_of_every_output(problem, filled(problem.x, x), identity,
                             [&](float y) { return std::abs(y / x - 1) < 1e-6F; });
    }
  }
}

}  // namespace
}  // namespace convoy::test

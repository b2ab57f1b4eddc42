// The conformance runner must notice each kind of fault.
#include "tests/conformance/checker.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>

#include <gtest/gtest.h>

#include "bench/common/kernels.hpp"
#include "tests/support/stand_in.hpp"

namespace convoy::conformance {
namespace {

using Sabotage = void (*)(const detail::Call&);

/// The CPU's general kernel, and then some damage.
struct Saboteur final : detail::Algorithm {
  explicit Saboteur(Sabotage damage) : sabotage(damage) {}

  [[nodiscard]] detail::AlgorithmInfo info() const override {
    return {"saboteur", detail::Role::general, DataType::fp32, nullptr, Pass::forward, detail::kPlainFeatures};
  }

  Result<detail::Estimate> estimate(const detail::Request& request) const override {
    return detail::Estimate{1, 1, detail::make_kernel<test::StandInKernel>(request, sabotage)};
  }

  Sabotage sabotage;
};

dev::Layer layer() {
  return {"layer", {2, 6, 7, 5}, {6, 3, 3, 2}, Conv2d{}.groups(2).stride(2, 1).dilation(1, 2).padding(1)};
}

std::size_t faults_with(Sabotage sabotage, Data data = Data::integers) {
  const Saboteur saboteur(sabotage);
  const Kernels kernels(&dev::all_cpu_kernels().backend(), {&saboteur});
  const auto place = make_cpu_place(kernels);
  Tally tally;
  Scope scope{{Pass::forward}, {DataType::fp32}, {NCHW_VECT_C4}, {}};
  scope.data = data;
  Checker(*place, scope).check(layer(), tally);
  EXPECT_EQ(tally.cases["forward saboteur"], data == Data::integers ? 1 : 2);
  return tally.faults.size();
}

float* y_of(const detail::Call& call) { return static_cast<float*>(call.args.y); }

TEST(Conformance, NoticesAWrongValueASpareLaneAndAStrayWrite) {
  EXPECT_EQ(faults_with([](const detail::Call&) {}), 0U);
  EXPECT_EQ(faults_with([](const detail::Call& call) { y_of(call)[5] += 1; }), 1U);
  EXPECT_EQ(faults_with([](const detail::Call& call) { y_of(call)[call.problem.y.span() - 1] = 1; }), 1U);
  EXPECT_EQ(faults_with([](const detail::Call& call) { y_of(call)[call.problem.y.span()] = 0; }), 1U);
  EXPECT_EQ(faults_with([](const detail::Call& call) { y_of(call)[-1] = 0; }), 1U);
  EXPECT_EQ(faults_with([](const detail::Call& call) { std::memset(call.args.workspace, 0, 1); }), 1U);
}

// FP32 is checked twice: as it is, and as TF32 with the wider bound.
TEST(Conformance, HoldsRealValuesToTheBoundOfTheirType) {
  static float drift = 0;
  const auto faults_with_drift = [](float share) {
    drift = share;
    return faults_with([](const detail::Call& call) { y_of(call)[33] += drift * std::max(y_of(call)[33], 1.0F); },
                       Data::positive);
  };
  EXPECT_EQ(faults_with_drift(5e-6F), 0U);
  EXPECT_EQ(faults_with_drift(-2e-5F), 1U);
  EXPECT_EQ(faults_with_drift(3e-4F), 2U);
  EXPECT_EQ(faults_with_drift(NAN), 2U);
}

TEST(Conformance, CountsEveryPassTypeAndLayoutAndNamesWhatItPassesOver) {
  const auto place = make_cpu_place(dev::all_cpu_kernels());
  Scope scope;
  scope.most_products = 1e5;
  Checker checker(*place, scope);
  Tally tally;
  checker.check(layer(), tally);
  checker.check({"large", {1, 64, 64, 64}, {64, 64, 1, 1}, {}}, tally);
  EXPECT_EQ(tally.faults, std::vector<std::string>{});
  EXPECT_EQ(tally.cases["forward cpu_direct"], 24);
  EXPECT_EQ(tally.cases["backward_data cpu_direct"], 24);
  EXPECT_EQ(tally.cases["backward_filter cpu_direct"], 12);
  EXPECT_EQ(tally.passed_over, std::vector<std::string>{"large: too many products"});
}

}  // namespace
}  // namespace convoy::conformance

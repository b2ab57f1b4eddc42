// The tool that fits the cost models. It needs the GPU's planners, but no GPU.
#include <string>
#include <vector>

#include "bench/common/csv.hpp"
#include "bench/common/kernels.hpp"
#include "bench/fit/fit.hpp"
#include "convoy/gpu/common/model/constants.hpp"
#include "tests/support/devices.hpp"
#include "tests/support/machine.hpp"

namespace convoy::test {
namespace {

constexpr const char* kHeader =
    "name,pass,dtype,layout,epilogue,math,algorithm,measured_us,n,c,h,w,k,r,s,stride_h,stride_w,pad_top,pad_bottom,"
    "pad_left,pad_right,dilation_h,dilation_w,groups\n";

std::string row(int channels, const std::string& algorithm, const std::string& microseconds = "1") {
  return detail::text("layer", channels, ",forward,fp16,nhwc,none,standard,", algorithm, ",", microseconds, ",1,",
                      channels, ",14,14,64,1,1,1,1,0,0,0,0,1,1,1\n");
}

class Fit : public ::testing::Test {
 protected:
  void TearDown() override { detail::cost_constants = {}; }
};

TEST_F(Fit, FindsTheConstantThatAnotherCardChangesAndLeavesTheRest) {
  std::string sweep = kHeader;
  for (int channels = 64; channels <= 4096; channels += 64) {
    for (const char* name : {"gemm_small_matrix_32x16#0", "gemm_small_matrix_32x16#1"}) sweep += row(channels, name);
  }
  Result<std::vector<bench::Measurement>> measurements = bench::parse_sweep(sweep);
  ASSERT_TRUE(is_ok(measurements.status()));
  const Device device = hopper();
  const detail::CostConstants released;
  const double changed = detail::cost_constants.small_tiles.per_round *= 2;
  for (bench::Measurement& m : *measurements)
    m.seconds = m.algorithm->estimate({m.problem, device, m.options})->seconds;
  detail::cost_constants = released;

  bench::fit_constants(*measurements, device);
  EXPECT_NEAR(detail::cost_constants.small_tiles.per_round, changed, 0.05 * changed);
  EXPECT_EQ(detail::cost_constants.lean.per_tile, released.lean.per_tile);
  EXPECT_LT(bench::regret_of(*measurements, device).worst, 1.01);
}

TEST_F(Fit, PrintsTheHeaderWithOnlyItsValuesChanged) {
  const std::string header = *dev::read_file(CONVOY_SOURCE_DIR "/include/convoy/gpu/common/model/constants.hpp");
  EXPECT_EQ(*bench::with_present_constants(header), header);
  detail::cost_constants.portable.block_latency = 123;
  EXPECT_NE(bench::with_present_constants(header)->find("double block_latency = 123;"), std::string::npos);
  EXPECT_TRUE(is_refusal(bench::with_present_constants("").status(), {"0 constants"}));
}

TEST_F(Fit, NamesTheLineOfABadTime) {
  EXPECT_TRUE(is_refusal(bench::parse_sweep(kHeader + row(64, "direct", "fast")).status(), {"line 2", "fast"}));
}

}  // namespace
}  // namespace convoy::test

// Long sums and extreme values, in every CPU algorithm and pass. The data is constant, which is the worst case for both
// rounding and wrapping, and gives the right result without a reference.
#include <algorithm>
#include <cfloat>
#include <cmath>
#include <vector>

#include "convoy/api/one_call.hpp"
#include "tests/cpu/instruction_sets.hpp"
#include "tests/support/harness.hpp"

namespace convoy::test {
namespace {

std::vector<char> filled(const ArrayDesc& desc, float value) {
  std::vector<char> bytes(desc.span_bytes());
  detail::store_real(bytes.data(), 0, desc.type, {}, value);
  for (std::size_t done = size_of(desc.type); done < bytes.size(); done *= 2) {
    std::memcpy(&bytes[done], bytes.data(), std::min(done, bytes.size() - done));
  }
  return bytes;
}

Problem problem_of(Pass pass, DataType type, Layout layout, const Shape2d& x, const Shape2d& w) {
  Problem problem = dev::Layer{"", x, w, Conv2d{}.groups(x.c() / w.c())}.problem(pass, type, layout);
  if (pass != Pass::backward_filter) {
    problem.y.type = DataType::fp32;
    return problem;
  }
  problem.w.type = DataType::fp32;
  problem.filter_gradient.bias = {DataType::fp32, w.k()};
  return problem;
}

class CpuSums : public OnEachInstructionSet {
 protected:
  struct Results {
    std::string algorithm;
    std::vector<double> values;  ///< y or dw.
    std::vector<float> dbias;
  };

  /// Runs the tuned algorithms on x = a and the other operand = b. The general one is the same on every instruction
  /// set.
  static std::vector<Results> run_each(const Problem& problem, float a, float b) {
    const bool writes_filter = problem.pass == Pass::backward_filter;
    const ArrayDesc &w = problem.w, &y = problem.y, &output = writes_filter ? w : y;
    const std::vector<char> x = filled(problem.x, a), other = filled(writes_filter ? y : w, b);
    std::vector<Results> all;
    for (const std::string& name : cpu().kernels(problem.x.type).names(problem)) {
      if (name == "cpu_direct" && GetParam() != InstructionSet::scalar) continue;
      Results results{name, {}, std::vector<float>(writes_filter ? w.shape.k() : 0)};
      std::vector<std::int32_t> words(output.span());
      Arguments args;
      args.x = x.data();
      (writes_filter ? args.dy : args.w) = other.data();
      (writes_filter ? args.dw : args.y) = words.data();
      args.dbias = writes_filter ? results.dbias.data() : nullptr;
      Options options;
      options.algorithm = name;
      const Status status = cpu().run_once(problem, args, options);
      if (status.code() == StatusCode::unsupported) continue;
      EXPECT_TRUE(is_ok(status));
      for (std::size_t i = 0; i < words.size(); ++i) {
        const auto index = static_cast<std::int64_t>(i);
        results.values.push_back(output.type == DataType::int32 ? static_cast<double>(words[i])
                                                                : detail::load_real(words.data(), index, output.type));
      }
      all.push_back(results);
    }
    EXPECT_TRUE(!all.empty() && all.front().algorithm != "cpu_direct") << "no tuned algorithm takes it";
    return all;
  }

  static void expect_accurate(const Problem& problem, float a, float b, double products) {
    const double bound = problem.x.type == DataType::fp32 ? 1e-5 : 2e-4;
    const double stored_a = round_to(problem.x.type, a), stored_b = round_to(problem.x.type, b);
    for (const Results& results : run_each(problem, a, b)) {
      SCOPED_TRACE(results.algorithm + " with x " + to_string(problem.x.shape));
      for (const double value : results.values) ASSERT_NEAR(value / (products * stored_a * stored_b), 1, bound);
      for (const double value : results.dbias) ASSERT_NEAR(value / (products * stored_b), 1, bound);
    }
  }
};

CONVOY_ON_EACH_INSTRUCTION_SET(CpuSums);

TEST_P(CpuSums, ForwardAndDataGradientsDoNotDrift) {
  for (const Layout layout : {NHWC, NCHW}) {
    for (const std::int64_t channels : {640, 40000, 600000}) {
      const auto length = static_cast<double>(channels);
      expect_accurate(problem_of(Pass::forward, DataType::fp32, layout, {1, channels, 1, 2}, {2, channels, 1, 1}), 0.1F,
                      0.3F, length);
      expect_accurate(problem_of(Pass::backward_data, DataType::fp32, layout, {1, 2, 1, 2}, {channels, 2, 1, 1}), 0.1F,
                      0.3F, length);
    }
    expect_accurate(problem_of(Pass::forward, DataType::fp32, layout, {1, 16, 80, 84}, {16, 1, 80, 80}), 0.1F, 0.3F,
                    6400);
  }
  for (const DataType type : {DataType::fp32, DataType::fp16}) {
    expect_accurate(problem_of(Pass::forward, type, NHWC, {1, 4, 1000, 2000}, {1, 4, 1000, 2000}), 0.1F, 0.3F, 8e6);
  }
}

TEST_P(CpuSums, FilterGradientsDoNotDrift) {
  for (const DataType type : {DataType::fp32, DataType::fp16}) {
    expect_accurate(problem_of(Pass::backward_filter, type, NCHW, {1, 1, 1, 1000000}, {1, 1, 1, 1}), 0.1F, 0.1F, 1e6);
  }
  expect_accurate(problem_of(Pass::backward_filter, DataType::fp32, NHWC, {3, 16, 151, 101}, {16, 1, 2, 2}), 0.1F, 0.3F,
                  45000);
}

TEST_P(CpuSums, IntegersNeverWrap) {
  // The first sums fit in an INT32 only once the zero point is taken off, the second not at all, and the last always.
  for (const auto& [channels, zero_point] : {std::pair{1354, 250}, std::pair{1354, 0}, std::pair{670, 0}}) {
    for (const std::int64_t columns : {7, 8}) {
      for (const float weight : {127.0F, -128.0F}) {
        Problem problem =
            problem_of(Pass::forward, DataType::int8, NHWC, {1, channels, 7, columns}, {2, channels, 7, 7});
        problem.x.type = DataType::uint8;
        problem.x.quantization.zero_point = zero_point;
        const double sum = 49.0 * channels * (255 - zero_point) * weight;
        const auto expect = [&](DataType type, float scale, double expected) {
          problem.y.type = type;
          problem.y.quantization.scale = scale;
          for (const Results& results : run_each(problem, 255, weight)) {
            for (const double value : results.values) ASSERT_EQ(value, expected) << results.algorithm << ", " << sum;
          }
        };
        expect(DataType::fp32, 1, static_cast<float>(sum));
        expect(DataType::int8, 5e7F, std::nearbyint(sum / 5e7));
        expect(DataType::int32, 1, std::clamp<double>(sum, INT32_MIN, INT32_MAX));
      }
    }
  }
}

TEST_P(CpuSums, TheLargestFloatStaysFiniteAndAnyNanSurvives) {
  const auto nan = detail::bit_cast<float>(0x7f800001U);
  for (const Shape2d& w : {Shape2d{32, 32, 1, 1}, Shape2d{32, 1, 2, 2}, Shape2d{32, 4, 2, 2}, Shape2d{32, 32, 2, 8}}) {
    Problem problem = problem_of(Pass::forward, DataType::fp32, NHWC, {1, 32, 2, 8}, w);
    const float share = 0.5F / static_cast<float>(w.c() * w.r() * w.s());
    for (const Activation activation : {Activation::identity, Activation::clamp, Activation::leaky_relu,
                                        Activation::silu, Activation::gelu, Activation::hard_swish}) {
      problem.epilogue.activation = activation;
      for (const Results& results : run_each(problem, FLT_MAX, share)) {
        for (const double value : results.values) ASSERT_NEAR(value / FLT_MAX, 0.5, 5e-6) << results.algorithm;
      }
      for (const Results& results : run_each(problem, nan, -0.3F)) {
        for (const double value : results.values) ASSERT_TRUE(std::isnan(value)) << results.algorithm;
      }
    }
  }
}

}  // namespace
}  // namespace convoy::test

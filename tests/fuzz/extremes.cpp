// Runs before the planners' fuzzer: a small layer of each family, with one field at a time made extreme, in every pass,
// type and layout. A short random run meets any one of these combinations only by luck.
#include <cstdint>
#include <vector>

#include "bench/common/shape_table.hpp"
#include "tests/dry_run/drawn_problem.hpp"
#include "tests/fuzz/fuzzer.hpp"

namespace convoy::test {
namespace {

template <int Rank>
void add_extremes(std::vector<dev::Layer>& layers, std::int64_t inputs, std::int64_t groups, std::int64_t taps) {
  constexpr std::int64_t kFar = std::int64_t{1} << 46, kMany = std::int64_t{1} << 26;
  const auto add = [&](std::int64_t n, std::int64_t c, std::int64_t k, const Conv<Rank>& conv) {
    layers.push_back({"", AnyShape{n, conv.group_count() * c, 8, 8, 8}.with_rank(Rank),
                      AnyShape{conv.group_count() * k, c, taps, taps, taps}.with_rank(Rank), conv});
  };
  const Conv<Rank> usual = Conv<Rank>{}.padding(taps / 2).groups(groups);
  const std::int64_t outputs = groups > 1 ? inputs : 64;
  add(2, inputs, outputs, usual.stride(kFar));
  add(2, inputs, outputs, usual.dilation(kFar).padding(taps / 2 * kFar));
  add(2, inputs, outputs, usual.stride(kFar).padding(kFar));
  add(2, inputs, outputs, usual.groups(kMany));
  add(2, kMany, outputs, usual);
  add(2, inputs, kMany, usual);
  for (const std::int64_t n : {std::int64_t{0}, kMany, 64 * kMany}) add(n, inputs, outputs, usual);
}

std::vector<dev::Layer> extreme_layers() {
  struct Kind {
    std::int64_t inputs, groups, taps;
  };
  std::vector<dev::Layer> layers;
  for (const Kind& kind : {Kind{64, 1, 1}, Kind{64, 1, 3}, Kind{3, 1, 3}, Kind{8, 8, 3}, Kind{1, 64, 3}}) {
    add_extremes<2>(layers, kind.inputs, kind.groups, kind.taps);
    add_extremes<3>(layers, kind.inputs, kind.groups, kind.taps);
  }
  return layers;
}

void check_extremes() {
  int plans = 0, problems = 0;
  for (const dev::Layer& layer : extreme_layers()) {
    for (const Pass pass : {Pass::forward, Pass::backward_data, Pass::backward_filter}) {
      for (const DataType type : {DataType::fp32, DataType::fp16, DataType::int8, DataType::e4m3}) {
        for (const Layout layout : {NHWC, NCHW}) {
          const DrawnProblem drawn{layer.problem(pass, type, layout), {}, 0};
          const Result<int> ran = check_every_algorithm(drawn, Runs::abridged);
          if (!ran.ok()) abort_unless(false, to_string(drawn) + ": " + ran.status().message());
          plans += *ran;
          ++problems;
        }
      }
    }
  }
  abort_unless(plans > problems, "too few of the extreme problems are valid, or reach a tuned kernel");
}

}  // namespace
}  // namespace convoy::test

int LLVMFuzzerInitialize(int* /*argc*/, char*** /*argv*/) {
  convoy::test::check_extremes();
  return 0;
}

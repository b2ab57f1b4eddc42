#include "bench/cpu/contest.hpp"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <random>
#include <utility>

#include "bench/common/kernels.hpp"
#include "bench/cpu/contender.hpp"
#include "bench/statistics.hpp"
#include "convoy/api/plan.hpp"
#include "convoy/core/accessors.hpp"

namespace convoy::bench {
namespace {

std::vector<float> random_values(std::int64_t count, std::mt19937_64& random) {
  std::vector<float> values(static_cast<std::size_t>(count));
  for (float& value : values) value = to_float(to_half((static_cast<float>(random() >> 40) * 0x1p-23F) - 1));
  return values;
}

Problem problem_of(const Workload& workload, DataType type) {
  const dev::Layer& layer = workload.layer;
  const Layout layout = workload.is_nhwc ? NHWC : NCHW;
  const Epilogue epilogue =
      workload.bias.empty() ? Epilogue{} : Epilogue{}.bias({workload.bias.data(), workload.bias.size()}).relu();
  return Problem::forward({type, layout, layer.x}, {type, workload.is_nhwc ? KRSC : KCRS, layer.w},
                          {type, layout, layer.y()}, layer.conv, epilogue.desc());
}

std::shared_ptr<void> stored_as(DataType type, const std::vector<float>& values) {
  std::shared_ptr<void> memory = allocate(values.size() * size_of(type));
  std::int64_t index = 0;
  for (const float value : values) detail::store_real(memory.get(), index++, type, {}, value);
  return memory;
}

Result<Contender> make_convoy_contender(const Workload& workload, DataType type, Math math, CpuContext& cpu) {
  Options options;
  options.math = math;
  options.filter_is_prepared = true;
  const Result<Plan> plan = make_plan(problem_of(workload, type), dev::all_cpu_kernels(), options);
  CONVOY_TRY(plan.status());
  const auto x = stored_as(type, workload.x), y = allocate(plan->problem().y.span_bytes());
  const auto packed = allocate(plan->prepared_filter_bytes()), workspace = allocate(plan->workspace_bytes());
  const auto prepared =
      plan->prepare_filter(stored_as(type, workload.w).get(), packed.get(), plan->prepared_filter_bytes(), cpu);
  CONVOY_TRY(prepared.status());
  Arguments args;
  args.x = x.get();
  args.y = y.get();
  args.bias = workload.bias.empty() ? nullptr : workload.bias.data();
  args.prepared_filter = *prepared;
  args.workspace = workspace.get();
  args.workspace_bytes = plan->workspace_bytes();
  return Contender{plan->algorithm(),
                   [plan = *plan, args, &cpu, kept = std::array{x, packed, workspace}] { return plan.run(args, cpu); },
                   [y, type](std::int64_t index) { return detail::load_real(y.get(), index, type); }};
}

/// An output's index in memory, and its value in FP64.
using Sample = std::pair<std::int64_t, double>;

std::vector<Sample> sample_outputs(const Workload& workload, std::mt19937_64& random) {
  constexpr std::int64_t kMostSamples = 1000;
  const Problem problem = problem_of(workload, DataType::fp32);
  const detail::Geometry g = detail::geometry_of(problem);
  const detail::Addressing x = detail::addressing_of(problem.x), w = detail::addressing_of(problem.w);
  const auto below = [&](std::int64_t end) { return static_cast<std::int64_t>(random() % end); };
  const std::int64_t inputs = g.c / g.groups;
  std::vector<Sample> samples;
  for (std::int64_t i = 0; i < std::min(kMostSamples, problem.y.shape.elements()); ++i) {
    const Coordinates at{below(g.n), below(g.k), below(g.p), below(g.q)};
    const std::int64_t first_input = at.c / (g.k / g.groups) * inputs;
    double sum = 0;
    for (std::int64_t tap = 0; tap < g.r * g.s; ++tap) {
      const std::int64_t r = tap / g.s, s = tap % g.s;
      const std::int64_t row = (at.h * g.rows.stride) - g.rows.pad_before + (r * g.rows.dilation);
      const std::int64_t column = (at.w * g.columns.stride) - g.columns.pad_before + (s * g.columns.dilation);
      if (row < 0 || row >= g.h || column < 0 || column >= g.w) continue;
      for (std::int64_t c = 0; c < inputs; ++c) {
        sum +=
            double{workload.x[x.offset({at.n, first_input + c, row, column})]} * workload.w[w.offset({at.c, c, r, s})];
      }
    }
    if (!workload.bias.empty()) sum = std::max(sum + workload.bias[at.c], 0.0);
    samples.emplace_back(detail::addressing_of(problem.y).offset(at), sum);
  }
  return samples;
}

double normwise_error(const Contender& contender, const std::vector<Sample>& samples) {
  double error = 0, norm = 0;
  for (const auto& [index, value] : samples) {
    error += std::pow(contender.output(index) - value, 2);
    norm += value * value;
  }
  return error == 0 ? 0 : std::sqrt(error / norm);
}

/// One run to warm the caches, then timed ones until the time is spent.
Status take_turn(const Contender& contender, double seconds, std::vector<double>& microseconds) {
  using Clock = std::chrono::steady_clock;
  CONVOY_TRY(contender.run());
  for (double spent = 0; spent < seconds;) {
    const Clock::time_point start = Clock::now();
    CONVOY_TRY(contender.run());
    const double taken = std::chrono::duration<double>(Clock::now() - start).count();
    microseconds.push_back(taken * 1e6);
    spent += taken;
  }
  return {};
}

}  // namespace

Result<std::array<Measurement, kSides>> run_contest(const dev::Layer& layer, const ContestSettings& settings) {
  constexpr int kTurns = 10;  // So that a drifting clock, or a busy neighbour, hits all sides alike.
  constexpr std::array<double, kSides> kMostError{1e-4, 1e-4, 1e-3, 1e-2};
  std::mt19937_64 random(1);
  const Workload workload{layer, settings.is_nhwc, random_values(layer.x.elements(), random),
                          random_values(layer.w.elements(), random),
                          random_values(settings.has_bias_and_relu ? layer.w.k() : 0, random)};
  CpuContext cpu;
  const std::array<Result<Contender>, kSides> contenders{
      make_onednn_contender(workload), make_convoy_contender(workload, DataType::fp32, Math::standard, cpu),
      make_convoy_contender(workload, DataType::fp16, Math::standard, cpu),
      make_convoy_contender(workload, DataType::fp16, Math::fp16_accumulate, cpu)};
  for (int side = kFp32; side < kSides; ++side) CONVOY_TRY(contenders[side].status());

  std::array<std::vector<double>, kSides> times;
  for (int turn = 0; turn < kTurns; ++turn) {
    for (int side = 0; side < kSides; ++side) {
      if (contenders[side].ok()) CONVOY_TRY(take_turn(*contenders[side], settings.seconds / kTurns, times[side]));
    }
  }

  const std::vector<Sample> samples = sample_outputs(workload, random);
  std::array<Measurement, kSides> measurements;
  for (int side = 0; side < kSides; ++side) {
    const Result<Contender>& contender = contenders[side];
    Measurement& m = measurements[side];
    m.algorithm = contender.status().message();
    if (!contender.ok()) continue;
    m = {contender->algorithm, median(times[side]), spread(times[side]), normwise_error(*contender, samples)};
    if (std::isnan(m.error) || m.error > kMostError[side]) {
      return detail::invalid(m.algorithm, " is wrong: its error is ", m.error);
    }
  }
  return measurements;
}

}  // namespace convoy::bench

#include "bench/cpu/contest.hpp"

#include <algorithm>
#include <cmath>
#include <ctime>
#include <random>
#include <utility>

#include "bench/common/kernels.hpp"
#include "bench/cpu/contender.hpp"
#include "bench/statistics.hpp"
#include "convoy/api/plan.hpp"
#include "convoy/core/accessors.hpp"

namespace convoy::bench {
namespace {

Workload make_workload(const dev::Layer& layer, const ContestSettings& settings, bool is_integer) {
  std::mt19937_64 random(1);
  const auto draw = [&](std::int64_t count, float least_integer) {
    std::vector<float> values(static_cast<std::size_t>(count));
    for (float& value : values) {
      value = is_integer ? least_integer + static_cast<float>(random() >> 56)
                         : to_float(to_half((static_cast<float>(random() >> 40) * 0x1p-23F) - 1));
    }
    return values;
  };
  const Pass pass = settings.pass;
  Workload workload{layer, pass, settings.is_nhwc, {}, {}, {}, {}, {}};
  if (pass != Pass::backward_data) workload.x = draw(layer.x.elements(), 0);
  if (pass != Pass::backward_filter) workload.w = draw(layer.w.elements(), -128);
  if (pass != Pass::forward) workload.y = draw(layer.y().elements(), 0);
  if (settings.has_bias_and_relu) workload.bias = draw(layer.w.k(), -128);
  const double typical_sum = 147 * 74 * std::sqrt(layer.w.c() * layer.w.t() * layer.w.r() * layer.w.s());
  if (is_integer) workload.scales.assign(layer.w.k(), static_cast<float>(50 / typical_sum));
  return workload;
}

std::shared_ptr<void> stored_as(const ArrayDesc& desc, const std::vector<float>& values) {
  std::shared_ptr<void> memory = allocate(desc.span_bytes());
  store_all(memory.get(), desc.type, values);
  return memory;
}

Result<Contender> make_convoy_contender(const Workload& workload, Side side, CpuContext& cpu) {
  const DataType float_type = side == kFp32 ? DataType::fp32 : DataType::fp16;
  Problem problem = workload.layer.problem(workload.pass, workload.scales.empty() ? float_type : DataType::int8,
                                           workload.is_nhwc ? NHWC : NCHW);
  Epilogue epilogue;
  if (!workload.bias.empty()) epilogue = epilogue.bias({workload.bias.data(), workload.bias.size()}).relu();
  if (!workload.scales.empty()) {
    epilogue = epilogue.scale({workload.scales.data(), workload.scales.size()});
    problem.x.type = DataType::uint8;
  }
  problem.epilogue = epilogue.desc();
  Options options;
  options.math = side == kFp16Accumulate ? Math::fp16_accumulate : Math::standard;
  options.filter_is_prepared = workload.pass != Pass::backward_filter;
  Result<Plan> plan = make_plan(problem, dev::all_cpu_kernels(), options);
  CONVOY_TRY(plan.status());
  if (side == kInt8WithoutDot) {
    const std::string chosen = plan->algorithm();
    options.algorithm = chosen.substr(0, chosen.rfind("_dot"));
    plan = make_plan(problem, dev::all_cpu_kernels(), options);
    CONVOY_TRY(plan.status());
  }

  const bool is_transposed = workload.pass == Pass::backward_data;
  const auto x = stored_as(problem.x, is_transposed ? workload.y : workload.x);
  const auto y = stored_as(problem.y, is_transposed ? workload.x : workload.y);
  const auto w = stored_as(problem.w, workload.w);
  const auto packed = allocate(plan->prepared_filter_bytes()), workspace = allocate(plan->workspace_bytes());
  Arguments args(epilogue.pointers());
  args.x = x.get();
  args.workspace = workspace.get();
  args.workspace_bytes = plan->workspace_bytes();
  if (options.filter_is_prepared) {
    const auto prepared = plan->prepare_filter(w.get(), packed.get(), plan->prepared_filter_bytes(), cpu);
    CONVOY_TRY(prepared.status());
    args.prepared_filter = *prepared;
    args.y = y.get();
  } else {
    args.dy = y.get();
    args.dw = w.get();
  }
  return Contender{
      plan->algorithm(),
      [plan = *plan, args, &cpu, kept = std::array{x, y, w, packed, workspace}] { return plan.run(args, cpu); },
      [result = options.filter_is_prepared ? y : w, type = problem.y.type](std::int64_t index) {
        return detail::load_real(result.get(), index, type);
      }};
}

/// The definition of each pass, in FP64.
class Reference {
 public:
  explicit Reference(const Workload& workload)
      : workload_(workload),
        forward_(workload.layer.problem(Pass::forward, DataType::fp32, workload.is_nhwc ? NHWC : NCHW)),
        g_(detail::geometry_of(forward_)),
        depth_(detail::spatial_axis(forward_, kDepth)) {}

  [[nodiscard]] const ArrayDesc& result() const {
    if (workload_.pass == Pass::backward_filter) return forward_.w;
    return workload_.pass == Pass::forward ? forward_.y : forward_.x;
  }

  [[nodiscard]] double operator()(const Coordinates& at) const {
    double sum = 0;
    const std::int64_t frames = workload_.pass == Pass::backward_filter ? depth_.outputs : depth_.taps;
    for (std::int64_t frame = 0; frame < frames; ++frame) sum += sum_over_frame(at, frame);
    if (!workload_.scales.empty()) sum *= workload_.scales[at.c];
    if (!workload_.bias.empty()) sum = std::max(sum + workload_.bias[at.c], 0.0);
    return workload_.scales.empty() ? sum : std::clamp<double>(std::nearbyint(sum), -128, 127);
  }

 private:
  /// `frame` is one of dy's in a filter gradient, and otherwise a depth tap.
  [[nodiscard]] double sum_over_frame(const Coordinates& at, std::int64_t frame) const {
    const std::int64_t inputs = g_.c / g_.groups, outputs = g_.k / g_.groups;
    double sum = 0;
    if (workload_.pass == Pass::backward_filter) {
      for (std::int64_t i = 0; i < g_.n * g_.p * g_.q; ++i) {
        sum += product({i / g_.q / g_.p, at.n, i / g_.q % g_.p, i % g_.q, frame}, at);
      }
    } else if (workload_.pass == Pass::backward_data) {
      for (std::int64_t i = 0; i < outputs * g_.r * g_.s; ++i) {
        const Coordinates weight{(at.c / inputs * outputs) + (i % outputs), at.c % inputs, i / outputs / g_.s,
                                 i / outputs % g_.s, frame};
        const std::int64_t row = at.h - input_of(g_.rows, 0, weight.h),
                           column = at.w - input_of(g_.columns, 0, weight.w);
        const std::int64_t front = at.d - input_of(depth_.conv, 0, frame);
        if (front % depth_.conv.stride != 0 || row % g_.rows.stride != 0 || column % g_.columns.stride != 0) continue;
        sum += product({at.n, weight.n, row / g_.rows.stride, column / g_.columns.stride, front / depth_.conv.stride},
                       weight);
      }
    } else {
      for (std::int64_t i = 0; i < inputs * g_.r * g_.s; ++i) {
        sum += product(at, {at.c, i % inputs, i / inputs / g_.s, i / inputs % g_.s, frame});
      }
    }
    return sum;
  }

  static std::int64_t input_of(const ConvAxis& axis, std::int64_t output, std::int64_t tap) {
    return (output * axis.stride) - axis.pad_before + (tap * axis.dilation);
  }

  /// Of the two tensors that the pass reads, where this output and this weight meet their input.
  [[nodiscard]] double product(const Coordinates& output, const Coordinates& weight) const {
    const Coordinates input{output.n, (weight.n / (g_.k / g_.groups) * (g_.c / g_.groups)) + weight.c,
                            input_of(g_.rows, output.h, weight.h), input_of(g_.columns, output.w, weight.w),
                            input_of(depth_.conv, output.d, weight.d)};
    const auto value = [](const std::vector<float>& values, const ArrayDesc& desc, const Coordinates& at) -> double {
      if (at.h < 0 || at.h >= desc.shape.h() || at.w < 0 || at.w >= desc.shape.w() || at.d < 0 ||
          at.d >= desc.shape.d())
        return 0;
      return values.empty() ? 1 : values[detail::addressing_of(desc).offset(at) + (at.d * desc.strides.d())];
    };
    return value(workload_.x, forward_.x, input) * value(workload_.w, forward_.w, weight) *
           value(workload_.y, forward_.y, output);
  }

  const Workload& workload_;
  Problem forward_;
  detail::Geometry g_;
  detail::SpatialAxis depth_;
};

/// A result's index in memory, and its value in FP64.
using Sample = std::pair<std::int64_t, double>;

std::vector<Sample> sample_results(const Workload& workload) {
  constexpr int kSamples = 200;
  std::mt19937_64 random(2);
  const Reference reference(workload);
  const ArrayDesc& result = reference.result();
  const auto draw = [&](std::int64_t extent) { return static_cast<std::int64_t>(random() % extent); };
  std::vector<Sample> samples;
  for (int i = 0; i < kSamples; ++i) {
    const AnyShape& shape = result.shape;
    const Coordinates at{draw(shape.n()), draw(shape.c()), draw(shape.h()), draw(shape.w()), draw(shape.d())};
    samples.emplace_back(detail::addressing_of(result).offset(at) + (at.d * result.strides.d()), reference(at));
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

/// One run to warm the caches, then timed ones until the time is spent. A lone thread is timed by its own clock, which
/// stands still while another process has the core.
Status take_turn(const Contender& contender, double seconds, int threads, std::vector<double>& microseconds) {
  const auto now = [&] {
    timespec time{};
    clock_gettime(threads == 1 ? CLOCK_THREAD_CPUTIME_ID : CLOCK_MONOTONIC, &time);
    return (static_cast<double>(time.tv_sec) * 1e6) + (static_cast<double>(time.tv_nsec) / 1e3);
  };
  CONVOY_TRY(contender.run());
  double spent = 0;
  while (spent < seconds * 1e6) {
    const double start = now();
    CONVOY_TRY(contender.run());
    spent += microseconds.emplace_back(now() - start);
  }
  return {};
}

}  // namespace

Result<std::array<Measurement, kSides>> run_contest(const dev::Layer& layer, const ContestSettings& settings) {
  constexpr int kTurns = 10;  // So that a drifting clock, or a busy neighbour, hits all sides alike.
  constexpr std::array<double, kSides> kMostError{1e-4, 1e-4, 1e-3, 1e-2, 3e-3, 3e-3, 3e-3};
  const int sides = settings.pass == Pass::forward ? kSides : kFp16Accumulate;
  const std::array workloads{make_workload(layer, settings, false), make_workload(layer, settings, true)};
  CpuContext cpu;
  std::vector<Result<Contender>> contenders;
  for (int side = 0; side < sides; ++side) {
    const Workload& workload = workloads[side < kOnednnInt8 ? 0 : 1];
    const bool is_peer = side == kOnednn || side == kOnednnInt8;
    contenders.push_back(is_peer ? make_onednn_contender(workload)
                                 : make_convoy_contender(workload, static_cast<Side>(side), cpu));
    if (!is_peer) CONVOY_TRY(contenders.back().status());
  }

  std::array<std::vector<double>, kSides> times;
  for (int turn = 0; turn < kTurns; ++turn) {
    for (int side = 0; side < sides; ++side) {
      if (!contenders[side].ok()) continue;
      CONVOY_TRY(take_turn(*contenders[side], settings.seconds / kTurns, cpu.thread_count(), times[side]));
    }
  }

  std::vector<Sample> samples;
  std::array<Measurement, kSides> measurements;
  for (int side = 0; side < sides; ++side) {
    if (side == kOnednn || side == kOnednnInt8) samples = sample_results(workloads[side == kOnednn ? 0 : 1]);
    const Result<Contender>& contender = contenders[side];
    if (!contender.ok()) continue;
    const Measurement m{contender->algorithm, quantile(times[side], 0), median(times[side]),
                        normwise_error(*contender, samples)};
    // Without dot-product instructions oneDNN's INT8 sums saturate, which its row then shows.
    if (std::isnan(m.error) || (m.error > kMostError[side] && side != kOnednnInt8)) {
      return detail::invalid(m.algorithm, " is wrong: its error is ", m.error);
    }
    measurements[side] = m;
  }
  return measurements;
}

}  // namespace convoy::bench

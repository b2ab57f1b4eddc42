#include "tests/conformance/checker.hpp"

#include <algorithm>
#include <cmath>
#include <stdexcept>

namespace convoy::conformance {
namespace {

using detail::text;

// The error that accumulation may add, as the manual promises it. An integer sum is only rounded to FP32.
constexpr double kFp32Error = 1e-5;
constexpr double kNarrowError = 2e-4;
constexpr double kFp8Error = 1e-3;
constexpr double kIntegerError = 0x1p-23;

/// A power of two that keeps most INT8 outputs from saturating, which would hide a wrong sum.
float int8_alpha(const Problem& problem) {
  const double deviation = 4 * std::sqrt(static_cast<double>(Reference::terms_of(problem).elements()));
  return static_cast<float>(std::exp2(-std::max(0.0, std::ceil(std::log2(deviation / 50)))));
}

Problem problem_of(const dev::Layer& layer, Pass pass, DataType type, Layout layout, bool is_exact) {
  Problem problem = layer.problem(pass, type, layout);
  if (is_exact && is_integer(type)) problem.epilogue.alpha = int8_alpha(problem);
  // Rounding the output to a narrower type would hide the error of a sum.
  if (is_fp8(type) && layout != NCHW) problem.y.type = DataType::bf16;
  if (!is_exact) (pass == Pass::backward_filter ? problem.w.type : problem.y.type) = DataType::fp32;
  return problem;
}

}  // namespace

void Tally::add(const Tally& other) {
  for (const auto& [name, count] : other.cases) cases[name] += count;
  faults.insert(faults.end(), other.faults.begin(), other.faults.end());
  passed_over.insert(passed_over.end(), other.passed_over.begin(), other.passed_over.end());
}

unsigned char* Checker::Room::poisoned(Place& place, std::size_t bytes) {
  const std::size_t guarded = bytes + 2 * kGuardBytes;
  if (guarded > capacity_) {
    const std::size_t wanted = std::max(guarded, std::min<std::size_t>(4 * guarded, 1 << 24));
    memory_.reset();
    memory_ = place.allocate(wanted);
    capacity_ = memory_ ? wanted : 0;
    if (!memory_) return nullptr;
  }
  place.set(memory_.get(), kPoison, guarded);
  return memory_.get() + kGuardBytes;
}

void Checker::Room::free_if_huge() {
  if (capacity_ > std::size_t{1} << 32) *this = {};
}

void Checker::check(const dev::Layer& layer, Tally& tally) {
  if (nominal_operations(layer.problem(Pass::forward, DataType::fp32, NCHW)) / 2 > scope_.most_products) {
    tally.passed_over.push_back(text(layer.name, ": too many products"));
    return;
  }
  for (const Pass pass : scope_.passes) {
    const Problem plain = layer.problem(pass, DataType::fp32, NCHW);
    if (const Status limit = detail::check_problem(plain); limit.code() == StatusCode::unsupported) {
      tally.passed_over.push_back(text(layer.name, " ", pass, ": refused: ", limit.message()));
      continue;
    }
    // Each pass has its largest tensor in another room.
    for (Room* room : {&first_, &second_, &written_, &sums_}) room->free_if_huge();
    check_types(layer, pass, tally);
  }
}

void Checker::check_types(const dev::Layer& layer, Pass pass, Tally& tally) {
  const bool is_exact = scope_.data == Data::integers;
  std::vector<std::pair<DataType, DataType>> types;  // Each with the precision of its values.
  for (const DataType type : scope_.types) {
    if (!is_quantized(type) || pass != Pass::backward_filter) types.emplace_back(type, type);
    if (type == DataType::fp32 && !is_exact) types.emplace_back(type, DataType::fp16);  // Which TF32 holds.
  }
  std::optional<Expected> expected;
  for (const auto& [type, precision] : types) {
    if (!is_exact || !expected) expected = expect(layer.problem(pass, DataType::fp32, NCHW), {scope_.data, precision});
    for (const Layout layout : scope_.layouts) {
      if (layer.x.rank() != 2 && detail::traits_of(layout).lanes > 1) continue;
      Problem problem = problem_of(layer, pass, type, layout, is_exact);
      if (expected && expected->bias) problem.filter_gradient.bias = ChannelValuesDesc{DataType::fp32, layer.w.k()};
      const std::string label = text(layer.name, " ", pass, " ", type, type == precision ? " " : " as tf32 ", layout);
      if (expected && check_problem(problem, *expected, label, tally)) continue;
      tally.passed_over.push_back(text(label, ": not enough memory"));
      first_ = second_ = written_ = {};
    }
  }
}

std::optional<Reference> Checker::computed(Room& room, const Problem& problem, const Values& values, bool x_is_ones) {
  const std::size_t bytes = Reference::bytes_for(problem);
  auto* const sums = reinterpret_cast<double*>(room.poisoned(place_, bytes));
  if (sums == nullptr) return std::nullopt;
  const Reference plain(problem, values, sums);
  const Reference reference = x_is_ones ? plain.with_ones_for_x() : plain;
  place_.set(sums, 0, bytes);
  place_.run(reference);
  return reference;
}

std::optional<Checker::Expected> Checker::expect(const Problem& problem, const Values& values) {
  const std::optional<Reference> output = computed(sums_, problem, values, false);
  if (!output) return std::nullopt;
  // These modes admit every candidate, and are exact on small integers.
  if (values.data == Data::integers) return Expected{values, Math::tf32 | Math::fp16_accumulate, 0, *output, {}};
  Expected expected{values, Math::tf32, kNarrowError, *output, {}};
  if (values.precision == DataType::fp32) expected = {values, Math::standard, kFp32Error, *output, {}};
  if (is_fp8(values.precision)) expected.error = kFp8Error;
  if (values.precision == DataType::int8) expected.error = kIntegerError;
  if (problem.pass == Pass::backward_filter) {
    expected.bias = computed(bias_sums_, Reference::of_bias(problem), values, true);
    if (!expected.bias) return std::nullopt;
  }
  return expected;
}

void* Checker::filled(Room& room, const ArrayDesc& desc, Operand operand, const Values& values) {
  void* const data = room.poisoned(place_, desc.span_bytes());
  if (data != nullptr) place_.run(Fill{{desc, data}, operand, values});
  return data;
}

std::vector<Plan> Checker::plans_for(const Problem& problem, Math math, const std::string& label, Tally& tally) const {
  std::vector<Plan> plans;
  const Kernels& kernels = place_.kernels(problem.x.type);
  for (const detail::Algorithm* algorithm : kernels.candidates(problem)) {
    const std::string name = algorithm->info().name;
    if (std::count(scope_.left_out.begin(), scope_.left_out.end(), name) != 0) continue;
    // Another library's kernels make no promise about long sums.
    if (scope_.data != Data::integers && algorithm->info().role == detail::Role::fallback) continue;
    Options options;
    options.math = math | Math::winograd;
    options.workspace_limit = scope_.workspace_limit;
    options.algorithm = name;
    const Result<Plan> plan = make_plan(problem, kernels, options);
    if (plan.ok()) {
      plans.push_back(*plan);
    } else if (plan.status().code() != StatusCode::unsupported) {
      tally.faults.push_back(text(label, ": ", plan.status().message()));
    }
  }
  if (plans.empty() && scope_.left_out.empty()) tally.faults.push_back(text(label, ": no algorithm takes it"));
  return plans;
}

bool Checker::check_problem(const Problem& problem, const Expected& expected, const std::string& label, Tally& tally) {
  const std::vector<Plan> plans = plans_for(problem, expected.math, label, tally);
  Arguments args;
  args.x = filled(first_, problem.x, problem.pass == Pass::backward_data ? Operand::y : Operand::x, expected.values);
  if (problem.pass == Pass::backward_filter) {
    args.dy = filled(second_, problem.y, Operand::y, expected.values);
  } else {
    args.w = filled(second_, problem.w, Operand::w, expected.values);
  }
  unsigned char* const flags = faults_.poisoned(place_, plans.size());
  if (args.x == nullptr || (args.dy == nullptr && args.w == nullptr) || flags == nullptr) return false;
  bool has_memory = true;
  for (std::size_t i = 0; i < plans.size() && has_memory; ++i) {
    has_memory = queue(plans[i], args, expected, flags + i, label, tally);
  }

  std::vector<unsigned char> faults(plans.size());
  try {
    place_.read(faults.data(), flags, faults.size());
  } catch (const std::runtime_error& error) {
    throw std::runtime_error(text(label, ": ", error.what()));
  }
  for (std::size_t i = 0; i < plans.size(); ++i) {
    if (faults[i] == kPoison) continue;
    tally.faults.push_back(text(label, ": ", plans[i].algorithm(), " is wrong, or writes out of bounds"));
  }
  return has_memory;
}

bool Checker::queue(const Plan& plan, Arguments args, const Expected& expected, unsigned char* fault,
                    const std::string& label, Tally& tally) {
  const Problem& problem = plan.problem();
  const ArrayDesc& desc = output_of(problem);
  // One room for both, since a small case costs as much as its launches.
  const auto output_bytes = static_cast<std::int64_t>(desc.span_bytes());
  const auto workspace_start = static_cast<std::size_t>(detail::round_up(output_bytes, kGuardBytes) + kGuardBytes);
  unsigned char* const output = written_.poisoned(place_, workspace_start + plan.workspace_bytes());
  if (output == nullptr) return false;
  unsigned char* const workspace = output + workspace_start;
  (problem.pass == Pass::backward_filter ? args.dw : args.y) = output;
  args.workspace = workspace;
  args.workspace_bytes = plan.workspace_bytes();
  const TensorDesc bias(DataType::fp32, NCHW, {problem.w.shape.k(), 1, 1, 1});
  unsigned char* const dbias = expected.bias ? bias_.poisoned(place_, bias.span_bytes()) : nullptr;
  if (expected.bias && dbias == nullptr) return false;
  args.dbias = dbias;
  ++tally.cases[text(problem.pass, " ", plan.algorithm())];
  if (const Status status = place_.run(plan, args); !status.ok()) {
    tally.faults.push_back(text(label, ": ", plan.algorithm(), ": ", status.message()));
    return true;
  }
  const Guarded guarded_workspace{workspace, static_cast<std::int64_t>(args.workspace_bytes)};
  place_.run(Compare{{desc, output},
                     expected.output,
                     problem.epilogue.alpha,
                     expected.error,
                     {output, output_bytes},
                     guarded_workspace,
                     fault});
  if (expected.bias) {
    const Guarded guarded_bias{dbias, static_cast<std::int64_t>(bias.span_bytes())};
    place_.run(Compare{{bias, dbias}, *expected.bias, 1, expected.error, guarded_bias, guarded_workspace, fault});
  }
  return true;
}

}  // namespace convoy::conformance

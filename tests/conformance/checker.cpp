#include "tests/conformance/checker.hpp"

#include <algorithm>
#include <cmath>
#include <stdexcept>

namespace convoy::conformance {
namespace {

using detail::text;

/// A power of two that keeps most INT8 outputs from saturating, which would hide a wrong sum.
float int8_alpha(const Problem& problem) {
  const double deviation = 4 * std::sqrt(static_cast<double>(Reference::terms_of(problem).elements()));
  return static_cast<float>(std::exp2(-std::max(0.0, std::ceil(std::log2(deviation / 50)))));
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
    const std::size_t bytes = Reference::bytes_for(plain);
    auto* const sums = reinterpret_cast<int*>(sums_.poisoned(place_, bytes));
    const Reference reference(plain, sums);
    if (sums != nullptr) {
      place_.set(sums, 0, bytes);
      place_.run(reference);
    }
    for (const DataType type : scope_.types) {
      if (is_integer(type) && pass == Pass::backward_filter) continue;
      for (const Layout layout : scope_.layouts) {
        Problem problem = layer.problem(pass, type, layout);
        if (is_integer(type)) problem.epilogue.alpha = int8_alpha(problem);
        const std::string label = text(layer.name, " ", pass, " ", type, " ", layout);
        if (sums != nullptr && check_problem(problem, reference, label, tally)) continue;
        tally.passed_over.push_back(text(label, ": not enough memory"));
        first_ = second_ = written_ = {};
      }
    }
  }
}

void* Checker::filled(Room& room, const ArrayDesc& desc, Operand operand) {
  void* const data = room.poisoned(place_, desc.span_bytes());
  if (data != nullptr) place_.run(Fill{{desc, data}, operand});
  return data;
}

std::vector<Plan> Checker::plans_for(const Problem& problem, const std::string& label, Tally& tally) const {
  const Kernels& kernels = place_.kernels(problem.x.type);
  std::vector<Plan> plans;
  for (const std::string& name : kernels.names(problem)) {
    if (std::count(scope_.left_out.begin(), scope_.left_out.end(), name) != 0) continue;
    Options options;
    options.math =
        Math::tf32 | Math::fp16_accumulate | Math::winograd;  // They admit every candidate, and are exact on this data.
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

bool Checker::check_problem(const Problem& problem, const Reference& reference, const std::string& label,
                            Tally& tally) {
  const std::vector<Plan> plans = plans_for(problem, label, tally);
  Arguments args;
  args.x = filled(first_, problem.x, problem.pass == Pass::backward_data ? Operand::y : Operand::x);
  if (problem.pass == Pass::backward_filter) {
    args.dy = filled(second_, problem.y, Operand::y);
  } else {
    args.w = filled(second_, problem.w, Operand::w);
  }
  unsigned char* const flags = faults_.poisoned(place_, plans.size());
  if (args.x == nullptr || (args.dy == nullptr && args.w == nullptr) || flags == nullptr) return false;
  bool has_memory = true;
  for (std::size_t i = 0; i < plans.size() && has_memory; ++i) {
    has_memory = queue(plans[i], args, reference, flags + i, label, tally);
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

bool Checker::queue(const Plan& plan, Arguments args, const Reference& reference, unsigned char* fault,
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
  ++tally.cases[text(problem.pass, " ", plan.algorithm())];
  if (const Status status = place_.run(plan, args); !status.ok()) {
    tally.faults.push_back(text(label, ": ", plan.algorithm(), ": ", status.message()));
    return true;
  }
  const Guarded guarded_workspace{workspace, static_cast<std::int64_t>(args.workspace_bytes)};
  place_.run(
      Compare{{desc, output}, reference, problem.epilogue.alpha, {output, output_bytes}, guarded_workspace, fault});
  return true;
}

}  // namespace convoy::conformance

#include "tests/support/harness.hpp"

namespace convoy::test {
namespace {

void check_plan(Machine& machine, Instance& instance, const Plan& plan) {
  GuardedBytes workspace(machine, plan.workspace_bytes());
  Arguments args = instance.arguments();
  args.workspace = workspace.data();
  args.workspace_bytes = workspace.size();
  instance.reset_output();
  ASSERT_TRUE(is_ok(machine.run(plan, args)));
  ASSERT_TRUE(instance.output_is_right());
  const Bytes first_result = instance.output().raw();
  static_cast<void>(workspace.download());

  const GuardedBytes packed(machine, plan.prepared_filter_bytes());
  const Result<PreparedFilter> prepared = machine.prepare_filter(plan, args.w, packed.data(), packed.size());
  ASSERT_TRUE(is_ok(prepared.status()));
  static_cast<void>(packed.download());
  args.w = nullptr;
  args.prepared_filter = *prepared;
  workspace.poison();
  instance.reset_output();
  ASSERT_TRUE(is_ok(machine.captured([&] { return machine.run(plan, args); })));
  EXPECT_TRUE(instance.output().raw() == first_result) << "the second run gave other bits";
}

}  // namespace

void check_instance(Machine& machine, Instance& instance, Takers& takers, const std::string& only) {
  const Problem& problem = instance.problem();
  const Kernels& kernels = machine.kernels(detail::convolved_type(problem));
  int took = 0;
  for (const std::string& name : kernels.names(problem)) {
    if (name.rfind(only, 0) != 0) continue;
    SCOPED_TRACE(name);
    const Result<Plan> plan = make_plan(problem, kernels, instance.options(name));
    if (plan.status().code() == StatusCode::unsupported) continue;
    ASSERT_TRUE(is_ok(plan.status()));
    check_plan(machine, instance, *plan);
    ++takers[name];
    ++took;
  }
  EXPECT_TRUE(took > 0 || !only.empty()) << "no algorithm takes this problem";
}

int check_configurations(Machine& machine, const Case& c, const std::string& only) {
  Instance instance(machine, c, Data::small_integers);
  const Kernels& kernels = machine.kernels(c.x.type);
  int count = 0;
  for (const std::string& name : kernels.names(instance.problem())) {
    for (int index = 0; name.rfind(only, 0) == 0 && !::testing::Test::HasFailure(); ++index, ++count) {
      Options options = instance.options(detail::text(name, "#", index));
      options.filter_is_prepared = true;
      const Result<Plan> plan = make_plan(instance.problem(), kernels, options);
      if (!plan.ok()) break;
      const GuardedBytes packed(machine, plan->prepared_filter_bytes());
      const GuardedBytes workspace(machine, plan->workspace_bytes());
      Arguments args = instance.arguments();
      args.prepared_filter = *machine.prepare_filter(*plan, args.w, packed.data(), packed.size());
      args.w = nullptr;
      args.workspace = workspace.data();
      args.workspace_bytes = workspace.size();
      instance.reset_output();
      EXPECT_TRUE(is_ok(machine.run(*plan, args))) << options.algorithm << ", " << c;
      EXPECT_TRUE(instance.output_is_right()) << options.algorithm << ", " << c;
      static_cast<void>(packed.download());
    }
  }
  return count;
}

void check_case(Machine& machine, const Case& c, Takers& takers, const std::string& only) {
  SCOPED_TRACE(::testing::Message() << c);
  Instance exact(machine, c, Data::small_integers);
  check_instance(machine, exact, takers, only);
  Instance random(machine, c, Data::random);
  Takers counted_already;
  check_instance(machine, random, counted_already, only);
}

}  // namespace convoy::test

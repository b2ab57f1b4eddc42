#include "tests/support/gradient_harness.hpp"

#include <cmath>

#include "tests/support/volume.hpp"

namespace convoy::test {
namespace {

Array draw(Random& random, DataType type, const Index& extents, Data data) {
  Array array(extents);
  for (double& value : array.values) {
    value = data == Data::small_integers ? static_cast<double>(uniform(random, -3, 3))
                                         : round_to(type, std::uniform_real_distribution<double>(-1, 1)(random));
  }
  return array;
}

/// dw or dbias.
class Gradient {
 public:
  Gradient(Machine& machine, const GradientCase& c, const Storage& storage, Array sums, Data data)
      : buffer_(machine, Buffer::Kind::filter, storage, sums.extents), type_(storage.type), expected_(std::move(sums)) {
    Random random(c.forward.seed + 1);
    if (c.accumulates) old_ = draw(random, type_, expected_.extents, data);
    for_each_index(expected_.extents, [&](const Index& at) {
      expected_[at] = round_to(type_, c.alpha * expected_[at] + (old_ ? (*old_)[at] : 0));
    });
    // An FP32 sum's error grows with the root of its length, and so does the sum of random terms itself.
    const Index dy = c.forward.y_extents();
    const double root = std::sqrt(static_cast<double>(dy[0] * dy[2] * dy[3]));
    if (data == Data::random) arithmetic_ = epsilon_of(DataType::fp32) * (4 + root) * (1 + root * std::fabs(c.alpha));
  }

  [[nodiscard]] const Buffer& buffer() const { return buffer_; }

  void reset() {
    buffer_.poison();
    if (old_) buffer_.write(*old_);
  }

  [[nodiscard]] ::testing::AssertionResult is_right() const {
    const Array actual = buffer_.read_output();
    for (std::size_t i = 0; i < actual.values.size(); ++i) {
      const double want = expected_.values[i];
      const double allowed = arithmetic_ == 0 ? 0 : 4 * arithmetic_ + epsilon_of(type_) * std::fabs(want);
      const double got = actual.values[i];
      if (std::isfinite(want) ? std::fabs(got - want) <= allowed : got == want || (std::isnan(got) && std::isnan(want)))
        continue;
      return ::testing::AssertionFailure() << "element " << i << " is " << got << ", not " << want;
    }
    return ::testing::AssertionSuccess();
  }

 private:
  Buffer buffer_;
  DataType type_;
  Array expected_;
  std::optional<Array> old_;
  double arithmetic_ = 0;
};

void check_plan(Machine& machine, const Plan& plan, Arguments args, std::vector<Gradient>& gradients) {
  GuardedBytes workspace(machine, plan.workspace_bytes());
  args.workspace = workspace.data();
  args.workspace_bytes = workspace.size();
  for (Gradient& gradient : gradients) gradient.reset();
  ASSERT_TRUE(is_ok(machine.run(plan, args)));
  static_cast<void>(workspace.download());
  std::vector<Bytes> first_results;
  for (Gradient& gradient : gradients) {
    ASSERT_TRUE(gradient.is_right()) << (first_results.empty() ? "dw" : "dbias");
    first_results.push_back(gradient.buffer().raw());
    gradient.reset();
  }
  ASSERT_TRUE(is_ok(machine.captured([&] { return machine.run(plan, args); })));
  for (std::size_t i = 0; i < gradients.size(); ++i) {
    EXPECT_TRUE(gradients[i].buffer().raw() == first_results[i]) << "the second run gave other bits";
  }
}

/// `force` turns an algorithm's name and a count into what options.algorithm gets, until that is refused or empty.
template <class Force>
void check_with(Data data, Machine& machine, const GradientCase& c, Takers& takers, const std::string& only,
                Force force) {
  const Case& f = c.forward;
  Random random(f.seed);
  Buffer x(machine, Buffer::Kind::tensor, f.x, f.x_extents);
  Buffer dy(machine, Buffer::Kind::tensor, f.y, f.y_extents());
  // TF32 holds every FP16 value, so its products are exact too and need no wider tolerance.
  const DataType drawn = f.x.type == DataType::fp32 && allows(f.math, Math::tf32) ? DataType::fp16 : f.x.type;
  const Array x_values = x.write(c.x ? *c.x : draw(random, drawn, f.x_extents, data));
  const Array dy_values = dy.write(draw(random, drawn, f.y_extents(), data));

  std::vector<Gradient> gradients;
  gradients.emplace_back(machine, c, f.w, filter_gradient(x_values, dy_values, f), data);
  Problem problem = Problem::backward_filter(
      f.in_rank(x.tensor(), f.depth.frames), f.in_rank(dy.tensor(), f.y_shape().d()),
      f.in_rank(gradients[0].buffer().filter(), f.depth.taps), f.conv(), {c.alpha, c.accumulates, {}});
  Arguments args;
  args.x = x.data();
  args.dy = dy.data();
  args.dw = gradients[0].buffer().data();
  if (c.bias) {
    Array sums({f.w_extents[0], 1, 1, 1});
    for_each_index(dy_values.extents, [&](const Index& at) { sums[{at[1], 0, 0, 0}] += dy_values[at]; });
    Storage storage;
    storage.type = *c.bias;
    args.dbias = gradients.emplace_back(machine, c, storage, sums, data).buffer().data();
    problem.filter_gradient.bias = {*c.bias, f.w_extents[0]};
  }

  const Kernels& kernels = machine.kernels(f.x.type);
  for (const std::string& name : kernels.names(problem)) {
    Options options;
    options.math = f.math;
    for (int index = 0; name.rfind(only, 0) == 0 && !::testing::Test::HasFatalFailure(); ++index) {
      options.algorithm = force(name, index);
      if (options.algorithm.empty()) break;
      SCOPED_TRACE(options.algorithm);
      const Result<Plan> plan = make_plan(problem, kernels, options);
      if (plan.status().code() == StatusCode::unsupported) break;
      ASSERT_TRUE(is_ok(plan.status()));
      check_plan(machine, *plan, args, gradients);
      ++takers[name];
    }
  }
}

}  // namespace

GradientCase random_gradient_of(Case forward) {
  Random random(forward.seed);
  forward.y.type = forward.x.type;
  forward.y.quantization = {};
  forward.w.type = pick(random, {forward.x.type, DataType::fp32});
  forward.w.filter_layout = pick(random, {KCRS, KRSC, RSCK});
  GradientCase c{forward, {}, pick(random, {false, false, true}), pick(random, {1.0F, 1.0F, -0.5F})};
  if (pick(random, {false, true})) c.bias = pick(random, {forward.x.type, DataType::fp32});
  return c;
}

void check_gradient(Machine& machine, const GradientCase& c, Takers& takers, const std::string& only) {
  SCOPED_TRACE(::testing::Message() << "filter gradient of " << c.forward << "\n  dbias " << c.bias.has_value()
                                    << " accumulates " << c.accumulates << " alpha " << c.alpha);
  const auto own_choice = [](const std::string& name, int index) { return index == 0 ? name : ""; };
  Takers counted_below;
  check_with(Data::small_integers, machine, c, counted_below, only, own_choice);
  check_with(Data::random, machine, c, takers, only, own_choice);
}

Takers check_gradient_configurations(Machine& machine, const GradientCase& c, const std::string& only) {
  SCOPED_TRACE(::testing::Message() << "filter gradient of " << c.forward);
  Takers takers;
  check_with(Data::small_integers, machine, c, takers, only,
             [](const std::string& name, int index) { return detail::text(name, "#", index); });
  return takers;
}

}  // namespace convoy::test

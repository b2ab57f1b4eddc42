// ONNX's own cases, whose expected values come from outside this project.
#include <cmath>
#include <cstdlib>
#include <filesystem>

#include "tests/support/harness.hpp"
#include "tests/support/onnx_case.hpp"

namespace convoy::test {
namespace {

Array per_channel(const Array& values, std::int64_t channels) {
  Array result({1, channels, 1, 1}, values.values.at(0));
  if (values.values.size() > 1) result.values = values.values;
  return result;
}

Storage storage_of(const OnnxCase& onnx, const std::string& name) {
  Storage storage;
  storage.type = onnx.tensors.at(name).type;
  if (name == "w") return storage;  // Its scales and zero points may be per channel.
  storage.quantization = {static_cast<float>(onnx.scalar(name + "_scale", 1)),
                          static_cast<std::int32_t>(onnx.scalar(name + "_zero_point", 0))};
  return storage;
}

std::pair<Case, Given> translate(const OnnxCase& onnx) {
  Given given;
  Case c;
  c.x_extents = given.x.emplace(onnx.tensors.at("x").array).extents;
  c.w_extents = given.w.emplace(onnx.tensors.at("w").array).extents;
  c.x = storage_of(onnx, "x");
  c.w = storage_of(onnx, "w");
  c.y = storage_of(onnx, "y");
  c.transposed = onnx.attributes.at("op").at(0) == "ConvTranspose";
  c.movement.groups = onnx.number("group", 0);
  for (std::size_t axis = 0; axis < 2; ++axis) {
    c.movement.stride[axis] = onnx.number("strides", axis);
    c.movement.dilation[axis] = onnx.number("dilations", axis);
    c.movement.pad_before[axis] = onnx.number("pads", axis);
    c.movement.pad_after[axis] = onnx.number("pads", axis + 2);
    if (c.transposed) c.movement.output_padding[axis] = onnx.number("output_padding", axis);
  }
  const auto take = [&](const std::string& name, std::optional<Array>& into) {
    if (onnx.tensors.count(name) > 0) into = per_channel(onnx.tensors.at(name).array, c.y_extents()[1]);
    return into.has_value();
  };
  if (take("b", given.bias)) c.epilogue.bias = DataType::fp32;
  if (take("w_scale", given.scale)) c.epilogue.scale = DataType::fp32;
  c.channel_zero_points = take("w_zero_point", given.filter_zero_points);
  return {c, given};
}

void check_auto_pad(const OnnxCase& onnx, const Problem& problem) {
  const std::string& rule = onnx.attributes.at("auto_pad").at(0);
  if (rule.rfind("SAME", 0) != 0) return;
  const Conv2d same = Conv2d(problem.conv).padding(rule == "SAME_UPPER" ? Padding::same_upper : Padding::same_lower);
  const bool transposed = problem.pass == Pass::backward_data;
  if (transposed) {
    EXPECT_EQ(same.transposed_output_shape(problem.x.shape, problem.w.shape), problem.y.shape);
  }
  for (std::size_t i = 0; i < 2; ++i) {
    const ConvAxis axis = same.axis(static_cast<int>(i), (transposed ? problem.y : problem.x).shape, problem.w.shape);
    EXPECT_EQ(axis.pad_before, onnx.number("pads", i));
    EXPECT_EQ(axis.pad_after, onnx.number("pads", i + 2));
  }
}

class Onnx : public OnEachMachine {};
CONVOY_ON_EACH_MACHINE(Onnx);

TEST_P(Onnx, EveryCase) {
  const char* folder = std::getenv("CONVOY_CONFORMANCE_DIR");
  if (folder == nullptr || !std::filesystem::is_directory(std::filesystem::path(folder) / "onnx")) {
    GTEST_SKIP() << "set CONVOY_CONFORMANCE_DIR to a folder that holds onnx/";
  }
  int cases = 0;
  for (const auto& entry : std::filesystem::directory_iterator(std::filesystem::path(folder) / "onnx")) {
    if (entry.path().extension() != ".txt") continue;
    SCOPED_TRACE(entry.path().filename());
    const Result<OnnxCase> onnx = read_onnx_case(entry.path());
    ASSERT_TRUE(is_ok(onnx.status()));
    const auto [c, given] = translate(*onnx);
    Instance instance(machine(), c, Data::random, given);
    check_auto_pad(*onnx, instance.problem());
    Takers takers;
    check_instance(machine(), instance, takers);

    instance.reset_output();
    ASSERT_TRUE(is_ok(machine().run_once(instance.problem(), instance.arguments(), {})));
    const Array& want = onnx->tensors.at("y").array;
    const Array got = instance.output().read_output();
    ASSERT_EQ(got.extents, want.extents);
    for (std::size_t i = 0; i < want.values.size(); ++i) {
      ASSERT_NEAR(got.values[i], want.values[i], is_integer(c.y.type) ? 0 : 1e-6 * (1 + std::fabs(want.values[i])));
    }
    ++cases;
  }
  std::cout << cases << " ONNX cases\n";
  EXPECT_GT(cases, 0);
}

}  // namespace
}  // namespace convoy::test

// The networks of the examples, against the reference run layer by layer in double precision.
#include <algorithm>
#include <cmath>

#include "bench/common/shape_table.hpp"
#include "examples/networks/engine.hpp"
#include "examples/networks/yolov3_model.hpp"
#include "tests/support/machine.hpp"

namespace convoy::test {
namespace {

using networks::Layer;
using networks::Model;
using networks::Operation;
using networks::View;

/// Shares nothing with the engine but the model.
class Interpreter {
 public:
  Interpreter(const Model& model, const std::vector<float>& input) : model_(model) {
    for (const Shape2d& shape : model.tensors) tensors_.emplace_back(shape.elements());
    tensors_[model.input.tensor].assign(input.begin(), input.end());
    for (const Layer& layer : model.layers) {
      each_element(layer.y, [&](auto... index) { at(layer.y, index...) = output(layer, index...); });
    }
  }

  std::vector<float> outputs() {
    std::vector<float> all;
    for (const View& view : model_.outputs) {
      each_element(view, [&](auto... index) { all.push_back(static_cast<float>(at(view, index...))); });
    }
    return all;
  }

 private:
  using Int = std::int64_t;

  template <class Visit>
  static void each_element(const View& view, Visit visit) {
    const Shape2d& s = view.shape;
    for (Int i = 0; i < s.elements(); ++i) {
      visit(i / s.c() / s.w() / s.h(), i % s.c(), i / s.c() / s.w() % s.h(), i / s.c() % s.w());
    }
  }

  double& at(const View& view, Int n, Int c, Int h, Int w) {
    const Shape2d& whole = model_.tensors[view.tensor];
    return tensors_[view.tensor][((n * whole.h() + h) * whole.w() + w) * whole.c() + view.first_channel + c];
  }

  double output(const Layer& layer, Int n, Int k, Int p, Int q) {
    if (layer.operation == Operation::upsample) return at(layer.x, n, k, p / 2, q / 2);
    const Int channels = layer.filter_shape.c();
    const Int taps = layer.filter_shape.r();
    const Int stride = layer.x.shape.h() / layer.y.shape.h();
    double sum = layer.bias[k];
    for (Int tap = 0; tap < taps * taps; ++tap) {
      const Int h = p * stride + tap / taps - taps / 2;
      const Int w = q * stride + tap % taps - taps / 2;
      if (h < 0 || w < 0 || h >= layer.x.shape.h() || w >= layer.x.shape.w()) continue;
      const double* const x = &at(layer.x, n, 0, h, w);
      const float* const weights = &layer.filter[k * channels * taps * taps + tap];
      for (Int c = 0; c < channels; ++c) sum += x[c] * weights[c * taps * taps];
    }
    if (layer.y.shape.c() != 255) sum = std::max(sum, 0.1 * sum);
    return sum + (layer.residual_after ? at(*layer.residual_after, n, k, p, q) : 0);
  }

  const Model& model_;
  std::vector<std::vector<double>> tensors_;
};

TEST(Yolov3Model, HasDarknetsLayersAndOperations) {
  const Model model = networks::yolov3(1, 416);
  const auto table = dev::read_shape_table(CONVOY_SOURCE_DIR "/bench/shapes/yolov3_416.csv");
  ASSERT_EQ(table->size(), 23U);
  for (const dev::Layer& row : *table) {
    const auto is_like_row = [&](const Layer& layer) { return layer.x.shape == row.x && layer.filter_shape == row.w; };
    EXPECT_EQ(std::count_if(model.layers.begin(), model.layers.end(), is_like_row), row.count) << row.name;
  }
  std::int64_t operations = 0;
  int shortcuts = 0;
  for (const Layer& layer : model.layers) {
    operations += 2 * layer.filter_shape.elements() * layer.y.shape.h() * layer.y.shape.w();
    shortcuts += layer.residual_after ? 1 : 0;
  }
  EXPECT_EQ(model.layers.size(), 75U + 2U);
  EXPECT_EQ(operations, 65'864'075'264);
  EXPECT_EQ(shortcuts, 23);
}

using Yolov3 = OnEachMachine;

TEST_P(Yolov3, MatchesThePlainSumsInEachPrecision) {
  const Model model = networks::yolov3(2, 32);
  const std::vector<float> input = networks::seeded_input(model);
  const std::vector<float> expected = Interpreter(model, input).outputs();
  const auto processor = networks::make_processor(GetParam());
  std::vector<networks::Range> ranges;
  for (const auto& [type, tolerance] :
       {std::pair{DataType::fp32, 1e-5}, {DataType::fp16, 5e-3}, {DataType::int8, 0.1}}) {
    networks::Engine engine(model, *processor, type, {}, ranges);
    engine.set_input(input);
    processor->record([&] { engine.run(); })();
    EXPECT_LE(networks::relative_error(engine.read_outputs(), expected), tolerance) << to_string(type);
    if (type == DataType::fp32) engine.widen(ranges);
  }
}

CONVOY_ON_EACH_MACHINE(Yolov3);

}  // namespace
}  // namespace convoy::test

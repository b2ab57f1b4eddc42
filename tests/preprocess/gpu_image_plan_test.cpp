// The first layer that reads images, against crop-mirror-normalize followed by the convolution.
#include <cmath>

#include <cuda_runtime_api.h>

#include "bench/common/kernels.hpp"
#include "convoy/convoy.hpp"
#include "tests/support/case.hpp"
#include "tests/support/scene.hpp"

namespace convoy::test {
namespace {

Storage stored_as(DataType type, Layout layout, Quantization quantization = {}) {
  Storage storage;
  storage.type = type;
  storage.layout = layout;
  if (is_integer(type)) storage.quantization = quantization;
  return storage;
}

/// A layer with a bias, a residual and an activation, and all of its buffers.
class Stem {
 public:
  Stem(const Storage& input, const Storage& output, const Shape2d& x, const Shape2d& w, const Conv2d& conv)
      : x_(gpu(), Buffer::Kind::tensor, input, extents_of(x)),
        w_(gpu(), Buffer::Kind::filter, stored_as(detail::operand_type(input.type), NCHW), extents_of(w)),
        bias_(gpu(), Buffer::Kind::tensor, {}, {1, w.k(), 1, 1}),
        residual_(gpu(), Buffer::Kind::tensor, {}, extents_of(conv.output_shape(x, w))),
        y_(gpu(), Buffer::Kind::tensor, output, extents_of(conv.output_shape(x, w))) {
    Random random(3);
    for (Buffer* buffer : {&w_, &bias_, &residual_}) {
      Array values(extents_of(buffer->tensor().shape));
      for (double& value : values.values) value = static_cast<double>(uniform(random, -3, 3));
      buffer->write(values);
    }
    const Epilogue epilogue = Epilogue{}.alpha(0.125F).bias({nullptr, DataType::fp32, w.k()}).leaky_relu(0.25F);
    problem = Problem::forward(x_.tensor(), w_.filter(), y_.tensor(), conv, epilogue.desc());
    problem.epilogue.residual_before = residual_.tensor();
  }

  [[nodiscard]] Arguments arguments() const {
    Arguments args;
    args.w = w_.data();
    args.bias = bias_.data();
    args.residual_before = residual_.data();
    args.y = y_.data();
    args.workspace = workspace_.data();
    args.workspace_bytes = workspace_.size();
    return args;
  }

  /// Leaves y as poison.
  Array take_output() {
    Array values = y_.read_output();
    y_.poison();
    return values;
  }

  Array by_two_calls(const ImageBatch& images, const Normalize& how, const Options& options) {
    Arguments args = arguments();
    args.x = x_.data();
    EXPECT_TRUE(is_ok(preprocess(gpu(), images, x_.tensor(), x_.data(), how)));
    EXPECT_TRUE(is_ok(gpu().run_once(problem, args, options)));
    return take_output();
  }

  Array fused(const ImagePlan& plan, const ImageBatch& images) {
    EXPECT_TRUE(is_ok(gpu().captured([&] { return plan.run(images, arguments(), gpu().stream()); })));
    return take_output();
  }

  Problem problem;

 private:
  Buffer x_, w_, bias_, residual_, y_;
  GuardedBytes workspace_{gpu(), 1 << 18};
};

Options forcing(const std::string& algorithm) {
  Options options;
  options.algorithm = algorithm;
  return options;
}

using FusedFirstLayer = OnGpu;

// The same kernel sums the same bits in the same order, so the results are equal.
TEST_F(FusedFirstLayer, EqualsTwoCalls) {
  Random random(7);
  const auto draw = [&](int least, int most) { return static_cast<int>(uniform(random, least, most)); };
  int compared = 0;
  const int cases = scaled_count(150);
  for (int i = 0; i < cases; ++i) {
    SCOPED_TRACE(i);
    const auto order =
        pick<std::vector<int>>(random, {{0, 1, 2}, {2, 1, 0}, {2, 1, 0}, {0}, {0, 0, 0}, {3, 0, 2, 1}, {1, 0}});
    const auto taken = static_cast<int>(order.size());
    const int channels = std::min(taken + draw(0, 3) / 3, 4);
    const int taps = pick(random, {1, 3, 5, 7});
    const Shape2d x{draw(1, 3), channels, draw(taps, 45), draw(taps, 90)};
    const int margin = pick(random, {0, 10});
    Scene scene(gpu(), *std::max_element(order.begin(), order.end()) + draw(1, 2));
    for (int n = 0; n < x.n(); ++n) {
      const Window window{draw(-margin, 4 + margin), draw(-margin, 7 + margin), static_cast<int>(x.h()),
                          static_cast<int>(x.w())};
      scene.add(window.height + 4, window.width + 7, window, draw(0, 1) == 1, draw(0, 5), draw(0, 3));
    }
    std::vector<float> mean(order.size());
    for (float& value : mean) value = static_cast<float>(draw(100, 130));
    std::vector<float> fill(static_cast<std::size_t>(channels));
    for (float& value : fill) value = static_cast<float>(draw(-4, 4)) / 2;
    const Normalize how = Normalize{}.order(order).mean(mean).stddev({58}).fill(fill).out_of_bounds(OutOfBounds::pad);

    const DataType type = pick(random, {DataType::fp16, DataType::bf16, DataType::int8, DataType::uint8});
    const Quantization steps{0.02F, type == DataType::uint8 ? draw(100, 140) : pick(random, {0, -9})};
    Stem stem(stored_as(type, NHWC, steps),
              stored_as(pick(random, {type, DataType::fp32}), kLayouts[random() % 4], {0.1F, 3}), x,
              {pick(random, {8, 32, 40}), channels, taps, taps},
              Conv2d{}.stride(draw(1, 3)).padding(draw(0, taps / 2 + 1)));
    for (const std::string& name : dev::all_image_kernels().kernels.names(stem.problem)) {
      const Result<ImagePlan> plan = make_image_plan(stem.problem, how, dev::all_image_kernels(), forcing(name));
      if (!plan.ok()) continue;
      const Array expected = stem.by_two_calls(scene.on_host(), how, forcing(name));
      EXPECT_TRUE(stem.fused(*plan, i % 2 == 0 ? scene.on_host() : scene.on_device()).values == expected.values)
          << name;
      ++compared;
    }
  }
  EXPECT_GE(compared, cases);
}

TEST_F(FusedFirstLayer, ResizesAndReadsNv12AsTwoCallsDo) {
  for (int i = 0; i < 40; ++i) {
    SCOPED_TRACE(i);
    const bool is_nv12 = i % 2 == 0;
    const auto filter = static_cast<Interpolation>(is_nv12 ? i / 2 % 5 : 1 + i / 2 % 4);
    const int width = 64 + i % 3;
    Scene scene(gpu(), is_nv12 ? 1 : 3 + i / 2 % 2);
    Scene chroma(gpu(), 2);
    for (const Extents size : {Extents{91, 160}, Extents{150, 70}, Extents{48, 67}}) {
      Image& image = scene.add(static_cast<int>(size.height), static_cast<int>(size.width), {}, i % 7 == 0);
      if (is_nv12) image.chroma = chroma.add((image.height + 1) / 2, (image.width + 1) / 2).data;
      if (filter == Interpolation::none) image.window = {-2, 1, 48, width};
      if (filter != Interpolation::none)
        image.target = (i % 3 == 0 ? center_crop(size, {48, width}, 60) : letterbox(size, {48, width}))->target;
    }
    Normalize how = imagenet().order({2, 1, 0}).resize(filter).border({114}).out_of_bounds(OutOfBounds::pad);
    if (is_nv12) how = how.from_nv12(YuvMatrix::bt709);
    const Storage storage = stored_as(i % 5 == 0 ? DataType::int8 : DataType::fp16, NHWC, {0.02F, 0});
    Stem stem(storage, storage, {3, 3 + i / 20, 48, width}, {32, 3 + i / 20, 3, 3}, Conv2d{}.stride(2).padding(1));
    const Result<ImagePlan> plan = make_image_plan(stem.problem, how, dev::all_image_kernels());
    ASSERT_TRUE(is_ok(plan.status()));
    ImageBatch batch = i % 4 < 2 ? scene.on_host() : scene.on_device();
    if (is_nv12) batch.channels = 3;
    const Array expected = stem.by_two_calls(batch, how, forcing(plan->algorithm()));
    EXPECT_TRUE(stem.fused(*plan, batch).values == expected.values);
  }
}

TEST_F(FusedFirstLayer, TakesNewFramesAndWindowsOnEachReplay) {
  Scene scene(gpu());
  scene.add(40, 60, {0, 0, 32, 48});
  Scene next(gpu());
  const Image later = next.add(50, 70, {9, 11, 32, 48}, true, 5);
  const Normalize how = imagenet().out_of_bounds(OutOfBounds::pad);
  const Storage storage = stored_as(DataType::fp16, NHWC);
  Stem stem(storage, storage, {1, 3, 32, 48}, {32, 3, 3, 3}, Conv2d{}.stride(2).padding(1));
  const Result<ImagePlan> plan = make_image_plan(stem.problem, how, dev::all_image_kernels());
  ASSERT_TRUE(is_ok(plan.status()));
  const ImageBatch batch = scene.on_device();

  cudaGraph_t graph = nullptr;
  cudaGraphExec_t replay = nullptr;
  ASSERT_EQ(cudaStreamBeginCapture(gpu().stream(), cudaStreamCaptureModeGlobal), cudaSuccess);
  EXPECT_TRUE(is_ok(plan->run(batch, stem.arguments(), gpu().stream())));
  ASSERT_EQ(cudaStreamEndCapture(gpu().stream(), &graph), cudaSuccess);
  ASSERT_EQ(cudaGraphInstantiate(&replay, graph, 0), cudaSuccess);
  for (const Image& frame : {Image(scene.images()[0]), later}) {
    scene.images()[0] = frame;
    scene.on_device();
    EXPECT_EQ(cudaGraphLaunch(replay, gpu().stream()), cudaSuccess);
    const Array actual = stem.take_output();
    EXPECT_TRUE(actual.values == stem.by_two_calls(scene.on_host(), how, forcing(plan->algorithm())).values);
  }
  cudaGraphExecDestroy(replay);
  cudaGraphDestroy(graph);
}

TEST_F(FusedFirstLayer, NeverReadsOutsideAnImage) {
  Scene scene(gpu());
  scene.add_nonsense();
  scene.add(20, 20, {3, 3, 9, 9}, true);
  const Storage storage = stored_as(DataType::fp16, NHWC);
  Stem stem(storage, storage, {scene.on_host().count, 3, 24, 24}, {8, 3, 3, 3}, Conv2d{}.padding(1));
  for (const OutOfBounds policy : {OutOfBounds::pad, OutOfBounds::trim}) {
    for (const Normalize& how : {imagenet().fill({1}).out_of_bounds(policy),
                                 imagenet().border({9}).out_of_bounds(policy).resize(Interpolation::pillow_bilinear)}) {
      const Result<ImagePlan> plan = make_image_plan(stem.problem, how, dev::all_image_kernels());
      ASSERT_TRUE(is_ok(plan.status()));
      const Array expected = stem.by_two_calls(scene.on_device(), how, forcing(plan->algorithm()));
      EXPECT_TRUE(stem.fused(*plan, scene.on_device()).values == expected.values);
    }
  }
}

TEST_F(FusedFirstLayer, RefusesWhatItCannotDo) {
  const Storage storage = stored_as(DataType::fp16, NHWC);
  const Stem wide(storage, storage, {1, 5, 8, 8}, {8, 5, 3, 3}, {});
  EXPECT_TRUE(is_refusal(make_image_plan(wide.problem, {}, dev::all_image_kernels()).status(),
                         {"5 channels", "crop_mirror_normalize()"}, StatusCode::unsupported));

  const Stem stem(storage, storage, {1, 3, 8, 8}, {8, 3, 3, 3}, {});
  Options no_workspace;
  no_workspace.filter_is_prepared = true;
  no_workspace.workspace_limit = 0;
  const Normalize resizing = Normalize{}.resize(Interpolation::nearest);
  EXPECT_TRUE(is_refusal(make_image_plan(stem.problem, resizing, dev::all_image_kernels(), no_workspace).status(),
                         {"workspace limit", "crop_mirror_normalize()"}, StatusCode::unsupported));
  Scene scene(gpu());
  scene.add(8, 8);
  const auto run = [&](const Normalize& how, const ImageBatch& images) {
    const Result<ImagePlan> plan = make_image_plan(stem.problem, how, dev::all_image_kernels());
    return plan.ok() ? plan->run(images, stem.arguments(), gpu().stream()) : plan.status();
  };
  EXPECT_TRUE(is_refusal(run(Normalize{}.stddev({1, 1, 0}), scene.on_host()), {"stddev of channel 2"}));
  EXPECT_TRUE(is_refusal(run({}, ImageBatch::on_host(scene.images().data(), 1, 3, PixelType::fp16)), {"reads uint8"},
                         StatusCode::unsupported));
  scene.images()[0].window = {1, 0, 8, 8};
  EXPECT_TRUE(is_refusal(run({}, scene.on_host()), {"image 0", "out of bounds"}));
  EXPECT_TRUE(is_refusal(ImagePlan{}.run(scene.on_host(), {}), {"the plan is empty"}));
}

}  // namespace
}  // namespace convoy::test

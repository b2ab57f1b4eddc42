// Resizing and NV12 on both machines. test_resize.py holds the same filters against OpenCV and Pillow.
#include <algorithm>
#include <cmath>

#include "convoy/core/placement.hpp"
#include "tests/support/case.hpp"
#include "tests/support/scene.hpp"

namespace convoy::test {
namespace {

using Weights = std::vector<std::pair<int, double>>;

/// The image's pixels along one axis, and their weights, for the i-th output of a target. None if it is border.
Weights weights_of(Interpolation filter, int size, int first, int extent, int target, int i) {
  const auto nearest = static_cast<int>(first + (2LL * i + 1) * extent / (2LL * target));
  if (i < 0 || i >= target || nearest < 0 || nearest >= size) return {};
  if (filter == Interpolation::nearest || filter == Interpolation::none) return {{nearest, 1}};
  const double scale = static_cast<double>(extent) / target;
  const double width = filter == Interpolation::opencv_bilinear ? 1 : std::max(scale, 1.0);
  Weights weights;
  double total = 0;
  for (int j = std::max(first, 0); j < std::min(first + extent, size); ++j) {
    const double t = std::abs(j - first + 0.5 - (i + 0.5) * scale) / width;
    const double cubic = t < 1 ? (1.5 * t - 2.5) * t * t + 1 : ((2.5 - 0.5 * t) * t - 4) * t + 2;
    if (t >= (filter == Interpolation::pillow_bicubic ? 2 : 1)) continue;
    total += weights.emplace_back(j, filter == Interpolation::pillow_bicubic ? cubic : 1 - t).second;
  }
  for (auto& weight : weights) weight.second /= total;
  return weights;
}

/// Random frames and all that a call says about them. One seed gives the same on either machine.
struct Frames {
  Random random;
  bool is_nv12 = draw(0, 3) == 0;
  int channels = is_nv12 ? 3 : pick(random, {1, 2, 3, 3, 3, 3, 4, 4, 5, 34});
  PixelType type = is_nv12 || draw(0, 5) > 0 ? PixelType::uint8 : static_cast<PixelType>(draw(1, 3));
  int height = pick(random, {draw(1, 9), draw(1, 40), channels < 5 ? draw(100, 150) : 3});
  int width = pick(random, {draw(1, 9), draw(1, 70), 36, 64});
  Scene scene, chroma;
  Normalize how;

  Frames(Machine& machine, int seed) : random(seed), scene(machine, is_nv12 ? 1 : channels, type), chroma(machine, 2) {
    const auto filter = static_cast<Interpolation>(draw(is_nv12 ? 0 : 1, 4));
    const int margin = pick(random, {0, 0, 6});
    for (int n = draw(1, 3); n > 0; --n) add(filter != Interpolation::none, margin);
    std::vector<int> order(static_cast<std::size_t>(pick(random, {channels, channels, draw(1, 4)})));
    for (int& channel : order) channel = draw(0, channels - 1);
    how = how.order(order).resize(filter).border({114}).out_of_bounds(OutOfBounds::pad);
    if (is_nv12) how = how.from_nv12(YuvMatrix::bt601);
  }

  int draw(int least, int most) { return static_cast<int>(uniform(random, least, most)); }

  void add(bool resizes, int margin) {
    Window target{0, 0, height, width};
    if (resizes && draw(0, 1) == 0)
      target = {draw(-3, height - 1), draw(-3, width - 1), draw(4, height + 4), draw(4, width + 4)};
    const auto scaled = [&](int extent, int most) {
      return !resizes
                 ? extent
                 : std::min(pick(random, {draw(1, extent), extent * draw(1, 3), draw(1, 5 * extent), draw(1, most)}),
                            most);
    };
    const int rows = scaled(target.height, 400);
    const int columns = scaled(target.width, 60000 / rows / channels + 1);
    const int top = draw(0, 3);
    const int left = pick(random, {0, draw(0, 5)});
    Image& image = scene.add(top + rows, left + columns,
                             {top + draw(-margin, margin), left + draw(-margin, margin), rows, columns},
                             draw(0, 1) == 1, pick(random, {0, draw(1, 9)}), pick(random, {0, draw(1, 3)}));
    if (resizes) image.target = target;
    if (!is_nv12) return;
    const Image& pairs = chroma.add((image.height + 1) / 2, (image.width + 1) / 2, {}, false, draw(1, 9), draw(0, 3));
    image.chroma = pairs.data;
    image.chroma_pitch = pairs.row_pitch;
  }

  ImageBatch batch(bool on_device = false) {
    ImageBatch images = on_device ? scene.on_device() : scene.on_host();
    images.channels = channels;
    return images;
  }

  [[nodiscard]] std::int64_t taken() const { return static_cast<std::int64_t>(how.desc().order.size()); }

  [[nodiscard]] double sample(std::size_t n, int row, int column, int channel) const {
    if (!is_nv12) return scene.sample(n, row, column, channel);
    const double y = 1.164 * std::max(scene.sample(n, row, column, 0) - 16, 0.0);
    const double u = chroma.sample(n, row / 2, column / 2, 0) - 128;
    const double v = chroma.sample(n, row / 2, column / 2, 1) - 128;
    return std::clamp(std::array{y + 1.596 * v, y - 0.813 * v - 0.391 * u, y + 2.018 * u}[channel], 0.0, 255.0);
  }

  /// In double precision, and with no rounding on the way.
  [[nodiscard]] double exact(const Index& at) const {
    const auto n = static_cast<std::size_t>(at[0]);
    const Image& image = scene.on_host().images[n];
    const Window& from = image.window;
    const Window to = image.target.height > 0 ? image.target : Window{0, 0, height, width};
    const int x = static_cast<int>(at[3]) - to.left;
    const Interpolation filter = how.desc().interpolation;
    const Weights down =
        weights_of(filter, image.height, from.top, from.height, to.height, static_cast<int>(at[2]) - to.top);
    const Weights across =
        weights_of(filter, image.width, from.left, from.width, to.width, image.mirror ? to.width - 1 - x : x);
    if (down.empty() || across.empty()) return 114;
    const auto limit = [&](double value) { return type == PixelType::uint8 ? std::clamp(value, 0.0, 255.0) : value; };
    double sum = 0;
    for (const auto& [row, row_weight] : down) {
      double line = 0;
      for (const auto& [column, weight] : across) line += weight * sample(n, row, column, how.desc().order[at[1]]);
      sum += row_weight * limit(line);
    }
    return limit(sum);
  }

  /// Bytes are rounded after each of two filters, and NV12 before those. Bicubic weights magnify an error 1.25 times.
  [[nodiscard]] double tolerance() const {
    if (type != PixelType::uint8) return (type == PixelType::uint16 ? 65535 : 255) * 2e-5;
    const double gain = how.desc().interpolation == Interpolation::pillow_bicubic ? 1.25 : 1;
    return 0.55 + gain * (0.55 + gain * (is_nv12 ? 0.9 : 0));
  }
};

class Resize : public OnEachMachine {
 protected:
  static Array output_of(Machine& where, const ImageBatch& batch, const Normalize& how, const Index& extents,
                         const Storage& storage = {}) {
    const Buffer y(where, Buffer::Kind::tensor, storage, extents);
    EXPECT_TRUE(is_ok(preprocess(where, batch, y.tensor(), y.data(), how)));
    return y.read_output();
  }
};

CONVOY_ON_EACH_MACHINE(Resize);

TEST_P(Resize, MatchesTheDefinitionOnRandomBatches) {
  for (int seed = 0; seed < scaled_count(80); ++seed) {
    Frames frames(machine(), seed);
    const ImageBatch batch = frames.batch();
    const Array y = output_of(machine(), batch, frames.how, {batch.count, frames.taken(), frames.height, frames.width});
    double worst = 0;
    for_each_index(y.extents, [&](const Index& at) {
      worst = std::isnan(y[at]) ? INFINITY : std::max(worst, std::abs(y[at] - frames.exact(at)));
    });
    EXPECT_LE(worst, frames.tolerance()) << "seed " << seed;
  }
}

TEST_P(Resize, GivesThePlainCallsBitsForTheResizedImageInEveryFormat) {
  for (int seed = 1000; seed < 1000 + scaled_count(on_gpu() ? 600 : 60); ++seed) {
    Frames frames(machine(), seed);
    Frames on_cpu(cpu(), seed);
    const std::int64_t count = frames.batch().count;
    const std::int64_t taken = frames.taken();
    const auto range = static_cast<YuvRange>(seed % 2);
    for (Frames* each : {&frames, &on_cpu}) {
      if (each->is_nv12) each->how = each->how.from_nv12(static_cast<YuvMatrix>(seed / 2 % 2), range);
    }
    const TensorDesc packed(DataType::fp32, NHWC, {count, taken, frames.height, frames.width});
    std::vector<float> resized(packed.span());
    ASSERT_TRUE(is_ok(preprocess(cpu(), on_cpu.batch(), packed, resized.data(), on_cpu.how)));
    std::vector<Image> images(static_cast<std::size_t>(count));
    for (std::int64_t n = 0; n < count; ++n)
      images[n] = {&resized[n * packed.strides.n()], frames.height, frames.width};

    Storage storage;
    storage.type =
        pick(frames.random, {DataType::fp32, DataType::fp16, DataType::bf16, DataType::int8, DataType::uint8});
    storage.layout = pick(frames.random, {NCHW, NCHW, NCHW, NHWC, NHWC, NCHW_VECT_C4, NCHW_VECT_C32});
    if (is_integer(storage.type)) storage.quantization = {0.02F, storage.type == DataType::uint8 ? 121 : 0};
    if (seed % 5 == 0) storage.offset = frames.draw(1, 16);
    if (seed % 7 == 0) storage.gaps[seed % 4] = frames.draw(1, 5);
    const Index extents{count, taken + pick(frames.random, {0, 0, 0, 1, 5}), frames.height, frames.width};
    const auto scaled = [](const Normalize& how) { return how.mean({120}).stddev({57}).shift(0.25F); };
    const ImageBatch plain = ImageBatch::on_host(images.data(), count, static_cast<int>(taken), PixelType::fp32);
    EXPECT_TRUE(
        output_of(machine(), frames.batch(on_gpu() && seed % 3 == 0), scaled(frames.how), extents, storage).values ==
        output_of(cpu(), plain, scaled({}), extents, storage).values)
        << "seed " << seed;
  }
}

TEST_P(Resize, PacksOutputsThatEndWhereTheirTargetsDo) {
  for (int seed = 0; seed < scaled_count(30); ++seed) {
    Frames frames(machine(), seed);
    const Layout layout = seed % 2 == 0 ? NCHW : NHWC;
    Bytes expected;
    for (const Image& image : frames.scene.images()) {
      const Window& to = image.target.height > 0 ? image.target : image.window;
      const bool is_placed = &to == &image.target;
      const TensorDesc y(
          DataType::fp16, layout,
          {1, frames.taken(), to.height + (is_placed ? to.top : 0), to.width + (is_placed ? to.left : 0)});
      const GuardedBytes alone(machine(), y.span_bytes());
      ASSERT_TRUE(is_ok(preprocess(machine(), ImageBatch::on_host(&image, 1, frames.channels, frames.type), y,
                                   alone.data(), frames.how)));
      const Bytes bytes = alone.download();
      expected.insert(expected.end(), bytes.begin(), bytes.end());
    }
    const GuardedBytes all(machine(), expected.size());
    const RaggedDesc y(DataType::fp16, layout, frames.taken(),
                       static_cast<std::int64_t>(expected.size()) / 2 / frames.taken());
    ASSERT_TRUE(is_ok(preprocess(machine(), frames.batch(on_gpu() && seed % 3 == 0), y, all.data(), frames.how)));
    EXPECT_TRUE(all.download() == expected) << "seed " << seed;
  }
}

// So many outputs get the tallest tiles, and take several launches if their descriptors are on the host.
TEST_P(Resize, GivesTheCpusBitsForALargeBatch) {
  const std::int64_t count = on_gpu() ? 300 : 3;
  for (const auto filter : {Interpolation::opencv_bilinear, Interpolation::pillow_bicubic}) {
    const auto run = [&](Machine& where, std::int64_t images) {
      Scene scene(where);
      for (const int height : {100, 517, 1280}) scene.add(height, 90);
      while (scene.on_host().count < images) scene.images().push_back(Image(scene.images().end()[-3]));
      Storage bytes;
      bytes.type = DataType::uint8;
      return output_of(where, scene.on_host(), Normalize{}.resize(filter), {images, 3, 256, 128}, bytes).values;
    };
    const auto expected = run(cpu(), 3);
    const auto actual = run(machine(), count);
    for (auto at = actual.begin(); at != actual.end(); at += static_cast<std::ptrdiff_t>(expected.size())) {
      ASSERT_TRUE(std::equal(expected.begin(), expected.end(), at));
    }
  }
}

TEST_P(Resize, NormalisesTheBorderButNotTheFill) {
  Scene scene(machine());
  scene.add(9, 16).target = letterbox({9, 16}, {32, 32})->target;
  const Normalize how = Normalize{}.resize(Interpolation::nearest).mean({14}).stddev({50, 25, 100});
  const Array bordered = output_of(machine(), scene.on_host(), how.border({114}), {1, 4, 32, 32});
  EXPECT_FLOAT_EQ((bordered[{0, 0, 6, 0}]), 2);
  EXPECT_FLOAT_EQ((bordered[{0, 1, 25, 31}]), 4);
  EXPECT_EQ((bordered[{0, 3, 0, 0}]), 0);
  EXPECT_NEAR((bordered[{0, 2, 7, 2}]), (scene.sample(0, 0, 1, 2) - 14) / 100, 1e-6);
  EXPECT_EQ((output_of(machine(), scene.on_host(), how.border({1}).fill({114}), {1, 3, 32, 32})[{0, 0, 0, 0}]), 114);
}

TEST_P(Resize, RefusesMistakesAndNamesTheImage) {
  Scene scene(machine());
  for (int n = 0; n < 2; ++n) scene.add(10, 12);
  const Buffer y(machine(), Buffer::Kind::tensor, {}, {2, 3, 8, 8});
  const Image good = scene.images()[1];
  const Normalize resizing = Normalize{}.resize(Interpolation::pillow_bilinear).out_of_bounds(OutOfBounds::pad);
  const auto with = [&](const Normalize& how, auto change) {
    change(scene.images()[1] = good);
    return preprocess(machine(), scene.on_host(), y.tensor(), y.data(), how);
  };
  EXPECT_TRUE(is_refusal(with({}, [](Image&) {}), {"image 0 gives 10x12", "resize()"}));
  for (const Window& target : {Window{0, 0, -1, 4}, Window{8, 0, 0, 0}, Window{0, 8, 4, 4}, Window{-4, 0, 4, 4},
                               Window{0, 0, 4, (1 << 24) + 1}, Window{INT32_MIN, INT32_MIN, 0, 0}}) {
    EXPECT_TRUE(is_refusal(with(resizing, [&](Image& i) { i.target = target; }), {"image 1", to_string(target)}));
  }
  EXPECT_TRUE(is_refusal(with(resizing, [](Image& i) { i.window.top = 10; }), {"image 1 gives 0x12"}));
  EXPECT_TRUE(is_refusal(with(resizing, [](Image& i) { i.window.width = INT32_MAX; }), {"image 1", "2^24"}));
  EXPECT_TRUE(is_refusal(with(resizing.out_of_bounds(OutOfBounds::trim), [](Image& i) { i.window = {0, -4, 4, 4}; }),
                         {"image 1 gives 4x0"}));
  EXPECT_TRUE(is_refusal(with(resizing, [](Image& i) { i.chroma = i.data; }), {"image 1", "from_nv12()"}));
  EXPECT_TRUE(is_refusal(with(resizing.border({1, 2}), [](Image&) {}), {"border has 2 values"}));

  const Normalize nv12 = resizing.from_nv12(YuvMatrix::bt709);
  scene.images()[0].chroma = good.data;
  EXPECT_TRUE(is_refusal(with(nv12, [](Image&) {}), {"the chroma of image 1 is a null pointer"}));
  EXPECT_TRUE(is_refusal(with(nv12, [&](Image& i) { i.chroma = y.data(); }), {"overlaps the chroma of image 1"}));
  EXPECT_TRUE(is_refusal(with(nv12, [](Image& i) { i.chroma = i.data, i.chroma_pitch = 6; }),
                         {"the chroma of image 1", "pitch of 6"}));
  EXPECT_TRUE(is_refusal(preprocess(machine(), ImageBatch::on_host(&good, 1, 1), y.tensor(), y.data(), nv12),
                         {"1 channels", "NV12"}));
  scene.images()[0].target.height = 4;
  EXPECT_TRUE(is_refusal(with({}, [](Image&) {}), {"image 0", "no filter"}));
  const Bytes bytes = y.raw();
  EXPECT_TRUE(bytes == Bytes(bytes.size(), GuardedBytes::kPoison));
}

class ResizeOnDevice : public Resize {};

INSTANTIATE_TEST_SUITE_P(, ResizeOnDevice, ::testing::Values("gpu"), [](const auto& where) { return where.param; });

TEST_P(ResizeOnDevice, GivesTheBorderForDescriptorsThatMakeNoSense) {
  Scene scene(machine());
  scene.add_nonsense();
  for (const Window& target : {Window{0, 0, -1, 4}, Window{40, 0, 0, 0}, Window{0, 0, INT32_MAX, INT32_MAX},
                               Window{INT32_MIN, INT32_MIN, 9, 9}, Window{INT32_MAX, INT32_MAX, 9, 9}}) {
    scene.add(9, 9).target = target;
  }
  for (Image& image : scene.images()) image.chroma = image.data;
  const auto expect_border = [&](const Normalize& how) {
    const Array y = output_of(machine(), scene.on_device(), how.out_of_bounds(OutOfBounds::pad).border({7}),
                              {scene.on_host().count, 3, 40, 40});
    EXPECT_TRUE(y.values == Array(y.extents, 7).values);
  };
  for (int filter = 1; filter <= 4; ++filter) expect_border(Normalize{}.resize(static_cast<Interpolation>(filter)));
  scene.images().back() = {scene.images().back().data, 9, 9};
  expect_border(Normalize{}.resize(Interpolation::pillow_bicubic).from_nv12(YuvMatrix::bt709));
}

TEST(Placement, LetterboxesAsUltralyticsDoes) {
  const Placement hd = *letterbox({1080, 1920}, {640, 640});
  EXPECT_EQ(to_string(hd.target), "360x640 at row 140, column 0");
  EXPECT_FLOAT_EQ(hd.image_y(500), 1080);
  EXPECT_FLOAT_EQ(hd.image_x(320), 960);
  EXPECT_EQ(to_string(letterbox({5, 20}, {7, 10})->target), "2x10 at row 2, column 0");
  EXPECT_EQ(to_string(letterbox({100, 50}, {640, 640}, 1)->target), "100x50 at row 270, column 295");
  EXPECT_EQ(letterbox({1, 5000}, {64, 64})->target.height, 1);
  EXPECT_TRUE(is_refusal(letterbox({0, 5}, {64, 64}).status(), {"the image is 0x5"}));
  EXPECT_TRUE(is_refusal(letterbox({5, 5}, {64, 64}, 0).status(), {"largest_scale is 0"}));
}

TEST(Placement, CropsTheCentreAsTorchvisionDoes) {
  EXPECT_EQ(to_string(center_crop({375, 500}, {224, 224}, 256)->target), "256x341 at row -16, column -58");
  EXPECT_EQ(to_string(center_crop({300, 300}, {224, 224}, 235)->target), "235x235 at row -6, column -6");
  EXPECT_EQ(to_string(center_crop({9, 9}, {8, 8}, 5)->target), "5x5 at row 1, column 1");
  EXPECT_TRUE(is_refusal(center_crop({9, 9}, {8, 8}, 0).status(), {"shorter_side", "0x0"}));
}

}  // namespace
}  // namespace convoy::test

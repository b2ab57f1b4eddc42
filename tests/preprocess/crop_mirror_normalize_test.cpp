// Crop-mirror-normalize against its definition, on both machines.
#include <algorithm>
#include <cmath>

#include "convoy/api/cpu_preprocess.hpp"
#include "tests/support/case.hpp"
#include "tests/support/scene.hpp"

namespace convoy::test {
namespace {

Storage stored_as(DataType type, Layout layout = NCHW) {
  Storage storage;
  storage.type = type;
  storage.layout = layout;
  if (is_integer(type)) storage.quantization = {0.02F, type == DataType::uint8 ? 121 : 0};
  return storage;
}

class CropMirrorNormalize : public OnEachMachine {
 protected:
  static Array output_of(const ImageBatch& batch, const Normalize& how, const Storage& storage, const Index& extents) {
    const Buffer y(machine(), Buffer::Kind::tensor, storage, extents);
    EXPECT_TRUE(is_ok(preprocess(machine(), batch, y.tensor(), y.data(), how)));
    return y.read_output();
  }

  /// On the GPU, descriptors in device memory must give the same.
  static Array check(Scene& scene, const Normalize& how, const Storage& storage = {}, std::int64_t channels = 3) {
    const Array expected = scene.expected(how, channels);
    Array actual = output_of(scene.on_host(), how, storage, expected.extents);
    EXPECT_TRUE(is_rounded(actual, expected, storage)) << to_string(storage.type) << " " << to_string(storage.layout);
    if (on_gpu()) {
      const bool trims = how.desc().out_of_bounds == OutOfBounds::trim;
      const Normalize lenient = trims ? how : how.out_of_bounds(OutOfBounds::pad);
      EXPECT_TRUE(output_of(scene.on_device(), lenient, storage, expected.extents).values == actual.values);
    }
    return actual;
  }

  /// Checks the images that fit into the room of all, less `missing` pixels. The rest must stay poison.
  static void check_ragged(const Scene& scene, const ImageBatch& batch, const Normalize& how, const Storage& storage,
                           std::int64_t channels, std::int64_t missing = 0) {
    std::vector<Array> expected;
    std::int64_t pixels = -missing;
    for (std::int64_t n = 0; n < batch.count; ++n) {
      const Index& extents = expected.emplace_back(scene.expected(static_cast<std::size_t>(n), how, channels)).extents;
      pixels += extents[2] * extents[3];
    }
    RaggedDesc y(storage.type, storage.layout, channels, pixels);
    y.storage.quantization = storage.quantization;
    const GuardedBytes memory(machine(), y.storage.span_bytes());
    ASSERT_TRUE(is_ok(preprocess(machine(), batch, y, memory.data(), how)));
    const Bytes bytes = memory.download();
    std::size_t start = 0;
    for (const Array& image : expected) {
      const TensorDesc desc(storage.type, storage.layout, {1, channels, image.extents[2], image.extents[3]});
      if (start + desc.span_bytes() > bytes.size()) break;
      Array actual(image.extents);
      for_each_index(image.extents, [&](const Index& at) {
        const std::int64_t element = at[1] / desc.lanes * desc.strides.c() + at[1] % desc.lanes +
                                     at[2] * desc.strides.h() + at[3] * desc.strides.w();
        actual[at] = decode(storage.type, &bytes[start] + element * size_of(storage.type));
      });
      ASSERT_TRUE(is_rounded(actual, image, storage)) << "image " << &image - expected.data();
      start += desc.span_bytes();
    }
    EXPECT_TRUE(std::all_of(bytes.data() + start, bytes.data() + bytes.size(),
                            [](unsigned char byte) { return byte == GuardedBytes::kPoison; }));
  }

  int draw(int least, int most) { return static_cast<int>(uniform(random_, least, most)); }

  Storage draw_storage() {
    const DataType type =
        pick(random_, {DataType::fp32, DataType::fp16, DataType::bf16, DataType::int8, DataType::uint8});
    return stored_as(type, pick(random_, {NCHW, NCHW, NHWC, NHWC, NCHW_VECT_C4, NCHW_VECT_C4, NCHW_VECT_C32}));
  }

  /// Takes `taken` channels of `available`, into an output that has `channels`.
  Normalize draw_normalize(int available, int taken, int channels) {
    std::vector<int> order;
    std::vector<float> mean, stddev, fill;
    for (int c = 0; c < taken; ++c) {
      order.push_back(draw(0, available - 1));
      mean.push_back(static_cast<float>(draw(900, 1300)) / 10);
      stddev.push_back(static_cast<float>(draw(500, 700)) / 10);
    }
    fill.resize(static_cast<std::size_t>(pick(random_, {1, taken, channels})));
    for (float& value : fill) value = static_cast<float>(draw(-20, 20)) / 8;
    const Normalize how = Normalize{}.mean(mean).stddev(stddev).fill(fill).scale(0.75F).shift(0.25F);
    return taken == available && draw(0, 1) == 0 ? how : how.order(order);
  }

  Random random_{11};
};

CONVOY_ON_EACH_MACHINE(CropMirrorNormalize);

TEST_P(CropMirrorNormalize, MatchesTheDefinitionOnRandomBatches) {
  for (int i = 0; i < scaled_count(on_gpu() ? 500 : 120); ++i) {
    SCOPED_TRACE(i);
    const int available = pick(random_, {1, 2, 3, 3, 3, 4, 4, 5, 40});
    const int taken = draw(0, 2) == 0 ? draw(1, available) : available;
    const int channels = taken + pick(random_, {0, 0, 0, 1, 5});
    const int width = pick(random_, {1, 3, draw(1, 70), 64, available < 5 ? draw(200, 700) : 9});
    const int height = draw(1, width < 100 ? 50 : 8);
    const int margin = pick(random_, {0, 0, 12});
    Scene scene(machine(), available, i % 3 > 0 ? PixelType::uint8 : static_cast<PixelType>(draw(1, 3)));
    for (int n = draw(1, 3); n > 0; --n) {
      const int down = draw(0, 9);
      const int across = pick(random_, {0, draw(0, 20)});
      const Window window{draw(-margin, down + margin), draw(-margin, across + margin), height, width};
      scene.add(height + down, width + across, window, draw(0, 1) == 1, pick(random_, {0, draw(1, 20)}),
                draw(0, 1) * draw(0, 16));
    }
    Storage storage = draw_storage();
    if (draw(0, 3) == 0) storage.offset = draw(1, 16);
    if (draw(0, 3) == 0) storage.gaps[random_() % 4] = draw(1, 5);
    const OutOfBounds policy = margin > 0 ? OutOfBounds::pad : OutOfBounds::error;
    check(scene, draw_normalize(available, taken, channels).out_of_bounds(policy), storage, channels);
  }
}

TEST_P(CropMirrorNormalize, PacksWindowsOfDifferentSizes) {
  for (int i = 0; i < scaled_count(on_gpu() ? 120 : 30); ++i) {
    SCOPED_TRACE(i);
    const int available = pick(random_, {1, 3, 3, 4, 35});
    const int channels = available + draw(0, 1);
    Scene scene(machine(), available, pick(random_, {PixelType::uint8, PixelType::uint8, PixelType::fp16}));
    for (int n = draw(1, 6); n > 0; --n) {
      scene.add(draw(0, 30), draw(0, 50), {draw(-5, 15), draw(-5, 15), draw(0, 30), draw(0, 50)}, draw(0, 1) == 1,
                draw(0, 3));
    }
    const Normalize how = draw_normalize(available, available, channels)
                              .out_of_bounds(pick(random_, {OutOfBounds::pad, OutOfBounds::trim}));
    check_ragged(scene, on_gpu() && i % 2 == 0 ? scene.on_device() : scene.on_host(), how, draw_storage(), channels);
  }
}

TEST_P(CropMirrorNormalize, TakesOneHugeImageAmongManyTinyOnes) {
  Scene scene(machine());
  for (int n = 0; n < 300; ++n) scene.add(n == 140 ? 130 : n % 5, n == 140 ? 5001 : 1 + n % 7, {}, n % 3 == 2);
  const Normalize how = imagenet().out_of_bounds(OutOfBounds::trim);
  check_ragged(scene, scene.on_host(), how, stored_as(DataType::fp16), 3);
  if (on_gpu()) check_ragged(scene, scene.on_device(), how, stored_as(DataType::fp32, NHWC), 3);
}

TEST_P(CropMirrorNormalize, TakesMoreImagesThanOneLaunchHolds) {
  Scene scene(machine());
  for (int n = 0; n < 530; ++n) scene.add(4, 6, {n % 2, n % 3, 3, 4}, n % 5 == 0);
  check(scene, imagenet());
}

TEST_P(CropMirrorNormalize, GivesTheSameBitsAsTheCpu) {
  Scene scene(machine());
  Scene on_cpu(cpu());
  for (Scene* each : {&scene, &on_cpu}) each->add(520, 1100, {3, 5, 511, 1091}, true);
  for (const Storage& storage :
       {stored_as(DataType::fp32), stored_as(DataType::fp16, NHWC), stored_as(DataType::int8, NCHW_VECT_C4)}) {
    const Buffer y(cpu(), Buffer::Kind::tensor, storage, {1, 3, 511, 1091});
    ASSERT_TRUE(is_ok(preprocess(cpu(), on_cpu.on_host(), y.tensor(), y.data(), imagenet())));
    EXPECT_TRUE(check(scene, imagenet(), storage).values == y.read_output().values);
  }
}

TEST_P(CropMirrorNormalize, PositionOneTakesTheRightHandSide) {
  Scene scene(machine());
  scene.add(100, 300, *window_of({100, 100, 1, 1}, 100, 300));
  const Array y = check(scene, {});
  EXPECT_EQ((y[{0, 0, 0, 0}]), scene.sample(0, 0, 200, 0));
  EXPECT_EQ((y[{0, 2, 99, 99}]), scene.sample(0, 99, 299, 2));
}

TEST_P(CropMirrorNormalize, CentresAWindowThatIsLargerThanItsImage) {
  Scene scene(machine());
  scene.add(300, 300, *window_of({400, 400}, 300, 300));
  const Array y = check(scene, Normalize{}.out_of_bounds(OutOfBounds::pad).fill({-1}));
  EXPECT_EQ((y[{0, 0, 49, 50}]), -1);
  EXPECT_EQ((y[{0, 0, 50, 50}]), scene.sample(0, 0, 0, 0));
  EXPECT_EQ((y[{0, 0, 349, 349}]), scene.sample(0, 299, 299, 0));
  EXPECT_EQ((y[{0, 0, 349, 350}]), -1);
}

TEST_P(CropMirrorNormalize, StoresTheFillUnnormalised) {
  Scene scene(machine());
  scene.add(168, 224, *window_of({224, 224}, 168, 224));
  for (const DataType type : {DataType::fp32, DataType::fp16}) {
    const Array y = check(scene, imagenet().out_of_bounds(OutOfBounds::pad).fill({114, 115, 116}), stored_as(type));
    EXPECT_EQ((y[{0, 0, 27, 0}]), 114);
    EXPECT_EQ((y[{0, 2, 196, 223}]), 116);
    EXPECT_LT((y[{0, 0, 28, 0}]), 3);
  }
}

TEST_P(CropMirrorNormalize, TakesOneChannelAtAnOddPointerWithAnOddPitch) {
  Scene scene(machine(), 1);
  scene.add(40, 100, {1, 2, 37, 96}, true, 1, 1);
  check(scene, Normalize{}.mean({128}).stddev({64}), stored_as(DataType::fp16), 1);
}

TEST_P(CropMirrorNormalize, MakesRgbOfBgrx) {
  Scene scene(machine(), 4);
  scene.add(8, 40);
  const Array y = check(scene, Normalize{}.order({2, 1, 0}), stored_as(DataType::fp16, NHWC), 4);
  EXPECT_EQ((y[{0, 0, 3, 5}]), scene.sample(0, 3, 5, 2));
  EXPECT_EQ((y[{0, 3, 3, 5}]), 0);
}

TEST_P(CropMirrorNormalize, FillsForAnEmptyImageInABatch) {
  Scene scene(machine());
  for (const int size : {9, 0, 12}) scene.add(size, size, {0, 0, 8, 8});
  const Array y = check(scene, imagenet().out_of_bounds(OutOfBounds::pad).fill({7}));
  EXPECT_EQ((y[{1, 1, 4, 4}]), 7);
}

TEST_P(CropMirrorNormalize, ReadsAWindowThatEndsAtTheLastByte) {
  for (int width = 21; width < 37; ++width) {
    Scene scene(machine());
    for (const bool mirror : {false, true}) scene.add(40, width, {2, width - 20, 38, 20}, mirror, 0, width % 4);
    check(scene, imagenet());
  }
}

TEST_P(CropMirrorNormalize, TakesNarrowCropsAndLongRows) {
  for (const Window& window : {Window{0, 1, 3000, 2}, Window{0, 1, 2, 9001}}) {
    Scene scene(machine());
    scene.add(window.height, window.width + 3, window, true);
    check(scene, imagenet(), stored_as(DataType::fp16));
  }
}

TEST_P(CropMirrorNormalize, AcceptsAnEmptyBatch) {
  const TensorDesc y(DataType::fp32, NCHW, {0, 3, 4, 4});
  EXPECT_TRUE(is_ok(preprocess(machine(), ImageBatch::on_host(nullptr, 0, 3), y, nullptr, {})));
}

TEST_P(CropMirrorNormalize, RefusesMistakesAndNamesThem) {
  Scene scene(machine());
  for (int n = 0; n < 3; ++n) scene.add(10, 12, {1, 1, 8, 8});
  const Buffer y(machine(), Buffer::Kind::tensor, {}, {3, 3, 8, 8});
  const auto with = [&](const Normalize& how) {
    return preprocess(machine(), scene.on_host(), y.tensor(), y.data(), how);
  };
  EXPECT_TRUE(is_refusal(with(Normalize{}.stddev({1, 0, 1})), {"stddev of channel 1 is 0"}));
  EXPECT_TRUE(is_refusal(with(Normalize{}.mean({1, 2, std::nanf("")})), {"channel 2", "mean nan"}));
  EXPECT_TRUE(is_refusal(with(Normalize{}.mean({1, 2})), {"mean has 2 values"}));
  EXPECT_TRUE(is_refusal(with(Normalize{}.fill({})), {"fill has 0 values"}));
  EXPECT_TRUE(is_refusal(with(Normalize{}.order({0, 3})), {"order takes channel 3"}));
  EXPECT_TRUE(is_refusal(with(Normalize{}.order({0, 1, 2, 0})), {"y has 3 channels"}));

  const Image good = scene.images()[2];
  const auto changed = [&](auto change) {
    scene.images()[2] = good;
    change(scene.images()[2]);
    return with({});
  };
  EXPECT_TRUE(is_refusal(changed([](Image& i) { i.window.left = 5; }), {"image 2", "column 5", "out of bounds"}));
  EXPECT_TRUE(is_refusal(changed([](Image& i) { i.window.top = -1; }), {"image 2", "out of bounds"}));
  EXPECT_TRUE(is_refusal(changed([](Image& i) { i.window.width = 7; }), {"image 2 gives 8x7", "Ragged"}));
  EXPECT_TRUE(is_refusal(changed([](Image& i) { i.height = -1; }), {"image 2", "negative"}));
  EXPECT_TRUE(is_refusal(changed([](Image& i) { i.row_pitch = 12; }), {"image 2", "pitch of 12", "in bytes"}));
  EXPECT_TRUE(is_refusal(changed([](Image& i) { i.data = nullptr; }), {"image 2 is a null pointer"}));
  EXPECT_TRUE(is_refusal(changed([&](Image& i) { i.data = y.data(); }), {"overlaps image 2"}));
  scene.images()[2] = good;

  EXPECT_TRUE(is_refusal(preprocess(machine(), scene.on_host(), RaggedDesc(DataType::fp32, NCHW, 3, 191), y.data(), {}),
                         {"room for 191", "192"}));
  EXPECT_TRUE(is_refusal(preprocess(machine(), scene.on_device(), y.tensor(), y.data(), {}),
                         {on_gpu() ? "cannot be checked" : "on_host()"}));
  scene.images().pop_back();
  EXPECT_TRUE(is_refusal(with({}), {"has 2 images"}));
  const Bytes bytes = y.raw();
  EXPECT_TRUE(bytes == Bytes(bytes.size(), GuardedBytes::kPoison));
}

class DescriptorsOnDevice : public CropMirrorNormalize {};

INSTANTIATE_TEST_SUITE_P(, DescriptorsOnDevice, ::testing::Values("gpu"),
                         [](const auto& where) { return where.param; });

TEST_P(DescriptorsOnDevice, NeverReadOutsideTheirImage) {
  Scene scene(machine());
  scene.add_nonsense();
  const ImageBatch batch = scene.on_device();
  for (const std::int64_t size : {8, 32}) {
    const Normalize how = Normalize{}.out_of_bounds(OutOfBounds::pad).fill({-1});
    const Array y = output_of(batch, how, {}, {batch.count, 3, size, size});
    EXPECT_TRUE(y.values == Array(y.extents, -1).values);
  }
}

TEST_P(DescriptorsOnDevice, FillWhatASmallWindowLeaves) {
  Scene scene(machine());
  scene.add(9, 9, {6, 5, 8, 8}, true);
  for (const std::int64_t size : {8, 32}) {
    const Normalize how = Normalize{}.out_of_bounds(OutOfBounds::trim).fill({-1});
    const Array y = output_of(scene.on_device(), how, {}, {1, 3, size, size});
    EXPECT_EQ((y[{0, 1, 0, 0}]), scene.sample(0, 6, 8, 1));
    EXPECT_EQ((y[{0, 1, 2, 3}]), scene.sample(0, 8, 5, 1));
    EXPECT_EQ(std::count(y.values.begin(), y.values.end(), -1), 3 * (size * size - 12));
  }
}

TEST_P(DescriptorsOnDevice, NeverWriteBeyondARaggedOutput) {
  Scene scene(machine());
  for (int n = 0; n < 4; ++n) scene.add(20, 30);
  check_ragged(scene, scene.on_device(), imagenet().out_of_bounds(OutOfBounds::trim), {}, 3, 601);
}

TEST(RelativeCrop, RoundsAsDaliDoes) {
  EXPECT_EQ(window_of({10, 10}, 11, 9)->top, 1);
  EXPECT_EQ(window_of({10, 10}, 11, 9)->left, -1);
  EXPECT_EQ(window_of({10, 10, 0.5F, 0.5F, AnchorRounding::truncate}, 13, 7)->top, 1);
  EXPECT_EQ(window_of({10, 10, 0.5F, 0.5F, AnchorRounding::truncate}, 13, 7)->left, -1);
  EXPECT_EQ(to_string(*window_of({0, 4, 1, 0}, 30, 40)), "30x4 at row 0, column 0");
  EXPECT_TRUE(is_refusal(window_of({4, 4, 0, 1.5F}, 8, 8).status(), {"x 1.5", "between 0 and 1"}));
}

TEST(TypedPreprocessing, TakesTensorsAndRaggedOutputs) {
  const std::array<std::uint8_t, 4> pixels{10, 20, 30, 40};
  const Image image{pixels.data(), 1, 2, 0, {}, true};
  const ImageBatch batch = ImageBatch::on_host(&image, 1, 2);
  std::array<float, 4> dense{};
  std::array<std::int8_t, 4> ragged{};
  CpuContext cpu;
  ASSERT_TRUE(is_ok(
      crop_mirror_normalize(batch, Tensor<float, NCHW>(dense.data(), {1, 2, 1, 2}), Normalize{}.mean({10}), cpu)));
  EXPECT_EQ(dense, (std::array<float, 4>{20, 0, 30, 10}));
  ASSERT_TRUE(
      is_ok(crop_mirror_normalize(batch, Ragged<std::int8_t, NHWC>(ragged.data(), 2, 2).quantized(2, 1), {}, cpu)));
  EXPECT_EQ(ragged, (std::array<std::int8_t, 4>{16, 21, 6, 11}));
}

}  // namespace
}  // namespace convoy::test

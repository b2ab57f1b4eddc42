// Conversions between layouts and types.
#include <cmath>
#include <cstring>
#include <limits>
#include <numeric>

#include "convoy/api/cpu_conversions.hpp"
#include "convoy/convoy.hpp"
#include "tests/support/buffer.hpp"
#include "tests/support/case.hpp"

namespace convoy::test {
namespace {

constexpr std::array kTypes{DataType::fp32, DataType::fp16,  DataType::bf16,
                            DataType::int8, DataType::uint8, DataType::int32};

class Conversion : public OnEachMachine {
 protected:
  template <class Desc>
  static Status run(const Desc& from, const void* source, const Desc& to, void* destination) {
#if defined(CONVOY_DEV_HAS_CUDA)
    if (on_gpu()) {
      return gpu().captured([&] { return convoy::convert(from, source, to, destination, gpu().stream()); });
    }
#endif
    CpuContext cpu;
    return convert(from, source, to, destination, cpu);
  }

  /// Scales are powers of two, so that the expected values are exact, ties included.
  void check(Buffer::Kind kind, const Storage& from, const Storage& to, const Index& extents, std::int64_t added = 0) {
    const Index padded{extents[0], extents[1] + added, extents[2], extents[3]};
    Buffer source(machine(), kind, from, extents);
    Buffer destination(machine(), kind, to, padded);
    Array values(extents);
    for (double& value : values.values)
      value = round_to(from.type, static_cast<double>(uniform(random_, -2400, 2400)) / 16);
    values = source.write(values);
    ASSERT_TRUE(is_ok(kind == Buffer::Kind::tensor
                          ? run(source.tensor(), source.data(), destination.tensor(), destination.data())
                          : run(source.filter(), source.data(), destination.filter(), destination.data())));

    Array expected(padded, to.quantization.zero_point);
    for_each_index(extents, [&](const Index& at) {
      const double steps =
          (values[at] - from.quantization.zero_point) * from.quantization.scale / to.quantization.scale;
      expected[at] =
          round_to(to.type, is_integer(to.type) ? std::nearbyint(steps) + to.quantization.zero_point : steps);
    });
    EXPECT_TRUE(destination.read_output().values == expected.values) << detail::text(
        from.type, " ", from.layout, " ", source.tensor().shape, source.tensor().strides, " + ", from.offset, " to ",
        to.type, " ", to.layout, " ", destination.tensor().shape, destination.tensor().strides, " + ", to.offset);
  }

  Storage draw_storage(DataType type) {
    Storage storage;
    storage.type = type;
    storage.layout = kLayouts[random_() % kLayouts.size()];
    if (random_() % 3 == 0) storage.offset = uniform(random_, 1, 16);
    if (random_() % 3 == 0) storage.gaps[random_() % 4] = pick(random_, {1, 3, 16});
    if (is_integer(type)) {
      storage.quantization = {pick(random_, {0.25F, 1.0F, 2.0F}), static_cast<std::int32_t>(uniform(random_, 0, 9))};
    }
    return storage;
  }

  Index draw_extents() {
    const std::int64_t channels = pick(random_, {1, 2, 3, 4, 5, 8, 20, 32, 33, 64, 130, 272});
    const std::int64_t most = channels > 32 ? 20 : 60;
    return {uniform(random_, 1, 3), channels, pick<std::int64_t>(random_, {1, 7, 16, uniform(random_, 1, most)}),
            pick<std::int64_t>(random_, {1, 7, 16, uniform(random_, 1, most)})};
  }

  Random random_{5};
};

CONVOY_ON_EACH_MACHINE(Conversion);

TEST_P(Conversion, KeepsTheValuesBetweenAnyLayoutsStridesAndAlignments) {
  for (int i = 0; i < scaled_count(on_gpu() ? 600 : 100); ++i) {
    Storage from = draw_storage(kTypes[random_() % kTypes.size()]);
    Storage to = draw_storage(from.type);
    to.quantization = from.quantization;
    if (i % 10 == 0) from.broadcast_axis = pick(random_, {0, 2, 3});
    check(Buffer::Kind::tensor, from, to, draw_extents(), pick(random_, {0, 0, 1, 5, 70}));
  }
}

TEST_P(Conversion, ChangesBetweenEveryPairOfTypes) {
  for (const DataType from : kTypes) {
    for (const DataType to : kTypes) {
      for (int i = 0; i < scaled_count(on_gpu() ? 10 : 2); ++i) {
        check(Buffer::Kind::tensor, draw_storage(from), draw_storage(to), draw_extents(), i % 3);
      }
    }
  }
}

TEST_P(Conversion, PadsSmallPlanesOfManyChannels) {
  for (const DataType type : {DataType::fp32, DataType::fp16, DataType::int8}) {
    for (const Layout layout : kLayouts) {
      Storage from;
      from.type = type;
      from.layout = layout;
      Storage to = from;
      to.layout = NHWC;
      check(Buffer::Kind::tensor, from, to, {2, 507, 13, 13}, 5);
    }
  }
}

TEST_P(Conversion, GathersPlanesIntoWholeChunksOfChannels) {
  for (int i = 0; i < scaled_count(on_gpu() ? 120 : 12); ++i) {
    Storage from;
    from.type = pick(random_, {DataType::fp32, DataType::fp16, DataType::int8, DataType::int8});
    from.layout = pick(random_, {NCHW, NCHW_VECT_C4, NCHW_VECT_C32});
    Storage to = from;
    to.layout = NHWC;
    if (i % 3 == 0) from.gaps[random_() % 4] = to.gaps[random_() % 4] = 16;
    Index extents = draw_extents();
    extents[1] = 16 * uniform(random_, 1, 19);
    check(Buffer::Kind::tensor, from, to, extents);
  }
}

TEST_P(Conversion, ChangesTheTypeOfPlanesOnTheWayToWholeVectors) {
  for (int i = 0; i < scaled_count(on_gpu() ? 240 : 12); ++i) {
    Storage from = draw_storage(kTypes[random_() % kTypes.size()]);
    from.layout = pick(random_, {NCHW, NCHW, NCHW_VECT_C4});
    Storage to = draw_storage(kTypes[random_() % kTypes.size()]);
    to.layout = pick(random_, {NHWC, NHWC, NCHW_VECT_C32});
    to.offset = 0;
    if (i % 8 == 0) from.broadcast_axis = 0;
    const std::int64_t channels = 32 * uniform(random_, 1, 6);
    check(Buffer::Kind::tensor, from, to,
          {uniform(random_, 1, 3), channels, pick<std::int64_t>(random_, {8, 9, 16}), uniform(random_, 8, 40)});
  }
}

TEST_P(Conversion, ReordersFilters) {
  constexpr std::array kOrders{KCRS, KRSC, RSCK, KCRS_VECT_C4, KCRS_VECT_C32};
  for (const FilterLayout from_order : kOrders) {
    for (const FilterLayout to_order : kOrders) {
      Storage from;
      from.type = pick(random_, {DataType::fp32, DataType::int8});
      from.filter_layout = from_order;
      Storage to;
      to.type = from.type == DataType::fp32 ? DataType::fp16 : from.type;
      to.filter_layout = to_order;
      check(Buffer::Kind::filter, from, to, {10, 38, 3, 2});
    }
  }
}

TEST_P(Conversion, KeepsEveryBitPatternOfOneType) {
  std::vector<std::uint16_t> patterns(1 << 16);
  std::iota(patterns.begin(), patterns.end(), 0);
  Bytes content(2 * patterns.size());
  std::memcpy(content.data(), patterns.data(), content.size());
  GuardedBytes first(machine(), content.size());
  const GuardedBytes second(machine(), content.size());
  first.upload(content);
  const TensorDesc planar(DataType::fp16, NCHW, {1, 64, 32, 32});
  const TensorDesc interleaved(DataType::fp16, NHWC, planar.shape);
  ASSERT_TRUE(is_ok(run(planar, first.data(), interleaved, second.data())));
  first.poison();
  ASSERT_TRUE(is_ok(run(interleaved, second.data(), planar, first.data())));
  EXPECT_TRUE(first.download() == content);
}

TEST_P(Conversion, QuantisesNanToTheZeroPointAndSaturates) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  Array values({1, 4, 1, 1});
  values.values = {std::nan(""), kInfinity, -kInfinity, 0};
  Buffer source(machine(), Buffer::Kind::tensor, {}, values.extents);
  source.write(values);
  for (const float scale : {0.1F, 1e-35F}) {
    Storage to;
    to.type = DataType::uint8;
    to.quantization = {scale, 7};
    const Buffer destination(machine(), Buffer::Kind::tensor, to, values.extents);
    ASSERT_TRUE(is_ok(run(source.tensor(), source.data(), destination.tensor(), destination.data())));
    EXPECT_EQ(destination.read_output().values, (std::vector<double>{7, 255, 0, 7}));
  }
}

TEST_P(Conversion, RefusesMistakesAndLeavesTheOutput) {
  const TensorDesc from(DataType::fp32, NCHW, {1, 4, 2, 3});
  const TensorDesc to(DataType::fp32, NHWC, from.shape);
  const GuardedBytes source(machine(), from.span_bytes());
  GuardedBytes destination(machine(), to.span_bytes());
  const Bytes before(destination.size(), 1);
  destination.upload(before);
  const auto into = [&](const TensorDesc& desc) { return run(from, source.data(), desc, destination.data()); };
  EXPECT_TRUE(is_refusal(into({DataType::fp32, NHWC, {1, 2, 3, 4}}), {"to has extents {1, 2, 3, 4}", "{1, 4, 2, 3}"}));
  EXPECT_TRUE(is_refusal(into({DataType::fp32, NHWC, {1, 3, 2, 3}}), {"to has extents"}));
  EXPECT_TRUE(is_refusal(into({DataType::fp32, NHWC, from.shape, Strides2d{0, 1, 0, 4}}), {"overlaps itself"}));
  EXPECT_TRUE(is_refusal(run(from, nullptr, to, destination.data()), {"from is a null pointer"}));
  EXPECT_TRUE(is_refusal(run(from, destination.data(), to, destination.data()), {"overlaps from"}));
  EXPECT_TRUE(is_refusal(run(FilterDesc(DataType::fp32, KCRS, from.shape), source.data(),
                             FilterDesc(DataType::int8, KRSC, from.shape), destination.data()),
                         {"a filter has no scale"}, StatusCode::unsupported));
  EXPECT_TRUE(destination.download() == before);
}

TEST_P(Conversion, AcceptsAnEmptyBatch) {
  const TensorDesc empty(DataType::fp16, NCHW, {0, 3, 4, 4});
  EXPECT_TRUE(is_ok(run(empty, nullptr, empty, nullptr)));
}

TEST(TypedConversion, TakesTensorsAndFilters) {
  const std::array<float, 4> planar{1, 2, 3, 4};
  std::array<std::int8_t, 4> quantised{};
  std::array<float, 4> filter{};
  const Shape2d shape{1, 2, 1, 2};
  CpuContext cpu;
  ASSERT_TRUE(is_ok(convert(Tensor<const float, NCHW>(planar.data(), shape),
                            Tensor<std::int8_t, NHWC>(quantised.data(), shape).quantized(0.5F, 1), cpu)));
  EXPECT_EQ(quantised, (std::array<std::int8_t, 4>{3, 7, 5, 9}));
  ASSERT_TRUE(
      is_ok(convert(Filter<const float, KCRS>(planar.data(), shape), Filter<float, KRSC>(filter.data(), shape), cpu)));
  EXPECT_EQ(filter, (std::array<float, 4>{1, 3, 2, 4}));
}

}  // namespace
}  // namespace convoy::test

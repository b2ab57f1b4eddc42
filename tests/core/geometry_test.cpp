#include <gtest/gtest.h>

#include "bench/common/shape_table.hpp"
#include "convoy/core/conv.hpp"
#include "convoy/core/counts.hpp"
#include "convoy/core/views.hpp"

namespace convoy {
namespace {

TEST(Geometry, OutputShapeFollowsStrideDilationAndEachPadding) {
  EXPECT_EQ(Conv2d{}.stride(2).padding(2).output_shape({1, 3, 1208, 1920}, {32, 3, 5, 5}), (Shape2d{1, 32, 604, 960}));
  const auto conv = Conv2d{}.stride(1, 3).dilation(2, 1).padding_before(1, 0).padding_after(4, 2);
  EXPECT_EQ(conv.output_shape({2, 1, 10, 10}, {5, 1, 3, 3}), (Shape2d{2, 5, 11, 4}));
}

TEST(Geometry, SamePaddingPutsTheOddPixelWhereItsNameSays) {
  const Shape2d x{1, 1, 6, 7};
  const Shape2d w{1, 1, 3, 4};
  const auto upper = Conv2d{}.padding(Padding::same_upper).stride(2);
  const auto lower = upper.padding(Padding::same_lower);
  EXPECT_EQ(upper.output_shape(x, w), (Shape2d{1, 1, 3, 4}));
  EXPECT_EQ(lower.output_shape(x, w), (Shape2d{1, 1, 3, 4}));
  EXPECT_EQ(upper.axis(0, x, w).pad_before, 0);
  EXPECT_EQ(upper.axis(0, x, w).pad_after, 1);
  EXPECT_EQ(lower.axis(1, x, w).pad_before, 2);
  EXPECT_EQ(lower.axis(1, x, w).pad_after, 1);
}

TEST(Geometry, TheLastPaddingSetWins) {
  const Shape2d x{1, 1, 8, 8};
  const Shape2d w{1, 1, 3, 3};
  EXPECT_EQ(Conv2d{}.padding(5).padding(Padding::valid).output_shape(x, w).w(), 6);
  EXPECT_EQ(Conv2d{}.padding(Padding::same_upper).padding(2).output_shape(x, w).w(), 10);
}

TEST(Geometry, OutputShapeSurvivesNonsense) {
  const Shape2d w{1, 1, 3, 3};
  EXPECT_EQ(Conv2d{}.stride(0).padding(Padding::same_upper).output_shape({1, 1, 8, 8}, w).h(), 0);
  EXPECT_EQ(Conv2d{}.dilation(INT64_MAX).output_shape({1, 1, 8, 8}, w).h(), 0);
  EXPECT_EQ(Conv2d{}.output_shape({1, 1, INT64_MIN, 2}, w), (Shape2d{1, 1, 0, 0}));
}

TEST(Views, PackedStridesAndSpanCountSpareLanes) {
  const Tensor<float, NHWC> nhwc{nullptr, {2, 3, 4, 5}};
  EXPECT_EQ(nhwc.strides(), (Strides2d{60, 1, 15, 3}));
  const Tensor<std::int8_t, NCHW_VECT_C4> vect{nullptr, {2, 5, 4, 5}};
  EXPECT_EQ(vect.strides(), (Strides2d{160, 80, 20, 4}));
  EXPECT_EQ(vect.span(), 320U);
  const Filter<float, RSCK> rsck{nullptr, {7, 3, 2, 5}};
  EXPECT_EQ(rsck.strides(), (Strides2d{1, 7, 105, 21}));
}

TEST(Views, ASliceKeepsItsStridesAndKnowsItsAlignment) {
  alignas(16) std::array<float, 32> data{};
  const Tensor<float, NHWC> whole{data.data(), {1, 8, 2, 2}};
  const Tensor<const float, NHWC> slice = whole.channels(2, 3);
  EXPECT_EQ(slice.data(), &data[2]);
  EXPECT_EQ(slice.shape(), (Shape2d{1, 3, 2, 2}));
  EXPECT_EQ(slice.strides(), whole.strides());
  EXPECT_EQ(slice.desc().alignment, 8);
}

TEST(Counts, YoloV3HasItsPublishedOperationsInEveryType) {
  const auto layers = dev::read_shape_table(CONVOY_SOURCE_DIR "/bench/shapes/yolov3_416.csv");
  for (const DataType type : {DataType::fp32, DataType::fp16, DataType::int8}) {
    double total = 0;
    for (const dev::Layer& l : *layers) {
      const auto problem = Problem::forward({type, NHWC, l.x}, {type, KRSC, l.w}, {type, NHWC, l.y()}, l.conv);
      total += static_cast<double>(l.count) * nominal_operations(problem);
    }
    EXPECT_EQ(total, 65'864'075'264.0);
  }
}

TEST(Counts, BytesLeaveOutPixelsThatTheStrideSkips) {
  const auto problem = Problem::forward({DataType::fp16, NHWC, {1, 4, 8, 8}}, {DataType::fp16, KRSC, {2, 4, 1, 1}},
                                        {DataType::fp32, NHWC, {1, 2, 4, 4}}, Conv2d{}.stride(2));
  EXPECT_EQ(nominal_bytes(problem), 64 * 2 + 8 * 2 + 32 * 4);
}

}  // namespace
}  // namespace convoy

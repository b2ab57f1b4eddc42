#include "bench/common/shape_table.hpp"

#include "tests/support/machine.hpp"

namespace convoy::test {
namespace {

using std::string_literals::operator""s;

const std::string kHeader =
    "name,n,c,h,w,k,r,s,stride_h,stride_w,pad_top,pad_bottom,pad_left,pad_right,dilation_h,dilation_w,groups,count\n";

TEST(ShapeTable, ReadsEveryColumnHoweverTheTableWasSaved) {
  for (const std::string& content :
       {kHeader + "a,2,6,20,30,4,3,5,1,2,3,4,5,6,2,1,2,7",
        "\xef\xbb\xbfMy layers;;\r\n\r\nCount;Name;N;C;H;W;K;R;S;Stride "
        "H;stride_w;pad_top;pad_bottom;pad_left;pad_right;"
        "dilation_h;dilation_w;groups;note\r\n;;;\r\n7;\"a\"; 2 ;6,0;20;30;4;3;5;1;2;3;4;5;6;2;1;2;\"x;\"\"y\"\r\n"s}) {
    const auto layers = dev::parse_shape_table(content);
    ASSERT_TRUE(is_ok(layers.status()));
    ASSERT_EQ(layers->size(), 1U);
    const dev::Layer& layer = layers->front();
    EXPECT_EQ(layer.name, "a");
    EXPECT_EQ(layer.x, (Shape2d{2, 6, 20, 30}));
    EXPECT_EQ(layer.w, (Shape2d{4, 3, 3, 5}));
    EXPECT_EQ(layer.y(), (Shape2d{2, 4, 23, 19}));
    EXPECT_EQ(layer.conv.axis(1, layer.x, layer.w).pad_before, 5);
    EXPECT_EQ(layer.count, 7);
  }
}

TEST(ShapeTable, ReadsDepth) {
  const std::string row = "a,2,6,20,30,4,3,5,1,2,3,4,5,6,2,1,2,7";
  const auto layers =
      dev::parse_shape_table("d,t,stride_d,pad_front,pad_back,dilation_d," + kHeader + "9,2,3,4,0,5," + row);
  ASSERT_TRUE(is_ok(layers.status()));
  EXPECT_EQ(layers->front().w, (Shape3d{4, 3, 2, 3, 5}));
  EXPECT_EQ(layers->front().y(), (Shape3d{2, 4, 3, 23, 19}));
  EXPECT_EQ(dev::parse_shape("c=4,d=5,h=8,k=2,r=3,pad=1")->y(), (Shape3d{1, 2, 5, 8, 8}));
  EXPECT_TRUE(is_refusal(dev::parse_shape_table("d," + kHeader + "9," + row).status(), {"no column named t", "3-D"}));
}

TEST(ShapeTable, NamesTheLineOfABadRow) {
  const auto error = [](const std::string& row) { return dev::parse_shape_table(kHeader + "\n" + row).status(); };
  EXPECT_TRUE(is_refusal(error("a,1,3,1.208,8,4,3,3,1,1,0,0,0,0,1,1,1,1"), {"line 3", "h is \"1.208\""}));
  EXPECT_TRUE(is_refusal(error("a,1,3,1,000,8,4,3,3,1,1,0,0,0,0,1,1,1,1"), {"line 3", "more cells"}));
  EXPECT_TRUE(is_refusal(error("a,1,3,8,8,4,3,3,1,1,0,0,0,0,1,1"), {"line 3", "groups is \"\""}));
  EXPECT_TRUE(is_refusal(error("a,1,3,8,8,4,3,3,1,1,0,0,0,0,1,1,2,1"), {"line 3", "2 groups"}));
  EXPECT_TRUE(is_refusal(error("\"a,1"), {"line 3", "quote"}));
  EXPECT_TRUE(is_refusal(error("Total,1,3,8,8,4,3,3,1,1,0,0,0,0,1,1,1,1"), {"line 3", "totals"}));
  EXPECT_TRUE(is_refusal(error(""), {"no row"}));
  EXPECT_TRUE(is_refusal(dev::parse_shape_table("name,n\na,1").status(), {"line 1", "no column named c"}));
  EXPECT_TRUE(is_refusal(dev::read_shape_table("no/such.csv").status(), {"cannot read no/such.csv"}));
}

}  // namespace
}  // namespace convoy::test

// convoy_bench's command line and charts, which need no GPU.
#include <filesystem>
#include <fstream>
#include <unistd.h>

#include "bench/common/csv.hpp"
#include "bench/gpu/charts.hpp"
#include "tests/support/machine.hpp"

namespace convoy::test {
namespace {

namespace fs = std::filesystem;
using bench::parse_settings;

TEST(FrontDoor, TakesOneShapeWithDefaults) {
  const auto settings = parse_settings({"--shape", "c=6,h=20,k=4,r=3,stride=2,pad=1,pad_left=5,groups=2", "--batch=7"});
  ASSERT_TRUE(is_ok(settings.status()));
  const dev::Layer layer = settings->runs.at(0).layers()->at(0);
  EXPECT_EQ(layer.x, (Shape2d{7, 6, 20, 20}));
  EXPECT_EQ(layer.w, (Shape2d{4, 3, 3, 3}));
  EXPECT_EQ(layer.y(), (Shape2d{7, 4, 10, 12}));
}

TEST(FrontDoor, NamesWhatIsWrong) {
  EXPECT_TRUE(is_refusal(dev::parse_shape("c=3,h=8").status(), {"k is missing"}));
  EXPECT_TRUE(is_refusal(dev::parse_shape("c=3,h=8,k=x").status(), {"k is \"x\""}));
  EXPECT_TRUE(is_refusal(dev::parse_shape("c=3,h=8,k=2,q=1").status(), {"\"q=1\" is not"}));
  EXPECT_TRUE(is_refusal(dev::parse_shape("c=3,h=8,k=2,c=4").status(), {"c is given twice"}));
  EXPECT_TRUE(is_refusal(dev::parse_shape("c=3,h=8,k=2,groups=2").status(), {"2 groups"}));
  EXPECT_TRUE(is_refusal(parse_settings({}).status(), {"one of --all"}));
  EXPECT_TRUE(is_refusal(parse_settings({"--all", "--dtype=int8"}).status(), {"--all sets --dtype"}));
  EXPECT_TRUE(is_refusal(parse_settings({"--all", "--charts", "x"}).status(), {"--csv"}));
}

TEST(FrontDoor, AllFindsItsTablesFromAnyDirectory) {
  const auto settings = parse_settings({"--all", "--csv", "out.csv"});
  ASSERT_TRUE(is_ok(settings.status()));
  EXPECT_GT(settings->runs.size(), 20U);
  for (const bench::Run& run : settings->runs) {
    EXPECT_EQ(run.csv, "out.csv");
    EXPECT_TRUE(run.pass.rfind("cmn", 0) == 0 ? fs::exists(run.shapes) : run.layers().ok()) << run.shapes;
  }
}

class Charts : public ::testing::Test {
 protected:
  void SetUp() override { fs::create_directory(folder); }
  void TearDown() override { fs::remove_all(folder); }

  /// Each row is the GPU and the three times.
  Status draw(const std::vector<std::string>& rows) {
    std::ofstream file(folder / "rows.csv");
    file << "table,name,pass,dtype,layout,n,algorithm,epilogue,gpu,convoy_us,cudnn_us,floor_us\n";
    for (const std::string& row : rows) file << "c=8 h=8 k=8,shape,forward,fp16,nhwc,1,direct,none," << row << "\n";
    file.close();
    return bench::draw_charts(
        parse_settings({"--shape", "c=8 h=8 k=8", "--csv", folder / "rows.csv", "--charts", folder})->runs);
  }

  [[nodiscard]] fs::path chart(const std::string& kind) const {
    return folder / ("c_8_h_8_k_8_forward_fp16_nhwc_" + kind + ".svg");
  }

  const fs::path folder = fs::temp_directory_path() / ("convoy_charts_" + std::to_string(getpid()));
};

TEST_F(Charts, ShowTheLastRowOfEachLayer) {
  ASSERT_TRUE(is_ok(draw({"Old,4,4,1", "A<B,8,4,1", "A<B,4,11,1"})));
  const std::string speed_up = *dev::read_file(chart("speedup"));
  EXPECT_NE(speed_up.find(">2.75<"), std::string::npos) << speed_up;
  EXPECT_NE(speed_up.find("on A&#60;B"), std::string::npos);
  const std::string roofline = *dev::read_file(chart("roofline"));
  EXPECT_NE(roofline.find("<title>shape</title>"), std::string::npos);
  EXPECT_EQ(roofline.find("nan"), std::string::npos);
}

TEST_F(Charts, WithoutCudnnThereIsOnlyARoofline) {
  ASSERT_TRUE(is_ok(draw({"A,4,-1,1"})));
  EXPECT_TRUE(fs::exists(chart("roofline")));
  EXPECT_FALSE(fs::exists(chart("speedup")));
}

TEST_F(Charts, RefuseABadTimeAndSomebodyElsesFile) {
  EXPECT_TRUE(is_refusal(draw({"A,fast,4,1"}), {"line 2", "convoy_us is \"fast\""}));
  std::ofstream(chart("speedup")) << "mine";
  EXPECT_TRUE(is_refusal(draw({"A,4,8,1"}), {"not drawn by convoy_bench"}));
  EXPECT_EQ(*dev::read_file(chart("speedup")), "mine");
}

}  // namespace
}  // namespace convoy::test

// Holds every algorithm against the reference on a table of shapes, such as the benchmark's or an outside one.
#include <cstdlib>

#include "tests/support/harness.hpp"

namespace convoy::test {
namespace {

/// Each row takes the next type and layout. The parts are separate tests so that they can run side by side.
class TableRows : public ::testing::TestWithParam<int> {
 protected:
  void SetUp() override { require(gpu()); }
};

constexpr int kParts = 16;
INSTANTIATE_TEST_SUITE_P(, TableRows, ::testing::Range(0, kParts));

TEST_P(TableRows, EveryAlgorithmOnEveryRow) {
  const char* path = std::getenv("CONVOY_TEST_TABLE");
  if (path == nullptr) GTEST_SKIP() << "set CONVOY_TEST_TABLE to a table of shapes";
  const auto layers = dev::read_shape_table(path);
  ASSERT_TRUE(is_ok(layers.status()));
  Takers takers;
  for (auto row = static_cast<std::size_t>(GetParam()); row < layers->size(); row += kParts) {
    const std::size_t turn = row + row / kParts;
    Case c = Case((*layers)[row])
                 .as(kOperandTypes[turn % 4], std::array{NHWC, NCHW, NHWC, NCHW_VECT_C4, NCHW_VECT_C32}[turn % 5]);
    c.math = Math::tf32;
    SCOPED_TRACE(::testing::Message() << (*layers)[row].name << ' ' << c);
    Instance instance(gpu(), c, Data::small_integers);
    check_instance(gpu(), instance, takers);
  }
  for (const auto& [name, cases] : takers) std::cout << "took " << name << ' ' << cases << '\n';
}

}  // namespace
}  // namespace convoy::test

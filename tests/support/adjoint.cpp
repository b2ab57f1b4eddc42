#include "tests/support/adjoint.hpp"

#include <numeric>

namespace convoy::test {

void check_adjoint_identity(Machine& machine, const Case& c) {
  SCOPED_TRACE(::testing::Message() << c);
  Random random(c.seed);
  const auto operand = [&](Buffer::Kind kind, const Storage& storage, const Index& extents) {
    Array values(extents);
    for (double& value : values.values) value = static_cast<double>(uniform(random, -3, 3));
    Buffer buffer(machine, kind, storage, extents);
    buffer.write(values);
    return buffer;
  };
  const auto dot = [](const Buffer& a, const Buffer& b) {
    const Array left = a.read_output();
    return std::inner_product(left.values.begin(), left.values.end(), b.read_output().values.begin(), 0.0);
  };
  const Buffer x = operand(Buffer::Kind::tensor, c.x, c.x_extents);
  const Buffer dx = operand(Buffer::Kind::tensor, c.x, c.x_extents);
  const Buffer w = operand(Buffer::Kind::filter, c.w, c.w_extents);
  const Buffer dw = operand(Buffer::Kind::filter, c.w, c.w_extents);
  const Buffer y = operand(Buffer::Kind::tensor, c.y, c.y_extents());
  const Buffer dy = operand(Buffer::Kind::tensor, c.y, c.y_extents());

  const TensorDesc input = c.in_rank(x.tensor(), c.depth.frames), output = c.in_rank(y.tensor(), c.y_shape().d());
  const FilterDesc filter = c.in_rank(w.filter(), c.depth.taps);
  Arguments args;
  args.x = x.data();
  args.w = w.data();
  args.y = y.data();
  ASSERT_TRUE(is_ok(machine.run_once(Problem::forward(input, filter, output, c.conv()), args, {})));
  args.x = dy.data();
  args.y = dx.data();
  ASSERT_TRUE(is_ok(machine.run_once(Problem::backward_data(output, filter, input, c.conv()), args, {})));
  args = {};
  args.x = x.data();
  args.dy = dy.data();
  args.dw = dw.data();
  ASSERT_TRUE(is_ok(machine.run_once(Problem::backward_filter(input, output, filter, c.conv()), args, {})));
  EXPECT_EQ(dot(y, dy), dot(x, dx));
  EXPECT_EQ(dot(y, dy), dot(w, dw));
}

}  // namespace convoy::test

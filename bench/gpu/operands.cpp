#include "bench/gpu/operands.hpp"

#include <utility>

#include "bench/gpu/reference.hpp"

namespace convoy::bench {

Operands::Operands(Problem problem)
    : problem_(std::move(problem)),
      sets_(sets_for(problem_.x.span_bytes() + problem_.w.span_bytes() + problem_.y.span_bytes())),
      x_(make(problem_.x, 1)),
      w_(make(problem_.w, 2)),
      y_(make(problem_.y, 3)),
      bias_(make_floats(problem_.epilogue.bias.has_value(), problem_.y.shape.c(), 4)),
      residual_(problem_.epilogue.residual_before ? make(problem_.y, 5) : Rotated{}),
      input_scale_(make_floats(problem_.prologue.scale.has_value(), problem_.x.shape.n() * problem_.x.shape.c(), 6)),
      input_shift_(make_floats(problem_.prologue.shift.has_value(), problem_.x.shape.n() * problem_.x.shape.c(), 7)),
      statistics_(
          make_floats(problem_.epilogue.statistics.has_value(), 2 * problem_.epilogue.statistics.value_or(0), 8)),
      expected_(reference_of(problem_, arguments(0))) {}

Operands::Rotated Operands::make(const ArrayDesc& desc, std::uint32_t seed) const {
  const std::size_t pitch = detail::round_up(desc.span_bytes(), std::size_t{256});
  Rotated copies{allocate(pitch * static_cast<std::size_t>(sets_)), pitch};
  for (int set = 0; set < sets_; ++set) fill_random(copies[set], desc.type, desc.span(), seed);
  return copies;
}

Operands::Rotated Operands::make_floats(bool are_needed, std::int64_t count, std::uint32_t seed) const {
  return are_needed ? make(TensorDesc(DataType::fp32, NCHW, {1, count, 1, 1}), seed) : Rotated{};
}

std::pair<float*, float*> Operands::scale_and_shift(int set) const {
  return {reinterpret_cast<float*>(input_scale_[set]), reinterpret_cast<float*>(input_shift_[set])};
}

Arguments Operands::arguments(int set) const {
  Arguments args;
  args.x = x_[set];
  if (problem_.pass == Pass::backward_filter) {
    args.dy = y_[set];
    args.dw = w_[set];
    return args;
  }
  args.w = w_[set];
  args.y = y_[set];
  args.bias = bias_[set];
  args.residual_before = residual_[set];
  args.input_scale = input_scale_[set];
  args.input_shift = input_shift_[set];
  args.statistics = reinterpret_cast<Moments*>(statistics_[set]);
  return args;
}

double Operands::error_of(const Replay& replay) const {
  const bool writes_filter = problem_.pass == Pass::backward_filter;
  const Rotated& output = writes_filter ? w_ : y_;
  check(cudaMemsetAsync(output[0], 0xff, output.pitch * static_cast<std::size_t>(sets_), stream()));
  static_cast<void>(replay.seconds());
  if (problem_.epilogue.statistics) check_statistics(problem_.y, y_[0], arguments(0).statistics);
  return expected_.worst_error(writes_filter ? static_cast<const ArrayDesc&>(problem_.w) : problem_.y, output[0],
                               replay.sets(), output.pitch);
}

double Operands::normwise_error_of(const Replay& replay) const {
  static_cast<void>(replay.seconds());
  return problem_.pass == Pass::backward_filter ? expected_.normwise_error(problem_.w, w_[0])
                                                : expected_.normwise_error(problem_.y, y_[0]);
}

}  // namespace convoy::bench

// Runs a forward problem on operands that are given bit for bit.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "tests/support/machine.hpp"

namespace convoy::test {

/// The packed output of each of convoy's own algorithms that takes the problem.
template <class Y, class X, class W>
std::map<std::string, std::vector<Y>> run_every_candidate(Machine& machine, const Problem& problem,
                                                          const std::vector<X>& x, const std::vector<W>& w) {
  const auto uploaded = [&](const auto& values) {
    auto memory = machine.allocate(values.size() * sizeof(values[0]));
    machine.copy(memory.get(), values.data(), values.size() * sizeof(values[0]));
    return memory;
  };
  const auto x_memory = uploaded(x);
  const auto w_memory = uploaded(w);
  std::map<std::string, std::vector<Y>> outputs;
  for (const detail::Algorithm* algorithm : machine.kernels(problem.x.type).candidates(problem)) {
    if (algorithm->info().role == detail::Role::fallback) continue;
    std::vector<Y> y(static_cast<std::size_t>(problem.y.shape.elements()));
    const auto y_memory = uploaded(y);
    Arguments args;
    args.x = x_memory.get();
    args.w = w_memory.get();
    args.y = y_memory.get();
    Options options;
    options.algorithm = algorithm->info().name;
    const Status status = machine.run_once(problem, args, options);
    if (status.code() == StatusCode::unsupported) continue;
    EXPECT_TRUE(is_ok(status)) << options.algorithm;
    machine.copy(y.data(), args.y, y.size() * sizeof(Y));
    outputs[options.algorithm] = y;
  }
  EXPECT_FALSE(outputs.empty());
  return outputs;
}

}  // namespace convoy::test

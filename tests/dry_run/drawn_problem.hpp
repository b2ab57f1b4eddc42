// Problems of any size and rank, with any fusion, drawn from a string of bytes: a fuzzer's input, or a seeded
// generator's.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

#include "convoy/core/options.hpp"
#include "convoy/core/problem.hpp"
#include "convoy/core/status.hpp"
#include "tests/dry_run/runtime.hpp"

namespace convoy::test {

struct DrawnProblem {
  Problem problem;  ///< Mostly valid. Its extents, strides and geometry gather around powers of two, up to 2^62.
  Options options;
  std::size_t device;  ///< An index into described_gpus().
};

std::string to_string(const DrawnProblem& drawn);

/// Bytes beyond the end count as 0.
DrawnProblem draw_problem(const std::uint8_t* bytes, std::size_t size);

/// Dry-runs the chosen algorithm and every other one that accepts the problem. A refusal of the problem itself is
/// fine, but one from all of the algorithms is not. Returns the number of them that ran.
Result<int> check_every_algorithm(const DrawnProblem& drawn, Runs runs = Runs::whole);

}  // namespace convoy::test

// The check that every algorithm for the filter gradient has to pass.
#pragma once

#include <optional>
#include <string>

#include "tests/support/harness.hpp"

namespace convoy::test {

/// The gradient of a forward case with respect to its filter. The case's epilogue is ignored.
struct GradientCase {
  Case forward;
  std::optional<DataType> bias;
  bool accumulates = false;
  float alpha = 1;
  std::optional<Array> x = std::nullopt;  ///< It is drawn unless it is given.
};

/// Draws the rest, and changes the types and layouts that a filter gradient cannot have.
GradientCase random_gradient_of(Case forward);

/// Like check_case(): on small integers and on random data, into poison, and again from a graph for the same bits.
void check_gradient(Machine& machine, const GradientCase& c, Takers& takers, const std::string& only = "");

/// The same on small integers, for every configuration of those algorithms. It counts each one's configurations.
Takers check_gradient_configurations(Machine& machine, const GradientCase& c, const std::string& only);

}  // namespace convoy::test

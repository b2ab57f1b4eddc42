// The check that every algorithm has to pass.
#pragma once

#include <map>
#include <string>

#include "tests/support/instance.hpp"

namespace convoy::test {

/// How many cases each algorithm took. Tests assert on it, so that none passes because a kernel declined everything.
using Takers = std::map<std::string, int>;

/// Forces each algorithm that accepts the instance, or those whose name starts with `only`. It runs into a poisoned
/// output with a poisoned workspace and is compared with the reference. Then it runs again from a captured graph with a
/// prepared filter, and must give the same bits.
void check_instance(Machine& machine, Instance& instance, Takers& takers, const std::string& only = "");

/// As check_instance(), with a prepared filter, for every tile configuration of the algorithms whose name starts with
/// `only`: selection alone would try just one of each. Returns how many there were.
int check_configurations(Machine& machine, const Case& c, const std::string& only);

/// check_instance() on small integers and on random data.
void check_case(Machine& machine, const Case& c, Takers& takers, const std::string& only = "");

inline Takers check_case(Machine& machine, const Case& c) {
  Takers takers;
  check_case(machine, c, takers);
  return takers;
}

}  // namespace convoy::test

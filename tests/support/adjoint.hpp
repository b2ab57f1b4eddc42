// The three passes checked against each other, with no reference.
#pragma once

#include "tests/support/case.hpp"

namespace convoy::test {

/// <conv(x, w), dy>, <x, dx> and <w, dw> are one sum in three orders, and exact on small integers.
void check_adjoint_identity(Machine& machine, const Case& c);

}  // namespace convoy::test

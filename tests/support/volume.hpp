// The reference in any rank and with every fusion, built from the 2-D one. A 3-D array is held with its frames one
// below the other, so its height counts the rows of all of them.
#pragma once

#include "tests/support/case.hpp"

namespace convoy::test {

/// The forward or the transposed convolution. `x` has been through the prologue. The result is not yet shuffled, so
/// each of its channels still belongs to one filter.
Array convolve(const Array& x, const Array& w, const Case& c);

/// For each element of y, where it lay before the shuffle.
Index before_shuffle(const Index& at, const Case& c);

Array filter_gradient(const Array& x, const Array& dy, const Case& c);

}  // namespace convoy::test

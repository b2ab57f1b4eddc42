// After: three views and a call.
#include <stdexcept>

#include <convoy/convoy.hpp>

#include "layer.hpp"

// Naming the families only shortens the build. A plain conv2d(...) has them all.
using FirstLayers = convoy::Families<convoy::family::FewChannel>;

void forward_with_convoy(const Layer& l, const __half* x, const __half* w, __half* y, cudaStream_t stream) {
  const convoy::Tensor<const __half, convoy::NHWC> input{x, {l.n, l.c, l.h, l.w}};
  const convoy::Filter<const __half, convoy::KRSC> filter{w, {l.k, l.c, l.r, l.s}};
  const auto conv = convoy::Conv2d{}.stride(l.stride).padding(l.padding);
  const convoy::Tensor<__half, convoy::NHWC> output{y, conv.output_shape(input.shape(), filter.shape())};
  const convoy::Status status = convoy::conv2d<FirstLayers>(input, filter, output, conv, stream);
  if (!status.ok()) throw std::runtime_error(status.message());
}

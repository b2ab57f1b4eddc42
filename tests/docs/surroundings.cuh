// What the manual's blocks of code take for granted. A block's own names hide these.
#pragma once

#include <cstdint>
#include <cstdio>
#include <vector>

#include <convoy/convoy.hpp>

#include "examples/porting/layer.hpp"

extern __half *x_data, *w_data, *y_data;
extern float *bias, *dbias, *floats, *filter_floats;
extern std::int8_t* bytes;
extern convoy::E4M3* fp8_data;
extern void *packed, *workspace;
extern cudaStream_t stream;

extern convoy::Tensor<const __half, convoy::NHWC> x, dy;
extern convoy::Tensor<__half, convoy::NHWC> y, dx;
extern convoy::Filter<const __half, convoy::KRSC> w;
extern convoy::Filter<__half, convoy::KRSC> dw;
extern convoy::Shape2d shape, w_shape;
extern convoy::Conv2d conv;
extern convoy::Epilogue epilogue;
extern convoy::Options options;
extern convoy::Arguments args;
extern convoy::DataType type;
extern convoy::Layout layout;
extern std::vector<convoy::Plan> layers;

extern const std::uint8_t* bgr;
extern int pitch, cameras;
extern convoy::Normalize normalize;
extern convoy::ImageBatch batch;

extern convoy::CpuContext cpu;

struct ThreadPool {
  void for_each(std::int64_t tasks, convoy::CpuTask task);
};

extern ThreadPool pool;

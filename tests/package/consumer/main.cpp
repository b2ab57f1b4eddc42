// Sums 2 x 2 windows on the CPU and, when compiled as CUDA and a GPU is there, on the GPU.
#include <array>
#include <cstdio>

#include <convoy/convoy.hpp>

namespace {

struct Memory {
  std::array<float, 6> x{1, 2, 3, 4, 5, 6};
  std::array<float, 4> w{1, 1, 1, 1};
  std::array<float, 2> y{};
};

template <class... Families, class Where>
convoy::Status convolve(Memory& memory, Where&& where) {
  return convoy::conv2d<Families...>(convoy::Tensor<float, convoy::NCHW>{memory.x.data(), {1, 1, 2, 3}},
                                     convoy::Filter<float, convoy::KCRS>{memory.w.data(), {1, 1, 2, 2}},
                                     convoy::Tensor<float, convoy::NCHW>{memory.y.data(), {1, 1, 1, 2}},
                                     convoy::Conv2d{}, where);
}

bool is_right(const char* where, const convoy::Status& status, const Memory& memory) {
  std::printf("%s: %g %g %s\n", where, memory.y[0], memory.y[1], status.message().c_str());
  return status.ok() && memory.y[0] == 12 && memory.y[1] == 16;
}

}  // namespace

int main() {
  Memory host;
  if (!is_right("CPU", convolve(host, convoy::CpuContext{}), host)) return 1;
#if defined(__CUDACC__)
  Memory* managed = nullptr;
  if (cudaMallocManaged(&managed, sizeof(Memory)) != cudaSuccess) return 0;
  *managed = Memory{};
  // The tuned families would take minutes to compile, and show nothing more of the package.
  const convoy::Status status = convolve<convoy::Families<convoy::family::Cudnn>>(*managed, cudaStreamPerThread);
  if (cudaDeviceSynchronize() != cudaSuccess || !is_right("GPU", status, *managed)) return 1;
#endif
}

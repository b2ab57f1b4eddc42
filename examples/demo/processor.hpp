// The little that the demo needs of the CPU or the GPU: memory, a place to run, and a way to wait.
#pragma once

#include <cstddef>
#include <cstring>
#include <memory>
#include <vector>

#include <convoy/convoy.hpp>

struct Cpu {
  convoy::CpuContext context;

  static bool wait() { return true; }

  template <class... Args>
  convoy::Status conv2d(const Args&... args) {
    return convoy::conv2d(args..., context);
  }

  template <class... Args>
  convoy::Result<convoy::Plan> plan(const Args&... args) {
    return convoy::plan_conv2d(args..., context);
  }

  template <class T>
  static std::shared_ptr<T> upload(const std::vector<T>& values) {
    const auto copy = std::make_shared<std::vector<T>>(values);
    return {copy, copy->data()};
  }

  static void download(void* to, const void* from, std::size_t bytes) { std::memcpy(to, from, bytes); }
};

#if defined(__CUDACC__)
struct Gpu {
  /// A photograph needs only the kernels for first layers, and leaving out the rest saves minutes of compiling.
  using Families = convoy::Families<convoy::family::FewChannel>;

  static cudaStream_t queue() { return cudaStreamPerThread; }
  static bool wait() { return cudaStreamSynchronize(queue()) == cudaSuccess; }

  template <class... Args>
  static convoy::Status conv2d(const Args&... args) {
    return convoy::conv2d<Families>(args..., queue());
  }

  template <class... Args>
  static convoy::Result<convoy::Plan> plan(const Args&... args) {
    return convoy::plan_conv2d<Families>(args...);
  }

  /// Null if there is no room, which convoy then refuses.
  template <class T>
  static std::shared_ptr<T> upload(const std::vector<T>& values) {
    T* memory = nullptr;
    if (cudaMalloc(&memory, values.size() * sizeof(T)) != cudaSuccess) return nullptr;
    cudaMemcpyAsync(memory, values.data(), values.size() * sizeof(T), cudaMemcpyDefault, queue());
    return {memory, cudaFree};
  }

  static void download(void* to, const void* from, std::size_t bytes) {
    cudaMemcpy(to, from, bytes, cudaMemcpyDefault);
  }
};
#endif

// The CPU as dispatch sees it.
#pragma once

#include <cstddef>
#include <cstring>
#include <memory>
#include <new>

#include "convoy/core/backend.hpp"
#include "convoy/cpu/instruction_set.hpp"

namespace convoy::detail::cpu {

class HeapAllocator final : public Allocator {
 public:
  void* allocate(std::size_t bytes, Stream /*stream*/) override {
    return ::operator new(bytes, kCacheLine, std::nothrow);
  }

  void deallocate(void* memory, std::size_t /*bytes*/, Stream /*stream*/) override {
    ::operator delete(memory, kCacheLine);
  }

 private:
  static constexpr std::align_val_t kCacheLine{64};
};

class CpuBackend final : public Backend {
 public:
  explicit CpuBackend(InstructionSet set = InstructionSet::scalar) : set_(set) {}

  [[nodiscard]] bool is_gpu() const override { return false; }

  Result<int> current_device() const override {
    CONVOY_TRY(instruction_set_in_force().status());
    return -1;
  }

  /// One typical core: a plan does not know how many threads will run it.
  Result<Device> describe(int /*ordinal*/) const override {
    Device device;
    device.name = text("CPU (", traits_of(set_).name, ")");
    device.clock_hz = 3e9;
    device.fp32_rate = device.clock_hz * 4 * traits_of(set_).lanes;  // Two multiply-adds of a vector in a cycle.
    return device;
  }

  Status check_reachable(const char* /*name*/, const void* /*data*/, int /*ordinal*/) const override { return {}; }

  Status copy(void* to, const void* from, std::size_t bytes, Stream /*stream*/) const override {
    std::memcpy(to, from, bytes);
    return {};
  }

  Status clear(void* data, std::size_t bytes, Stream /*stream*/) const override {
    std::memset(data, 0, bytes);
    return {};
  }

  Result<std::shared_ptr<Allocator>> make_allocator(int /*ordinal*/) const override {
    return std::shared_ptr<Allocator>(std::make_shared<HeapAllocator>());
  }

 private:
  InstructionSet set_;
};

}  // namespace convoy::detail::cpu

// The GPU, described to the planners as a lesser one. Small cases then take the paths that only large ones otherwise
// do.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>

#include "tests/support/machine.hpp"

namespace convoy::test {

/// It has one multiprocessor. An `older` one also has less shared memory, and none of Hopper's features.
class SmallGpu final : public Machine {
 public:
  enum class Age : std::uint8_t { same, older };

  explicit SmallGpu(Age age) : backend_(age) {}

  [[nodiscard]] const Kernels& kernels(DataType input) const override {
    return kernels_.try_emplace(input, &backend_, gpu().kernels(input).algorithms()).first->second;
  }

  std::shared_ptr<unsigned char> allocate(std::size_t bytes) override { return gpu().allocate(bytes); }
  void copy(void* to, const void* from, std::size_t bytes) override { gpu().copy(to, from, bytes); }
  Status run(const Plan& plan, const Arguments& args) override { return gpu().run(plan, args); }
  Status captured(const std::function<Status()>& work) override { return gpu().captured(work); }
  [[nodiscard]] Stream stream() const override { return gpu().stream(); }

  /// On the real GPU, whose plan cache would outlive this one.
  Status run_once(const Problem& problem, const Arguments& args, const Options& options) override {
    return gpu().run_once(problem, args, options);
  }

  Result<PreparedFilter> prepare_filter(const Plan& plan, const void* w, void* buffer, std::size_t bytes) override {
    return gpu().prepare_filter(plan, w, buffer, bytes);
  }

 private:
  class SmallBackend final : public detail::Backend {
   public:
    explicit SmallBackend(Age age) : age_(age) {}

    Result<Device> describe(int ordinal) const override {
      const Result<Device> described = real().describe(ordinal);
      CONVOY_TRY(described.status());
      Device device = *described;
      device.bytes_per_second /= device.multiprocessors;
      device.multiprocessors = 1;
      if (age_ == Age::older) {
        device.has_wgmma = device.has_tma = false;
        device.shared_memory_per_block = std::min<std::size_t>(device.shared_memory_per_block, 99 << 10);
        device.shared_memory_per_multiprocessor = device.shared_memory_per_block + 1024;
      }
      return device;
    }

    [[nodiscard]] bool is_gpu() const override { return true; }
    Result<int> current_device() const override { return real().current_device(); }
    Result<std::shared_ptr<Allocator>> make_allocator(int ordinal) const override {
      return real().make_allocator(ordinal);
    }
    Status check_reachable(const char* name, const void* data, int ordinal) const override {
      return real().check_reachable(name, data, ordinal);
    }
    Status clear(void* data, std::size_t bytes, Stream stream) const override {
      return real().clear(data, bytes, stream);
    }

    Status copy(void* to, const void* from, std::size_t bytes, Stream stream) const override {
      return real().copy(to, from, bytes, stream);
    }

   private:
    static const Backend& real() { return gpu().kernels(DataType::fp32).backend(); }

    Age age_;
  };

  SmallBackend backend_;
  mutable std::map<DataType, Kernels> kernels_;
};

}  // namespace convoy::test

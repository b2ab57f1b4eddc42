// The CPU and the GPU behind one face. These examples report failures by throwing std::runtime_error.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <stdexcept>
#include <string>

#include <convoy/convoy.hpp>

#include "resampling.hpp"

namespace networks {

inline void check(const convoy::Status& status) {
  if (!status.ok()) throw std::runtime_error(status.message());
}

template <class T>
T checked(const convoy::Result<T>& result) {
  check(result.status());
  return *result;
}

using Memory = std::shared_ptr<char>;
using Work = std::function<void()>;

class Processor {
 public:
  virtual ~Processor() = default;

  [[nodiscard]] virtual std::string name() const = 0;
  [[nodiscard]] virtual const convoy::Kernels& kernels(convoy::DataType input) const = 0;

  /// Zeroed, and aligned to 16 bytes.
  virtual Memory allocate(std::size_t bytes) = 0;

  /// In either direction, after all queued work.
  virtual void copy(void* to, const void* from, std::size_t bytes) = 0;

  virtual convoy::PreparedFilter prepare(const convoy::Plan& plan, const void* filter, void* buffer) = 0;
  virtual void run(const convoy::Plan& plan, const convoy::Arguments& args) = 0;
  virtual void run(const Resampling& resampling) = 0;

  /// Work that does the same. On the GPU it launches one CUDA graph.
  virtual Work record(const Work& work) = 0;

  virtual double seconds(const Work& work) = 0;

  /// Null on the CPU.
  [[nodiscard]] virtual convoy::Stream stream() const { return nullptr; }
};

std::unique_ptr<Processor> make_cpu();
std::unique_ptr<Processor> make_gpu();

/// `device` is cpu, gpu, or auto for the GPU if there is one.
std::unique_ptr<Processor> make_processor(const std::string& device);

/// The median of `rounds` runs.
double median_seconds(Processor& processor, const Work& work, int rounds);

}  // namespace networks

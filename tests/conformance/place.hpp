// Where the runner works: the CPU, or one stream of the GPU. Work is done in order, and failures throw.
#pragma once

#include <cstddef>
#include <memory>

#include "convoy/api/plan.hpp"
#include "tests/conformance/arithmetic.hpp"

namespace convoy::conformance {

class Place {
 public:
  virtual ~Place() = default;

  [[nodiscard]] virtual const Kernels& kernels(DataType input) const = 0;

  /// Null if there is not enough memory.
  virtual std::shared_ptr<unsigned char> allocate(std::size_t bytes) = 0;
  virtual void set(void* data, int byte, std::size_t bytes) = 0;

  /// Waits for all the work before it.
  virtual void read(void* to, const void* from, std::size_t bytes) = 0;

  virtual Status run(const Plan& plan, const Arguments& args) = 0;
  virtual void run(const Fill& work) = 0;
  virtual void run(const Reference& work) = 0;
  virtual void run(const Compare& work) = 0;
};

/// On the calling thread alone.
std::unique_ptr<Place> make_cpu_place(const Kernels& kernels);

/// With cuDNN among the candidates, if the build has it. Fails where there is no GPU.
Result<std::unique_ptr<Place>> make_gpu_place();

}  // namespace convoy::conformance

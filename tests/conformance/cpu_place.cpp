#include <cstdlib>
#include <cstring>
#include <unistd.h>

#include "tests/conformance/place.hpp"

namespace convoy::conformance {
namespace {

class CpuPlace final : public Place {
 public:
  explicit CpuPlace(const Kernels& kernels) : kernels_(kernels) {}

  [[nodiscard]] const Kernels& kernels(DataType /*input*/) const override { return kernels_; }

  std::shared_ptr<unsigned char> allocate(std::size_t bytes) override {
    // The system promises more memory than it has, and kills the process that then uses it.
    const auto installed = static_cast<std::size_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
    if (bytes > installed / 5) return nullptr;
    return {static_cast<unsigned char*>(std::malloc(bytes)), std::free};
  }

  void set(void* data, int byte, std::size_t bytes) override { std::memset(data, byte, bytes); }
  void read(void* to, const void* from, std::size_t bytes) override { std::memcpy(to, from, bytes); }

  Status run(const Plan& plan, const Arguments& args) override { return plan.run(args, context_); }
  void run(const Fill& work) override { each(work); }
  void run(const Reference& work) override { each(work); }
  void run(const Compare& work) override { each(work); }

 private:
  template <class Work>
  static void each(const Work& work) {
    for (std::int64_t i = 0, count = work.count(); i < count; ++i) work(i);
  }

  const Kernels& kernels_;
  CpuContext context_;
};

}  // namespace

std::unique_ptr<Place> make_cpu_place(const Kernels& kernels) { return std::make_unique<CpuPlace>(kernels); }

#if !defined(CONVOY_DEV_HAS_CUDA)
Result<std::unique_ptr<Place>> make_gpu_place() {
  return Status(StatusCode::no_device, "this program was built without the CUDA toolkit");
}
#endif

}  // namespace convoy::conformance

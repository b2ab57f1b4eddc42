#include "processor.hpp"

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstring>
#include <vector>

namespace networks {
namespace {

class Cpu final : public Processor {
 public:
  [[nodiscard]] std::string name() const override { return "the CPU"; }
  [[nodiscard]] const convoy::Kernels& kernels(convoy::DataType /*input*/) const override {
    return convoy::cpu_kernels<float, convoy::Half, std::int8_t>();
  }

  Memory allocate(std::size_t bytes) override {
    const auto items = std::make_shared<std::vector<Resampling::Item>>(bytes / sizeof(Resampling::Item) + 1);
    return {items, reinterpret_cast<char*>(items->data())};
  }

  void copy(void* to, const void* from, std::size_t bytes) override { std::memcpy(to, from, bytes); }

  convoy::PreparedFilter prepare(const convoy::Plan& plan, const void* filter, void* buffer) override {
    return checked(plan.prepare_filter(filter, buffer, plan.prepared_filter_bytes(), context_));
  }

  void run(const convoy::Plan& plan, const convoy::Arguments& args) override { check(plan.run(args, context_)); }

  void run(const Resampling& resampling) override {
    for (int index = 0; index < resampling.items; ++index) resampling(index);
  }

  Work record(const Work& work) override { return work; }

  double seconds(const Work& work) override {
    const auto start = std::chrono::steady_clock::now();
    work();
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  }

 private:
  convoy::CpuContext context_;
};

}  // namespace

std::unique_ptr<Processor> make_cpu() { return std::make_unique<Cpu>(); }

#if !defined(NETWORKS_HAS_CUDA)
std::unique_ptr<Processor> make_gpu() { throw std::runtime_error("no GPU: this program was built without CUDA"); }
#endif

std::unique_ptr<Processor> make_processor(const std::string& device) {
  if (device == "cpu") return make_cpu();
  if (device == "gpu") return make_gpu();
  try {
    return make_gpu();
  } catch (const std::runtime_error& error) {
    std::fprintf(stderr, "%s; using the CPU\n", error.what());
    return make_cpu();
  }
}

double median_seconds(Processor& processor, const Work& work, int rounds) {
  std::vector<double> times(static_cast<std::size_t>(rounds));
  std::generate(times.begin(), times.end(), [&] { return processor.seconds(work); });
  std::sort(times.begin(), times.end());
  return times[times.size() / 2];
}

}  // namespace networks

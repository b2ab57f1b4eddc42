// convoy_fit SWEEP.csv > fitted.hpp: fits the cost models to a sweep that convoy_bench made on this machine's GPU.
#include <cstdio>
#include <string>
#include <vector>

#include "bench/common/csv.hpp"
#include "bench/common/kernels.hpp"
#include "bench/fit/fit.hpp"

namespace convoy::bench {
namespace {

Status fit(const std::string& path) {
  constexpr std::size_t kOneIn = 5;
  const Result<std::string> header = dev::read_file(CONVOY_SOURCE_DIR "/include/convoy/gpu/common/model/constants.hpp");
  CONVOY_TRY(header.status());
  const Result<std::string> content = dev::read_file(path);
  CONVOY_TRY(content.status());
  const Result<std::vector<Measurement>> all = parse_sweep(*content);
  CONVOY_TRY(all.status());
  const Result<Device> device = dev::all_gpu_kernels(DataType::fp16).backend().describe(0);
  CONVOY_TRY(device.status());

  // A layer is held out in all its types and layouts, by a hash of its shapes.
  std::vector<Measurement> seen;
  std::vector<Measurement> unseen;
  for (const Measurement& m : *all) {
    const std::size_t hash = std::hash<std::string>{}(detail::text(m.problem.w.shape));
    (hash % kOneIn == 0 ? unseen : seen).push_back(m);
  }
  const auto report = [&](const char* when) {
    if (unseen.empty()) return;
    const Regret regret = regret_of(unseen, *device);
    std::fprintf(stderr, "%s the fit, the choice loses %.1f%% on average and %.1f%% at worst on the held-out layers\n",
                 when, 100 * (regret.mean - 1), 100 * (regret.worst - 1));
  };
  report("before");
  fit_constants(seen, *device);
  report("after");
  const Result<std::string> fitted = with_present_constants(*header);
  if (fitted.ok()) std::fputs(fitted->c_str(), stdout);
  return fitted.status();
}

}  // namespace
}  // namespace convoy::bench

int main(int argc, char** argv) {
  const convoy::Status status =
      argc == 2 ? convoy::bench::fit(argv[1]) : convoy::detail::invalid("usage: convoy_fit SWEEP.csv > fitted.hpp");
  if (!status.ok()) std::fprintf(stderr, "convoy_fit: %s\n", status.message().c_str());
  return status.ok() ? 0 : 1;
}

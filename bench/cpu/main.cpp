// convoy_cpu_bench: the CPU back end beside oneDNN. docs/performance.md describes the method.
#include <algorithm>
#include <cmath>
#include <cstdio>
#include <filesystem>
#include <iomanip>
#include <sstream>
#include <string>
#include <vector>

#include "bench/common/csv.hpp"
#include "bench/common/kernels.hpp"
#include "bench/cpu/contest.hpp"
#include "convoy/api/cpu_context.hpp"

namespace convoy::bench {
namespace {

const char* const kUsage = R"(usage: convoy_cpu_bench --shapes FILE [options] > results.csv
  --shapes FILE     a table of layers, such as bench/shapes/resnet50.csv; may be repeated
  --batch N         replaces the table's batch size
  --pass P          forward (default), backward_data or backward_filter
  --layout L        nhwc (default) or nchw
  --epilogue E      none (default) or bias_relu
  --milliseconds N  of timed runs, for each layer and contender (default 200)
OMP_NUM_THREADS sets the threads of both sides. The summary goes to the standard error.
)";

struct Settings {
  std::vector<std::string> tables;
  std::int64_t batch = 0;  ///< 0 keeps the table's.
  ContestSettings contest;
};

Status apply(Settings& settings, const std::string& name, const std::string& value) {
  if (name == "--shapes") {
    settings.tables.push_back(value);
  } else if (name == "--pass") {
    for (const Pass pass : {Pass::forward, Pass::backward_data, Pass::backward_filter}) {
      settings.contest.pass = pass;
      if (value == to_string(pass)) return {};
    }
    return detail::invalid("--pass is \"", value, "\"; give forward, backward_data or backward_filter");
  } else if (name == "--layout") {
    if (value != "nhwc" && value != "nchw") return detail::invalid("--layout is \"", value, "\"; give nhwc or nchw");
    settings.contest.is_nhwc = value == "nhwc";
  } else if (name == "--epilogue") {
    if (value != "none" && value != "bias_relu") {
      return detail::invalid("--epilogue is \"", value, "\"; give none or bias_relu");
    }
    settings.contest.has_bias_and_relu = value == "bias_relu";
  } else if (name == "--batch" || name == "--milliseconds") {
    const std::int64_t number = dev::parse_integer(value).value_or(0);
    if (number <= 0) return detail::invalid(name, " is \"", value, "\"; give a whole number above 0");
    if (name == "--batch") settings.batch = number;
    if (name == "--milliseconds") settings.contest.seconds = static_cast<double>(number) / 1000;
  } else {
    return detail::invalid("there is no option ", name);
  }
  return {};
}

Result<Settings> parse(const std::vector<std::string>& words) {
  Settings settings;
  for (std::size_t i = 0; i < words.size(); i += 2) {
    if (i + 1 == words.size()) return detail::invalid(words[i], " is not an option with a value");
    CONVOY_TRY(apply(settings, words[i], words[i + 1]));
  }
  if (settings.tables.empty()) return detail::invalid("--shapes is missing");
  if (settings.contest.has_bias_and_relu && settings.contest.pass != Pass::forward) {
    return detail::invalid("--epilogue is bias_relu, which a gradient does not have; leave it out");
  }
  return settings;
}

std::string quoted_cell(const std::string& text) {
  std::ostringstream out;
  out << std::quoted(text, '"', '"');
  return out.str();
}

/// One side's time over another's, across a table.
class Ratio {
 public:
  Ratio(Side over, Side under) : over_(over), under_(under) {}

  void add(const dev::Layer& layer, const std::array<Measurement, kSides>& m) {
    if (m[over_].algorithm.empty()) return;
    const double ratio = m[over_].least_us / m[under_].least_us;
    logarithms_ += static_cast<double>(layer.count) * std::log(ratio);
    weight_ += static_cast<double>(layer.count);
    least_ = std::min(least_, ratio);
    most_ = std::max(most_, ratio);
  }

  void print() const {
    if (weight_ == 0) return;
    std::fprintf(stderr, "  %s / %s: %.3f (%.2f to %.2f)\n", kSideNames[over_], kSideNames[under_],
                 std::exp(logarithms_ / weight_), least_, most_);
  }

 private:
  Side over_, under_;
  double logarithms_ = 0, weight_ = 0;
  double least_ = HUGE_VAL, most_ = 0;
};

Status run_table(const std::string& path, const Settings& settings) {
  Result<std::vector<dev::Layer>> layers = dev::read_shape_table(path);
  CONVOY_TRY(layers.status());
  const Result<Device> device = dev::all_cpu_kernels().backend().describe(-1);
  const std::string table = std::filesystem::path(path).stem().string();
  const int threads = CpuContext{}.thread_count();
  std::array ratios{Ratio(kOnednn, kFp32),         Ratio(kOnednnInt8, kInt8), Ratio(kFp16, kFp32),
                    Ratio(kFp16Accumulate, kFp16), Ratio(kInt8, kFp32),       Ratio(kInt8WithoutDot, kFp32)};
  for (dev::Layer& layer : *layers) {
    if (settings.batch > 0) layer.x[0] = settings.batch;
    const auto measured = run_contest(layer, settings.contest);
    if (!measured.ok()) return detail::invalid(layer.name, ": ", measured.status().message());
    for (int side = 0; side < kSides; ++side) {
      const Measurement& m = (*measured)[side];
      if (m.algorithm.empty()) continue;
      const std::string row = detail::text(quoted_cell(table), ",", quoted_cell(layer.name), ",", layer.count, ",",
                                           settings.contest.pass, ",", settings.contest.is_nhwc ? NHWC : NCHW, ",",
                                           layer.x.n(), ",", threads, ",", device->name, ",", kSideNames[side], ",",
                                           quoted_cell(m.algorithm), ",", m.least_us, ",", m.median_us, ",", m.error);
      if (std::puts(row.c_str()) < 0 || std::fflush(stdout) != 0)
        return detail::invalid("the results cannot be written");
    }
    for (Ratio& ratio : ratios) ratio.add(layer, *measured);
  }
  std::fprintf(stderr, "%s on %s, threads %d. Geometric means of least times, weighted by count:\n", table.c_str(),
               device->name.c_str(), threads);
  for (const Ratio& ratio : ratios) ratio.print();
  return {};
}

Status run(const Settings& settings) {
  if (detail::math_in_force({}) != Math::standard) {
    return detail::invalid("CONVOY_FP16_ACCUMULATE is set; unset it, since both modes are measured");
  }
  std::puts("table,name,count,pass,layout,n,threads,device,side,algorithm,least_us,median_us,error");
  for (const std::string& table : settings.tables) CONVOY_TRY(run_table(table, settings));
  return {};
}

}  // namespace
}  // namespace convoy::bench

int main(int argc, char** argv) {
  const auto settings = convoy::bench::parse({argv + 1, argv + argc});
  if (!settings.ok()) {
    std::fprintf(stderr, "convoy_cpu_bench: %s\n%s", settings.status().message().c_str(), convoy::bench::kUsage);
    return 2;
  }
  const convoy::Status status = convoy::bench::run(*settings);
  if (!status.ok()) std::fprintf(stderr, "convoy_cpu_bench: %s\n", status.message().c_str());
  return status.ok() ? 0 : 1;
}

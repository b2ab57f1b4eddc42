#include "bench/gpu/results.hpp"

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <fstream>
#include <iomanip>
#include <unistd.h>
#include <utility>

#if defined(CONVOY_USE_CUDNN)
#include <cudnn.h>
#endif

#include "bench/statistics.hpp"

namespace convoy::bench {
namespace {

constexpr const char* kHeader =
    "table,name,count,pass,dtype,layout,n,algorithm,convoy_us,cudnn_us,floor_us,gpu,cudnn_version,cudnn_engine,"
    "convoy_workspace,cudnn_workspace,convoy_spread,cudnn_spread,epilogue";

constexpr const char* kSweepHeader =
    "table,name,pass,dtype,layout,epilogue,math,algorithm,rank,estimate_us,measured_us,floor_us,workspace,gpu,"
    "n,c,h,w,k,r,s,stride_h,stride_w,pad_top,pad_bottom,pad_left,pad_right,dilation_h,dilation_w,groups,count,"
    "d,t,stride_d,pad_front,pad_back,dilation_d";

std::string cell(const std::string& text) {
  if (text.find_first_of(",\"\n") == std::string::npos) return text;
  std::string quoted = "\"";
  for (const char c : text) quoted.append(c == '"' ? 2 : 1, c);
  return quoted + '"';
}

Status open_csv(const std::string& path, const char* option, const char* header) {
  if (path.empty()) return {};
  std::ifstream existing(path);
  std::string first_line;
  if (std::getline(existing, first_line)) {
    if (first_line.substr(0, first_line.find('\r')) != header) {
      return detail::invalid(path, " does not start with convoy_bench's header; name another file for ", option);
    }
    existing.clear();
    const bool ends_its_line = existing.seekg(-1, std::ios::end).get() == '\n';
    if (std::ofstream(path, std::ios::app) << (ends_its_line ? "" : "\n")) return {};
  } else if (std::ofstream(path, std::ios::app) << header << '\n') {
    return {};
  }
  return detail::invalid("cannot write ", path);
}

std::string engine_of(const std::optional<Contestant>& cudnn) {
  return cudnn ? cudnn->algorithm + (cudnn->search_was_cut_short ? " (search cut short)" : "") : "";
}

}  // namespace

std::string gpu_name() {
  static const std::string name = [] {
    cudaDeviceProp properties{};
    check(cudaGetDeviceProperties(&properties, 0));
    return std::string(properties.name);
  }();
  return name;
}

std::string cudnn_version() {
#if defined(CONVOY_USE_CUDNN)
  return std::to_string(cudnnGetVersion());
#else
  return "";
#endif
}

Status open_csv_files(const Run& run) {
  CONVOY_TRY(open_csv(run.csv, "--csv", kHeader));
  return open_csv(run.sweep, "--sweep", kSweepHeader);
}

void append_to_sweep(const Run& run, const dev::Layer& layer, const SweepRow& row) {
  const Problem problem = layer.problem(Pass::forward, DataType::fp32, NCHW);
  const detail::Geometry g = detail::geometry_of(problem);
  const detail::SpatialAxis depth = detail::spatial_axis(problem, kDepth);
  std::ofstream file(run.sweep, std::ios::app);
  file << std::fixed << std::setprecision(3) << cell(run.table()) << ',' << cell(layer.name) << ',' << run.pass << ','
       << run.dtype << ',' << run.layout << ',' << run.epilogue << ',' << run.math << ',' << row.candidate.algorithm
       << ',' << row.rank << ',' << row.estimated_seconds * 1e6 << ',' << row.measured_seconds * 1e6 << ','
       << row.floor_seconds * 1e6 << ',' << row.candidate.workspace_bytes << ',' << cell(gpu_name());
  for (const std::int64_t value : {g.n,
                                   g.c,
                                   g.h,
                                   g.w,
                                   g.k,
                                   g.r,
                                   g.s,
                                   g.rows.stride,
                                   g.columns.stride,
                                   g.rows.pad_before,
                                   g.rows.pad_after,
                                   g.columns.pad_before,
                                   g.columns.pad_after,
                                   g.rows.dilation,
                                   g.columns.dilation,
                                   g.groups,
                                   layer.count,
                                   depth.inputs,
                                   depth.taps,
                                   depth.conv.stride,
                                   depth.conv.pad_before,
                                   depth.conv.pad_after,
                                   depth.conv.dilation}) {
    file << ',' << value;
  }
  if (!(file << '\n').flush()) throw std::runtime_error("cannot write " + run.sweep);
}

void Results::Mean::add(double ratio, double count) {
  logs += count * std::log(ratio);
  weight += count;
}

double Results::Mean::value() const { return std::exp(logs / weight); }

void Results::add(const Run& run, const Entry& entry, const Contest& contest, const Timings& timings) {
  const double convoy_us = median(timings.convoy) * 1e6;
  const double cudnn_us = contest.cudnn ? median(timings.cudnn) * 1e6 : -1;
  const double floor_us = contest.floor_seconds * 1e6;

  if (current_.share_of_floor.weight == 0) {
    current_.title = run.title();
    std::printf("\n%s\n%-26s %5s %-22s %9s %9s %8s %9s %8s\n", current_.title.c_str(), "layer", "n", "algorithm",
                "convoy us", "floor us", "of floor", "cuDNN us", "speed-up");
  }
  std::printf("%-26s %5s %-22s %9.1f %9.1f %7.0f%%", entry.name.c_str(), std::to_string(entry.batch).c_str(),
              contest.convoy.algorithm.c_str(), convoy_us, floor_us, 100 * floor_us / convoy_us);
  current_.share_of_floor.add(floor_us / convoy_us, static_cast<double>(entry.count));
  if (contest.cudnn) {
    std::printf(" %9.1f %7.2fx", cudnn_us, cudnn_us / convoy_us);
    current_.speed_up.add(cudnn_us / convoy_us, static_cast<double>(entry.count));
    current_.least_speed_up = std::min(current_.least_speed_up, cudnn_us / convoy_us);
    if (contest.cudnn->search_was_cut_short) std::printf("  (cuDNN's search was cut short)");
  }
  if (run.errors == "on") {
    std::printf("  error %.2e", contest.convoy.normwise_error);
    if (contest.cudnn)
      std::printf(", cuDNN's %s %.2e", contest.cudnn->algorithm.c_str(), contest.cudnn->normwise_error);
  }
  std::printf("\n");
  std::fflush(stdout);

  if (run.csv.empty()) return;
  std::ofstream file(run.csv, std::ios::app);
  file << std::fixed << std::setprecision(3) << cell(run.table()) << ',' << cell(entry.name) << ',' << entry.count
       << ',' << run.pass << ',' << run.dtype << ',' << run.layout << ',' << entry.batch << ','
       << contest.convoy.algorithm << ',' << convoy_us << ',' << cudnn_us << ',' << floor_us << ',' << cell(gpu_name())
       << ',' << cudnn_version() << ',' << engine_of(contest.cudnn) << ',' << contest.convoy.workspace_bytes << ','
       << (contest.cudnn ? contest.cudnn->workspace_bytes : 0) << ',' << spread(timings.convoy) << ','
       << (contest.cudnn ? spread(timings.cudnn) : 0) << ',' << run.epilogue << '\n';
  if (!file.flush()) throw std::runtime_error("cannot write " + run.csv);
}

void Results::end_run() {
  if (current_.share_of_floor.weight == 0) return;
  std::printf("%-75s %7.0f%%", "geometric mean, weighted by count", 100 * current_.share_of_floor.value());
  if (current_.speed_up.weight > 0) std::printf(" %17.2fx", current_.speed_up.value());
  std::printf("\n");
  finished_.push_back(std::exchange(current_, {}));
}

void Results::print_summary() const {
  if (finished_.size() < 2) return;
  std::printf("\n%-56s %8s %9s %12s\n", "summary", "of floor", "speed-up", "worst layer");
  for (const Totals& run : finished_) {
    std::printf("%-56s %7.0f%%", run.title.c_str(), 100 * run.share_of_floor.value());
    if (run.speed_up.weight > 0) std::printf(" %8.2fx %11.2fx", run.speed_up.value(), run.least_speed_up);
    std::printf("\n");
  }
}

void Progress::show(std::size_t total, const std::string& layer) {
  if (isatty(STDERR_FILENO) == 0) return;
  const auto seconds = static_cast<int>((std::chrono::steady_clock::now() - start_) / std::chrono::seconds(1));
  // The cursor goes back, so whatever is printed next covers the line.
  std::fprintf(stderr, "\33[K[%zu/%zu] %d:%02d %.22s\r", ++shown_, total, seconds / 60, seconds % 60, layer.c_str());
}

void Progress::clear() {
  if (isatty(STDERR_FILENO) != 0) std::fputs("\33[K", stderr);
}

}  // namespace convoy::bench

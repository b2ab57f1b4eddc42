#include "bench/gpu/charts.hpp"

#include <algorithm>
#include <cctype>
#include <cmath>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <map>

#include "bench/common/csv.hpp"
#include "bench/gpu/svg.hpp"
#include "convoy/core/counts.hpp"

namespace convoy::bench {
namespace {

using detail::invalid;
using detail::text;

constexpr const char* kConvoy = "#1f6fb2";
constexpr const char* kCudnn = "#d9822b";
constexpr const char* kGrid = "#dddddd";
constexpr double kWidth = 720;

struct Point {
  std::string name;
  double operations, bytes;
  double convoy_us, cudnn_us, floor_us;

  [[nodiscard]] double intensity() const { return operations / bytes; }
  [[nodiscard]] double tera_rate(double microseconds) const { return operations / microseconds * 1e-6; }
};

struct Series {
  std::string title;
  std::vector<Point> points;
};

/// Logarithmic, from the power of two below the values to the one above.
struct Axis {
  Axis(const std::vector<double>& values, double first_pixel, double last_pixel)
      : low(static_cast<int>(std::floor(std::log2(*std::min_element(values.begin(), values.end()))))),
        high(static_cast<int>(std::floor(std::log2(*std::max_element(values.begin(), values.end())))) + 1),
        first(first_pixel),
        last(last_pixel) {}

  double operator()(double value) const { return first + (last - first) * (std::log2(value) - low) / (high - low); }

  [[nodiscard]] std::vector<double> ticks() const {
    std::vector<double> values;
    for (int power = low; power <= high; ++power) values.push_back(std::exp2(power));
    return values;
  }

  int low, high;
  double first, last;
};

/// Positive, or -1 for a cuDNN that has no engine.
Result<double> microseconds_in(const dev::CsvRow& row, const std::string& column) {
  std::string digits = row.cells.at(column);
  std::replace(digits.begin(), digits.end(), ',', '.');
  char* end = nullptr;
  const double value = std::strtod(digits.c_str(), &end);
  if (*end == '\0' && std::isfinite(value) && (value > 0 || (value == -1 && column == "cudnn_us"))) return value;
  return invalid("line ", row.line, ": ", column, " is \"", row.cells.at(column), "\", which is no time");
}

Result<Series> series_of(const Run& run, const std::string& content) {
  std::map<std::string, std::string> wanted{{"table", run.table()},
                                            {"pass", run.pass},
                                            {"dtype", run.dtype},
                                            {"layout", run.layout},
                                            {"epilogue", run.epilogue}};
  if (!run.algorithm.empty()) wanted["algorithm"] = run.algorithm;
  const auto rows = dev::parse_csv(content, {"table", "pass", "dtype", "layout", "epilogue", "algorithm", "n", "gpu",
                                             "convoy_us", "cudnn_us", "floor_us"});
  CONVOY_TRY(rows.status());
  const auto layers = run.layers();
  CONVOY_TRY(layers.status());
  std::map<std::string, std::map<std::size_t, const dev::CsvRow*>> by_gpu;
  std::string gpu;
  for (const dev::CsvRow& row : *rows) {
    if (!std::includes(row.cells.begin(), row.cells.end(), wanted.begin(), wanted.end())) continue;
    const Result<std::int64_t> batch = row.integer("n", 0);
    CONVOY_TRY(batch.status());
    for (std::size_t i = 0; i < layers->size(); ++i) {
      if ((*layers)[i].name != row.cells.at("name") || (*layers)[i].x.n() != *batch) continue;
      gpu = row.cells.at("gpu");
      by_gpu[gpu][i] = &row;
    }
  }

  Series series{text(run.title(), " on ", gpu), {}};
  if (by_gpu[gpu].size() < layers->size())
    series.title += text(", ", by_gpu[gpu].size(), " of ", layers->size(), " layers");
  for (const auto& [index, row] : by_gpu[gpu]) {
    const dev::Layer& layer = (*layers)[index];
    Problem problem = run.problem_of(layer);
    if (run.epilogue == "residual") problem.epilogue.residual_before = problem.y;
    const std::array times{microseconds_in(*row, "convoy_us"), microseconds_in(*row, "cudnn_us"),
                           microseconds_in(*row, "floor_us")};
    for (const Result<double>& time : times) CONVOY_TRY(time.status());
    series.points.push_back(
        {layer.name, nominal_operations(problem), nominal_bytes(problem), *times[0], *times[1], *times[2]});
  }
  return series;
}

/// Empty if cuDNN ran no layer.
std::string speed_up_chart(const Series& series) {
  constexpr double kRow = 18;
  constexpr double kTop = 56;
  std::vector<double> ratios{1};
  for (const Point& point : series.points) {
    if (point.cudnn_us > 0) ratios.push_back(point.cudnn_us / point.convoy_us);
  }
  if (ratios.size() == 1) return "";
  const Axis across(ratios, 230, kWidth - 50);
  const double bottom = kTop + kRow * static_cast<double>(series.points.size());
  Svg svg(kWidth, bottom + 12);
  svg.text(kWidth / 2, 16, "middle", "Speed-up over cuDNN: " + series.title);
  for (const double tick : across.ticks()) {
    svg.line(across(tick), kTop - 4, across(tick), bottom, tick == 1 ? "black" : kGrid);
    svg.text(across(tick), kTop - 14, "middle", text(tick, "×"));
  }
  double middle = kTop - kRow / 2;
  for (const Point& point : series.points) {
    middle += kRow;
    svg.text(220, middle, "end", point.name);
    const double ratio = point.cudnn_us > 0 ? point.cudnn_us / point.convoy_us : 1;
    const double right = across(std::max(ratio, 1.0));
    const double left = across(std::min(ratio, 1.0));
    svg.rectangle(left, middle - 6, right - left, 12, ratio >= 1 ? kConvoy : kCudnn);
    svg.text(right + 4, middle, "start",
             point.cudnn_us > 0 ? text(std::round(100 * ratio) / 100) : "cuDNN has no engine");
  }
  return svg.finished();
}

/// The ceilings are those that the floors imply, which is exact over the layers' range of intensity, so only that is
/// drawn.
std::string roofline_chart(const Series& series) {
  constexpr double kHeight = 440;
  std::vector<double> intensities;
  std::vector<double> rates;
  double bandwidth = 0;
  double peak = 0;
  for (const Point& point : series.points) {
    intensities.push_back(point.intensity());
    for (const double time : {point.convoy_us, point.cudnn_us, point.floor_us}) {
      if (time > 0) rates.push_back(point.tera_rate(time));
    }
    bandwidth = std::max(bandwidth, point.bytes / point.floor_us * 1e-6);
    peak = std::max(peak, point.tera_rate(point.floor_us));
  }
  const Axis across(intensities, 60, kWidth - 30);
  const Axis up(rates, kHeight - 50, 56);
  Svg svg(kWidth, kHeight);
  svg.text(kWidth / 2, 16, "middle", "Roofline: " + series.title);
  svg.text(10, 38, "start", "10¹² operations a second");
  svg.text(kWidth / 2, kHeight - 14, "middle", "operations a byte");
  for (const double tick : across.ticks()) {
    svg.line(across(tick), up.first, across(tick), up.last, kGrid);
    svg.text(across(tick), up.first + 14, "middle", text(tick));
  }
  for (const double tick : up.ticks()) {
    svg.line(across.first, up(tick), across.last, up(tick), kGrid);
    svg.text(across.first - 6, up(tick), "end", text(tick));
  }
  const auto [least, most] = std::minmax_element(intensities.begin(), intensities.end());
  const double ridge = std::clamp(peak / bandwidth, *least, *most);
  svg.line(across(*least), up(std::min(peak, *least * bandwidth)), across(ridge), up(peak), "black");
  svg.line(across(ridge), up(peak), across(*most), up(peak), "black");
  for (const Point& point : series.points) {
    if (point.cudnn_us > 0) svg.dot(across(point.intensity()), up(point.tera_rate(point.cudnn_us)), kCudnn, point.name);
    svg.dot(across(point.intensity()), up(point.tera_rate(point.convoy_us)), kConvoy, point.name);
  }
  svg.dot(kWidth - 260, 38, kConvoy, "convoy");
  svg.text(kWidth - 252, 38, "start", "convoy");
  svg.dot(kWidth - 180, 38, kCudnn, "cuDNN");
  svg.text(kWidth - 172, 38, "start", "cuDNN");
  svg.line(kWidth - 105, 38, kWidth - 85, 38, "black");
  svg.text(kWidth - 80, 38, "start", "the floor");
  return svg.finished();
}

Status write_chart(const Run& run, const char* kind, const std::string& content) {
  if (content.empty()) return {};
  std::string name = run.title();
  std::replace_if(name.begin(), name.end(), [](unsigned char c) { return c < 128 && std::isalnum(c) == 0; }, '_');
  const std::string path = (std::filesystem::path(run.charts) / text(name, "_", kind, ".svg")).string();
  if (const auto old = dev::read_file(path); !old->empty() && old->rfind(Svg::kFirstLine, 0) != 0) {
    return invalid(path, " was not drawn by convoy_bench; move it, or name another folder");
  }
  std::error_code ignored;
  std::filesystem::create_directories(run.charts, ignored);
  if (!(std::ofstream(path) << content << std::flush)) return invalid("cannot write ", path);
  std::printf("drew %s\n", path.c_str());
  return {};
}

}  // namespace

Status draw_charts(const std::vector<Run>& runs) {
  bool wanted = false;
  bool drawn = false;
  for (const Run& run : runs) {
    wanted = wanted || !run.charts.empty();
    if (run.charts.empty() || !run.is_convolution()) continue;
    const Result<std::string> content = dev::read_file(run.csv);
    CONVOY_TRY(content.status());
    const Result<Series> series = series_of(run, *content);
    if (!series.ok()) return invalid(run.csv, ": ", series.status().message());
    if (series->points.empty()) continue;
    CONVOY_TRY(write_chart(run, "speedup", speed_up_chart(*series)));
    CONVOY_TRY(write_chart(run, "roofline", roofline_chart(*series)));
    drawn = true;
  }
  return drawn || !wanted ? Status{}
                          : invalid("there is nothing to draw: --csv has no row of convolutions from these runs");
}

}  // namespace convoy::bench

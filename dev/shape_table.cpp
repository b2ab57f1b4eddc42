#include "dev/shape_table.hpp"

#include <map>

#include "convoy/core/check_problem.hpp"
#include "dev/csv.hpp"

namespace convoy::dev {
namespace {

using detail::invalid;

Result<Layer> layer_of(const CsvRow& row, const std::vector<std::string>& numeric_columns) {
  std::map<std::string, std::int64_t> v;
  for (const std::string& column : numeric_columns) {
    const Result<std::int64_t> value = row.integer(column, column == "n" || column.rfind("pad", 0) == 0 ? 0 : 1);
    CONVOY_TRY(value.status());
    v[column] = *value;
  }
  const Result<std::int64_t> count = row.integer("count", 1, 1);
  CONVOY_TRY(count.status());
  const Layer layer{row.cells.at("name"),
                    {v["n"], v["c"], v["h"], v["w"]},
                    {v["k"], v["c"] / v["groups"], v["r"], v["s"]},
                    Conv2d{}
                        .stride(v["stride_h"], v["stride_w"])
                        .dilation(v["dilation_h"], v["dilation_w"])
                        .padding_before(v["pad_top"], v["pad_left"])
                        .padding_after(v["pad_bottom"], v["pad_right"])
                        .groups(v["groups"]),
                    *count};
  if (layer.name.empty()) return invalid("line ", row.line, ": the name is empty");
  const Status valid = detail::check_problem(Problem::forward(
      {DataType::fp32, NCHW, layer.x}, {DataType::fp32, KCRS, layer.w}, {DataType::fp32, NCHW, layer.y()}, layer.conv));
  if (!valid.ok()) return invalid("line ", row.line, ": ", valid.message());
  return layer;
}

}  // namespace

Result<std::vector<Layer>> parse_shape_table(std::string_view content) {
  const std::vector<std::string> numeric_columns{
      "n",        "c",       "h",          "w",        "k",         "r",          "s",          "stride_h",
      "stride_w", "pad_top", "pad_bottom", "pad_left", "pad_right", "dilation_h", "dilation_w", "groups"};
  const Result<std::vector<CsvRow>> rows = parse_csv(content, numeric_columns);
  CONVOY_TRY(rows.status());
  std::vector<Layer> layers;
  for (const CsvRow& row : *rows) {
    const Result<Layer> layer = layer_of(row, numeric_columns);
    CONVOY_TRY(layer.status());
    layers.push_back(*layer);
  }
  return layers;
}

Result<std::vector<Layer>> read_shape_table(const std::string& path) {
  const Result<std::string> content = read_file(path);
  CONVOY_TRY(content.status());
  Result<std::vector<Layer>> layers = parse_shape_table(*content);
  if (!layers.ok()) return invalid(path, ": ", layers.status().message());
  return layers;
}

}  // namespace convoy::dev

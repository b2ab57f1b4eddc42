#include "bench/common/shape_table.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <sstream>

#include "bench/common/csv.hpp"
#include "convoy/core/check_problem.hpp"

namespace convoy::dev {
namespace {

using detail::invalid;

const std::vector<std::string> kNumericColumns{
    "n",        "c",       "h",          "w",        "k",         "r",          "s",          "stride_h",
    "stride_w", "pad_top", "pad_bottom", "pad_left", "pad_right", "dilation_h", "dilation_w", "groups"};

const std::vector<std::string> kDepthColumns{"d", "t", "stride_d", "pad_front", "pad_back", "dilation_d"};

bool has_depth(const CsvRow& row) {
  return std::any_of(kDepthColumns.begin(), kDepthColumns.end(),
                     [&](const auto& key) { return row.cells.count(key) != 0; });
}

std::vector<std::string> columns_of(const CsvRow& row) {
  std::vector<std::string> columns = kNumericColumns;
  if (has_depth(row)) columns.insert(columns.end(), kDepthColumns.begin(), kDepthColumns.end());
  return columns;
}

Result<Layer> layer_of(const CsvRow& row) {
  std::map<std::string, std::int64_t> v;
  for (const std::string& column : columns_of(row)) {
    if (row.cells.count(column) == 0)
      return invalid("line ", row.line, ": there is no column named ", column, ", which a 3-D table needs");
    const Result<std::int64_t> value = row.integer(column, column == "n" || column.rfind("pad", 0) == 0 ? 0 : 1);
    CONVOY_TRY(value.status());
    v[column] = *value;
  }
  const Result<std::int64_t> count = row.integer("count", 1, 1);
  CONVOY_TRY(count.status());
  const AnyConv conv = Conv3d{}
                           .stride(v["stride_d"], v["stride_h"], v["stride_w"])
                           .dilation(v["dilation_d"], v["dilation_h"], v["dilation_w"])
                           .padding_before(v["pad_front"], v["pad_top"], v["pad_left"])
                           .padding_after(v["pad_back"], v["pad_bottom"], v["pad_right"])
                           .groups(v["groups"]);
  const int rank = has_depth(row) ? 3 : 2;
  const Layer layer{row.cells.at("name"), AnyShape{v["n"], v["c"], v["d"], v["h"], v["w"]}.with_rank(rank),
                    AnyShape{v["k"], v["c"] / v["groups"], v["t"], v["r"], v["s"]}.with_rank(rank),
                    rank == 3 ? conv : AnyConv(Conv2d(conv)), *count};
  if (layer.name.empty()) return invalid("line ", row.line, ": the name is empty");
  const Status valid = detail::check_problem(layer.problem(Pass::forward, DataType::fp32, NCHW));
  // A row over one of convoy's limits is still a convolution, whose other passes may run.
  if (valid.code() == StatusCode::invalid_argument) return invalid("line ", row.line, ": ", valid.message());
  return layer;
}

}  // namespace

Problem Layer::problem(Pass pass, DataType type, Layout layout) const {
  const TensorDesc input(type, with_rank(layout, x.rank()), x);
  const TensorDesc output(type, input.layout, y());
  if (pass == Pass::backward_filter) {  // Its dw cannot have lanes.
    return Problem::backward_filter(input, output, {type, with_rank(layout == NHWC ? KRSC : KCRS, w.rank()), w}, conv);
  }
  const FilterLayout usual = std::array{KCRS, KRSC, KCRS_VECT_C4, KCRS_VECT_C32}.at(static_cast<std::size_t>(layout));
  const FilterDesc filter(is_fp8(type) ? DataType::e4m3 : type, with_rank(usual, w.rank()), w);
  return pass == Pass::forward ? Problem::forward(input, filter, output, conv)
                               : Problem::backward_data(output, filter, input, conv);
}

Result<std::vector<Layer>> parse_shape_table(std::string_view content) {
  const Result<std::vector<CsvRow>> rows = parse_csv(content, kNumericColumns);
  CONVOY_TRY(rows.status());
  std::vector<Layer> layers;
  for (const CsvRow& row : *rows) {
    const Result<Layer> layer = layer_of(row);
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

Result<Layer> parse_shape(std::string_view words) {
  std::string spaced(words);
  std::replace(spaced.begin(), spaced.end(), ',', ' ');
  std::istringstream stream(spaced);
  CsvRow row{1, {{"name", "shape"}}};
  for (std::string word; stream >> word;) {
    const std::string key = word.substr(0, word.find('='));
    const bool is_known = key == "stride" || key == "pad" || key == "dilation" ||
                          std::count(kNumericColumns.begin(), kNumericColumns.end(), key) != 0 ||
                          std::count(kDepthColumns.begin(), kDepthColumns.end(), key) != 0;
    if (!is_known || key == word) {
      return invalid('"' + word,
                     "\" is not KEY=NUMBER for one of n, c, d, h, w, k, t, r, s, stride, pad, dilation and groups");
    }
    if (!row.cells.emplace(key, word.substr(key.size() + 1)).second) return invalid(key, " is given twice");
  }
  for (const char* key : {"c", "h", "k"}) {
    if (row.cells.count(key) == 0) return invalid(key, " is missing");
  }
  row.cells.insert({{"n", "1"}, {"r", "1"}, {"stride", "1"}, {"pad", "0"}, {"dilation", "1"}, {"groups", "1"}});
  row.cells.insert({{"w", row.cells["h"]}, {"s", row.cells["r"]}});
  if (has_depth(row)) row.cells.insert({{"d", "1"}, {"t", row.cells["r"]}});
  for (const std::string& column : columns_of(row))
    row.cells.emplace(column, row.cells[column.substr(0, column.find('_'))]);
  Result<Layer> layer = layer_of(row);
  if (!layer.ok()) return invalid(layer.status().message().substr(std::string_view("line 1: ").size()));
  return layer;
}

}  // namespace convoy::dev

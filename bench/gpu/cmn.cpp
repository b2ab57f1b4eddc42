// The contest for one batch of crop-mirror-normalize.

#include "bench/common/csv.hpp"
#include "bench/gpu/floor.hpp"
#include "bench/gpu/images.hpp"
#include "bench/gpu/preprocessing.hpp"
#include "convoy/convoy.hpp"

namespace convoy::bench {
namespace {

const std::vector<std::string> kSizes{"n", "min_h", "max_h", "min_w", "max_w", "c", "crop_h", "crop_w", "out_channels"};

/// Reads the columns that a table has if it resizes.
Result<ImageLayer> with_resizing(ImageLayer layer, const dev::CsvRow& row) {
  const auto choose = [&](const std::string& column, const std::vector<std::string>& words) -> Result<int> {
    const std::string cell = row.cells.count(column) != 0 ? row.cells.at(column) : "";
    std::string all;
    for (const std::string& word : words) {
      if (word == cell) return static_cast<int>(&word - words.data());
      all += " " + word;
    }
    return detail::invalid("line ", row.line, ": ", column, " is \"", cell, "\"; make it one of", all);
  };
  const Result<int> filter = choose("filter", {"nearest", "opencv_bilinear", "pillow_bilinear", "pillow_bicubic"});
  const Result<int> source = choose("source", {"bgr", "nv12"});
  const Result<int> fit = choose("fit", {"random_crop", "letterbox"});
  for (const Result<int>* choice : {&filter, &source, &fit}) CONVOY_TRY(choice->status());
  layer.filter = static_cast<Interpolation>(*filter + 1);
  layer.is_nv12 = *source == 1;
  layer.is_letterboxed = *fit == 1;
  if (layer.min_h <= layer.max_h && layer.min_w <= layer.max_w && layer.channels == 3 && layer.output.c() >= 3 &&
      layer.max_h <= 8 * layer.min_w && layer.max_w <= 8 * layer.min_h) {
    return layer;
  }
  return detail::invalid("line ", row.line,
                         ": keep min <= max, the sides within 8 times each other, and c = 3 <= out_channels");
}

Result<ImageLayer> layer_of(const dev::CsvRow& row, const Run& run) {
  std::vector<std::int64_t> sizes;
  for (const std::string& column : kSizes) {
    const Result<std::int64_t> size = row.integer(column, 1);
    CONVOY_TRY(size.status());
    if (*size > (1 << 20))
      return detail::invalid("line ", row.line, ": ", column, " is ", *size, "; keep it within 2^20");
    sizes.push_back(*size);
  }
  const Result<double> share = row.share("mirror_share");
  CONVOY_TRY(share.status());
  const ImageLayer layer{row.cells.at("name"),
                         sizes[1],
                         sizes[2],
                         sizes[3],
                         sizes[4],
                         sizes[5],
                         {run.batch.value_or(sizes[0]), sizes[8], sizes[6], sizes[7]},
                         *share};
  if (row.cells.count("filter") + row.cells.count("source") + row.cells.count("fit") > 0)
    return with_resizing(layer, row);
  if (layer.output.h() <= layer.min_h && layer.min_h <= layer.max_h && layer.output.w() <= layer.min_w &&
      layer.min_w <= layer.max_w && layer.channels <= layer.output.c()) {
    return layer;
  }
  return detail::invalid("line ", row.line, ": keep crop <= min <= max on both axes, and c <= out_channels");
}

Contest contest_of(const ImageLayer& layer, const Run& run) {
  const std::size_t bytes =
      layer.window_bytes() + TensorDesc(run.type(), run.tensor_layout(), layer.output).span_bytes();
  const int sets = sets_for(bytes);
  const auto images = std::make_shared<const Images>(layer, sets);
  const TensorDesc y = images->output(run.type(), run.tensor_layout());
  const Buffers outputs(y.span_bytes(), sets);
  const bool in_graph = run.pass == "cmn";
  const Launch launch = [=](int set) {
    const ImageBatch batch = in_graph ? images->on_device(set) : images->on_host(set);
    check(crop_mirror_normalize(batch, y, outputs[set], images->normalize(), stream()));
  };
  const Replay replay = in_graph ? Replay(sets, launch) : Replay::without_graph(sets, launch);
  outputs.check_against(images->expected(y), y);
  return {{"crop_mirror_normalize", 0, replay, {std::make_shared<Launch>(launch)}},
          {},
          floor_seconds(static_cast<double>(bytes), 0, run.dtype)};
}

}  // namespace

Result<std::vector<Entry>> cmn_entries(const Run& run) {
  const Result<std::string> content = dev::read_file(run.shapes);
  CONVOY_TRY(content.status());
  std::vector<std::string> columns = kSizes;
  columns.emplace_back("mirror_share");
  const Result<std::vector<dev::CsvRow>> rows = dev::parse_csv(*content, columns);
  if (!rows.ok()) return detail::invalid(run.shapes, ": ", rows.status().message());
  std::vector<Entry> entries;
  for (const dev::CsvRow& row : *rows) {
    const Result<ImageLayer> layer = layer_of(row, run);
    if (!layer.ok()) return detail::invalid(run.shapes, ": ", layer.status().message());
    entries.push_back({layer->name, 1, layer->output.n(), [layer = *layer, run] { return contest_of(layer, run); }});
  }
  return entries;
}

}  // namespace convoy::bench

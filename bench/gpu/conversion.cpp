// The contests for conversions between layouts and types.
#include "bench/gpu/floor.hpp"
#include "bench/gpu/images.hpp"
#include "bench/gpu/preprocessing.hpp"
#include "convoy/convoy.hpp"

namespace convoy::bench {
namespace {

TensorDesc tensor_of(DataType type, Layout layout, const Shape2d& shape) {
  TensorDesc desc(type, layout, shape);
  if (is_integer(type)) desc.quantization.scale = 1 / 127.0F;
  return desc;
}

Contest contest_of(const TensorDesc& from, const TensorDesc& to, const Run& run) {
  const std::size_t bytes = from.span_bytes() + to.span_bytes();
  const int sets = sets_for(bytes);
  const Buffers sources(from.span_bytes(), sets);
  const Buffers destinations(to.span_bytes(), sets);
  for (int set = 0; set < sets; ++set) fill_random(sources[set], from.type, from.span(), 1);
  const Launch launch = [=](int set) { check(convoy::convert(from, sources[set], to, destinations[set], stream())); };
  const Replay replay(sets, launch);
  destinations.check_against(values_of(from, sources[0], from.quantization.scale / to.quantization.scale), to);
  return {{"convert", 0, replay, {std::make_shared<Launch>(launch)}},
          {},
          floor_seconds(static_cast<double>(bytes), 0, run.dtype)};
}

}  // namespace

Result<std::vector<dev::Layer>> layers_with_input(const Run& run) {
  const Result<std::vector<dev::Layer>> table = run.layers();
  CONVOY_TRY(table.status());
  std::vector<dev::Layer> layers;
  for (const dev::Layer& layer : *table) {
    if (layer.x.elements() > 0) layers.push_back(layer);
  }
  return layers;
}

Result<std::vector<Entry>> conversion_entries(const Run& run) {
  const Result<std::vector<dev::Layer>> layers = layers_with_input(run);
  CONVOY_TRY(layers.status());
  std::vector<Entry> entries;
  for (const dev::Layer& layer : *layers) {
    const TensorDesc from = tensor_of(run.type(), run.tensor_layout(), layer.x);
    const auto add = [&](DataType type, Layout layout) {
      const TensorDesc to = tensor_of(type, layout, layer.x);
      entries.push_back({detail::text(layer.name, ":", type, ":", layout), layer.count, layer.x.n(),
                         [from, to, run] { return contest_of(from, to, run); }});
    };
    const Layout other = from.layout == NHWC ? NCHW : NHWC;
    add(from.type, other);
    if (from.type == DataType::fp16) {
      add(DataType::int8, NCHW_VECT_C32);
    } else {
      add(DataType::fp16, other);
    }
  }
  return entries;
}

}  // namespace convoy::bench

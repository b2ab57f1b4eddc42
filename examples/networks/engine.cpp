#include "engine.hpp"

#include <algorithm>
#include <cmath>
#include <cstdint>

namespace networks {
namespace {

using convoy::DataType;

void convert_on_host(const convoy::TensorDesc& from, const void* source, const convoy::TensorDesc& to,
                     void* destination) {
  convoy::CpuContext cpu;
  check(convoy::convert(from, source, to, destination, cpu));
}

/// A tensor that is never negative gains a bit as UINT8. Pooling and upsampling move integers as they are, so their
/// input and output share a range.
std::vector<convoy::TensorDesc> describe_tensors(const Model& model, DataType type, std::vector<Range> ranges) {
  std::vector<convoy::TensorDesc> tensors;
  tensors.reserve(model.tensors.size());
  for (const convoy::Shape2d& shape : model.tensors) tensors.emplace_back(type, convoy::NHWC, shape);
  if (type != DataType::int8) return tensors;
  if (ranges.size() != tensors.size()) throw std::runtime_error("INT8 needs the range of each tensor");
  for (const Layer& layer : model.layers) {
    if (layer.operation == Operation::convolution) continue;
    Range& x = ranges[layer.x.tensor];
    Range& y = ranges[layer.y.tensor];
    x = y = {std::min(x.lowest, y.lowest), std::max(x.highest, y.highest)};
  }
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    const bool is_signed = ranges[i].lowest < 0;
    tensors[i].type = is_signed ? DataType::int8 : DataType::uint8;
    tensors[i].quantization.scale = std::max({-ranges[i].lowest, ranges[i].highest, 1e-20F}) / (is_signed ? 127 : 255);
  }
  for (const View& output : model.outputs) {
    tensors[output.tensor] = {DataType::fp16, convoy::NHWC, model.tensors[output.tensor]};
  }
  return tensors;
}

/// Stretches each output channel's weights over INT8's range, and returns the scales that undo it.
std::vector<float> stretch_channels(std::vector<float>& filter, std::int64_t channels) {
  std::vector<float> scales;
  const auto length = static_cast<std::ptrdiff_t>(filter.size()) / channels;
  for (auto first = filter.begin(); first != filter.end(); first += length) {
    float largest = 1e-20F;
    std::for_each(first, first + length, [&](float weight) { largest = std::max(largest, std::fabs(weight)); });
    const float scale = scales.emplace_back(largest / 127);
    std::for_each(first, first + length, [&](float& weight) { weight /= scale; });
  }
  return scales;
}

Resampling resampling_of(Operation operation, const Placed& x, const Placed& y) {
  const auto i = [](std::int64_t value) { return static_cast<int>(value); };
  const auto items = [&](std::int64_t elements) {
    return i(elements * size_of(x.desc.type) / sizeof(Resampling::Item));
  };
  return {operation == Operation::max_pool,
          x.desc.type,
          reinterpret_cast<const Resampling::Item*>(x.data),
          reinterpret_cast<Resampling::Item*>(y.data),
          i(x.desc.shape.h()),
          i(x.desc.shape.w()),
          i(y.desc.shape.h()),
          i(y.desc.shape.w()),
          items(x.desc.strides.w()),
          items(y.desc.strides.w()),
          items(y.desc.shape.c()),
          items(y.desc.shape.elements())};
}

}  // namespace

Engine::Engine(const Model& model, Processor& processor, DataType type, convoy::Options options,
               std::vector<Range> ranges)
    : model_(model), processor_(processor) {
  for (const convoy::TensorDesc& desc : describe_tensors(model, type, std::move(ranges))) {
    tensors_.push_back({desc, memory_.emplace_back(processor.allocate(desc.span_bytes())).get()});
  }
  options.filter_is_prepared = true;
  std::size_t workspace_bytes = 0;
  for (const Layer& layer : model.layers) {
    workspace_bytes = std::max(workspace_bytes, steps_.emplace_back(make_step(layer, options)).plan.workspace_bytes());
  }
  const Memory workspace = memory_.emplace_back(processor.allocate(workspace_bytes));
  for (Step& step : steps_) {
    step.args.workspace = workspace.get();
    step.args.workspace_bytes = workspace_bytes;
  }
}

Engine::Step Engine::make_step(const Layer& layer, const convoy::Options& options) {
  if (layer.operation != Operation::convolution) {
    if (layer.x.shape.c() % 16 != 0) throw std::runtime_error(layer.name + " needs a multiple of 16 channels");
    return {};
  }
  const Placed x = place(layer.x);
  const Placed y = place(layer.y);
  const std::int64_t channels = layer.filter_shape.k();
  const convoy::FilterDesc w(is_integer(x.desc.type) ? DataType::int8 : x.desc.type, convoy::KRSC, layer.filter_shape);
  std::vector<float> weights = layer.filter;
  convoy::Epilogue epilogue = layer.epilogue;
  if (!layer.bias.empty()) epilogue = epilogue.bias({keep(layer.bias), DataType::fp32, channels});
  if (is_integer(w.type))
    epilogue = epilogue.scale({keep(stretch_channels(weights, channels)), DataType::fp32, channels});

  auto problem = convoy::Problem::forward(x.desc, w, y.desc, layer.conv, epilogue.desc());
  convoy::Arguments args(epilogue.pointers());
  args.x = x.data;
  args.y = y.data;
  if (layer.residual_before) {
    problem.epilogue.residual_before = place(*layer.residual_before).desc;
    args.residual_before = place(*layer.residual_before).data;
  }
  if (layer.residual_after) {
    problem.epilogue.residual_after = place(*layer.residual_after).desc;
    args.residual_after = place(*layer.residual_after).data;
  }
  const convoy::Result<convoy::Plan> plan = convoy::make_plan(problem, processor_.kernels(x.desc.type), options);
  if (!plan.ok()) throw std::runtime_error(layer.name + ": " + plan.status().message());

  std::vector<char> filter(w.span_bytes());
  // From KCRS to KRSC, as a tensor, because only those are quantised.
  convert_on_host({DataType::fp32, convoy::NCHW, w.shape}, weights.data(), {w.type, convoy::NHWC, w.shape},
                  filter.data());
  char* const prepared = memory_.emplace_back(processor_.allocate(plan->prepared_filter_bytes())).get();
  args.prepared_filter = processor_.prepare(*plan, upload(filter.data(), filter.size()).get(), prepared);
  return {*plan, args};
}

Memory Engine::upload(const void* data, std::size_t bytes) const {
  Memory memory = processor_.allocate(bytes);
  processor_.copy(memory.get(), data, bytes);
  return memory;
}

const void* Engine::keep(const std::vector<float>& values) {
  return memory_.emplace_back(upload(values.data(), values.size() * sizeof(float))).get();
}

Placed Engine::place(const View& view) const {
  Placed placed = tensors_[view.tensor];
  placed.desc.shape = view.shape;  // The strides stay those of the whole tensor.
  placed.data += view.first_channel * size_of(placed.desc.type);
  return placed;
}

void Engine::set_input(const std::vector<float>& values) {
  const Placed input = place(model_.input);
  const convoy::TensorDesc given(DataType::fp32, convoy::NHWC, input.desc.shape);
  if (values.size() != given.span()) throw std::runtime_error("the input is not of the model's size");
  std::vector<char> converted(input.desc.span_bytes());
  convert_on_host(given, values.data(), input.desc, converted.data());
  processor_.copy(input.data, converted.data(), converted.size());
}

std::vector<float> Engine::read(const View& view) const {
  const Placed placed = place(view);
  std::vector<char> stored(placed.desc.span_bytes());
  processor_.copy(stored.data(), placed.data, stored.size());
  std::vector<float> values(static_cast<std::size_t>(view.shape.elements()));
  convert_on_host(placed.desc, stored.data(), {DataType::fp32, convoy::NHWC, view.shape}, values.data());
  return values;
}

std::vector<float> Engine::read_outputs() const {
  std::vector<float> all;
  for (const View& output : model_.outputs) {
    const std::vector<float> values = read(output);
    all.insert(all.end(), values.begin(), values.end());
  }
  return all;
}

void Engine::run() const {
  for (std::size_t index = 0; index < steps_.size(); ++index) run_layer(index);
}

void Engine::run_layer(std::size_t index) const {
  const Layer& layer = model_.layers[index];
  if (layer.operation == Operation::convolution) return processor_.run(steps_[index].plan, steps_[index].args);
  processor_.run(resampling_of(layer.operation, place(layer.x), place(layer.y)));
}

void Engine::widen(std::vector<Range>& ranges) const {
  ranges.resize(tensors_.size());
  for (std::size_t i = 0; i < ranges.size(); ++i) {
    for (const float value : read({i, model_.tensors[i]})) {
      ranges[i] = {std::min(ranges[i].lowest, value), std::max(ranges[i].highest, value)};
    }
  }
}

double relative_error(const std::vector<float>& values, const std::vector<float>& expected) {
  double difference = 0;
  double norm = 0;
  for (std::size_t i = 0; i < expected.size(); ++i) {
    difference += std::pow(double{values.at(i)} - expected[i], 2);
    norm += std::pow(double{expected[i]}, 2);
  }
  return std::sqrt(difference / norm);
}

}  // namespace networks

#include "bench/cpu/contender.hpp"

#if defined(CONVOY_BENCH_HAS_ONEDNN)

#include <array>
#include <unordered_map>
#include <utility>

#include <dnnl.hpp>

namespace convoy::bench {
namespace {

using Memory = dnnl::memory;
using Tag = Memory::format_tag;
using Type = Memory::data_type;

DataType type_of(const Memory& memory) {
  const Type type = memory.get_desc().get_data_type();
  if (type == Type::f32) return DataType::fp32;
  return type == Type::s8 ? DataType::int8 : DataType::uint8;
}

dnnl::primitive_attr attributes_of(const Workload& workload) {
  dnnl::primitive_attr attributes;
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);  // So that no run allocates.
  if (!workload.scales.empty()) {
    attributes.set_scales_mask(DNNL_ARG_WEIGHTS, workload.layer.conv.group_count() > 1 ? 3 : 1);
  }
  if (!workload.bias.empty()) {
    dnnl::post_ops relu;
    relu.append_eltwise(dnnl::algorithm::eltwise_relu, 0, 0);
    attributes.set_post_ops(relu);
  }
  return attributes;
}

Memory::dims dims_of(const AnyShape& shape) {
  Memory::dims dims(static_cast<std::size_t>(shape.axes()));
  for (int axis = 0; axis < shape.axes(); ++axis) dims[axis] = shape[axis];
  return dims;
}

Contender make(const Workload& workload) {
  const auto& [name, x, w, conv, count] = workload.layer;
  Memory::dims strides, gaps, before, after;
  for (int index = 0; index < x.rank(); ++index) {
    const ConvAxis axis = conv.axis(index, x, w);
    strides.push_back(axis.stride);
    gaps.push_back(axis.dilation - 1);
    before.push_back(axis.pad_before);
    after.push_back(axis.pad_after);
  }
  const Problem problem = workload.layer.problem(Pass::forward, DataType::fp32, workload.is_nhwc ? NHWC : NCHW);
  Memory::dims filter = dims_of(w), filter_layout = dims_of(problem.w.strides);
  if (const std::int64_t groups = conv.group_count(); groups > 1) {
    filter[0] /= groups;
    filter_layout.insert(filter_layout.begin(), filter[0] * filter_layout[0]);
    filter.insert(filter.begin(), groups);
  }

  const dnnl::engine engine(dnnl::engine::kind::cpu, 0);
  dnnl::stream stream(engine);
  const auto filled = [&](const Memory::desc& desc, const std::vector<float>& values) {
    Memory memory(desc, engine);
    store_all(memory.get_data_handle(), type_of(memory), values);
    return memory;
  };
  const Type type = workload.scales.empty() ? Type::f32 : Type::s8;
  const Tag layout =
      std::array{Tag::nchw, Tag::nhwc, Tag::ncdhw, Tag::ndhwc}.at(2 * (x.rank() - 2) + (workload.is_nhwc ? 1 : 0));
  const Memory::desc source(dims_of(x), type == Type::s8 ? Type::u8 : type, layout);
  const Memory::desc destination(dims_of(problem.y.shape), type, layout);
  const Memory::desc any_filter(filter, type, Tag::any), channels({w.k()}, Type::f32, Tag::x);
  const Memory input = filled(source, workload.x), output = filled(destination, workload.y);
  Memory given = filled({filter, type, filter_layout}, workload.w);

  constexpr auto kAlgorithm = dnnl::algorithm::convolution_auto;
  const dnnl::primitive_attr attributes = attributes_of(workload);
  const dnnl::convolution_forward::primitive_desc forward(
      engine, workload.pass == Pass::forward ? dnnl::prop_kind::forward_inference : dnnl::prop_kind::forward_training,
      kAlgorithm, source, any_filter, workload.bias.empty() ? Memory::desc() : channels, destination, strides, gaps,
      before, after, attributes);
  dnnl::primitive_desc plan = forward;
  std::unordered_map<int, Memory> arguments{{DNNL_ARG_SRC, input}, {DNNL_ARG_DST, output}};
  if (workload.pass == Pass::backward_data) {
    plan = dnnl::convolution_backward_data::primitive_desc(engine, kAlgorithm, source, any_filter, destination, strides,
                                                           gaps, before, after, forward, attributes);
    arguments = {{DNNL_ARG_DIFF_SRC, input}, {DNNL_ARG_DIFF_DST, output}};
  }
  const bool writes_filter = workload.pass == Pass::backward_filter;
  if (writes_filter) {
    plan = dnnl::convolution_backward_weights::primitive_desc(engine, kAlgorithm, source, any_filter, destination,
                                                              strides, gaps, before, after, forward, attributes);
    arguments = {{DNNL_ARG_SRC, input}, {DNNL_ARG_DIFF_DST, output}};
  }
  Memory preferred(writes_filter ? plan.diff_weights_desc(0) : plan.weights_desc(0), engine);
  dnnl::reorder(given, preferred).execute(stream, given, preferred);
  stream.wait();
  arguments[writes_filter ? DNNL_ARG_DIFF_WEIGHTS : DNNL_ARG_WEIGHTS] = preferred;
  arguments[DNNL_ARG_SCRATCHPAD] = Memory(plan.scratchpad_desc(), engine);
  if (!workload.bias.empty()) arguments[DNNL_ARG_BIAS] = filled(channels, workload.bias);
  if (!workload.scales.empty()) arguments[DNNL_ARG_ATTR_SCALES | DNNL_ARG_WEIGHTS] = filled(channels, workload.scales);

  const Memory result = std::array{output, input, given}.at(static_cast<std::size_t>(workload.pass));
  return {plan.impl_info_str(),
          [engine, stream, arguments, convolution = dnnl::primitive(plan)]() mutable {
            convolution.execute(stream, arguments);
            stream.wait();
            return Status{};
          },
          [=, is_stale = writes_filter](std::int64_t index) mutable {
            if (std::exchange(is_stale, false)) dnnl::reorder(preferred, given).execute(stream, preferred, given);
            stream.wait();
            return detail::load_real(result.get_data_handle(), index, type_of(result));
          }};
}

}  // namespace

Result<Contender> make_onednn_contender(const Workload& workload) {
  if (!workload.scales.empty() && !workload.is_nhwc) {
    return detail::unsupported("oneDNN has only a reference kernel for INT8 in NCHW, which takes seconds");
  }
  try {
    return make(workload);
  } catch (const dnnl::error& error) {
    return detail::unsupported("oneDNN: ", error.what());
  }
}

}  // namespace convoy::bench

#else

convoy::Result<convoy::bench::Contender> convoy::bench::make_onednn_contender(const Workload& /*workload*/) {
  return detail::unsupported("built without oneDNN");
}

#endif

#include "bench/cpu/contender.hpp"

#if defined(CONVOY_BENCH_HAS_ONEDNN)

#include <cstring>
#include <unordered_map>

#include <dnnl.hpp>

namespace convoy::bench {
namespace {

using Memory = dnnl::memory;
using Tag = Memory::format_tag;

Memory::desc describe(const Memory::dims& extents, Tag tag) { return {extents, Memory::data_type::f32, tag}; }

Memory filled(const Memory::desc& desc, const dnnl::engine& engine, const std::vector<float>& values) {
  Memory memory(desc, engine);
  if (!values.empty()) std::memcpy(memory.get_data_handle(), values.data(), values.size() * sizeof(float));
  return memory;
}

Contender make(const Workload& workload) {
  const auto& [name, x, w, conv, count] = workload.layer;
  const Shape2d y = workload.layer.y();
  const ConvAxis rows = conv.axis(0, x, w), columns = conv.axis(1, x, w);
  const std::int64_t groups = conv.group_count();
  const Tag layout = workload.is_nhwc ? Tag::nhwc : Tag::nchw;
  Memory::dims filter{w.k() / groups, w.c(), w.r(), w.s()};
  Tag filter_layout = workload.is_nhwc ? Tag::ohwi : Tag::oihw;
  if (groups > 1) {
    filter.insert(filter.begin(), groups);
    filter_layout = workload.is_nhwc ? Tag::gohwi : Tag::goihw;
  }

  dnnl::primitive_attr attributes;
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);  // So that no run allocates.
  Memory::desc bias;
  if (!workload.bias.empty()) {
    bias = describe({w.k()}, Tag::x);
    dnnl::post_ops relu;
    relu.append_eltwise(dnnl::algorithm::eltwise_relu, 0, 0);
    attributes.set_post_ops(relu);
  }
  const dnnl::engine engine(dnnl::engine::kind::cpu, 0);
  dnnl::stream stream(engine);
  const dnnl::convolution_forward::primitive_desc plan(
      engine, dnnl::prop_kind::forward_inference, dnnl::algorithm::convolution_auto,
      describe({x.n(), x.c(), x.h(), x.w()}, layout), describe(filter, Tag::any), bias,
      describe({y.n(), y.c(), y.h(), y.w()}, layout), {rows.stride, columns.stride},
      {rows.dilation - 1, columns.dilation - 1}, {rows.pad_before, columns.pad_before},
      {rows.pad_after, columns.pad_after}, attributes);

  Memory given = filled(describe(filter, filter_layout), engine, workload.w);
  Memory reordered(plan.weights_desc(), engine);
  dnnl::reorder(given, reordered).execute(stream, given, reordered);
  stream.wait();
  const Memory output(plan.dst_desc(), engine);
  const std::unordered_map<int, Memory> arguments{{DNNL_ARG_SRC, filled(plan.src_desc(), engine, workload.x)},
                                                  {DNNL_ARG_WEIGHTS, reordered},
                                                  {DNNL_ARG_BIAS, filled(bias, engine, workload.bias)},
                                                  {DNNL_ARG_SCRATCHPAD, Memory(plan.scratchpad_desc(), engine)},
                                                  {DNNL_ARG_DST, output}};
  return {plan.impl_info_str(),
          [engine, stream, arguments, convolution = dnnl::convolution_forward(plan)]() mutable {
            convolution.execute(stream, arguments);
            stream.wait();
            return Status{};
          },
          [output](std::int64_t index) { return static_cast<const float*>(output.get_data_handle())[index]; }};
}

}  // namespace

Result<Contender> make_onednn_contender(const Workload& workload) {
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

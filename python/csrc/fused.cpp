#include "fused.hpp"

#include <ATen/ops/empty.h>

#include "describe.hpp"

namespace convoy_torch {
namespace {

using convoy::Problem, convoy::Status;

/// `Stage` is a Prologue or an Epilogue.
template <class Stage>
Stage activated(const Stage& stage, const Activation& activation) {
  const std::string& name = activation.name;
  const auto parameter = [&](std::size_t index) { return static_cast<float>(activation.parameters.at(index)); };
  if (name == "relu") return stage.relu();
  if (name == "clamp") return stage.clamp(parameter(0), parameter(1));
  if (name == "leaky_relu") return stage.leaky_relu(parameter(0));
  if (name == "silu") return stage.silu();
  if (name == "gelu") return stage.gelu();
  if (name == "hardswish") return stage.hard_swish();
  if (name == "sigmoid") return stage.sigmoid();
  TORCH_CHECK(name.empty(), "convoy: there is no activation called ", name);
  return stage;
}

convoy::PaddingMode padding_mode_of(const std::string& name) {
  using convoy::PaddingMode;
  for (const auto mode : {PaddingMode::zeros, PaddingMode::reflect, PaddingMode::replicate, PaddingMode::circular}) {
    if (name == to_string(mode)) return mode;
  }
  TORCH_CHECK(false, "convoy: there is no padding mode called ", name);
}

/// All on which a plan depends, among the problems that run_formula() makes. A plan holds the activations' parameters.
std::vector<double> key_of(const Problem& problem, const convoy::Options& options) {
  std::vector<double> key;
  const auto add = [&](auto... values) { (key.push_back(static_cast<double>(values)), ...); };
  const auto add_array = [&](const auto& array) {
    add(array.type, array.layout, array.alignment);
    for (int axis = 0; axis < array.shape.axes(); ++axis) add(array.shape[axis], array.strides[axis]);
  };
  const convoy::EpilogueDesc& epilogue = problem.epilogue;
  add(problem.pass, options.math, options.tune, problem.conv.group_count(), epilogue.statistics.has_value());
  add_array(problem.x);
  add_array(problem.w);
  add_array(problem.y);
  for (int index = 0; index < problem.x.shape.rank(); ++index) {
    const convoy::ConvAxis axis = problem.conv.axis(index, problem.x.shape, problem.w.shape);
    const convoy::Resampling& resampling = problem.conv.resampling(index + 3 - problem.x.shape.rank());
    add(axis.stride, axis.dilation, axis.pad_before, axis.pad_after, axis.output_padding);
    add(resampling.upsampling, resampling.shuffle, resampling.padding_mode);
  }
  for (const auto& residual : {epilogue.residual_before, epilogue.residual_after}) {
    add(residual.has_value());
    if (residual) add_array(*residual);
  }
  for (const auto& values : {epilogue.scale, epilogue.bias, problem.prologue.scale, problem.prologue.shift}) {
    add(values.has_value());
    if (values) add(values->type, values->count);
  }
  for (const auto& activation : {epilogue.bound_activation(), problem.prologue.activation}) {
    add(activation.kind, activation.negative_slope, activation.lower, activation.upper);
  }
  return key;
}

Tensor bytes_on(c10::Device device, std::size_t count) {
  return at::empty({static_cast<std::int64_t>(count)}, at::TensorOptions(device).dtype(at::kByte));
}

Status run_formula(const Formula& f, const Tensor& out, const std::optional<Tensor>& statistics,
                   PreparedFilters* prepared) {
  CONVOY_TRY(check_operands(f.input, {&f.weight, &out}));
  const std::int64_t rank = f.input.dim() - 2;
  const Geometry geometry{f.stride,     f.padding_before, f.padding_after, f.dilation,
                          f.transposed, f.output_padding, f.groups};
  CONVOY_TRY(geometry.check(rank));
  TORCH_CHECK(static_cast<std::int64_t>(f.upsample.size()) == rank, "convoy: upsample needs a factor for each axis");
  const auto factors = Geometry::axes(f.upsample);
  const convoy::Conv3d conv = geometry.conv()
                                  .upsample(factors[0], factors[1], factors[2])
                                  .pixel_shuffle(f.pixel_shuffle)
                                  .padding_mode(padding_mode_of(f.padding_mode));
  for (const auto* operand :
       {&f.input_scale, &f.input_shift, &f.scale, &f.bias, &f.residual_before, &f.residual_after}) {
    if (!*operand) continue;
    TORCH_CHECK((*operand)->device() == out.device(), "convoy: a scale, shift, bias or residual is on ",
                (*operand)->device(), "; move it to the input's device, ", out.device());
    CONVOY_TRY(check_type((*operand)->scalar_type()));
  }
  TORCH_CHECK(!statistics || (statistics->device() == out.device() && statistics->is_contiguous()),
              "convoy: statistics must be contiguous, and on the input's device, ", out.device());

  std::vector<Tensor> packed;  // Keeps the contiguous copies until the call has been queued.
  const auto values = [&](const Tensor& given) {
    const Tensor& tensor = packed.emplace_back(given.contiguous());
    return convoy::ChannelValues(tensor.const_data_ptr(), type_of(tensor.scalar_type()), tensor.numel());
  };
  convoy::Prologue prologue = activated(convoy::Prologue{}, f.input_activation);
  if (f.input_scale) prologue = prologue.scale(values(*f.input_scale));
  if (f.input_shift) prologue = prologue.shift(values(*f.input_shift));
  convoy::Epilogue epilogue = activated(convoy::Epilogue{}, f.activation);
  if (f.scale) epilogue = epilogue.scale(values(*f.scale));
  if (f.bias) epilogue = epilogue.bias(values(*f.bias));
  if (statistics) {
    auto* const moments = reinterpret_cast<convoy::Moments*>(statistics->mutable_data_ptr<float>());
    epilogue = epilogue.statistics(moments, statistics->numel() / 2);
  }

  const bool channels_last = out.stride(1) == 1;
  Problem problem =
      Problem::forward(activations(f.input, channels_last), filter(f.weight, channels_last),
                       activations(out, channels_last), conv_in_rank(conv, rank), epilogue.desc(), prologue.desc());
  if (f.transposed) problem.pass = convoy::Pass::backward_data;
  convoy::Arguments args(epilogue.pointers());
  args.x = f.input.const_data_ptr();
  args.w = f.weight.const_data_ptr();
  args.y = out.mutable_data_ptr();
  args.input_scale = prologue.scale_data();
  args.input_shift = prologue.shift_data();
  const auto add_residual = [&](const std::optional<Tensor>& z, auto& desc, const void*& data) {
    if (!z) return;
    desc = activations(z->expand(out.sizes()), channels_last);
    data = z->const_data_ptr();
  };
  add_residual(f.residual_before, problem.epilogue.residual_before, args.residual_before);
  add_residual(f.residual_after, problem.epilogue.residual_after, args.residual_after);
  return prepared != nullptr ? prepared->run(out.device(), problem, args) : run_once(out.device(), problem, args);
}

Status plan_a_sample(c10::Device device, at::ScalarType scalar, const std::string& fusion) {
  CONVOY_TRY(check_device(device));
  CONVOY_TRY(check_type(scalar));
  const convoy::DataType type = type_of(scalar);
  const convoy::TensorDesc x(type, convoy::NHWC, {1, 16, 8, 8});
  const convoy::FilterDesc w(type, convoy::KRSC, {16, 16, 3, 3});
  convoy::Conv2d conv = convoy::Conv2d{}.padding(1);
  if (fusion == "upsample") conv = conv.upsample(2);
  if (fusion == "padding_mode") conv = conv.padding_mode(convoy::PaddingMode::reflect);
  Problem problem = Problem::forward(x, w, {type, convoy::NHWC, conv.output_shape(x.shape, w.shape)}, conv);
  if (fusion == "prologue") problem.prologue = convoy::Prologue{}.silu().desc();
  if (fusion == "statistics") problem.epilogue.statistics = x.shape.c();
  convoy::Options options = options_for(device, problem);
  options.tune = false;
  return make_plan(device, problem, options).status();
}

std::string refusal_of(const Status& status) {
  TORCH_CHECK_WITH(OutOfMemoryError, status.code() != convoy::StatusCode::out_of_memory, "convoy: ", status.message());
  TORCH_CHECK(status.ok() || status.code() == convoy::StatusCode::unsupported, "convoy: ", status.message());
  return status.message();
}

}  // namespace

convoy::Result<const PreparedFilters::Entry*> PreparedFilters::find_or_prepare(c10::Device device,
                                                                               const Problem& problem, const void* w) {
  convoy::Options options = options_for(device, problem);
  options.filter_is_prepared = true;
  std::vector<double> key = key_of(problem, options);
  const std::scoped_lock lock(mutex_);
  if (const auto known = entries_.find(key); known != entries_.end()) return &known->second;
  if (entries_.size() == kMostPlans || is_capturing(device)) return nullptr;

  const convoy::Result<convoy::Plan> plan = make_plan(device, problem, options);
  CONVOY_TRY(plan.status());
  const Tensor memory = bytes_on(device, plan->prepared_filter_bytes());
  const auto prepared = prepare_filter(device, *plan, w, memory.mutable_data_ptr());
  CONVOY_TRY(prepared.status());
  return &entries_.emplace(std::move(key), Entry{*plan, *prepared, memory}).first->second;
}

Status PreparedFilters::run(c10::Device device, const Problem& problem, convoy::Arguments args) {
  const convoy::Result<const Entry*> found = find_or_prepare(device, problem, args.w);
  CONVOY_TRY(found.status());
  const Entry* const entry = *found;
  if (entry == nullptr) return run_once(device, problem, args);
  const Tensor workspace = bytes_on(device, entry->plan.workspace_bytes());
  args.w = nullptr;
  args.prepared_filter = entry->filter;
  args.workspace = workspace.mutable_data_ptr();
  args.workspace_bytes = entry->plan.workspace_bytes();
  return convoy_torch::run(device, entry->plan, args);
}

std::size_t PreparedFilters::size() {
  const std::scoped_lock lock(mutex_);
  return entries_.size();
}

std::string run_fused(const Formula& formula, const Tensor& out, const std::optional<Tensor>& statistics,
                      PreparedFilters* prepared) {
  return refusal_of(run_formula(formula, out, statistics, prepared));
}

std::string why_not_fused(c10::Device device, at::ScalarType type, const std::string& fusion) {
  return refusal_of(plan_a_sample(device, type, fusion));
}

}  // namespace convoy_torch

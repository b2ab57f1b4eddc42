#include "tests/support/case.hpp"

#include <algorithm>
#include <cstdlib>

namespace convoy::test {
namespace {

Shape2d shape_of(const Index& i) { return {i[0], i[1], i[2], i[3]}; }

Shape3d split(const Index& i, std::int64_t frames) { return {i[0], i[1], frames, i[2] / frames, i[3]}; }

bool one_in(Random& random, int n) { return uniform(random, 1, n) == 1; }

Storage random_storage(Random& random, DataType type, bool tidy) {
  Storage storage;
  storage.type = type;
  storage.layout = pick(random, {NCHW, NCHW, NHWC, NHWC, NHWC, NCHW_VECT_C4, NCHW_VECT_C32});
  storage.filter_layout = pick(random, {KCRS, KRSC, RSCK, KCRS_VECT_C4, KCRS_VECT_C32});
  if (!tidy) {
    for (std::int64_t& gap : storage.gaps) gap = pick(random, {0, 0, 0, 1, 3, 8, 16});
    storage.offset = pick(random, {0, 0, 1, 2, 4});
  }
  if (is_integer(type) && one_in(random, 2)) {
    storage.quantization.scale = pick(random, {1.0F, 0.5F, 2.0F});
    storage.quantization.zero_point = static_cast<std::int32_t>(uniform(random, -9, 9));
  }
  if (is_fp8(type)) storage.quantization.scale = pick(random, {1.0F, 0.25F, 2.0F});
  if (type == DataType::uint8) storage.quantization.zero_point += 120;
  return storage;
}

void draw_geometry(Case& c, Random& random, const CaseLimits& limits, bool tidy) {
  Movement& m = c.movement;
  m.groups = one_in(random, 2) ? 1 : uniform(random, 1, limits.groups);
  m.flip = one_in(random, 4);
  const std::int64_t inputs = uniform(random, limits.least_inputs, limits.most_inputs);
  const auto round_if_tidy = [&](std::int64_t n) { return tidy && n > 4 && !one_in(random, 4) ? (n + 7) / 8 * 8 : n; };
  c.x_extents = {uniform(random, 1, limits.batch), inputs * m.groups, 0, 0};
  c.w_extents = {round_if_tidy(uniform(random, 1, limits.most_outputs)) * m.groups, inputs, 0, 0};
  for (std::size_t axis = 0; axis < 2; ++axis) {
    const std::int64_t taps = c.w_extents[axis + 2] = uniform(random, 1, limits.taps);
    m.stride[axis] = one_in(random, 3) ? 1 : uniform(random, 1, limits.stride);
    m.dilation[axis] = one_in(random, 3) ? uniform(random, 1, limits.dilation) : 1;
    const std::int64_t outputs = round_if_tidy(uniform(random, 1, axis == 0 ? limits.rows : limits.columns));
    const std::int64_t window = (taps - 1) * m.dilation[axis] + 1;
    const std::int64_t padded = (outputs - 1) * m.stride[axis] + window + uniform(random, 0, m.stride[axis] - 1);
    m.pad_before[axis] = uniform(random, 0, std::min(window, padded - 1));
    m.pad_after[axis] = uniform(random, 0, std::min(window, padded - 1 - m.pad_before[axis]));
    c.x_extents[axis + 2] = padded - m.pad_before[axis] - m.pad_after[axis];
  }
}

void draw_epilogue(Case& c, Random& random, bool tidy) {
  using A = Activation;
  EpilogueCase& e = c.epilogue;
  const auto float_type = [&] { return pick(random, {DataType::fp32, DataType::fp16, DataType::bf16}); };
  const auto residual = [&] {
    const DataType byte = is_fp8(c.x.type) ? DataType::e4m3 : DataType::int8,
                   other_byte = is_fp8(c.x.type) ? DataType::e5m2 : DataType::uint8;
    Storage z = random_storage(random, pick(random, {c.y.type, c.y.type, float_type(), byte, other_byte}), tidy);
    if (one_in(random, 2)) z.layout = c.y.layout;
    if (one_in(random, 6)) z.broadcast_axis = static_cast<int>(uniform(random, 0, kPixelAxes));
    return z;
  };
  e.alpha = pick(random, {1.0F, 1.0F, 0.5F, -2.0F});
  if (one_in(random, 2)) e.scale = float_type();
  if (!one_in(random, 4)) e.bias = float_type();
  e.activation = pick(random, {A::identity, A::clamp, A::clamp, A::leaky_relu, A::leaky_relu, A::silu, A::gelu,
                               A::hard_swish, A::sigmoid});
  if (one_in(random, 2)) return;
  e.beta = pick(random, {0.0F, 0.0F, 1.0F, -0.5F});
  if (one_in(random, 2)) e.residual_before = residual();
  if (one_in(random, 2)) e.residual_after = residual();
  e.in_place = pick(random, {InPlace::no, InPlace::no, InPlace::residual_before, InPlace::residual_after});
}

std::ostream& operator<<(std::ostream& out, const Storage& s) {
  return out << to_string(s.type) << " gaps " << to_string(shape_of(s.gaps)) << " offset " << s.offset << " broadcast "
             << s.broadcast_axis << " scale " << s.quantization.scale << " zero " << s.quantization.zero_point;
}

}  // namespace

Case::Case(const Index& input, const Index& filter, std::int64_t stride, std::int64_t padding)
    : x_extents(input), w_extents(filter) {
  movement.stride = {stride, stride};
  movement.pad_before = movement.pad_after = {padding, padding};
  if (filter[1] > 0) movement.groups = input[1] / filter[1];
}

Case::Case(const dev::Layer& layer) : Case(extents_of(layer.x), extents_of(layer.w)) {
  for (std::size_t i = 0; i < 2; ++i) {
    const ConvAxis axis = layer.conv.axis(static_cast<int>(i), layer.x, layer.w);
    movement.stride[i] = axis.stride;
    movement.dilation[i] = axis.dilation;
    movement.pad_before[i] = axis.pad_before;
    movement.pad_after[i] = axis.pad_after;
  }
}

Case Case::as(DataType type, Layout layout) const {
  Case c = *this;
  c.x.type = c.y.type = type;
  c.w.type = is_fp8(type) ? DataType::e4m3 : type;
  c.x.layout = c.y.layout = layout;
  c.w.filter_layout = std::array{KCRS, KRSC, KCRS_VECT_C4, KCRS_VECT_C32}[static_cast<std::size_t>(layout)];
  return c;
}

Case Case::backward_data() const {
  Case c = *this;
  c.transposed = true;
  c.channel_zero_points = false;
  c.x_extents = y_extents();
  c.depth.frames = y_shape().d();
  const Movement& m = movement;
  const Shape3d input = split(x_extents, depth.frames), filter = split(w_extents, depth.taps);
  for (int i = 0; i < 2; ++i) {
    const std::int64_t last_tap = (filter[i + 3] - 1) * m.dilation[i];
    c.movement.output_padding[i] = (m.pad_before[i] + input[i + 3] + m.pad_after[i] - 1 - last_tap) % m.stride[i];
  }
  c.depth.output_padding =
      (depth.pad_before + depth.frames + depth.pad_after - 1 - (depth.taps - 1) * depth.dilation) % depth.stride;
  return c;
}

double Case::products() const {
  return static_cast<double>((transposed ? w_extents[0] / movement.groups : w_extents[1]) * w_extents[2] *
                             w_extents[3]);
}

void Case::set_depth(const Depth& given) {
  rank = 3;
  depth = given;
  x_extents[2] *= depth.frames;
  w_extents[2] *= depth.taps;
}

bool Case::is_plain() const {
  return rank == 2 &&
         std::all_of(resampling.begin(), resampling.end(), [](const Resampling& r) { return r.is_none(); });
}

AnyConv Case::conv() const {
  const Movement& m = movement;
  const auto& [deep, high, wide] = resampling;
  const AnyConv conv = Conv3d{}
                           .stride(depth.stride, m.stride[0], m.stride[1])
                           .dilation(depth.dilation, m.dilation[0], m.dilation[1])
                           .padding_before(depth.pad_before, m.pad_before[0], m.pad_before[1])
                           .padding_after(depth.pad_after, m.pad_after[0], m.pad_after[1])
                           .output_padding(depth.output_padding, m.output_padding[0], m.output_padding[1])
                           .upsample(deep.upsampling, high.upsampling, wide.upsampling)
                           .pixel_shuffle(deep.shuffle, high.shuffle, wide.shuffle)
                           .padding_mode(deep.padding_mode, high.padding_mode, wide.padding_mode)
                           .groups(m.groups)
                           .flip_filter(m.flip);
  return detail::conv_in_rank(conv, rank);
}

Shape3d Case::y_shape() const {
  const AnyShape input = split(x_extents, depth.frames).with_rank(rank),
                 filter = split(w_extents, depth.taps).with_rank(rank);
  return transposed ? conv().transposed_output_shape(input, filter) : conv().output_shape(input, filter);
}

Index Case::y_extents() const {
  const Shape3d y = y_shape();
  return {y.n(), y.c(), y.d() * y.h(), y.w()};
}

std::ostream& operator<<(std::ostream& out, const Case& c) {
  const Movement& m = c.movement;
  const EpilogueCase& e = c.epilogue;
  out << (c.transposed ? "transposed, " : "") << "seed " << c.seed << ", math " << static_cast<int>(c.math);
  out << "\n  x " << to_string(shape_of(c.x_extents)) << ' ' << to_string(c.x.layout) << ' ' << c.x;
  out << "\n  w " << to_string(shape_of(c.w_extents)) << ' ' << to_string(c.w.filter_layout) << ' ' << c.w;
  out << "\n  y " << to_string(shape_of(c.y_extents())) << ' ' << to_string(c.y.layout) << ' ' << c.y;
  for (std::size_t i = 0; i < 2; ++i) {
    out << (i == 0 ? "\n  rows: " : "; columns: ") << "stride " << m.stride[i] << " dilation " << m.dilation[i]
        << " padding " << m.pad_before[i] << '+' << m.pad_after[i];
  }
  const Depth& d = c.depth;
  if (c.rank != 2) {
    out << "; rank " << c.rank << ", depth: frames " << d.frames << " taps " << d.taps << " stride " << d.stride
        << " dilation " << d.dilation << " padding " << d.pad_before << '+' << d.pad_after;
  }
  for (const Resampling& r : c.resampling) {
    if (!c.is_plain()) out << "; up " << r.upsampling << " shuffle " << r.shuffle << ' ' << to_string(r.padding_mode);
  }
  out << "; prologue " << c.prologue.scale.has_value() << c.prologue.shift.has_value()
      << static_cast<int>(c.prologue.activation) << " quantised " << c.prologue.quantized.value_or(0) << " statistics "
      << e.statistics << " amax " << e.amax << " scales in memory " << c.scales_are_in_memory;
  return out << "; groups " << m.groups << " flip " << m.flip << "\n  alpha " << e.alpha << " beta " << e.beta
             << " scale " << e.scale.has_value() << " bias " << e.bias.has_value() << " residuals "
             << e.residual_before.has_value() << e.residual_after.has_value() << " in place "
             << static_cast<int>(e.in_place) << " activation " << static_cast<int>(e.activation);
}

Case random_case(std::uint64_t seed, DataType type, const CaseLimits& limits) {
  Random random(seed * 8 + static_cast<std::uint64_t>(type));
  const bool tidy = one_in(random, 2);
  const bool integer = is_integer(type);
  Case c;
  c.seed = seed;
  draw_geometry(c, random, limits, tidy);
  c.x = random_storage(random, integer ? pick(random, {DataType::int8, DataType::uint8}) : type, tidy);
  const bool odd_filter = integer && limits.odd_filter_types && one_in(random, 3);
  c.w = random_storage(random, odd_filter ? pick(random, {DataType::int8, DataType::uint8}) : detail::filter_type(type),
                       tidy);
  c.channel_zero_points = odd_filter && one_in(random, 2);
  c.w.quantization.scale = 1;
  if (!odd_filter || c.channel_zero_points) c.w.quantization.zero_point = 0;
  const DataType other = integer ? pick(random, {DataType::uint8, DataType::int32, DataType::fp16, DataType::fp32})
                                 : pick(random, {DataType::fp32, DataType::fp32, DataType::fp16, DataType::int8});
  const DataType of_fp8 = std::array{DataType::bf16, DataType::fp32, DataType::e4m3, DataType::fp16}[seed / 3 % 4];
  const DataType unlike = is_fp8(type) ? of_fp8 : other;
  c.y = random_storage(random, one_in(random, 2) ? type : unlike, tidy);
  if (!one_in(random, 3)) c.y.layout = c.x.layout;
  if (!tidy && one_in(random, 8)) c.x.broadcast_axis = static_cast<int>(uniform(random, 0, 3));
  if (!one_in(random, 3)) draw_epilogue(c, random, tidy);
  c.math = pick(random, {Math::standard, Math::standard, Math::strict, Math::tf32});
  c.epilogue.amax = is_fp8(type) && one_in(random, 2);
  c.scales_are_in_memory = is_fp8(type) && one_in(random, 2);
  return c;
}

Case in_random_rank(Case c) {
  Random random(c.seed + 101);
  const auto without_lanes = [&](Storage& storage) {
    if (storage.layout != NCHW && storage.layout != NHWC) storage.layout = pick(random, {NCHW, NHWC});
    if (storage.filter_layout > RSCK) storage.filter_layout = pick(random, {KCRS, KRSC});
  };
  for (Storage* storage : {&c.x, &c.w, &c.y}) without_lanes(*storage);
  if (c.epilogue.residual_before) without_lanes(*c.epilogue.residual_before);
  if (c.epilogue.residual_after) without_lanes(*c.epilogue.residual_after);

  const auto make_pointwise = [&](std::size_t axis) {
    c.w_extents[axis + 2] = c.movement.stride[axis] = 1;
    c.movement.pad_before[axis] = c.movement.pad_after[axis] = 0;
  };
  const std::int64_t kind = uniform(random, 0, 9);
  if (kind <= 1) make_pointwise(0);
  if (kind == 1) make_pointwise(1);
  if (kind == 0) {
    c.rank = 1;
    c.x_extents[2] = 1;
    return c;
  }
  Depth d{0, uniform(random, 1, 4), pick(random, {1, 1, 2, 3}), pick(random, {1, 1, 2})};
  const std::int64_t window = (d.taps - 1) * d.dilation + 1, padded = window + uniform(random, 0, 4 * d.stride - 1);
  d.pad_before = one_in(random, 3) ? 0 : uniform(random, 0, std::min(window, padded - 1));
  d.pad_after = one_in(random, 2) ? 0 : uniform(random, 0, std::min(window, padded - 1 - d.pad_before));
  d.frames = padded - d.pad_before - d.pad_after;
  c.set_depth(d);
  return c;
}

Case with_random_fusions(Case c) {
  using A = Activation;
  using Mode = PaddingMode;
  Random random(c.seed + 202);
  const bool upsamples = one_in(random, 2), repeats = one_in(random, 3), shuffles = one_in(random, 4);
  if (upsamples && !one_in(random, 4)) {  // Only such layers are folded.
    c.movement.stride = c.movement.dilation = {1, 1};
    c.depth.stride = c.depth.dilation = 1;
  }
  for (int axis = 3 - c.rank; axis < 3; ++axis) {
    Resampling& r = c.resampling.at(axis);
    if (upsamples) r.upsampling = pick(random, {1, 2, 2, 2, 3});
    if (repeats) r.padding_mode = pick(random, {Mode::zeros, Mode::reflect, Mode::replicate, Mode::circular});
    if (shuffles) r.shuffle = pick(random, {1, 2, 2, axis == kWidth ? 3 : 1});
    c.w_extents[0] *= r.shuffle;
  }
  c.epilogue.statistics = one_in(random, 3) && !is_fp8(c.y.type);
  if (is_quantized(c.x.type) || one_in(random, 2)) return c;
  if (!one_in(random, 4)) c.prologue.scale = pick(random, {DataType::fp32, c.x.type});
  if (!one_in(random, 4)) c.prologue.shift = pick(random, {DataType::fp32, c.x.type});
  c.prologue.is_shared = one_in(random, 4);
  c.prologue.activation =
      pick(random, {A::identity, A::clamp, A::leaky_relu, A::silu, A::silu, A::gelu, A::hard_swish, A::sigmoid});
  // The last bits of a smooth activation would now and then move an input by a whole step of FP8.
  if (c.prologue.quantized) c.prologue.activation = pick(random, {A::identity, A::clamp, A::leaky_relu});
  return c;
}

int scaled_count(int usual) {
  const char* effort = std::getenv("CONVOY_TEST_EFFORT");
  return effort == nullptr ? usual : std::max(1, static_cast<int>(usual * std::strtod(effort, nullptr)));
}

}  // namespace convoy::test

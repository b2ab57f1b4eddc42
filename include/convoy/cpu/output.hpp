// From finished sums to y. Each stage of the epilogue is a pass over sums that are still in the first-level cache.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <limits>

#include "convoy/core/algorithm.hpp"
#include "convoy/cpu/schedule.hpp"

namespace convoy::detail::cpu {

/// A user's activation behind a pointer, so that no kernel is compiled again for it.
using FunctorCall = float (*)(const Problem&, float, const Coordinates&);

template <class Functor>
float call_functor(const Problem& problem, float value, const Coordinates& at) {
  return functor_of<Functor>(problem)(value, at);
}

/// What the threads of one correlation share.
struct Job {
  const Call& call;
  const Schedule& schedule;
  const Routines& routines;
  FunctorCall functor;
  const char* weights;
  const char* weight_sums;  ///< Null unless the sums still hold x's zero point.
};

/// Belongs to one thread.
class OutputWriter {
 public:
  explicit OutputWriter(const Job& job)
      : job_(job),
        s_(job.schedule),
        e_(job.call.problem, job.call.args),
        has_integer_sums_(is_integer(job.call.problem.x.type)),
        has_bytes_(size_of(e_.y.type) == 1),
        input_zero_(static_cast<std::int32_t>(s_.format_of(job.call.problem.x).zero)) {
    const BoundActivation& activation = e_.activation;
    in_vectors_ = (e_.y.type != DataType::int32 || e_.stores_exact_sum) && e_.residual_before.type != DataType::int32 &&
                  e_.residual_after.type != DataType::int32 && !s_.is_long;
    const bool clamps_early = activation.kind == Activation::clamp && e_.residual_before.data == nullptr;
    const BoundActivation early = clamps_early ? activation : BoundActivation{};
    affine_ = {multipliers_.data(), biases_.data(), early.lower, early.upper, offsets_.data(), e_.stores_exact_sum};
    multipliers_.fill(e_.alpha);
    has_affine_ = has_integer_sums_ || clamps_early || e_.alpha != 1 || e_.scale != nullptr || e_.bias != nullptr;
    activates_ = !clamps_early && activation.kind != Activation::identity;
    is_affine_only_ = in_vectors_ && !activates_ && e_.beta == 0 && e_.residual_before.data == nullptr &&
                      e_.residual_after.data == nullptr && channel_step(e_.y.addressing) == 1 && !s_.by_pixels();
    direct_ = {nullptr, e_.y.type == DataType::fp16, has_affine_ ? &affine_ : nullptr};
    if (s_.mapping == Mapping::depthwise) locate(outputs_.data(), 0, s_.block_columns);
    if (!has_bytes_) return;
    // Rounding is monotonic, so a clamp just before it can act on its result.
    const BoundActivation last = is_affine_only_ ? early : BoundActivation{};
    const Quantization& q = e_.y.quantization;
    const auto steps = [&](float value) { return static_cast<float>(quantize(value, q, e_.y.type) - q.zero_point); };
    bytes_ = {&affine_,
              static_cast<char*>(e_.y.data),
              e_.y.addressing,
              0,
              {q.scale, steps(last.lower), steps(last.upper), static_cast<std::uint32_t>(q.zero_point)}};
  }

  OutputWriter(const OutputWriter&) = delete;  // It points into itself.
  OutputWriter& operator=(const OutputWriter&) = delete;

  /// `own` is the pixels of the block, in row order, that this thread writes. Later calls count from their first.
  void start_block(const Block& block, Range own) {
    block_ = block;
    first_pixel_ = own.begin;
    if (!is_affine_only_ || s_.mapping != Mapping::channels) return;
    for (std::int64_t row = 0, column = own.begin, done = 0; done < own.size(); ++row, column = 0) {
      const std::int64_t pixels = std::min(own.size() - done, block.columns - column);
      locate(&outputs_[done], origin_of(row, column), pixels);
      done += pixels;
    }
    std::fill_n(&outputs_[own.size()], kTileRows, outputs_[own.size() - 1]);  // For a tile's surplus rows.
  }

  /// Where a pixel of the block lies in y, in bytes.
  [[nodiscard]] std::int64_t origin_of(std::int64_t row, std::int64_t column) const {
    const Coordinates at{block_.n, 0, s_.row_phase.output(block_.row + row),
                         s_.column_phase.output(block_.column + column)};
    return e_.y.addressing.offset(at) * size_of(e_.y.type);
  }

  void start_panel(std::int64_t first_channel, std::int64_t channels) {
    if (first_channel == bytes_.first_channel && channels == channels_) return;
    bytes_.first_channel = first_channel;
    channels_ = channels;
    const auto load = [&](float* to, const void* from, DataType type, float factor) {
      if (from == nullptr) return;
      std::fill_n(to, channels, 0.0F);
      job_.routines.add(type,
                        {to, 0, 1, static_cast<const char*>(from) + (first_channel * size_of(type)), 0, 1, 1, channels},
                        factor);
    };
    load(multipliers_.data(), e_.scale, e_.scale_type, e_.alpha);
    load(biases_.data(), e_.bias, e_.bias_type, 1);
    for (std::int64_t i = 0; i < channels && job_.weight_sums != nullptr && input_zero_ != 0; ++i) {
      offsets_[i] = static_cast<std::uint32_t>(offset_of(first_channel + i));
    }
    const bool is_vect_c = e_.y.addressing.lane_bits > 0;
    const bool in_whole_vectors = is_affine_only_ && channels % s_.lanes == 0;
    requantizes_ = in_whole_vectors && has_integer_sums_ && has_bytes_ &&
                   (!is_vect_c || first_channel % s_.lanes == 0) && !pads_panel();
    const bool is_direct = in_whole_vectors && !has_integer_sums_ && !is_vect_c && s_.lanes > 1 &&
                           (direct_.is_fp16 || e_.y.type == DataType::fp32);
    direct_.y = is_direct ? address_of(e_.y, {0, first_channel, 0, 0}) : nullptr;
  }

  /// These two are null unless tiles can finish the panel themselves.
  [[nodiscard]] const DirectStore* direct_store() const { return direct_.y != nullptr ? &direct_ : nullptr; }
  [[nodiscard]] const ByteStore* byte_store() const { return requantizes_ ? &bytes_ : nullptr; }
  /// Where each own pixel lies in y. In Mapping::depthwise it is one row's pixels, from that row's origin.
  [[nodiscard]] const std::int64_t* outputs() const { return outputs_.data(); }

  /// The sums are the panel's, for `count` pixels from `first` on. They have `row_pitch` pixels for each row of the
  /// block.
  void write(const Sums& sums, std::int64_t first, std::int64_t count, std::int64_t row_pitch) const {
    if (requantizes_ && s_.mapping == Mapping::channels)
      return job_.routines.requantize(sums, bytes_, &outputs_[first]);
    write_in_stages(sums, first, count, row_pitch);
  }

 private:
  /// The sums that lie in one row of the image.
  struct Row {
    std::int64_t start;  ///< In the sums.
    Coordinates at;
    std::int64_t pixels;
  };

  void locate(std::int64_t* outputs, std::int64_t origin, std::int64_t pixels) const {
    const std::int64_t step = e_.y.addressing.column * s_.column_phase.output_step * size_of(e_.y.type);
    for (std::int64_t i = 0; i < pixels; ++i) outputs[i] = origin + (i * step);
  }

  /// What takes x's zero point off a sum of Products::dot.
  [[nodiscard]] std::int64_t offset_of(std::int64_t k) const {
    return job_.weight_sums != nullptr ? -input_zero_ * load_element<std::int64_t>(job_.weight_sums, k) : 0;
  }

  /// Whether the spare lanes of VECT_C follow the panel.
  [[nodiscard]] bool pads_panel() const {
    return bytes_.first_channel + channels_ == e_.channels && e_.stored_channels > e_.channels;
  }

  template <class Body>
  void for_each_row(const Sums& sums, std::int64_t first, std::int64_t count, std::int64_t row_pitch,
                    const Body& body) const {
    std::int64_t row = (first_pixel_ + first) / block_.columns, column = (first_pixel_ + first) % block_.columns;
    for (std::int64_t position = 0; count > 0; ++row, column = 0) {
      const std::int64_t pixels = std::min(count, block_.columns - column);
      body(Row{position * (sums.along_channels ? sums.pitch : 1),
               {block_.n, bytes_.first_channel, s_.row_phase.output(block_.row + row),
                s_.column_phase.output(block_.column + column)},
               pixels});
      position += row_pitch - column;
      count -= pixels;
    }
  }

  /// Calls body(index in the sums, coordinates).
  template <class Body>
  void for_each_sum(const Sums& sums, const Row& row, const Body& body) const {
    for (std::int64_t pixel = 0; pixel < row.pixels; ++pixel) {
      for (std::int64_t k = 0; k < channels_; ++k) {
        body(row.start + (sums.along_channels ? (pixel * sums.pitch) + k : (k * sums.pitch) + pixel),
             {row.at.n, row.at.c + k, row.at.h, row.at.w + (pixel * s_.column_phase.output_step)});
      }
    }
  }

  /// Calls body(copy), with a copy from the tensor to the sums, for each run of evenly spaced channels.
  template <class Void, class Body>
  void for_each_copy(const Sums& sums, const Row& row, const TensorAccessor<Void>& tensor, const Body& body) const {
    const ByteFormat format = ByteFormat::of(tensor.type, tensor.quantization.zero_point);
    const std::int64_t column = tensor.addressing.column * s_.column_phase.output_step;
    const std::int64_t channel = channel_step(tensor.addressing);
    for (std::int64_t k = 0, count = 0; k < channels_; k += count) {
      count = channel_run(tensor.addressing, row.at.c + k, channels_ - k);
      const char* const from = address_of(tensor, {row.at.n, row.at.c + k, row.at.h, row.at.w});
      float* const to = sums.values + row.start + (sums.along_channels ? k : k * sums.pitch);
      body(sums.along_channels ? Copy{to, sums.pitch, 1, from, column, channel, row.pixels, count, &format}
                               : Copy{to, sums.pitch, 1, from, channel, column, count, row.pixels, &format});
    }
  }

  void write_in_stages(const Sums& sums, std::int64_t first, std::int64_t count, std::int64_t row_pitch) const {
    const Routines& routines = job_.routines;
    const auto rows = [&](const auto& body) { for_each_row(sums, first, count, row_pitch, body); };
    const auto add = [&](const InputAccessor& tensor, float factor) {
      rows([&](const Row& row) {
        for_each_copy(sums, row, tensor,
                      [&](const Copy& copy) { routines.add(tensor.type, copy, factor * tensor.quantization.scale); });
      });
    };
    if (pads_panel()) rows([&](const Row& row) { write_spare_lanes(row); });
    if (!in_vectors_) return rows([&](const Row& row) { write_one_by_one(sums, row); });
    if (has_affine_) routines.affine(sums, affine_);
    if (e_.residual_before.data != nullptr) add(e_.residual_before, 1);
    if (e_.activation.kind == Activation::functor) {
      rows([&](const Row& row) {
        for_each_sum(sums, row, [&](std::int64_t i, const Coordinates& at) {
          sums.values[i] = job_.functor(job_.call.problem, sums.values[i], at);
        });
      });
    } else if (activates_) {
      routines.activate(sums, e_.activation);
    }
    if (e_.residual_after.data != nullptr) add(e_.residual_after, 1);
    if (e_.beta != 0) add({job_.call.problem.y, e_.y.data}, e_.beta);
    if (has_bytes_) routines.round(sums, bytes_.rounding);
    rows([&](const Row& row) {
      for_each_copy(sums, row, e_.y, [&](const Copy& in) {
        routines.store(
            e_.stores_exact_sum ? DataType::fp32 : e_.y.type,
            {const_cast<void*>(in.from), in.from_line, in.from_step, in.to, in.to_line, 1, in.lines, in.count});
      });
    });
  }

  void write_spare_lanes(Row row) const {
    for (; row.pixels > 0; --row.pixels, row.at.w += s_.column_phase.output_step) {
      for (row.at.c = e_.channels; row.at.c < e_.stored_channels; ++row.at.c) e_.y.store(row.at, 0);
    }
  }

  /// For FP64 totals, and for INT32 tensors that take part in an epilogue.
  void write_one_by_one(const Sums& sums, const Row& row) const {
    const auto functor = [&](float value, const Coordinates& at) { return job_.functor(job_.call.problem, value, at); };
    for_each_sum(sums, row, [&](std::int64_t i, const Coordinates& at) {
      if (!has_integer_sums_)
        return e_.finish(s_.is_long ? load_element<double>(sums.totals, i) : sums.values[i], at, functor);
      const std::int64_t sum =
          s_.is_long
              ? static_cast<std::int64_t>(load_element<double>(sums.totals, i)) + offset_of(at.c)
              : static_cast<std::int32_t>(load_element<std::uint32_t>(sums.values, i) + offsets_[at.c - row.at.c]);
      e_.finish(sum, at, functor);
    });
  }

  const Job& job_;
  const Schedule& s_;
  BoundEpilogue e_;
  bool has_integer_sums_, has_bytes_;
  std::int64_t input_zero_;
  bool in_vectors_, has_affine_, activates_, is_affine_only_, requantizes_ = false;
  Affine affine_;
  DirectStore direct_;
  ByteStore bytes_{};  ///< Its first channel is the panel's, whatever y's type.
  Block block_{};
  std::int64_t first_pixel_ = 0, channels_ = 0;
  alignas(kCacheLineBytes) std::array<float, kMostTileWidth> multipliers_, biases_{};
  alignas(kCacheLineBytes) std::array<std::uint32_t, kMostTileWidth> offsets_{};
  std::array<std::int64_t, kMostBlockPixels + kTileRows> outputs_;
};

}  // namespace convoy::detail::cpu

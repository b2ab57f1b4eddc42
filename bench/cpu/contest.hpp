// Times oneDNN and convoy, in each type, on one layer, in turn, and checks what each of them computed.
#pragma once

#include <array>
#include <cstdint>
#include <string>

#include "bench/common/shape_table.hpp"
#include "convoy/core/status.hpp"

namespace convoy::bench {

struct ContestSettings {
  Pass pass = Pass::forward;
  bool is_nhwc = true;
  bool has_bias_and_relu = false;
  double seconds = 0.2;  ///< Of timed runs, for each contender.
};

/// A gradient has only the first three.
enum Side : std::uint8_t { kOnednn, kFp32, kFp16, kFp16Accumulate, kOnednnInt8, kInt8, kInt8WithoutDot, kSides };

inline constexpr std::array<const char*, kSides> kSideNames{
    "onednn_fp32", "fp32", "fp16", "fp16_accumulate", "onednn_int8", "int8", "int8_without_dot"};

struct Measurement {
  std::string algorithm;  ///< Empty if this side did not run.
  double least_us = 0, median_us = 0;
  double error = 0;  ///< Normwise, against FP64, over a sample of the results.
};

Result<std::array<Measurement, kSides>> run_contest(const dev::Layer& layer, const ContestSettings& settings);

}  // namespace convoy::bench

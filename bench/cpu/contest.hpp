// Times oneDNN and convoy's three modes on one layer, in turn, and checks what each of them computed.
#pragma once

#include <array>
#include <cstdint>
#include <string>

#include "bench/common/shape_table.hpp"
#include "convoy/core/status.hpp"

namespace convoy::bench {

struct ContestSettings {
  bool is_nhwc = true;
  bool has_bias_and_relu = false;
  double seconds = 0.2;  ///< Of timed runs, for each contender.
};

enum Side : std::uint8_t { kOnednn, kFp32, kFp16, kFp16Accumulate, kSides };

struct Measurement {
  std::string algorithm;     ///< Or why there is none.
  double microseconds = -1;  ///< The median, or -1.
  double spread = 0;
  double error = 0;  ///< Normwise, against FP64, over a sample of the outputs.
};

Result<std::array<Measurement, kSides>> run_contest(const dev::Layer& layer, const ContestSettings& settings);

}  // namespace convoy::bench

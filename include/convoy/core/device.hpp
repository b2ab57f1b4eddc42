// What selection knows of the processor: plain values, so that it can be tested without a GPU.
#pragma once

#include <cstddef>
#include <string>

#include "convoy/core/data_type.hpp"

namespace convoy {

/// A device, described by what it can do. A feature counts only if the hardware has it and the program was compiled
/// for it.
struct Device {
  std::string name;
  int ordinal = -1;  ///< CUDA's device number, or -1 for the CPU.
  int multiprocessors = 1;
  double clock_hz = 1e9;
  double bytes_per_second = 1e10;
  std::size_t shared_memory_per_block = 0;
  std::size_t shared_memory_per_multiprocessor = 0;

  // Dense operations per second, at 2 per multiply-add. A tensor-core rate of 0 means no such instruction.
  double fp32_rate = 1e10;
  double tensor_fp16_rate = 0;
  double tensor_bf16_rate = 0;
  double tensor_tf32_rate = 0;
  double tensor_int8_rate = 0;
  double tensor_fp16_sums_rate = 0;  ///< This rate is for FP16 accumulators.

  bool has_async_copies = false;
  bool has_wgmma = false;
  bool has_tma = false;
  bool has_dependent_launch = false;
  int largest_cluster = 1;  ///< In blocks that each take a whole multiprocessor. It is 1 without clusters.

  /// Names the compiler flag that would unlock more of this hardware. Empty if there is none.
  std::string build_advice;

  /// For fp32 this is the TF32 rate.
  [[nodiscard]] double tensor_rate(DataType operand) const {
    switch (operand) {
      case DataType::fp32: return tensor_tf32_rate;
      case DataType::fp16: return tensor_fp16_rate;
      case DataType::bf16: return tensor_bf16_rate;
      case DataType::e4m3:
      case DataType::e5m2: return has_wgmma ? tensor_int8_rate : tensor_fp16_rate;  // Most others widen it.
      default: return tensor_int8_rate;
    }
  }
};

}  // namespace convoy

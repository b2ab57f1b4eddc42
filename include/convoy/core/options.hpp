// What the caller permits and prefers when an algorithm is chosen.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <string>
#include <string_view>

namespace convoy {

/// Each mode is a permission, not an order: selection ignores one where it would be slower. Combine them with |.
enum class Math : std::uint8_t {
  strict = 0,           ///< Direct sums in FP32 or INT32 only.
  standard = 1,         ///< Also any algorithm whose normwise error is within 8 times that of a direct FP32 sum.
  tf32 = 3,             ///< Also FP32 inputs rounded to TF32.
  fp16_accumulate = 5,  ///< Also sums of FP16 products kept in FP16.
  winograd = 9,  ///< Also Winograd's transforms, which can overflow on inputs over a quarter of the largest float.
};

constexpr Math operator|(Math a, Math b) { return static_cast<Math>(static_cast<int>(a) | static_cast<int>(b)); }

constexpr bool allows(Math mode, Math permission) { return (mode | permission) == mode; }

class Context;
class TuningCache;

struct Options {
  Math math = Math::standard;

  /// The most workspace, in bytes, that the chosen algorithm may need. Every problem runs with 0.
  std::size_t workspace_limit = SIZE_MAX;

  /// For plans: promises that `run` always gets a prepared filter, so the workspace needs no room to repack it.
  bool filter_is_prepared = false;

  /// Forces one of the algorithms that explain() lists. Empty lets convoy choose.
  std::string algorithm;

  /// For the GPU: owns the plan cache, scratch memory and cuDNN handles. Null means the default context.
  Context* context = nullptr;

  /// Times the candidates on scratch buffers and keeps the fastest, unless `tuning_cache` already names it.
  bool tune = false;

  /// Where winners are looked up, with or without `tune`, and recorded. A plan does not need it once it is made.
  TuningCache* tuning_cache = nullptr;

  /// Permits a kernel to be launched while the one before it on the stream still runs. It waits for that one before it
  /// reads or writes memory. Kernels and GPUs that cannot do so ignore it.
  bool dependent_launch = false;
};

namespace detail {

/// Empty if it is not set.
inline std::string_view environment(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

/// CONVOY_FP16_ACCUMULATE=1 adds that permission to every mode but strict.
inline Math math_in_force(const Options& options) {
  const bool adds = options.math != Math::strict && environment("CONVOY_FP16_ACCUMULATE") == "1";
  return adds ? options.math | Math::fp16_accumulate : options.math;
}

}  // namespace detail
}  // namespace convoy

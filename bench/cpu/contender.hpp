// One way to compute a layer, made ready to be timed.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <new>
#include <string>
#include <vector>

#include "bench/common/shape_table.hpp"
#include "convoy/core/convert.hpp"
#include "convoy/core/status.hpp"

namespace convoy::bench {

/// One pass over a layer. Every contender gets the same numbers: FP16 holds them exactly, or UINT8 and INT8 do.
struct Workload {
  dev::Layer layer;
  Pass pass;
  bool is_nhwc;                ///< With a KRSC filter. Otherwise NCHW, with KCRS.
  std::vector<float> x, w, y;  ///< In those layouts. The pass reads two of them, and y stands for dy.
  std::vector<float> bias;     ///< If there is one, ReLU follows it.
  std::vector<float> scales;   ///< If there are any, x is UINT8, and w and y are INT8.
};

struct Contender {
  std::string algorithm;
  std::function<Status()> run;
  std::function<float(std::int64_t)> output;  ///< By its index in memory.
};

/// Aligned as oneDNN likes it.
inline std::shared_ptr<void> allocate(std::size_t bytes) {
  constexpr std::align_val_t kAlignment{4096};
  return {::operator new(bytes, kAlignment), [](void* memory) { ::operator delete(memory, kAlignment); }};
}

inline void store_all(void* to, DataType type, const std::vector<float>& values) {
  std::int64_t index = 0;
  for (const float value : values) detail::store_real(to, index++, type, {}, value);
}

/// In FP32 or INT8, with the filter, or its gradient, in the layout that oneDNN prefers. Unsupported if the program was
/// built without oneDNN.
Result<Contender> make_onednn_contender(const Workload& workload);

}  // namespace convoy::bench

// One row of the benchmark: convoy and, where it has an engine, cuDNN, both checked and ready to be timed in turn.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "bench/gpu/replay.hpp"
#include "bench/gpu/settings.hpp"

namespace convoy::bench {

struct Contestant {
  std::string algorithm;
  std::size_t workspace_bytes = 0;
  Replay replay;
  std::vector<std::shared_ptr<const void>> kept;  ///< Whatever the graph needs to stay alive.
  double normwise_error = 0;                      ///< Measured only with --errors.
  bool search_was_cut_short = false;              ///< cuDNN may have a faster engine.
};

struct Contest {
  Contestant convoy;
  std::optional<Contestant> cudnn;
  double floor_seconds = 0;
};

/// A row of a table. Its buffers exist only while the contest does.
struct Entry {
  std::string name;
  std::int64_t count = 1;
  std::int64_t batch = 1;
  std::function<Contest()> prepare;
};

Result<std::vector<Entry>> convolution_entries(const Run& run);

/// --pass block: a residual block of two of each layer, beside those two convolutions alone.
Result<std::vector<Entry>> block_entries(const Run& run);

}  // namespace convoy::bench

// Timing on the GPU: launches are captured in a graph, and its replays are timed by events.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <stdexcept>
#include <vector>

#include <cuda_runtime_api.h>

#include "convoy/core/status.hpp"

namespace convoy::bench {

/// The benchmark reports a failure by throwing std::runtime_error, which ends the layer that it was measuring.
void check(cudaError_t error);
void check(const Status& status);

/// Everything runs on this one stream.
cudaStream_t stream();

std::shared_ptr<char> allocate(std::size_t bytes);

/// How many copies of buffers of this size it takes for none to be found in the cache.
int sets_for(std::size_t bytes);

/// Queues one launch on the given set of buffers.
using Launch = std::function<void(int set)>;

/// Seconds for whatever `work` queues.
double time_once(const std::function<void()>& work);

/// How many kernels and copies one launch puts into a graph.
std::size_t nodes_of(const Launch& launch);

class Replay {
 public:
  /// Captures launches that go round the sets, and replays them once to warm up.
  /// Short launches are repeated, so that starting the graph is a small part of the time.
  Replay(int sets, const Launch& launch, bool is_short = true);

  /// Makes the calls themselves on each replay, so their work on the host counts too.
  static Replay without_graph(int sets, const Launch& launch);

  [[nodiscard]] int sets() const { return sets_; }

  /// For one launch, averaged over one replay.
  [[nodiscard]] double seconds() const;
  [[nodiscard]] double median_seconds(int replays) const;

 private:
  Replay() = default;

  int sets_ = 0, launches_ = 0;
  std::function<void()> queue_;
};

}  // namespace convoy::bench

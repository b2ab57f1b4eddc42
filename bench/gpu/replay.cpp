#include "bench/gpu/replay.hpp"

#include <algorithm>

#include "bench/statistics.hpp"
#include "convoy/core/integer_math.hpp"

namespace convoy::bench {
namespace {

constexpr std::size_t kRotatedBytes = 200'000'000;
constexpr int kMostSets = 8192;  // Bounds the graph of a layer under 25 kB, whose time is that of its launch.
constexpr int kLeastLaunches = 16;

cudaEvent_t make_event() {
  cudaEvent_t event = nullptr;
  check(cudaEventCreate(&event));
  return event;
}

std::shared_ptr<CUgraph_st> captured(const std::function<void()>& work) {
  cudaGraph_t graph = nullptr;
  check(cudaStreamBeginCapture(stream(), cudaStreamCaptureModeThreadLocal));
  try {
    work();
  } catch (const std::runtime_error&) {
    if (cudaStreamEndCapture(stream(), &graph) == cudaSuccess) cudaGraphDestroy(graph);
    static_cast<void>(cudaGetLastError());
    throw;
  }
  check(cudaStreamEndCapture(stream(), &graph));
  return {graph, cudaGraphDestroy};
}

}  // namespace

void check(cudaError_t error) {
  if (error == cudaSuccess) return;
  static_cast<void>(cudaGetLastError());
  throw std::runtime_error(cudaGetErrorString(error));
}

void check(const Status& status) {
  if (!status.ok()) throw std::runtime_error(status.message());
}

cudaStream_t stream() {
  static cudaStream_t one = nullptr;
  if (one == nullptr) check(cudaStreamCreateWithFlags(&one, cudaStreamNonBlocking));
  return one;
}

std::shared_ptr<char> allocate(std::size_t bytes) {
  void* memory = nullptr;
  check(cudaMalloc(&memory, bytes));
  return {static_cast<char*>(memory), cudaFree};
}

int sets_for(std::size_t bytes) {
  return static_cast<int>(std::clamp<std::size_t>(detail::ceil_div(kRotatedBytes, bytes + 1), 2, kMostSets));
}

double time_once(const std::function<void()>& work) {
  static cudaEvent_t start = make_event();
  static cudaEvent_t stop = make_event();
  check(cudaEventRecord(start, stream()));
  work();
  check(cudaEventRecord(stop, stream()));
  check(cudaEventSynchronize(stop));
  float milliseconds = 0;
  check(cudaEventElapsedTime(&milliseconds, start, stop));
  return milliseconds * 1e-3;
}

std::size_t nodes_of(const Launch& launch) {
  std::size_t nodes = 0;
  check(cudaGraphGetNodes(captured([&] { launch(0); }).get(), nullptr, &nodes));
  return nodes;
}

Replay::Replay(int sets, const Launch& launch, bool is_short)
    : sets_(sets), launches_(detail::round_up(is_short ? kLeastLaunches : 1, sets)) {
  const std::shared_ptr<CUgraph_st> graph = captured([&] {
    for (int i = 0; i < launches_; ++i) launch(i % sets);
  });
  cudaGraphExec_t executable = nullptr;
  check(cudaGraphInstantiate(&executable, graph.get(), 0));
  queue_ = [kept = std::shared_ptr<CUgraphExec_st>(executable, cudaGraphExecDestroy)] {
    check(cudaGraphLaunch(kept.get(), stream()));
  };
  static_cast<void>(seconds());
}

Replay Replay::without_graph(int sets, const Launch& launch) {
  Replay replay;
  replay.sets_ = sets;
  replay.launches_ = detail::round_up(4 * kLeastLaunches, sets);
  replay.queue_ = [sets, launch, launches = replay.launches_] {
    for (int i = 0; i < launches; ++i) launch(i % sets);
  };
  static_cast<void>(replay.seconds());
  return replay;
}

double Replay::seconds() const { return time_once(queue_) / launches_; }

double Replay::median_seconds(int replays) const {
  std::vector<double> times(static_cast<std::size_t>(replays));
  std::generate(times.begin(), times.end(), [&] { return seconds(); });
  return median(times);
}

}  // namespace convoy::bench

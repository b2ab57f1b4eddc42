#include "bench/gpu/cudnn_engines.hpp"

#include <algorithm>
#include <fstream>
#include <mutex>
#include <thread>

#include "bench/gpu/replay.hpp"
#include "convoy/cudnn/descriptor.hpp"

namespace convoy::bench {

namespace {

cudnnHandle_t make_handle() {
  cudnnHandle_t handle = nullptr;
  check(detail::cudnn::check(cudnnCreate(&handle), "cudnnCreate"));
  return handle;
}

/// A handle serves one thread at a time, and a build that was left behind keeps its own.
BuiltEngine build_with_a_spare_handle(const Engine& engine) {
  static std::mutex mutex;
  static std::vector<cudnnHandle_t> spare;
  std::unique_lock lock(mutex);
  check(cudaSetDevice(0));
  if (spare.empty()) spare.push_back(make_handle());
  cudnnHandle_t handle = spare.back();
  spare.pop_back();
  lock.unlock();
  BuiltEngine built = engine.build(handle);
  lock.lock();
  spare.push_back(handle);
  return built;
}

}  // namespace

cudnnHandle_t cudnn_handle() {
  static cudnnHandle_t one = [] {
    cudnnHandle_t handle = make_handle();
    check(detail::cudnn::check(cudnnSetStream(handle, stream()), "cudnnSetStream"));
    return handle;
  }();
  return one;
}

std::vector<std::optional<BuiltEngine>> build_all(const std::vector<Engine>& engines, JobDeadlines deadlines) {
  std::vector<std::function<BuiltEngine()>> jobs;
  jobs.reserve(engines.size());
  for (const Engine& engine : engines) jobs.emplace_back([engine] { return build_with_a_spare_handle(engine); });
  return run_side_by_side(std::move(jobs), std::clamp(std::thread::hardware_concurrency(), 1U, 16U), deadlines);
}

std::string remembered_engine(const std::string& path, const std::string& key) {
  std::ifstream file(path);
  std::string name;
  for (std::string line; std::getline(file, line);) {
    if (line.rfind(key + '\t', 0) == 0) name = line.substr(key.size() + 1, line.find('\r') - key.size() - 1);
  }
  return name;
}

void remember_engine(const std::string& path, const std::string& key, const std::string& name) {
  if (path.empty() || std::ofstream(path, std::ios::app) << key << '\t' << name << '\n') return;
  throw std::runtime_error("cannot write " + path);
}

}  // namespace convoy::bench

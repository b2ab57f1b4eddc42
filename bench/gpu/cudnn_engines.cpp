#include "bench/gpu/cudnn_engines.hpp"

#include <algorithm>
#include <atomic>
#include <fstream>
#include <thread>

#include "bench/gpu/replay.hpp"
#include "convoy/cudnn/descriptor.hpp"

namespace convoy::bench {

const std::vector<cudnnHandle_t>& cudnn_handles() {
  static const std::vector<cudnnHandle_t> all = [] {
    std::vector<cudnnHandle_t> made(std::clamp(std::thread::hardware_concurrency(), 1U, 16U));
    for (cudnnHandle_t& handle : made) check(detail::cudnn::check(cudnnCreate(&handle), "cudnnCreate"));
    check(detail::cudnn::check(cudnnSetStream(made[0], stream()), "cudnnSetStream"));
    return made;
  }();
  return all;
}

std::vector<BuiltEngine> build_all(const std::vector<Engine>& engines, Deadline deadline) {
  std::vector<BuiltEngine> built(engines.size());
  std::atomic<std::size_t> next{0};
  std::vector<std::thread> threads;
  for (std::size_t t = 0; t < std::min(cudnn_handles().size(), engines.size()); ++t) {
    threads.emplace_back([&, t] {
      if (cudaSetDevice(0) != cudaSuccess) return;
      for (std::size_t i = next++; i < engines.size(); i = next++) {
        built[i] = engines[i].build(cudnn_handles()[t]);
        if (Deadline::clock::now() > deadline) break;
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
  built.resize(std::min(next.load(), built.size()));
  return built;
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

// Scratch memory for a GPU that has no memory pools, such as a fractional vGPU or one in Windows' TCC mode. It keeps
// blocks from cudaMalloc, and an event orders each use of a block after the one before.
#pragma once

#include <algorithm>
#include <cstddef>
#include <list>
#include <memory>
#include <mutex>

#include "convoy/core/backend.hpp"
#include "convoy/gpu/runtime/driver_context.cuh"

CONVOY_BEGIN_PER_FILE(gpu)

class BlockAllocator final : public Allocator {
 public:
  explicit BlockAllocator(std::size_t kept_bytes) : kept_bytes_(kept_bytes) {}
  BlockAllocator(const BlockAllocator&) = delete;
  BlockAllocator& operator=(const BlockAllocator&) = delete;

  /// A block that a graph still uses stays allocated, since the graph may outlive the context.
  ~BlockAllocator() override {
    const RelaxedCapture relaxed;
    free_idle_blocks(0);
  }

  void* allocate(std::size_t bytes, Stream stream) override {
    const RelaxedCapture relaxed;
    const std::scoped_lock lock(mutex_);
    const Result<Site> site = current_site();
    cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
    cudaGraph_t graph = nullptr;
    if (!site.ok() || !succeeds([&] { return cudaStreamGetCaptureInfo(stream, &capture, nullptr, &graph); }))
      return nullptr;
    const bool is_captured = capture != cudaStreamCaptureStatusNone;
    // A block of another stream would make this one wait for it, and a graph cannot wait for work outside itself.
    auto block = std::find_if(blocks_.begin(), blocks_.end(), [&](const Block& old) {
      return old.is_idle() && old.site.driver_context == site->driver_context && old.bytes >= bytes &&
             (!old.stream || (!is_captured && old.stream == stream));
    });
    if (block == blocks_.end() && !add_block(*site, bytes, block)) return nullptr;
    const bool is_ordered =
        is_captured ? lend_to(graph, *block) : succeeds([&] { return cudaStreamWaitEvent(stream, block->last_use); });
    block->is_lent = is_ordered;
    return is_ordered ? block->memory : nullptr;
  }

  void deallocate(void* memory, std::size_t /*bytes*/, Stream stream) override {
    const RelaxedCapture relaxed;
    const std::scoped_lock lock(mutex_);
    const auto block =
        std::find_if(blocks_.begin(), blocks_.end(), [&](const Block& b) { return b.is_lent && b.memory == memory; });
    block->is_lent = false;
    if (!block->graph.expired()) return;
    block->stream = stream;
    succeeds([&] { return cudaEventRecord(block->last_use, stream); });
    blocks_.splice(blocks_.begin(), blocks_, block);
    free_idle_blocks(kept_bytes_);
  }

 private:
  struct Block {
    Site site;
    void* memory = nullptr;
    std::size_t bytes = 0;
    cudaEvent_t last_use = nullptr;
    Stream stream = nullptr;    ///< That of its last use, or null if it had none outside graphs.
    std::weak_ptr<char> graph;  ///< Expires when the graph that captured its use, and all launches of that, are gone.
    bool is_lent = false;

    [[nodiscard]] bool is_idle() const { return !is_lent && graph.expired(); }
  };

  template <class Call>
  static bool succeeds(Call call) {
    return cuda_call("keeping scratch memory", call).ok();
  }

  static bool lend_to(cudaGraph_t graph, Block& block) {
    auto* const token = new std::shared_ptr<char>(new char);
    block.graph = *token;
    const cudaHostFn_t drop = [](void* held) { delete static_cast<std::shared_ptr<char>*>(held); };
    cudaUserObject_t owner = nullptr;
    if (!succeeds([&] { return cudaUserObjectCreate(&owner, token, drop, 1, cudaUserObjectNoDestructorSync); })) {
      drop(token);
      return false;
    }
    return succeeds([&] { return cudaGraphRetainUserObject(graph, owner, 1, cudaGraphUserObjectMove); });
  }

  bool add_block(const Site& site, std::size_t bytes, std::list<Block>::iterator& added) {
    Block block;
    block.site = site;
    block.bytes = round_up(bytes, std::size_t{1} << 20);
    if (!succeeds([&] { return cudaMalloc(&block.memory, block.bytes); })) return false;
    if (!succeeds([&] { return cudaEventCreateWithFlags(&block.last_use, cudaEventDisableTiming); })) {
      succeeds([&] { return cudaFree(block.memory); });
      return false;
    }
    added = blocks_.insert(blocks_.begin(), block);
    return true;
  }

  /// Keeps the most recently used blocks that fit in `kept` bytes. It waits for the last use of each other one.
  void free_idle_blocks(std::size_t kept) {
    blocks_.remove_if([&](const Block& block) {
      if (!block.is_idle()) return false;
      if (block.bytes <= kept) {
        kept -= block.bytes;
        return false;
      }
      if (!is_alive(block.site)) return true;
      succeeds([&] { return cudaEventSynchronize(block.last_use); });
      succeeds([&] { return cudaEventDestroy(block.last_use); });
      succeeds([&] { return cudaFree(block.memory); });
      return true;
    });
  }

  std::size_t kept_bytes_;
  std::mutex mutex_;
  std::list<Block> blocks_;
};

CONVOY_END_PER_FILE

// What a Context holds: the one-call form's choices, and the objects that are kept for each device.
#pragma once

#include <cstddef>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>

#include "convoy/core/backend.hpp"
#include "convoy/core/resources.hpp"

namespace convoy::detail {

struct Choice;

/// When it is full, the choice that was used least recently goes.
class PlanCache {
 public:
  explicit PlanCache(std::size_t capacity) : capacity_(capacity) {}

  std::shared_ptr<const Choice> find(const std::string& key) {
    const std::scoped_lock lock(mutex_);
    const auto found = index_.find(key);
    if (found == index_.end()) return nullptr;
    newest_first_.splice(newest_first_.begin(), newest_first_, found->second);
    return found->second->second;
  }

  void insert(const std::string& key, std::shared_ptr<const Choice> choice) {
    const std::scoped_lock lock(mutex_);
    if (index_.count(key) != 0) return;  // Another thread made the same choice meanwhile.
    newest_first_.emplace_front(key, std::move(choice));
    index_.emplace(newest_first_.front().first, newest_first_.begin());
    if (index_.size() > capacity_) {
      index_.erase(newest_first_.back().first);
      newest_first_.pop_back();
    }
  }

  [[nodiscard]] std::size_t size() const {
    const std::scoped_lock lock(mutex_);
    return index_.size();
  }

 private:
  using Entries = std::list<std::pair<std::string, std::shared_ptr<const Choice>>>;

  std::size_t capacity_;
  mutable std::mutex mutex_;
  Entries newest_first_;
  std::unordered_map<std::string_view, Entries::iterator> index_;
};

class ContextState {
 public:
  ContextState(std::shared_ptr<Allocator> own_allocator, std::size_t max_plans)
      : plans(max_plans), allocator_(std::move(own_allocator)) {}

  Resources& resources(const Site& site) {
    const std::scoped_lock lock(mutex_);
    return resources_[{site.ordinal, site.driver_context}];
  }

  /// A device has one allocator for all its driver contexts, because a memory pool outlives them.
  Result<std::shared_ptr<Allocator>> allocator(const Backend& backend, int ordinal) {
    if (allocator_) return allocator_;
    return resources({ordinal}).get<Allocator>([&] { return backend.make_allocator(ordinal); });
  }

  PlanCache plans;

 private:
  std::shared_ptr<Allocator> allocator_;
  std::mutex mutex_;
  std::map<std::pair<int, std::uint64_t>, Resources> resources_;
};

}  // namespace convoy::detail

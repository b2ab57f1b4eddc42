// The winners of tuning, and the file that keeps them from one run of a program to the next.
#pragma once

#include <array>
#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <mutex>
#include <string>

#include "convoy/core/config.hpp"
#include "convoy/dispatch/tuning/format.hpp"
#include "convoy/dispatch/tuning/shared_file.hpp"

namespace convoy {

/// Threads may share a cache. It holds only names: a kernel that it names must still accept the problem and the
/// options.
class TuningCache {
 public:
  static constexpr std::size_t kMaxFileBytes = std::size_t{16} << 20;

  /// Adds the file's winners for this release of convoy. A missing file has none. After a failure nothing is added, so
  /// plans are made as without the file.
  Status load(const std::string& path) { return about(path, load_file(path)); }

  /// Adds the winners held here to those in the file, which is replaced in one step. Processes may do so at once. A
  /// file that is damaged, or is no tuning cache, is left as it is.
  Status save(const std::string& path) const {
    return about(path, detail::rewrite_shared_file(path, kMaxFileBytes, [&](const auto& old) { return merged(old); }));
  }

  [[nodiscard]] std::size_t size() const {
    const std::scoped_lock lock(mutex_);
    return winners_.size();
  }

  /// Only convoy itself calls this. The name is empty if there is no winner.
  [[nodiscard]] std::string find(const std::string& key) const {
    const std::scoped_lock lock(mutex_);
    const auto found = winners_.find(release_field() + key);
    return found == winners_.end() ? "" : found->second;
  }

  /// Only convoy itself calls this.
  void record(const std::string& key, const std::string& kernel) {
    const std::scoped_lock lock(mutex_);
    winners_[release_field() + key] = kernel;
    ++revision_;
  }

  /// Only convoy itself calls this. It tells this content from earlier content, and from that of other caches.
  [[nodiscard]] std::array<std::uint64_t, 2> revision() const {
    return {reinterpret_cast<std::uintptr_t>(this), revision_};
  }

 private:
  static std::string release() {
    return detail::text(CONVOY_VERSION_MAJOR, ".", CONVOY_VERSION_MINOR, ".", CONVOY_VERSION_PATCH);
  }

  static std::string release_field() { return detail::text(release(), detail::kFieldSeparator); }

  static Status about(const std::string& path, const Status& status) {
    if (path.empty()) return detail::invalid("the tuning cache's path is empty; name a file");
    return status.ok() ? status : Status(status.code(), detail::text("tuning cache ", path, ": ", status.message()));
  }

  Status load_file(const std::string& path) {
    const Result<std::string> content = detail::read_shared_file(path, kMaxFileBytes);
    CONVOY_TRY(content.status());
    const Result<detail::Winners> all = detail::parse_winners(*content);
    CONVOY_TRY(all.status());
    const std::string prefix = release_field();
    detail::Winners current;
    for (const auto& winner : *all) {
      if (winner.first.rfind(prefix, 0) == 0) current.insert(winner);
    }
    if (current.empty() && !all->empty()) {
      const std::string& key = all->begin()->first;
      return detail::unsupported("it is stale: it was tuned with convoy ", key.substr(0, key.find(' ')),
                                 " and this is ", release(), "; tune again and save");
    }
    const std::scoped_lock lock(mutex_);
    winners_.merge(current);
    ++revision_;
    return {};
  }

  Result<std::string> merged(const std::string& content) const {
    Result<detail::Winners> all = detail::parse_winners(content);
    CONVOY_TRY(all.status());
    const std::scoped_lock lock(mutex_);
    for (const auto& [key, kernel] : winners_) (*all)[key] = kernel;
    return detail::format_winners(*all);
  }

  mutable std::mutex mutex_;
  detail::Winners winners_;
  // The revision starts at the time, since an earlier cache may have had the same address.
  std::atomic<std::uint64_t> revision_{
      static_cast<std::uint64_t>(std::chrono::steady_clock::now().time_since_epoch().count())};
};

}  // namespace convoy

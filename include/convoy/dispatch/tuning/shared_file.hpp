// A small file that several processes read and rewrite. Writers take turns under a lock and rename a complete copy into
// place, so a reader needs no lock and a crash leaves the old content.
#pragma once

#include <array>
#include <cerrno>
#include <cstddef>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <string>

#if !defined(_WIN32)
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>
#endif

#include "convoy/core/status.hpp"

namespace convoy::detail {

struct CloseFile {
  void operator()(std::FILE* file) const { std::fclose(file); }
};

using File = std::unique_ptr<std::FILE, CloseFile>;

inline Status file_failure(const char* action) {
  return {StatusCode::file_error, text("cannot ", action, " it: ", std::strerror(errno))};
}

inline Status check_file_size(std::size_t bytes, std::size_t most_bytes) {
  if (bytes <= most_bytes) return {};
  return {StatusCode::file_error,
          text("it is too large, at over ", most_bytes, " bytes; delete it or name another file")};
}

inline Result<std::string> read_to_end(std::FILE* file, std::size_t most_bytes) {
  std::string content;
  std::array<char, 4096> piece{};
  while (std::feof(file) == 0) {
    content.append(piece.data(), std::fread(piece.data(), 1, piece.size(), file));
    if (std::ferror(file) != 0) return file_failure("read");
    CONVOY_TRY(check_file_size(content.size(), most_bytes));
  }
  return content;
}

/// A file that does not exist yet is empty.
inline Result<std::string> read_shared_file(const std::string& path, std::size_t most_bytes) {
  const File file(std::fopen(path.c_str(), "rb"));
  if (file) return read_to_end(file.get(), most_bytes);
  if (errno == ENOENT) return std::string();
  return file_failure("open");
}

#if defined(_WIN32)

template <class Edit>
Status rewrite_shared_file(const std::string& /*path*/, std::size_t /*most_bytes*/, Edit /*edit*/) {
  return unsupported("writing it needs POSIX file locks");
}

#else

/// Creates the file if need be.
inline Result<std::shared_ptr<std::FILE> > lock_file(const std::string& path, struct stat& locked) {
  for (;;) {
    File file(std::fopen(path.c_str(), "a+e"));
    if (!file || ::fstat(fileno(file.get()), &locked) != 0) return file_failure("open");
    if (!S_ISREG(locked.st_mode)) return Status(StatusCode::file_error, "it is not a regular file; name another");
    if (::flock(fileno(file.get()), LOCK_EX) != 0) {
      if (errno == EINTR) continue;
      return file_failure("lock");
    }
    // The writer that this one waited for has put another file in its place.
    struct stat named{};
    if (::stat(path.c_str(), &named) != 0 || named.st_ino != locked.st_ino || named.st_dev != locked.st_dev) continue;
    if (std::fseek(file.get(), 0, SEEK_SET) != 0) return file_failure("read");
    return std::shared_ptr<std::FILE>(file.release(), [](std::FILE* owned) {
      ::flock(fileno(owned), LOCK_UN);  // Closing would not do, if a forked child has the descriptor too.
      std::fclose(owned);
    });
  }
}

inline Status replace_file(const std::string& path, const std::string& content, mode_t permissions) {
  const std::unique_ptr<char, void (*)(void*)> target(::realpath(path.c_str(), nullptr), std::free);  // Keeps links.
  if (!target) return file_failure("find");
  std::string copy = text(target.get(), ".XXXXXX");
  const int descriptor = ::mkstemp(copy.data());
  if (descriptor < 0) return file_failure("write beside");
  const File file(::fdopen(descriptor, "wb"));
  if (file && std::fwrite(content.data(), 1, content.size(), file.get()) == content.size() &&
      std::fflush(file.get()) == 0 && ::fchmod(descriptor, permissions) == 0 && ::fsync(descriptor) == 0 &&
      std::rename(copy.c_str(), target.get()) == 0) {
    return {};
  }
  Status failure = file_failure("write");
  if (!file) ::close(descriptor);
  std::remove(copy.c_str());
  return failure;
}

/// `edit` turns the old content into a Result with the new. If it fails, the file stays as it is.
template <class Edit>
Status rewrite_shared_file(const std::string& path, std::size_t most_bytes, Edit edit) {
  struct stat locked{};
  const auto file = lock_file(path, locked);
  CONVOY_TRY(file.status());
  const Result<std::string> before = read_to_end(file->get(), most_bytes);
  CONVOY_TRY(before.status());
  const Result<std::string> after = edit(*before);
  CONVOY_TRY(after.status());
  CONVOY_TRY(check_file_size(after->size(), most_bytes));
  return *after == *before ? Status{} : replace_file(path, *after, locked.st_mode & 0777);
}

#endif

}  // namespace convoy::detail

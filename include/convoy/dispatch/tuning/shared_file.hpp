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

#if defined(_WIN32)

inline File open_to_read(const std::string& path) { return File(std::fopen(path.c_str(), "rb")); }
inline Status check_is_regular(std::FILE* /*file*/) { return {}; }

template <class Edit>
Status rewrite_shared_file(const std::string& /*path*/, std::size_t /*most_bytes*/, Edit /*edit*/) {
  return unsupported("writing it needs POSIX file locks");
}

#else

/// Opening a FIFO in the usual way would wait for a writer.
inline File open_to_read(const std::string& path) {
  const int descriptor = ::open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC);
  File file(descriptor >= 0 ? ::fdopen(descriptor, "rb") : nullptr);
  if (descriptor >= 0 && !file) ::close(descriptor);
  return file;
}

inline Status check_is_regular(std::FILE* file) {
  struct stat found{};
  if (::fstat(fileno(file), &found) != 0) return file_failure("read");
  if (S_ISREG(found.st_mode)) return {};
  return {StatusCode::file_error, "cannot read it: it is not a regular file; name another"};
}

/// Opens the file, which it creates if need be, and waits for its lock.
inline Result<std::shared_ptr<std::FILE> > lock_file(const std::string& path, struct stat& locked) {
  for (;;) {
    File file(std::fopen(path.c_str(), "a+e"));
    if (!file || ::fstat(fileno(file.get()), &locked) != 0) return file_failure("open");
    CONVOY_TRY(check_is_regular(file.get()));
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

/// Only a privileged process can give a file to another owner. Any member of the file's group can keep the group.
inline bool copy_ownership(int descriptor, const struct stat& old) {
  const bool has_group = ::fchown(descriptor, old.st_uid, old.st_gid) == 0 ||
                         ::fchown(descriptor, static_cast<uid_t>(-1), old.st_gid) == 0;
  // Another group gets what everyone else had, and not the rights of the old one.
  const mode_t mode = has_group ? old.st_mode & 0777 : (old.st_mode & 0707) | (old.st_mode & 07) << 3;
  return ::fchmod(descriptor, mode) == 0;
}

inline Status replace_file(const char* path, const std::string& copy, const std::string& content,
                           const struct stat& old) {
  const int descriptor = ::open(copy.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
  if (descriptor < 0) return file_failure("write beside");
  const File file(::fdopen(descriptor, "wb"));
  if (file && std::fwrite(content.data(), 1, content.size(), file.get()) == content.size() &&
      std::fflush(file.get()) == 0 && copy_ownership(descriptor, old) && ::fsync(descriptor) == 0 &&
      std::rename(copy.c_str(), path) == 0) {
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

  const std::unique_ptr<char, void (*)(void*)> target(::realpath(path.c_str(), nullptr),
                                                      std::free);  // A link stays one.
  if (!target) return file_failure("find");
  // Only the lock's holder writes the copy, so one name serves all, and a copy that is there was left by a killed
  // writer.
  const std::string copy = text(target.get(), ".convoy-saving");
  ::unlink(copy.c_str());
  return *after == *before ? Status{} : replace_file(target.get(), copy, *after, locked);
}

#endif

/// A file that does not exist yet is empty.
inline Result<std::string> read_shared_file(const std::string& path, std::size_t most_bytes) {
  const File file = open_to_read(path);
  if (!file) return errno == ENOENT ? Result<std::string>(std::string()) : file_failure("open");
  CONVOY_TRY(check_is_regular(file.get()));
  return read_to_end(file.get(), most_bytes);
}

}  // namespace convoy::detail

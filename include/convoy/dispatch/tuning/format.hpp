// The text of a tuning cache. After a heading that gives the format's version, each line is one winner:
//
//     library version | device | problem | kernel | checksum
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <map>
#include <string>
#include <string_view>

#include "convoy/core/status.hpp"

namespace convoy::detail {

inline constexpr std::string_view kTuningHeading = "convoy tuning cache, format ";
inline constexpr std::string_view kTuningFormat = "1";
inline constexpr std::string_view kFieldSeparator = " | ";

/// A kernel's name under the first three fields.
using Winners = std::map<std::string, std::string>;

/// The checksum is 32-bit FNV-1a.
inline std::string checksum_of(std::string_view fields) {
  std::uint32_t hash = 2166136261;
  for (const char c : fields) hash = (hash ^ static_cast<unsigned char>(c)) * 16777619;
  std::array<char, 9> digits{};
  std::snprintf(digits.data(), digits.size(), "%08x", static_cast<unsigned>(hash));
  return digits.data();
}

inline std::string format_winners(const Winners& winners) {
  std::string content = text(kTuningHeading, kTuningFormat, "\n");
  for (const auto& [key, kernel] : winners) {
    const std::string fields = text(key, kFieldSeparator, kernel);
    content += text(fields, kFieldSeparator, checksum_of(fields), "\n");
  }
  return content;
}

/// Takes the next line off `content`, without what editors add around it.
inline std::string_view take_line(std::string_view& content) {
  const std::size_t end = std::min(content.find_first_of("\r\n"), content.size());
  std::string_view line = content.substr(0, end);
  content.remove_prefix(std::min(end + (content.substr(end, 2) == "\r\n" ? 2 : 1), content.size()));
  if (line.substr(0, 3) == "\xef\xbb\xbf") line.remove_prefix(3);
  line.remove_prefix(std::min(line.find_first_not_of(" \t"), line.size()));
  return line.substr(0, line.find_last_not_of(" \t\x1a") + 1);
}

/// One damaged line refuses the whole file. A heading may recur, so that files can be joined.
inline Result<Winners> parse_winners(std::string_view content) {
  const auto damaged = [](const auto&... words) { return Status(StatusCode::file_error, text(words...)); };
  if (content.find('\0') != std::string_view::npos) {
    return damaged("it is not UTF-8 text; save it as that, or name another file");
  }
  Winners winners;
  bool has_heading = false;
  for (int number = 1; !content.empty(); ++number) {
    const std::string_view line = take_line(content);
    if (line.empty()) continue;
    if (line.substr(0, kTuningHeading.size()) == kTuningHeading) {
      const std::string_view format = line.substr(kTuningHeading.size(), 16);
      if (format != kTuningFormat) {
        return unsupported("it has format ", format, " and this release reads format ", kTuningFormat,
                           "; name another file");
      }
      has_heading = true;
      continue;
    }
    if (!has_heading)
      return damaged("it does not start with \"", kTuningHeading, kTuningFormat, "\"; name another file");
    const std::string_view fields = line.substr(0, line.rfind(kFieldSeparator));
    const std::size_t key_end = fields.rfind(kFieldSeparator);
    if (key_end == std::string_view::npos || line != text(fields, kFieldSeparator, checksum_of(fields))) {
      return damaged("line ", number, " is damaged; delete that line or the file");
    }
    winners[std::string(fields.substr(0, key_end))] = fields.substr(key_end + kFieldSeparator.size());
  }
  return winners;
}

}  // namespace convoy::detail

// Reads a table of named columns, as a person or a spreadsheet saves it.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "convoy/core/status.hpp"

namespace convoy::dev {

struct CsvRow {
  int line = 0;
  std::map<std::string, std::string> cells;  ///< By column name, in lower case with underscores.

  /// The cell as a whole number of at least `least`. A column that the table lacks gives `absent`.
  Result<std::int64_t> integer(const std::string& column, std::int64_t least, std::int64_t absent = 0) const;

  /// The cell as a number from 0 to 1, with a decimal point or comma.
  Result<double> share(const std::string& column) const;
};

/// The header is the first row that has a `name` column. It must have all of `required`, and other columns are kept.
/// Commas, semicolons or tabs separate; quotes, any line ending, a byte-order mark and blank rows are understood.
Result<std::vector<CsvRow>> parse_csv(std::string_view content, const std::vector<std::string>& required);

Result<std::string> read_file(const std::string& path);

std::optional<std::int64_t> parse_integer(std::string_view digits);

}  // namespace convoy::dev

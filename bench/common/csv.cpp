#include "bench/common/csv.hpp"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <utility>

namespace convoy::dev {
namespace {

using detail::invalid;

struct Record {
  int line;
  std::vector<std::string> fields;

  [[nodiscard]] bool is_blank() const {
    return std::all_of(fields.begin(), fields.end(), [](const std::string& field) { return field.empty(); });
  }
};

std::string trimmed(std::string field) {
  for (std::size_t at = 0; (at = field.find("\xc2\xa0", at)) != std::string::npos;) field.replace(at, 2, " ");
  const std::size_t first = field.find_first_not_of(" \t\x1a");
  return first == std::string::npos ? "" : field.substr(first, field.find_last_not_of(" \t\x1a") + 1 - first);
}

std::string column_name(std::string field) {
  for (char& c : field) c = c == ' ' || c == '-' ? '_' : static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return field;
}

Result<std::vector<Record>> split(std::string_view content, char separator) {
  std::vector<Record> records{{1, {""}}};
  int line = 1;
  bool quoted = false;
  for (std::size_t i = 0; i < content.size(); ++i) {
    const char c = content[i];
    const char next = i + 1 < content.size() ? content[i + 1] : '\0';
    std::string& field = records.back().fields.back();
    if (c == '"' && quoted && next == '"') {
      field += content[++i];
    } else if (c == '"' && (quoted || trimmed(field).empty())) {
      quoted = !quoted;
    } else if (c == '\n' || (c == '\r' && next != '\n')) {
      ++line;
      if (quoted) {
        field += ' ';
      } else {
        records.push_back({line, {""}});
      }
    } else if (c == separator && !quoted) {
      records.back().fields.emplace_back();
    } else if (c != '\r') {
      field += c;
    }
  }
  if (quoted) return invalid("line ", records.back().line, ": a quote is never closed");
  for (Record& record : records)
    std::transform(record.fields.begin(), record.fields.end(), record.fields.begin(), trimmed);
  return records;
}

bool is_header(const Record& record) {
  return record.fields.size() > 1 && std::any_of(record.fields.begin(), record.fields.end(),
                                                 [](const std::string& field) { return column_name(field) == "name"; });
}

Result<std::vector<CsvRow>> rows_under(std::vector<Record>::const_iterator header,
                                       std::vector<Record>::const_iterator end,
                                       const std::vector<std::string>& required) {
  std::vector<std::string> columns;
  for (const std::string& field : header->fields) {
    columns.push_back(column_name(field));
    if (!field.empty() && std::count(columns.begin(), columns.end(), columns.back()) > 1) {
      return invalid("line ", header->line, ": there are two columns named ", field);
    }
  }
  for (const std::string& column : required) {
    if (std::find(columns.begin(), columns.end(), column) == columns.end()) {
      return invalid("line ", header->line, ": the header has no column named ", column);
    }
  }
  std::vector<CsvRow> rows;
  for (auto record = header + 1; record != end; ++record) {
    if (record->is_blank() || record->fields == header->fields || record->fields[0].rfind('#', 0) == 0) continue;
    CsvRow row{record->line, {}};
    for (std::size_t i = 0; i < std::max(columns.size(), record->fields.size()); ++i) {
      const std::string cell = i < record->fields.size() ? record->fields[i] : "";
      if (i < columns.size()) {
        row.cells[columns[i]] = cell;
      } else if (!cell.empty()) {
        return invalid("line ", row.line, ": it has more cells than the header's ", columns.size());
      }
    }
    if (column_name(row.cells["name"]) == "total")
      return invalid("line ", row.line, ": it is a row of totals; delete it");
    rows.push_back(std::move(row));
  }
  if (rows.empty()) return invalid("there is no row under the header");
  return rows;
}

}  // namespace

std::optional<std::int64_t> parse_integer(std::string_view digits) {
  std::int64_t value = 0;
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), value);
  if (error != std::errc{} || end != digits.data() + digits.size()) return {};
  return value;
}

Result<std::int64_t> CsvRow::integer(const std::string& column, std::int64_t least, std::int64_t absent) const {
  const auto cell = cells.find(column);
  if (cell == cells.end()) return absent;
  std::string_view digits = cell->second;
  // A spreadsheet may write 3 as 3.0 or 3,00. With three digits, as in 1,000, the mark may group thousands instead.
  if (const std::size_t mark = digits.find_first_of(".,"); mark != std::string_view::npos) {
    const std::string_view decimals = digits.substr(mark + 1);
    if (decimals == "0" || decimals == "00") digits = digits.substr(0, mark);
  }
  const std::optional<std::int64_t> value = parse_integer(digits);
  if (value && *value >= least) return *value;
  return invalid("line ", line, ": ", column, " is \"", cell->second, "\"; write a whole number of at least ", least,
                 ", in plain digits");
}

Result<double> CsvRow::share(const std::string& column) const {
  std::string digits = cells.at(column);
  std::replace(digits.begin(), digits.end(), ',', '.');
  char* end = nullptr;
  const double value = std::strtod(digits.c_str(), &end);
  if (!digits.empty() && *end == '\0' && value >= 0 && value <= 1) return value;
  return invalid("line ", line, ": ", column, " is \"", cells.at(column), "\"; write a number from 0 to 1");
}

Result<std::vector<CsvRow>> parse_csv(std::string_view content, const std::vector<std::string>& required) {
  if (content.find('\0') != std::string_view::npos) return invalid("it is not UTF-8 text; save it as CSV in UTF-8");
  if (content.substr(0, 3) == "\xef\xbb\xbf") content.remove_prefix(3);
  Status failure = invalid("no row has a column called name; the table needs a header");
  for (const char separator : {',', ';', '\t'}) {
    const Result<std::vector<Record>> records = split(content, separator);
    if (!records.ok()) failure = records.status();
    const auto header = std::find_if(records->begin(), records->end(), is_header);
    if (header != records->end()) return rows_under(header, records->end(), required);
  }
  return failure;
}

Result<std::string> read_file(const std::string& path) {
  std::error_code ignored;
  std::ifstream file(path, std::ios::binary);
  if (!file || std::filesystem::is_directory(path, ignored)) return invalid("cannot read ", path);
  return std::string(std::istreambuf_iterator<char>(file), {});
}

}  // namespace convoy::dev

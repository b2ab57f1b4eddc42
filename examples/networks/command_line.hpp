// Options of the form --name VALUE or --name=VALUE, among plain arguments.
#pragma once

#include <algorithm>
#include <charconv>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <stdexcept>
#include <string>
#include <vector>

namespace networks {

class CommandLine {
 public:
  /// The options are those that `usage` lists at the start of a line. --help prints it and exits.
  CommandLine(int argc, char** argv, const std::string& usage) {
    for (int i = 1; i < argc; ++i) {
      const std::string word = argv[i];
      const std::string name = word.substr(0, word.find('='));
      if (word == "--help" || word == "-h") {
        std::fputs(usage.c_str(), stdout);
        std::exit(0);
      } else if (word.rfind("--", 0) != 0) {
        values_[""].push_back(word);
      } else if (usage.find("\n  " + name + " ") == std::string::npos) {
        throw std::runtime_error("there is no option " + name + "; see --help");
      } else if (name == word && i + 1 == argc) {
        throw std::runtime_error(name + " needs a value");
      } else {
        values_[name].push_back(name == word ? argv[++i] : word.substr(name.size() + 1));
      }
    }
  }

  [[nodiscard]] std::vector<std::string> arguments() const { return all(""); }

  [[nodiscard]] std::vector<std::string> all(const std::string& name) const {
    const auto found = values_.find(name);
    return found == values_.end() ? std::vector<std::string>{} : found->second;
  }

  [[nodiscard]] std::string text(const std::string& name, const std::string& absent = "") const {
    return all(name).empty() ? absent : all(name).back();
  }

  /// The first choice is the default.
  [[nodiscard]] std::string one_of(const std::string& name, const std::vector<std::string>& choices) const {
    std::string value = text(name, choices.front());
    if (std::find(choices.begin(), choices.end(), value) != choices.end()) return value;
    std::string message = name + " is \"" + value + "\"; give one of:";
    for (const std::string& choice : choices) message += " " + choice;
    throw std::runtime_error(message);
  }

  [[nodiscard]] int number(const std::string& name, int absent, int most) const {
    const std::string digits = text(name, std::to_string(absent));
    int value = 0;
    const char* const end = std::from_chars(digits.data(), digits.data() + digits.size(), value).ptr;
    if (*end == '\0' && value >= 1 && value <= most) return value;
    throw std::runtime_error(name + " is \"" + digits + "\"; give a whole number from 1 to " + std::to_string(most));
  }

 private:
  std::map<std::string, std::vector<std::string>> values_;
};

}  // namespace networks

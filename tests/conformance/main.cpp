// convoy_conformance: every candidate on every row of some tables of shapes. docs/internals.md describes it.
#include <algorithm>
#include <atomic>
#include <cstdio>
#include <exception>
#include <future>
#include <sstream>
#include <stdexcept>

#include "bench/common/csv.hpp"
#include "bench/common/kernels.hpp"
#include "tests/conformance/checker.hpp"

namespace convoy::conformance {
namespace {

constexpr const char* kUsage = R"(usage: convoy_conformance [OPTION VALUE]... TABLE...
  --on gpu|cpu        default gpu
  --threads N         rows checked side by side; default 1
  --pass P,...        forward, backward_data, backward_filter
  --dtype T,...       fp32, fp16, bf16, int8, e4m3, e5m2
  --layout L,...      nchw, nhwc, nchw_vect4, nchw_vect32
  --without NAME,...  algorithms to leave out
  --most-products N   passes over rows with more multiply-adds
  --data D            integers (the default) must come out exact; positive and constant are real values whose long
                      sums must stay within the promised error, in FP32 outputs and with the bias's gradient
  --workspace N       the limit in bytes, which may be 0; default none
Exits with 1 if a result is wrong, 2 on any other failure, and 77 if there is no GPU.
)";

struct Settings {
  bool on_gpu = true;
  std::int64_t threads = 1;
  Scope scope;
  std::vector<dev::Layer> layers;
};

template <class T>
T value_or_throw(Result<T> result) {
  if (!result.ok()) throw std::runtime_error(result.status().message());
  return std::move(*result);
}

std::vector<std::string> split(const std::string& list) {
  std::vector<std::string> words;
  std::istringstream stream(list);
  for (std::string word; std::getline(stream, word, ',');) words.push_back(word);
  return words;
}

template <class T>
std::vector<T> chosen_among(const std::vector<T>& all, const std::string& option, const std::string& list) {
  std::vector<T> chosen;
  for (const std::string& word : split(list)) {
    const auto found = std::find_if(all.begin(), all.end(), [&](T one) { return word == to_string(one); });
    if (found == all.end()) throw std::runtime_error(detail::text(option, " has no \"", word, "\"; see --help"));
    chosen.push_back(*found);
  }
  return chosen;
}

std::int64_t positive(const std::string& option, const std::string& digits) {
  const std::int64_t value = dev::parse_integer(digits).value_or(0);
  if (value < 1)
    throw std::runtime_error(detail::text(option, " is \"", digits, "\"; give a whole number of at least 1"));
  return value;
}

void set(Settings& settings, const std::string& option, const std::string& value) {
  Scope& scope = settings.scope;
  if (option == "--on" && (value == "gpu" || value == "cpu")) {
    settings.on_gpu = value == "gpu";
  } else if (option == "--threads") {
    settings.threads = std::min<std::int64_t>(positive(option, value), 256);
  } else if (option == "--pass") {
    scope.passes = chosen_among(Scope{}.passes, option, value);
  } else if (option == "--dtype") {
    scope.types = chosen_among(Scope{}.types, option, value);
  } else if (option == "--layout") {
    scope.layouts = chosen_among(Scope{}.layouts, option, value);
  } else if (option == "--without") {
    scope.left_out = split(value);
  } else if (option == "--most-products") {
    scope.most_products = static_cast<double>(positive(option, value));
  } else if (option == "--data" && split(value).size() == 1) {
    scope.data = chosen_among<Data>({Data::integers, Data::positive, Data::constant}, option, value).front();
  } else if (option == "--workspace") {
    scope.workspace_limit = value == "0" ? 0 : static_cast<std::size_t>(positive(option, value));
  } else {
    throw std::runtime_error(detail::text(option, " ", value, " is not understood; see --help"));
  }
}

Settings parse(const std::vector<std::string>& words) {
  Settings settings;
  for (auto word = words.begin(); word != words.end(); ++word) {
    if (word->rfind("--", 0) != 0) {
      const std::vector<dev::Layer> layers = value_or_throw(dev::read_shape_table(*word));
      settings.layers.insert(settings.layers.end(), layers.begin(), layers.end());
    } else if (word + 1 == words.end()) {
      throw std::runtime_error(*word + " needs a value; see --help");
    } else {
      set(settings, word[0], word[1]);
      ++word;
    }
  }
  if (settings.layers.empty()) throw std::runtime_error("name a table of shapes; see --help");
  return settings;
}

Tally check_all(const Settings& settings) {
  std::atomic<std::size_t> next = 0;
  const auto work = [&] {
    const auto place = settings.on_gpu ? value_or_throw(make_gpu_place()) : make_cpu_place(dev::all_cpu_kernels());
    Checker checker(*place, settings.scope);
    Tally tally;
    for (std::size_t row = next++; row < settings.layers.size(); row = next++) {
      const std::size_t known = tally.faults.size();
      checker.check(settings.layers[row], tally);
      // At once, because a later fault may end the program.
      for (std::size_t i = known; i < tally.faults.size(); ++i)
        std::fprintf(stderr, "FAULT %s\n", tally.faults[i].c_str());
      if (row % 1000 == 999) std::fprintf(stderr, "%zu of %zu rows\n", row + 1, settings.layers.size());
    }
    return tally;
  };
  std::vector<std::future<Tally>> workers(static_cast<std::size_t>(settings.threads));
  for (std::future<Tally>& worker : workers) worker = std::async(std::launch::async, work);
  Tally total;
  for (std::future<Tally>& worker : workers) total.add(worker.get());
  return total;
}

int run(const Settings& settings) {
  if (settings.on_gpu) {
    if (const Status status = make_gpu_place().status(); status.code() == StatusCode::no_device) {
      std::fprintf(stderr, "convoy_conformance: no GPU can be used; --on cpu checks the CPU's kernels\n");
      return 77;
    }
  }
  const Tally tally = check_all(settings);
  for (const std::string& what : tally.passed_over) std::printf("passed over %s\n", what.c_str());
  long long total = 0;
  for (const auto& [name, cases] : tally.cases) {
    std::printf("%-48s %9lld\n", name.c_str(), static_cast<long long>(cases));
    total += cases;
  }
  std::printf("%zu rows, %lld cases, %zu faults, %zu passed over\n", settings.layers.size(), total, tally.faults.size(),
              tally.passed_over.size());
  if (total == 0) throw std::runtime_error("nothing was checked");
  return tally.faults.empty() ? 0 : 1;
}

}  // namespace
}  // namespace convoy::conformance

int main(int argc, char** argv) try {
  const std::vector<std::string> words(argv + 1, argv + argc);
  if (std::count(words.begin(), words.end(), "--help") == 0)
    return convoy::conformance::run(convoy::conformance::parse(words));
  std::fputs(convoy::conformance::kUsage, stdout);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "convoy_conformance: %s\n", error.what());
  return 2;
}

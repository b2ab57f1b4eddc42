// Tuning and its cache file. The stand-in machine's clock advances by what each kernel says it costs, so nothing here
// depends on real time.
#include <csignal>
#include <filesystem>
#include <fstream>
#include <regex>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "bench/common/csv.hpp"
#include "tests/support/instance.hpp"
#include "tests/support/stand_in.hpp"

namespace convoy::test {
namespace {

namespace fs = std::filesystem;

/// The general kernel under another name, with an estimate and a cost that need not agree.
struct Entrant final : detail::Algorithm {
  Entrant(const char* called, double estimated, double costs, StandInClock* on)
      : name(called), estimate_seconds(estimated), cost(costs), clock(on) {}

  [[nodiscard]] detail::AlgorithmInfo info() const override { return {name, role, DataType::fp32, nullptr}; }

  Result<detail::Estimate> estimate(const detail::Request& request) const override {
    if (declines) return detail::unsupported("it declines");
    const auto record = [this](const detail::Call& call) {
      clock->now += cost;
      outputs.push_back(call.args.y);
    };
    return detail::Estimate{estimate_seconds, 1, detail::make_kernel<StandInKernel>(request, record)};
  }

  const char* name;
  double estimate_seconds, cost;
  StandInClock* clock;
  detail::Role role = detail::Role::tuned;
  bool declines = false;
  mutable std::vector<void*> outputs;
};

struct NoMemory final : Allocator {
  void* allocate(std::size_t /*bytes*/, Stream /*stream*/) override { return nullptr; }
  void deallocate(void* /*memory*/, std::size_t /*bytes*/, Stream /*stream*/) override {}
};

::testing::AssertionResult says(const Plan& plan, const std::string& words) {
  if (plan.explain().find(words) != std::string::npos) return ::testing::AssertionSuccess();
  return ::testing::AssertionFailure() << words << " is not in\n" << plan.explain();
}

class Tuning : public ::testing::Test {
 protected:
  void SetUp() override {
    hopeless.role = detail::Role::general;
    options.context = &context;
    options.tuning_cache = &cache;
    fs::create_directory(folder);
  }

  void TearDown() override { fs::remove_all(folder); }

  static Problem problem_of(std::int64_t width = 4) {
    return Problem::forward({DataType::fp32, NCHW, {1, 2, 4, width}}, {DataType::fp32, KCRS, {2, 2, 3, 3}},
                            {DataType::fp32, NCHW, {1, 2, 2, width - 2}});
  }

  Plan plan(bool tune, const Problem& problem = problem_of()) {
    options.tune = tune;
    const Result<Plan> made = make_plan(problem, kernels, options);
    EXPECT_TRUE(is_ok(made.status()));
    return *made;
  }

  /// The kernel that a new process would get from the file, without tuning.
  std::string after_restart(Status& loaded) {
    TuningCache fresh;
    loaded = fresh.load(path);
    Options later;
    later.tuning_cache = &fresh;
    return make_plan(problem_of(), kernels, later)->algorithm();
  }

  std::string tuned_file() {
    plan(true);
    EXPECT_TRUE(is_ok(cache.save(path)));
    return content();
  }

  [[nodiscard]] std::string content() const { return *dev::read_file(path); }
  void write(const std::string& text) const { std::ofstream(path, std::ios::binary) << text; }

  StandInMachine backend;
  Entrant favourite{"favourite", 1e-6, 5e-6, backend.clock.get()};
  Entrant outsider{"outsider", 2e-6, 3e-6, backend.clock.get()};
  Entrant hopeless{"hopeless", 1e-3, 1e-6, backend.clock.get()};
  Kernels kernels{&backend, {&favourite, &outsider, &hopeless}};
  CpuContext context;
  TuningCache cache;
  Options options;
  const fs::path folder = fs::temp_directory_path() / ("convoy_tuning_" + std::to_string(getpid()));
  const std::string path = (folder / "tuning.txt").string();
};

TEST_F(Tuning, KeepsTheFastestAndExplainsIt) {
  EXPECT_STREQ(plan(false).algorithm(), "favourite");
  EXPECT_FALSE(plan(false).is_tuned());
  EXPECT_TRUE(favourite.outputs.empty());
  const Plan tuned = plan(true);
  EXPECT_TRUE(tuned.is_tuned());
  EXPECT_TRUE(says(tuned, "outsider chosen: measured 3 us"));
  EXPECT_TRUE(says(tuned, "favourite slower: measured 5 us"));
  EXPECT_TRUE(says(tuned, "hopeless not timed"));
}

TEST_F(Tuning, TimesTheFallbackToo) {
  Entrant fallback{"fallback", 0, 2e-6, backend.clock.get()};
  fallback.role = detail::Role::fallback;
  kernels = kernels.with({&backend, {&fallback}});
  EXPECT_STREQ(plan(false).algorithm(), "favourite");
  EXPECT_STREQ(plan(true).algorithm(), "fallback");
}

TEST_F(Tuning, TheOneCallFormTunesOnceAndNeverOnTheUsersOutput) {
  Case c({1, 2, 4, 4}, {2, 2, 3, 3});
  c.epilogue.beta = 1;  // A second run on the output would show in it.
  const Instance instance(cpu(), c, Data::random);
  options.tune = true;
  ASSERT_TRUE(is_ok(run_once(instance.problem(), instance.arguments(), kernels, context, options)));
  EXPECT_TRUE(instance.output_is_right());
  EXPECT_EQ(std::count(outsider.outputs.begin(), outsider.outputs.end(), instance.arguments().y), 1);
  const std::size_t trials = favourite.outputs.size();
  ASSERT_TRUE(is_ok(run_once(instance.problem(), instance.arguments(), kernels, context, options)));
  EXPECT_EQ(favourite.outputs.size(), trials);
}

TEST_F(Tuning, TheOneCallFormNoticesANewWinnerInTheCache) {
  const Instance instance(cpu(), Case({1, 2, 4, 4}, {2, 2, 3, 3}), Data::random);
  const Options untuned = options;
  ASSERT_TRUE(is_ok(run_once(instance.problem(), instance.arguments(), kernels, context, untuned)));
  plan(true, instance.problem());
  ASSERT_TRUE(is_ok(run_once(instance.problem(), instance.arguments(), kernels, context, untuned)));
  EXPECT_EQ(outsider.outputs.back(), instance.arguments().y);
}

TEST_F(Tuning, WithoutMemoryForATrialTheEstimateDecidesAndNothingIsRecorded) {
  Context starved(std::make_shared<NoMemory>());
  options.context = &starved;
  const Plan made = plan(true);
  EXPECT_STREQ(made.algorithm(), "favourite");
  EXPECT_TRUE(says(made, "not tuned: 128 bytes for a trial could not be had"));
  EXPECT_EQ(cache.size(), 0U);
}

TEST_F(Tuning, AWinnerServesOnlyItsOwnProblemOptionsAndDevice) {
  plan(true);
  EXPECT_TRUE(says(plan(false), "outsider chosen: the tuning cache names it"));
  EXPECT_FALSE(plan(false, problem_of(5)).is_tuned());
  Problem other = problem_of();
  other.x.alignment = 4;
  EXPECT_FALSE(plan(false, other).is_tuned());
  other = problem_of();
  other.y.strides[1] *= 2;
  EXPECT_FALSE(plan(false, other).is_tuned());
  other = problem_of();
  other.epilogue.residual_after = other.y;
  EXPECT_FALSE(plan(false, other).is_tuned());
  options.math = Math::strict;
  EXPECT_FALSE(plan(false).is_tuned());
  options.math = Math::standard;
  backend.name = "another";
  EXPECT_FALSE(plan(false).is_tuned());
}

TEST_F(Tuning, ANamedKernelOutranksTheCacheAndAWinnerThatDeclinesIsNotUsed) {
  plan(true);
  options.algorithm = "hopeless";
  EXPECT_STREQ(plan(true).algorithm(), "hopeless");
  options.algorithm = "";
  outsider.declines = true;
  EXPECT_STREQ(plan(false).algorithm(), "favourite");
  EXPECT_TRUE(says(plan(false), "not tuned: the tuning cache names outsider"));
}

TEST_F(Tuning, SurvivesARestartHoweverTheFileWasSaved) {
  Status loaded;
  EXPECT_EQ(after_restart(loaded), "favourite");
  EXPECT_TRUE(is_ok(loaded)) << "a missing file is no fault";
  const std::string plain = tuned_file();
  const auto with_line_ends = [&](const char* end) { return std::regex_replace(plain, std::regex("\n"), end); };
  for (const std::string& saved : {plain, with_line_ends("\r\n"), with_line_ends("\r"), with_line_ends(" \n\n\t\n"),
                                   "\xef\xbb\xbf" + plain, plain.substr(0, plain.size() - 1), plain + plain}) {
    write(saved);
    EXPECT_EQ(after_restart(loaded), "outsider") << saved;
    EXPECT_TRUE(is_ok(loaded));
  }
}

TEST_F(Tuning, NoDamagedByteOrLostTailGivesAnotherKernel) {
  const std::string plain = tuned_file();
  Status loaded;
  for (std::size_t at = 0; at < plain.size(); ++at) {
    std::string damaged = plain;
    damaged[at] ^= 1;
    write(damaged);
    EXPECT_EQ(after_restart(loaded), "favourite") << damaged;
    EXPECT_FALSE(loaded.ok()) << damaged;
    write(plain.substr(0, at));
    EXPECT_EQ(after_restart(loaded), at + 1 == plain.size() ? "outsider" : "favourite") << at;
  }
}

TEST_F(Tuning, ABadFileIsNamedAndLeftAsItIs) {
  const std::string plain = tuned_file();
  const auto expect_refusal = [&](const std::string& saved, const std::string& words, StatusCode code) {
    write(saved);
    Status loaded;
    EXPECT_EQ(after_restart(loaded), "favourite");
    EXPECT_TRUE(is_refusal(loaded, {path, words}, code));
    EXPECT_TRUE(is_refusal(cache.save(path), {path, words}, code));
    EXPECT_TRUE(content() == saved);
  };
  expect_refusal(std::regex_replace(plain, std::regex("outsider"), "hopeless"), "line 2", StatusCode::file_error);
  expect_refusal("Dear diary,\n", "does not start with", StatusCode::file_error);
  expect_refusal(std::string("c\0o\0", 4), "UTF-8", StatusCode::file_error);
  expect_refusal(plain + std::string(TuningCache::kMaxFileBytes, '\n'), "too large", StatusCode::file_error);
  expect_refusal("convoy tuning cache, format 2\n", "format 2", StatusCode::unsupported);
  EXPECT_TRUE(is_refusal(cache.load(folder.string()), {"cannot read"}, StatusCode::file_error));
  EXPECT_TRUE(is_refusal(cache.save((folder / "no/such").string()), {"cannot open"}, StatusCode::file_error));
  EXPECT_TRUE(is_refusal(cache.load(""), {"path is empty"}));
}

TEST_F(Tuning, AnotherReleasesWinnersAreStaleButKept) {
  const auto winners = detail::parse_winners(tuned_file());
  const std::string& key = winners->begin()->first;
  write(detail::format_winners({{"0.0.9" + key.substr(key.find(' ')), "hopeless"}}));
  Status loaded;
  EXPECT_EQ(after_restart(loaded), "favourite");
  EXPECT_TRUE(is_refusal(loaded, {"stale", "0.0.9"}, StatusCode::unsupported));
  ASSERT_TRUE(is_ok(cache.save(path)));
  EXPECT_EQ(after_restart(loaded), "outsider");
  EXPECT_EQ(detail::parse_winners(content())->size(), 2U);
}

TEST_F(Tuning, SavingKeepsALinkAndPermissionsAndLeavesNoOtherFile) {
  write("");
  fs::permissions(path, fs::perms(0640));
  fs::create_symlink(path, folder / "link");
  plan(true);
  ASSERT_TRUE(is_ok(cache.save((folder / "link").string())));
  EXPECT_TRUE(fs::is_symlink(folder / "link"));
  EXPECT_EQ(fs::status(path).permissions(), fs::perms(0640));
  EXPECT_EQ(detail::parse_winners(content())->size(), 1U);
  EXPECT_EQ(std::distance(fs::directory_iterator(folder), {}), 2);
}

TEST_F(Tuning, SavingKeepsTheOwnerAndTheGroup) {
  write("");
  if (chown(path.c_str(), 1234, 5678) != 0) GTEST_SKIP() << "needs the right to give a file away";
  tuned_file();
  struct stat saved{};
  ASSERT_EQ(stat(path.c_str(), &saved), 0);
  EXPECT_EQ(saved.st_uid, 1234U);
  EXPECT_EQ(saved.st_gid, 5678U);
}

TEST_F(Tuning, TheNextSaveRemovesWhatAKilledOneLeft) {
  plan(true);
  for (int killed = 0; killed < 3; ++killed) {
    const pid_t child = fork();
    if (child == 0) {
      const rlimit no_core{0, 0};
      const rlimit few_bytes{16, 16};  // Writing past them kills the process.
      setrlimit(RLIMIT_CORE, &no_core);
      setrlimit(RLIMIT_FSIZE, &few_bytes);
      std::signal(SIGXFSZ, SIG_DFL);
      _exit(cache.save(path).ok() ? 0 : 1);
    }
    int status = 0;
    waitpid(child, &status, 0);
    ASSERT_TRUE(WIFSIGNALED(status));
  }
  ASSERT_TRUE(is_ok(cache.save(path)));
  EXPECT_EQ(std::distance(fs::directory_iterator(folder), {}), 1);
}

TEST_F(Tuning, AFifoIsRefusedWithoutWaitingForAWriter) {
  ASSERT_EQ(mkfifo(path.c_str(), 0600), 0);
  EXPECT_TRUE(is_refusal(cache.load(path), {path, "not a regular file"}, StatusCode::file_error));
  EXPECT_TRUE(is_refusal(cache.save(path), {path, "not a regular file"}, StatusCode::file_error));
}

// Release 0.1.0 gave this key, which has every optional part.
TEST_F(Tuning, KeysKeepTheTextOfFormat1) {
  TensorDesc x(DataType::uint8, NHWC, {1, 2, 4, 4}, Strides2d{64, 1, 16, 4});
  x.quantization.zero_point = 3;
  FilterDesc w(DataType::int8, KRSC, {2, 2, 3, 3});
  w.zero_point = 1;
  w.alignment = 2;
  const Tensor<Half, NCHW> z{nullptr, {1, 2, 6, 6}, {0, 1, 0, 0}};
  const Epilogue all =
      Epilogue{}.alpha(2).beta(1).scale({nullptr, DataType::fp16, 2}).bias({nullptr, DataType::bf16, 2});
  Problem problem = Problem::backward_data(x, w, {DataType::fp32, NCHW, z.shape()}, Conv2d{}.flip_filter(),
                                           all.residual_before(z).residual_after(z).silu().desc());
  problem.filter_gradient.bias = ChannelValuesDesc{};
  options.math = Math::tf32;
  options.workspace_limit = 9;
  options.filter_is_prepared = options.dependent_launch = true;
  EXPECT_EQ(detail::tuning_key({problem, *backend.describe(0), options}),
            "stand-in, multiprocessors 1 | backward_data, x uint8 nhwc {1, 2, 4, 4}, w int8 krsc {2, 2, 3, 3}, y fp32 "
            "nchw {1, 2, 6, 6}, stride 1x1, dilation 1x1, padding 0+0 x 0+0, groups 1, x strides {64, 1, 16, 4}, w "
            "aligned to 2, flipped, x zero point, w zero point, epilogue, alpha, beta, scale fp16, bias bf16, residual "
            "before fp16 nchw, its strides {0, 1, 0, 0}, residual after fp16 nchw, its strides {0, 1, 0, 0}, "
            "activation 3, bias gradient, math 3, workspace limit 9, prepared, dependent launch");
}

TEST_F(Tuning, ProcessesThatSaveAtOnceLoseNothing) {
  constexpr int kProcesses = 4;
  constexpr int kSaves = 25;
  std::vector<pid_t> children;
  for (int process = 0; process < kProcesses; ++process) {
    if (children.emplace_back(fork()) != 0) continue;
    for (int save = 0; save < kSaves; ++save) {
      TuningCache one;  // It holds a single winner, so a lost write is never made good.
      one.record(detail::text("device | problem ", process, " ", save), "kernel");
      if (!one.save(path).ok() || !one.load(path).ok()) _exit(1);
    }
    _exit(0);
  }
  for (const pid_t child : children) {
    int status = -1;
    waitpid(child, &status, 0);
    EXPECT_EQ(status, 0);
  }
  ASSERT_TRUE(is_ok(cache.load(path)));
  EXPECT_EQ(cache.size(), std::size_t{kProcesses} * kSaves);
}

// Release 0.1.0 wrote this file. Never regenerate it: every later release must read it, and keep it when it saves.
TEST_F(Tuning, OpensAStoredFileOfFormat1) {
  const std::string stored = *dev::read_file(CONVOY_SOURCE_DIR "/tests/dispatch/samples/tuning_format_1.txt");
  write(stored);
  Status loaded;
  if (detail::text(CONVOY_VERSION_MAJOR, ".", CONVOY_VERSION_MINOR, ".", CONVOY_VERSION_PATCH) == "0.1.0") {
    EXPECT_EQ(after_restart(loaded), "outsider");
  } else {
    EXPECT_EQ(after_restart(loaded), "favourite");
    EXPECT_TRUE(is_refusal(loaded, {"stale", "0.1.0"}, StatusCode::unsupported));
  }
  plan(true, problem_of(9));
  ASSERT_TRUE(is_ok(cache.save(path)));
  EXPECT_EQ(detail::parse_winners(content())->size(), 3U);
}

using TunedKernels = OnEachMachine;

TEST_P(TunedKernels, GiveTheRightResultWithEveryEpilogueAndFromACapture) {
  for (const DataType type : kOperandTypes) {
    for (int seed = 0; seed < scaled_count(6); ++seed) {
      const Case forward = random_case(static_cast<std::uint64_t>(seed), type);
      for (const Case& c : {forward, forward.backward_data()}) {
        SCOPED_TRACE(::testing::Message() << c);
        const Instance instance(machine(), c, Data::random);
        TuningCache cache;
        Options options = instance.options();
        options.tune = true;
        options.tuning_cache = &cache;
        ASSERT_TRUE(is_ok(
            machine().captured([&] { return machine().run_once(instance.problem(), instance.arguments(), options); })));
        EXPECT_TRUE(instance.output_is_right());
        EXPECT_EQ(cache.size(), instance.problem().x.empty() || instance.problem().y.empty() ? 0U : 1U);
      }
    }
  }
}

TEST_P(TunedKernels, AFilterGradientCanBeTuned) {
  const TensorDesc x(DataType::fp16, NHWC, {2, 16, 9, 9});
  FilterGradientDesc with_bias;
  with_bias.bias = ChannelValuesDesc{DataType::fp32, 16};
  Options options;
  options.tune = true;
  const Result<Plan> plan =
      make_plan(Problem::backward_filter(x, x, {DataType::fp16, KRSC, {16, 16, 1, 1}}, {}, with_bias),
                machine().kernels(DataType::fp16), options);
  EXPECT_TRUE(says(*plan, "chosen: measured"));
}

CONVOY_ON_EACH_MACHINE(TunedKernels);

}  // namespace
}  // namespace convoy::test

// The rows of --csv, and the table on the terminal.
#pragma once

#include <chrono>
#include <cmath>
#include <string>
#include <vector>

#include "bench/gpu/contest.hpp"

namespace convoy::bench {

std::string gpu_name();
std::string cudnn_version();

struct Timings {
  std::vector<double> convoy, cudnn;  ///< Seconds. Empty where cuDNN has no engine.
};

/// Starts the run's files with their headers, or refuses one that holds something else.
Status open_csv_files(const Run& run);

/// One candidate on one layer.
struct SweepRow {
  const Contestant& candidate;
  std::size_t rank;  ///< Among the estimates, so selection takes the candidate with rank 0.
  double estimated_seconds, measured_seconds, floor_seconds;
};

/// The row has the columns of a shape table too, so a tool that fits a cost model can plan the layer again.
void append_to_sweep(const Run& run, const dev::Layer& layer, const SweepRow& row);

/// A line on the terminal that says which layer is being measured. Nothing goes to a file or a pipe.
class Progress {
 public:
  void show(std::size_t total, const std::string& layer);
  static void clear();

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  std::size_t shown_ = 0;
};

class Results {
 public:
  /// Prints the row, and appends it to the run's CSV file.
  void add(const Run& run, const Entry& entry, const Contest& contest, const Timings& timings);

  /// Prints the geometric means of the run so far, if it has rows, and starts afresh.
  void end_run();

  /// Prints those means again, a line for each run, if there were several.
  void print_summary() const;

 private:
  struct Mean {
    double logs = 0;
    double weight = 0;

    void add(double ratio, double count);
    [[nodiscard]] double value() const;
  };

  struct Totals {
    std::string title;
    Mean speed_up, share_of_floor;
    double least_speed_up = HUGE_VAL;
  };

  Totals current_;
  std::vector<Totals> finished_;
};

}  // namespace convoy::bench

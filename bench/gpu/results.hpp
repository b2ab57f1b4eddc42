// The rows of --csv, and the table on the terminal.
#pragma once

#include <string>
#include <vector>

#include "bench/gpu/contest.hpp"

namespace convoy::bench {

std::string gpu_name();
std::string cudnn_version();

struct Timings {
  std::vector<double> convoy, cudnn;  ///< Seconds. Empty where cuDNN has no engine.
};

/// Starts the file with its header, or refuses one that holds something else.
Status open_csv(const std::string& path);

class Results {
 public:
  /// Prints the row, and appends it to the run's CSV file.
  void add(const Run& run, const Entry& entry, const Contest& contest, const Timings& timings);

  /// Prints the geometric means of the run so far, if it has rows, and starts afresh.
  void end_run();

 private:
  struct Mean {
    double logs = 0;
    double weight = 0;

    void add(double ratio, double count);
    [[nodiscard]] double value() const;
  };

  Mean speed_up_, share_of_floor_;
};

}  // namespace convoy::bench

// Holds every candidate that accepts a layer against the reference, in each pass, type and layout.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "bench/common/shape_table.hpp"
#include "tests/conformance/place.hpp"

namespace convoy::conformance {

struct Scope {
  std::vector<Pass> passes{Pass::forward, Pass::backward_data, Pass::backward_filter};
  std::vector<DataType> types{DataType::fp32, DataType::fp16, DataType::bf16,
                              DataType::int8, DataType::e4m3, DataType::e5m2};
  std::vector<Layout> layouts{NCHW, NHWC, NCHW_VECT_C4, NCHW_VECT_C32};
  std::vector<std::string> left_out;  ///< Algorithms.
  double most_products = 1e18;        ///< A layer with more is passed over.
  Data data = Data::integers;
  std::size_t workspace_limit = SIZE_MAX;
};

struct Tally {
  std::map<std::string, std::int64_t> cases;  ///< By pass and algorithm.
  std::vector<std::string> faults;
  std::vector<std::string> passed_over;

  void add(const Tally& other);
};

class Checker {
 public:
  Checker(Place& place, Scope scope) : place_(place), scope_(std::move(scope)) {}

  void check(const dev::Layer& layer, Tally& tally);

 private:
  /// Memory between two guards. Unless huge, it only grows, since freeing would stall the other threads' streams.
  class Room {
   public:
    /// Poisons `bytes` and the guards. Null if there is not enough memory.
    unsigned char* poisoned(Place& place, std::size_t bytes);
    void free_if_huge();

   private:
    std::shared_ptr<unsigned char> memory_;
    std::size_t capacity_ = 0;
  };

  /// What one problem's results are held to.
  struct Expected {
    Values values;
    Math math;
    double error;
    Reference output;
    std::optional<Reference> bias;
  };

  void check_types(const dev::Layer& layer, Pass pass, Tally& tally);

  /// These give nothing if there is not enough memory.
  std::optional<Reference> computed(Room& room, const Problem& problem, const Values& values, bool x_is_ones);
  std::optional<Expected> expect(const Problem& problem, const Values& values);

  std::vector<Plan> plans_for(const Problem& problem, Math math, const std::string& label, Tally& tally) const;

  /// These return false if there is not enough memory.
  bool check_problem(const Problem& problem, const Expected& expected, const std::string& label, Tally& tally);
  bool queue(const Plan& plan, Arguments args, const Expected& expected, unsigned char* fault, const std::string& label,
             Tally& tally);
  void* filled(Room& room, const ArrayDesc& desc, Operand operand, const Values& values);

  Place& place_;
  Scope scope_;
  Room first_, second_, written_, sums_, faults_, bias_sums_, bias_;
};

}  // namespace convoy::conformance

// An FP16 network on cuDNN at its best. It reads and writes the tensors of one of convoy's engines, so that routes cost
// it no copy either.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "bench/gpu/cudnn_engines.hpp"
#include "examples/networks/engine.hpp"

namespace convoy::bench {

/// For work that is queued again and again with nothing in between, so that its operands stay in the cache.
double seconds_alone(networks::Processor& gpu, const networks::Work& work);

class CudnnNetwork {
 public:
  /// `engine` has run, and each layer's fastest way must give what it left. `memory_file`, if named, remembers them.
  CudnnNetwork(const networks::Model& model, networks::Processor& gpu, const networks::Engine& engine,
               std::string memory_file);

  void run_layer(std::size_t index) const { steps_[index].queue(); }
  [[nodiscard]] const std::string& way_of(std::size_t index) const { return steps_[index].way; }

  /// Fills the view with NaN.
  void poison(const networks::View& view) const;

 private:
  /// One way to run a layer.
  struct Way {
    std::int64_t input_channels;  ///< Perhaps padded with zeros, which is done beforehand and not timed.
    bool packs_input;             ///< Copies a slice into a packed tensor first.
    bool is_fused;                ///< Otherwise cuDNN gives the sums and launch(Finish) does the rest.
    Engine engine;
    BuiltEngine built;

    [[nodiscard]] std::string name() const;
  };

  /// For all the layers that are like `layer`.
  struct Search {
    const networks::Layer* layer;
    std::vector<Way> ways;
    bool is_full;  ///< Otherwise it holds only the way that is remembered.
  };

  struct Step {
    std::string way;
    networks::Work queue;
  };

  [[nodiscard]] Problem problem_of(const networks::Layer& layer, const Way& way) const;
  [[nodiscard]] std::vector<Way> ways_for(const networks::Layer& layer, const std::string& only) const;
  static void build_ways(std::map<std::string, Search>& searches);
  [[nodiscard]] Way fastest_of(const std::vector<Way>& ways, const networks::Layer& layer) const;
  [[nodiscard]] Way choose(const std::string& key, const Search& search) const;

  /// The filter, the bias and any padded input, which the ways with these input channels share.
  struct Operands {
    networks::Memory x, w, bias;
  };

  [[nodiscard]] Operands operands_of(const networks::Layer& layer, std::int64_t input_channels) const;
  [[nodiscard]] networks::Work bind(const networks::Layer& layer, const Way& way, const Operands& operands) const;

  networks::Processor& gpu_;
  const networks::Engine& engine_;
  std::string memory_file_;
  networks::Memory workspace_, packed_input_, sums_;
  std::vector<Step> steps_;
};

}  // namespace convoy::bench

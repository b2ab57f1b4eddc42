// The launches of an unfolded layer in each pass: its copies, and the product between them.
#pragma once

#include <cstdint>
#include <memory>
#include <utility>

#include "convoy/core/algorithm.hpp"
#include "convoy/gpu/common/indexing/batch_parts.cuh"
#include "convoy/gpu/few_channel/unfolded/unfolding.cuh"

CONVOY_BEGIN_PER_FILE(gpu::few_channel)

template <class T>
class KernelWithProduct : public Kernel {
 public:
  /// `product` is for one part of the batch.
  KernelWithProduct(const Unfolding& u, std::shared_ptr<const Kernel> product) : u_(u), product_(std::move(product)) {}

  [[nodiscard]] MemoryNeeds memory() const final {
    return {u_.memory().packed_filter + product_->memory().packed_filter,
            u_.memory().scratch + product_->memory().scratch};
  }

  Status load(const Device& device) const override {
    CONVOY_TRY(load_kernel(unfold_, device));
    return product_->load(device);
  }

 protected:
  /// Calls launch_part(call, index) for each part of the batch.
  template <class Launch>
  Status for_each_part(const Call& call, Launch launch_part) const {
    const BatchParts parts(call.problem, u_.parts);
    const Problem part = parts.problem();
    Arguments args = call.args;
    for (int i = 0; i < u_.parts; ++i) {
      if (i > 0) parts.advance(args);
      CONVOY_TRY(launch_part({part, args, call.stream}, i));
    }
    return {};
  }

  /// Adds the product's share of the workspace to its other arguments.
  Status launch_product(const Call& part, Arguments args) const {
    args.workspace = static_cast<char*>(part.args.workspace) + u_.memory().scratch;
    args.workspace_bytes = product_->memory().scratch;
    return product_->launch({u_.product(part.problem), args, part.stream});
  }

  /// Writes the matrix at the start of the workspace.
  Status unfold_x(const Call& part) const {
    const TensorDesc& x = part.problem.x;
    return unfold(part.args.x, addressing_of(x), static_cast<std::uint8_t>(x.quantization.zero_point),
                  part.args.workspace, u_.g.n, u_.rows(), u_.columns(), part.stream);
  }

  Status unfold(const void* from, const Addressing& addressing, std::uint32_t padding, void* to, std::int64_t images,
                const WindowAxis& rows, const WindowAxis& columns, Stream stream) const {
    const WindowOrder& order = u_.order;
    const int words = u_.pitch * Traits<T>::kBytes / 4;
    const int lines = ceil_div(columns.windows, kCopyLine);
    return launch_kernel(unfold_, grid_of(images * rows.windows * lines * words), stream,
                         {static_cast<const char*>(from), addressing, padding, static_cast<std::uint32_t*>(to),
                          static_cast<int>(images), rows, columns, Divisor(words), Divisor(lines),
                          Divisor(rows.windows), order, Divisor(order.channels_last ? order.channels : order.columns),
                          Divisor(order.channels_last ? order.columns : order.rows)});
  }

  static LaunchShape grid_of(std::int64_t threads) {
    return {dim3(static_cast<unsigned>(ceil_div(threads, kCopyThreads))), kCopyThreads};
  }

  Unfolding u_;
  std::shared_ptr<const Kernel> product_;

 private:
  void (*unfold_)(Unfold) = unfold_kernel<Traits<T>::kBytes>;
};

/// The forward pass and the data gradient.
template <class T, Pass P>
class UnfoldedKernel final : public KernelWithProduct<T> {
 public:
  UnfoldedKernel(const Unfolding& u, std::shared_ptr<const Kernel> product)
      : KernelWithProduct<T>(u, std::move(product)) {
    if constexpr (P == Pass::backward_data)
      fold_ = u.matrix.type == DataType::fp32 ? fold_kernel<T, float> : fold_kernel<T, T>;
  }

  Status load(const Device& device) const override {
    if (fold_ != nullptr) CONVOY_TRY(load_kernel(fold_, device));
    return KernelWithProduct<T>::load(device);
  }

  Status pack_filter(const Call& call, void* packed) const override {
    const FilterAccessor w(call.problem, call.args);
    CONVOY_TRY(this->unfold(static_cast<const T*>(w.data) + w.origin, w.addressing, 0, packed, u_.g.k,
                            Unfolding::axis({}, u_.g.r, 1), Unfolding::axis({}, u_.g.s, 1), call.stream));
    if (product_->memory().packed_filter == 0) return {};
    Arguments args;
    args.w = packed;
    return product_->pack_filter({u_.product(BatchParts(call.problem, u_.parts).problem()), args, call.stream},
                                 static_cast<char*>(packed) + u_.memory().packed_filter);
  }

  Status launch(const Call& call) const override {
    return this->for_each_part(call, [&](const Call& part, int /*index*/) { return launch_part(part); });
  }

 private:
  using KernelWithProduct<T>::u_;
  using KernelWithProduct<T>::product_;

  Status launch_part(const Call& part) const {
    void* const matrix = part.args.workspace;
    Arguments args = P == Pass::forward ? part.args : Arguments{};
    args.w =
        static_cast<const char*>(part.args.w) + (product_->memory().packed_filter > 0 ? u_.memory().packed_filter : 0);
    if constexpr (P == Pass::forward) {
      CONVOY_TRY(this->unfold_x(part));
      args.x = matrix;
      return this->launch_product(part, args);
    } else {
      args.x = part.args.x;
      args.y = matrix;
      CONVOY_TRY(this->launch_product(part, args));
      const Geometry& g = u_.g;
      const std::int64_t channels = round_up(g.c, part.problem.y.lanes);
      const bool last = u_.order.channels_last;
      return launch_kernel(fold_, this->grid_of(g.n * u_.fold_lines() * g.w * channels), part.stream,
                           {matrix,
                            u_.pitch,
                            static_cast<int>(g.n),
                            u_.rows(),
                            u_.columns(),
                            Divisor(last ? channels : g.w),
                            Divisor(last ? g.w : channels),
                            Divisor(u_.fold_lines()),
                            u_.order,
                            {part.problem, part.args, {0, u_.rows().stride.value(), 0}}});
    }
  }

  void (*fold_)(Fold<T>) = nullptr;
};

template <class T>
class UnfoldedKernel<T, Pass::backward_filter> final : public KernelWithProduct<T> {
 public:
  using KernelWithProduct<T>::KernelWithProduct;

  Status load(const Device& device) const override {
    CONVOY_TRY(reduction_.load(device));
    return KernelWithProduct<T>::load(device);
  }

  Status launch(const Call& call) const override {
    const Unfolding& u = this->u_;
    const Partials partials(static_cast<char*>(call.args.workspace) + u.matrix_bytes(), u.parts, u.partial_quads);
    CONVOY_TRY(this->for_each_part(call, [&](const Call& part, int index) {
      CONVOY_TRY(this->unfold_x(part));
      Arguments args;
      args.x = part.args.workspace;
      args.dy = part.args.dy;
      args.dw = partials.of(index);
      if (part.problem.filter_gradient.bias) args.dbias = static_cast<float*>(args.dw) + u.filter.shape.elements();
      return this->launch_product(part, args);
    }));
    const FoldFilter<T> sink{{call.problem, call.args}, u.order, Divisor(u.pitch / kQuad), static_cast<int>(u.g.k)};
    return reduction_.launch(partials, sink, call.stream);
  }

 private:
  SplitKReduction<FoldFilter<T>> reduction_;
};

CONVOY_END_PER_FILE

// The kernel for arithmetic that core/ states as a list of items. Each thread takes one item at a time.
#pragma once

#include <cstdint>

#include "convoy/gpu/runtime/launch.cuh"

CONVOY_BEGIN_PER_FILE(gpu)

template <class Items>
__global__ void items_kernel(const Items items) {
  for (std::int64_t i = first_item(); i < items.count(); i += item_step()) items(i);
}

template <class Items>
class ItemsKernel {
 public:
  Status load(const Device& device) const { return load_kernel(kernel_, device); }

  Status launch(Stream stream, const Items& items) const {
    return items.count() == 0 ? Status{} : launch_kernel(kernel_, grid_stride_shape(items.count()), stream, items);
  }

 private:
  void (*kernel_)(Items) = items_kernel<Items>;
};

CONVOY_END_PER_FILE

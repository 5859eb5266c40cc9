#pragma once

#include <memory>

#include "base/engine.h"
#include "base/error.h"
#include "kernels/cuda/kernels.h"

namespace lockstep {

struct OpenQueue {
  int index = 0;
  DeviceInfo device;
  Queue queue;
  std::shared_ptr<CUstream_st> stream;  // owns queue.stream
};

// Makes GPU `index` current, readies our kernels on it, and opens a stream.
Result<OpenQueue> open_queue(int index);

}  // namespace lockstep

#include "kernels/plan/stream_limits.h"

namespace lockstep {

Status check_stream_shape(int streams, int hidden) {
  if (streams > kMostGpuStreams) {
    return invalid("there are {} residual streams; the CUDA kernels take up to {}", streams,
                   kMostGpuStreams);
  }
  if (hidden % 8 != 0) {
    return invalid("the hidden size is {}; the CUDA kernels for streams take multiples of 8",
                   hidden);
  }
  return {};
}

}  // namespace lockstep

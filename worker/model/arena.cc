#include "worker/model/arena.h"

namespace lockstep {

Result<std::byte*> Arena::take(int64_t bytes) {
  if (bytes == 0) return nullptr;
  LS_ASSIGN(Buffer buffer,
            place_ == Place::kHost ? backend_.allocate_host(bytes) : backend_.allocate(bytes));
  bytes_ += bytes;
  return buffers_.emplace_back(std::move(buffer)).get();
}

Result<Tensor> Arena::strided(DType dtype, int rows, int columns, int64_t stride) {
  LS_ASSIGN(std::byte* const data, take(rows * stride * size_of(dtype)));
  return Tensor{data, dtype, rows, columns, stride};
}

}  // namespace lockstep

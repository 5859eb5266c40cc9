#include "worker/model/arena.h"

#include <numeric>

namespace lockstep {

Result<std::byte*> Arena::take(int64_t bytes) {
  if (bytes == 0) return nullptr;
  LS_ASSIGN(Buffer buffer,
            place_ == Place::kHost ? backend_.allocate_host(bytes) : backend_.allocate(bytes));
  bytes_ += bytes;
  return buffers_.emplace_back(std::move(buffer)).get();
}

Result<Tensor> Arena::weight(DType dtype, int rows, int columns) {
  if (!is_blocked(dtype)) return dense(dtype, rows, columns);
  const auto tile = backend_.traits().block_tile;
  const int stride = round_up(columns, std::lcm(tile.columns, format_of(dtype).values));
  LS_ASSIGN(const Tensor tiles, strided(dtype, round_up(rows, tile.rows), columns, stride));
  return tiles.first_rows(rows);
}

Result<Tensor> Arena::strided(DType dtype, int rows, int columns, int64_t stride) {
  LS_ASSIGN(std::byte* const data, take(rows * bytes_of(dtype, stride)));
  return Tensor{data, dtype, rows, columns, stride};
}

}  // namespace lockstep

#pragma once

#include "kernels/latent_ops.h"
#include "kernels/shape_check.h"

// For Backend's checks of the ops that read caches of rows.

namespace lockstep {

inline void check_rotations(const Rotary& rotary, int room) {
  LS_CHECK(rotary.rotations.dtype == DType::kF32);
  LS_CHECK(rotary.size() > 0 && rotary.size() % 2 == 0 && rotary.size() <= room);
}

inline void check_rotary(const Rotary& rotary, int room) {
  LS_CHECK(rotary.positions);
  check_rotations(rotary, room);
}

inline void check_rows(ConstTensor cache, DType type, int columns, int rate = 1) {
  LS_CHECK(is(cache, type, cache.rows, columns) && cache.stride == columns);
  LS_CHECK(cache.rows % pooled_rows_per_page(rate) == 0);
}

inline void check_pages(const TokenPages& pages) {
  LS_CHECK(pages.positions && pages.tables && pages.pages);
  LS_CHECK(pages.context > 0 && pages.longest_run > 0);
}

}  // namespace lockstep

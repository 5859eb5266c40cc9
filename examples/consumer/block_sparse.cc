// Runs BlockSparseAttention with lockstep::kernels: once with good lists, and once with a bad one.

#include <fmt/core.h>
#include <lockstep/kernels/block_sparse_checks.h>

#include <vector>

#include "device.h"

using namespace lockstep;

namespace {

constexpr int kBlock = 64;
constexpr int kTokens = 3 * kBlock;
constexpr int kHeadDim = 128;

Tensor rows_in(const Buffer& buffer) {
  return {buffer.get(), DType::kBF16, kTokens, kHeadDim, kHeadDim};
}

const int32_t* numbers_in(const Buffer& buffer) {
  return reinterpret_cast<const int32_t*>(buffer.get());
}

// All scores are equal, and the values of key block b are all b + 1. So a query block's output is
// the mean of its list, plus 1.
Status attend(Backend& backend, const std::vector<int32_t>& entries) {
  std::vector<float> values;
  for (const float value : {1.0f, 2.0f, 3.0f})
    values.insert(values.end(), kBlock * kHeadDim, value);
  const std::vector<float> zeros(values.size());
  LS_ASSIGN(const Buffer q_and_k, upload(backend, zeros, DType::kBF16));
  LS_ASSIGN(const Buffer v, upload(backend, values, DType::kBF16));
  LS_ASSIGN(const Buffer out, upload(backend, zeros, DType::kBF16));
  LS_ASSIGN(const Buffer lists, upload(backend, entries));
  LS_ASSIGN(const Buffer counts, upload(backend, std::vector<int32_t>{1, 2, 0}));

  const BlockSparseShape shape{.batch = 1,
                               .heads = 1,
                               .kv_heads = 1,
                               .queries = kTokens,
                               .keys = kTokens,
                               .head_dim = kHeadDim,
                               .block = kBlock};
  LS_TRY(run_checked(backend, {.shape = shape,
                               .q = rows_in(q_and_k),
                               .k = rows_in(q_and_k),
                               .v = rows_in(v),
                               .lists = numbers_in(lists),
                               .counts = numbers_in(counts),
                               .list_length = 2,
                               .out = rows_in(out)}));

  std::vector<uint16_t> got(values.size());
  backend.copy(got.data(), out.get(), bytes_of(DType::kBF16, std::ssize(got)));
  LS_TRY(backend.finish());
  const auto of_block = [&](size_t block) { return bf16_to_float(got[block * kBlock * kHeadDim]); };
  fmt::print("{} {} {}\n", of_block(0), of_block(1), of_block(2));
  return {};
}

Status attend_twice() {
  LS_ASSIGN(const std::unique_ptr<Backend> backend, open_backend());
  LS_TRY(attend(*backend, {2, -1, 0, 1, -1, -1}));
  const Status refused = attend(*backend, {2, -1, 0, 7, -1, -1});
  if (!refused) fmt::print("{}\n", refused.error().message);
  return {};
}

}  // namespace

int main() {
  const Status status = attend_twice();
  if (!status) fmt::print(stderr, "{}\n", status.error().message);
  return status ? 0 : 1;
}

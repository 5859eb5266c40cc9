// Runs one Matmul with lockstep::kernels, on the first GPU if there is one and else on the CPU.

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <vector>

#include "device.h"

using namespace lockstep;

namespace {

constexpr int kInputs = 256;
constexpr int kOutputs = 8;

// x is all halves and row r of the weight is all r, so output r is 128 r.
Status multiply() {
  LS_ASSIGN(const std::unique_ptr<Backend> backend, open_backend());
  const DType activations = backend->traits().activations;
  const DType weights = backend->weight_type(DType::kBF16);

  std::vector<float> rows;
  for (int row = 0; row < kOutputs; ++row) rows.insert(rows.end(), kInputs, row);
  LS_ASSIGN(const Buffer weight, upload(*backend, rows, weights));
  LS_ASSIGN(const Buffer x, upload(*backend, std::vector(kInputs, 0.5f), activations));
  LS_ASSIGN(const Buffer out, backend->allocate(kOutputs * sizeof(float)));

  const Matmul op{.x = {x.get(), activations, 1, kInputs, kInputs},
                  .weight = {weight.get(), weights, kOutputs, kInputs, kInputs},
                  .out = {out.get(), DType::kF32, 1, kOutputs, kOutputs}};
  const MatmulWorkload workloads[] = {{.shape = shape_of(op), .max_tokens = 1}};
  LS_TRY(backend->prepare(workloads, KernelPolicy{}));
  backend->run(op);

  float product[kOutputs];
  backend->copy(product, out.get(), sizeof(product));
  LS_TRY(backend->finish());
  fmt::print("{}: {}\n", backend->device().family, fmt::join(product, " "));
  return {};
}

}  // namespace

int main() {
  const Status status = multiply();
  if (!status) fmt::print(stderr, "{}\n", status.error().message);
  return status ? 0 : 1;
}

#include "tests/kernels/devices/devices.h"
#include "tests/kernels/matrix/on_device.h"

namespace lockstep {
namespace {

using testing::HasSubstr;

class AnyBackend : public OnEachDevice {};
LS_ON_EACH_DEVICE(AnyBackend);

TEST_P(AnyBackend, DescribesItsDevice) {
  const DeviceInfo device = backend().device();
  EXPECT_NE(device.name, "");
  EXPECT_THAT(device.family, testing::StartsWith(GetParam() == "cpu" ? "cpu-" : "sm_"));
  EXPECT_GT(must(backend().free_bytes()), 0);
  EXPECT_LE(must(backend().free_bytes()), device.memory_bytes);
}

TEST_P(AnyBackend, CopiesInOrderBetweenAlignedBuffers) {
  const Buffer host = must(backend().allocate_host(3));
  const Buffer first = must(backend().allocate(3));
  const Buffer second = must(backend().allocate(3));
  for (const Buffer* buffer : {&host, &first, &second}) {
    EXPECT_EQ(reinterpret_cast<uintptr_t>(buffer->get()) % 256, 0u);
  }
  backend().copy(first.get(), "ab", 3);
  backend().copy(second.get(), first.get(), 3);
  backend().copy(host.get(), second.get(), 3);
  const std::unique_ptr<Fence> fence = backend().fence();
  fence->place();
  must(fence->wait());
  EXPECT_STREQ(reinterpret_cast<const char*>(host.get()), "ab");
}

TEST_P(AnyBackend, RefusesAnOddHeadSizeByName) {
  EXPECT_THAT(error_of(backend().supports({4, 2, 33})), HasSubstr("33"));
}

TEST_P(AnyBackend, OpsWithNoRowsDoNothing) {
  const DType type = backend().traits().activations;
  const DeviceMatrix x(backend(), random_matrix(16, 16, type, 1), type);
  const DeviceMatrix out(backend(), Matrix(1, 16), type);
  backend().run(Matmul{x.tensor().first_rows(0), x.tensor(), out.tensor().first_rows(0)});
  EXPECT_TRUE(same_bits(out.read(), Matrix(1, 16)));
}

TEST_P(AnyBackend, ARecordingReadsItsInputsAnewAtEachReplay) {
  const DType type = backend().traits().activations;
  const DType held = backend().weight_type(DType::kBF16);
  const DeviceMatrix table(backend(), random_matrix(40, 64, held, 1), held);
  const DeviceArray<float> weight(backend(), random_matrix(1, 64, DType::kF32, 2).values);
  const DeviceMatrix residual(backend(), Matrix(3, 64), type);
  const DeviceMatrix x(backend(), Matrix(3, 64), type);
  const DeviceMatrix logits(backend(), Matrix(3, 40), DType::kF32);
  DeviceArray<TokenId> ids(backend(), {0, 0, 0});
  const auto work = [&] {
    backend().run(Embed{table.tensor(), ids.data(), nullptr, residual.tensor()});
    backend().run(AddNorm{{}, residual.tensor(), weight.data(), 1e-6f, x.tensor()});
    backend().run(Matmul{x.tensor(), table.tensor(), logits.tensor()});
  };
  const std::function<void()> replay = must(backend().record(work));
  for (const TokenId first : {1, 20}) {
    ids.write({first, 39, first + 1});
    const Matrix stale = logits.read();
    replay();
    const Matrix replayed = logits.read();
    work();
    EXPECT_TRUE(same_bits(replayed, logits.read()));
    EXPECT_FALSE(same_bits(replayed, stale));
  }
}

}  // namespace
}  // namespace lockstep

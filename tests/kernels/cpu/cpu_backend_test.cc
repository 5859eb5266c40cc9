#include "kernels/cpu/cpu_backend.h"

#include <hwy/targets.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <set>

#include "kernels/cpu/host.h"
#include "kernels/cpu/thread_pool.h"
#include "tests/kernels/matrix/attention_batch.h"
#include "tests/kernels/matrix/expert_layer.h"
#include "tests/kernels/matrix/latent_problem.h"
#include "tests/kernels/matrix/projection_problem.h"
#include "tests/kernels/matrix/weight.h"
#include "tests/support/temp_folder.h"

namespace lockstep {
namespace {

// Norm, matmul and SwiGLU in a row, with tails in every loop.
Matrix feed_forward(Backend& backend, DType stored, Range tokens) {
  const int inputs = is_blocked(stored) && stored != DType::kFP8 ? 256 : 211;
  const Matrix all = random_matrix(kMostTokens, inputs, DType::kF32, 1);
  const DeviceMatrix x(backend, all.slice_rows(tokens), DType::kF32);
  const DeviceArray<float> norm(backend, random_matrix(1, inputs, DType::kF32, 2).values);
  const DeviceWeight weight(backend, {stored, random_matrix(202, inputs, DType::kF32, 3, 0.2f)});
  const DeviceMatrix gate_up(backend, Matrix(x.tensor().rows, 202), DType::kF32);
  const DeviceMatrix out(backend, Matrix(x.tensor().rows, 101), DType::kF32);
  backend.run(AddNorm{x.tensor(), x.tensor(), norm.data(), 1e-5f, x.tensor()});
  backend.run(Matmul{x.tensor(), weight.tensor(), gate_up.tensor()});
  backend.run(SwiGlu{gate_up.tensor(), out.tensor()});
  return out.read();
}

Matrix attention(Backend& backend, const AttentionContext& context) {
  return run_attention(backend, {{&context, {0, context.q.rows}}}, {})[0];
}

TEST(CpuBackend, TheThreadCountChangesNoBit) {
  const AttentionContext context({6, 2, 64, 100}, DType::kF32, 200, 1);
  const auto one = open_cpu_backend(1);
  for (const int threads : {2, 7}) {
    const auto many = open_cpu_backend(threads);
    for (const DType stored : {DType::kBF16, DType::kQ8_0}) {
      for (const Range tokens : {Range{0, 1}, Range{0, kMostTokens}}) {
        EXPECT_TRUE(
            same_bits(feed_forward(*many, stored, tokens), feed_forward(*one, stored, tokens)));
      }
    }
    EXPECT_TRUE(same_bits(attention(*many, context), attention(*one, context)));
  }
}

// Threads' parts then begin and end inside an expert's outputs.
TEST(CpuBackend, ExpertsHaveTheBitsOfMatmulWithAnyThreadCount) {
  for (const int threads : {1, 3, 16}) {
    const auto backend = open_cpu_backend(threads);
    for (const DType stored : {DType::kBF16, DType::kQ8_0}) {
      const ExpertLayer layer(*backend, stored, {.outputs = 203, .inputs = 256}, 8);
      for (const int tokens : {1, 5, 250}) {
        const ExpertRun run(layer, {tokens, 2, 8, Spread::kSkewed});
        run.queue();
        EXPECT_TRUE(run.has_the_bits_of_matmul())
            << layer.name() << ", " << tokens << " tokens, " << threads << " threads";
      }
    }
  }
}

void check_instruction_set(Backend& backend, const Matrix& expected, DType stored) {
  const Matrix got =
      at_every_token_count([&](Range tokens) { return feed_forward(backend, stored, tokens); });
  Comparison comparison;
  for (int t = 0; t < got.rows; ++t) {
    for (int i = 0; i < got.columns; ++i) comparison.add(t, i, got[t][i], expected[t][i], 1e-4);
  }
  for (const int head_dim : {6, 210}) {
    const AttentionContext context({2, 1, head_dim, 70}, DType::kF32, 100, 1);
    const Matrix out = attention(backend, context);
    for (int p = 0; p < out.rows; ++p) context.compare(p, out[p], comparison);
  }
  EXPECT_TRUE(comparison.result());
  const LatentShape shape{5, is_blocked(stored) && stored != DType::kFP8 ? 256 : 211, 6, 11, 7};
  const ProjectionProblem projections(shape, DType::kF32, stored, 9);
  EXPECT_TRUE(projections.matches(projections.run(backend, {0, 9})));
  const LatentProblem latents(shape, DType::kF32, {150});
  EXPECT_TRUE(latents.matches(latents.run(backend, {{0, 0}, {0, 148, 2}})));
}

// The case tables check the machine's best instruction set. This holds the others to it.
TEST(CpuBackend, EveryInstructionSetAgreesAndHasItsOwnFamily) {
  const auto backend = open_cpu_backend();
  std::set<std::string> families;
  std::vector<DType> types = {DType::kF32, DType::kBF16, DType::kF16};
  types.insert(types.end(), std::begin(kBlockedTypes), std::end(kBlockedTypes));
  for (const DType stored : types) {
    const Matrix expected = feed_forward(*backend, stored, {0, kMostTokens});
    for (int64_t targets = hwy::SupportedTargets(); targets != 0; targets &= targets - 1) {
      hwy::SetSupportedTargetsForTest(targets);
      SCOPED_TRACE(backend->device().family + " " + name_of(stored));
      families.insert(backend->device().family);
      check_instruction_set(*backend, expected, stored);
    }
    hwy::SetSupportedTargetsForTest(0);
  }
  EXPECT_GT(families.size(), 1u);
}

TEST(CpuBackend, AllocatingLeavesThePagesUntouched) {
  const auto backend = open_cpu_backend(1);
  const Buffer buffer = must(backend->allocate(256 << 20));
  std::byte* middle = buffer.get() + (128 << 20);
  unsigned char resident = 1;
  ASSERT_EQ(mincore(middle - reinterpret_cast<uintptr_t>(middle) % getpagesize(), 1, &resident), 0);
  EXPECT_EQ(resident & 1, 0);
  EXPECT_THAT(error_of(backend->allocate(int64_t{1} << 60)),
              testing::HasSubstr("cannot allocate 1152921504606846976 bytes"));
}

TEST(ThreadPool, RunsEachTaskOnceWhetherHelpersSpinOrSleep) {
  ThreadPool pool(4);
  for (int job = 0; job < 3000; ++job) {
    std::vector<int> runs(job % 20);
    pool.run(job % 20, [&](int task) {
      if (job % 101 == task) std::this_thread::sleep_for(std::chrono::milliseconds(1));
      ++runs[task];
    });
    ASSERT_EQ(std::ranges::count(runs, 1), job % 20);
  }
}

constexpr const char* kMeminfo = "MemTotal:   1000 kB\nMemFree: 10 kB\nMemAvailable:  800 kB\n";

TEST(Host, WithoutLimitsTheMachineCounts) {
  const TempFolder root;
  EXPECT_THAT(error_of(host_memory(root.path())), testing::HasSubstr("meminfo"));
  root.write("proc/meminfo", kMeminfo);
  root.write("proc/cpuinfo", "model\t: 1\nmodel name\t: Fast One\n");
  root.write("proc/self/cgroup", "0::/\n");
  root.write("sys/fs/cgroup/memory.max", "max\n");
  root.write("sys/fs/cgroup/cpu.max", "max 100000\n");
  EXPECT_EQ(must(host_memory(root.path())).available, 800 * 1024);
  EXPECT_EQ(processor_name(root.path()), "Fast One");
  EXPECT_GE(usable_processors(root.path()), usable_processors());
}

TEST(Host, AnEnclosingVersion2GroupLimits) {
  const TempFolder root;
  root.write("proc/meminfo", kMeminfo);
  root.write("proc/self/cgroup", "0::/pod/app\n");
  root.write("sys/fs/cgroup/pod/app/memory.max", "max\n");
  root.write("sys/fs/cgroup/pod/memory.max", "5000\n");
  root.write("sys/fs/cgroup/pod/memory.current", "4000\n");
  root.write("sys/fs/cgroup/pod/memory.stat", "anon 1\ninactive_file 300\nactive_file 200\n");
  root.write("sys/fs/cgroup/pod/cpu.max", "50000 100000\n");
  EXPECT_EQ(must(host_memory(root.path())).total, 5000);
  EXPECT_EQ(must(host_memory(root.path())).available, 1500);
  EXPECT_EQ(usable_processors(root.path()), 1);
}

TEST(Host, AVersion1ContainerFindsItsLimitsAtTheMountsRoot) {
  const TempFolder root;
  root.write("proc/meminfo", kMeminfo);
  root.write("proc/self/cgroup", "4:memory:/docker/abc\n3:cpuset:/\n2:cpu,cpuacct:/docker/abc\n");
  root.write("sys/fs/cgroup/memory/memory.limit_in_bytes", "5000\n");
  root.write("sys/fs/cgroup/memory/memory.usage_in_bytes", "6000\n");
  root.write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "100000\n");
  root.write("sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
  EXPECT_EQ(must(host_memory(root.path())).available, 0);
  EXPECT_EQ(usable_processors(root.path()), 1);
}

}  // namespace
}  // namespace lockstep

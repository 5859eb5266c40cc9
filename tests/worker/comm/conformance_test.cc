#include <gtest/gtest.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "tests/support/results.h"
#include "tests/worker/comm/gpu_checks.h"
#include "tests/worker/comm/rank_pool.h"
#include "tests/worker/comm/rank_process.h"
#ifdef LOCKSTEP_CUDA
#include "kernels/cuda/cuda_backend.h"
#endif

namespace lockstep {
namespace {

struct Variant {
  std::string name;
  std::string device;
  Transport transport;
  std::vector<std::string> launcher;
};

const Variant kVariants[] = {
    {"cpu_ucx", "cpu", Transport::kUcx},
    {"cpu_ucx_tcp", "cpu", Transport::kUcx, {"env", "UCX_TLS=tcp", "UCX_NET_DEVICES=lo"}},
    {"cpu_ucx_staged", "staged", Transport::kUcx},
    {"cuda_ucx", "cuda", Transport::kUcx},
    {"cuda_nccl", "cuda", Transport::kNccl},
    {"cuda_peer", "cuda", Transport::kPeer},
    {"cuda_bounce", "cuda", Transport::kPeerBounce},
};

void abort_during_a_wait(RankPool& pool, int ranks) {
  pool.begin("wait");
  pool.abort();
  pool.form(ranks);
  pool.check("all_gather");
}

void stop_a_follower(RankPool& pool, int ranks) {
  pool.begin("exchange");
  pool.stop(ranks - 1);
  pool.abort();
  pool.form(ranks - 1);
  pool.resume_and_abort();
  pool.check("all_gather");
}

void kill_the_leader(RankPool& pool, int ranks) {
  pool.begin("exchange");
  pool.kill(0);
  pool.abort();
  pool.form(ranks - 1);
  pool.check("all_gather");
}

struct Case {
  const Variant* variant = nullptr;
  int ranks = 0;
  std::string name;
  void (*fault)(RankPool&, int ranks) = nullptr;  // null for a check

  friend void PrintTo(const Case& value, std::ostream* out) { *out << value.name; }
};

// Starting and joining processes is slow on a GPU. So each size there meets one fault, which
// leaves the replica of the next size behind.
std::vector<Case> all_cases() {
  std::vector<Case> cases;
  for (const Variant& variant : kVariants) {
    const bool every_fault = variant.device == "cpu";
    for (const int ranks : {4, 3, 2}) {
      for (const Check& check : conformance_checks()) {
        cases.push_back({&variant, ranks, std::string(check.name)});
      }
      for (const GpuCheck& check : gpu_checks()) {
        if (check.ranks != ranks || !std::ranges::count(check.transports, variant.transport))
          continue;
        cases.push_back({&variant, ranks, std::string(check.name)});
      }
      if (every_fault || ranks == 2)
        cases.push_back({&variant, ranks, "abort", abort_during_a_wait});
      if (every_fault || ranks == 3) cases.push_back({&variant, ranks, "stop", stop_a_follower});
      if (every_fault || ranks == 4) cases.push_back({&variant, ranks, "kill", kill_the_leader});
    }
  }
  return cases;
}

bool have_gpu() {
#ifdef LOCKSTEP_CUDA
  return must(count_cuda_devices()) > 0;
#else
  return false;
#endif
}

class Conformance : public testing::TestWithParam<Case> {
 protected:
  static void TearDownTestSuite() {
    pool_.reset();
    pooled_ = nullptr;
  }

  static RankPool& pool_for(const Variant& variant) {
    if (std::exchange(pooled_, &variant) != &variant) {
      pool_.emplace(variant.device, variant.transport, [&](int) { return variant.launcher; });
    }
    return *pool_;
  }

 private:
  static inline const Variant* pooled_ = nullptr;
  static inline std::optional<RankPool> pool_;
};

TEST_P(Conformance, Holds) {
  const Case& test = GetParam();
  if (test.variant->device == "cuda" && !have_gpu()) GTEST_SKIP() << "needs a CUDA build and a GPU";
  RankPool& pool = pool_for(*test.variant);
  pool.form(test.ranks);
  if (test.fault) return test.fault(pool, test.ranks);
  pool.check(test.name);
}

INSTANTIATE_TEST_SUITE_P(Transports, Conformance, testing::ValuesIn(all_cases()),
                         [](const auto& test) {
                           return fmt::format("{}_{}_{}", test.param.variant->name,
                                              test.param.ranks, test.param.name);
                         });

TEST(Peer, WritesToAKilledRanksMemoryUnharmed) {
  if (!have_gpu()) GTEST_SKIP() << "needs a CUDA build and a GPU";
  for (const Transport transport : {Transport::kPeer, Transport::kPeerBounce}) {
    RankPool pool("cuda", transport, [](int) { return std::vector<std::string>{}; });
    pool.form(2);
    pool.kill(0);
    EXPECT_NO_THROW(pool.check("send_to_the_dead"));
  }
}

TEST(Nccl, RefusesRanksThatShareAGpuAndAHostId) {
  if (!have_gpu()) GTEST_SKIP() << "needs a CUDA build and a GPU";
  RankPool pool("cuda", Transport::kNccl,
                [](int) { return std::vector<std::string>{"env", "NCCL_HOSTID=same"}; });
  EXPECT_THAT([&] { pool.form(2); }, testing::ThrowsMessage<std::runtime_error>(
                                         testing::HasSubstr("ranks 0 and 1 share a GPU")));
}

// Two hosts, as far as the network can tell.
class Namespaces : public testing::Test {
 protected:
  static std::string name(int side) { return fmt::format("comm-test-{}-{}", getpid(), side); }
  static bool ip(const std::string& arguments) {
    return std::system(fmt::format("ip {} 2>/dev/null", arguments).c_str()) == 0;
  }

  void SetUp() override {
    if (!ip("netns add " + name(0)) || !ip("netns add " + name(1)) ||
        !ip(fmt::format("-n {} link add wire type veth peer wire netns {}", name(0), name(1)))) {
      GTEST_SKIP() << "needs iproute2 and the privilege to make network namespaces";
    }
    for (const int side : {0, 1}) {
      ASSERT_TRUE(ip(fmt::format("-n {} address add 10.0.0.{}/24 dev wire", name(side), side + 1)));
      ASSERT_TRUE(ip(fmt::format("-n {} link set wire up", name(side))));
      ASSERT_TRUE(ip(fmt::format("-n {} link set lo up", name(side))));
    }
    // UCX ignores a device until the kernel has noticed its carrier.
    for (const int side : {0, 1}) {
      const std::string query =
          fmt::format("-n {} link show wire | grep -q 'state UP'", name(side));
      for (int tries = 0; !ip(query); ++tries) {
        ASSERT_LT(tries, 500) << "the link did not come up";
        usleep(10'000);
      }
    }
  }

  void TearDown() override {
    for (const int side : {0, 1}) ip("netns delete " + name(side));
  }
};

TEST_F(Namespaces, CarryExchangesAndSurviveAPartition) {
  RankPool pool("cpu", Transport::kUcx, [](int process) {
    return std::vector<std::string>{"ip", "netns", "exec", name(process / 2), "env", "UCX_TLS=tcp"};
  });
  pool.form(3);
  for (const Check& check : conformance_checks()) pool.check(check.name);
  pool.begin("exchange");
  ASSERT_TRUE(ip(fmt::format("-n {} address flush dev wire", name(1))));
  pool.abort();
  pool.form(2);
  pool.check("all_gather");
}

}  // namespace
}  // namespace lockstep

int main(int argc, char** argv) {
  if (argc == 4 && argv[1] == lockstep::kRankFlag) {
    return lockstep::run_rank(argv[2], static_cast<lockstep::Transport>(std::atoi(argv[3])));
  }
  testing::InitGoogleMock(&argc, argv);
  return RUN_ALL_TESTS();
}

#include <sys/mman.h>

#include <csignal>
#include <cstdlib>
#include <cstring>
#include <optional>
#include <thread>

#include "tests/worker/comm/scenes.h"
#include "tests/worker/comm/threaded_ranks.h"

namespace lockstep {
namespace {

using namespace std::chrono_literals;
using testing::HasSubstr;

std::string letter(int seed, int64_t bytes) {
  const Bytes random = noise(seed, bytes);
  return {reinterpret_cast<const char*>(random.data()), random.size()};
}

// What `call` ends with, when `mesh` is aborted during it.
std::string error_when_aborted(Mesh& mesh, const std::function<Status()>& call) {
  const std::jthread aborter([&] {
    std::this_thread::sleep_for(300ms);
    mesh.abort();
  });
  return error_of(call());
}

class ScopedVariable {
 public:
  ScopedVariable(const char* name, const char* value) : name_(name) {
    if (const char* old = std::getenv(name)) old_ = old;
    setenv(name, value, 1);
  }
  ~ScopedVariable() { old_ ? setenv(name_, old_->c_str(), 1) : unsetenv(name_); }

 private:
  const char* name_;
  std::optional<std::string> old_;
};

// Over "shm" alone, connecting at all shows that error handling has not ruled out shared memory.
class MeshOver : public testing::TestWithParam<const char*> {
  ScopedVariable transports_{"UCX_TLS", GetParam()};
  ScopedVariable devices_{"UCX_NET_DEVICES", GetParam() == std::string("tcp") ? "lo" : "all"};
};

TEST_P(MeshOver, SendsWithoutTheReceiverAndKeepsOrder) {
  const ThreadedRanks ranks = ThreadedRanks::connected(2);
  const auto size = [](int i) { return i == 7 ? 5'000'001 : i % 4 * 3000; };
  for (int i = 0; i < 500; ++i) must(ranks.meshes[0]->send(1, letter(i, size(i))));
  // The sender makes no more calls.
  for (int i = 0; i < 500; ++i) {
    ASSERT_TRUE(must(ranks.meshes[1]->receive(0)) == letter(i, size(i))) << i;
  }
}

TEST_P(MeshOver, KeepsMessagesApartFromExchanges) {
  ThreadedRanks::connected(3).each([](int rank, Mesh& mesh) {
    const int next = (rank + 1) % 3;
    const int previous = (rank + 2) % 3;
    must(mesh.send(next, "m"));
    const std::byte sent{static_cast<uint8_t>(rank)};
    std::byte got{9};
    must(mesh.exchange({{{next, &sent, 1}}}, {{{previous, &got, 1}}}));
    EXPECT_EQ(static_cast<int>(got), previous);
    EXPECT_EQ(must(mesh.receive(previous)), "m");
    EXPECT_THAT(must(mesh.gather_all(std::string(rank, 'x'))), testing::ElementsAre("", "x", "xx"));
  });
}

TEST_P(MeshOver, OutlivesAPeerThatItNoLongerNeeds) {
  ThreadedRanks ranks = ThreadedRanks::connected(3);
  must(ranks.meshes[0]->send(1, "last words"));
  ranks.meshes[0].reset();
  std::this_thread::sleep_for(150ms);
  must(ranks.meshes[2]->send(1, "still here"));
  EXPECT_EQ(must(ranks.meshes[1]->receive(2)), "still here");
  EXPECT_EQ(must(ranks.meshes[1]->receive(0)), "last words");
}

TEST_P(MeshOver, NamesTheRanksThatNeverCame) {
  ThreadedRanks ranks(4);
  auto second = std::async([&] { return ranks.meshes[2]->connect(2, ranks.addresses); });
  Mesh& first = *ranks.meshes[0];
  EXPECT_THAT(error_when_aborted(first, [&] { return first.connect(0, ranks.addresses); }),
              HasSubstr("ranks 1, 3"));
  ranks.meshes[2]->abort();
  EXPECT_FALSE(second.get());
  EXPECT_THAT(error_of(first.send(2, "")), HasSubstr("aborted"));
}

TEST_P(MeshOver, TakesNothingFromAnotherGroup) {
  ThreadedRanks ranks(3);
  const std::vector ours{ranks.addresses[0], ranks.addresses[1]};
  const std::vector stale{ranks.addresses[0], ranks.addresses[2]};
  auto intruder = std::async([&] { return ranks.meshes[2]->connect(1, stale); });
  Mesh& mesh = *ranks.meshes[0];
  EXPECT_THAT(error_when_aborted(mesh, [&] { return mesh.connect(0, ours); }),
              HasSubstr("waiting for rank 1"));
  ranks.meshes[2]->abort();
  EXPECT_FALSE(intruder.get());
}

TEST_P(MeshOver, LeavesBuffersAloneAfterAFailedCall) {
  constexpr int64_t kBytes = 32 << 20;
  ThreadedRanks ranks = ThreadedRanks::connected(2);
  Mesh& failing = *ranks.meshes[0];
  Mesh& late = *ranks.meshes[1];
  auto* const lent = static_cast<std::byte*>(
      mmap(nullptr, 2 * kBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  EXPECT_THAT(
      error_when_aborted(
          failing,
          [&] { return failing.exchange({{{1, lent, kBytes}}}, {{{1, lent + kBytes, kBytes}}}); }),
      HasSubstr("aborted"));
  // Any touch now ends the program.
  ASSERT_EQ(mprotect(lent, 2 * kBytes, PROT_NONE), 0);
  Bytes own(2 * kBytes);
  error_when_aborted(late, [&] {
    return late.exchange({{{0, own.data(), kBytes}}}, {{{0, own.data() + kBytes, kBytes}}});
  });
  ranks.meshes.clear();
  munmap(lent, 2 * kBytes);
}

// The moment varies, from before the first greeting to the middle of an exchange.
TEST_P(MeshOver, SurvivesAPeerThatLeavesAtAnyMoment) {
  constexpr int64_t kBytes = 1 << 20;
  for (int round = 0; round < 40; ++round) {
    ThreadedRanks ranks(3);
    const std::jthread leaving([&] {
      std::this_thread::sleep_for(round * 100us);
      ranks.meshes[round % 3]->abort();
      std::this_thread::sleep_for(5ms);
      for (const auto& mesh : ranks.meshes) mesh->abort();
    });
    ranks.each([&](int rank, Mesh& mesh) {
      Bytes own(2 * kBytes);
      const Send send{(rank + 1) % 3, own.data(), kBytes};
      const Receive receive{(rank + 2) % 3, own.data() + kBytes, kBytes};
      Status status = mesh.connect(rank, ranks.addresses);
      while (status) status = mesh.exchange({&send, 1}, {&receive, 1});
      EXPECT_EQ(status.error().code, ErrorCode::kUnavailable) << status.error().message;
    });
  }
}

TEST_P(MeshOver, RefusesSizesThatDoNotMatch) {
  for (const auto& [expected, complaint] : {std::pair{7, "more"}, std::pair{9, "fewer"}}) {
    const ThreadedRanks ranks = ThreadedRanks::connected(2);
    std::byte bytes[9] = {};
    must(ranks.meshes[0]->exchange({{{1, bytes, 8}}}, {}));
    EXPECT_THAT(error_of(ranks.meshes[1]->exchange({}, {{{0, bytes, expected}}})),
                HasSubstr(complaint));
  }
}

INSTANTIATE_TEST_SUITE_P(Ucx, MeshOver, testing::Values("shm", "tcp"),
                         [](const auto& test) { return test.param; });

TEST(Mesh, RefusesAddressesThatAreDamagedOrMisplaced) {
  ThreadedRanks ranks(4);
  const std::vector<std::string>& good = ranks.addresses;
  EXPECT_THAT(error_of(ranks.meshes[0]->connect(0, std::vector{good[0], good[1].substr(0, 30)})),
              HasSubstr("the address of rank 1"));
  EXPECT_THAT(error_of(ranks.meshes[1]->connect(1, std::vector<std::string>{"", good[1]})),
              HasSubstr("the address of rank 0"));
  EXPECT_THAT(error_of(ranks.meshes[2]->connect(3, good)), HasSubstr("not rank 3"));
  EXPECT_THAT(error_of(ranks.meshes[3]->connect(4, good)), HasSubstr("not rank 4"));
}

TEST(Mesh, ObeysTheUsersSettingsAndKeepsOffStandardOutput) {
  const ScopedVariable transports("UCX_TLS", "no_such_transport");
  testing::internal::CaptureStdout();
  testing::internal::CaptureStderr();
  const std::string error = error_of(open_mesh());
  EXPECT_THAT(testing::internal::GetCapturedStderr(), HasSubstr("no_such_transport"));
  EXPECT_EQ(testing::internal::GetCapturedStdout(), "");
  EXPECT_THAT(error, HasSubstr("UCX_TLS"));
}

// UCX's memory hooks overwrite it with a jump.
std::string start_of_munmap() { return {reinterpret_cast<const char*>(&munmap), 16}; }
const std::string kMunmapAtStart = start_of_munmap();

TEST(Mesh, InstallsNoSignalHandlerAndPatchesNoCode) {
  const ThreadedRanks ranks = ThreadedRanks::connected(2);
  for (const int number : {SIGHUP, SIGINT, SIGTERM, SIGALRM, SIGILL, SIGSEGV, SIGBUS, SIGFPE}) {
    struct sigaction action;
    ASSERT_EQ(sigaction(number, nullptr, &action), 0);
    EXPECT_TRUE(action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN) << strsignal(number);
  }
  EXPECT_EQ(start_of_munmap(), kMunmapAtStart);
}

}  // namespace
}  // namespace lockstep

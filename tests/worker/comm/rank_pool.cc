#include "tests/worker/comm/rank_pool.h"

#include <fmt/core.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <filesystem>
#include <stdexcept>
#include <thread>
#include <utility>

#include "base/check.h"
#include "tests/worker/comm/rank_process.h"

namespace lockstep {
namespace {

constexpr int kAnswerMilliseconds = 30'000;
// Long enough for the ranks to have gone from yielding to sleeping.
constexpr std::chrono::milliseconds kSettle{100};

}  // namespace

RankPool::RankPool(std::string device, Transport transport, Launcher launcher)
    : device_(std::move(device)), transport_(transport), launcher_(std::move(launcher)) {}

void RankPool::spawn() {
  std::vector<std::string> words = launcher_(started_++);
  words.insert(words.end(),
               {std::filesystem::read_symlink("/proc/self/exe"), std::string(kRankFlag), device_,
                std::to_string(static_cast<int>(transport_))});
  std::vector<char*> arguments;
  for (std::string& word : words) arguments.push_back(word.data());
  arguments.push_back(nullptr);
  int sockets[2];
  LS_CHECK(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, sockets) == 0);
  const pid_t pid = fork();
  LS_CHECK(pid >= 0);
  if (pid == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    dup2(sockets[1], STDIN_FILENO);
    execvp(arguments[0], arguments.data());
    _exit(127);
  }
  close(sockets[1]);
  processes_.push_back({pid, sockets[0]});
}

void RankPool::end(Process process) {
  ::kill(process.pid, SIGKILL);
  waitpid(process.pid, nullptr, 0);
  close(process.socket);
}

void RankPool::kill_all() {
  for (const Process process : processes_) ::kill(process.pid, SIGSTOP);
  for (const Process process : processes_) end(process);
  processes_.clear();
  healthy_ = false;
}

void RankPool::fail(const std::string& reason) {
  kill_all();
  throw std::runtime_error(reason);
}

std::vector<std::string> RankPool::ask(
    int first, int last, const std::function<std::vector<std::string>(int)>& packets) {
  std::vector<pollfd> waiting;
  for (int i = first; i < last; ++i) {
    for (const std::string& packet : packets(i)) send_packet(processes_[i].socket, packet);
    waiting.push_back({.fd = processes_[i].socket, .events = POLLIN});
  }
  // In any order, since one rank's failure may hold up the others.
  std::vector<std::string> answers(waiting.size());
  for (size_t answered = 0; answered < answers.size(); ++answered) {
    if (TEMP_FAILURE_RETRY(poll(waiting.data(), waiting.size(), kAnswerMilliseconds)) <= 0) {
      const auto i = std::ranges::find(answers, "") - answers.begin();
      fail(fmt::format("rank {} did not answer '{}' in time", first + i, packets(first + i)[0]));
    }
    const auto i = std::ranges::find_if(waiting, &pollfd::revents) - waiting.begin();
    answers[i] = receive_packet(std::exchange(waiting[i].fd, -1))
                     .value_or(std::string(kFailed) + "its process died");
    if (answers[i].starts_with(kFailed)) {
      fail(fmt::format("'{}' on rank {} {}", packets(first + i)[0], first + i, answers[i]));
    }
  }
  return answers;
}

std::vector<std::string> RankPool::ask_replica(const std::string& command) {
  return ask(0, ranks_, [&](int) { return std::vector{command}; });
}

void RankPool::form(int ranks) {
  if (healthy_ && ranks == ranks_) return;
  while (std::ssize(processes_) < ranks) spawn();
  ranks_ = ranks;
  const std::vector<std::string> addresses = ask_replica("open");
  ask(0, ranks, [&](int rank) {
    std::vector<std::string> packets = addresses;
    packets.insert(packets.begin(), fmt::format("join {} {}", rank, ranks));
    return packets;
  });
  healthy_ = true;
}

void RankPool::check(std::string_view name) { ask_replica(fmt::format("check {}", name)); }

void RankPool::begin(std::string_view command) {
  healthy_ = false;
  ask_replica(std::string(command));
}

void RankPool::kill(int rank) {
  end(processes_[rank]);
  processes_.erase(processes_.begin() + rank);
  --ranks_;
}

void RankPool::stop(int rank) {
  ::kill(processes_[rank].pid, SIGSTOP);
  std::rotate(processes_.begin() + rank, processes_.begin() + rank + 1, processes_.end());
  --ranks_;
}

void RankPool::abort() {
  std::this_thread::sleep_for(kSettle);
  ask_replica("abort");
}

void RankPool::resume_and_abort() {
  ::kill(processes_.back().pid, SIGCONT);
  std::this_thread::sleep_for(kSettle);
  const int count = static_cast<int>(processes_.size());
  ask(count - 1, count, [](int) { return std::vector<std::string>{"abort"}; });
}

}  // namespace lockstep

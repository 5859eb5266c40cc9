#pragma once

#include <sys/types.h>

#include <functional>
#include <string>
#include <vector>

#include "base/transport.h"

namespace lockstep {

// Processes that run rank_process.h, of which the first few form a replica. If one fails, dies or
// takes too long, the call throws and all are killed; the next form() starts afresh.
class RankPool {
 public:
  // Gives the words that go before the command of the nth process to start.
  using Launcher = std::function<std::vector<std::string>(int)>;

  RankPool(std::string device, Transport transport, Launcher launcher);
  ~RankPool() { kill_all(); }
  RankPool(const RankPool&) = delete;
  RankPool& operator=(const RankPool&) = delete;

  // Keeps a healthy replica of that size, if there is one.
  void form(int ranks);
  void check(std::string_view name);

  // `command` is "exchange" or "wait". Every rank is at it when this returns.
  void begin(std::string_view command);
  // Both take a rank out of the replica.
  void kill(int rank);
  void stop(int rank);
  // Ends what begin() began, on the ranks that remain.
  void abort();
  // Lets the stopped process go on, and aborts it too. It is then a spare.
  void resume_and_abort();

 private:
  struct Process {
    pid_t pid = 0;
    int socket = -1;
  };

  void spawn();
  void kill_all();
  static void end(Process process);
  // Sends packets(i) to processes [first, last), and returns their answers.
  std::vector<std::string> ask(int first, int last,
                               const std::function<std::vector<std::string>(int)>& packets);
  std::vector<std::string> ask_replica(const std::string& command);
  [[noreturn]] void fail(const std::string& reason);

  const std::string device_;
  const Transport transport_;
  const Launcher launcher_;
  std::vector<Process> processes_;
  int started_ = 0;
  int ranks_ = 0;
  bool healthy_ = false;
};

}  // namespace lockstep

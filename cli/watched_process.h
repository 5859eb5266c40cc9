#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "cli/child_process.h"

namespace lockstep {

// A run of `lockstep` that takes no API key from the environment, and whose output is kept in
// memory.
class WatchedProcess {
 public:
  WatchedProcess() = default;
  WatchedProcess(const WatchedProcess&) = delete;
  WatchedProcess& operator=(const WatchedProcess&) = delete;
  // Sends SIGTERM and waits for the exit, so that its devices' memory is free afterwards.
  ~WatchedProcess();

  Status start(std::vector<std::string> arguments, const char* program = kThisProgram);

  // Waits for a line that holds `label`, and returns the word that follows it.
  Result<std::string> await(std::string_view label, std::chrono::milliseconds timeout);

  int pid() const { return process_->pid(); }
  std::string output() const;

 private:
  int file_ = -1;
  std::optional<ChildProcess> process_;
};

}  // namespace lockstep

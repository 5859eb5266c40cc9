#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/error.h"

namespace lockstep {

// Unlike the binary's path, this still names the same build after an upgrade has replaced it.
inline constexpr char kThisProgram[] = "/proc/self/exe";

inline constexpr int kPipeToParent = 3;  // a descriptor in the child

// Another process, by default of this binary. The kernel kills it when the thread that started it
// ends, however that happens. It has a process group of its own, so a terminal's Ctrl-C reaches
// only the parent, and it inherits no descriptor but the standard three and a `pipe`.
class ChildProcess {
 public:
  struct Exit {
    bool clean = false;
    std::string how;  // "exited with status 1", "was killed by signal 9 (Killed)"
  };

  // `variables` are NAME=VALUE, and take precedence over this process's environment. An `output`
  // descriptor takes the place of its standard output and error, and `pipe` becomes its
  // kPipeToParent.
  static Result<ChildProcess> start(std::vector<std::string> arguments,
                                    std::vector<std::string> variables,
                                    std::optional<int> output = {},
                                    const char* program = kThisProgram,
                                    std::optional<int> pipe = {});

  ChildProcess(ChildProcess&& other) noexcept;
  ChildProcess& operator=(ChildProcess&&) = delete;
  // Kills it if it still runs.
  ~ChildProcess();

  int pid() const { return pid_; }
  void signal(int number) const;

  // Does not wait. Unset while it runs.
  const std::optional<Exit>& poll();

 private:
  explicit ChildProcess(int pid) : pid_(pid) {}

  int pid_;
  std::optional<Exit> exit_;  // once set, the pid may be another process's
};

}  // namespace lockstep

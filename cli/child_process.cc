#include "cli/child_process.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstring>
#include <string_view>
#include <utility>

namespace lockstep {
namespace {

constexpr int kExecFailed = 127;

std::vector<char*> pointers_to(std::vector<std::string>& strings) {
  std::vector<char*> pointers;
  for (std::string& string : strings) pointers.push_back(string.data());
  pointers.push_back(nullptr);
  return pointers;
}

void add_inherited(std::vector<std::string>& variables) {
  const std::vector<std::string> own = variables;
  for (char** entry = environ; *entry; ++entry) {
    const std::string_view variable = *entry;
    const std::string_view name = variable.substr(0, variable.find('=') + 1);
    if (std::ranges::none_of(own, [&](const auto& v) { return v.starts_with(name); })) {
      variables.emplace_back(variable);
    }
  }
}

// Other threads' locks were copied as they stood, so this makes only system calls.
[[noreturn]] void become_child(pid_t parent, const char* program, char** arguments,
                               char** variables, std::optional<int> output,
                               std::optional<int> pipe) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != parent) _exit(kExecFailed);
  setpgid(0, 0);
  // Outside the foreground group, a terminal set to `tostop` would stop us at our first log line.
  std::signal(SIGTTOU, SIG_IGN);
  if (output && (dup2(*output, STDOUT_FILENO) < 0 || dup2(*output, STDERR_FILENO) < 0)) {
    _exit(kExecFailed);
  }
  // If it has that number already, dup2() leaves it marked to close.
  if (pipe && (dup2(*pipe, kPipeToParent) < 0 || fcntl(kPipeToParent, F_SETFD, 0) != 0)) {
    _exit(kExecFailed);
  }
  closefrom((pipe ? kPipeToParent : STDERR_FILENO) + 1);
  execve(program, arguments, variables);
  _exit(kExecFailed);
}

ChildProcess::Exit describe(int status) {
  if (WIFEXITED(status)) {
    return {WEXITSTATUS(status) == 0, fmt::format("exited with status {}", WEXITSTATUS(status))};
  }
  return {false, fmt::format("was killed by signal {} ({})", WTERMSIG(status),
                             strsignal(WTERMSIG(status)))};
}

}  // namespace

Result<ChildProcess> ChildProcess::start(std::vector<std::string> arguments,
                                         std::vector<std::string> variables,
                                         std::optional<int> output, const char* program,
                                         std::optional<int> pipe) {
  arguments.insert(arguments.begin(), program_invocation_name);
  add_inherited(variables);
  std::vector<char*> argv = pointers_to(arguments);
  std::vector<char*> envp = pointers_to(variables);
  // If whoever started us ignores SIGCHLD, the kernel would discard the child's exit status.
  std::signal(SIGCHLD, SIG_DFL);
  const pid_t parent = getpid();
  const pid_t pid = _Fork();  // fork() would run gRPC's handlers
  if (pid < 0) return internal_error("cannot start a process: {}", std::strerror(errno));
  if (pid == 0) become_child(parent, program, argv.data(), envp.data(), output, pipe);
  return ChildProcess(pid);
}

ChildProcess::ChildProcess(ChildProcess&& other) noexcept
    : pid_(other.pid_), exit_(std::exchange(other.exit_, Exit{})) {}

ChildProcess::~ChildProcess() {
  if (exit_) return;
  kill(pid_, SIGKILL);
  waitpid(pid_, nullptr, 0);
}

void ChildProcess::signal(int number) const {
  if (!exit_) kill(pid_, number);
}

const std::optional<ChildProcess::Exit>& ChildProcess::poll() {
  int status = 0;
  if (!exit_ && waitpid(pid_, &status, WNOHANG) == pid_) exit_ = describe(status);
  return exit_;
}

}  // namespace lockstep

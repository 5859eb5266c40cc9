#include "cli/watched_process.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstring>
#include <thread>

#include "cli/flags.h"

namespace lockstep {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::chrono::milliseconds kPollInterval{10};
constexpr std::chrono::seconds kExitPatience{10};

}  // namespace

WatchedProcess::~WatchedProcess() {
  if (process_) {
    process_->signal(SIGTERM);
    const auto deadline = Clock::now() + kExitPatience;
    while (!process_->poll() && Clock::now() < deadline) std::this_thread::sleep_for(kPollInterval);
  }
  if (file_ >= 0) close(file_);
}

Status WatchedProcess::start(std::vector<std::string> arguments, const char* program) {
  file_ = memfd_create("output", MFD_CLOEXEC);
  if (file_ < 0 || fcntl(file_, F_SETFL, O_APPEND) != 0) {
    return internal_error("cannot make a file for a process's output: {}", std::strerror(errno));
  }
  LS_ASSIGN(ChildProcess process,
            ChildProcess::start(std::move(arguments), {fmt::format("{}=", kApiKeyVariable)}, file_,
                                program));
  process_.emplace(std::move(process));
  return {};
}

Result<std::string> WatchedProcess::await(std::string_view label,
                                          std::chrono::milliseconds timeout) {
  for (const auto deadline = Clock::now() + timeout;; std::this_thread::sleep_for(kPollInterval)) {
    const std::optional<ChildProcess::Exit> exit = process_->poll();
    const std::string text = output();
    if (const size_t at = text.find(label); at != text.npos && text.find('\n', at) != text.npos) {
      const size_t begin = at + label.size();
      return text.substr(begin, text.find_first_of(" \n", begin) - begin);
    }
    if (exit) return unavailable("the server {}", exit->how);
    if (Clock::now() > deadline) {
      return unavailable("the server was not ready after {:g} s", timeout.count() / 1e3);
    }
  }
}

std::string WatchedProcess::output() const {
  std::string text;
  char buffer[4096];
  for (ssize_t count; (count = pread(file_, buffer, sizeof buffer, std::ssize(text))) > 0;) {
    text.append(buffer, count);
  }
  return text;
}

}  // namespace lockstep

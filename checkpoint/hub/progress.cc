#include "checkpoint/hub/progress.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>

#include "system/log.h"

namespace lockstep {
namespace {

using namespace std::chrono_literals;

constexpr int kBarColumns = 20;

size_t terminal_columns() {
  winsize size{};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

}  // namespace

DownloadProgress::DownloadProgress(std::string name, int64_t done, int64_t total)
    : name_(std::move(name)),
      resumed_at_(done),
      total_(total),
      on_terminal_(isatty(STDERR_FILENO) == 1),
      done_(done) {
  if (on_terminal_) {
    show();
  } else if (done > 0) {
    log_info("resuming {} at {} of {}", name_, readable_size(done), readable_size(total));
  } else {
    log_info("downloading {} ({})", name_, readable_size(total));
  }
}

DownloadProgress::~DownloadProgress() {
  if (!on_terminal_) return;
  show();
  std::fputc('\n', stderr);
}

void DownloadProgress::update(int64_t done) {
  done_ = done;
  if (Clock::now() - shown_ >= (on_terminal_ ? 100ms : 10000ms)) show();
}

void DownloadProgress::show() {
  shown_ = Clock::now();
  const double seconds = std::max(std::chrono::duration<double>(shown_ - started_).count(), 1e-3);
  const auto gained = static_cast<double>(std::max<int64_t>(done_ - resumed_at_, 0));
  const double part = total_ > 0 ? static_cast<double>(done_) / static_cast<double>(total_) : 1;
  const std::string figures =
      fmt::format("{:3}% of {:>8}, {:>8}/s", static_cast<int>(part * 100), readable_size(total_),
                  readable_size(static_cast<int64_t>(gained / seconds)));
  if (!on_terminal_) return log_info("{}: {}", name_, figures);
  const std::string bar(static_cast<size_t>(part * kBarColumns), '#');
  const std::string line = fmt::format("[{:<{}}] {}  {}", bar, kBarColumns, figures, name_);
  // A line that wraps cannot be drawn over.
  std::fprintf(stderr, "\r%s\x1b[K", line.substr(0, terminal_columns() - 1).c_str());
}

std::string readable_size(int64_t bytes) {
  const auto size = static_cast<double>(bytes);
  if (size >= 1e9) return fmt::format("{:.1f} GB", size / 1e9);
  if (size >= 1e6) return fmt::format("{:.1f} MB", size / 1e6);
  if (size >= 1e3) return fmt::format("{:.1f} kB", size / 1e3);
  return fmt::format("{} B", bytes);
}

}  // namespace lockstep

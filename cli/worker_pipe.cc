#include "cli/worker_pipe.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <sstream>
#include <utility>

// A record is "PHASE TIMEOUT\nMETRICS" and a NUL. Both ends are the same binary.

namespace lockstep {
namespace {

constexpr int kLooksPerInterval = 10;

// False once nobody reads.
bool write_record(int pipe, const WorkerNews& news) {
  const std::string record = fmt::format("{} {}\n{}{}", static_cast<int>(news.phase),
                                         news.heartbeat_timeout.count(), news.metrics, '\0');
  for (std::string_view rest = record; !rest.empty();) {
    const ssize_t written = write(pipe, rest.data(), rest.size());
    if (written < 0 && errno != EINTR) return false;
    if (written > 0) rest.remove_prefix(written);
  }
  return true;
}

WorkerNews read_record(std::string_view record) {
  const size_t end = record.find('\n');
  int phase = 0;
  int64_t timeout = 0;
  std::istringstream(std::string(record.substr(0, end))) >> phase >> timeout;
  return {static_cast<WorkerPhase>(phase), std::chrono::milliseconds(timeout),
          std::string(record.substr(end + 1))};
}

void keep_writing(const std::stop_token& stop, int pipe, const NewsWriter::Sources& sources) {
  for (bool last = false; !last;) {
    last = stop.stop_requested();
    const WorkerNews news = sources.news();
    if (!write_record(pipe, news)) return;
    for (int look = 0; look < kLooksPerInterval; ++look) {
      if (stop.stop_requested() || sources.phase() != news.phase) break;
      std::this_thread::sleep_for(kHeartbeatInterval / kLooksPerInterval);
    }
  }
}

}  // namespace

NewsWriter::NewsWriter(int pipe, Sources sources)
    : thread_(keep_writing, pipe, std::move(sources)) {}

NewsReader::NewsReader(int pipe) : pipe_(pipe) { fcntl(pipe_, F_SETFL, O_NONBLOCK); }

NewsReader::~NewsReader() { close(pipe_); }

std::optional<WorkerNews> NewsReader::take() {
  char buffer[16384];
  for (ssize_t count; (count = read(pipe_, buffer, sizeof buffer)) > 0;) {
    unread_.append(buffer, count);
  }
  const size_t end = unread_.rfind('\0');
  if (end == std::string::npos) return std::nullopt;
  const std::string_view whole(unread_.data(), end);
  WorkerNews news = read_record(whole.substr(whole.rfind('\0') + 1));
  unread_.erase(0, end + 1);
  return news;
}

}  // namespace lockstep

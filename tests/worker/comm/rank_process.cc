#include "tests/worker/comm/rank_process.h"

#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <sstream>
#include <thread>

#include "system/log.h"
#include "tests/kernels/devices/devices.h"
#include "tests/support/results.h"
#include "tests/worker/comm/gpu_checks.h"
#include "worker/comm/ucx/staged_communicator.h"

namespace lockstep {
namespace {

constexpr int kControl = STDIN_FILENO;
// Of each command, and of the wait for the next.
constexpr unsigned kLimitSeconds = 120;

const Check& find_check(std::string_view name) {
  for (const Check& check : conformance_checks()) {
    if (check.name == name) return check;
  }
  return *std::ranges::find(gpu_checks(), name, &Check::name);
}

class RankProcess {
 public:
  RankProcess(const std::string& device, Transport transport)
      : backend_(*shared_backend(device == "cuda" ? "cuda" : "cpu")),
        staged_(device == "staged"),
        transport_(transport) {}

  std::string obey(const std::string& command) {
    std::istringstream words(command);
    std::string verb;
    words >> verb;
    if (verb == "open") return open();
    if (verb == "join") {
      Shard shard;
      words >> shard.rank >> shard.ranks;
      join(shard);
    } else if (verb == "check") {
      std::string name;
      words >> name;
      find_check(name).run(rank());
    } else {
      run_until_aborted(verb == "wait" ? wait_until_failure : exchange_until_failure);
    }
    return "ok";
  }

 private:
  Rank rank() { return {*mesh_, backend_, *communicator_, transport_}; }

  std::string open() {
    communicator_.reset();
    mesh_.reset();
    aborted_ = false;
    mesh_ = must(open_mesh());
    return mesh_->address();
  }

  void join(Shard shard) {
    std::vector<std::string> addresses(shard.ranks);
    for (std::string& address : addresses) address = receive_packet(kControl).value();
    must(mesh_->connect(shard.rank, addresses));
    if (staged_) {
      communicator_ = must(ucx::open_staged(*mesh_, backend_, kLargestBytes));
      return;
    }
    Connection connection =
        must(connect_transport(transport_, {*mesh_, backend_, kLargestBytes, aborted_}));
    LS_CHECK(connection.transport == transport_ && connection.communicator->shard() == shard);
    communicator_ = std::move(connection.communicator);
  }

  // Communicator::abort() alone must end the wait, so nothing else is aborted.
  void run_until_aborted(void (*work)(const Rank&, const std::function<void()>&)) {
    const std::jthread aborter([this] {
      receive_packet(kControl);
      communicator_->abort();
    });
    work(rank(), [] { send_packet(kControl, "begun"); });
  }

  Backend& backend_;
  const bool staged_;
  const Transport transport_;
  std::atomic<bool> aborted_ = false;
  std::unique_ptr<Mesh> mesh_;
  std::unique_ptr<Communicator> communicator_;
};

}  // namespace

void send_packet(int socket, std::string_view packet) {
  send(socket, packet.data(), packet.size(), MSG_NOSIGNAL);
}

std::optional<std::string> receive_packet(int socket) {
  std::string packet(64 << 10, '\0');
  const ssize_t size = TEMP_FAILURE_RETRY(recv(socket, packet.data(), packet.size(), 0));
  if (size <= 0) return std::nullopt;
  packet.resize(size);
  return packet;
}

int run_rank(const std::string& device, Transport transport) {
  alarm(kLimitSeconds);
  configure_log(fmt::format("rank process {}", getpid()), LogLevel::kWarning);
  RankProcess process(device, transport);
  while (const std::optional<std::string> command = receive_packet(kControl)) {
    alarm(kLimitSeconds);
    try {
      send_packet(kControl, process.obey(*command));
    } catch (const std::exception& failure) {
      send_packet(kControl, std::string(kFailed) + failure.what());
    }
  }
  return 0;
}

}  // namespace lockstep

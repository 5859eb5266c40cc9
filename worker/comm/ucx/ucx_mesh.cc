#include "worker/comm/ucx/ucx_mesh.h"

#include <fmt/format.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <atomic>
#include <condition_variable>
#include <cstring>
#include <list>
#include <mutex>
#include <set>
#include <thread>

#include "base/check.h"
#include "worker/comm/ucx/address.h"
#include "worker/comm/ucx/port.h"
#include "worker/comm/ucx/settings.h"

namespace lockstep {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;
using ucx::Operation;

// Yielding answers fastest, but only sleeping leaves a shared core to the rank that is awaited.
constexpr auto kYieldTime = 200us;
// How often the courier runs, with and without messages to deliver.
constexpr auto kBusyRound = 200us;
constexpr auto kIdleRound = 50ms;
// How long a healthy mesh that is being destroyed tries to deliver its last messages.
constexpr auto kLinger = 1s;

constexpr int kRankBits = 15;
enum class Channel { kExchange, kMessage };

// The ranks that a wait still needs; none when it is over.
using Awaited = Result<std::set<int>>;

class UcxMesh final : public Mesh {
 public:
  UcxMesh(std::unique_ptr<ucx::Port> port, int wake)
      : wake_(wake), address_(ucx::wrap_address(port->address())), port_(std::move(port)) {}

  ~UcxMesh() override {
    std::unique_lock lock(mutex_);
    posted_.wait_for(lock, kLinger, [&] { return outbox_.empty() || aborted_; });
    port_.reset();
    lock.unlock();
    posted_.notify_all();
    if (courier_.joinable()) courier_.join();
    close(wake_);
  }

  std::string address() const override { return address_; }
  Shard shard() const override { return shard_; }

  Status connect(int rank, std::span<const std::string> addresses) override {
    const std::lock_guard lock(mutex_);
    LS_CHECK(!courier_.joinable());
    if (health_) settle(greet(rank, addresses));
    if (health_) courier_ = std::thread([this] { deliver(); });
    return health_;
  }

  Status exchange(std::span<const Send> sends, std::span<const Receive> receives) override {
    return guarded([&] { return transfer(sends, receives, Channel::kExchange); });
  }

  Status send(int peer, std::string_view message) override {
    check_other(peer);
    return guarded([&] { return post(peer, message); });
  }

  Result<std::string> receive(int peer) override {
    check_other(peer);
    std::string message;
    LS_TRY(guarded([&]() -> Status {
      std::optional<int64_t> bytes;
      LS_TRY(wait([&]() -> Awaited {
        bytes = port_->probe(tag(Channel::kMessage, peer));
        return bytes ? std::set<int>{} : std::set{peer};
      }));
      message.resize(*bytes);
      const Receive receive{peer, reinterpret_cast<std::byte*>(message.data()), *bytes};
      return transfer({}, {&receive, 1}, Channel::kMessage);
    }));
    return message;
  }

  void abort() override {
    aborted_ = true;
    eventfd_write(wake_, 1);
  }

 private:
  struct Letter {
    std::string bytes;
    Operation operation;
  };

  void check_other(int peer) const {
    LS_CHECK(0 <= peer && peer < shard_.ranks && peer != shard_.rank);
  }

  // The group's id keeps out what a mesh of another epoch sends to a port that we now have.
  ucx::Tag tag(Channel channel, int sender) const {
    return (group_ << 1 | static_cast<int>(channel)) << kRankBits | sender;
  }

  template <class Call>
  Status guarded(const Call& call) {
    const std::lock_guard lock(mutex_);
    if (health_) settle(aborted_ ? unavailable("the mesh was aborted") : call());
    return health_;
  }

  // UCX cannot take back a single send. Closing the port takes back all.
  void settle(Status status) {
    health_ = std::move(status);
    if (health_) return;
    port_.reset();
    outbox_.clear();
  }

  Status greet(int rank, std::span<const std::string> addresses) {
    const int ranks = static_cast<int>(addresses.size());
    if (rank < 0 || rank >= ranks || addresses[rank] != address_) {
      return invalid("this mesh is not rank {} of the {} that it was given", rank, ranks);
    }
    if (ranks > 1 << kRankBits) return invalid("a mesh holds at most {} ranks", 1 << kRankBits);
    shard_ = {rank, ranks};
    group_ = ucx::group_id(addresses);
    std::vector<std::string_view> natives;
    for (const std::string& address : addresses) {
      const Result<std::string_view> native = ucx::unwrap_address(address);
      if (!native)
        return within(fmt::format("the address of rank {}", natives.size()), native.error());
      natives.push_back(*native);
    }
    return trade_greetings(natives);
  }

  // The lower rank calls, and the higher answers. When two call each other at once and one then
  // dies, UCX's TCP transport can crash the other.
  Status trade_greetings(std::span<const std::string_view> addresses) {
    const auto call = [&](int peer) -> Status {
      LS_TRY(port_->connect(peer, addresses[peer]));
      return post(peer, "");
    };
    std::list<Operation> unheard;
    for (int peer = 0; peer < shard_.ranks; ++peer) {
      if (peer == shard_.rank) continue;
      LS_ASSIGN(const Operation greeting,
                port_->start(Receive{peer}, tag(Channel::kMessage, peer)));
      unheard.push_back(greeting);
      if (peer > shard_.rank) LS_TRY(call(peer));
    }
    return wait([&]() -> Awaited {
      std::set<int> awaited;
      for (auto next = unheard.begin(); next != unheard.end();) {
        const auto greeting = next++;
        LS_ASSIGN(const bool heard, port_->ended(*greeting));
        if (!heard) {
          awaited.insert(greeting->peer);
          continue;
        }
        if (greeting->peer < shard_.rank) LS_TRY(call(greeting->peer));
        unheard.erase(greeting);
      }
      return awaited;
    });
  }

  Status post(int peer, std::string_view message) {
    Letter& letter = outbox_.emplace_back(Letter{std::string(message)});
    const Send send{peer, reinterpret_cast<const std::byte*>(letter.bytes.data()),
                    std::ssize(message)};
    LS_ASSIGN(letter.operation, port_->start(send, tag(Channel::kMessage, shard_.rank)));
    LS_TRY(retire_letters());
    if (!outbox_.empty()) posted_.notify_all();
    return {};
  }

  Status transfer(std::span<const Send> sends, std::span<const Receive> receives, Channel channel) {
    std::vector<Operation> operations;
    const auto start = [&](const auto& buffer, int sender) -> Status {
      // An empty exchange has nothing to wait for, while an empty message is still a message.
      if (buffer.peer == shard_.rank || (buffer.bytes == 0 && channel == Channel::kExchange)) {
        return {};
      }
      check_other(buffer.peer);
      LS_ASSIGN(const Operation operation, port_->start(buffer, tag(channel, sender)));
      operations.push_back(operation);
      return {};
    };
    for (const Receive& receive : receives) LS_TRY(start(receive, receive.peer));
    for (const Send& send : sends) LS_TRY(start(send, shard_.rank));
    copy_to_self(sends, receives);
    return wait([&]() -> Awaited {
      std::set<int> awaited;
      for (Operation& operation : operations) {
        LS_ASSIGN(const bool ended, port_->ended(operation));
        if (!ended) awaited.insert(operation.peer);
      }
      return awaited;
    });
  }

  void copy_to_self(std::span<const Send> sends, std::span<const Receive> receives) const {
    const auto own = [&](const auto& buffer) { return buffer.peer == shard_.rank; };
    auto receive = receives.begin();
    for (const Send& send : sends) {
      if (!own(send)) continue;
      receive = std::find_if(receive, receives.end(), own);
      LS_CHECK(receive != receives.end() && receive->bytes == send.bytes);
      if (send.bytes > 0) std::memmove(receive->data, send.data, send.bytes);
      ++receive;
    }
    LS_CHECK(std::none_of(receive, receives.end(), own));
  }

  // A peer that has left fails only the waits that need it, once all that it sent has been read.
  template <class Poll>
  Status wait(const Poll& poll) {
    for (Clock::time_point active = Clock::now();;) {
      const bool progressed = port_->progress();
      LS_ASSIGN(const std::set<int> awaited, poll());
      if (awaited.empty()) return retire_letters();
      if (aborted_) {
        return unavailable("the mesh was aborted while waiting for rank{} {}",
                           awaited.size() > 1 ? "s" : "", fmt::join(awaited, ", "));
      }
      if (progressed) {
        active = Clock::now();
      } else if (const auto idle = Clock::now() - active; idle < kYieldTime) {
        std::this_thread::yield();
      } else {
        for (const int peer : awaited) LS_TRY(port_->reachable(peer));
        port_->sleep(wake_, idle);
      }
    }
  }

  Status retire_letters() {
    for (auto letter = outbox_.begin(); letter != outbox_.end();) {
      LS_ASSIGN(const bool ended, port_->ended(letter->operation));
      letter = ended ? outbox_.erase(letter) : std::next(letter);
    }
    return {};
  }

  // UCX moves only while it is called. Between calls this finishes what they left, such as a long
  // message or an acknowledgement: the owner may be waiting on its device for the very peer that
  // needs it.
  void deliver() {
    std::unique_lock lock(mutex_);
    while (port_ && !aborted_) {
      const ucx::QuietLog quiet;
      const Clock::time_point end = Clock::now() + kBusyRound;
      while (port_->progress() && Clock::now() < end) {
      }
      const bool delivering = !outbox_.empty();
      settle(retire_letters());
      if (delivering && outbox_.empty()) posted_.notify_all();
      posted_.wait_for(lock, outbox_.empty() ? kIdleRound : kBusyRound);
    }
    posted_.notify_all();
  }

  const int wake_;  // readable once aborted
  std::atomic<bool> aborted_ = false;
  const std::string address_;
  Shard shard_;
  uint64_t group_ = 0;

  std::mutex mutex_;                // held throughout a call, and guards what follows
  std::condition_variable posted_;  // the outbox has filled or emptied
  Status health_;
  std::list<Letter> outbox_;
  std::unique_ptr<ucx::Port> port_;  // null after a failure
  std::thread courier_;
};

}  // namespace

Result<std::unique_ptr<Mesh>> open_ucx_mesh() {
  LS_ASSIGN(std::unique_ptr<ucx::Port> port, ucx::Port::open());
  const int wake = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
  if (wake < 0) return exhausted("cannot open an eventfd: {}", std::strerror(errno));
  return std::make_unique<UcxMesh>(std::move(port), wake);
}

}  // namespace lockstep

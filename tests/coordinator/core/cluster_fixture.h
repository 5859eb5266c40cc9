#pragma once

#include <gmock/gmock.h>

#include "coordinator/core/cluster.h"
#include "tests/support/results.h"

namespace lockstep {

inline const ModelSpec kSmallSpec{.vocab_size = 256,
                                  .hidden_size = 128,
                                  .intermediate_size = 256,
                                  .heads = 4,
                                  .kv_heads = 4,
                                  .head_dim = 32,
                                  .max_positions = 128,
                                  .layers = {{}, {}}};

inline Hello hello_of(std::string family = "a") {
  return {.build = "ours",
          .device = {.family = std::move(family), .memory_bytes = int64_t{1} << 40}};
}

// Plays the workers of a cluster, message by message.
class ClusterTest : public testing::Test {
 protected:
  using Kind = Notice::Kind;
  using Seconds = std::chrono::seconds;
  using Workers = std::vector<WorkerId>;

  void start(int replicas, int ranks = 1) { start(replicas, {ranks, 1}, kSmallSpec); }

  void start(int replicas, Parallelism parallelism, const ModelSpec& spec) {
    cluster_.emplace(ClusterOptions{.build = "ours",
                                    .engine = {.max_num_seqs = 1},
                                    .replicas = replicas,
                                    .parallelism = parallelism,
                                    .max_queued = 2,
                                    .heartbeat_timeout = Seconds(10),
                                    .failover_timeout = Seconds(5),
                                    .step_timeout = Seconds(20),
                                    .load_timeout = Seconds(40),
                                    .connect_timeout = Seconds(30)});
    cluster_->set_model("model", spec);
  }

  void tick() { cluster_->tick(now_); }

  WorkerId join(Hello hello = hello_of()) {
    const WorkerId worker = cluster_->connect(now_);
    hello.device.id = std::to_string(worker);
    say(worker, std::move(hello));
    tick();
    return worker;
  }

  void answer_assign(WorkerId worker, std::string fingerprint = "same") {
    say(worker, Loaded{epoch_of(worker), std::move(fingerprint), std::to_string(worker)});
  }

  void form(const Workers& ranks, int max_model_len = 100) {
    tick();
    for (const WorkerId worker : ranks) answer_assign(worker);
    for (const WorkerId worker : ranks) say(worker, Ready{epoch_of(worker), {max_model_len}});
  }

  WorkerId join_and_load(std::string family = "a", int max_model_len = 100) {
    const WorkerId worker = join(hello_of(std::move(family)));
    form({worker}, max_model_len);
    return worker;
  }

  void release(const Workers& workers) {
    for (const WorkerId worker : workers) {
      say(worker, Released{sent<Release>(worker).at(sent<Release>(worker).size() - 1).epoch});
      tick();
    }
  }

  RequestId submit(Request request = {.prompt = {1, 2, 3, 4}, .max_tokens = 50}) {
    return must(cluster_->submit(std::move(request)));
  }

  void say(WorkerId worker, WorkerMessage message) {
    cluster_->receive(worker, std::move(message), now_);
  }

  void report(WorkerId worker, RequestUpdate update) {
    say(worker, Report{epoch_of(worker), {{std::move(update)}}});
  }

  // `stepping` workers make progress, `standing` ones only send heartbeats, and others are silent.
  void pass(Seconds time, const Workers& stepping = {}, const Workers& standing = {}) {
    for (; time > Seconds(0); --time) {
      now_ += Seconds(1);
      for (const WorkerId worker : stepping) say(worker, Heartbeat{epoch_of(worker), now_.count()});
      for (const WorkerId worker : standing) say(worker, Heartbeat{});
      tick();
    }
  }

  // Every command so far.
  const Commands& seen() {
    const Commands fresh = cluster_->take_commands();
    const auto append = [](auto& to, const auto& from) {
      to.insert(to.end(), from.begin(), from.end());
    };
    append(seen_.sends, fresh.sends);
    append(seen_.disconnects, fresh.disconnects);
    append(seen_.updates, fresh.updates);
    append(seen_.notices, fresh.notices);
    return seen_;
  }

  template <class Message>
  std::vector<Message> sent(WorkerId worker) {
    std::vector<Message> messages;
    for (const Outgoing& send : seen().sends) {
      const auto* message = std::get_if<Message>(&send.message);
      if (message && send.worker == worker) messages.push_back(*message);
    }
    return messages;
  }

  std::vector<std::string> notices(Kind kind) {
    std::vector<std::string> texts;
    for (const Notice& notice : seen().notices) {
      if (notice.kind == kind) texts.push_back(notice.text);
    }
    return texts;
  }

  Assign last_assign(WorkerId worker) {
    const std::vector<Assign> all = sent<Assign>(worker);
    return all.at(all.size() - 1);
  }

  Epoch epoch_of(WorkerId worker) { return last_assign(worker).epoch; }

  std::optional<Cluster> cluster_;
  Instant now_{};
  Commands seen_;
};

}  // namespace lockstep

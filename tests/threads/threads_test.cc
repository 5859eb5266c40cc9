// A coordinator and two workers in one process, with all their threads busy at once. It is the
// main subject of scripts/sanitize.

#include <arpa/inet.h>
#include <gmock/gmock.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <atomic>

#include "base/check.h"
#include "checkpoint/config.h"
#include "coordinator/api/api_server.h"
#include "system/log.h"
#include "tests/fuzz/targets/vocabulary.h"
#include "tests/support/temp_folder.h"
#include "tests/threads/wire.h"

namespace lockstep {
namespace {

using namespace std::chrono_literals;
using testing::StartsWith;

constexpr int kWorkers = 2;
constexpr char kBuild[] = "test";
constexpr char kConfig[] =
    R"({"model_type":"llama","vocab_size":262,"hidden_size":32,"intermediate_size":32,)"
    R"("num_hidden_layers":1,"num_attention_heads":2,"max_position_embeddings":512})";

struct Question {
  const char* path;
  const char* fields;
};

constexpr Question kQuestions[] = {
    {"/v1/completions", R"("prompt":"abab ab","ignore_eos":true,"logprobs":2,"stream":true)"},
    {"/v1/completions", R"("prompt":["a","b"],"n":2,"stop":["ab"],"frequency_penalty":1)"},
    {"/v1/completions", R"("prompt":"b","guided_regex":"[a-z]{40}","stream":true)"},
    {"/v1/chat/completions", R"("messages":[{"role":"user","content":"a"}],"stream":true,)"
                             R"("response_format":{"type":"json_object"})"},
};

// The response, or its beginning if the client leaves once it has `enough` bytes.
std::string fetch(int port, const char* path, const std::string& body = "",
                  size_t enough = SIZE_MAX) {
  const int socket = ::socket(AF_INET, SOCK_STREAM, 0);
  const sockaddr_in address{AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}};
  std::string response;
  if (connect(socket, reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0) {
    const std::string request = fmt::format(
        "{} {} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n"
        "Content-Type: application/json\r\nContent-Length: {}\r\n\r\n{}",
        body.empty() ? "GET" : "POST", path, body.size(), body);
    send(socket, request.data(), request.size(), MSG_NOSIGNAL);
    std::array<char, 4096> bytes{};
    while (response.size() < enough) {
      const ssize_t size = recv(socket, bytes.data(), bytes.size(), 0);
      if (size <= 0) break;
      response.append(bytes.data(), size);
    }
  }
  close(socket);
  return response;
}

// The same text however a stream was cut into events.
std::string token_ids_in(std::string_view response) {
  constexpr std::string_view kKey = "\"token_ids\":[";
  std::string ids;
  for (size_t at = 0; (at = response.find(kKey, at)) != std::string::npos;) {
    at += kKey.size();
    const std::string_view list = response.substr(at, response.find(']', at) - at);
    if (!list.empty()) ids.append(list).push_back(',');
  }
  return ids;
}

template <class Condition>
void await(const Condition& condition) {
  const auto deadline = std::chrono::steady_clock::now() + 120s;
  for (; !condition(); std::this_thread::sleep_for(2ms)) {
    LS_CHECK(std::chrono::steady_clock::now() < deadline);
  }
}

template <class Task>
std::jthread keep_doing(Task task) {
  return std::jthread([task](const std::stop_token& stop) {
    for (; !stop.stop_requested(); std::this_thread::sleep_for(2ms)) task();
  });
}

class Threads : public testing::Test {
 protected:
  Threads() {
    configure_log("threads_test", LogLevel::kError);
    folder_.write("config.json", kConfig);
    folder_.write("tokenizer.json", fuzz::byte_level_tokenizer(true));
    const ModelSpec spec = read_model_spec(folder_.path()).value();
    server_ = ApiServer::start({.port = 0, .grpc_port = 0, .served_model_name = "m"}, dispatcher_)
                  .value();
    port_ = server_->port();
    // Probes come from the start.
    prober_ = keep_doing([this] {
      for (const char* path : {"/metrics", "/health", "/v1/models"}) fetch(port_, path);
      dispatcher_.status();
    });
    LS_CHECK(
        server_->serve_model({spec, folder_.path(), "{{ messages[0].content }}:"}).has_value());
    dispatcher_.set_model(folder_.path(), spec);
    for (int i = 0; i < kWorkers; ++i) {
      auto engine = Engine::open("cpu", 1).value();
      Hello hello{.build = kBuild,
                  .host = fmt::format("host{}", i),
                  .pid = i + 1,
                  .device = engine->device()};
      members_[i].emplace(std::move(hello), std::move(engine), [](const LoadOrder& order) {
        return std::filesystem::path(order.model);
      });
      wires_[i].emplace(dispatcher_, *members_[i]);
    }
    await_replicas();
  }

  void await_replicas() {
    await([this] { return dispatcher_.view().ready_replicas == kWorkers; });
  }

  std::string ask(const Question& question, size_t enough = SIZE_MAX) const {
    return fetch(
        port_, question.path,
        fmt::format(R"({{"model":"m","seed":1,"max_tokens":48,"return_token_ids":true,{}}})",
                    question.fields),
        enough);
  }

  const TempFolder folder_;
  ClusterDispatcher dispatcher_{{.build = kBuild,
                                 .engine = {.load_format = LoadFormat::kDummy,
                                            .max_num_seqs = 4,
                                            .max_num_batched_tokens = 16,
                                            .kv_cache_memory_bytes = 1 << 20},
                                 .replicas = kWorkers},
                                [](const Notice&) {}};
  std::unique_ptr<ApiServer> server_;
  int port_ = 0;
  std::array<std::optional<MemberDriver>, kWorkers> members_;
  std::array<std::optional<Wire>, kWorkers> wires_;
  std::jthread timer_ = keep_doing([this] { dispatcher_.tick(); });
  std::jthread prober_;
};

TEST_F(Threads, AnswersStayTheSameAmidCancelsScrapesAndLostWorkers) {
  std::atomic<int> answers = 0;
  std::vector<std::pair<Question, std::string>> known;
  for (const Question& question : kQuestions) {
    const std::string response = ask(question);
    ASSERT_THAT(response, StartsWith("HTTP/1.1 200"));
    ASSERT_NE(token_ids_in(response), "") << response;
    known.emplace_back(question, token_ids_in(response));
  }
  std::vector<std::jthread> clients;
  for (const auto& pair : known) {
    clients.push_back(keep_doing([&] {
      const std::string response = ask(pair.first);
      EXPECT_EQ(token_ids_in(response), pair.second) << response;
      ++answers;
    }));
    // It leaves at once, and then after the first token. That wait keeps it from sending faster
    // than a slow server can read.
    clients.push_back(keep_doing([&] {
      for (const size_t enough : {0, 1}) ask(pair.first, enough);
    }));
  }
  clients.push_back(keep_doing([this] {
    EXPECT_THAT(fetch(port_, "/v1/messages",
                      R"({"model":"m","max_tokens":8,"stream":true,)"
                      R"("messages":[{"role":"user","content":"b"}]})"),
                StartsWith("HTTP/1.1 200"));
    EXPECT_THAT(fetch(port_, "/tokenize", R"({"prompt":"ab"})"), StartsWith("HTTP/1.1 200"));
  }));

  for (int round = 0; round < 4 || dispatcher_.view().replays == 0; ++round) {
    await([&, wanted = answers + 8] { return answers >= wanted; });
    const int lost = round % kWorkers;
    wires_[lost].reset();
    wires_[lost].emplace(dispatcher_, *members_[lost]);
    await_replicas();
  }
  clients.clear();
  await([this] { return dispatcher_.view().engine.pages_in_use == 0; });
  EXPECT_TRUE(server_->drain(60s));
}

TEST_F(Threads, TheServerStopsWhileClientsComeAndGo) {
  std::atomic<int> answers = 0;
  std::vector<std::jthread> clients;
  for (const Question& question : kQuestions) {
    clients.push_back(keep_doing([&] { answers += !ask(question).empty(); }));
  }
  await([&] { return answers >= 8; });
  // Another program could take the port once it is free, so no client begins again.
  prober_ = {};
  for (std::jthread& client : clients) client.request_stop();
  server_.reset();
  clients.clear();
  await([this] {
    const ClusterView view = dispatcher_.view();
    return view.queued == 0 && view.engine.running == 0 && view.engine.pages_in_use == 0;
  });
  EXPECT_EQ(dispatcher_.view().ready_replicas, kWorkers);
}

}  // namespace
}  // namespace lockstep

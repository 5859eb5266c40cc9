#include "bench/relay/request_costs.h"

#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <cstring>
#include <ctime>
#include <fstream>
#include <random>
#include <string>
#include <thread>
#include <vector>

namespace lockstep {
namespace {

using Clock = std::chrono::steady_clock;

// Writes the fields of chat requests. No two are alike, so that no cache can answer one.
class RequestMaker {
 public:
  std::string short_prompt(int) { return user_says(12); }
  std::string long_text(int scale) { return user_says(200 * scale); }

  std::string many_messages(int scale) {
    std::string fields = R"("messages":[)";
    for (int i = 0; i < 4 * scale; ++i) {
      fields += message("user", 20) + "," + message("assistant", 20) + ",";
    }
    return fields + message("user", 12) + "]";
  }

  std::string many_tools(int scale) {
    std::string fields = user_says(12) + R"(,"tools":[)";
    for (int i = 0; i < 3 * scale; ++i) {
      fields += fmt::format(
          R"({}{{"type":"function","function":{{"name":"tool_{}_{}","description":"{}",)"
          R"("parameters":{{"type":"object","properties":{{"place":{{"type":"string"}},)"
          R"("days":{{"type":"integer"}}}},"required":["place"]}}}}}})",
          i == 0 ? "" : ",", i, random_() % 1000, words(12));
    }
    return fields + "]";
  }

  std::string forced_call(int scale) { return many_tools(scale) + R"(,"tool_choice":"required")"; }

 private:
  std::string words(int count) {
    constexpr const char* kWords[] = {"the",   "ferry",  "leaves", "harbour", "before", "noon,",
                                      "while", "people", "watch",  "water",   "and",    "read."};
    std::string text;
    for (int i = 0; i < count; ++i) text.append(kWords[random_() % std::size(kWords)]) += ' ';
    return text;
  }

  std::string message(const char* role, int count) {
    return fmt::format(R"({{"role":"{}","content":"{}"}})", role, words(count));
  }

  std::string user_says(int count) { return R"("messages":[)" + message("user", count) + "]"; }

  std::minstd_rand random_{std::random_device()()};
};

class ChatClient {
 public:
  ~ChatClient() { close(socket_); }

  Status open(int port) {
    const sockaddr_in address{AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}};
    const int on = 1;
    setsockopt(socket_, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    const timeval patience{.tv_sec = 60};
    setsockopt(socket_, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
    if (connect(socket_, reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0) {
      return unavailable("cannot connect: {}", std::strerror(errno));
    }
    return {};
  }

  // Milliseconds until the response begins, which it does with the first token.
  Result<double> ask(const std::string& fields) {
    const std::string body = fmt::format(R"({{"stream":true,"max_tokens":1,{}}})", fields);
    const std::string request = fmt::format(
        "POST /v1/chat/completions HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Length: {}\r\n\r\n{}",
        body.size(), body);
    const auto began = Clock::now();
    if (send(socket_, request.data(), request.size(), MSG_NOSIGNAL) != std::ssize(request)) {
      return unavailable("cannot send: {}", std::strerror(errno));
    }
    std::string response;
    LS_TRY(receive(response));
    const std::chrono::duration<double, std::milli> waited = Clock::now() - began;
    if (!response.starts_with("HTTP/1.1 200")) return invalid("refused: {}", response);
    // A stream of one token is sent whole, and not in chunks.
    while (!response.ends_with("data: [DONE]\n\n")) LS_TRY(receive(response));
    return waited.count();
  }

 private:
  Status receive(std::string& response) {
    char buffer[4096];
    const ssize_t count = recv(socket_, buffer, sizeof buffer, 0);
    if (count <= 0) return unavailable("the coordinator did not finish its reply");
    response.append(buffer, count);
    return {};
  }

  const int socket_ = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
};

using Kind = std::string (RequestMaker::*)(int scale);

// The times of `count` requests, ascending.
Result<std::vector<double>> time_requests(int port, Kind kind, int scale, int count,
                                          std::chrono::milliseconds pause = {}) {
  ChatClient client;
  RequestMaker maker;
  LS_TRY(client.open(port));
  std::vector<double> times;
  for (int i = 0; i < count; ++i) {
    LS_ASSIGN(times.emplace_back(), client.ask((maker.*kind)(scale)));
    std::this_thread::sleep_for(pause);
  }
  std::ranges::sort(times);
  return times;
}

}  // namespace

double cpu_seconds(int pid) {
  clockid_t clock{};
  timespec time{};
  if (clock_getcpuclockid(pid, &clock) == 0) clock_gettime(clock, &time);
  return static_cast<double>(time.tv_sec) + static_cast<double>(time.tv_nsec) / 1e9;
}

int64_t memory_bytes(int pid, std::string_view name) {
  std::ifstream status(fmt::format("/proc/{}/status", pid));
  for (std::string line; std::getline(status, line);) {
    if (line.starts_with(name)) return std::stoll(line.substr(name.size() + 1)) * 1024;
  }
  return 0;
}

// The pause lets threads fall asleep, and spreads the requests over the streams' steps.
Status print_first_token_time(int port, std::string_view label) {
  LS_ASSIGN(const auto times,
            time_requests(port, &RequestMaker::short_prompt, 1, 300, std::chrono::milliseconds(7)));
  fmt::print("first token of a short chat, {}: median {:.2f} ms, 90th percentile {:.2f} ms\n",
             label, times[times.size() / 2], times[times.size() * 9 / 10]);
  return {};
}

Status print_cost_by_size(int port, int pid) {
  const std::pair<const char*, Kind> kinds[] = {{"200 words", &RequestMaker::long_text},
                                                {"8 messages", &RequestMaker::many_messages},
                                                {"3 tools", &RequestMaker::many_tools},
                                                {"3 tools, forced", &RequestMaker::forced_call}};
  fmt::print("request           times  median ms    CPU ms  CPU growth\n");
  for (const auto& [name, kind] : kinds) {
    double previous = 0;
    for (const int scale : {1, 10, 100}) {
      const int count = std::max(5, 200 / scale);
      const double before = cpu_seconds(pid);
      LS_ASSIGN(const auto times, time_requests(port, kind, scale, count));
      const double cpu = (cpu_seconds(pid) - before) / count * 1e3;
      fmt::print("{:<16}{:>7}{:>11.2f}{:>10.2f}{:>12}\n", name, scale, times[times.size() / 2], cpu,
                 previous > 0 ? fmt::format("{:.1f}", cpu / previous) : "");
      previous = cpu;
    }
  }
  return {};
}

}  // namespace lockstep

#include "cli/chat.h"

#include <unistd.h>

#include <iostream>
#include <utility>

#include "cli/inference_client.h"
#include "coordinator/text/tokenizer/unicode.h"
#include "system/log.h"

namespace lockstep {
namespace {

constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";

v1::ChatTurn& add_turn(v1::ChatRequest& request, const char* role, const std::string& content) {
  v1::ChatTurn& turn = *request.add_messages();
  turn.set_role(role);
  turn.set_content(content);
  return turn;
}

Status check_text(const std::string& text) {
  if (bpe::find_invalid_utf8(text)) return invalid("the message is not valid UTF-8");
  return {};
}

Result<v1::ChatRequest> open_conversation(const ChatOptions& options) {
  v1::ChatRequest request;
  if (options.system) {
    LS_TRY(check_text(*options.system));
    add_turn(request, "system", *options.system);
  }
  if (options.max_tokens) request.mutable_options()->set_max_tokens(*options.max_tokens);
  if (options.temperature) request.mutable_options()->set_temperature(*options.temperature);
  if (options.seed) request.mutable_options()->set_seed(*options.seed);
  return request;
}

// Keeps tabs and line feeds. In UTF-8, the controls from U+0080 to U+009F begin with 0xc2.
std::string without_controls(std::string_view text) {
  std::string kept;
  for (const char c : text) {
    const auto byte = static_cast<unsigned char>(c);
    if (byte < 0xa0 && kept.ends_with('\xc2')) {
      kept.pop_back();
    } else if ((byte >= ' ' && byte != 0x7f) || c == '\n' || c == '\t') {
      kept += c;
    }
  }
  return kept;
}

// A model's text must not be able to drive the terminal.
void print(const std::string& text) {
  static const bool terminal = isatty(STDOUT_FILENO) != 0;
  std::cout << (terminal ? without_controls(text) : text) << std::flush;
}

// Reasoning goes to standard error, dimmed at a terminal, so that a pipe gets only the answer.
class ReasoningPrinter {
 public:
  void add(const std::string& text) {
    if (text.empty()) return;
    static const bool terminal = isatty(STDERR_FILENO) != 0;
    std::cerr << (terminal ? "\x1b[2m" + without_controls(text) + "\x1b[0m" : text);
    gap_ = text.ends_with('\n') ? "\n" : "\n\n";
  }

  // Leaves an empty line after it, if there was any.
  void end() { std::cerr << std::exchange(gap_, ""); }

 private:
  const char* gap_ = "";
};

// Prints the answer. The conversation gains both turns, or neither.
Status ask(InferenceClient& client, v1::ChatRequest& conversation, const std::string& message) {
  LS_TRY(check_text(message));
  add_turn(conversation, "user", message);
  std::string answer;
  std::string reasoning;
  ReasoningPrinter thoughts;
  bool cut_short = false;
  const Status status = client.chat(conversation, [&](const v1::GenerateResponse& response) {
    reasoning += response.reasoning();
    thoughts.add(response.reasoning());
    if (!response.output().text().empty()) thoughts.end();
    answer += response.output().text();
    print(response.output().text());
    cut_short |= response.finish_reason() == v1::FINISH_REASON_LENGTH;
  });
  thoughts.end();
  if (status || !answer.empty()) print("\n");
  if (cut_short && !conversation.options().has_max_tokens()) {
    log_warning(
        "the answer was cut short: the context is full, or the model's own limit came "
        "first, which --max-tokens replaces");
  } else if (cut_short && answer.empty() && !reasoning.empty()) {
    log_warning("--max-tokens ran out before the model had finished reasoning");
  }
  if (status) {
    add_turn(conversation, "assistant", answer).set_reasoning(reasoning);
  } else {
    conversation.mutable_messages()->RemoveLast();
  }
  return status;
}

// Each line is a message. At a terminal, a refused one does not end the conversation.
Status converse(InferenceClient& client, const v1::ChatRequest& opening) {
  const bool terminal = isatty(STDIN_FILENO) != 0;
  LS_ASSIGN(const auto info, client.model_info());
  if (terminal) log_info("talking to {}; /clear starts over, /exit or Ctrl-D ends", info.model());
  v1::ChatRequest conversation = opening;
  while (true) {
    if (terminal) std::cerr << "> " << std::flush;
    std::string line;
    if (!std::getline(std::cin, line)) break;
    if (line.ends_with('\r')) line.pop_back();
    if (line.starts_with(kByteOrderMark)) line.erase(0, kByteOrderMark.size());
    if (line == "/exit") return {};
    if (line == "/clear") {
      conversation = opening;
    } else if (!line.empty()) {
      const Status status = ask(client, conversation, line);
      if (!status && !terminal) return status;
      if (!status) log_error("{}", status.error().message);
    }
  }
  if (terminal) std::cerr << '\n';
  return {};
}

}  // namespace

Status run_chat(const ChatOptions& options) {
  LS_ASSIGN(auto conversation, open_conversation(options));
  LS_ASSIGN(const auto client, InferenceClient::create(options.client));
  return options.message ? ask(*client, conversation, *options.message)
                         : converse(*client, conversation);
}

}  // namespace lockstep

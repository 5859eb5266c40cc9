#include "cli/chat.h"

#include <unistd.h>

#include <iostream>

#include "cli/inference_client.h"
#include "coordinator/text/tokenizer/unicode.h"
#include "system/log.h"

namespace lockstep {
namespace {

void add_turn(v1::ChatRequest& request, const char* role, const std::string& content) {
  v1::ChatTurn& turn = *request.add_messages();
  turn.set_role(role);
  turn.set_content(content);
}

Status check_text(const std::string& text) {
  if (bpe::find_invalid_utf8(text)) return invalid("the message is not valid UTF-8");
  return {};
}

Result<v1::ChatRequest> open_conversation(const ChatOptions& options) {
  if (options.max_tokens.value_or(1) < 1) return invalid("--max-tokens must be 1 or more");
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

// A model's text must not be able to drive the terminal.
void print(std::string text) {
  static const bool terminal = isatty(STDOUT_FILENO) != 0;
  if (terminal) {
    std::erase_if(text, [](unsigned char c) { return c < ' ' && c != '\n' && c != '\t'; });
  }
  std::cout << text << std::flush;
}

// Prints the answer. The conversation gains both turns, or neither.
Status ask(InferenceClient& client, v1::ChatRequest& conversation, const std::string& message) {
  LS_TRY(check_text(message));
  add_turn(conversation, "user", message);
  std::string answer;
  const Status status = client.chat(conversation, [&](const v1::GenerateResponse& response) {
    answer += response.output().text();
    print(response.output().text());
  });
  if (status || !answer.empty()) print("\n");
  if (status) {
    add_turn(conversation, "assistant", answer);
  } else {
    conversation.mutable_messages()->RemoveLast();
  }
  return status;
}

// Each line is a message. At a terminal, a refused one does not end the conversation.
Status converse(InferenceClient& client, const v1::ChatRequest& opening) {
  const bool terminal = isatty(STDIN_FILENO) != 0;
  LS_ASSIGN(const auto info, client.model_info());
  if (terminal) log_info("talking to {}; /clear starts over, Ctrl-D ends", info.model());
  v1::ChatRequest conversation = opening;
  while (true) {
    if (terminal) std::cerr << "> " << std::flush;
    std::string line;
    if (!std::getline(std::cin, line)) break;
    if (line.ends_with('\r')) line.pop_back();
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
  LS_ASSIGN(const auto client, InferenceClient::create(options.address, options.api_key));
  return options.message ? ask(*client, conversation, *options.message)
                         : converse(*client, conversation);
}

}  // namespace lockstep

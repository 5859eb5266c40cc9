#include "coordinator/api/anthropic/message_writer.h"

#include <nlohmann/json.hpp>
#include <utility>

#include "coordinator/api/openai/error_reply.h"

namespace lockstep {
namespace {

// Clients send a thinking block back only if it is signed. Ours are never checked.
constexpr std::string_view kSignature = "lockstep";

std::string_view error_type_of(int status) {
  if (status == 401) return "authentication_error";
  if (status == 404) return "not_found_error";
  if (status == 408) return "timeout_error";
  if (status == 413) return "request_too_large";
  if (status == 429) return "rate_limit_error";
  if (status == 503) return "overloaded_error";
  return status >= 500 ? "api_error" : "invalid_request_error";
}

// Anthropic's input_tokens are those that were not read from the cache.
void write_usage(JsonWriter& json, const Usage& usage, int64_t output_tokens) {
  json.key("usage").begin_object();
  json.key("input_tokens").integer(usage.prompt_tokens - usage.cached_tokens);
  json.key("cache_creation_input_tokens").integer(0);
  json.key("cache_read_input_tokens").integer(usage.cached_tokens);
  json.key("output_tokens").integer(output_tokens).end_object();
}

std::string_view stop_reason_of(const ChoiceDelta& delta, const AnswerProgress& progress) {
  if (delta.finished_with_calls) return "tool_use";
  if (delta.finish == Finish::kStop) return delta.stop_string ? "stop_sequence" : "end_turn";
  const int fits = progress.plan->prompts[0].max_tokens;
  const bool full =
      progress.usage.completion_tokens == fits && fits < progress.plan->options.max_tokens;
  return full ? "model_context_window_exceeded" : "max_tokens";
}

void write_stop(JsonWriter& json, const ChoiceDelta& delta, const AnswerProgress& progress) {
  const std::string_view reason = stop_reason_of(delta, progress);
  json.key("stop_reason").string(reason).key("stop_sequence");
  reason == "stop_sequence" ? json.string(*delta.stop_string) : json.null();
}

void write_thinking(JsonWriter& json, std::string_view thinking, std::string_view signature) {
  json.begin_object().key("type").string("thinking").key("thinking").string(thinking);
  json.key("signature").string(signature).end_object();
}

void write_text(JsonWriter& json, std::string_view text) {
  json.begin_object().key("type").string("text").key("text").string(text).end_object();
}

// `input` is JSON already, so it goes straight into `out`, which `json` writes to.
void write_tool_use(JsonWriter& json, std::string& out, const ToolCallDelta& call,
                    std::string_view input) {
  json.begin_object().key("type").string("tool_use").key("id").string(call.id);
  json.key("name").string(call.name).key("input");
  out += input;
  json.end_object();
}

// A call that was cut short has no input.
std::string_view input_of(const ToolCallDelta& call) {
  const std::string& text = call.arguments;
  const bool whole = nlohmann::json::accept(text) && text[text.find_first_not_of(" \t\r\n")] == '{';
  return whole ? std::string_view(text) : "{}";
}

}  // namespace

HttpPart anthropic_error(int status, std::string_view message) {
  HttpPart part{.status = status, .headers = error_reply(status, "").headers};
  JsonWriter json(part.body);
  json.begin_object().key("type").string("error").key("error").begin_object();
  json.key("type").string(error_type_of(status)).key("message").string(message);
  json.end_object().end_object();
  return part;
}

HttpPart anthropic_error(const Error& error) {
  return anthropic_error(error_reply(error).status, error.message);
}

MessageWriter::MessageWriter(std::string id, std::string model)
    : id_(std::move(id)), model_(std::move(model)) {}

HttpPart MessageWriter::write(const AnswerProgress& progress) {
  if (progress.plan && progress.plan->options.stream && (started_ || !progress.choices.empty())) {
    stream(progress);
    // The second header keeps nginx from gathering events.
    return {.content_type = "text/event-stream; charset=utf-8",
            .headers = "Cache-Control: no-cache\r\nX-Accel-Buffering: no\r\n",
            .body = std::exchange(out_, {}),
            .last = progress.last};
  }
  if (progress.error) return anthropic_error(*progress.error);
  write_message(progress);
  return {.body = std::exchange(out_, {})};
}

void MessageWriter::begin_message(JsonWriter& json, const GenerationPlan& plan) const {
  json.begin_object().key("id").string(id_).key("type").string("message");
  json.key("role").string("assistant").key("model").string(model_);
  json.key("seed").integer(static_cast<int64_t>(plan.seed_of(0)));
  json.key("system_fingerprint").string(plan.serving.fingerprint);
}

void MessageWriter::write_message(const AnswerProgress& progress) {
  const ChoiceDelta& answer = progress.choices.at(0);
  JsonWriter json(out_);
  begin_message(json, *progress.plan);
  json.key("content").begin_array();
  if (shows_thinking_ && !answer.reasoning.empty()) {
    write_thinking(json, answer.reasoning, kSignature);
  }
  if (!answer.text.empty()) write_text(json, answer.text);
  for (const ToolCallDelta& call : answer.calls) write_tool_use(json, out_, call, input_of(call));
  json.end_array();
  write_stop(json, answer, progress);
  write_usage(json, progress.usage, progress.usage.completion_tokens);
  json.end_object();
}

template <class Writer>
void MessageWriter::add_event(std::string_view type, const Writer& write_fields) {
  out_.append("event: ").append(type).append("\ndata: ");
  JsonWriter json(out_);
  json.begin_object().key("type").string(type);
  write_fields(json);
  json.end_object();
  out_ += "\n\n";
}

void MessageWriter::stream(const AnswerProgress& progress) {
  if (!std::exchange(started_, true)) {
    add_event("message_start", [&](JsonWriter& json) {
      begin_message(json.key("message"), *progress.plan);
      json.key("content").begin_array().end_array();
      json.key("stop_reason").null().key("stop_sequence").null();
      write_usage(json, progress.usage, 0);
      json.end_object();
    });
  }
  for (const ChoiceDelta& delta : progress.choices) {
    stream_delta(delta);
    if (!delta.finish || progress.error) continue;
    stream_text(Block::kThinking, late_reasoning_);
    stream_text(Block::kText, late_text_);
    stop_block();
    add_event("message_delta", [&](JsonWriter& json) {
      write_stop(json.key("delta").begin_object(), delta, progress);
      write_usage(json.end_object(), progress.usage, progress.usage.completion_tokens);
    });
    add_event("message_stop", [](JsonWriter&) {});
  }
  if (progress.error) {
    out_.append("event: error\ndata: ").append(anthropic_error(*progress.error).body) += "\n\n";
  }
}

void MessageWriter::stream_delta(const ChoiceDelta& delta) {
  const std::string_view reasoning = shows_thinking_ ? std::string_view(delta.reasoning) : "";
  // Hidden reasoning may last longer than a proxy waits.
  if (reasoning.size() < delta.reasoning.size()) add_event("ping", [](JsonWriter&) {});
  if (open_ == Block::kToolUse) {
    late_reasoning_ += reasoning;
    late_text_ += delta.text;
  } else {
    stream_text(Block::kThinking, reasoning);
    stream_text(Block::kText, delta.text);
  }
  for (const ToolCallDelta& call : delta.calls) {
    if (!call.id.empty()) start_block(Block::kToolUse, call);
    if (!call.arguments.empty()) stream_piece("input_json_delta", "partial_json", call.arguments);
  }
}

void MessageWriter::stream_text(Block kind, std::string_view text) {
  if (text.empty()) return;
  if (open_ != kind) start_block(kind);
  if (kind == Block::kThinking) return stream_piece("thinking_delta", "thinking", text);
  stream_piece("text_delta", "text", text);
}

void MessageWriter::stream_piece(std::string_view type, std::string_view key,
                                 std::string_view piece) {
  add_event("content_block_delta", [&](JsonWriter& json) {
    json.key("index").integer(index_).key("delta").begin_object();
    json.key("type").string(type).key(key).string(piece).end_object();
  });
}

void MessageWriter::start_block(Block kind, const ToolCallDelta& call) {
  stop_block();
  open_ = kind;
  add_event("content_block_start", [&](JsonWriter& json) {
    json.key("index").integer(++index_).key("content_block");
    if (kind == Block::kThinking) write_thinking(json, "", "");
    if (kind == Block::kText) write_text(json, "");
    if (kind == Block::kToolUse) write_tool_use(json, out_, call, "{}");
  });
}

void MessageWriter::stop_block() {
  if (open_ == Block::kThinking) stream_piece("signature_delta", "signature", kSignature);
  if (std::exchange(open_, Block::kNone) == Block::kNone) return;
  add_event("content_block_stop", [&](JsonWriter& json) { json.key("index").integer(index_); });
}

}  // namespace lockstep

#include "coordinator/api/openai/reply_writer.h"

#include <span>

#include "coordinator/api/openai/error_reply.h"
#include "coordinator/api/openai/json_writer.h"
#include "coordinator/api/openai/logprobs_writer.h"

namespace lockstep {
namespace {

std::string_view finish_reason(const ChoiceDelta& delta) {
  if (delta.finished_with_calls) return "tool_calls";
  return delta.finish == Finish::kStop ? "stop" : "length";
}

// Writes one JSON object: a whole reply, or one chunk of a stream.
class ObjectWriter {
 public:
  ObjectWriter(std::string& out, const ReplyHeader& header, const GenerationPlan& plan)
      : json_(out), header_(header), plan_(plan) {}

  void write(std::span<const ChoiceDelta> choices, const Usage* usage) {
    json_.begin_object().key("id").string(header_.id).key("object").string(object_name());
    json_.key("created").integer(header_.created).key("model").string(header_.model);
    json_.key("system_fingerprint").string(plan_.serving.fingerprint);
    if (plan_.has_one_seed()) write_seed(0);
    json_.key("choices").begin_array();
    for (const ChoiceDelta& delta : choices) write_choice(delta);
    json_.end_array();
    if (chat() && !choices.empty()) write_prompt_ids(choices.front());
    if (usage) {
      write_usage(*usage);
    } else if (header_.format.include_usage) {
      json_.key("usage").null();
    }
    json_.end_object();
  }

 private:
  bool chat() const { return header_.format.endpoint == Endpoint::kChat; }

  std::string_view object_name() const {
    if (!chat()) return "text_completion";
    return plan_.options.stream ? "chat.completion.chunk" : "chat.completion";
  }

  void write_choice(const ChoiceDelta& delta) {
    json_.begin_object().key("index").integer(delta.index);
    chat() ? write_message(delta) : write_text(delta);
    write_logprobs(json_.key("logprobs"), plan_, header_.format, delta);
    write_finish(delta);
    if (!plan_.has_one_seed()) write_seed(delta.index);
    if (!chat()) write_prompt_ids(delta);
    if (header_.format.token_ids) {
      json_.key("token_ids").begin_array();
      for (const ScoredToken& token : delta.tokens) json_.integer(token.id);
      json_.end_array();
    }
    json_.end_object();
  }

  void write_seed(int choice) {
    json_.key("seed").integer(static_cast<int64_t>(plan_.seed_of(choice)));
  }

  void write_message(const ChoiceDelta& delta) {
    json_.key(plan_.options.stream ? "delta" : "message").begin_object();
    if (delta.first) json_.key("role").string("assistant");
    write_content(delta);
    if (!delta.reasoning.empty()) {
      json_.key("reasoning").string(delta.reasoning);
      json_.key("reasoning_content").string(delta.reasoning);
    }
    if (!delta.calls.empty()) {
      json_.key("tool_calls").begin_array();
      for (const ToolCallDelta& call : delta.calls) write_call(call);
      json_.end_array();
    }
    if (!plan_.options.stream) json_.key("refusal").null();
    json_.end_object();
  }

  // A message with only reasoning or calls has null content, so no chunk of it may have a string.
  void write_content(const ChoiceDelta& delta) {
    if (!delta.text.empty() || !plan_.prompt_of(delta.index).answer->reply) {
      json_.key("content").string(delta.text);
    } else if (!plan_.options.stream) {
      json_.key("content");
      delta.reasoning.empty() && delta.calls.empty() ? json_.string("") : json_.null();
    } else if (delta.first) {
      json_.key("content").null();
    }
  }

  void write_call(const ToolCallDelta& call) {
    const bool opens = !call.id.empty();
    json_.begin_object();
    if (plan_.options.stream) json_.key("index").integer(call.index);
    if (opens) json_.key("id").string(call.id).key("type").string("function");
    json_.key("function").begin_object();
    if (opens) json_.key("name").string(call.name);
    json_.key("arguments").string(call.arguments).end_object().end_object();
  }

  void write_text(const ChoiceDelta& delta) {
    json_.key("text");
    if (delta.first && plan_.options.echo) {
      json_.string(plan_.prompt_of(delta.index).text + delta.text);
    } else {
      json_.string(delta.text);
    }
  }

  void write_finish(const ChoiceDelta& delta) {
    json_.key("finish_reason");
    delta.finish ? json_.string(finish_reason(delta)) : json_.null();
    if (delta.stop_string) {
      json_.key("stop_reason").string(*delta.stop_string);
    } else if (delta.stop_token_id) {
      json_.key("stop_reason").integer(*delta.stop_token_id);
    }
  }

  void write_prompt_ids(const ChoiceDelta& delta) {
    if (!delta.first || !header_.format.token_ids) return;
    json_.key("prompt_token_ids").integers(plan_.prompt_of(delta.index).ids);
  }

  void write_usage(const Usage& usage) {
    json_.key("usage").begin_object();
    json_.key("prompt_tokens").integer(usage.prompt_tokens);
    json_.key("completion_tokens").integer(usage.completion_tokens);
    json_.key("total_tokens").integer(usage.prompt_tokens + usage.completion_tokens);
    json_.key("prompt_tokens_details").begin_object();
    json_.key("cached_tokens").integer(usage.cached_tokens).end_object();
    json_.end_object();
  }

  JsonWriter json_;
  const ReplyHeader& header_;
  const GenerationPlan& plan_;
};

HttpPart write_events(const ReplyHeader& header, const AnswerProgress& progress) {
  // The second header keeps nginx from gathering events.
  HttpPart part{.content_type = "text/event-stream; charset=utf-8",
                .headers = "Cache-Control: no-cache\r\nX-Accel-Buffering: no\r\n",
                .last = progress.last};
  part.body.reserve(512);
  const auto add_event = [&](std::span<const ChoiceDelta> choices, bool with_usage) {
    part.body += "data: ";
    ObjectWriter(part.body, header, *progress.plan)
        .write(choices, with_usage ? &progress.usage : nullptr);
    part.body += "\n\n";
  };
  // Many clients read only a chunk's first choice.
  for (const ChoiceDelta& delta : progress.choices) {
    add_event({&delta, 1}, header.format.continuous_usage);
  }
  if (progress.error) {
    part.body.append("data: ").append(error_reply(*progress.error).body).append("\n\n");
  } else if (progress.last && header.format.include_usage) {
    add_event({}, true);
  }
  if (progress.last) part.body += "data: [DONE]\n\n";
  return part;
}

}  // namespace

HttpPart write_reply(const ReplyHeader& header, const AnswerProgress& progress, bool begun) {
  const bool stream = progress.plan && progress.plan->options.stream;
  if (stream && (begun || !progress.choices.empty())) return write_events(header, progress);
  if (progress.error) return error_reply(*progress.error);
  HttpPart part;
  ObjectWriter(part.body, header, *progress.plan).write(progress.choices, &progress.usage);
  return part;
}

}  // namespace lockstep

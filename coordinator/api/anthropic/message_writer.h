#pragma once

#include <string>
#include <string_view>

#include "coordinator/api/generate/generation.h"
#include "coordinator/api/http/http_server.h"
#include "coordinator/api/openai/json_writer.h"

namespace lockstep {

// A response in Anthropic's error shape.
HttpPart anthropic_error(int status, std::string_view message);
HttpPart anthropic_error(const Error& error);

// Writes one answer as Anthropic's message, or as the events that add up to it.
class MessageWriter {
 public:
  MessageWriter(std::string id, std::string model);

  // Otherwise reasoning is left out. It is not read until a progress has a plan.
  void show_thinking() { shows_thinking_ = true; }

  // The whole response, or a stream's next events.
  HttpPart write(const AnswerProgress& progress);

 private:
  enum class Block { kNone, kThinking, kText, kToolUse };

  void write_message(const AnswerProgress& progress);
  void begin_message(JsonWriter& json, const GenerationPlan& plan) const;

  void stream(const AnswerProgress& progress);
  void stream_delta(const ChoiceDelta& delta);
  void stream_text(Block kind, std::string_view text);
  void stream_piece(std::string_view type, std::string_view key, std::string_view piece);
  void start_block(Block kind, const ToolCallDelta& call = {});
  void stop_block();
  // `write_fields` adds what the event has beside its type.
  template <class Writer>
  void add_event(std::string_view type, const Writer& write_fields);

  const std::string id_;
  const std::string model_;
  bool shows_thinking_ = false;
  std::string out_;  // of the part being written

  bool started_ = false;
  Block open_ = Block::kNone;
  int index_ = -1;  // of the last block that was started
  // What came after the first call began. It waits for the end, since blocks cannot interleave.
  std::string late_reasoning_;
  std::string late_text_;
};

}  // namespace lockstep

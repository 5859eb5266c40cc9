#include "coordinator/api/openai/logprobs_writer.h"

#include <algorithm>
#include <string>
#include <vector>

namespace lockstep {
namespace {

// How logprobs name tokens, whose bytes need not be text.
class Spelling {
 public:
  Spelling(const Tokenizer* tokenizer, bool as_ids) : tokenizer_(tokenizer), as_ids_(as_ids) {}

  static std::string by_id(TokenId id) { return fmt::format("token_id:{}", id); }

  std::string_view bytes(TokenId id) const {
    return tokenizer_ ? tokenizer_->token_bytes(id) : std::string_view();
  }

  std::string name(TokenId id) const {
    const std::string_view text = bytes(id);
    if (as_ids_ || text.empty()) return by_id(id);
    if (is_utf8(text)) return std::string(text);
    std::string escaped = "bytes:";
    for (const char byte : text) escaped += fmt::format("\\x{:02x}", static_cast<uint8_t>(byte));
    return escaped;
  }

 private:
  const Tokenizer* tokenizer_;
  bool as_ids_;
};

struct Position {
  TokenId id = 0;
  int offset = 0;
  const ScoredToken* score = nullptr;  // null for a prompt's first token
};

std::vector<Position> positions_of(const GenerationPlan& plan, const ChoiceDelta& delta) {
  std::vector<Position> positions;
  if (delta.first && plan.options.echo) {
    const Prompt& prompt = plan.prompt_of(delta.index);
    for (size_t i = 0; i < prompt.ids.size(); ++i) {
      const bool scored = i > 0 && i <= delta.prompt_scores.size();
      positions.push_back(
          {prompt.ids[i], prompt.offsets[i], scored ? &delta.prompt_scores[i - 1] : nullptr});
    }
  }
  for (size_t i = 0; i < delta.tokens.size(); ++i) {
    positions.push_back({delta.tokens[i].id, delta.offsets[i], &delta.tokens[i]});
  }
  return positions;
}

// An object keyed by name, which always lists the token itself. Two tokens may have the same
// bytes: the token itself then keeps its name, and any other goes by its id.
void write_top(JsonWriter& json, const Spelling& spelling, const ScoredToken& token) {
  std::vector<std::string> taken = {spelling.name(token.id)};
  bool listed = false;
  json.begin_object();
  for (const Candidate& candidate : token.top) {
    if (candidate.id == token.id) {
      listed = true;
      json.key(taken.front()).number(token.logprob);
      continue;
    }
    std::string name = spelling.name(candidate.id);
    if (std::ranges::count(taken, name) > 0) name = Spelling::by_id(candidate.id);
    json.key(name).number(candidate.logprob);
    taken.push_back(std::move(name));
  }
  if (!listed) json.key(taken.front()).number(token.logprob);
  json.end_object();
}

void write_columns(JsonWriter& json, const Spelling& spelling,
                   const std::vector<Position>& positions) {
  const auto column = [&](std::string_view name, const auto& write) {
    json.key(name).begin_array();
    for (const Position& position : positions) write(position);
    json.end_array();
  };
  json.begin_object();
  column("tokens", [&](const Position& at) { json.string(spelling.name(at.id)); });
  column("token_logprobs",
         [&](const Position& at) { at.score ? json.number(at.score->logprob) : json.null(); });
  column("top_logprobs", [&](const Position& at) {
    at.score ? write_top(json, spelling, *at.score) : void(json.null());
  });
  column("text_offset", [&](const Position& at) { json.integer(at.offset); });
  json.end_object();
}

void write_chat_fields(JsonWriter& json, const Spelling& spelling, TokenId id, float logprob) {
  json.key("token").string(spelling.name(id)).key("logprob").number(logprob);
  json.key("bytes").begin_array();
  for (const char byte : spelling.bytes(id)) json.integer(static_cast<uint8_t>(byte));
  json.end_array();
}

void write_chat(JsonWriter& json, const Spelling& spelling, const ChoiceDelta& delta) {
  json.begin_object().key("content").begin_array();
  for (const ScoredToken& token : delta.tokens) {
    write_chat_fields(json.begin_object(), spelling, token.id, token.logprob);
    json.key("top_logprobs").begin_array();
    for (const Candidate& candidate : token.top) {
      write_chat_fields(json.begin_object(), spelling, candidate.id, candidate.logprob);
      json.end_object();
    }
    json.end_array().end_object();
  }
  json.end_array().key("refusal").null().end_object();
}

}  // namespace

std::string token_name(const ServedModel& model, TokenId id) {
  return Spelling(model.tokenizer(), false).name(id);
}

void write_logprobs(JsonWriter& json, const GenerationPlan& plan, const ReplyFormat& format,
                    const ChoiceDelta& delta) {
  const Spelling spelling(plan.serving.model->tokenizer(), format.tokens_as_ids);
  if (!plan.options.logprobs) {
    json.null();
  } else if (format.endpoint == Endpoint::kChat) {
    write_chat(json, spelling, delta);
  } else {
    write_columns(json, spelling, positions_of(plan, delta));
  }
}

}  // namespace lockstep

#include "coordinator/api/openai/token_routes.h"

#include "coordinator/api/generate/limits.h"
#include "coordinator/api/openai/json_writer.h"
#include "coordinator/api/openai/logprobs_writer.h"
#include "coordinator/api/openai/read_request.h"

namespace lockstep {

Result<HttpPart> answer_tokenize(const Generator& generator, std::string_view body) {
  LS_ASSIGN(const TokenizeQuery query, read_tokenize_query(body));
  LS_ASSIGN(const Serving serving, generator.serving(query.model));
  LS_ASSIGN(const TokenizedPrompt prompt, serving.model->tokenize(query.prompt, query.add_special));
  if (std::ssize(prompt.ids) > kMaxUnsentEntries) {
    return invalid("the text has {} tokens; the limit is {}", prompt.ids.size(), kMaxUnsentEntries);
  }
  HttpPart part;
  JsonWriter json(part.body);
  json.begin_object().key("count").integer(std::ssize(prompt.ids));
  json.key("max_model_len").integer(serving.max_model_len);
  json.key("tokens").integers(prompt.ids).key("token_strs");
  if (query.names) {
    json.begin_array();
    for (const TokenId id : prompt.ids) json.string(token_name(*serving.model, id));
    json.end_array();
  } else {
    json.null();
  }
  json.end_object();
  return part;
}

Result<HttpPart> answer_detokenize(const Generator& generator, std::string_view body) {
  LS_ASSIGN(const DetokenizeQuery query, read_detokenize_query(body));
  LS_ASSIGN(const Serving serving, generator.serving(query.model));
  LS_ASSIGN(const std::string text, serving.model->detokenize(query.ids));
  HttpPart part;
  JsonWriter(part.body).begin_object().key("prompt").string(text).end_object();
  return part;
}

}  // namespace lockstep

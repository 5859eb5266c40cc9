#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "coordinator/api/generate/generator.h"
#include "coordinator/api/http/http_server.h"

// HTTP replies of any protocol whose slow work runs on the generator's pool.

namespace lockstep {

// Translates one request and its answer. Calls come from any thread. No two overlap, unless
// write() has an error and no plan: read() may then still be running.
class Translator {
 public:
  virtual ~Translator() = default;

  // The `id` of the answer.
  virtual const std::string& id() const = 0;
  virtual Result<GenerationRequest> read(std::string_view body) = 0;
  // The whole response, or a stream's next events. `begun`: it has been called before.
  virtual HttpPart write(const AnswerProgress& progress, bool begun) = 0;
};

// Starts the generation that `body` asks for. Destroying the reply cancels it.
std::unique_ptr<HttpReply> start_generation_reply(Generator& generator,
                                                  std::shared_ptr<Translator> translator,
                                                  std::string body, HttpHandler::Wake wake);

// Answers with what `task` makes of `body`, or with what `refuse` makes of an error.
std::unique_ptr<HttpReply> start_task_reply(Generator& generator,
                                            std::function<Result<HttpPart>(std::string_view)> task,
                                            HttpPart (*refuse)(const Error&), std::string body,
                                            HttpHandler::Wake wake);

}  // namespace lockstep

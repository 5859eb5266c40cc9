#pragma once

#include <memory>
#include <string>

#include "coordinator/api/generate/generator.h"
#include "coordinator/api/http/http_server.h"
#include "coordinator/api/openai/read_request.h"

namespace lockstep {

// Starts the generation that `body` asks for. Destroying the reply cancels it.
std::unique_ptr<HttpReply> start_generation_reply(Generator& generator, Endpoint endpoint,
                                                  std::string body, HttpHandler::Wake wake);

}  // namespace lockstep

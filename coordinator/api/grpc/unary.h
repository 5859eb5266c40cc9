#pragma once

#include <utility>

#include "coordinator/api/grpc/responder.h"

namespace lockstep {

class Generator;

using UnaryAnswer = std::function<Result<std::unique_ptr<ProtoMessage>>(const RpcRequest&)>;

std::unique_ptr<Responder> open_unary(UnaryAnswer answer, Generator* pool, Responder::Wake wake);

// A method whose one response `answer` fills in. If that can be slow, give the generator on whose
// pool it is to run.
template <class In, class Out>
RpcMethod unary_method(std::string name, std::function<Status(const In&, Out&)> answer,
                       Generator* pool = nullptr) {
  const UnaryAnswer erased = [answer](const RpcRequest& request) {
    auto response = std::make_unique<Out>();
    return answer(request.as<In>(), *response).map([&]() -> std::unique_ptr<ProtoMessage> {
      return std::move(response);
    });
  };
  return {std::move(name), &In::default_instance(),
          [=](Responder::Wake wake) { return open_unary(erased, pool, std::move(wake)); }};
}

}  // namespace lockstep

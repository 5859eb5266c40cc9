#pragma once

#include <google/protobuf/message.h>

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "base/error.h"

// What a gRPC service is made of. RpcServer does the rest: keys, limits, time-outs and threads.

namespace lockstep {

using ProtoMessage = google::protobuf::Message;

struct RpcRequest {
  std::shared_ptr<const ProtoMessage> message;  // of its method's type
  size_t bytes = 0;

  template <class Type>
  const Type& as() const {
    return static_cast<const Type&>(*message);
  }
};

// Answers one call, and is dropped when that ends. All responders share one thread, so they need no
// locks and must not block.
class Responder {
 public:
  // Has next() called again. Any thread may use it, at any time.
  using Wake = std::function<void()>;

  virtual ~Responder() = default;

  // While this is false, the client's requests are left unread.
  virtual bool has_room() const { return true; }
  virtual void add(RpcRequest request) = 0;
  // After the one add() of a call whose messages have no place for it. Printable ASCII, or empty.
  virtual std::string request_id() const { return {}; }

  // Called whenever the client can take a response. Null: there is none for now. It stays valid
  // until the next call. An error ends the RPC.
  virtual Result<const ProtoMessage*> next() = 0;
  // Whether every request so far has had its last response.
  virtual bool idle() const = 0;
};

struct RpcMethod {
  std::string name;
  const ProtoMessage* request_type = nullptr;
  std::function<std::unique_ptr<Responder>(Responder::Wake)> open;
  bool many_requests = false;
  bool needs_key = true;
};

struct RpcService {
  std::string name;  // with its package
  std::vector<RpcMethod> methods;
};

}  // namespace lockstep

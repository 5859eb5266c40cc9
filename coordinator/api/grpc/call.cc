#include "coordinator/api/grpc/call.h"

#include <optional>
#include <utility>

#include "coordinator/api/generate/characters.h"
#include "coordinator/api/generate/limits.h"
#include "coordinator/api/grpc/decode.h"

namespace lockstep {
namespace {

using Clock = std::chrono::steady_clock;

// Of a request that needs no key, so that strangers cannot have megabytes inflated and parsed.
constexpr size_t kMaxKeylessBytes = 64 << 10;

grpc::StatusCode code_of(ErrorCode code) {
  switch (code) {
    case ErrorCode::kInvalid:
      return grpc::StatusCode::INVALID_ARGUMENT;
    case ErrorCode::kNotFound:
      return grpc::StatusCode::NOT_FOUND;
    case ErrorCode::kDenied:
      return grpc::StatusCode::UNAUTHENTICATED;
    case ErrorCode::kExhausted:
      return grpc::StatusCode::RESOURCE_EXHAUSTED;
    case ErrorCode::kUnavailable:
      return grpc::StatusCode::UNAVAILABLE;
    case ErrorCode::kInternal:
      break;
  }
  return grpc::StatusCode::INTERNAL;
}

// The message travels in metadata, of which clients take only 8 KB.
grpc::Status status_of(const Error& error) {
  return {code_of(error.code), std::string(shortened(error.message, 1024))};
}

std::string_view authorization_of(const grpc::CallbackServerContext& context) {
  const auto found = context.client_metadata().find("authorization");
  if (found == context.client_metadata().end()) return {};
  return {found->second.data(), found->second.size()};
}

Result<RpcRequest> take_request(grpc::ByteBuffer& buffer, const RpcMethod& method) {
  grpc::Slice bytes;
  const bool read = buffer.DumpToSingleSlice(&bytes).ok();
  buffer.Clear();
  if (!read) return internal_error("the request could not be read");
  return decode_request({reinterpret_cast<const char*>(bytes.begin()), bytes.size()},
                        *method.request_type,
                        method.needs_key ? kMaxRequestBytes : kMaxKeylessBytes);
}

}  // namespace

class RpcCalls::Call final : public Reactor {
 public:
  Call(RpcCalls& calls, grpc::CallbackServerContext& context, const RpcMethod& method)
      : calls_(calls), context_(context), method_(method) {}

  // It keeps itself until gRPC is done with it.
  void start(std::shared_ptr<Call> self, const Status& admitted) {
    self_ = std::move(self);
    calls_.relay_->post([this, admitted] {
      admitted ? begin() : end(status_of(admitted.error()));
      advance();
    });
  }

  void check_time(Clock::time_point now) {
    if (reading_ && !method_.many_requests && now - began_ > calls_.limits_.request_time) {
      end({grpc::StatusCode::DEADLINE_EXCEEDED, "the request took too long to arrive"});
      advance();
    }
    // A status could only queue behind the response that the client does not take.
    if (writing_since_ && now - *writing_since_ > calls_.limits_.write_time) context_.TryCancel();
  }

  // OnDone() is the last of these, and the relay keeps their order, so `this` is alive in each.
  void OnReadDone(bool ok) override {
    std::optional<Result<RpcRequest>> request;
    if (ok) request = take_request(input_, method_);
    calls_.relay_->post([this, request = std::move(request)] {
      reading_ = false;
      expecting_ = request && method_.many_requests;
      if (request) {
        receive(*request);
      } else if (!method_.many_requests) {
        end(status_of(invalid("the call has no request").value()));
      }
      advance();
    });
  }

  void OnWriteDone(bool ok) override {
    calls_.relay_->post([this, ok] {
      writing_since_.reset();
      if (!ok) end(grpc::Status::CANCELLED);
      advance();
    });
  }

  void OnCancel() override {
    calls_.relay_->post([this] {
      end(grpc::Status::CANCELLED);
      responder_.reset();
      advance();
    });
  }

  void OnDone() override {
    calls_.relay_->post([this] {
      if (calls_.open_.erase(this) > 0 && method_.needs_key) --calls_.keyed_;
      responder_.reset();
      const auto last_owner = std::move(self_);
    });
  }

 private:
  void begin() {
    if (method_.needs_key && calls_.keyed_ >= calls_.limits_.calls) {
      return end(status_of(exhausted("{} calls are open; try again later", calls_.keyed_).value()));
    }
    calls_.open_.insert(this);
    if (method_.needs_key) ++calls_.keyed_;
    responder_ = method_.open([relay = calls_.relay_, weak = std::weak_ptr(self_)] {
      relay->post([weak] {
        if (const auto self = weak.lock()) self->advance();
      });
    });
  }

  void receive(const Result<RpcRequest>& request) {
    if (ending_) return;
    if (!request) return end(status_of(request.error()));
    responder_->add(*request);
    if (const std::string id = responder_->request_id(); !id.empty()) {
      context_.AddInitialMetadata("x-request-id", id);
    }
  }

  void end(const grpc::Status& status) {
    if (!ending_) ending_ = status;
  }

  void advance() {
    if (!ending_ && !writing_since_) respond();
    if (ending_) {
      if (!writing_since_ && !std::exchange(finished_, true)) Finish(*ending_);
    } else if (expecting_ && !reading_ && responder_->has_room()) {
      reading_ = true;
      StartRead(&input_);
    }
  }

  void respond() {
    const Result<const ProtoMessage*> response = responder_->next();
    if (!response) return end(status_of(response.error()));
    if (*response) {
      const grpc::Slice bytes((*response)->SerializeAsString());
      output_ = grpc::ByteBuffer(&bytes, 1);
      writing_since_ = Clock::now();
      StartWrite(&output_);
    } else if (!expecting_ && responder_->idle()) {
      end(grpc::Status::OK);
    }
  }

  RpcCalls& calls_;
  grpc::CallbackServerContext& context_;  // may be gone once `finished_`
  const RpcMethod& method_;
  const Clock::time_point began_ = Clock::now();
  std::shared_ptr<Call> self_;
  std::unique_ptr<Responder> responder_;
  grpc::ByteBuffer input_;
  grpc::ByteBuffer output_;
  bool expecting_ = true;  // more requests may come
  bool reading_ = false;
  std::optional<Clock::time_point> writing_since_;
  std::optional<grpc::Status> ending_;  // sent once no write is under way
  bool finished_ = false;
};

RpcCalls::RpcCalls(ApiKeys api_keys, const RpcLimits& limits)
    : api_keys_(std::move(api_keys)), limits_(limits) {}

RpcCalls::~RpcCalls() { relay_->wait_until_idle(); }

RpcCalls::Reactor* RpcCalls::open(grpc::CallbackServerContext& context, const RpcMethod& method) {
  const auto call = std::make_shared<Call>(*this, context, method);
  call->start(call,
              method.needs_key ? check_api_key(api_keys_, authorization_of(context)) : Status());
  return call.get();
}

void RpcCalls::check_time() {
  relay_->post([this] {
    const auto now = Clock::now();
    for (Call* call : open_) call->check_time(now);
  });
}

}  // namespace lockstep

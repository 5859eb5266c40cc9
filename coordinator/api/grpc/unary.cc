#include "coordinator/api/grpc/unary.h"

#include <atomic>

#include "coordinator/api/generate/generator.h"

namespace lockstep {
namespace {

class UnaryResponder final : public Responder {
 public:
  UnaryResponder(UnaryAnswer answer, Generator* pool, Wake wake)
      : answer_(std::move(answer)), pool_(pool), wake_(std::move(wake)) {}

  void add(RpcRequest request) override {
    if (!pool_) return slot_->fill(answer_(request));
    auto task = [weak = std::weak_ptr(slot_), answer = answer_, request, wake = wake_] {
      if (const auto slot = weak.lock()) slot->fill(answer(request));
      wake();
    };
    const Status queued = pool_->enqueue(request.bytes, std::move(task));
    if (!queued) slot_->fill(Failure(queued.error()));
  }

  Result<const ProtoMessage*> next() override {
    if (!slot_->full || std::exchange(sent_, true)) return nullptr;
    LS_TRY(slot_->response);
    return slot_->response->get();
  }

  bool idle() const override { return sent_; }

 private:
  struct Slot {
    void fill(Result<std::unique_ptr<ProtoMessage>> result) {
      response = std::move(result);
      full = true;
    }

    Result<std::unique_ptr<ProtoMessage>> response;
    std::atomic<bool> full = false;
  };

  const UnaryAnswer answer_;
  Generator* const pool_;
  const Wake wake_;
  const std::shared_ptr<Slot> slot_ = std::make_shared<Slot>();
  bool sent_ = false;
};

}  // namespace

std::unique_ptr<Responder> open_unary(UnaryAnswer answer, Generator* pool, Responder::Wake wake) {
  return std::make_unique<UnaryResponder>(std::move(answer), pool, std::move(wake));
}

}  // namespace lockstep

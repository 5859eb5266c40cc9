#pragma once

#include <cstddef>

#include "coordinator/api/generate/generation.h"
#include "lockstep/v1/inference.pb.h"

// Between lockstep.v1's messages and the generation layer's values.

namespace lockstep {

Result<GenerationRequest> read_message(const v1::GenerateRequest& message);
Result<GenerationRequest> read_message(const v1::ChatRequest& message);

// Cuts progress into messages that clients with gRPC's default size limit can receive.
class ResponseCutter {
 public:
  // `opens_stream`: nothing was sent before this progress.
  ResponseCutter(AnswerProgress progress, bool opens_stream);

  const AnswerProgress& progress() const { return progress_; }
  bool done() const { return choice_ == progress_.choices.size(); }

  // Replaces `message` with the next one. Not to be called once done.
  void next(v1::GenerateResponse& message);

 private:
  // How much of a span was sent.
  struct Cursor {
    size_t tokens = 0;
    size_t bytes = 0;
  };

  // Each returns whether its span is now complete.
  bool add_prompt(const ChoiceDelta& delta, v1::TokenSpan& span);
  bool add_output(const ChoiceDelta& delta, v1::TokenSpan& span);

  AnswerProgress progress_;
  bool opens_stream_;
  size_t choice_ = 0;
  Cursor prompt_;
  Cursor output_;
};

}  // namespace lockstep

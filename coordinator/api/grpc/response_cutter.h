#pragma once

#include <cstddef>

#include "coordinator/api/generate/generation.h"
#include "lockstep/v1/inference.pb.h"

namespace lockstep {

// Cuts progress into messages that clients with gRPC's default size limit can receive.
class ResponseCutter {
 public:
  // `opens_stream`: nothing was sent before this progress. `continuous_usage`: every message has
  // the usage, and not only the stream's last.
  ResponseCutter(AnswerProgress progress, bool opens_stream, bool continuous_usage);

  const AnswerProgress& progress() const { return progress_; }
  bool done() const { return choice_ == progress_.choices.size(); }

  // Replaces `message` with the next one. Not to be called once done.
  void next(v1::GenerateResponse& message);

 private:
  // How much of a choice's delta was sent.
  struct Cursor {
    size_t prompt_tokens = 0;
    size_t prompt_bytes = 0;
    size_t tokens = 0;
    size_t reasoning_bytes = 0;
    size_t text_bytes = 0;
    size_t calls = 0;
    size_t argument_bytes = 0;  // of the next call
  };

  // Each returns whether all of its part has now been sent.
  bool add_prompt(const ChoiceDelta& delta, v1::TokenSpan& span);
  bool add_tokens(const ChoiceDelta& delta, v1::TokenSpan& span);
  bool add_calls(const ChoiceDelta& delta, v1::GenerateResponse& message);
  bool add_text(std::string_view text, size_t& sent, std::string& piece);

  AnswerProgress progress_;
  bool opens_stream_;
  bool continuous_usage_;
  size_t choice_ = 0;
  Cursor sent_;
  size_t room_ = 0;  // for text, in the message being filled
};

}  // namespace lockstep

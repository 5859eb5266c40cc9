#pragma once

#include <bitset>
#include <optional>
#include <string_view>
#include <vector>

#include "coordinator/api/generate/generation.h"
#include "kserve/kserve.pb.h"

// Between KServe's tensors, as Triton's vLLM backend names them, and the generation layer's values.

namespace lockstep {

inline constexpr char kKserveModelVersion[] = "1";
inline constexpr size_t kMaxKserveIdBytes = 1024;

// What a request's responses are to hold.
struct KserveReplyForm {
  bool empty_final = false;  // the last response is one of its own, with no outputs
  std::bitset<4> outputs;    // in the order of describe_tensors()
  // Of each choice, so far: every response repeats them.
  std::vector<std::optional<Finish>> finishes;
};

// kNotFound unless it is empty or the one version.
Status check_kserve_version(std::string_view version);

void describe_tensors(inference::ModelConfig& config);
void describe_tensors(inference::ModelMetadataResponse& metadata);

// Quick, whatever the size of the request.
Result<KserveReplyForm> read_reply_form(const inference::ModelInferRequest& message);
// Unless `may_stream`, the answer comes whole even if the request asks for a stream.
Result<GenerationRequest> read_message(const inference::ModelInferRequest& message,
                                       bool may_stream);

// Adds what the choices gained. `progress` has at least one.
void write_outputs(KserveReplyForm& form, const AnswerProgress& progress,
                   inference::ModelInferResponse& response);

}  // namespace lockstep

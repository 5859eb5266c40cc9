#pragma once

#include <cstddef>
#include <vector>

#include "base/error.h"
#include "proto/cluster_codec.h"

// What both ends of the cluster's gRPC stream share.

namespace lockstep {

// The call's metadata key for the shared token. gRPC lets a "-bin" value hold any bytes.
inline constexpr char kClusterTokenKey[] = "lockstep-token-bin";
// Those for the worker's build and --cluster-name. A coordinator that has others ends the call with
// FAILED_PRECONDITION, whatever the token. This must stay the same across builds.
inline constexpr char kClusterBuildKey[] = "lockstep-build-bin";
inline constexpr char kClusterNameKey[] = "lockstep-name-bin";

// A batch is cut once it passes kBatchBytes, so only a single message comes near the limit.
inline constexpr size_t kBatchBytes = size_t{1} << 20;
inline constexpr int kMaxClusterMessageBytes = 1 << 30;

// Writes `values` in order, in few batches. False means that the stream is broken.
template <class Batch, class Stream, class Value>
bool write_batches(Stream& stream, const std::vector<Value>& values) {
  for (size_t next = 0; next < values.size();) {
    Batch batch;
    for (size_t bytes = 0; next < values.size() && bytes < kBatchBytes; ++next) {
      auto& message = *batch.add_messages();
      encode(values[next], message);
      bytes += message.ByteSizeLong();
    }
    if (!stream.Write(batch)) return false;
  }
  return true;
}

template <class Value, class Batch>
Result<std::vector<Value>> decode_batch(const Batch& batch) {
  std::vector<Value> values;
  values.reserve(batch.messages_size());
  for (const auto& message : batch.messages()) {
    LS_ASSIGN(Value value, decode(message));
    values.push_back(std::move(value));
  }
  return values;
}

}  // namespace lockstep

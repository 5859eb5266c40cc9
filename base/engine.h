#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/dtype.h"
#include "base/experts.h"
#include "base/request.h"
#include "base/transport.h"

// The values that pass between a coordinator and the engine inside a worker.

namespace lockstep {

// What a worker tells the coordinator about its device.
struct DeviceInfo {
  std::string name;    // "NVIDIA H100 80GB HBM3"
  std::string family;  // "sm_90", "cpu-avx2": devices of one family give the same bits
  int64_t memory_bytes = 0;
  std::string id;  // tells the devices of a host apart: a GPU's UUID, or "cpu"

  bool operator==(const DeviceInfo&) const = default;
};

enum class LoadFormat { kAuto, kDummy };
enum class Numerics { kExact, kFast };
enum class Admission { kStable, kExperimental };
enum class VendorUse { kOff, kTuned, kForced };  // of cuBLASLt

// Where drafts come from. A draft is a guess at a coming token, which a step checks beside the
// known one. It is kept only if it is the token that is drawn there, so no answer changes.
enum class Speculation {
  kOff,
  kNgram,  // what followed the sequence's latest tokens when it held them before
  kMtp,    // the model's own multi-token-prediction layer
};

// The most drafts of one sequence in one step.
inline constexpr int kMaxDrafts = 15;

struct EngineOptions {
  LoadFormat load_format = LoadFormat::kAuto;
  Numerics numerics = Numerics::kExact;
  Admission admission = Admission::kStable;
  VendorUse vendor = VendorUse::kTuned;
  std::optional<DType> quantization;    // kQ8_0 or kFP8, for matrices that are stored unquantised
  std::optional<DType> kv_cache_dtype;  // kE4M3; unset: the backend's activation type
  std::optional<int> max_model_len;     // unset: the model's own, lowered if it does not fit
  int max_num_seqs = 256;
  std::optional<int> max_num_batched_tokens;  // unset: chosen for the device
  double gpu_memory_utilization = 0.9;
  std::optional<int64_t> kv_cache_memory_bytes;
  bool enable_prefix_caching = true;
  Transport transport = Transport::kAuto;
  // Workers that use this very device, this one included. They divide its memory equally.
  int device_sharers = 1;
  Speculation speculation = Speculation::kOff;
  std::optional<int> max_drafts;  // from 1 to kMaxDrafts; unset: chosen for the kind of speculation
  bool softplus_decay = false;    // as in RecurrentSpec

  bool operator==(const EngineOptions&) const = default;
};

// How often an idle replica shows that its ranks still work.
inline constexpr std::chrono::milliseconds kIdlePulse{500};

// One of some ranks that work together.
struct Shard {
  int rank = 0;
  int ranks = 1;

  bool operator==(const Shard&) const = default;
};

// How a replica divides a model. The larger size is a multiple of the smaller.
struct Parallelism {
  // Each run of this many ranks is an attention group. It holds all that is not a routed expert,
  // and has its own sequences and KV cache.
  int tensor = 1;
  // The routed experts are cut into this many sets. The expert_sharers() neighbouring ranks that
  // hold a set each have some outputs of all its matrices.
  int expert = 1;

  int ranks() const { return std::max(tensor, expert); }
  int attention_groups() const { return ranks() / tensor; }
  int expert_sharers() const { return ranks() / expert; }

  bool operator==(const Parallelism&) const = default;
};

// Which part of a model a worker holds.
struct ModelPart {
  Parallelism parallelism;
  int rank = 0;
  std::vector<int> shares;  // as in split_replica()

  Shard shard() const { return {rank, parallelism.ranks()}; }

  bool operator==(const ModelPart&) const = default;
};

// What an engine settled on once its weights were loaded.
struct EngineInfo {
  int max_model_len = 0;  // prompt and output together
  int64_t weight_bytes = 0;
  int64_t cache_bytes = 0;
  Transport transport = Transport::kAuto;  // the one in use; kAuto in a replica of one

  bool operator==(const EngineInfo&) const = default;
};

struct EngineStats {
  // Gauges. Pages are summed over cache groups; a page kept only for prefix reuse is not in use.
  int running = 0;
  int waiting = 0;
  int64_t pages_in_use = 0;
  int64_t pages = 0;
  // Totals since the engine started.
  int64_t steps = 0;
  int64_t preemptions = 0;
  int64_t prefix_queried_tokens = 0;
  int64_t prefix_hit_tokens = 0;
  int64_t draft_runs = 0;  // times that a sequence took drafts into a step
  int64_t drafted_tokens = 0;
  int64_t accepted_drafts = 0;

  bool operator==(const EngineStats&) const = default;
};

// Totals since a rank started, for the experts that it holds in one layer. Of the ranks that share
// an expert, only the first reports it.
struct LayerLoads {
  int layer = 0;
  int first_expert = 0;
  std::vector<ExpertLoad> experts;

  bool operator==(const LayerLoads&) const = default;
};

// Sent after each step, and whenever the gauges change without one.
struct EngineReport {
  std::vector<RequestUpdate> updates;
  EngineStats stats;

  bool operator==(const EngineReport&) const = default;
};

}  // namespace lockstep

#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <variant>

#include "base/engine.h"
#include "base/error.h"
#include "base/request.h"

// What a coordinator and a worker say to each other, over one ordered stream.

namespace lockstep {

// Names one forming of a replica. A message of any other epoch is stale, and is dropped.
using Epoch = uint64_t;
inline constexpr Epoch kNoEpoch = 0;

// A worker with nothing else to say sends a Heartbeat this often.
inline constexpr std::chrono::milliseconds kHeartbeatInterval{500};

// All that decides what a worker's engine holds.
struct LoadOrder {
  std::string model;  // a folder on the worker's host, or a hub id
  EngineOptions options;
  Shard shard;

  bool operator==(const LoadOrder&) const = default;
};

// The first message of a stream.
struct Hello {
  std::string build;
  std::string host;
  int pid = 0;
  DeviceInfo device;
  std::optional<LoadOrder> holds;  // kept from an earlier stream

  bool operator==(const Hello&) const = default;
};

struct Heartbeat {
  bool operator==(const Heartbeat&) const = default;
};

// Answers an Assign.
struct Loaded {
  Epoch epoch = kNoEpoch;
  EngineInfo info;
  EngineStats stats;  // its totals so far belong to earlier epochs

  bool operator==(const Loaded&) const = default;
};

struct Report {
  Epoch epoch = kNoEpoch;
  EngineReport report;

  bool operator==(const Report&) const = default;
};

// The load or the device failed, and the worker is of no further use.
struct Failed {
  Error error;

  bool operator==(const Failed&) const = default;
};

// The worker wants to be dismissed once its requests have ended.
struct Leaving {
  bool operator==(const Leaving&) const = default;
};

using WorkerMessage = std::variant<Hello, Heartbeat, Loaded, Report, Failed, Leaving>;

// Answers a Hello. The worker is a spare until it is assigned.
struct Welcome {
  bool operator==(const Welcome&) const = default;
};

// Makes the worker rank `order.shard.rank` of a replica, and voids its requests of earlier epochs.
struct Assign {
  int replica = 0;
  Epoch epoch = kNoEpoch;
  LoadOrder order;

  bool operator==(const Assign&) const = default;
};

struct Submit {
  Epoch epoch = kNoEpoch;
  Request request;

  bool operator==(const Submit&) const = default;
};

struct Cancel {
  Epoch epoch = kNoEpoch;
  RequestId id = 0;

  bool operator==(const Cancel&) const = default;
};

// Tells the worker to exit.
struct Dismiss {
  std::optional<Error> error;

  bool operator==(const Dismiss&) const = default;
};

using CoordinatorMessage = std::variant<Welcome, Assign, Submit, Cancel, Dismiss>;

}  // namespace lockstep

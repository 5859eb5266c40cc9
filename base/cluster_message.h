#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "base/engine.h"
#include "base/error.h"
#include "base/request.h"

// What a coordinator and a worker say to each other, over one ordered stream.
//
//   worker          coordinator
//   Hello       ->  Welcome      the worker is a spare
//   Loaded      <-  Assign       it loads its shard, or keeps it, and opens its links
//   Ready       <-  Start        sent once every rank has loaded; the ranks connect
//   Report      <-  Submit       rank 0 only, once every rank is ready
//   Released    <-  Release      the replica has ended, and the worker is a spare again

namespace lockstep {

// Time since any fixed moment. A state machine has no clock: its caller says what time it is.
using Instant = std::chrono::milliseconds;

// Names one forming of a replica. A message of any other epoch is stale, and is dropped.
using Epoch = uint64_t;
inline constexpr Epoch kNoEpoch = 0;

inline constexpr std::chrono::milliseconds kHeartbeatInterval{250};

// All that decides what a worker's engine holds.
struct LoadOrder {
  std::string model;  // a folder on the worker's host, or a hub id
  EngineOptions options;
  ModelPart part;

  bool operator==(const LoadOrder&) const = default;
};

// The first message of a stream.
struct Hello {
  std::string build;
  std::string host;
  int pid = 0;
  DeviceInfo device;
  std::optional<LoadOrder> holds;  // kept from an earlier stream
  int device_sharers = 1;          // workers that will use this device, joined or not
  bool rejoining = false;          // it was welcomed on an earlier stream
  int host_workers = 1;            // those that its host starts together, this one included

  bool operator==(const Hello&) const = default;
};

// Sent every kHeartbeatInterval, and answered with an Echo.
struct Heartbeat {
  Epoch epoch = kNoEpoch;  // set while the worker's rank serves
  int64_t progress = 0;    // the steps that it has begun

  bool operator==(const Heartbeat&) const = default;
};

struct Loaded {
  Epoch epoch = kNoEpoch;
  std::string fingerprint;  // of the whole checkpoint
  std::string address;      // with which the other ranks reach this one

  bool operator==(const Loaded&) const = default;
};

struct Ready {
  Epoch epoch = kNoEpoch;
  EngineInfo info;
  EngineStats stats;  // of rank 0

  bool operator==(const Ready&) const = default;
};

struct Report {
  Epoch epoch = kNoEpoch;
  EngineReport report;

  bool operator==(const Report&) const = default;
};

// Sent by any rank whose totals have changed, at most once in each kIdlePulse.
struct ExpertReport {
  Epoch epoch = kNoEpoch;
  std::vector<LayerLoads> layers;

  bool operator==(const ExpertReport&) const = default;
};

// A link or another rank failed. The worker itself is sound, and waits to be released.
struct Broken {
  Epoch epoch = kNoEpoch;
  Error error;

  bool operator==(const Broken&) const = default;
};

// Nothing of that epoch runs on the worker any longer.
struct Released {
  Epoch epoch = kNoEpoch;

  bool operator==(const Released&) const = default;
};

// The load or the device failed, and the worker is of no further use.
struct Failed {
  Error error;

  bool operator==(const Failed&) const = default;
};

// The worker wants to be dismissed once its replica's requests have ended.
struct Leaving {
  // While no other replica serves, this one takes new requests for so long, idle or not.
  std::chrono::milliseconds delay{};

  bool operator==(const Leaving&) const = default;
};

using WorkerMessage = std::variant<Hello, Heartbeat, Loaded, Ready, Report, ExpertReport, Broken,
                                   Released, Failed, Leaving>;

struct Welcome {
  // Each end gives the other up after this much silence.
  std::chrono::milliseconds heartbeat_timeout = std::chrono::seconds(10);
  // For a rank to abort. With no coordinator to notice that it has not, the worker exits by itself.
  std::chrono::milliseconds step_timeout = std::chrono::seconds(300);

  bool operator==(const Welcome&) const = default;
};

struct Echo {
  bool serving = false;  // whether any replica does

  bool operator==(const Echo&) const = default;
};

// Makes a spare rank `order.part.rank` of a replica.
struct Assign {
  int replica = 0;
  Epoch epoch = kNoEpoch;
  LoadOrder order;

  bool operator==(const Assign&) const = default;
};

struct Start {
  Epoch epoch = kNoEpoch;
  std::vector<std::string> addresses;  // in rank order

  bool operator==(const Start&) const = default;
};

// Sent to a leader before the first request of its stream that has a grammar.
struct UseVocabulary {
  std::shared_ptr<const TokenBytes> tokens;  // not null

  bool operator==(const UseVocabulary& other) const { return *tokens == *other.tokens; }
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

// The worker is to abort its rank and drop its requests, and keep its weights.
struct Release {
  Epoch epoch = kNoEpoch;

  bool operator==(const Release&) const = default;
};

// Tells the worker to exit.
struct Dismiss {
  std::optional<Error> error;

  bool operator==(const Dismiss&) const = default;
};

using CoordinatorMessage =
    std::variant<Welcome, Echo, Assign, Start, UseVocabulary, Submit, Cancel, Release, Dismiss>;

}  // namespace lockstep

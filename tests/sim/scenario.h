#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "checkpoint/model_spec.h"
#include "coordinator/core/cluster_options.h"
#include "tests/sim/timeline.h"
#include "worker/schedule/scheduler.h"

namespace lockstep::sim {

enum class Fault {
  kCrash,
  kStop,
  kHang,
  kDeviceFailure,
  kLinkFailure,
  kDelay,
  kPartition,
  kStreamReset,
  kDrain,
  kFailedLoad,
  kSlowLoad,
  kOtherBuild,
  kCoordinatorCrash,
  kCoordinatorStop,
  kCoordinatorDrain,
  kCancel,
  kPoison,
  kCount,
};

const char* name_of(Fault fault);

// Planted between the production parts, to show that the checks can fail.
enum class Bug {
  kNone,
  kReplayForgetsAToken,
  kReplayIsLost,
  kCancelIsLost,
  kTokenIsLost,
  kLastUpdateIsRepeated,
  kFamilyIsHidden,
  kHangIsHidden,
  kStepNeverRetires,
  kExpertLoadsAreDoubled,
};

// The two families compute different bits.
inline constexpr const char* kFamilies[] = {"cpu-a", "cpu-b"};
inline constexpr int kVocabulary = 50;
inline constexpr int kLongestContext = 112;
inline constexpr int kExperts = 7;
inline constexpr int kRoutedLayer = 1;
inline constexpr char kExpertTokens[] = "token taken by an expert";  // in the tally

struct Hardware {
  std::string host;
  int family = 0;
  int context = kLongestContext;
};

struct Scenario {
  ClusterOptions cluster;
  std::vector<Hardware> workers;
  std::vector<int> windows{0};  // one for each cache group
  int spare_pages = 8;          // beyond one context's
  int steps_in_flight = 2;
  std::vector<Fault> faults;
  Time storm{};  // faults and requests come for this long
  Time between_faults{};
  Time between_requests{};
  bool routed = false;          // the model has experts
  bool hosts_announce = false;  // how many workers they have
  Time drain_delay{};           // of the workers
  Bug bug = Bug::kNone;

  bool exact() const { return cluster.engine.numerics == Numerics::kExact; }
  int replicas() const;  // that serve when all is well
  SchedulerOptions scheduler(int context) const;
  ModelSpec model() const;
};

// A small cluster, and some of the faults: one that comes all the time would hide the others.
Scenario random_scenario(uint64_t seed);

Scenario large_scenario(int workers, int ranks, int replicas);

// How often each thing happened.
using Tally = std::map<std::string, int64_t, std::less<>>;

// What the parts of one simulation share.
struct Stage {
  const Scenario scenario;
  Timeline timeline;
  bool tracing = false;
  Tally tally;

  void count(std::string_view what, int64_t times = 1);
  void trace(std::string_view text) const;
};

}  // namespace lockstep::sim

// One routed layer on the ranks of a replica, as threads of this process.

#include "worker/model/mixture.h"

#include <fmt/ranges.h>

#include <cstring>
#include <numeric>

#include "checkpoint/mixture_scratch.h"
#include "kernels/random.h"
#include "tests/kernels/devices/devices.h"
#include "tests/kernels/matrix/on_device.h"
#include "tests/worker/comm/threaded_ranks.h"
#include "worker/comm/sub_mesh.h"
#include "worker/comm/ucx/ucx_communicator.h"
#include "worker/engine/open_device.h"
#include "worker/model/dispatch_rounds.h"
#include "worker/model/part_slice.h"

namespace lockstep {
namespace {

constexpr int kHidden = 128;
constexpr int kExperts = 12;
constexpr int kChosen = 3;

struct Case {
  Parallelism layout;
  std::vector<int> tokens;  // of each group
  std::vector<int> shares;
  int max_tokens = 64;
  bool recorded = false;
  bool first_experts = false;  // every token chooses them
  bool gate_apart = false;     // it has another type than up

  int total() const { return std::reduce(tokens.begin(), tokens.end()); }
  std::string name() const {
    return fmt::format("T = {}, E = {}, tokens {}, recorded {}, first experts {}", layout.tensor,
                       layout.expert, tokens, recorded, first_experts);
  }
};

ModelSpec spec_of(const Case& c) {
  ModelSpec spec{.vocab_size = 64,
                 .hidden_size = kHidden,
                 .heads = 4,
                 .kv_heads = 4,
                 .head_dim = 32,
                 .layers = {{.routed = true}},
                 .experts = ExpertsSpec{.routing = {.experts = kExperts, .chosen = kChosen},
                                        .intermediate_size = 128,
                                        .correction_bias = true}};
  if (c.gate_apart) {
    spec.matrix_types[manifest_of(spec).layers[0].mixture.value().gate.name] = DType::kQ8_0;
  }
  return spec;
}

// Runs the layer for one rank, and returns its group's rows. Every seventh token is padding.
Matrix run_rank(const Case& c, int rank, Backend& backend, Communicators communicators) {
  const ModelSpec spec = spec_of(c);
  const Slice slice = slice_of(spec, must(split_replica(spec, c.layout, c.shares)), c.layout, rank,
                               Numerics::kExact);
  Arena arena(backend);
  DecoderWeights weights = must(load_weights(spec, slice, *dummy_weights(backend), backend, arena));
  std::vector<float> bias(kExperts);
  std::fill_n(bias.begin(), kChosen, c.first_experts ? 100 : 0);
  const DeviceArray<float> device_bias(backend, bias);
  MixtureWeights& routed = weights.blocks[0].mixture.value();
  routed.correction_bias = device_bias.data();

  const DType type = backend.traits().activations;
  Arena scratch(backend);
  const auto make = c.layout.expert > 1 ? dispatching_mixture : local_mixture;
  const auto mixture =
      must(make({spec, slice, weights, backend, communicators, c.max_tokens}, scratch));
  const int64_t foreseen =
      mixture_scratch(spec, c.layout, slice.own_experts(), type, c.max_tokens).bytes();
  EXPECT_LE(scratch.bytes(), foreseen);
  // The bound on the counts for each expert and rank does not shrink with the batch.
  EXPECT_GT(scratch.bytes() + 1024, foreseen * 9 / 10);

  Step step{.tokens = c.tokens[slice.group()], .replica_tokens = c.tokens, .recorded = c.recorded};
  if (step.tokens == 0) {
    mixture->assist({routed}, step);
    must(backend.finish());
    return {0, kHidden};
  }
  const int first = std::reduce(c.tokens.begin(), c.tokens.begin() + slice.group());
  const auto rows = [&](uint64_t seed) {
    return random_matrix(c.total(), kHidden, type, seed).slice_rows({first, first + step.tokens});
  };
  std::vector<int32_t> slots;
  for (int token = first; token < first + step.tokens; ++token) {
    slots.push_back(token % 7 == 6 ? -1 : token);
  }
  const DeviceArray<int32_t> device_slots(backend, slots);
  step.groups.push_back({.slots = device_slots.data()});
  const Range own = slice.layout.hidden[slice.rank];
  const Matrix left(step.tokens, static_cast<int>(own.begin));
  const Matrix right(step.tokens, static_cast<int>(kHidden - own.end));
  const DeviceMatrix shared(
      backend, side_by_side(side_by_side(left, rows(1).slice_columns(own)), right), type);
  const DeviceMatrix x(backend, rows(2), type);
  const DeviceMatrix residual(backend, rows(3), type);
  const AddNorm norm{x.tensor(), residual.tensor(), weights.final_norm, 1e-6f, x.tensor()};
  mixture->route({routed}, step, norm);
  mixture->apply({routed}, step, shared.tensor(), norm.out, norm);
  return x.read();
}

// Counts the bytes that its exchanges send to each rank.
class MeteredMesh final : public Mesh {
 public:
  explicit MeteredMesh(Mesh& mesh) : sent(mesh.shard().ranks), mesh_(mesh) {}

  std::string address() const override { return mesh_.address(); }
  Status connect(int, std::span<const std::string>) override { return {}; }
  Shard shard() const override { return mesh_.shard(); }
  Status exchange(std::span<const Send> sends, std::span<const Receive> receives) override {
    for (const Send& send : sends) sent[send.peer] += send.bytes;
    return mesh_.exchange(sends, receives);
  }
  Status send(int peer, std::string_view message) override { return mesh_.send(peer, message); }
  Result<std::string> receive(int peer) override { return mesh_.receive(peer); }
  void abort() override { mesh_.abort(); }

  std::vector<int64_t> sent;

 private:
  Mesh& mesh_;
};

// Links that have failed: what arrives is small numbers and huge ones.
class GarbledLinks final : public Communicator {
 public:
  GarbledLinks(Backend& backend, bool admits_it) : backend_(backend), admits_it_(admits_it) {}

  Shard shard() const override { return {}; }
  void all_gather(Tensor, std::span<const Range>) override {}
  void all_reduce(Tensor) override {}
  void exchange(std::span<const Send>, std::span<const Receive> receives) override {
    constexpr int32_t kWords[] = {0, 1, 2, 5, 7, 11, 300, -1, INT32_MAX, INT32_MIN};
    for (const Receive& receive : receives) {
      std::vector<int32_t> words(ceil_div(receive.bytes, 4));
      for (int32_t& word : words) word = kWords[random_bits(1, drawn_++) % std::size(kWords)];
      backend_.copy(receive.data, words.data(), receive.bytes);
      must(backend_.finish());
    }
  }
  bool capturable() const override { return false; }
  void abort() override { admits_it_ = true; }
  Status health() override { return admits_it_ ? unavailable("garbled") : Status(); }

 private:
  Backend& backend_;
  bool admits_it_;
  int64_t drawn_ = 0;
};

class RoutedRanks : public OnEachDevice {
 protected:
  struct Outcome {
    Matrix rows{0, kHidden};
    std::vector<int64_t> sent;  // to each rank, on the replica's links
  };

  // The ranks and their backends are kept from case to case.
  std::vector<Outcome> run(const Case& c) {
    const int ranks = c.layout.ranks();
    while (std::ssize(backends_) < ranks) backends_.push_back(must(open_device(GetParam(), 1)));
    if (!meshes_.contains(ranks)) meshes_.emplace(ranks, ThreadedRanks::connected(ranks));
    std::vector<Outcome> outcomes(ranks);
    meshes_.at(ranks).each([&](int rank, Mesh& mesh) {
      Backend& device = *backends_[rank];
      MeteredMesh whole(mesh);
      SubMesh group(mesh, c.layout.tensor);
      SubMesh sharers(mesh, c.layout.expert_sharers());
      const auto replica = must(open_ucx(whole, device, 0));
      const auto attention = must(open_ucx(group, device, 0));
      const auto sharing = must(open_ucx(sharers, device, 0));
      outcomes[rank].rows = run_rank(c, rank, device, {*replica, *attention, *sharing});
      outcomes[rank].sent = whole.sent;
      must(replica->health());
    });
    return outcomes;
  }

  void expect_the_bits_of_one_rank(const Case& c) {
    SCOPED_TRACE(c.name());
    const Matrix expected = run({.tokens = {c.total()},
                                 .max_tokens = c.total(),
                                 .first_experts = c.first_experts,
                                 .gate_apart = c.gate_apart})[0]
                                .rows;
    ASSERT_TRUE(std::ranges::all_of(expected.values, [](float v) { return std::isfinite(v); }));
    for (int rank = 0; const Outcome& outcome : run(c)) {
      const int group = rank++ / c.layout.tensor;
      const int first = std::reduce(c.tokens.begin(), c.tokens.begin() + group);
      EXPECT_TRUE(same_bits(outcome.rows, expected.slice_rows({first, first + c.tokens[group]})));
    }
  }

 private:
  std::vector<std::unique_ptr<Backend>> backends_;
  std::map<int, ThreadedRanks> meshes_;
};
LS_ON_EACH_DEVICE(RoutedRanks);

TEST_P(RoutedRanks, GiveTheBitsOfOneRankInAnyLayoutAndUnderAnySkew) {
  const Case cases[] = {{{2, 1}, {33}, {1, 3}},
                        {{2, 2}, {1}},
                        {.layout = {2, 2}, .tokens = {63}, .max_tokens = 63},
                        {{1, 3}, {0, 64, 0}, {5, 1, 2}},
                        {{1, 3}, {64, 64, 61}},
                        {{1, 4}, {2, 0, 9, 1}, {20, 1, 1, 1}},
                        {.layout = {1, 4}, .tokens = {1, 1, 0, 1}, .max_tokens = 1},
                        {{2, 4}, {64, 1}},
                        {{4, 2}, {3}, {1, 2, 4, 1}},
                        {.layout = {4, 2}, .tokens = {99}, .max_tokens = 99, .gate_apart = true}};
  for (Case c : cases) {
    for (const int variant : {0, 1, 2, 3}) {
      c.recorded = variant % 2 == 1;
      c.first_experts = variant / 2 == 1;
      expect_the_bits_of_one_rank(c);
    }
  }
}

// All choices fall on rank 0, which must get each token once and return each output.
TEST_P(RoutedRanks, SendOnlyTheRecordsAndOutputsThatAreNeeded) {
  const Records records{
      .chosen = kChosen, .dtype = backend().traits().activations, .columns = kHidden};
  const int64_t output_bytes = bytes_of(records.dtype, kHidden);
  constexpr int kBookkeeping = 32;  // sizes, and the header of an empty message
  for (const int tokens : {7, 21}) {
    const auto outcomes = run({.layout = {1, 3}, .tokens = {7, tokens, 0}, .first_experts = true});
    const int real = tokens - tokens / 7;
    const int64_t needed[3][3] = {{0, output_bytes * real * kChosen, 0}, {records.pitch() * real}};
    for (int from = 0; from < 3; ++from) {
      for (const int to : {(from + 1) % 3, (from + 2) % 3}) {
        EXPECT_GE(outcomes[from].sent[to], needed[from][to]) << from << " to " << to;
        EXPECT_LE(outcomes[from].sent[to], needed[from][to] + kBookkeeping) << from << " to " << to;
      }
    }
  }
}

TEST_P(RoutedRanks, OutliveWhateverFailedLinksDeliver) {
  for (Case c : {Case{{2, 4}, {64, 50}}, Case{{4, 2}, {64}}, Case{{1, 3}, {0, 5, 60}}}) {
    for (const int variant : {0, 1, 2, 3}) {
      c.recorded = variant % 2 == 1;
      GarbledLinks links(backend(), variant / 2 == 1);
      EXPECT_NO_THROW(run_rank(c, 0, backend(), {links, links, links})) << c.name();
    }
  }
}

TEST(DispatchRounds, ABusyGroupAmongIdleOnesTakesOneRound) {
  const auto rounds = [](const std::vector<int>& tokens, bool recorded) {
    const DispatchRounds plan({1, 8}, tokens, recorded, 8192);
    return std::pair(plan.count(), plan.counted());
  };
  EXPECT_EQ(rounds({0, 0, 8192, 0, 0, 0, 0, 0}, false), std::pair(1, true));
  EXPECT_EQ(rounds({9, 9, 8192, 9, 9, 9, 9, 9}, false), std::pair(2, true));
  EXPECT_EQ(rounds(std::vector(8, 8192), false), std::pair(8, true));
  EXPECT_EQ(rounds(std::vector(8, 256), true), std::pair(1, false));
  EXPECT_EQ(rounds(std::vector(8, DispatchRounds::kFewTokens), false), std::pair(1, false));
  EXPECT_EQ(rounds(std::vector(8, 0), false).first, 0);
}

}  // namespace
}  // namespace lockstep

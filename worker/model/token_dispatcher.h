#pragma once

#include <memory>
#include <vector>

#include "worker/model/held_experts.h"

namespace lockstep {

// One round of one routed layer, as one rank sees it.
struct DispatchRound {
  std::vector<int> tokens;  // of each rank of the replica
  bool counted = false;     // as in DispatchRounds

  // This rank's own tokens, of which there may be none.
  ExpertChoices choices;
  ConstTensor shared;  // optional
  Tensor x;            // replaced by the layer's output
};

// Sends a rank's tokens to the holders of their experts, serves the tokens that it is sent, and
// sums the replies. kernels/dispatch_ops.h has the terms.
class TokenDispatcher {
 public:
  explicit TokenDispatcher(const MixtureSetup& setup);

  Status reserve(const DecoderWeights& weights, Arena& arena);

  int batch_tokens() const { return experts_.scratch().batch_tokens; }

  // Every rank calls it. After a failed exchange it may return early, and leave `x` undefined.
  void run(const RoutedLayer& layer, const DispatchRound& round);

 private:
  // Of a round's messages and their replies: exact if it is counted, and otherwise upper bounds.
  struct Sizes {
    std::vector<Traffic> sent;      // to each set
    std::vector<Traffic> received;  // from each rank
    bool exact = false;
  };

  // Where a round's messages and replies lie, one run for each set or rank.
  struct Places {
    Runs outbox, inbox;
    Runs replies_out, replies_in;
  };

  Sizes bounds(const DispatchRound& round) const;
  // Waits for the device. False if the exchanges have failed.
  bool learn_sizes(const DispatchRound& round, Sizes& sizes);
  static Places place(const DispatchRound& round, const Sizes& sizes);

  void send_records(const DispatchRound& round, const Sizes& sizes, const Places& places);
  Tensor serve(const RoutedLayer& layer, const Places& places);
  ConstTensor return_outputs(Tensor replies, const Sizes& sizes, const Places& places);
  void exchange(std::span<const PartialSend> sends, std::span<const Receive> receives, bool exact);

  Dispatch dispatch(const DispatchRound& round) const {
    return {round.choices, sets_, choice_places_, sizes_};
  }
  Records records(std::byte* data, const Runs& messages) const {
    return {data, messages.total(), chosen_, type_, hidden_};
  }
  Tensor dense(std::byte* data, const Runs& rows, int columns) const {
    return {data, type_, rows.total(), columns, columns};
  }
  int ranks() const { return columns_.count(); }
  int set_of(int rank) const { return rank / sharers_; }

  Backend& backend_;
  Communicator& replica_;
  int rank_, sharers_;
  int chosen_, hidden_;
  DType type_;
  Runs sets_;     // of experts
  Runs columns_;  // as in JoinSlices
  HeldExperts experts_;

  std::byte* inbox_ = nullptr;
  Traffic* choice_places_ = nullptr;
  int32_t* rows_ = nullptr;
  Traffic* sizes_ = nullptr;          // [sets + ranks]: Sizes::sent, then Sizes::received
  int64_t* message_bytes_ = nullptr;  // [sets]
  int64_t* reply_bytes_ = nullptr;    // [ranks]

  Arena host_;
  Traffic* host_sizes_ = nullptr;
  std::unique_ptr<Fence> sizes_arrived_;
};

}  // namespace lockstep

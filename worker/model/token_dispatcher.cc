#include "worker/model/token_dispatcher.h"

#include <algorithm>

// The experts' two large buffers take turns, so dispatch adds only the inbox to them:
//
//                   input_memory()       output_memory()
//   send_records                         the outbox
//   serve           ExpertsUp's scratch  ExpertsDown's rows
//                   the replies to send
//   return_outputs                       the replies received
//                   those, joined

namespace lockstep {
namespace {

// Takes `size` as the new `bound`, if it is within it.
bool tighten(Traffic& bound, Traffic size) {
  if (size.records < 0 || size.records > bound.records) return false;
  if (size.outputs < 0 || size.outputs > bound.outputs) return false;
  bound = size;
  return true;
}

}  // namespace

TokenDispatcher::TokenDispatcher(const MixtureSetup& setup)
    : backend_(setup.backend),
      replica_(setup.communicators.replica),
      rank_(setup.slice.replica_rank),
      sharers_(setup.slice.parallelism.expert_sharers()),
      chosen_(setup.spec.experts.value().routing.chosen),
      hidden_(setup.spec.hidden_size),
      type_(backend_.traits().activations),
      experts_(setup),
      host_(backend_, Arena::Place::kHost),
      sizes_arrived_(backend_.fence()) {
  for (const ExpertShard& shard : setup.slice.experts) {
    if (ranks() % sharers_ == 0) sets_.add(shard.experts.size());
    columns_.add(shard.hidden.size());
  }
}

Status TokenDispatcher::reserve(const DecoderWeights& weights, Arena& arena) {
  const int64_t choices = int64_t{batch_tokens()} * chosen_;
  LS_TRY(experts_.reserve(weights, arena));
  LS_ASSIGN(inbox_, arena.array<std::byte>(experts_.scratch().inbox));
  LS_ASSIGN(choice_places_, arena.array<Traffic>(choices));
  LS_ASSIGN(rows_, arena.array<int32_t>(choices));
  LS_ASSIGN(sizes_, arena.array<Traffic>(sets_.count() + ranks()));
  LS_ASSIGN(message_bytes_, arena.array<int64_t>(sets_.count()));
  LS_ASSIGN(reply_bytes_, arena.array<int64_t>(ranks()));
  LS_ASSIGN(host_sizes_, host_.array<Traffic>(sets_.count() + ranks()));
  return {};
}

void TokenDispatcher::run(const RoutedLayer& layer, const DispatchRound& round) {
  backend_.run(CountRecords{dispatch(round)});
  Sizes sizes = bounds(round);
  if (round.counted && !learn_sizes(round, sizes)) return;
  const Places places = place(round, sizes);
  send_records(round, sizes, places);
  const ConstTensor outputs = return_outputs(serve(layer, places), sizes, places);
  backend_.run(CombineExperts{.choices = round.choices,
                              .outputs = outputs,
                              .rows = rows_,
                              .shared = round.shared,
                              .out = round.x});
}

TokenDispatcher::Sizes TokenDispatcher::bounds(const DispatchRound& round) const {
  const auto most = [&](int owner, int set) {
    return Traffic{round.tokens[owner], round.tokens[owner] * std::min(chosen_, sets_.size(set))};
  };
  Sizes sizes;
  for (int set = 0; set < sets_.count(); ++set) sizes.sent.push_back(most(rank_, set));
  for (int rank = 0; rank < ranks(); ++rank) sizes.received.push_back(most(rank, set_of(rank_)));
  return sizes;
}

bool TokenDispatcher::learn_sizes(const DispatchRound& round, Sizes& sizes) {
  const int sets = sets_.count();
  const auto at = [&](int index) { return reinterpret_cast<std::byte*>(sizes_ + index); };
  std::vector<Send> sends;
  std::vector<Receive> receives;
  for (int rank = 0; rank < ranks(); ++rank) {
    if (round.tokens[rank_] > 0) sends.push_back({rank, at(set_of(rank)), sizeof(Traffic)});
    if (round.tokens[rank] > 0) receives.push_back({rank, at(sets + rank), sizeof(Traffic)});
  }
  replica_.exchange(sends, receives);
  backend_.copy(host_sizes_, sizes_, (sets + ranks()) * int64_t{sizeof(Traffic)});
  sizes_arrived_->place();
  if (!sizes_arrived_->wait() || !replica_.health()) return false;

  sizes.exact = true;
  for (int set = 0; set < sets && round.tokens[rank_] > 0; ++set) {
    sizes.exact &= tighten(sizes.sent[set], host_sizes_[set]);
  }
  for (int rank = 0; rank < ranks(); ++rank) {
    if (round.tokens[rank] == 0) continue;
    sizes.exact &= tighten(sizes.received[rank], host_sizes_[sets + rank]);
  }
  // Only a link that has failed, and not yet said so, delivers sizes that cannot be.
  if (!sizes.exact) replica_.abort();
  return sizes.exact;
}

// The inbox has room for every token even when the sizes are known. The batch then looks as it does
// on one rank, and the backend's guess at each expert's rows holds.
TokenDispatcher::Places TokenDispatcher::place(const DispatchRound& round, const Sizes& sizes) {
  Places places;
  for (const Traffic sent : sizes.sent) {
    places.outbox.add(std::max(sent.records, 1));
    places.replies_in.add(sent.outputs);
  }
  for (const int tokens : round.tokens) places.inbox.add(tokens);
  for (const Traffic received : sizes.received) places.replies_out.add(received.outputs);
  return places;
}

void TokenDispatcher::send_records(const DispatchRound& round, const Sizes& sizes,
                                   const Places& places) {
  const Records outbox = records(experts_.output_memory(), places.outbox);
  const Records inbox = records(inbox_, places.inbox);
  LS_CHECK(outbox.count * outbox.pitch() <= experts_.scratch().outputs);
  LS_CHECK(inbox.count * inbox.pitch() <= experts_.scratch().inbox);
  backend_.run(PackRecords{.dispatch = dispatch(round),
                           .x = round.x,
                           .messages = places.outbox,
                           .replies = places.replies_in,
                           .out = outbox,
                           .rows = rows_,
                           .filled = message_bytes_});
  std::vector<PartialSend> sends;
  std::vector<Receive> receives;
  for (int rank = 0; rank < ranks(); ++rank) {
    if (const int set = set_of(rank); round.tokens[rank_] > 0) {
      const Send room{rank, outbox.at(places.outbox.begin(set)),
                      outbox.message_bytes(sizes.sent[set].records)};
      sends.push_back({room, message_bytes_ + set});
    }
    if (round.tokens[rank] > 0) {
      receives.push_back({rank, inbox.at(places.inbox.begin(rank)),
                          inbox.message_bytes(sizes.received[rank].records)});
    }
  }
  exchange(sends, receives, sizes.exact);
}

Tensor TokenDispatcher::serve(const RoutedLayer& layer, const Places& places) {
  const Records inbox = records(inbox_, places.inbox);
  const ExpertBatch batch = experts_.batch(inbox.choices());
  const Tensor replies = dense(experts_.input_memory(), places.replies_out, columns_.size(rank_));
  if (replies.rows == 0) return replies;
  backend_.run(AdmitRecords{.records = inbox,
                            .messages = places.inbox,
                            .output_bytes = replies.row_bytes(),
                            .filled = reply_bytes_});
  backend_.run(GroupChoices{batch, layer.loads});
  const ConstTensor outputs = experts_.multiply(layer.weights, batch, inbox.x(), replies.rows);
  backend_.run(PackOutputs{.records = inbox,
                           .messages = places.inbox,
                           .replies = places.replies_out,
                           .held = batch.held,
                           .outputs = outputs,
                           .out = replies});
  return replies;
}

ConstTensor TokenDispatcher::return_outputs(Tensor replies, const Sizes& sizes,
                                            const Places& places) {
  const Tensor arrived = dense(experts_.output_memory(), places.replies_in, hidden_);
  LS_CHECK(arrived.rows <= batch_tokens() * chosen_);
  std::vector<PartialSend> sends;
  std::vector<Receive> receives;
  std::byte* next = arrived.data;
  for (int rank = 0; rank < ranks(); ++rank) {
    if (const Tensor reply = replies.slice_rows(places.replies_out[rank]); reply.rows > 0) {
      sends.push_back({{rank, reply.data, reply.rows * reply.row_bytes()}, reply_bytes_ + rank});
    }
    const int64_t bytes = sizes.sent[set_of(rank)].outputs * bytes_of(type_, columns_.size(rank));
    if (bytes > 0) receives.push_back({rank, next, bytes});
    next += bytes;
  }
  exchange(sends, receives, sizes.exact);
  if (sharers_ == 1) return arrived;
  const Tensor joined = dense(experts_.input_memory(), places.replies_in, hidden_);
  backend_.run(JoinSlices{
      .slices = arrived.data, .replies = places.replies_in, .columns = columns_, .out = joined});
  return joined;
}

void TokenDispatcher::exchange(std::span<const PartialSend> sends,
                               std::span<const Receive> receives, bool exact) {
  if (exact) {
    replica_.exchange(whole_sends(sends), receives);
  } else {
    replica_.exchange_partial(sends, receives);
  }
}

}  // namespace lockstep

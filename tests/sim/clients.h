#pragma once

#include <array>
#include <deque>
#include <map>
#include <optional>
#include <vector>

#include "tests/sim/scenario.h"

namespace lockstep::sim {

// Whether the step reaches the token at which a poison request kills a worker.
bool is_fatal(const StepPlan& plan);

// Makes requests, and checks each update against the answer that its request would get alone.
class Clients {
 public:
  explicit Clients(Stage& stage) : stage_(stage) {}

  // Prompts share beginnings, and continue earlier conversations.
  Request make_request(int context, bool poison);

  void open(RequestId id, const Request& request);
  void receive(const RequestUpdate& update);

  // Gives up one of the requests, if there is one.
  std::optional<RequestId> leave();

  // Ends every stream, as a coordinator's crash does. make_request() then repeats the requests.
  void cut_off();

  // Whether a replica of that family and context could take the request over.
  bool could_continue(RequestId id, int family, int context) const;

  int live() const { return static_cast<int>(streams_.size()); }

 private:
  struct Client {
    Request request;
    RequestUpdate received;
    std::optional<int> cached_tokens;
    // By family. One that the updates have ruled out is unset.
    std::array<std::optional<RequestUpdate>, 2> expected;
  };

  std::vector<TokenId> make_prompt(int longest);
  void close(const Client& client);

  Stage& stage_;
  std::map<RequestId, Client> streams_;
  std::deque<Request> retries_;
  std::deque<std::vector<TokenId>> conversations_;
};

}  // namespace lockstep::sim

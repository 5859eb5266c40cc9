#pragma once

#include <cstdint>
#include <string_view>

#include "base/error.h"
#include "coordinator/api/generate/generation_request.h"

namespace lockstep {

// Parses the JSON of one request. Its body and the JSON texts inside it share the limits of
// limits.h.
class JsonInput {
 public:
  // Errors call the object `what`.
  Result<SharedJson> parse_object(std::string_view text, std::string_view what);

 private:
  class Builder;

  int64_t values_ = 0;
  int64_t key_pairs_ = 0;
};

}  // namespace lockstep

#pragma once

#include <string>

#include "base/error.h"

namespace lockstep {

struct TokenizeOptions {
  std::string model;
  bool no_special = false;  // neither add special tokens nor read them in the text
};

// Prints the ids of standard input on one line, separated by spaces.
Status run_tokenize(const TokenizeOptions& options);

}  // namespace lockstep

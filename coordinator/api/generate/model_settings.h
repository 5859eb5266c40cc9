#pragma once

#include <filesystem>
#include <string>

namespace lockstep {

// What the operator says about the way from requests to tokens and back.
struct ModelSettings {
  // The folder or GGUF file that has the sampling defaults. Empty: they are neutral.
  std::filesystem::path defaults_from;
  // Empty: as the chat template suggests.
  std::string tool_call_parser;
  std::string reasoning_parser;
  // "<|im_end|>" in a message is that token, as it is in transformers, and not text.
  bool special_tokens_in_content = false;
};

}  // namespace lockstep

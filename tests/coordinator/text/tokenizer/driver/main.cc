// Lets the Python tests use a tokenizer. Takes its path, and answers each line of JSON on
// standard input with one on standard output:
//   {"text", "add_special", "parse_special"} -> ids
//   {"prompt", "ids", "skip_special"}        -> the streamed pieces, the flush last
//   {}                                       -> the vocabulary size and the named tokens

#include <iostream>
#include <nlohmann/json.hpp>

#include "coordinator/text/tokenizer/detokenizer.h"
#include "coordinator/text/tokenizer/tokenizer.h"

namespace lockstep {
namespace {

using nlohmann::json;
using Ids = std::vector<TokenId>;

json answer(const Tokenizer& tokenizer, const json& request) {
  if (request.contains("text")) {
    const auto ids = tokenizer.encode(
        request.at("text").get<std::string>(),
        {.add_special = request.at("add_special"), .parse_special = request.at("parse_special")});
    return ids ? json(*ids) : json(ids.error().message);
  }
  if (request.contains("ids")) {
    Detokenizer stream(tokenizer, request.at("prompt").get<Ids>(),
                       {.skip_special = request.at("skip_special")});
    json pieces = json::array();
    for (const TokenId id : request.at("ids").get<Ids>()) pieces.push_back(stream.push(id));
    pieces.push_back(stream.flush());
    return pieces;
  }
  return {{"vocab_size", tokenizer.vocab_size()}, {"named_tokens", tokenizer.named_tokens()}};
}

}  // namespace
}  // namespace lockstep

int main(int argc, char** argv) {
  if (argc != 2) {
    std::cerr << "usage: tokenizer_driver MODEL\n";
    return 2;
  }
  const auto tokenizer = lockstep::Tokenizer::load(argv[1]);
  if (!tokenizer) {
    std::cerr << tokenizer.error().message << '\n';
    return 1;
  }
  std::ios::sync_with_stdio(false);
  // Writing JSON fails on a piece that is not valid UTF-8.
  for (std::string line; std::getline(std::cin, line);) {
    std::cout << lockstep::answer(*tokenizer, nlohmann::json::parse(line)).dump() << '\n';
  }
  return 0;
}

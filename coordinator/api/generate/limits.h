#pragma once

#include <cstddef>
#include <cstdint>

// What one client may ask of the server, over any protocol. docs/api.md lists these.

namespace lockstep {

inline constexpr size_t kMaxRequestBytes = size_t{32} << 20;
// Of all HTTP requests that have not arrived in full.
inline constexpr size_t kMaxUnfinishedBytes = size_t{128} << 20;
// Of all requests that wait to be parsed and tokenized.
inline constexpr size_t kMaxBacklogBytes = size_t{256} << 20;

inline constexpr int kMaxJsonDepth = 64;
inline constexpr int kMaxJsonKeys = 1024;  // in one object, whose look-ups are linear
// Pairs of keys that share an object: the comparisons that parsing, or copying by key, makes.
inline constexpr int64_t kMaxJsonKeyPairs = int64_t{1} << 25;
inline constexpr int kMaxJsonValues = 1 << 22;

inline constexpr int kMaxChoicesPerPrompt = 128;
inline constexpr int kMaxChoices = 1024;                       // over all prompts of a request
inline constexpr int64_t kMaxPromptTokens = int64_t{1} << 24;  // over all choices of a request

inline constexpr size_t kMaxStopStrings = 64;
inline constexpr size_t kMaxStopBytes = 4096;  // of all stop strings together
inline constexpr size_t kMaxStopIds = 256;

// These keep every logit finite.
inline constexpr double kMaxLogitBias = 100;
inline constexpr double kMaxCountPenalty = 2;  // frequency and presence
inline constexpr double kMinRepetitionPenalty = 0.01;
inline constexpr double kMaxRepetitionPenalty = 100;

inline constexpr size_t kMaxMessages = size_t{1} << 16;
inline constexpr size_t kMaxTools = 1024;
inline constexpr size_t kMaxLogitBiases = 1024;
inline constexpr size_t kMaxCacheSaltBytes = 1024;
// Each choice carries a copy of its grammar. This bounds them all together.
inline constexpr size_t kMaxGrammarBytesOfChoices = size_t{64} << 20;
// Likewise its echoed prompt, whose tokens may be long.
inline constexpr size_t kMaxEchoBytesOfChoices = size_t{64} << 20;

// Tokens and listed alternatives that a request may hold for its client.
inline constexpr int64_t kMaxUnsentEntries = int64_t{1} << 22;

}  // namespace lockstep

#pragma once

#include <cstddef>
#include <cstdint>

// docs/structured-output.md states these.
namespace lockstep::grammar {

inline constexpr size_t kMaxSourceBytes = 512 << 10;  // all the schemas and texts of one shape
inline constexpr size_t kMaxEbnfBytes = 64 << 10;
inline constexpr size_t kMaxPatternBytes = 4 << 10;
inline constexpr int kMaxDepth = 64;       // of JSON, of groups, and of $ref and its like
inline constexpr int kMaxMembers = 1000;   // of one object of a schema, such as its properties
inline constexpr int kMaxValues = 5000;    // of one array of a schema, such as an enum
inline constexpr int kMaxCount = 100'000;  // of a repetition
// XGrammar makes a rule of each of a repetition's first turns. Those of one text are limited.
inline constexpr int kUnrolledTurns = 128;
inline constexpr int kMaxTurns = 10'000;
inline constexpr int kMaxRules = 10'000;
inline constexpr size_t kMaxGrammarBytes = 256 << 10;
inline constexpr size_t kMaxDraftedBytes = 2 << 20;  // counting each use of a shared rule
inline constexpr int64_t kMaxSchemaSteps = 2'000'000;

// A step is one turn of a loop in XGrammar. Unlike time, steps are the same on every replica.
inline constexpr int64_t kMaxCompileSteps = 300'000'000;
// A matcher starts with this many, and earns more with each token, up to the same number.
inline constexpr int64_t kMaxMatchSteps = 20'000'000;
inline constexpr int64_t kMatchStepsPerToken = 1'000'000;

inline constexpr size_t kCacheBytes = 256 << 20;

}  // namespace lockstep::grammar

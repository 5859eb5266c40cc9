#pragma once

namespace lockstep {

// The sizes that a model may claim. They are far above any published model's, and low enough that
// no product of two overflows.
inline constexpr int kMaxVocabulary = 1 << 22;
inline constexpr int kMaxModelWidth = 1 << 20;
inline constexpr int kMaxLayers = 1024;
inline constexpr int kMaxModelHeads = 1024;
inline constexpr int kMaxModelHeadDim = 1024;
inline constexpr int kMaxModelLatent = 1 << 13;
inline constexpr int kMaxModelPositions = 1 << 24;
inline constexpr int kMaxModelSelected =
    2048;  // this one is SelectTop's limit, and published models'
inline constexpr int kMaxModelState = 1024;
inline constexpr int kMaxModelRank = 8;     // the largest for which there are kernels
inline constexpr int kMaxModelChunk = 256;  // a step holds one, unless a flag makes it smaller
inline constexpr double kMaxDecayFloor = 1e4;
inline constexpr int kMaxWindow = 1 << 30;
inline constexpr int kMaxModelPooling = 1 << 12;  // tokens for a pooled row, or in a block of keys
inline constexpr int kMaxModelStreams = 16;
inline constexpr int kMaxStreamIterations = 1000;
inline constexpr double kLeastGating = 1e-6;  // for its limit and its sharpness
inline constexpr double kMostGating = 1e30;
inline constexpr double kMaxRoutingScale = 1e4;

}  // namespace lockstep

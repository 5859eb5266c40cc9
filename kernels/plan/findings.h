#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "kernels/plan/matmul_shape.h"

// What the tuner has learnt about one device, under one policy.

namespace lockstep {

// Token counts that are tuned as one, both ends included.
struct TokenBand {
  int first = 0;
  int last = 0;
};

// They end at 1, 8, 16, 32, 48, 64, 96, 128, 192 and so on, and the last at `max_tokens`.
std::vector<TokenBand> token_bands(int max_tokens);

// A cublasLtMatmulAlgo_t, which means the same to any copy of one version of the library.
using VendorAlgorithm = std::array<uint64_t, 8>;

struct Finding {
  bool vendor_tried = false;
  std::optional<VendorAlgorithm> algorithm;  // the fastest that the numerics allow
  std::string fastest;                       // describe() of an execution; empty if none was timed
  bool earlier = false;                      // by another process

  bool operator==(const Finding&) const = default;
};

// By shape, and the last token count of the band.
using Findings = std::map<std::pair<MatmulShape, int>, Finding>;

// The entry of a band that holds `tokens`, or null.
const Findings::value_type* find_band(const Findings& findings, const MatmulShape& shape,
                                      int tokens);

std::string encode_findings(const Findings& findings);

// All are marked `earlier`. Text that is not wholly well-formed gives none.
Findings decode_findings(std::string_view text);

}  // namespace lockstep

#pragma once

#include <initializer_list>
#include <string>

#include "tests/worker/comm/checks.h"
#include "tests/worker/comm/scenes.h"

// What checks are made of. A failure throws.

namespace lockstep {

void require(bool holds, const std::string& complaint);
void require_same(const Bytes& got, const Bytes& wanted, std::string_view what);

Buffer upload(Backend& backend, const Bytes& bytes);
Bytes download(Backend& backend, const Buffer& block, size_t size);

// The scene's block after it has run.
Bytes outcome(const Rank& rank, const Scene& scene);
void play(const Rank& rank, std::initializer_list<Scene> scenes);

}  // namespace lockstep

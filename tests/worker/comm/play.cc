#include "tests/worker/comm/play.h"

#include <algorithm>

#include "tests/support/results.h"

namespace lockstep {

void require(bool holds, const std::string& complaint) {
  if (!holds) throw std::runtime_error(complaint);
}

void require_same(const Bytes& got, const Bytes& wanted, std::string_view what) {
  if (got == wanted) return;
  const auto wrong = std::ranges::mismatch(got, wanted).in1 - got.begin();
  require(false, fmt::format("{}: byte {} of {} is wrong", what, wrong, got.size()));
}

Buffer upload(Backend& backend, const Bytes& bytes) {
  Buffer block = must(backend.allocate(std::ssize(bytes)));
  backend.copy(block.get(), bytes.data(), std::ssize(bytes));
  must(backend.finish());
  return block;
}

Bytes download(Backend& backend, const Buffer& block, size_t size) {
  Bytes bytes(size);
  must(backend.finish());
  backend.copy(bytes.data(), block.get(), std::ssize(bytes));
  must(backend.finish());
  return bytes;
}

Bytes outcome(const Rank& rank, const Scene& scene) {
  const Buffer block = upload(rank.backend, scene.before);
  scene.run(rank.communicator, block.get());
  Bytes bytes = download(rank.backend, block, scene.before.size());
  must(rank.communicator.health());
  return bytes;
}

void play(const Rank& rank, std::initializer_list<Scene> scenes) {
  for (const Scene& scene : scenes) {
    require_same(outcome(rank, scene), scene.after,
                 fmt::format("scene {}", &scene - scenes.begin()));
  }
}

}  // namespace lockstep

#pragma once

#include <functional>
#include <future>
#include <vector>

#include "tests/support/results.h"
#include "worker/comm/connect/connect.h"

namespace lockstep {

// Meshes whose ranks are threads of this process.
struct ThreadedRanks {
  explicit ThreadedRanks(int ranks) {
    for (int rank = 0; rank < ranks; ++rank) {
      meshes.push_back(must(open_mesh()));
      addresses.push_back(meshes.back()->address());
    }
  }

  // Runs work(rank, its mesh) on all at once. One that throws frees the others.
  void each(const std::function<void(int, Mesh&)>& work) {
    const auto run = [&](int rank) {
      try {
        work(rank, *meshes[rank]);
      } catch (...) {
        for (const auto& mesh : meshes) mesh->abort();
        throw;
      }
    };
    std::vector<std::future<void>> running;
    for (int rank = 0; rank < std::ssize(meshes); ++rank) {
      running.push_back(std::async(std::launch::async, run, rank));
    }
    for (std::future<void>& rank : running) rank.get();
  }

  static ThreadedRanks connected(int count) {
    ThreadedRanks ranks(count);
    ranks.each([&](int rank, Mesh& mesh) { must(mesh.connect(rank, ranks.addresses)); });
    return ranks;
  }

  std::vector<std::unique_ptr<Mesh>> meshes;
  std::vector<std::string> addresses;
};

}  // namespace lockstep

#pragma once

#include <algorithm>
#include <numeric>
#include <random>

#include "bench/op_bench.h"

// What the benchmarks of the ops that take TokenPages share.

namespace lockstep {

// Equal sequences, whose tokens are the last of their context.
struct PagedLoad {
  int sequences = 1;
  int run = 1;
  int context = 1;

  int tokens() const { return sequences * run; }
  int position(int token) const { return context - run + token % run; }
  int slots() const { return sequences * round_up(context, kPageTokens); }
  // Of a token and a position that it may see.
  double pairs() const { return tokens() * (context - (run - 1) / 2.0); }
};

// Random data of one row, on pages that lie in no order.
class PagedBench : public OpBench {
 public:
  PagedBench(benchmark::State& state, const PagedLoad& load) : OpBench(state), load_(load) {}

  const int32_t* positions() {
    std::vector<int32_t> all(load_.tokens());
    for (int token = 0; token < load_.tokens(); ++token) all[token] = load_.position(token);
    return upload(all);
  }

  TokenPages pages() {
    std::vector<PageId> ids(load_.slots() / kPageTokens);
    std::iota(ids.begin(), ids.end(), 0);
    std::ranges::shuffle(ids, generator_);
    std::vector<int32_t> tables(load_.tokens());
    for (int token = 0; token < load_.tokens(); ++token) {
      tables[token] = token / load_.run * ceil_div(load_.context, kPageTokens);
    }
    return {positions(), upload(tables), upload(ids), load_.context, load_.run};
  }

  // One row from each of `count` equal stretches, and another for each token.
  const int32_t* selections(int count, int rate = 1) {
    std::vector<int32_t> all;
    for (int token = 0; token < load_.tokens(); ++token) {
      const int stretch = pooled_rows_at(load_.position(token), rate) / count;
      std::uniform_int_distribution<int> offset(0, stretch - 1);
      for (int i = 0; i < count; ++i) all.push_back(i * stretch + offset(generator_));
    }
    return upload(all);
  }

  OpScratch scratch() {
    const int64_t bytes = backend().traits().attention_partial_bytes;
    return bytes > 0 ? OpScratch{upload(std::vector<std::byte>(bytes)), bytes} : OpScratch{};
  }

 private:
  PagedLoad load_;
  std::mt19937 generator_{1};
};

inline double activation_bytes(double values) {
  return values * size_of(backend().traits().activations);
}

}  // namespace lockstep

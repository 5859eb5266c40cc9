#include "tests/worker/comm/scenes.h"

#include <algorithm>
#include <cstring>
#include <utility>

namespace lockstep {
namespace {

constexpr int kMargin = 64;

uint64_t mix(uint64_t a, uint64_t b) {
  uint64_t x = (a + 1) * 0x9e3779b97f4a7c15 + b;
  x = (x ^ (x >> 31)) * 0xbf58476d1ce4e5b9;
  x = (x ^ (x >> 29)) * 0x94d049bb133111eb;
  return x ^ (x >> 32);
}

Tensor view(Shape shape, std::byte* block) {
  return {block + shape.offset * size_of(shape.dtype), shape.dtype, shape.rows, shape.columns,
          shape.columns + shape.gap};
}

// Each rank's block starts as its own noise, so a stray write shows.
Scene blank_scene(Shard self, uint64_t seed, int64_t bytes) {
  const Bytes block = noise(mix(seed, 1000 + self.rank), bytes + kMargin);
  return {block, block};
}

Scene blank_scene(Shard self, uint64_t seed, Shape shape) {
  const int64_t elements = shape.offset + int64_t{shape.rows} * (shape.columns + shape.gap);
  return blank_scene(self, seed, elements * size_of(shape.dtype));
}

// `values` has the columns' rows one after another.
void write_columns(Bytes& block, Shape shape, Range columns, const std::byte* values) {
  const Tensor part = view(shape, block.data()).slice_columns(columns);
  const int64_t bytes = columns.size() * size_of(shape.dtype);
  for (int row = 0; row < shape.rows && bytes > 0; ++row) {
    std::memcpy(part.slice_rows({row, row + 1}).data, values + row * bytes, bytes);
  }
}

void write_floats(Bytes& block, Shape shape, const std::vector<float>& values) {
  Bytes rounded(values.size() * size_of(shape.dtype));
  convert(DType::kF32, values.data(), shape.dtype, rounded.data(), std::ssize(values));
  write_columns(block, shape, {0, shape.columns}, rounded.data());
}

}  // namespace

Bytes noise(uint64_t seed, int64_t bytes) {
  Bytes result(round_up(bytes, 8));
  for (int64_t at = 0; at < bytes; at += 8) {
    const uint64_t word = mix(seed, at);
    std::memcpy(&result[at], &word, 8);
  }
  result.resize(bytes);
  return result;
}

Scene gather_scene(Shard self, uint64_t seed, Shape shape, const std::vector<int>& widths) {
  std::vector<Range> columns;
  shape.columns = 0;
  for (int rank = 0; rank < self.ranks; ++rank) {
    columns.push_back({shape.columns, shape.columns + widths[rank]});
    shape.columns += widths[rank];
  }
  Scene scene = blank_scene(self, seed, shape);
  for (int rank = 0; rank < self.ranks; ++rank) {
    const Bytes values = noise(mix(seed, rank), shape.rows * widths[rank] * size_of(shape.dtype));
    write_columns(scene.after, shape, columns[rank], values.data());
    if (rank == self.rank) write_columns(scene.before, shape, columns[rank], values.data());
  }
  scene.run = [=](Communicator& ranks, std::byte* block) {
    ranks.all_gather(view(shape, block), columns);
  };
  return scene;
}

Scene reduce_scene(Shard self, uint64_t seed, Shape shape, bool whole_numbers) {
  Scene scene = blank_scene(self, seed, shape);
  std::vector<float> sum(int64_t{shape.rows} * shape.columns);
  std::vector<float> term(sum.size());
  for (int rank = 0; rank < self.ranks; ++rank) {
    for (size_t i = 0; i < sum.size(); ++i) {
      const uint64_t random = mix(seed * 8 + rank, i);
      term[i] = whole_numbers ? static_cast<float>(random % 61) - 30
                              : static_cast<float>(random % 2000001) / 977 - 1000;
      if (shape.dtype == DType::kBF16) term[i] = bf16_to_float(float_to_bf16(term[i]));
      sum[i] += term[i];
    }
    if (rank == self.rank) write_floats(scene.before, shape, term);
  }
  write_floats(scene.after, shape, sum);
  scene.run = [=](Communicator& ranks, std::byte* block) { ranks.all_reduce(view(shape, block)); };
  return scene;
}

Scene parcel_scene(Shard self, uint64_t seed, const std::vector<Parcel>& parcels, int alignment) {
  struct Place {
    int parcel = 0;
    bool sent = false;
    int64_t offset = 0;
  };
  std::vector<Place> places;
  int64_t end = 0;
  for (int i = 0; i < std::ssize(parcels); ++i) {
    for (const bool sent : {true, false}) {
      if ((sent ? parcels[i].from : parcels[i].to) != self.rank) continue;
      places.push_back({i, sent, round_up(end + 1 + (i + 3 * self.rank) % 7, alignment)});
      end = places.back().offset + parcels[i].bytes;
    }
  }
  Scene scene = blank_scene(self, seed, end);
  for (const Place place : places) {
    const Bytes values = noise(mix(seed, place.parcel), parcels[place.parcel].bytes);
    std::ranges::copy(values, scene.after.begin() + place.offset);
    if (place.sent) std::ranges::copy(values, scene.before.begin() + place.offset);
  }
  scene.run = [=](Communicator& ranks, std::byte* block) {
    std::vector<Send> sends;
    std::vector<Receive> receives;
    for (const Place place : places) {
      const Parcel parcel = parcels[place.parcel];
      if (place.sent) sends.push_back({parcel.to, block + place.offset, parcel.bytes});
      if (!place.sent) receives.push_back({parcel.from, block + place.offset, parcel.bytes});
    }
    if (!places.empty()) ranks.exchange(sends, receives);
  };
  return scene;
}

Scene all_to_all_scene(Shard self, uint64_t seed, const std::function<int(int, int)>& bytes) {
  std::vector<Range> sent;
  std::vector<Range> received;
  int64_t end = 0;
  const auto take = [&](int size) { return Range{std::exchange(end, end + size), end}; };
  for (int peer = 0; peer < self.ranks; ++peer) sent.push_back(take(bytes(self.rank, peer)));
  for (int peer = 0; peer < self.ranks; ++peer) received.push_back(take(bytes(peer, self.rank)));
  Scene scene = blank_scene(self, seed, end);
  const auto write = [&](Bytes& block, Range at, int from, int to) {
    std::ranges::copy(noise(mix(seed, from * 16 + to), at.size()), block.begin() + at.begin);
  };
  for (int peer = 0; peer < self.ranks; ++peer) {
    write(scene.before, sent[peer], self.rank, peer);
    write(scene.after, sent[peer], self.rank, peer);
    write(scene.after, received[peer], peer, self.rank);
  }
  scene.run = [=](Communicator& ranks, std::byte* block) {
    ranks.all_to_all(block, sent, block, received);
  };
  return scene;
}

}  // namespace lockstep

#include "worker/comm/ucx/host_communicator.h"

#include "worker/comm/ucx/tiles.h"

namespace lockstep::ucx {
namespace {

// Up to here, sending every rank everything costs less than a second exchange.
constexpr int64_t kWholeSumBytes = 16 << 10;

}  // namespace

HostCommunicator::HostCommunicator(Mesh& mesh, int64_t piece_bytes)
    : mesh_(mesh),
      shard_(mesh.shard()),
      piece_bytes_(piece_bytes),
      packed_(piece_bytes),
      terms_(std::max(kWholeSumBytes, piece_bytes / shard_.ranks + 8) * shard_.ranks) {}

void HostCommunicator::all_gather(Tensor x, std::span<const Range> columns) {
  LS_CHECK(std::ssize(columns) == shard_.ranks);
  each_tile(x, piece_bytes_,
            [&](Tensor tile, Range window) { gather_tile(tile, clipped(columns, window)); });
}

void HostCommunicator::gather_tile(Tensor tile, std::span<const Range> columns) {
  std::vector<Tensor> parts;
  int64_t used = 0;
  for (const Range range : columns) {
    parts.push_back(packed_like(tile.slice_columns(range), packed_.data() + used));
    used += packed_bytes(parts.back());
    LS_CHECK(used <= packed_bytes(tile));
  }
  const Tensor mine = parts[shard_.rank];
  copy_rows(mine, tile.slice_columns(columns[shard_.rank]));
  std::vector<Send> sends;
  std::vector<Receive> receives;
  for (int peer = 0; peer < shard_.ranks; ++peer) {
    if (peer == shard_.rank) continue;
    sends.push_back({peer, mine.data, packed_bytes(mine)});
    receives.push_back({peer, parts[peer].data, packed_bytes(parts[peer])});
  }
  exchange(sends, receives);
  for (const Receive& receive : receives) {
    copy_rows(tile.slice_columns(columns[receive.peer]), parts[receive.peer]);
  }
}

void HostCommunicator::all_reduce(Tensor x) {
  each_tile(x, piece_bytes_, [&](Tensor tile, Range) {
    const bool in_place = is_packed(tile);
    const Tensor packed = packed_like(tile, in_place ? tile.data : packed_.data());
    if (!in_place) copy_rows(packed, tile);
    const int count = tile.rows * tile.columns;
    reduce_packed({packed.data, tile.dtype, 1, count, count});
    if (!in_place) copy_rows(tile, packed);
  });
}

// Each rank sums a share of the one row of `values`, and then the shares are gathered.
void HostCommunicator::reduce_packed(Tensor values) {
  const bool whole = row_bytes(values) <= kWholeSumBytes;
  const auto share = [&](int rank) {
    const int64_t count = values.columns;
    if (whole) return values;
    return values.slice_columns({count * rank / shard_.ranks, count * (rank + 1) / shard_.ranks});
  };
  const Tensor mine = share(shard_.rank);
  const int64_t bytes = row_bytes(mine);
  std::vector<Send> sends;
  std::vector<Receive> receives;
  for (int rank = 0; rank < shard_.ranks; ++rank) {
    sends.push_back({rank, share(rank).data, row_bytes(share(rank))});
    receives.push_back({rank, terms_.data() + rank * bytes, bytes});
  }
  exchange(sends, receives);
  sum_terms(mine);
  if (whole) return;

  sends.clear();
  receives.clear();
  for (int peer = 0; peer < shard_.ranks; ++peer) {
    if (peer == shard_.rank) continue;
    sends.push_back({peer, mine.data, bytes});
    receives.push_back({peer, share(peer).data, row_bytes(share(peer))});
  }
  exchange(sends, receives);
}

void HostCommunicator::sum_terms(Tensor out) const {
  constexpr int kBatch = 1024;
  float sum[kBatch];
  float term[kBatch];
  for (int start = 0; start < out.columns; start += kBatch) {
    const int count = std::min(kBatch, out.columns - start);
    const int64_t offset = int64_t{start} * size_of(out.dtype);
    convert(out.dtype, terms_.data() + offset, DType::kF32, sum, count);
    for (int rank = 1; rank < shard_.ranks; ++rank) {
      convert(out.dtype, terms_.data() + rank * row_bytes(out) + offset, DType::kF32, term, count);
      for (int i = 0; i < count; ++i) sum[i] += term[i];
    }
    convert(DType::kF32, sum, out.dtype, out.data + offset, count);
  }
}

void HostCommunicator::exchange(std::span<const Send> sends, std::span<const Receive> receives) {
  if (health()) note(mesh_.exchange(sends, receives));
}

void HostCommunicator::exchange_partial(std::span<const PartialSend> sends,
                                        std::span<const Receive> receives) {
  const Transfers filled = trim(sends, receives);
  exchange(filled.sends, filled.receives);
}

HostCommunicator::Transfers HostCommunicator::trim(std::span<const PartialSend> sends,
                                                   std::span<const Receive> receives) {
  Transfers filled{whole_sends(sends), {receives.begin(), receives.end()}};
  for (size_t i = 0; i < sends.size(); ++i) {
    filled.sends[i].bytes = std::clamp<int64_t>(*sends[i].filled, 0, sends[i].room.bytes);
  }
  Transfers sizes;
  for (size_t i = 0; i < sends.size(); ++i) {
    if (sends[i].room.bytes == 0) continue;
    const auto* size = reinterpret_cast<const std::byte*>(&filled.sends[i].bytes);
    sizes.sends.push_back({sends[i].room.peer, size, sizeof(int64_t)});
  }
  for (Receive& receive : filled.receives) {
    if (receive.bytes == 0) continue;
    auto* const size = reinterpret_cast<std::byte*>(&receive.bytes);
    sizes.receives.push_back({receive.peer, size, sizeof(int64_t)});
  }
  exchange(sizes.sends, sizes.receives);
  if (!health()) return {};
  for (size_t i = 0; i < receives.size(); ++i) {
    LS_CHECK(0 <= filled.receives[i].bytes && filled.receives[i].bytes <= receives[i].bytes);
  }
  return filled;
}

void HostCommunicator::abort() {
  aborted_ = true;
  mesh_.abort();
}

Status HostCommunicator::health() {
  const std::lock_guard lock(mutex_);
  if (health_ && aborted_) return unavailable("the exchanges were aborted");
  return health_;
}

void HostCommunicator::note(Status status) {
  if (status) return;
  const std::lock_guard lock(mutex_);
  if (health_) health_ = std::move(status);
}

}  // namespace lockstep::ucx

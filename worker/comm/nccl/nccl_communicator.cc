#include "worker/comm/nccl/nccl_communicator.h"

#include <algorithm>
#include <chrono>
#include <cstring>

#include "kernels/cuda/cuda_backend.h"
#include "kernels/cuda/cuda_status.h"
#include "worker/comm/nccl/environment.h"
#include "worker/comm/nccl/nccl_handle.h"
#include "worker/comm/nccl/repack.h"

namespace lockstep {
namespace {

constexpr int64_t kLeastScratch = 1 << 20;
constexpr int64_t kMostScratch = 32 << 20;
constexpr int64_t kAlignment = 256;

ncclDataType_t nccl_type(DType type) {
  return type == DType::kF32 ? ncclFloat32 : type == DType::kBF16 ? ncclBfloat16 : ncclFloat16;
}

bool succeeded(ncclResult_t result) { return result == ncclSuccess || result == ncclInProgress; }

// Whether the parts are equal and lie end to end in rank order, as ncclAllGather() wants them.
bool lie_in_order(std::span<const Strided> parts) {
  const auto apart = [](const Strided& a, const Strided& b) {
    return !b.is_flat() || b.bytes != a.bytes || b.data != a.data + a.bytes;
  };
  return parts[0].is_flat() && std::ranges::adjacent_find(parts, apart) == parts.end();
}

class NcclCommunicator final : public Communicator {
 public:
  // `scratch` has `slot_bytes` for each rank.
  NcclCommunicator(const NcclApi& api, const TransportSetup& setup, Buffer scratch,
                   int64_t slot_bytes)
      : api_(api),
        backend_(setup.backend),
        gpu_(*cuda_queue_of(setup.backend)),
        shard_(setup.mesh.shard()),
        scratch_(std::move(scratch)),
        slot_bytes_(slot_bytes),
        handle_(api, gpu_.index) {}

  ~NcclCommunicator() override {
    abort();
    cudaStreamSynchronize(queue().stream);
  }

  Status join(const ncclUniqueId& id, const std::atomic<bool>& aborted) {
    LS_TRY(checked(cudaMemsetAsync(scratch_.get(), 0, scratch_bytes(), queue().stream),
                   "to clear NCCL's scratch"));
    LS_TRY(handle_.join(id, shard_, aborted));
    warm_up();
    // A fence would not notice `aborted`.
    while (!aborted && health() && cudaStreamQuery(queue().stream) == cudaErrorNotReady) {
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
    if (aborted) abort();
    LS_TRY(health());
    return backend_.finish();
  }

  Shard shard() const override { return shard_; }

  void all_gather(Tensor x, std::span<const Range> columns) override {
    LS_CHECK(std::ssize(columns) == shard_.ranks);
    std::vector<Strided> parts;
    for (const Range& range : columns) parts.push_back(Strided::of(x.slice_columns(range)));
    const int64_t longest = std::ranges::max(parts, {}, &Strided::bytes).bytes;
    if (longest == 0) return;
    if (lie_in_order(parts)) return gather_dense(parts[0].data, longest);

    // Each part is padded to the longest, and goes through its rank's slot a piece at a time.
    for (int64_t at = 0; at < longest; at += slot_bytes_) {
      const int64_t piece = std::min(slot_bytes_, round_up(longest - at, kAlignment));
      std::vector<Repack> pieces;
      for (int rank = 0; rank < shard_.ranks; ++rank) {
        pieces.push_back({parts[rank], parts[rank].part(at, piece), scratch_.get() + rank * piece});
      }
      note(enqueue_pack(queue(), pieces[shard_.rank]));
      gather_dense(scratch_.get(), piece);
      pieces.erase(pieces.begin() + shard_.rank);
      note(enqueue_unpack(queue(), pieces));
    }
  }

  void all_reduce(Tensor x) override {
    const Strided rows = Strided::of(x);
    // Dense rows are cut alike, as another rank's may be strided.
    for (int64_t at = 0; at < rows.bytes; at += scratch_bytes()) {
      const Repack piece{rows, rows.part(at, scratch_bytes()), scratch_.get()};
      if (!rows.is_flat()) note(enqueue_pack(queue(), piece));
      reduce_dense(rows.is_flat() ? rows.at(at) : piece.dense, piece.part.size(), x.dtype);
      if (!rows.is_flat()) note(enqueue_unpack(queue(), {&piece, 1}));
    }
  }

  void exchange(std::span<const Send> sends, std::span<const Receive> receives) override {
    copy_to_self(backend_, shard_.rank, sends, receives);
    const cudaStream_t stream = queue().stream;
    handle_.submit("to send and receive", [&](ncclComm_t comm) {
      ncclResult_t result = ncclSuccess;
      for (const auto& [peer, data, bytes] : sends) {
        if (peer == shard_.rank || bytes == 0 || !succeeded(result)) continue;
        result = api_.ncclSend(data, bytes, ncclUint8, peer, comm, stream);
      }
      for (const auto& [peer, data, bytes] : receives) {
        if (peer == shard_.rank || bytes == 0 || !succeeded(result)) continue;
        result = api_.ncclRecv(data, bytes, ncclUint8, peer, comm, stream);
      }
      return result;
    });
  }

  bool capturable() const override { return true; }
  void abort() override { handle_.abort(); }

  Status health() override {
    LS_TRY(launched_);
    return handle_.health();
  }

 private:
  const Queue& queue() const {
    cudaSetDevice(gpu_.index);
    return gpu_.queue;
  }

  int64_t scratch_bytes() const { return slot_bytes_ * shard_.ranks; }

  void note(cudaError_t error) {
    if (launched_) launched_ = checked(error, "to launch a copy for NCCL");
  }

  void gather_dense(std::byte* all, int64_t bytes_each) {
    const cudaStream_t stream = queue().stream;
    if (!launched_) return;
    handle_.submit("to gather", [&](ncclComm_t comm) {
      return api_.ncclAllGather(all + shard_.rank * bytes_each, all, bytes_each, ncclUint8, comm,
                                stream);
    });
  }

  void reduce_dense(std::byte* data, int64_t bytes, DType type) {
    const cudaStream_t stream = queue().stream;
    if (!launched_) return;
    handle_.submit("to sum", [&](ncclComm_t comm) {
      return api_.ncclAllReduce(data, data, bytes / size_of(type), nccl_type(type), ncclSum, comm,
                                stream);
    });
  }

  // NCCL picks an algorithm by size, and connects and allocates for each one, and for each pair of
  // ranks, on first use. That must happen before the cache takes the memory that is left.
  void warm_up() {
    for (int64_t bytes = slot_bytes_; bytes >= kAlignment; bytes /= 4) {
      gather_dense(scratch_.get(), round_up(bytes, kAlignment));
      reduce_dense(scratch_.get(), round_up(bytes, kAlignment) * shard_.ranks, DType::kBF16);
    }
    std::vector<Send> sends;
    std::vector<Receive> receives;
    for (int peer = 0; peer < shard_.ranks; ++peer) {
      if (peer == shard_.rank) continue;
      sends.push_back({peer, scratch_.get() + shard_.rank * slot_bytes_, kAlignment});
      receives.push_back({peer, scratch_.get() + peer * slot_bytes_, kAlignment});
    }
    exchange(sends, receives);
  }

  const NcclApi& api_;
  Backend& backend_;
  const OpenQueue& gpu_;
  const Shard shard_;
  const Buffer scratch_;
  const int64_t slot_bytes_;
  Status launched_;
  NcclHandle handle_;  // last, so that NCCL is gone before the scratch
};

// The leader makes it, and from then on listens for the ranks that bring it.
Result<ncclUniqueId> share_id(const NcclApi& api, Mesh& mesh) {
  ncclUniqueId id{};
  const bool leads = mesh.shard().rank == 0;
  LS_TRY(first_failure(mesh, leads ? api.check(api.ncclGetUniqueId(&id), "to start") : Status()));
  LS_ASSIGN(const auto ids, mesh.gather_all({id.internal, sizeof id.internal}));
  LS_CHECK(ids[0].size() == sizeof id.internal);
  std::memcpy(id.internal, ids[0].data(), sizeof id.internal);
  return id;
}

}  // namespace

Result<std::unique_ptr<Communicator>> open_nccl(const TransportSetup& setup) {
  LS_ASSIGN(const std::vector<GpuRank> gpus, gather_gpu_ranks(setup.mesh, setup.backend));
  const Result<const NcclApi*> api = load_nccl();
  LS_TRY(first_failure(setup.mesh, api ? Status() : Failure(api.error())));
  LS_TRY(prepare_nccl_environment(setup.mesh, gpus));

  // The slot size decides how exchanges are cut, so all ranks take the leader's.
  LS_ASSIGN(const auto sizes, setup.mesh.gather_all(std::to_string(setup.largest_bytes)));
  const int64_t wanted =
      std::clamp<int64_t>(std::atoll(sizes[0].c_str()), kLeastScratch, kMostScratch);
  const int64_t slot_bytes = round_up(ceil_div(wanted, std::ssize(gpus)), kAlignment);
  LS_ASSIGN(Buffer scratch, setup.backend.allocate(slot_bytes * std::ssize(gpus)));

  LS_ASSIGN(const ncclUniqueId id, share_id(**api, setup.mesh));
  auto communicator =
      std::make_unique<NcclCommunicator>(**api, setup, std::move(scratch), slot_bytes);
  LS_TRY(communicator->join(id, setup.aborted));
  return communicator;
}

}  // namespace lockstep

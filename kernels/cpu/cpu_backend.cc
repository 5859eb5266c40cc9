#include "kernels/cpu/cpu_backend.h"

#include <sys/mman.h>

#include <algorithm>
#include <cctype>
#include <cstdlib>
#include <cstring>
#include <string>

#include "kernels/cpu/block_sparse_parts.h"
#include "kernels/cpu/dispatch.h"
#include "kernels/cpu/expert_matmul.h"
#include "kernels/cpu/host.h"
#include "kernels/cpu/key_block_parts.h"
#include "kernels/cpu/latent_parts.h"
#include "kernels/cpu/logit_rules.h"
#include "kernels/cpu/pooled_parts.h"
#include "kernels/cpu/recurrence.h"
#include "kernels/cpu/routing.h"
#include "kernels/cpu/sampler.h"
#include "kernels/cpu/stream_parts.h"
#include "kernels/cpu/tiled_layout.h"
#include "kernels/cpu/vector_kernels.h"
#include "kernels/matmul_groups.h"
#include "kernels/quantize.h"
#include "kernels/random.h"

namespace lockstep {
namespace {

constexpr int64_t kHugePageBytes = 2 << 20;

std::string family_name() {
  std::string name = cpu::instruction_set();
  for (char& letter : name) letter = static_cast<char>(std::tolower(letter));
  return "cpu-" + (name == "avx3" ? "avx512" : name);
}

const std::byte* row_bytes(ConstTensor tensor, int row) {
  return tensor.slice_rows({row, row + 1}).data;
}

void fill_dummy_row(const FillDummy& op, int row) {
  constexpr int kBatch = 256;
  const Tensor out = op.out.slice_rows({row, row + 1});

  for (int start = 0; start < out.columns; start += kBatch) {
    const int count = std::min(kBatch, out.columns - start);
    float values[kBatch];
    for (int i = 0; i < count; ++i) {
      values[i] = dummy_value(op.key, op.index(row, start + i), op.centre, op.spread);
    }
    convert(DType::kF32, values, out.dtype, out.slice_columns({start, start + count}).data, count);
  }
}

void quantize_row(const Quantize& op, int row) {
  const BlockFormat format = format_of(op.out.dtype);
  auto* block = reinterpret_cast<uint8_t*>(op.out.slice_rows({row, row + 1}).data);
  for (int start = 0; start < op.out.columns; start += format.values, block += format.bytes()) {
    float values[kLargestBlockValues];
    const int count = std::min(format.values, op.out.columns - start);
    std::copy_n(op.values.row<float>(row) + start, count, values);
    std::fill(values + count, values + format.values, 0.0f);
    quantize_block(op.out.dtype, values, block);
  }
}

void store_row(const StoreBlocks& op, int row) {
  cpu::store_tiled_row(op.weight, op.first_row + row, row_bytes(op.blocks, row));
}

void embed_row(const Embed& op, int row) {
  float* const out = op.out.row<float>(row);
  if (is_blocked(op.table.dtype)) return cpu::load_tiled_row(op.table, op.id(row), out);
  convert(op.table.dtype, row_bytes(op.table, op.id(row)), DType::kF32, out, op.out.columns);
}

void gather_row(const GatherRows& op, int row) {
  std::memcpy(op.out.row<float>(row), row_bytes(op.x, op.rows[row]),
              op.out.columns * sizeof(float));
}

// Work is done by the time it is queued, so there is never anything to wait for.
class PassedFence final : public Fence {
 public:
  void place() override {}
  Status wait() override { return {}; }
};

class CpuBackend final : public Backend {
 public:
  explicit CpuBackend(int threads) : work_(threads) {}

  DeviceInfo device() const override {
    return {processor_name(), family_name(), host_memory().value_or(HostMemory{}).total, "cpu"};
  }

  BackendTraits traits() const override {
    return {.activations = DType::kF32, .block_tile = {.rows = cpu::kTileRows}};
  }
  DType weight_type(DType stored) const override { return stored; }

  Result<int64_t> free_bytes() const override {
    LS_ASSIGN(const HostMemory memory, host_memory());
    return memory.available;
  }

  // Large blocks come straight from the kernel, so their pages cost nothing until they are used.
  Result<Buffer> allocate(int64_t bytes) override {
    LS_CHECK(bytes >= 0);
    void* memory = nullptr;
    const bool huge = bytes >= kHugePageBytes;
    if (posix_memalign(&memory, huge ? kHugePageBytes : 256, std::max<int64_t>(bytes, 1)) != 0) {
      return exhausted("cannot allocate {} bytes of host memory", bytes);
    }
    // A step reads every weight once, which misses the TLB on each small page. This is only a hint.
    if (huge) madvise(memory, bytes, MADV_HUGEPAGE);
    return Buffer(static_cast<std::byte*>(memory), [](std::byte* block) { std::free(block); });
  }

  Result<Buffer> allocate_host(int64_t bytes) override { return allocate(bytes); }

  void copy(void* target, const void* source, int64_t bytes) override {
    if (bytes > 0) std::memcpy(target, source, bytes);
  }

  std::unique_ptr<Fence> fence() override { return std::make_unique<PassedFence>(); }
  Status prepare(std::span<const MatmulWorkload>, const KernelPolicy&) override { return {}; }

  Status supports(const AttentionShape& shape) const override {
    if (shape.head_dim > 0 && shape.head_dim % 2 == 0) return {};
    return invalid("head_dim is {}; rotary embeddings need an even number", shape.head_dim);
  }

  Status supports_recurrent(const RecurrentShape& shape) const override {
    return cpu::has_recurrence(shape);
  }

  Status supports_block_sparse(const BlockSparseShape& shape) const override {
    return cpu::has_kernels(shape);
  }

  Result<std::function<void()>> record(std::function<void()> work) override { return work; }

 private:
  void launch(const FillDummy& op) override { work_.each_row(op, op.out, fill_dummy_row); }
  void launch(const Quantize& op) override { work_.each_row(op, op.out, quantize_row); }
  void launch(const StoreBlocks& op) override { work_.each_row(op, op.blocks, store_row); }
  void launch(const Embed& op) override { work_.each_row(op, op.out, embed_row); }
  void launch(const GatherRows& op) override { work_.each_row(op, op.out, gather_row); }
  void launch(const AddNorm& op) override { work_.each_row(op, op.out, cpu::add_norm_row); }
  void launch(const AddBias& op) override { work_.each_row(op, op.x, cpu::add_bias_row); }
  void launch(const SwiGlu& op) override { work_.each_row(op, op.gate_up, cpu::swiglu_row); }
  void launch(const RopeCache& op) override { work_.each_row(op, op.qkv, cpu::rope_cache_row); }
  void launch(const TallyTokens& op) override { cpu::tally_tokens(op); }
  void launch(const AdjustLogits& op) override { work_.each_row(op, op.logits, cpu::adjust_row); }
  void launch(const Sample& op) override { work_.each_row(op, op.logits, cpu::sample_row); }
  void launch(const Nominate& op) override { work_.each_row(op, op.logits, cpu::nominate_row); }
  void launch(const Elect& op) override { work_.each_row(op, op.nominations, cpu::elect_row); }
  void launch(const CountRecords& op) override { cpu::count_records(op); }
  void launch(const PackRecords& op) override { cpu::pack_records(op); }
  void launch(const AdmitRecords& op) override { cpu::admit_records(op); }
  void launch(const PackOutputs& op) override { cpu::pack_outputs(op); }
  void launch(const JoinSlices& op) override { cpu::join_slices(op); }
  void launch(const ChooseExperts& op) override { work_.each_row(op, op.logits, cpu::choose_row); }
  void launch(const GroupChoices& op) override { cpu::group_choices(op); }
  void launch(const CombineExperts& op) override { work_.each_row(op, op.out, cpu::combine_row); }
  void launch(const CacheLatents& op) override {
    work_.each_row(op, op.latent.x, cpu::cache_latents_row);
  }
  void launch(const RotateHeads& op) override { work_.each_row(op, op.x, cpu::rotate_heads_row); }
  void launch(const SelectTop& op) override { work_.each_row(op, op.scores, cpu::select_top_row); }
  void launch(const AbsorbQueries& op) override { each_head(op, cpu::absorb_head); }
  void launch(const ExpandValues& op) override { each_head(op, cpu::expand_head); }
  void launch(const BlockSparseAttention& op) override { cpu::run(work_, op); }
  void launch(const MergeSoftmax& op) override { cpu::run(work_, op); }
  void launch(const ChooseKeyBlocks& op) override { cpu::run(work_, op); }
  void launch(const KeyBlockAttention& op) override { cpu::run(work_, op); }
  void launch(const CacheWindow& op) override { cpu::run(work_, op); }
  void launch(const PoolRows& op) override { cpu::run(work_, op); }
  void launch(const TurnHeads& op) override { cpu::run(work_, op); }
  void launch(const PooledAttention& op) override { cpu::run(work_, op); }
  void launch(const MixStreams& op) override { cpu::run(work_, op); }

  void launch(const Matmul& op) override {
    if (op.groups > 1) {
      for (int group = 0; group < op.groups; ++group) launch(group_of(op, group, cpu::kTileRows));
      return;
    }
    if (op.paired) {
      launch(Matmul{op.x, op.weight, op.out.slice_columns({0, op.weight.rows})});
      return launch(
          Matmul{op.x, op.paired, op.out.slice_columns({op.weight.rows, op.out.columns})});
    }
    const int64_t cost = int64_t{op.x.rows} * op.x.columns;
    const bool blocked = is_blocked(op.weight.dtype);
    const auto kernel = blocked ? cpu::blocked_matmul_outputs : cpu::matmul_outputs;
    work_.each_range(op.out.columns, cost, blocked ? cpu::kBlockedOutputGrain : cpu::kOutputGrain,
                     [&](Range outputs) { kernel(op, outputs); });
  }

  void launch(const ExpertsUp& op) override {
    const int rows = cpu::order_of(op.batch).row_count();
    work_.each_row(op, op.scratch.first_rows(rows), cpu::gather_expert_row);
    const int64_t cost = int64_t{op.x.columns} * (op.gate.weight ? 2 : 1);
    work_.each_range(cpu::expert_work(op.batch, op.up), cost, 1,
                     [&](Range part) { cpu::experts_up_part(op, part); });
  }

  void launch(const ExpertsDown& op) override {
    work_.each_range(cpu::expert_work(op.batch, op.down), op.x.columns, 1,
                     [&](Range part) { cpu::experts_down_part(op, part); });
  }

  void launch(const Attention& op) override {
    AttentionHeader header;
    std::memcpy(&header, op.plan, sizeof header);
    const int kv_heads = op.shape.kv_heads;
    work_.pool().run((header.wide.count + header.narrow.count) * kv_heads, [&](int task) {
      const int index = task / kv_heads;
      const bool wide = index < header.wide.count;
      const auto* items = reinterpret_cast<const AttentionItem*>(
          op.plan + (wide ? header.wide : header.narrow).offset);
      cpu::attend(op, items[wide ? index : index - header.wide.count], task % kv_heads);
    });
  }

  void launch(const ScoreIndex& op) override {
    const int64_t pages = cpu::pages_of_keys(op);
    work_.each_range(op.out.rows * pages, int64_t{kPageTokens} * op.q.columns, 1, [&](Range part) {
      for (int64_t i = part.begin; i < part.end; ++i) {
        cpu::score_index_page(op, static_cast<int>(i / pages), static_cast<int>(i % pages));
      }
    });
  }

  // Every form is the fused one here.
  void launch(const LatentAttention& op) override {
    const int context = op.pages.context;
    const int64_t rows = op.selected ? std::min(op.shape.index.selected, context) : context;
    work_.each_range(int64_t{op.out.rows} * op.shape.heads, rows * op.shape.row(),
                     cpu::kLatentHeadGrain,
                     [&](Range queries) { cpu::attend_latents(op, queries); });
  }

  void launch(const ScanChunks& op) override {
    if (op.taken) *op.taken = {ScanKernel::kGeneric, ScanKernel::kGeneric};
    advance_runs(op.recurrence, {op.runs, op.runs + op.count}, true);
  }

  void launch(const StepStates& op) override {
    advance_runs(op.recurrence, {op.runs, op.runs + op.count}, false);
  }

  // A task has some heads of every run, so that a long run among short ones is shared out too.
  void advance_runs(const Recurrence& op, std::span<const StateRun> runs, bool snapshots) {
    const RecurrentShape& shape = op.shape;
    LS_CHECK(cpu::has_recurrence(shape).has_value());
    const int64_t count = std::ssize(runs);
    int64_t tokens = 0;
    for (const StateRun& run : runs) tokens += run.tokens;
    const int64_t cost = ceil_div(tokens, count) * shape.rank * shape.head_dim * shape.state;
    work_.each_range(shape.heads * count, cost, 1, [&](Range part) {
      for (int64_t i = part.begin; i < part.end; ++i) {
        StateRun run = runs[i % count];
        if (!snapshots) run.snapshot = -1;
        cpu::advance_head(op, run, static_cast<int>(i / count));
      }
    });
  }

  // For the ops that multiply each head by its own rows of LatentProjections.
  template <class Op>
  void each_head(const Op& op, void (*kernel)(const Op&, int head, Range tokens)) {
    const LatentShape& shape = op.projections.shape;
    const int64_t tokens = op.out.rows;
    const int64_t batches = ceil_div(tokens, cpu::kProjectedTokens);
    const int64_t batch = ceil_div(tokens, batches);
    work_.each_range(shape.heads * batches, batch * shape.latent * shape.value, 1, [&](Range part) {
      for (int64_t i = part.begin; i < part.end; ++i) {
        const int64_t first = i % batches * batch;
        kernel(op, static_cast<int>(i / batches), {first, std::min(first + batch, tokens)});
      }
    });
  }

  cpu::WorkSharer work_;
};

}  // namespace

std::unique_ptr<Backend> open_cpu_backend(int threads) {
  return std::make_unique<CpuBackend>(threads > 0 ? threads : usable_processors());
}

}  // namespace lockstep

#include "checkpoint/recurrent_shard.h"
#include "worker/model/linear.h"
#include "worker/model/mixer.h"

namespace lockstep {
namespace {

class RecurrentMixer final : public Mixer {
 public:
  explicit RecurrentMixer(const MixerSetup& setup)
      : backend_(setup.backend),
        spec_(setup.spec.recurrent.value()),
        shape_(recurrent_shape(setup.spec, setup.slice.layout.heads[setup.slice.rank])) {}

  Status reserve(const MixerSetup& setup, Arena& arena) {
    const int columns = outputs_of(setup.weights.blocks.front().attention.qkv);
    LS_ASSIGN(projected_, arena.aligned(backend_.traits().activations, setup.max_tokens, columns));
    scratch_.bytes = backend_.scan_scratch_bytes(shape_, setup.max_tokens, setup.max_sequences);
    LS_ASSIGN(scratch_.data, arena.array<std::byte>(scratch_.bytes));
    return {};
  }

  void mix(const MixerLayer& layer, const Step& step, ConstTensor x, Tensor out) const override {
    Tensor rest = projected_.first_rows(x.rows);
    run_linear(backend_, layer.weights.qkv, MatmulRole::kQkv, x, rest);
    const int mixing = shape_.rank * shape_.groups * shape_.state;
    // The columns are in the order of BlockParts.
    const Recurrence recurrence{
        .shape = shape_,
        .weights = layer.weights.recurrent.value(),
        .pairing = spec_.mimo ? Pairing::kHalves : Pairing::kNeighbours,
        .decay = spec_.softplus_decay ? Decay::kSoftplus : Decay::kHeavyTail,
        .a_floor = spec_.a_floor,
        .epsilon = spec_.norm_epsilon,
        .z = take_columns(rest, out.columns),
        .x = take_columns(rest, out.columns),
        .b = take_columns(rest, mixing),
        .c = take_columns(rest, mixing),
        .dt = take_columns(rest, shape_.heads),
        .a = take_columns(rest, shape_.heads),
        .trap = take_columns(rest, shape_.heads),
        .angles = take_columns(rest, shape_.angles),
        .states = layer.cache.states,
        .out = out};
    const StepRuns& runs = step.runs;
    backend_.run(ScanChunks{recurrence, runs.scanned, runs.scanned_count, runs.chunks, scratch_});
    backend_.run(StepStates{recurrence, runs.stepped, runs.stepped_count});
  }

 private:
  Backend& backend_;
  RecurrentSpec spec_;
  RecurrentShape shape_;
  Tensor projected_;
  OpScratch scratch_;
};

}  // namespace

Result<std::unique_ptr<Mixer>> recurrent_mixer(const MixerSetup& setup, Arena& arena) {
  auto mixer = std::make_unique<RecurrentMixer>(setup);
  LS_TRY(mixer->reserve(setup, arena));
  return mixer;
}

}  // namespace lockstep

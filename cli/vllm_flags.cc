#include "cli/vllm_flags.h"

#include <algorithm>

#include "cli/flag_values.h"

namespace lockstep {
namespace {

struct Advice {
  std::string_view flags;  // without their leading dashes, and with spaces between them
  std::string_view instead;
};

constexpr Advice kAdvice[] = {
    {"dtype", "none is needed: a GPU computes in bf16 and a CPU in float32; see --quantization"},
    {"trust-remote-code", "none is needed: no code of a checkpoint is ever run"},
    {"enforce-eager compilation-config cc optimization-level cudagraph-capture-sizes "
     "max-cudagraph-capture-size attention-backend moe-backend linear-backend",
     "none is needed: kernels are chosen for the device; see --admission and --vendor-library"},
    {"enable-chunked-prefill max-num-scheduled-tokens long-prefill-token-threshold",
     "prefill is always in chunks; see --max-num-batched-tokens"},
    {"swap-space num-gpu-blocks-override block-size",
     "size the cache with --kv-cache-memory-bytes"},
    {"cpu-offload-gb", "use --quantization or --tensor-parallel-size to fit a model"},
    {"tp pipeline-parallel-size pp", "use --tensor-parallel-size"},
    {"dp data-parallel-size-local", "use --data-parallel-size"},
    {"ep", "use --enable-expert-parallel"},
    {"q quantization-config", "use --quantization"},
    {"speculative-config spec-method", "use --speculative and --num-speculative-tokens"},
    {"spec-tokens", "use --num-speculative-tokens"},
    {"speculative-model spec-model", "no second model drafts; see --speculative"},
    {"all2all-backend disable-custom-all-reduce", "use --transport"},
    {"distributed-executor-backend nnodes node-rank headless data-parallel-backend",
     "use `lockstep coordinator` and `lockstep worker`"},
    {"master-addr data-parallel-address", "use --cluster-host"},
    {"master-port data-parallel-rpc-port", "use --cluster-port"},
    {"distributed-timeout-seconds", "use --connect-timeout and --step-timeout"},
    {"device-ids", "use --device"},
    {"model", "give MODEL as the first word after the command"},
    {"revision", "give MODEL as owner/name@revision"},
    {"tokenizer-revision", "give --tokenizer as owner/name@revision"},
    {"download-dir", "set HF_HUB_CACHE"},
    {"hf-token", "set HF_TOKEN"},
    {"seed", "give each request a seed"},
    {"max-num-queued-reqs", "use --max-queued-requests"},
    {"max-num-active-seqs", "use --max-num-seqs"},
    {"grpc", "gRPC is always served; see --grpc-port"},
    {"ssl-cert-reqs", "--ssl-ca-certs alone requires a certificate of every client"},
    {"allowed-methods allowed-headers allow-credentials",
     "--allowed-origins is all that CORS needs"},
    {"uvicorn-log-level logging-config disable-log-stats disable-uvicorn-access-log",
     "use --log-level"},
    {"enable-log-requests disable-log-requests enable-log-outputs max-log-len",
     "requests and answers are never logged"},
    {"enable-prompt-tokens-details", "none is needed: usage always has the cached tokens"},
    {"guided-decoding-backend structured-outputs-config",
     "none is needed: structured output always uses XGrammar"},
    {"default-chat-template-kwargs", "give each request chat_template_kwargs"},
    {"return-tokens-as-token-ids", "give each request return_tokens_as_token_ids"},
    {"hf-overrides rope-scaling rope-theta", "change a copy of the model's config.json"},
};

// The other flags of `vllm serve` 0.35, and some of earlier releases that are still met.
constexpr std::string_view kOtherFlags =
    "additional-config aggregate-engine-logging allow-deprecated-quantization "
    "allowed-local-media-path allowed-media-domains anthropic-disabled-thinking-effort "
    "api-server-count async-scheduling async-scheduling-depth attention-config aux-output-config "
    "cache-aware-admission-threshold cache-aware-admission-window calculate-kv-scales "
    "chat-template-content-format checkpoint-prepare-on-startup code-revision cohere-format "
    "cohere-is-reasoning-model collect-detailed-traces config-format convert "
    "cp-kv-cache-interleave-size cpu-distributed-timeout-seconds cpu-offload-params "
    "cudagraph-metrics custom-histogram-buckets data-parallel-coordinator-startup-timeout-seconds "
    "data-parallel-external-lb data-parallel-hybrid-lb data-parallel-multi-port-external-lb "
    "data-parallel-rank data-parallel-start-rank data-parallel-supervisor-port "
    "dbo-decode-token-threshold dbo-prefill-token-threshold dbo-schedule dcp-comm-backend "
    "dcp-kv-cache-interleave-size dcp-q-replicate decode-context-parallel-size default-mm-loras "
    "diffusion-config disable-access-log-for-endpoints disable-chunked-mm-input "
    "disable-fastapi-docs disable-hybrid-kv-cache-manager disable-nccl-for-dp-synchronization "
    "disable-sliding-window dp-supervisor-probe-failure-threshold dp-supervisor-probe-interval-s "
    "dp-supervisor-probe-timeout-s dp-sync-interval ec-events-config ec-manager-config "
    "ec-transfer-config elastic-ep-max-dp-size enable-batch-sharded-sampling "
    "enable-cumem-allocator enable-dbo enable-elastic-ep enable-ep-weight-filter enable-eplb "
    "enable-extensible-kv-cache enable-fault-tolerance enable-flash-late-interaction "
    "enable-flashinfer-autotune enable-force-include-usage enable-hc-sp "
    "enable-layerwise-nvtx-tracing enable-log-deltas enable-logging-iteration-details enable-lora "
    "enable-lora-embedding-modules enable-mamba-cache-stochastic-rounding "
    "enable-mamba-shared-prefix-checkpoint enable-mfu-metrics enable-mixed-moe-lora-format "
    "enable-mm-embeds enable-moe-shared-loras enable-nccl-comm-suspend enable-offline-docs "
    "enable-per-request-metrics enable-prompt-embeds enable-reasoning enable-request-id-headers "
    "enable-return-routed-experts enable-scale-out enable-server-load-tracking "
    "enable-shm-tensor-arena enable-sleep-mode enable-ssl-refresh enable-tokenizer-info-endpoint "
    "enable-tower-connector-lora enable-trace-replay encoder-cache-size engram-config eplb-config "
    "exclude-tools-when-tool-choice-none expert-placement-strategy fail-on-environ-validation "
    "fault-tolerance-config fingerprint-mode fingerprint-value fully-sharded-loras "
    "gdn-prefill-backend h11-max-header-count h11-max-incomplete-event-size "
    "headless-client-handshake-address hf-config-path ignore-patterns interleave-mm-strings "
    "io-processor-plugin ir-op-priority jit-monitor-mode jit-monitor-verbose kda-decode-backend "
    "kda-prefill-backend kernel-config kv-cache-dtype-skip-layers kv-cache-metrics "
    "kv-cache-metrics-sample kv-events-config kv-offloading-backend kv-offloading-size "
    "kv-sharing-fast-prefill kv-transfer-config language-model-only limit-mm-per-prompt "
    "log-error-stack logits-processors logprobs-mode long-prefill-token-threshold-adaptive "
    "lora-dtype lora-modules lora-split-k-reduction lora-target-modules mamba-backend "
    "mamba-block-size mamba-cache-dtype mamba-cache-philox-rounds mamba-prefill-backend "
    "mamba-ssm-cache-dtype mamba-ssu-algorithm masked-token-ids max-async-kv-loads-per-step "
    "max-cpu-loras max-expert-lora-rank max-logprobs max-lora-cls-labels max-lora-rank max-loras "
    "max-num-inflight-kv-loads max-num-queued-tokens max-parallel-loading-workers "
    "max-seq-len-to-capture max-tokenize-tokens media-io-kwargs middleware mm-device-do-normalize "
    "mm-encoder-attn-backend mm-encoder-attn-dtype mm-encoder-fp8-scale-path "
    "mm-encoder-fp8-scale-save-margin mm-encoder-fp8-scale-save-path mm-encoder-only "
    "mm-encoder-tp-mode mm-hasher-algorithm mm-ipc-gpu-memory-gb mm-processor-cache-gb "
    "mm-processor-cache-type mm-processor-device mm-processor-kwargs mm-shm-cache-buffer-name "
    "mm-shm-cache-max-object-size-mb mm-tensor-ipc mm-tensor-refs-config model-class-overrides "
    "model-impl model-loader-extra-config monokernel num-scheduler-steps "
    "numa-bind numa-bind-cpus numa-bind-nodes offload-backend offload-group-size "
    "offload-num-in-group offload-params offload-prefetch-step otlp-traces-endpoint "
    "override-generation-config per-request-spec-decode-metrics performance-mode pooler-config "
    "pp-microbatch-min-tokens preemption-mode prefill-context-parallel-size "
    "prefill-schedule-interval prefix-cache-retention-interval prefix-caching-hash-algo "
    "prefix-match-unit profiler-config pt-load-map-location ray-workers-use-nsight "
    "reasoning-config reasoning-effort-map reasoning-parser-plugin renderer-num-workers "
    "replayssm-buffer-len response-role return-sampling-mask root-path runner "
    "safetensors-load-strategy safetensors-prefetch-block-size safetensors-prefetch-num-threads "
    "scheduler-cls scheduler-reserve-full-isl scheduling-policy show-hidden-metrics-for-version "
    "shuffle-safetensors-files shutdown-timeout skip-mm-profiling skip-tokenizer-init "
    "sleep-mode-backend sleep-mode-offload-cudagraph sleep-preserve-parameter-names "
    "sparse-indexer-topk-backend specialize-active-lora "
    "sse-keep-alive-interval ssl-ciphers stream-interval "
    "swa-bounded-replay task tokenizer-mode tokens-only tool-parser-plugin tool-server "
    "tool-strict-level trust-request-chat-template trust-request-mm-kwargs ubatch-size uds "
    "use-fp64-gumbel use-replayssm use-tqdm-on-load video-pruning-method video-pruning-rate "
    "watchdog-config watermark watermark-config weight-transfer-config worker-cls "
    "worker-extension-cls";

bool lists(std::string_view flags, std::string_view name) {
  return std::ranges::count(split_list(flags, ' '), name) > 0;
}

}  // namespace

std::string advise_on_flag(const Command& command, std::string_view flag) {
  // vLLM takes underscores for dashes, and --name.field for a field of a flag's JSON.
  flag.remove_prefix(std::min(flag.find_first_not_of('-'), flag.size()));
  std::string name(flag.substr(0, flag.find('.')));
  std::ranges::replace(name, '_', '-');
  const std::string stem = name.starts_with("no-") ? name.substr(3) : name;
  const bool respelt = name != flag && std::ranges::any_of(command.flags, [&](const Flag& ours) {
                         return !ours.positional() && ours.name == stem;
                       });
  if (respelt) return "write --" + name;
  if (command.name == "worker") return "a worker has its coordinator's model and options";
  if (command.name != "serve" && command.name != "coordinator") return {};

  constexpr std::string_view kLacked = "it is a flag of vLLM that Lockstep lacks";
  for (const Advice& advice : kAdvice) {
    if (lists(advice.flags, stem)) return fmt::format("{}; {}", kLacked, advice.instead);
  }
  return std::string(lists(kOtherFlags, stem) ? kLacked : "");
}

}  // namespace lockstep

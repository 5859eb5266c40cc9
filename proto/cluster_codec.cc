#include "proto/cluster_codec.h"

#include <algorithm>

#include "lockstep/wire/cluster.pb.h"
#include "proto/request_codec.h"

namespace lockstep {
namespace {

// No fewer than a checkpoint may have.
constexpr int kMaxReportedLayers = 1024;

template <class Enum>
Result<Enum> read_enum(uint32_t number, Enum last, const char* name) {
  if (number > static_cast<uint32_t>(last)) return invalid("{} is not a known {}", number, name);
  return static_cast<Enum>(number);
}

void write(const Error& value, wire::Error& out) {
  out.set_code(static_cast<uint32_t>(value.code));
  out.set_message(value.message);
}

// An unknown code must not hide the message, which may come from another build.
Error read(const wire::Error& in) {
  return {read_enum(in.code(), ErrorCode::kInternal, "error code").value_or(ErrorCode::kInternal),
          in.message()};
}

void write(const EngineOptions& value, wire::EngineOptions& out) {
  out.set_load_format(static_cast<uint32_t>(value.load_format));
  out.set_numerics(static_cast<uint32_t>(value.numerics));
  out.set_admission(static_cast<uint32_t>(value.admission));
  out.set_vendor(static_cast<uint32_t>(value.vendor));
  if (value.quantization) out.set_quantization(static_cast<uint32_t>(*value.quantization));
  if (value.kv_cache_dtype) out.set_kv_cache_dtype(static_cast<uint32_t>(*value.kv_cache_dtype));
  if (value.max_model_len) out.set_max_model_len(*value.max_model_len);
  out.set_max_num_seqs(value.max_num_seqs);
  if (value.max_num_batched_tokens) out.set_max_num_batched_tokens(*value.max_num_batched_tokens);
  out.set_gpu_memory_utilization(value.gpu_memory_utilization);
  if (value.kv_cache_memory_bytes) out.set_kv_cache_memory_bytes(*value.kv_cache_memory_bytes);
  out.set_enable_prefix_caching(value.enable_prefix_caching);
  out.set_transport(static_cast<uint32_t>(value.transport));
  out.set_device_sharers(value.device_sharers);
  out.set_speculation(static_cast<uint32_t>(value.speculation));
  if (value.max_drafts) out.set_max_drafts(*value.max_drafts);
  out.set_softplus_decay(value.softplus_decay);
}

Result<EngineOptions> read(const wire::EngineOptions& in) {
  EngineOptions value;
  LS_ASSIGN(value.load_format, read_enum(in.load_format(), LoadFormat::kDummy, "load format"));
  LS_ASSIGN(value.numerics, read_enum(in.numerics(), Numerics::kFast, "numerics"));
  LS_ASSIGN(value.admission, read_enum(in.admission(), Admission::kExperimental, "admission"));
  LS_ASSIGN(value.vendor, read_enum(in.vendor(), VendorUse::kForced, "use of the vendor library"));
  if (in.has_quantization()) {
    LS_ASSIGN(value.quantization, read_enum(in.quantization(), DType::kQ8_0, "quantization"));
  }
  if (in.has_kv_cache_dtype()) {
    LS_ASSIGN(value.kv_cache_dtype, read_enum(in.kv_cache_dtype(), DType::kE4M3, "cache type"));
  }
  if (in.has_max_model_len()) value.max_model_len = in.max_model_len();
  value.max_num_seqs = in.max_num_seqs();
  if (in.has_max_num_batched_tokens()) value.max_num_batched_tokens = in.max_num_batched_tokens();
  value.gpu_memory_utilization = in.gpu_memory_utilization();
  if (in.has_kv_cache_memory_bytes()) value.kv_cache_memory_bytes = in.kv_cache_memory_bytes();
  value.enable_prefix_caching = in.enable_prefix_caching();
  LS_ASSIGN(value.transport, read_enum(in.transport(), Transport::kPeerBounce, "transport"));
  value.device_sharers = in.device_sharers();
  LS_ASSIGN(value.speculation, read_enum(in.speculation(), Speculation::kMtp, "speculation"));
  if (in.has_max_drafts()) {
    if (in.max_drafts() < 1 || in.max_drafts() > kMaxDrafts) {
      return invalid("a sequence takes 1 to {} drafts, not {}", kMaxDrafts, in.max_drafts());
    }
    value.max_drafts = in.max_drafts();
  }
  value.softplus_decay = in.softplus_decay();
  return value;
}

void write(const ModelPart& value, wire::ModelPart& out) {
  out.set_tensor_parallel_size(value.parallelism.tensor);
  out.set_expert_parallel_size(value.parallelism.expert);
  out.set_rank(value.rank);
  out.mutable_shares()->Add(value.shares.begin(), value.shares.end());
}

Result<ModelPart> read(const wire::ModelPart& in) {
  const Parallelism sizes{in.tensor_parallel_size(), in.expert_parallel_size()};
  const int smaller = std::min(sizes.tensor, sizes.expert);
  if (smaller < 1 || sizes.ranks() % smaller != 0) {
    return invalid("no replica has a tensor-parallel size of {} and an expert-parallel size of {}",
                   sizes.tensor, sizes.expert);
  }
  if (in.rank() < 0 || in.rank() >= sizes.ranks()) {
    return invalid("a replica of {} ranks has no rank {}", sizes.ranks(), in.rank());
  }
  if (!in.shares().empty() &&
      (in.shares_size() != sizes.ranks() || std::ranges::min(in.shares()) < 1)) {
    return invalid("{} ranks need as many positive shares", sizes.ranks());
  }
  return ModelPart{sizes, in.rank(), {in.shares().begin(), in.shares().end()}};
}

void write(const LoadOrder& value, wire::LoadOrder& out) {
  out.set_model(value.model);
  write(value.options, *out.mutable_options());
  write(value.part, *out.mutable_part());
}

Result<LoadOrder> read(const wire::LoadOrder& in) {
  LS_ASSIGN(const EngineOptions options, read(in.options()));
  LS_ASSIGN(ModelPart part, read(in.part()));
  return LoadOrder{in.model(), options, std::move(part)};
}

void write(const EngineStats& value, wire::EngineStats& out) {
  out.set_running(value.running);
  out.set_waiting(value.waiting);
  out.set_pages_in_use(value.pages_in_use);
  out.set_pages(value.pages);
  out.set_steps(value.steps);
  out.set_preemptions(value.preemptions);
  out.set_prefix_queried_tokens(value.prefix_queried_tokens);
  out.set_prefix_hit_tokens(value.prefix_hit_tokens);
  out.set_draft_runs(value.draft_runs);
  out.set_drafted_tokens(value.drafted_tokens);
  out.set_accepted_drafts(value.accepted_drafts);
}

EngineStats read(const wire::EngineStats& in) {
  return {.running = in.running(),
          .waiting = in.waiting(),
          .pages_in_use = in.pages_in_use(),
          .pages = in.pages(),
          .steps = in.steps(),
          .preemptions = in.preemptions(),
          .prefix_queried_tokens = in.prefix_queried_tokens(),
          .prefix_hit_tokens = in.prefix_hit_tokens(),
          .draft_runs = in.draft_runs(),
          .drafted_tokens = in.drafted_tokens(),
          .accepted_drafts = in.accepted_drafts()};
}

void write(const ScoredToken& value, wire::ScoredToken& out) {
  out.set_id(value.id);
  out.set_logprob(value.logprob);
  for (const Candidate& candidate : value.top) {
    out.add_top_ids(candidate.id);
    out.add_top_logprobs(candidate.logprob);
  }
}

Result<ScoredToken> read(const wire::ScoredToken& in) {
  if (in.top_ids_size() != in.top_logprobs_size()) {
    return invalid("a token has {} candidates and {} logprobs", in.top_ids_size(),
                   in.top_logprobs_size());
  }
  ScoredToken value{in.id(), in.logprob()};
  value.top.reserve(in.top_ids_size());
  for (int i = 0; i < in.top_ids_size(); ++i) {
    value.top.push_back({in.top_ids(i), in.top_logprobs(i)});
  }
  return value;
}

void write(const RequestUpdate& value, wire::RequestUpdate& out) {
  out.set_id(value.id);
  for (const ScoredToken& token : value.prompt) write(token, *out.add_prompt());
  for (const ScoredToken& token : value.output) write(token, *out.add_output());
  out.set_cached_tokens(value.cached_tokens);
  if (value.ran_for) out.set_ran_for_us(value.ran_for->count());
  if (value.finish) out.set_finish(static_cast<uint32_t>(*value.finish));
  if (value.error) write(*value.error, *out.mutable_error());
}

Result<RequestUpdate> read(const wire::RequestUpdate& in) {
  RequestUpdate value{.id = in.id(), .cached_tokens = in.cached_tokens()};
  if (in.has_ran_for_us()) value.ran_for.emplace(in.ran_for_us());
  for (const auto& token : in.prompt()) {
    LS_ASSIGN(value.prompt.emplace_back(), read(token));
  }
  for (const auto& token : in.output()) {
    LS_ASSIGN(value.output.emplace_back(), read(token));
  }
  if (in.has_finish()) {
    LS_ASSIGN(value.finish, read_enum(in.finish(), Finish::kLength, "finish reason"));
  }
  if (in.has_error()) value.error = read(in.error());
  return value;
}

void write(const Hello& value, wire::WorkerMessage& message) {
  wire::Hello& out = *message.mutable_hello();
  out.set_build(value.build);
  out.set_host(value.host);
  out.set_pid(value.pid);
  out.set_device_name(value.device.name);
  out.set_device_family(value.device.family);
  out.set_device_memory_bytes(value.device.memory_bytes);
  out.set_device_id(value.device.id);
  out.set_device_sharers(value.device_sharers);
  out.set_rejoining(value.rejoining);
  out.set_host_workers(value.host_workers);
  if (value.holds) write(*value.holds, *out.mutable_holds());
}

// What another build holds may be unreadable here, and its Hello must still get an answer.
Hello read(const wire::Hello& in) {
  Hello value{
      .build = in.build(),
      .host = in.host(),
      .pid = in.pid(),
      .device = {in.device_name(), in.device_family(), in.device_memory_bytes(), in.device_id()},
      .device_sharers = in.device_sharers(),
      .rejoining = in.rejoining(),
      .host_workers = in.host_workers()};
  if (auto holds = read(in.holds()); in.has_holds() && holds) value.holds = std::move(*holds);
  return value;
}

void write(const Loaded& value, wire::WorkerMessage& message) {
  wire::Loaded& out = *message.mutable_loaded();
  out.set_epoch(value.epoch);
  out.set_fingerprint(value.fingerprint);
  out.set_address(value.address);
}

void write(const Ready& value, wire::WorkerMessage& message) {
  wire::Ready& out = *message.mutable_ready();
  out.set_epoch(value.epoch);
  out.set_max_model_len(value.info.max_model_len);
  out.set_weight_bytes(value.info.weight_bytes);
  out.set_cache_bytes(value.info.cache_bytes);
  out.set_transport(static_cast<uint32_t>(value.info.transport));
  write(value.stats, *out.mutable_stats());
}

Result<WorkerMessage> read(const wire::Ready& in) {
  EngineInfo info{in.max_model_len(), in.weight_bytes(), in.cache_bytes()};
  LS_ASSIGN(info.transport, read_enum(in.transport(), Transport::kPeerBounce, "transport"));
  return Ready{in.epoch(), info, read(in.stats())};
}

void write(const Report& value, wire::WorkerMessage& message) {
  wire::Report& out = *message.mutable_report();
  out.set_epoch(value.epoch);
  for (const RequestUpdate& update : value.report.updates) write(update, *out.add_updates());
  write(value.report.stats, *out.mutable_stats());
}

Result<WorkerMessage> read(const wire::Report& in) {
  Report value{in.epoch(), {.stats = read(in.stats())}};
  value.report.updates.reserve(in.updates_size());
  for (const auto& update : in.updates()) {
    LS_ASSIGN(value.report.updates.emplace_back(), read(update));
  }
  return WorkerMessage(std::move(value));
}

void write(const LayerLoads& value, wire::LayerLoads& out) {
  out.set_layer(value.layer);
  out.set_first_expert(value.first_expert);
  for (const ExpertLoad& load : value.experts) {
    out.add_tokens(load.tokens);
    out.add_reads(load.reads);
  }
}

Result<LayerLoads> read(const wire::LayerLoads& in) {
  const int count = in.tokens_size();
  if (in.reads_size() != count) {
    return invalid("a layer has the tokens of {} experts and the reads of {}", count,
                   in.reads_size());
  }
  if (in.layer() < 0 || in.first_expert() < 0 || in.first_expert() > kMaxExperts - count) {
    return invalid("no model has {} experts from number {} in layer {}", count, in.first_expert(),
                   in.layer());
  }
  LayerLoads value{in.layer(), in.first_expert()};
  value.experts.reserve(count);
  for (int i = 0; i < count; ++i) {
    if (in.tokens(i) < 0 || in.reads(i) < 0) return invalid("an expert's load is negative");
    value.experts.push_back({in.tokens(i), in.reads(i)});
  }
  return value;
}

void write(const ExpertReport& value, wire::WorkerMessage& message) {
  wire::ExpertReport& out = *message.mutable_expert_report();
  out.set_epoch(value.epoch);
  for (const LayerLoads& layer : value.layers) write(layer, *out.add_layers());
}

Result<WorkerMessage> read(const wire::ExpertReport& in) {
  if (in.layers_size() > kMaxReportedLayers) {
    return invalid("a report has the experts of {} layers; the limit is {}", in.layers_size(),
                   kMaxReportedLayers);
  }
  ExpertReport value{in.epoch()};
  for (const auto& layer : in.layers()) {
    LS_ASSIGN(value.layers.emplace_back(), read(layer));
  }
  return WorkerMessage(std::move(value));
}

void write(const Heartbeat& value, wire::WorkerMessage& message) {
  message.mutable_heartbeat()->set_epoch(value.epoch);
  message.mutable_heartbeat()->set_progress(value.progress);
}

void write(const Broken& value, wire::WorkerMessage& message) {
  message.mutable_broken()->set_epoch(value.epoch);
  write(value.error, *message.mutable_broken()->mutable_error());
}

void write(const Released& value, wire::WorkerMessage& message) {
  message.set_released(value.epoch);
}

void write(const Leaving& value, wire::WorkerMessage& message) {
  message.mutable_leaving()->set_delay_ms(value.delay.count());
}

Result<WorkerMessage> read(const wire::Leaving& in) {
  const std::chrono::milliseconds delay(in.delay_ms());
  if (delay.count() < 0 || delay > std::chrono::milliseconds(std::chrono::days(1))) {
    return invalid("a drain delay of {} ms is not from 0 to a day", delay.count());
  }
  return Leaving{delay};
}

void write(const Failed& value, wire::WorkerMessage& message) {
  write(value.error, *message.mutable_failed());
}

void write(const Welcome& value, wire::CoordinatorMessage& message) {
  message.mutable_welcome()->set_heartbeat_timeout_ms(value.heartbeat_timeout.count());
  message.mutable_welcome()->set_step_timeout_ms(value.step_timeout.count());
}

Welcome read(const wire::Welcome& in) {
  return {std::chrono::milliseconds(in.heartbeat_timeout_ms()),
          std::chrono::milliseconds(in.step_timeout_ms())};
}

void write(const Echo& value, wire::CoordinatorMessage& message) {
  message.mutable_echo()->set_serving(value.serving);
}

void write(const Release& value, wire::CoordinatorMessage& message) {
  message.set_release(value.epoch);
}

void write(const Start& value, wire::CoordinatorMessage& message) {
  message.mutable_start()->set_epoch(value.epoch);
  for (const std::string& address : value.addresses)
    message.mutable_start()->add_addresses(address);
}

Start read(const wire::Start& in) {
  return {in.epoch(), {in.addresses().begin(), in.addresses().end()}};
}

void write(const Assign& value, wire::CoordinatorMessage& message) {
  wire::Assign& out = *message.mutable_assign();
  out.set_replica(value.replica);
  out.set_epoch(value.epoch);
  write(value.order, *out.mutable_order());
}

Result<CoordinatorMessage> read(const wire::Assign& in) {
  LS_ASSIGN(LoadOrder order, read(in.order()));
  return Assign{in.replica(), in.epoch(), std::move(order)};
}

void write(const Submit& value, wire::CoordinatorMessage& message) {
  message.mutable_submit()->set_epoch(value.epoch);
  encode(value.request, *message.mutable_submit()->mutable_request());
}

Result<CoordinatorMessage> read(const wire::Submit& in) {
  LS_ASSIGN(Request request, decode(in.request()));
  return CoordinatorMessage(Submit{in.epoch(), std::move(request)});
}

void write(const UseVocabulary& value, wire::CoordinatorMessage& message) {
  message.mutable_use_vocabulary()->mutable_tokens()->Add(value.tokens->begin(),
                                                          value.tokens->end());
}

UseVocabulary read(const wire::Vocabulary& in) {
  return {std::make_shared<const TokenBytes>(in.tokens().begin(), in.tokens().end())};
}

void write(const Cancel& value, wire::CoordinatorMessage& message) {
  message.mutable_cancel()->set_epoch(value.epoch);
  message.mutable_cancel()->set_id(value.id);
}

void write(const Dismiss& value, wire::CoordinatorMessage& message) {
  wire::Dismiss& out = *message.mutable_dismiss();
  if (value.error) write(*value.error, *out.mutable_error());
}

}  // namespace

void encode(const WorkerMessage& value, wire::WorkerMessage& message) {
  std::visit([&](const auto& kind) { write(kind, message); }, value);
}

void encode(const CoordinatorMessage& value, wire::CoordinatorMessage& message) {
  std::visit([&](const auto& kind) { write(kind, message); }, value);
}

Result<WorkerMessage> decode(const wire::WorkerMessage& message) {
  switch (message.kind_case()) {
    case wire::WorkerMessage::kHello:
      return read(message.hello());
    case wire::WorkerMessage::kHeartbeat:
      return Heartbeat{message.heartbeat().epoch(), message.heartbeat().progress()};
    case wire::WorkerMessage::kLoaded:
      return Loaded{message.loaded().epoch(), message.loaded().fingerprint(),
                    message.loaded().address()};
    case wire::WorkerMessage::kReady:
      return read(message.ready());
    case wire::WorkerMessage::kBroken:
      return Broken{message.broken().epoch(), read(message.broken().error())};
    case wire::WorkerMessage::kReleased:
      return Released{message.released()};
    case wire::WorkerMessage::kReport:
      return read(message.report());
    case wire::WorkerMessage::kExpertReport:
      return read(message.expert_report());
    case wire::WorkerMessage::kFailed:
      return Failed{read(message.failed())};
    case wire::WorkerMessage::kLeaving:
      return read(message.leaving());
    case wire::WorkerMessage::KIND_NOT_SET:
      break;
  }
  return invalid("a worker's message is of no known kind");
}

Result<CoordinatorMessage> decode(const wire::CoordinatorMessage& message) {
  switch (message.kind_case()) {
    case wire::CoordinatorMessage::kWelcome:
      return read(message.welcome());
    case wire::CoordinatorMessage::kEcho:
      return Echo{message.echo().serving()};
    case wire::CoordinatorMessage::kStart:
      return read(message.start());
    case wire::CoordinatorMessage::kRelease:
      return Release{message.release()};
    case wire::CoordinatorMessage::kAssign:
      return read(message.assign());
    case wire::CoordinatorMessage::kSubmit:
      return read(message.submit());
    case wire::CoordinatorMessage::kUseVocabulary:
      return read(message.use_vocabulary());
    case wire::CoordinatorMessage::kCancel:
      return Cancel{message.cancel().epoch(), message.cancel().id()};
    case wire::CoordinatorMessage::kDismiss:
      if (!message.dismiss().has_error()) return Dismiss{};
      return Dismiss{read(message.dismiss().error())};
    case wire::CoordinatorMessage::KIND_NOT_SET:
      break;
  }
  return invalid("a coordinator's message is of no known kind");
}

}  // namespace lockstep

// The input is config.json, generation_config.json, the index, and the header and the data of
// model.safetensors. With no header, the data is the whole file.

#include "checkpoint/safetensors.h"

#include <fmt/format.h>

#include "checkpoint/config.h"
#include "checkpoint/mamba_places.h"
#include "tests/fuzz/targets/input.h"
#include "tests/fuzz/targets/models.h"
#include "tests/fuzz/targets/target.h"

namespace lockstep::fuzz {
namespace {

constexpr char kShardFile[] = "shard.safetensors";

std::string file_of(std::string_view header, std::string_view data) {
  const uint64_t length = header.size();
  std::string file(reinterpret_cast<const char*>(&length), header.empty() ? 0 : sizeof length);
  return file.append(header).append(data);
}

void check_coverage(const std::vector<StoredTensor>& tensors, int64_t file_size) {
  int64_t begin = file_size;
  int64_t bytes = 0;
  for (const StoredTensor& tensor : tensors) {
    LS_CHECK(tensor.bytes.size() >= 0 && tensor.bytes.end <= file_size);
    begin = std::min(begin, tensor.bytes.begin);
    bytes += tensor.bytes.size();
  }
  LS_CHECK(begin + bytes == file_size);
}

bool run(std::string_view input) {
  const std::string_view config = take_part(input);
  const std::string_view generation = take_part(input);
  const std::string_view index = take_part(input);
  const std::string_view header = take_part(input);
  const std::string file = file_of(header, input);
  const char* name = index.empty() ? kSingleWeightsFile : kShardFile;
  const auto& folder = folder_with({{"config.json", config},
                                    {"generation_config.json", generation},
                                    {kShardIndexFile, index},
                                    {name, file}});
  if (const auto tensors = read_safetensors(folder / name); !refused(tensors)) {
    check_coverage(*tensors, std::ssize(file));
  }
  return check_model(folder);
}

class Weights {
 public:
  void add(const std::string& name, DType type, const std::vector<int64_t>& shape) {
    const bool fp8 = type == DType::kFP8;
    if (type == DType::kMXFP4) {
      put(name, "I8", 1, {shape[0], shape[1] / 2});
      return put(name.substr(0, name.rfind('.')) + ".scale", "F8_E8M0", 1,
                 {shape[0], shape[1] / 32});
    }
    if (name.ends_with("tid2eid")) return put(name, "I64", 8, shape);
    put(name,
        fp8                   ? "F8_E4M3"
        : type == DType::kF32 ? "F32"
                              : "BF16",
        fp8 ? 1 : size_of(type), shape);
    if (fp8) add(name + "_scale_inv", DType::kF32, {1, 1});
  }

  std::string header() const { return fmt::format("{{{}}}", fmt::join(entries_, ",")); }
  const std::string& data() const { return data_; }

 private:
  void put(const std::string& name, const char* dtype, int64_t bytes,
           const std::vector<int64_t>& shape) {
    for (const int64_t extent : shape) bytes *= extent;
    entries_.push_back(fmt::format(R"("{}":{{"dtype":"{}","shape":[{}],"data_offsets":[{},{}]}})",
                                   name, dtype, fmt::join(shape, ","), data_.size(),
                                   data_.size() + bytes));
    // In every type, these bytes are small positive numbers.
    for (int64_t i = 0; i < bytes; ++i) data_ += static_cast<char>('0' + data_.size() % 11);
  }

  std::vector<std::string> entries_{R"("__metadata__":{"format":"pt"})"};
  std::string data_;
};

std::string seed(std::string_view fields, std::string_view index = {}) {
  const std::string config =
      fmt::format(R"({{"vocab_size":3,"hidden_size":4,"intermediate_size":2,"num_hidden_layers":1,)"
                  R"("num_attention_heads":2,"num_key_value_heads":1,"head_dim":2,{}}})",
                  fields);
  const ModelSpec plain = must(read_model_spec(folder_with({{"config.json", config}})));
  const ModelSpec spec = with_speculation(plain, Speculation::kMtp).value_or(plain);
  const TensorPlaces places = usual_places(spec);
  Weights weights;
  for (const TensorSpec& tensor : manifest_of(spec).all()) {
    if (tensor.experts == 0) weights.add(tensor.name, tensor.dtype, places.at(tensor.name).shape);
    for (int expert = 0; expert < tensor.experts; ++expert) {
      std::string name = tensor.name;
      name.insert(name.find("experts.") + 8, fmt::format("{}.", expert));
      weights.add(name, tensor.dtype, {tensor.expert_rows(), tensor.columns()});
    }
  }
  return join_parts({config, R"({"eos_token_id":[1,2]})", index, weights.header(), weights.data()});
}

std::string latent_seed(std::string_view fields) {
  return seed(
      fmt::format(R"("kv_lora_rank":2,"qk_nope_head_dim":1,"qk_rope_head_dim":2,"v_head_dim":1,)"
                  R"("n_routed_experts":2,"num_experts_per_tok":1,"n_group":1,"topk_group":1,)"
                  R"("n_shared_experts":0,"moe_intermediate_size":1,{})",
                  fields));
}

std::string mamba_seed() {
  const std::string config =
      R"({"d_model":2,"d_intermediate":1,"n_layer":1,"vocab_size":3,"pad_vocab_size_multiple":2,)"
      R"("attn_layer_idx":[],"ssm_cfg":{"layer":"Mamba3","d_state":4,"expand":2,"headdim":2,)"
      R"("ngroups":2,"is_mimo":true,"mimo_rank":2,"is_outproj_norm":true,"chunk_size":8}})";
  const ModelSpec spec = must(read_model_spec(folder_with({{"config.json", config}})));
  const TensorManifest manifest = manifest_of(spec);
  TensorPlaces places = usual_places(spec);
  place_mamba(spec, manifest, places);
  Weights weights;
  for (const TensorSpec& tensor : stored_specs(manifest.all(), places)) {
    weights.add(tensor.name, DType::kBF16, tensor.shape);
  }
  return join_parts({config, "", "", weights.header(), weights.data()});
}

std::vector<std::string> seeds() {
  return {
      mamba_seed(),
      seed(
          R"("model_type":"llama","tie_word_embeddings":true,"rope_scaling":{"rope_type":"llama3",)"
          R"("factor":8,"low_freq_factor":1,"high_freq_factor":4,)"
          R"("original_max_position_embeddings":64})"),
      seed(R"("model_type":"qwen2","use_sliding_window":true,"sliding_window":4,)"
           R"("layer_types":["sliding_attention"],"rope_parameters":{"rope_type":"yarn",)"
           R"("rope_theta":100,"factor":4,"beta_fast":32,"mscale":1,"mscale_all_dim":1})",
           R"({"weight_map":{"lm_head.weight":"shard.safetensors"}})"),
      seed(R"("model_type":"qwen3_moe","num_experts":2,"num_experts_per_tok":1,)"
           R"("moe_intermediate_size":2,"quantization_config":{"quant_method":"fp8",)"
           R"("weight_block_size":[128,128]})"),
      seed(R"("model_type":"dots1","n_routed_experts":2,"num_experts_per_tok":2,"n_group":1,)"
           R"("topk_group":1,"n_shared_experts":1,"moe_intermediate_size":1,)"
           R"("first_k_dense_replace":0,"routed_scaling_factor":2.5)"),
      seed(R"("model_type":"mistral","quantization_config":{"quant_method":"compressed-tensors",)"
           R"("ignore":["re:.*mlp","lm_head"],"config_groups":{"g":{"targets":["Linear"],)"
           R"("weights":{"type":"float","num_bits":8,"strategy":"block"}}}})"),
      latent_seed(R"("model_type":"deepseek_v3","q_lora_rank":null,"first_k_dense_replace":0,)"
                  R"("rope_interleave":false,"num_nextn_predict_layers":1,"rope_scaling":)"
                  R"({"type":"yarn","factor":40,"mscale":1,"mscale_all_dim":1})"),
      latent_seed(
          R"("model_type":"glm_moe_dsa","q_lora_rank":2,"mlp_layer_types":["dense"],)"
          R"("index_n_heads":1,"index_head_dim":2,"index_topk":2,"index_topk_pattern":"FS",)"
          R"("quantization_config":{"quant_method":"fp8","scale_fmt":"ue8m0"})"),
      seed(R"("model_type":"minimax_m3_vl_text","num_local_experts":2,"num_experts_per_tok":1,)"
           R"("shared_intermediate_size":1,"moe_layer_freq":[1],"partial_rotary_factor":1,)"
           R"("swiglu_limit":7,"sparse_attention_config":{"sparse_attention_freq":[1],)"
           R"("sparse_num_index_heads":1,"sparse_index_dim":2,"sparse_block_size":4})"),
      // Of two like keys, the last counts.
      seed(R"("model_type":"deepseek_v4","hidden_size":32,"intermediate_size":32,"hc_mult":1,)"
           R"("n_routed_experts":1,"num_experts_per_tok":1,"q_lora_rank":1,"o_groups":2,)"
           R"("o_lora_rank":1,"qk_rope_head_dim":2,"compress_ratios":[0],"expert_dtype":"fp4",)"
           R"("quantization_config":{"quant_method":"fp8"})"),
      seed(R"("model_type":"deepseek_v4","hc_mult":1,"n_routed_experts":1,"num_experts_per_tok":1,)"
           R"("q_lora_rank":1,"o_groups":1,"o_lora_rank":1,"qk_rope_head_dim":2,"index_n_heads":1,)"
           R"("index_head_dim":2,"compress_ratios":[4],"num_hash_layers":0,)"
           R"("rope_scaling":{"type":"yarn","factor":16})"),
  };
}

}  // namespace

const Target kSafetensors{
    "safetensors", run, seeds,
    "BF16 F16 F32 F8_E4M3 llama mistral mixtral qwen2 qwen3 qwen3_moe dots1 architectures "
    "hidden_act attention_bias mlp_bias torch_dtype float16 rms_norm_eps max_position_embeddings "
    "max_window_layers tie_word_embeddings eos_token_id rope_theta rope_scaling linear yarn "
    "attention_factor beta_slow truncate partial_rotary_factor num_local_experts mlp_only_layers "
    "decoder_sparse_step norm_topk_prob modelopt fbgemm_fp8 quant_algo modules_to_not_convert "
    "lm_head.weight weight_scale input_scale k_scale v_scale kv_scale weight_zero_point "
    "gate_up_proj block_sparse_moe rotary_emb.inv_freq F8_E8M0 deepseek_v3 deepseek_v32 "
    "glm_moe_dsa Mamba2 rope_fraction A_floor rms_norm tie_embeddings "
    "indexer_types full shared sparse index_topk_freq index_skip_topk_offset num_mtp_layers "
    "indexer_rope_interleave scoring_func deepseek_sparse_attention eh_proj shared_head.head "
    "I8 I32 I64 text_config minimax_m3_vl language_model. mtp. compress_rates main compress"};

}  // namespace lockstep::fuzz

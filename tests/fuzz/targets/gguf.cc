// The input is a GGUF file.

#include <type_traits>

#include "checkpoint/config.h"
#include "checkpoint/gguf_places.h"
#include "coordinator/text/chat_template.h"
#include "tests/fuzz/targets/input.h"
#include "tests/fuzz/targets/models.h"
#include "tests/fuzz/targets/target.h"

namespace lockstep::fuzz {
namespace {

std::filesystem::path file_with(std::string_view bytes) {
  return folder_with({{"model.gguf", bytes}}) / "model.gguf";
}

bool run(std::string_view input) {
  const std::filesystem::path file = file_with(input);
  const bool opened = check_model(file);
  const Result<Tokenizer> tokenizer = Tokenizer::load(file);
  if (refused(tokenizer)) return false;
  check_tokenizer(*tokenizer, "<s>ab a\nb é</s>abab 12\xff");
  return !refused(ChatTemplate::load(file)) && opened;
}

template <class T>
void put(std::string& out, const T& value) {
  if constexpr (std::is_arithmetic_v<T>) {
    out.append(reinterpret_cast<const char*>(&value), sizeof value);
  } else {
    put<uint64_t>(out, std::string_view(value).size());
    out += value;
  }
}

// The format's number for it.
template <class T>
constexpr uint32_t kTypeOf = std::is_same_v<T, int>     ? 5
                             : std::is_same_v<T, float> ? 6
                             : std::is_same_v<T, bool>  ? 7
                                                        : 8;

class Writer {
 public:
  explicit Writer(std::string architecture) : architecture_(std::move(architecture)) {
    set("general.architecture", architecture_);
    set("general.alignment", kAlignment);
  }

  // A key that begins with a dot is the architecture's.
  template <class T>
  Writer& set(const std::string& key, const T& value) {
    begin_key(key, kTypeOf<T>);
    put(keys_, value);
    return *this;
  }

  template <class T>
  Writer& list(const std::string& key, std::initializer_list<T> values) {
    begin_key(key, 9);
    put(keys_, kTypeOf<T>);
    put<uint64_t>(keys_, values.size());
    for (const T& value : values) put(keys_, value);
    return *this;
  }

  // It is Q8_0 where it can be, and otherwise float32.
  Writer& add(const std::string& name, const std::vector<int64_t>& shape) {
    const bool blocked = shape.size() > 1 && shape.back() % 32 == 0;
    ++tensor_count_;
    put(tensors_, name);
    put<uint32_t>(tensors_, shape.size());
    for (size_t i = shape.size(); i-- > 0;) put(tensors_, shape[i]);
    put<uint32_t>(tensors_, blocked ? 8 : 0);
    put<uint64_t>(tensors_, data_.size());
    int64_t bytes = bytes_of(blocked ? DType::kQ8_0 : DType::kF32, shape.back());
    for (size_t i = 0; i + 1 < shape.size(); ++i) bytes *= shape[i];
    for (int64_t i = 0; i < round_up(bytes, kAlignment); ++i)
      data_ += static_cast<char>('@' + i % 3);
    return *this;
  }

  std::string file() const {
    std::string out = "GGUF";
    put<uint32_t>(out, 3);
    put(out, tensor_count_);
    put(out, key_count_);
    out += keys_ + tensors_;
    out.resize(round_up(std::ssize(out), kAlignment));
    return out + data_;
  }

 private:
  static constexpr int kAlignment = 4;

  void begin_key(const std::string& key, uint32_t type) {
    ++key_count_;
    put(keys_, key.starts_with('.') ? architecture_ + key : key);
    put(keys_, type);
  }

  std::string architecture_, keys_, tensors_, data_;
  uint64_t key_count_ = 0;
  uint64_t tensor_count_ = 0;
};

// Adds the sizes, a vocabulary, and the tensors that these call for.
std::string seed(Writer writer, int hidden, bool byte_level) {
  writer.set(".embedding_length", hidden).set(".feed_forward_length", 2).set(".block_count", 1);
  writer.set(".context_length", 64).set(".attention.head_count", 1);
  writer.set(".attention.key_length", 4).set(".attention.layer_norm_rms_epsilon", 1e-5f);
  writer.set("tokenizer.ggml.model", byte_level ? "gpt2" : "llama");
  writer.list("tokenizer.ggml.tokens", {"<unk>", "<s>", "</s>", "a", "b", "ab", "▁", "<0x0A>"});
  writer.list("tokenizer.ggml.token_type", {2, 3, 3, 1, 1, 1, 1, 6});
  writer.set("tokenizer.ggml.bos_token_id", 1).set("tokenizer.ggml.eos_token_id", 2);
  writer.set("tokenizer.ggml.add_bos_token", true).set("tokenizer.chat_template", "{{ 1 }}");
  if (byte_level) {
    writer.set("tokenizer.ggml.pre", "qwen2").list("tokenizer.ggml.merges", {"a b"});
  } else {
    writer.list("tokenizer.ggml.scores", {0.f, 0.f, 0.f, -1.f, -2.f, -3.f, -4.f, 0.f});
  }
  writer.add("token_embd.weight", {8, hidden});
  const ModelSpec spec = must(read_model_spec(file_with(writer.file())));
  for (const auto& [name, place] : usual_places(spec)) {
    if (name != kEmbeddingName) writer.add(gguf_name({name}), place.shape);
  }
  return writer.file();
}

std::vector<std::string> seeds() {
  Writer llama("llama");
  llama.set(".attention.sliding_window", 4).add("rope_freqs.weight", {2});
  Writer yarn("qwen3");
  yarn.set(".rope.freq_base", 1e4f).set(".rope.scaling.type", "yarn");
  yarn.set(".rope.scaling.factor", 4.f).set(".rope.scaling.original_context_length", 16);
  yarn.set(".rope.scaling.yarn_beta_fast", 32.f).list(".attention.sliding_window_pattern", {1});
  Writer dots("dots1");
  dots.set(".expert_count", 4).set(".expert_used_count", 2).set(".expert_shared_count", 1);
  dots.set(".expert_group_count", 2).set(".expert_group_used_count", 1).set("split.count", 0);
  dots.set(".expert_feed_forward_length", 2).set(".expert_weights_scale", 2.5f);
  Writer pooled("deepseek4");
  for (const char* key :
       {".attention.q_lora_rank", ".attention.output_lora_rank", ".attention.sliding_window",
        ".attention.indexer.head_count", ".attention.indexer.top_k", ".expert_count",
        ".expert_used_count", ".expert_feed_forward_length", ".hash_layer_count",
        ".hyper_connection.count", ".hyper_connection.sinkhorn_iterations"}) {
    pooled.set(key, 2);
  }
  pooled.set(".attention.indexer.key_length", 2).set(".rope.dimension_count", 2);
  pooled.set(".attention.compress_rope_freq_base", 1e4f).set(".hyper_connection.epsilon", 1e-6f);
  pooled.set(".attention.output_group_count", 1);
  pooled.list(".attention.compress_ratios", {4}).list(".swiglu_clamp_exp", {10.f});
  return {seed(llama, 2, false), seed(yarn, 32, true), seed(dots, 2, true), seed(pooled, 2, true)};
}

}  // namespace

const Target kGguf{
    "gguf", run, seeds,
    "GGUF llama qwen2 qwen3 qwen3moe dots1 gpt2 none linear yarn llama-bpe tekken smollm default "
    "output.weight attn_q.bias ffn_gate_up_exps exp_probs_b.bias head_count_kv value_length "
    "split.no split.tensors.count add_space_prefix add_eos_token eot_token_id unknown_token_id "
    "expert_gating_func leading_dense_block_count <|im_end|> <0xFF> \xff\xff\xff\x7f"};

}  // namespace lockstep::fuzz

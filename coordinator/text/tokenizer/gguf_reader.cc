#include "coordinator/text/tokenizer/gguf_reader.h"

#include <map>
#include <utility>

#include "coordinator/text/tokenizer/gguf_vocabulary.h"
#include "coordinator/text/tokenizer/gguf_words.h"
#include "system/log.h"

namespace lockstep::bpe {
namespace {

constexpr char kModelKey[] = "tokenizer.ggml.model";
constexpr char kPreKey[] = "tokenizer.ggml.pre";
constexpr char kSpaceMark[] = "▁";

// By the names that chat templates use.
using NamedIds = std::map<std::string, TokenId>;

constexpr std::pair<const char*, const char*> kIdKeys[] = {
    {"bos_token", "tokenizer.ggml.bos_token_id"},
    {"eos_token", "tokenizer.ggml.eos_token_id"},
    {"eot_token", "tokenizer.ggml.eot_token_id"},
    {"eom_token", "tokenizer.ggml.eom_token_id"},
    {"unk_token", "tokenizer.ggml.unknown_token_id"},
    {"pad_token", "tokenizer.ggml.padding_token_id"},
    {"sep_token", "tokenizer.ggml.seperator_token_id"},  // the format's spelling
    {"mask_token", "tokenizer.ggml.mask_token_id"},
};

bool names_a_tokenizer(std::string_view model) { return model != "none" && model != "no_vocab"; }

Failure unsupported(const GgufMetadata& metadata, const char* key, std::string_view value) {
  return metadata.refuse(
      key,
      fmt::format("is '{:.80}', which is not supported; give the original model's folder or id "
                  "with --tokenizer",
                  value));
}

bool looks_like_marker(std::string_view token) {
  return token.size() > 2 && token.starts_with('<') && token.ends_with('>');
}

class GgufReader {
 public:
  GgufReader(const GgufMetadata& metadata, GgufVocabulary vocabulary)
      : metadata_(metadata), vocabulary_(std::move(vocabulary)) {}

  Result<TokenizerSpec> read(bool byte_level) && {
    LS_TRY(read_named_ids());
    LS_TRY(byte_level ? become_byte_level() : become_sentencepiece());
    LS_TRY(read_frame("tokenizer.ggml.add_bos_token", add_bos_, "bos_token", spec_.prefix));
    LS_TRY(read_frame("tokenizer.ggml.add_eos_token", false, "eos_token", spec_.suffix));
    name_tokens();
    add_tokens();
    spec_.model.tokens = std::move(vocabulary_.tokens);
    return std::move(spec_);
  }

 private:
  int size() const { return static_cast<int>(vocabulary_.tokens.size()); }

  Status read_named_ids() {
    for (const auto& [name, key] : kIdKeys) {
      if (!metadata_.has(key)) continue;
      LS_ASSIGN(const auto ids, metadata_.integers(key));
      // Some converters write -1, in 32 bits of either kind, for a token that the model lacks.
      if (ids.size() == 1 && (ids[0] == -1 || ids[0] == UINT32_MAX)) continue;
      LS_ASSIGN(named_[name], metadata_.integer(key, 0, size() - 1));
    }
    return {};
  }

  Status become_byte_level() {
    LS_ASSIGN(std::string name, metadata_.text(kPreKey, ""));
    if (name.empty()) {
      log_warning("{} has no {}, so text may not split as the model expects; see --tokenizer",
                  metadata_.path().string(), kPreKey);
      name = "default";
    }
    const std::optional<WordRules> rules = word_rules_named(name);
    if (!rules) return unsupported(metadata_, kPreKey, name);
    if (rules->compose) spec_.normalizer.emplace_back(UnicodeForm{});
    for (const std::string& pattern : rules->patterns) {
      spec_.pre_tokenizer.emplace_back(Split{{pattern, true}});
    }
    spec_.pre_tokenizer.emplace_back(ByteLevel{.use_regex = false});
    spec_.decoder.emplace().emplace_back(ByteLevel{});
    spec_.model.rules.ignore_merges = rules->ignore_merges;
    add_bos_ = rules->add_bos;
    return read_listed_merges(metadata_, spec_.model);
  }

  // A space goes before the text, and before whatever follows an added token.
  Status become_sentencepiece() {
    LS_ASSIGN(const bool space, metadata_.flag("tokenizer.ggml.add_space_prefix", true));
    if (space) spec_.normalizer.emplace_back(Prepend{kSpaceMark});
    spec_.normalizer.emplace_back(Replace{{" "}, kSpaceMark});
    spec_.decoder = std::vector<DecoderStep>{Replace{{kSpaceMark}, " "}, ByteFallback{}, Fuse{},
                                             Strip{.start = space ? 1 : 0}};
    for (TokenId id = 0; const char* name : {"unk_token", "bos_token", "eos_token"}) {
      if (id < size()) named_.try_emplace(name, id++);
    }
    spec_.model.rules = {.byte_fallback = true,
                         .unk_token = vocabulary_.tokens[named_.at("unk_token")],
                         .fuse_unk = true};
    add_bos_ = true;
    return read_scored_merges(metadata_, vocabulary_, spec_.model);
  }

  Status read_frame(const char* key, bool by_default, const char* name,
                    std::vector<TokenId>& ids) const {
    const auto named = named_.find(name);
    LS_ASSIGN(const bool wanted, metadata_.flag(key, by_default && named != named_.end()));
    if (!wanted) return {};
    if (named == named_.end()) {
      return metadata_.refuse(key, fmt::format("is true, but the file has no {}_id", name));
    }
    ids.push_back(named->second);
    return {};
  }

  // Files mistype their markers. Some also name an ordinary token, which must stay one.
  void name_tokens() {
    for (const auto& [name, id] : named_) {
      const std::string& token = vocabulary_.tokens[id];
      spec_.named_tokens[name] = token;
      TokenKind& kind = vocabulary_.kinds[id];
      if (kind == TokenKind::kUnused || (kind != TokenKind::kByte && looks_like_marker(token))) {
        kind = TokenKind::kControl;
      }
    }
  }

  void add_tokens() {
    for (int id = 0; id < size(); ++id) {
      const TokenKind kind = vocabulary_.kinds[id];
      const bool special = kind == TokenKind::kControl || kind == TokenKind::kUnknown;
      if (special || kind == TokenKind::kUserDefined) {
        spec_.added_tokens.push_back(
            {.content = vocabulary_.tokens[id], .special = special, .verbatim = true});
      }
      // These pad the vocabulary to the embedding's size, under made-up names.
      if (kind == TokenKind::kUnused) vocabulary_.tokens[id].clear();
    }
  }

  const GgufMetadata& metadata_;
  GgufVocabulary vocabulary_;
  NamedIds named_;
  bool add_bos_ = false;  // unless the file says
  TokenizerSpec spec_;
};

}  // namespace

Result<bool> gguf_has_tokenizer(const std::filesystem::path& file) {
  LS_ASSIGN(const GgufMetadata metadata, GgufMetadata::read(file));
  return metadata.text(kModelKey, "none").map(names_a_tokenizer);
}

Result<TokenizerSpec> read_gguf_tokenizer(const std::filesystem::path& file) {
  LS_ASSIGN(const GgufMetadata metadata, GgufMetadata::read(file));
  LS_ASSIGN(const std::string model, metadata.text(kModelKey, "none"));
  if (!names_a_tokenizer(model)) return not_found("{} has no tokenizer", file.string());
  if (model != "gpt2" && model != "llama") return unsupported(metadata, kModelKey, model);
  LS_ASSIGN(GgufVocabulary vocabulary, read_vocabulary(metadata));
  return GgufReader(metadata, std::move(vocabulary)).read(model == "gpt2");
}

}  // namespace lockstep::bpe

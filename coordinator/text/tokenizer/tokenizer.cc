#include "coordinator/text/tokenizer/tokenizer.h"

#include <algorithm>

#include "checkpoint/locate.h"
#include "coordinator/text/tokenizer/added_tokens.h"
#include "coordinator/text/tokenizer/decoder.h"
#include "coordinator/text/tokenizer/detokenizer.h"
#include "coordinator/text/tokenizer/folder_reader.h"
#include "coordinator/text/tokenizer/gguf_reader.h"
#include "coordinator/text/tokenizer/model.h"
#include "coordinator/text/tokenizer/normalizer.h"
#include "coordinator/text/tokenizer/pre_tokenizer.h"
#include "coordinator/text/tokenizer/spec.h"
#include "coordinator/text/tokenizer/unicode.h"
#include "coordinator/text/tokenizer/word_encoder.h"

namespace lockstep {

struct Tokenizer::Parts {
  bpe::AddedTokens raw_tokens;
  bpe::Normalizer normalizer;
  bpe::AddedTokens normalized_tokens;
  bpe::PreTokenizer pre_tokenizer;
  bpe::Model model;
  std::vector<TokenId> prefix;
  std::vector<TokenId> suffix;

  std::map<std::string, TokenId, std::less<>> added_ids;
  std::map<std::string, std::string> named_tokens;
  std::vector<bpe::TokenBytes> bytes;  // [vocab_size]
  std::vector<bool> special;           // [vocab_size]

  bool has(TokenId id) const { return id >= 0 && id < std::ssize(bytes); }

  std::optional<TokenId> find(std::string_view spelling) const {
    const auto added = added_ids.find(spelling);
    return added == added_ids.end() ? model.find(spelling) : added->second;
  }

  // Extends `spellings`, which starts as the model's.
  Status add_tokens(std::span<const bpe::AddedToken> tokens, std::vector<std::string>& spellings) {
    std::map<TokenId, bpe::AddedToken> latest;
    special.resize(spellings.size());
    for (const bpe::AddedToken& token : tokens) {
      if (token.content.empty()) continue;
      if (bpe::find_invalid_utf8(token.content)) return invalid("one is not valid UTF-8");
      const TokenId id = find(token.content).value_or(static_cast<TokenId>(special.size()));
      if (id == std::ssize(special)) special.push_back(false);
      if (token.special) special[id] = true;
      added_ids[token.content] = id;
      latest[id] = token;
    }
    spellings.resize(special.size());
    for (auto& [id, token] : latest) {
      token.special = special[id];
      size_t lead = 0;
      if (token.normalized) {
        LS_ASSIGN(const std::string inside, normalizer.apply_inside(token.content));
        LS_ASSIGN(token.content, normalizer.apply(token.content));
        if (token.content.empty()) return invalid("the normaliser erases token {}", id);
        if (token.content.ends_with(inside)) lead = token.content.size() - inside.size();
      }
      (token.normalized ? normalized_tokens : raw_tokens).insert(token, id, lead);
      spellings[id] = token.content;
    }
    return {};
  }

  static std::vector<TokenId> guarded_in(std::span<const bpe::AddedTokens::Part> parts) {
    std::vector<TokenId> ids;
    for (const auto& part : parts) {
      if (part.id && part.guarded) ids.push_back(*part.id);
    }
    return ids;
  }

  // Normalises text[whole] a piece at a time, to learn where the plain ranges go.
  Result<std::string> normalize_apart(std::string_view text, ByteRange whole,
                                      std::span<const ByteRange> plain,
                                      std::vector<ByteRange>& moved) const {
    std::string normal;
    auto next = std::ranges::upper_bound(plain, whole.begin, {}, &ByteRange::end);
    for (size_t at = whole.begin; at < whole.end;) {
      const bool is_plain = next != plain.end() && next->begin <= at;
      size_t end = whole.end;
      if (next != plain.end()) end = std::min(end, is_plain ? (next++)->end : next->begin);
      const std::string_view piece = text.substr(at, end - at);
      LS_ASSIGN(const std::string made,
                at == whole.begin ? normalizer.apply(piece) : normalizer.apply_inside(piece));
      if (is_plain && !made.empty()) moved.push_back({normal.size(), normal.size() + made.size()});
      normal += made;
      at = end;
    }
    return normal;
  }

  // Splits `raw`, a part of `text`, at the added tokens of its normal form, which `normal` keeps.
  Result<std::vector<bpe::AddedTokens::Part>> split_normalized(std::string_view text,
                                                               std::string_view raw,
                                                               const EncodeOptions& options,
                                                               std::string& normal) const {
    LS_ASSIGN(normal, normalizer.apply(raw));
    auto parts = normalized_tokens.split(normal, options.parse_special);
    if (options.plain.empty()) return parts;
    const std::vector<TokenId> found = guarded_in(parts);
    if (found.empty()) return parts;
    // Characters do not compose across pieces, so these are used only to keep a token plain.
    const auto begin = static_cast<size_t>(raw.data() - text.data());
    std::vector<ByteRange> plain;
    LS_ASSIGN(std::string apart,
              normalize_apart(text, {begin, begin + raw.size()}, options.plain, plain));
    if (guarded_in(normalized_tokens.split(apart, true, plain)) == found) return parts;
    normal = std::move(apart);
    return normalized_tokens.split(normal, true, plain);
  }

  Status encode(std::string_view text, const EncodeOptions& options,
                std::vector<TokenId>& ids) const {
    bpe::WordEncoder encoder(model);
    const bpe::PieceSink encode_piece =
        pre_tokenizer.into([&](bpe::Piece word) { return encoder.append(word.text, ids); });
    for (const auto& raw : raw_tokens.split(text, options.parse_special, options.plain)) {
      if (raw.id) {
        ids.push_back(*raw.id);
        continue;
      }
      std::string normal;
      LS_ASSIGN(const auto parts, split_normalized(text, raw.text, options, normal));
      for (const auto& part : parts) {
        if (part.id) {
          ids.push_back(*part.id);
          continue;
        }
        const bool first = raw.text.data() == text.data() && part.text.data() == normal.data();
        LS_TRY(encode_piece({part.text, first}));
      }
    }
    return {};
  }
};

namespace {

template <class T>
Result<T> in_section(std::string_view section, Result<T> result) {
  if (!result) return within(section, result.error());
  return result;
}

}  // namespace

Tokenizer::Tokenizer(std::shared_ptr<const Parts> parts) : parts_(std::move(parts)) {}

Result<Tokenizer> Tokenizer::load(const std::filesystem::path& model) {
  const bool gguf = is_gguf(model);
  LS_ASSIGN(TokenizerSpec spec,
            gguf ? bpe::read_gguf_tokenizer(model) : bpe::read_tokenizer_folder(model));
  return in_section((gguf ? model : model / "tokenizer.json").string(), create(std::move(spec)));
}

Result<bool> Tokenizer::exists_in(const std::filesystem::path& model) {
  if (is_gguf(model)) return bpe::gguf_has_tokenizer(model);
  // A dangling link counts, so that reading it reports the damage.
  std::error_code ignored;
  return std::filesystem::exists(
      std::filesystem::symlink_status(model / "tokenizer.json", ignored));
}

Result<Tokenizer> Tokenizer::create(TokenizerSpec spec) {
  auto parts = std::make_shared<Parts>();
  LS_ASSIGN(parts->normalizer, in_section("normalizer", bpe::Normalizer::create(spec.normalizer)));
  LS_ASSIGN(parts->pre_tokenizer,
            in_section("pre_tokenizer", bpe::PreTokenizer::create(spec.pre_tokenizer)));
  LS_ASSIGN(parts->model, in_section("model", bpe::Model::create(spec.model)));
  std::vector<std::string> spellings = std::move(spec.model.tokens);
  LS_TRY(in_section("added_tokens", parts->add_tokens(spec.added_tokens, spellings)));
  LS_ASSIGN(parts->bytes, in_section("decoder", bpe::decode_vocabulary(spellings, spec.decoder)));
  for (const bpe::AddedToken& token : spec.added_tokens) {
    const std::optional<TokenId> id = parts->find(token.content);
    if (id && token.verbatim) parts->bytes[*id] = {token.content, token.content};
  }
  for (const auto* ids : {&spec.prefix, &spec.suffix}) {
    for (const TokenId id : *ids) {
      if (!parts->has(id)) return invalid("post_processor: id {} is not in the vocabulary", id);
    }
  }
  parts->prefix = std::move(spec.prefix);
  parts->suffix = std::move(spec.suffix);
  parts->named_tokens = std::move(spec.named_tokens);
  return Tokenizer(std::move(parts));
}

Result<std::vector<TokenId>> Tokenizer::encode(std::string_view text, EncodeOptions options) const {
  if (text.size() > kMaxTextBytes) {
    return invalid("the text is longer than the limit of {} bytes", kMaxTextBytes);
  }
  if (const auto at = bpe::find_invalid_utf8(text)) {
    return invalid("the text is not valid UTF-8 at byte {}", *at);
  }
  std::vector<TokenId> ids;
  if (options.add_special) ids = parts_->prefix;
  LS_TRY(parts_->encode(text, options, ids));
  if (options.add_special) ids.insert(ids.end(), parts_->suffix.begin(), parts_->suffix.end());
  return ids;
}

std::string Tokenizer::decode(std::span<const TokenId> ids, DecodeOptions options) const {
  Detokenizer stream(*this, {}, std::move(options));
  std::string text;
  for (const TokenId id : ids) text += stream.push(id);
  text += stream.flush();
  return text;
}

std::string_view Tokenizer::token_bytes(TokenId id) const {
  return parts_->has(id) ? parts_->bytes[id].later : std::string_view();
}

std::string_view Tokenizer::opening_bytes(TokenId id) const {
  return parts_->has(id) ? parts_->bytes[id].opening : std::string_view();
}

bool Tokenizer::is_special(TokenId id) const { return parts_->has(id) && parts_->special[id]; }

std::optional<TokenId> Tokenizer::find(std::string_view spelling) const {
  return parts_->find(spelling);
}

int Tokenizer::vocab_size() const { return static_cast<int>(parts_->bytes.size()); }

const std::map<std::string, std::string>& Tokenizer::named_tokens() const {
  return parts_->named_tokens;
}

std::optional<TokenId> Tokenizer::eos_id() const {
  const auto eos = parts_->named_tokens.find("eos_token");
  return eos == parts_->named_tokens.end() ? std::nullopt : find(eos->second);
}

}  // namespace lockstep

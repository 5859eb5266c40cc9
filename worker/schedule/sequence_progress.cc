#include "worker/schedule/sequence_progress.h"

#include <algorithm>
#include <utility>

#include "base/check.h"

namespace lockstep {

SequenceProgress::SequenceProgress(Request request, int max_model_len, bool has_predictor)
    : id_(request.id),
      sampling_(request.sampling),
      logprobs_(request.logprobs),
      stop_ids_(std::move(request.stop_ids)),
      prompt_length_(static_cast<int>(request.prompt.size())),
      max_length_(prompt_length_ + std::min(request.max_tokens, max_model_len - prompt_length_)),
      // Whoever has an output token already has every score.
      scores_(request.score_prompt && request.output.empty() ? prompt_length_ - 1 : 0),
      has_predictor_(has_predictor),
      tokens_(std::move(request.prompt)),
      root_(root_key(request.cache_salt)) {
  tokens_.insert(tokens_.end(), request.output.begin(), request.output.end());
  std::sort(stop_ids_.begin(), stop_ids_.end());
}

// Nothing follows the last output token, so it is never computed.
int SequenceProgress::ready() const {
  const int last = std::max(max_length_ - 1, prompt_length_);
  return std::min(known() + drawing_, last) - computed_;
}

// Each draft has a draw after it, which must be within the output.
int SequenceProgress::draft_room() const {
  if (known() + drawing_ - computed_ != 1) return 0;
  return std::max(0, max_length_ - computed_ - 2);
}

bool SequenceProgress::stops_at(TokenId token) const {
  return std::binary_search(stop_ids_.begin(), stop_ids_.end(), token);
}

int SequenceProgress::reusable() const { return scoring() ? scores_planned_ : known() - 1; }

std::span<const PageKey> SequenceProgress::keys(int length) {
  const int ahead = has_predictor_ ? 1 : 0;
  const size_t pages = std::min(length, known() - ahead) / kPageTokens;
  while (keys_.size() < pages) {
    const auto page = std::span(tokens_).subspan(keys_.size() * kPageTokens, kPageTokens + ahead);
    keys_.push_back(next_page_key(keys_.empty() ? root_ : keys_.back(), page));
  }
  return std::span(keys_).first(pages);
}

std::span<const PageKey> SequenceProgress::border_keys(int stride, int length) {
  const size_t borders = length / stride;
  while (border_keys_.size() < borders) {
    const int end = (static_cast<int>(border_keys_.size()) + 1) * stride;
    const std::span<const PageKey> pages = keys(end);
    const auto rest = std::span(tokens_).first(end).last(end % kPageTokens);
    border_keys_.push_back(next_page_key(pages.empty() ? root_ : pages.back(), rest));
  }
  return std::span(border_keys_).first(borders);
}

void SequenceProgress::resume(int position) {
  LS_CHECK(drawing_ == 0 && scores_planned_ == scores_reported_ && position <= reusable());
  computed_ = position;
}

void SequenceProgress::plan(int count, std::span<const TokenId> drafts,
                            std::vector<PageTable> tables, StepPlan& plan) {
  const int guessed = static_cast<int>(drafts.size());
  LS_CHECK(count > 0 && count <= ready() && drawing_ <= 1 && guessed <= draft_room());
  const int begin = computed_;
  const int end = computed_ += count;
  const int index = static_cast<int>(plan.sequences.size());

  std::vector<TokenId> tokens(tokens_.begin() + begin, tokens_.begin() + std::min(end, known()));
  if (end > known()) tokens.push_back(fed_token(last_draw_));
  tokens.insert(tokens.end(), drafts.begin(), drafts.end());
  plan.sequences.push_back({begin, std::move(tokens), std::move(tables), guessed});
  if (has_predictor_ && end < known()) plan.sequences.back().next = tokens_[end];

  for (; scores_planned_ < std::min(end, scores_); ++scores_planned_) {
    const TokenId next = tokens_[scores_planned_ + 1];
    plan.draws.push_back({index, scores_planned_ - begin, sampling_, next, logprobs_});
  }
  if (end == known() + drawing_ && end < max_length_) {
    ++drawing_;
    last_draw_ = static_cast<int>(plan.draws.size());
    for (int offset = count - 1; offset < count + guessed; ++offset) {
      plan.draws.push_back({index, offset, sampling_, std::nullopt, logprobs_});
    }
  }
}

void SequenceProgress::accept_drafts(int count) {
  computed_ += count;
  drawing_ += count;
}

RequestUpdate SequenceProgress::commit(int end, std::span<const ScoredToken> results) {
  RequestUpdate update{.id = id_};
  for (const ScoredToken& result : results) {
    if (scores_reported_ < scores_) {
      ++scores_reported_;
      update.prompt.push_back(result);
      continue;
    }
    --drawing_;
    tokens_.push_back(result.id);
    update.output.push_back(result);
    if (stops_at(result.id)) update.finish = Finish::kStop;
  }
  if (!update.finish && known() == max_length_ && end >= prompt_length_) {
    update.finish = Finish::kLength;
  }
  return update;
}

}  // namespace lockstep

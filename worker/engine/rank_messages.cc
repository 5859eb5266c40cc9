#include "worker/engine/rank_messages.h"

#include <cstring>
#include <type_traits>

namespace lockstep {
namespace {

// Each struct's fields are listed once, for both directions.
template <class T, class Like>
concept Is = std::same_as<std::remove_const_t<T>, Like>;

void fields(auto& visit, Is<PageTable> auto& table) { visit(table.first, table.pages); }
void fields(auto& visit, Is<StepState> auto& state) {
  visit(state.source, state.slot, state.scanned, state.snapshot, state.snapshot_after);
}
void fields(auto& visit, Is<StepSequence> auto& sequence) {
  visit(sequence.position, sequence.tokens, sequence.tables, sequence.drafts, sequence.next,
        sequence.state);
}
void fields(auto& visit, Is<StepDraw> auto& draw) {
  visit(draw.sequence, draw.offset, draw.sampling, draw.forced, draw.logprobs);
}
void fields(auto& visit, Is<StepRules> auto& rules) {
  visit(rules.draw, rules.penalties, rules.seat, rules.biases, rules.masked, rules.untallied);
}
void fields(auto& visit, Is<StepHistory> auto& history) {
  visit(history.seat, history.prompt_length, history.tokens);
}
void fields(auto& visit, Is<StepPlan> auto& plan) {
  visit(plan.id, plan.sequences, plan.draws, plan.rules, plan.histories);
}
void fields(auto& visit, Is<StepShape> auto& shape) {
  visit(shape.tokens, shape.single_tokens, shape.decoding);
}
void fields(auto& visit, Is<StepOrder> auto& order) { visit(order.plan, order.shape); }
void fields(auto& visit, Is<ScoredToken> auto& token) { visit(token.id, token.logprob, token.top); }
void fields(auto& visit, Is<StepResult> auto& result) { visit(result.tokens, result.proposals); }
void fields(auto& visit, Is<CacheBudget> auto& budget) {
  visit(budget.max_model_len, budget.groups, budget.state_slots);
}

template <class T>
concept Plain = std::is_arithmetic_v<T> || Is<T, Sampling> || Is<T, CacheGroup> ||
                Is<T, Candidate> || Is<T, Penalties> || Is<T, TokenBias>;

class Writer {
 public:
  void operator()(const auto&... values) { (put(values), ...); }

  std::string bytes;

 private:
  template <class T>
  void put(const T& value) {
    if constexpr (Plain<T>) {
      bytes.append(reinterpret_cast<const char*>(&value), sizeof value);
    } else {
      fields(*this, value);
    }
  }

  template <class T>
  void put(const std::optional<T>& value) {
    (*this)(uint8_t{value.has_value()}, value.value_or(T{}));
  }

  template <class T>
  void put(const std::vector<T>& values) {
    put(static_cast<uint32_t>(values.size()));
    if constexpr (Plain<T>) {
      bytes.append(reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T));
    } else {
      for (const T& value : values) put(value);
    }
  }
};

class Reader {
 public:
  explicit Reader(std::string_view bytes) : left_(bytes) {}

  void operator()(auto&... values) { (get(values), ...); }
  bool read_exactly() const { return good_ && left_.empty(); }

 private:
  void take(void* target, size_t size) {
    good_ = good_ && size <= left_.size();
    if (!good_ || size == 0) return;
    std::memcpy(target, left_.data(), size);
    left_.remove_prefix(size);
  }

  template <class T>
  void get(T& value) {
    if constexpr (Plain<T>) {
      take(&value, sizeof value);
    } else {
      fields(*this, value);
    }
  }

  template <class T>
  void get(std::optional<T>& value) {
    uint8_t present = 0;
    T held{};
    (*this)(present, held);
    if (present) value = held;
  }

  template <class T>
  void get(std::vector<T>& values) {
    uint32_t size = 0;
    get(size);
    good_ = good_ && size <= left_.size();
    if (!good_) return;
    values.resize(size);
    if constexpr (Plain<T>) {
      take(values.data(), size * sizeof(T));
    } else {
      for (T& value : values) get(value);
    }
  }

  std::string_view left_;
  bool good_ = true;
};

std::string encode_any(const auto&... values) {
  Writer writer;
  writer(values...);
  return std::move(writer.bytes);
}

template <class T>
Result<T> decode_any(std::string_view bytes) {
  T value;
  Reader reader(bytes);
  reader(value);
  if (!reader.read_exactly()) return unavailable("another rank sent a damaged message");
  return value;
}

}  // namespace

std::string encode(const StepPlan& plan, const StepShape& shape) { return encode_any(plan, shape); }
std::string encode(const std::vector<uint32_t>& masks) { return encode_any(masks); }
std::string encode(const StepResult& result) { return encode_any(result); }
std::string encode(const CacheBudget& budget) { return encode_any(budget); }

Result<StepOrder> decode_order(std::string_view bytes) { return decode_any<StepOrder>(bytes); }
Result<std::vector<uint32_t>> decode_masks(std::string_view bytes) {
  return decode_any<std::vector<uint32_t>>(bytes);
}
Result<StepResult> decode_result(std::string_view bytes) { return decode_any<StepResult>(bytes); }
Result<CacheBudget> decode_budget(std::string_view bytes) { return decode_any<CacheBudget>(bytes); }

}  // namespace lockstep

#include "coordinator/text/jinja/dict.h"

#include <algorithm>
#include <functional>

#include "coordinator/text/jinja/compare.h"

namespace lockstep::jinja {
namespace {

constexpr size_t kMostUnindexed = 8;

size_t hash(const Value& key) {
  const Nesting nesting;
  if (key.is_number()) return std::hash<double>()(static_cast<double>(key.as_number()));
  if (key.is(Kind::kString)) {
    spend_scanning(key.as_text().size());
    return std::hash<std::string_view>()(key.as_text().view());
  }
  size_t sum = 0;
  if (key.is(Kind::kTuple)) {
    for (const Value& item : key.list()) sum = sum * 31 + hash(item);
  }
  return sum;
}

}  // namespace

Dict* Dict::create(size_t capacity) {
  Dict* dict = make(Dict());
  dict->reserve(capacity);
  return dict;
}

bool Dict::is_hashable(const Value& key) {
  if (!key.is(Kind::kTuple)) return !key.has_list() && !key.is(Kind::kDict);
  const Nesting nesting;
  const List items = key.list();
  spend(items.size());
  return std::all_of(items.begin(), items.end(), is_hashable);
}

const Value* Dict::find(const Value& key) const {
  const Entry* entry = locate(key);
  return entry ? &entry->value : nullptr;
}

void Dict::set(const Value& key, const Value& value) {
  if (Entry* entry = locate(key)) {
    entry->value = value;
    return;
  }
  if (size_ == capacity_) reserve(2 * size_ + 2);
  new (entries_ + size_) Entry{key, value};
  index(size_++);
}

List Dict::list(Kind view) const {
  ListBuilder items;
  for (const auto& [key, value] : entries()) {
    items.add(view == Kind::kItems  ? Value::tuple({key, value})
              : view == Kind::kKeys ? key
                                    : value);
  }
  return items.finish();
}

void Dict::reserve(size_t capacity) {
  Entry* moved = allocate<Entry>(capacity);
  std::uninitialized_copy_n(entries_, size_, moved);
  entries_ = moved;
  capacity_ = capacity;
  if (capacity <= kMostUnindexed) return;
  slots_ = allocate<uint32_t>(2 * capacity);
  std::fill_n(slots_, 2 * capacity, 0);
  for (size_t entry = 0; entry < size_; ++entry) index(entry);
}

Dict::Entry* Dict::locate(const Value& key) const {
  if (!is_hashable(key)) fail("a {} cannot be the key of a dict", key.type_name());
  if (!slots_) {
    for (size_t entry = 0; entry < size_; ++entry) {
      if (equal(entries_[entry].key, key)) return entries_ + entry;
    }
    return nullptr;
  }
  const size_t slots = 2 * capacity_;
  for (size_t slot = hash(key) % slots; slots_[slot]; slot = (slot + 1) % slots) {
    spend(1);
    Entry* entry = entries_ + slots_[slot] - 1;
    if (equal(entry->key, key)) return entry;
  }
  return nullptr;
}

void Dict::index(size_t entry) {
  if (!slots_) return;
  const size_t slots = 2 * capacity_;
  size_t slot = hash(entries_[entry].key) % slots;
  for (; slots_[slot]; slot = (slot + 1) % slots) spend(1);
  slots_[slot] = static_cast<uint32_t>(entry + 1);
}

}  // namespace lockstep::jinja

#pragma once

#include <cstdint>
#include <span>

#include "coordinator/text/jinja/value.h"

namespace lockstep::jinja {

// A hash table in the workspace that keeps its keys in order of arrival.
class Dict {
 public:
  struct Entry {
    Value key;
    Value value;
  };

  static Dict* create(size_t capacity = 0);
  static bool is_hashable(const Value& key);

  size_t size() const { return size_; }
  std::span<const Entry> entries() const { return {entries_, size_}; }

  // Both fail on a key that is not hashable.
  const Value* find(const Value& key) const;
  void set(const Value& key, const Value& value);

  // `view` is kKeys, kValues or kItems.
  List list(Kind view) const;

 private:
  void reserve(size_t capacity);
  Entry* locate(const Value& key) const;
  void index(size_t entry);

  Entry* entries_ = nullptr;
  size_t size_ = 0;
  size_t capacity_ = 0;
  // 2 * capacity_ slots, each an entry's number plus one, or 0. A small dict has none.
  uint32_t* slots_ = nullptr;
};

}  // namespace lockstep::jinja

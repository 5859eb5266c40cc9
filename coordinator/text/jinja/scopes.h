#pragma once

#include <cstdint>
#include <vector>

#include "coordinator/text/jinja/value.h"

namespace lockstep::jinja {

// A variable's name, as an index into Program::names.
using Symbol = size_t;

struct ScopeId {
  size_t position = 0;
  uint64_t serial = 0;  // tells apart the scopes that have had this position
};

// A stack of scopes. A variable is set in the top one, and read from the nearest along the chain
// of parents, which for a macro leads to where it was defined.
class Scopes {
 public:
  // Holds a scope open.
  class Entered {
   public:
    explicit Entered(Scopes& scopes) : Entered(scopes, scopes.top()) {}
    // Fails if `parent` has ended.
    Entered(Scopes& scopes, ScopeId parent);
    ~Entered();
    Entered(const Entered&) = delete;
    Entered& operator=(const Entered&) = delete;

   private:
    Scopes& scopes_;
  };

  // `globals` has a value for every symbol, and is the outermost scope.
  explicit Scopes(std::vector<Value> globals) : globals_(std::move(globals)) {}

  ScopeId top() const { return {scopes_.size() - 1, scopes_.back().serial}; }
  Value get(Symbol name) const;
  void set(Symbol name, const Value& value);

 private:
  struct Scope {
    size_t first_binding = 0;
    size_t parent = 0;
    uint64_t serial = 0;
  };
  struct Binding {
    Symbol name;
    Value value;
  };

  std::vector<Value> globals_;
  std::vector<Scope> scopes_{1};
  std::vector<Binding> bindings_;
  uint64_t last_serial_ = 0;
};

}  // namespace lockstep::jinja

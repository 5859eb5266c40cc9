#include "coordinator/text/jinja/scopes.h"

namespace lockstep::jinja {

Scopes::Entered::Entered(Scopes& scopes, ScopeId parent) : scopes_(scopes) {
  auto& stack = scopes.scopes_;
  if (parent.position >= stack.size() || stack[parent.position].serial != parent.serial) {
    fail("a macro was called after the block that defined it had ended");
  }
  stack.push_back({scopes.bindings_.size(), parent.position, ++scopes.last_serial_});
}

Scopes::Entered::~Entered() {
  scopes_.bindings_.resize(scopes_.scopes_.back().first_binding);
  scopes_.scopes_.pop_back();
}

Value Scopes::get(Symbol name) const {
  for (size_t at = scopes_.size() - 1; at > 0; at = scopes_[at].parent) {
    const size_t begin = scopes_[at].first_binding;
    const size_t end = at + 1 < scopes_.size() ? scopes_[at + 1].first_binding : bindings_.size();
    spend((end - begin) / 8);
    for (size_t i = begin; i < end; ++i) {
      if (bindings_[i].name == name) return bindings_[i].value;
    }
  }
  return globals_[name];
}

void Scopes::set(Symbol name, const Value& value) {
  if (scopes_.size() == 1) {
    globals_[name] = value;
    return;
  }
  const size_t begin = scopes_.back().first_binding;
  spend((bindings_.size() - begin) / 8);
  for (size_t i = begin; i < bindings_.size(); ++i) {
    if (bindings_[i].name != name) continue;
    bindings_[i].value = value;
    return;
  }
  bindings_.push_back({name, value});
}

}  // namespace lockstep::jinja

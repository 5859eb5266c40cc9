#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "grammar/clause.h"

// Reads a JSON schema as alternatives, each free of $ref, allOf, anyOf and oneOf.
namespace lockstep::grammar {

// Refuses text that is too deep or wide before it builds anything.
Result<Json> parse_schema(std::string_view text);

class SchemaReader {
 public:
  explicit SchemaReader(const Json& root) : root_(root) {}

  // A value is valid if one of these admits it.
  Result<std::vector<Clause>> clauses(const Schemas& schemas, int depth = 0);

 private:
  using Clauses = std::vector<Clause>;

  // Counts the work of a whole document, which can grow exponentially with its size.
  Status spend(size_t steps);
  Result<Clauses> expand(const Json& schema, int depth);
  Result<Clauses> both(const Clauses& left, const Clauses& right);
  Result<Clauses> either(const Clauses& base, const Json& branches, bool exclusive, int depth);
  Result<bool> excludes(const Clause& written, const Clause& other, int depth);
  Result<bool> property_excludes(const Clause& written, const Clause& other, int depth);
  Result<const Json*> resolve(const std::string& reference);
  Result<size_t> weigh(const Json& schema);

  const Json& root_;
  std::map<const Json*, size_t> weights_;  // the steps that it takes to read each part
  std::map<const Json*, Clauses> expanded_;
  size_t steps_ = 0;
  // While branches are proved apart, a oneOf in their properties is read as anyOf. That admits
  // more, so the proof holds, and a recursive union does not wait on its own proof.
  bool proving_ = false;
};

}  // namespace lockstep::grammar

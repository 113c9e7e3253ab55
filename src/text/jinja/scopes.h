#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "text/jinja/value.h"

namespace tickwise::jinja {

// The variables of a rendering. Each loop iteration, macro call and block has a scope, which also sees the one that
// encloses it in the source. Scopes live on a stack and macros refer to them by number, so they form no cycle.
class Scopes {
 public:
  // Makes a new scope the current one for as long as it lives.
  class Guard {
   public:
    explicit Guard(Scopes& scopes) : Guard(scopes, scopes.stack_.size() - 1) {}
    // For a call of the macro. Refuses one whose defining scope has ended.
    Guard(Scopes& scopes, const Function& macro) : Guard(scopes, scopes.defining_scope(macro)) {}
    ~Guard() { scopes_.stack_.pop_back(); }
    Guard(const Guard&) = delete;
    Guard& operator=(const Guard&) = delete;

   private:
    Guard(Scopes& scopes, std::size_t parent);
    Scopes& scopes_;
  };

  Scopes() : stack_(1) {}

  const Value* find(const Value& name) const;
  void set(const Value& name, Value value) { stack_.back().variables.set(name, std::move(value)); }
  // The macro as defined in the current scope.
  Value define(const Statement& macro) const;

 private:
  struct Scope {
    Dict variables;
    std::size_t parent = 0;
    std::uint64_t serial = 0;
  };

  std::size_t defining_scope(const Function& macro) const;

  std::vector<Scope> stack_;
  std::uint64_t last_serial_ = 0;
};

}  // namespace tickwise::jinja

#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/json.h"

namespace tickwise {

// Typed reading of a JSON object from a model file. A null counts as absent. Every error names the key.
class Fields {
 public:
  // Looks each key up under `prefix`, as in "llama." + "block_count". The object outlives this view.
  explicit Fields(const json::object& object, std::string prefix = {}) : object_(&object), prefix_(std::move(prefix)) {}

  const json::value* find(std::string_view key) const;
  bool is_explicit_null(std::string_view key) const;
  // The key's full name, for messages.
  std::string name(std::string_view key) const;

  std::optional<int> integer(std::string_view key, int lowest, int highest) const;
  std::optional<double> number(std::string_view key, double lowest, double highest) const;
  std::optional<bool> flag(std::string_view key) const;
  std::optional<std::string_view> text(std::string_view key) const;
  std::optional<std::vector<std::string_view>> texts(std::string_view key) const;
  // Of an array of sizes or offsets.
  std::optional<std::vector<std::int64_t>> counts(std::string_view key) const;
  std::optional<Fields> object(std::string_view key) const;

  int required_integer(std::string_view key, int lowest, int highest) const;
  double required_number(std::string_view key, double lowest, double highest) const;
  std::string_view required_text(std::string_view key) const;
  std::vector<std::int64_t> required_counts(std::string_view key) const;

 private:
  template <class Value>
  Value required(std::string_view key, std::optional<Value> value) const;
  [[noreturn]] void refuse_value(std::string_view key, std::string_view expected) const;

  const json::object* object_;
  std::string prefix_;
  std::string parents_;
};

// Runs `action`, and starts the message of any error with `place`.
template <class Action>
auto with_place(std::string_view place, const Action& action) {
  try {
    return action();
  } catch (const Error& error) {
    fail(error.status(), "{}: {}", place, error.what());
  }
}

}  // namespace tickwise

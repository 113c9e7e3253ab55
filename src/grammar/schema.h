#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"
#include "grammar/automaton.h"

namespace tickwise::grammar {

// Sets of JSON's types. A number is an integer or a fraction.
namespace types {
inline constexpr int kNull = 1, kBoolean = 2, kInteger = 4, kFraction = 8, kString = 16, kArray = 32, kObject = 64;
inline constexpr int kNumber = kInteger | kFraction, kAll = 127;
}  // namespace types

int type_of(const json::value& value);
bool same_value(const json::value& a, const json::value& b);

// Schemas within one document, which must all hold.
using Conjunction = std::vector<const json::value*>;

// One way to meet a conjunction, with its references followed and one option taken of each anyOf and oneOf.
struct Branch {
  std::vector<const json::object*> parts;  // Their other keywords must all hold.
  std::vector<const json::value*> rivals;  // Schemas that must not: those of `not`, and oneOf's other options.

  // The keyword's value in each part that has it.
  Conjunction each(std::string_view keyword) const;
  // The values that const and enum leave, if there are such keywords.
  std::optional<std::vector<const json::value*>> values() const;
  std::set<std::string_view> required() const;
  // The greatest value of a keyword such as minItems, and the smallest of one such as maxItems.
  int least(std::string_view keyword) const;
  std::optional<int> most(std::string_view keyword) const;
  int allowed_types() const;
  // Those that keywords such as minLength speak of.
  int described_types() const;
  // The allowed ones, or where no type is named the described ones.
  int intended_types() const;
};

// A JSON Schema document. Its refusals name a place by its JSON pointer, and the caller adds the field.
class Schema {
 public:
  // A lenient one notes what cannot be enforced, where another refuses it.
  Schema(std::string_view text, bool lenient);

  const json::value& root() const { return root_; }
  // The parts of its branches have keywords of the right form.
  std::vector<Branch> branches(const Conjunction& schemas);
  // What `pattern`, `format` and the lengths allow a string to be.
  TextShape text_shape(const Branch& branch);
  // Null if it cannot be enforced. `place` is where the regular expression stands.
  const TextShape* pattern(std::string_view regex, const json::value& place);

  std::string path_of(const json::value& place) const;
  [[noreturn]] void refuse_at(const json::value& place, std::string_view why) const;
  void cannot_enforce(const json::value& place, std::string_view why = {});
  // Of a lenient one: the first place that is not enforced, and how many there are. Empty if there is none.
  std::string unenforced() const;

 private:
  struct Pending {
    const json::value* schema;  // Or the options of a choice.
    int depth;
    bool is_exclusive = false;
  };

  void check_form(const json::object& part) const;
  const json::value& resolve(const json::value& reference) const;
  void expand(Branch branch, std::vector<Pending> pending, std::vector<Pending> choices, int depth,
              std::vector<Branch>& found);

  json::value root_;
  bool lenient_;
  std::map<std::string, std::optional<TextShape>, std::less<>> patterns_;
  std::set<const json::value*> unenforced_;
  std::string first_unenforced_;
};

}  // namespace tickwise::grammar

#include "text/jinja/value.h"

#include <algorithm>
#include <array>
#include <bit>

#include "base/error.h"
#include "text/jinja/operators.h"

namespace tickwise::jinja {
namespace {

constexpr std::size_t kLargestUnindexedDict = 8;
constexpr std::size_t kAllocationOverheadBytes = 32;
constexpr std::size_t kIndexEntryBytes = 64;

template <class Content>
struct Charged {
  Content content;
  MemoryCharge charge;
};

}  // namespace

template <class Content>
void Value::hold(Content content, int depth) {
  check_depth(depth, kMaxValueDepth);
  Budget::spend_steps();
  const auto held = std::make_shared<Charged<Content>>(Charged<Content>{std::move(content), {}});
  held->charge.add(sizeof(*held) + kAllocationOverheadBytes);
  content_ = std::shared_ptr<void>(held, &held->content);
  depth_ = depth;
}

template <class Content>
Content& Value::content(bool is_right_kind, std::string_view expected) const {
  if (!is_right_kind) refuse_as(expected);
  return *static_cast<Content*>(content_.get());
}

Value::Value(String text, Kind kind) : kind_(kind) {
  hold(std::move(text), 0);
}

Value::Value(List items, Kind kind) : kind_(kind) {
  const int depth = items.depth() + 1;
  hold(std::move(items), depth);
}

Value::Value(Dict entries) : kind_(Kind::Dict) {
  const int depth = entries.depth() + 1;
  hold(std::move(entries), depth);
}

Value::Value(Function function) : kind_(Kind::Function) {
  const int depth = function.self.depth() + 1;
  hold(std::move(function), depth);
}

Value::Value(Loop loop) : kind_(Kind::Loop) {
  const int depth = std::max(loop.previous.depth(), loop.next.depth()) + 1;
  hold(std::move(loop), depth);
}

Value Value::undefined(const Value& name) {
  Value result;
  // A request's text stays out of error messages.
  if (name.is_string() && name.as_string().origin() == Origin::Template) result.content_ = name.content_;
  return result;
}

Value Value::boolean(bool value) {
  Value result(Kind::Boolean);
  result.bits_ = value ? 1 : 0;
  return result;
}

Value Value::integer(std::int64_t value) {
  Value result(Kind::Integer);
  result.bits_ = value;
  return result;
}

Value Value::real(double value) {
  Value result(Kind::Float);
  result.bits_ = std::bit_cast<std::int64_t>(value);
  return result;
}

Value Value::pair(Value first, Value second) {
  List items;
  items.push_back(std::move(first));
  items.push_back(std::move(second));
  return Value(std::move(items), Kind::Tuple);
}

Value Value::namespace_of(Dict& fields) {
  Value result(Kind::Namespace);
  result.content_ = std::shared_ptr<void>(std::shared_ptr<void>(), &fields);
  return result;
}

bool Value::is_same(const Value& other) const {
  return kind_ == other.kind_ && bits_ == other.bits_ && content_ == other.content_;
}

bool Value::truth() const {
  if (is_undefined() || is_none()) return false;
  if (is_number()) return as_real() != 0;
  if (is_string()) return !as_string().empty();
  if (has_items()) return is(Kind::Iterator) || !as_list().empty();
  return !is(Kind::Dict) || !as_dict().empty();
}

std::string_view Value::type_name() const {
  static constexpr std::array<std::string_view, 15> kNames = {"undefined", "none", "bool",      "int",   "float",
                                                              "str",       "str",  "list",      "tuple", "view",
                                                              "generator", "dict", "namespace", "loop",  "function"};
  return kNames[static_cast<std::size_t>(kind_)];
}

void Value::require_defined() const {
  if (!is_undefined()) return;
  if (!content_) refuse("a value is undefined");
  refuse("{} is undefined", quote(static_cast<const String*>(content_.get())->view()));
}

void Value::refuse_as(std::string_view expected) const {
  require_defined();
  refuse("expected {}, not {}", expected, type_name());
}

std::int64_t Value::as_integer() const {
  if (!is_integral()) refuse_as("an integer");
  return bits_;
}

double Value::as_real() const {
  if (!is_number()) refuse_as("a number");
  return is(Kind::Float) ? std::bit_cast<double>(bits_) : static_cast<double>(bits_);
}

const String& Value::as_string() const {
  return content<String>(is_string(), "a string");
}
const List& Value::as_list() const {
  return content<List>(has_items(), "a list");
}
const Dict& Value::as_dict() const {
  return content<Dict>(is(Kind::Dict), "a dict");
}
Dict& Value::as_namespace() const {
  return content<Dict>(is(Kind::Namespace), "a namespace");
}
const Loop& Value::as_loop() const {
  return content<Loop>(is(Kind::Loop), "a loop");
}
const Function& Value::as_function() const {
  return content<Function>(is(Kind::Function), "a function");
}

String Value::take_string() && {
  auto& text = content<String>(is_string(), "a string");
  return content_.use_count() == 1 ? std::move(text) : text.substring(0);
}

List Value::take_list() && {
  auto& items = content<List>(has_items(), "a list");
  if (content_.use_count() == 1) return std::move(items);
  List copy;
  copy.append(items);
  return copy;
}

void List::push_back(Value item) {
  Budget::spend_bytes(sizeof(Value));
  charge_.add(sizeof(Value));
  depth_ = std::max(depth_, item.depth());
  items_.push_back(std::move(item));
}

void List::append(const List& other) {
  for (const Value& item : other) push_back(item);
}

std::size_t Dict::position(std::string_view key) const {
  Budget::spend_bytes(key.size());
  if (size() > kLargestUnindexedDict) {
    const auto found = index_.find(key);
    return found == index_.end() ? size() : found->second;
  }
  const auto matches = [&](const auto& entry) {
    return entry.first.is_string() && entry.first.as_string().view() == key;
  };
  return std::find_if(begin(), end(), matches) - begin();
}

std::size_t Dict::position(const Value& key) const {
  if (key.is_string()) return position(key.as_string().view());
  return std::find_if(begin(), end(), [&](const auto& entry) { return equal(entry.first, key); }) - begin();
}

const Value* Dict::find(const Value& key) const {
  const std::size_t at = position(key);
  return at < size() ? &entries_[at].second : nullptr;
}

const Value* Dict::find(std::string_view key) const {
  const std::size_t at = position(key);
  return at < size() ? &entries_[at].second : nullptr;
}

void Dict::set(const Value& key, Value value) {
  if (key.is(Value::Kind::List) || key.is(Value::Kind::Dict)) refuse("a {} cannot be a key", key.type_name());
  depth_ = std::max({depth_, key.depth(), value.depth()});
  const std::size_t at = position(key);
  if (at < size()) {
    entries_[at].second = std::move(value);
    return;
  }
  Budget::spend_steps();
  charge_.add(2 * sizeof(Value));
  entries_.emplace_back(key, std::move(value));
  if (size() <= kLargestUnindexedDict) return;
  for (std::size_t i = at == kLargestUnindexedDict ? 0 : at; i < size(); ++i) {
    if (!entries_[i].first.is_string()) continue;
    charge_.add(kIndexEntryBytes);
    index_.emplace(entries_[i].first.as_string().view(), i);
  }
}

}  // namespace tickwise::jinja

#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <string_view>
#include <utility>
#include <vector>

#include "text/jinja/budget.h"
#include "text/jinja/marked_string.h"

namespace tickwise::jinja {

class Dict;
class List;
struct Function;
struct Loop;

// A Python value. Copies are cheap and share their content, which never changes. The exception is a namespace; that
// is owned by the interpreter and only pointed to, so values form no cycle.
class Value {
 public:
  enum class Kind {
    Undefined,
    None,
    Boolean,
    Integer,
    Float,
    String,
    Markup,  // A string from the `safe` filter. Adding another string to it escapes that one.
    List,
    Tuple,
    View,      // A range, or the keys, values or items of a dict.
    Iterator,  // What `map` and `select` return. It is true even when empty.
    Dict,
    Namespace,
    Loop,
    Function,
  };

  Value() = default;
  explicit Value(String text, Kind kind = Kind::String);
  explicit Value(List items, Kind kind = Kind::List);
  explicit Value(Dict entries);
  explicit Value(Function function);
  explicit Value(Loop loop);

  // `name` is what was looked for. It is kept for the error message.
  static Value undefined(const Value& name);
  static Value none() { return Value(Kind::None); }
  static Value boolean(bool value);
  static Value integer(std::int64_t value);
  static Value real(double value);
  static Value text(std::string_view text, Origin origin = Origin::Template) { return Value(String(text, origin)); }
  static Value pair(Value first, Value second);
  static Value namespace_of(Dict& fields);

  Kind kind() const { return kind_; }
  bool is(Kind kind) const { return kind_ == kind; }
  bool is_undefined() const { return is(Kind::Undefined); }
  bool is_none() const { return is(Kind::None); }
  bool is_integral() const { return is(Kind::Boolean) || is(Kind::Integer); }
  bool is_number() const { return is_integral() || is(Kind::Float); }
  bool is_string() const { return is(Kind::String) || is(Kind::Markup); }
  bool has_items() const { return kind_ >= Kind::List && kind_ <= Kind::Iterator; }
  bool is_same(const Value& other) const;
  bool truth() const;
  std::string_view type_name() const;
  int depth() const { return depth_; }

  // Each of these refuses a value of another kind.
  std::int64_t as_integer() const;
  double as_real() const;
  const String& as_string() const;
  const List& as_list() const;
  const Dict& as_dict() const;
  Dict& as_namespace() const;
  const Loop& as_loop() const;
  const Function& as_function() const;
  [[noreturn]] void refuse_as(std::string_view expected) const;
  void require_defined() const;

  // The content, moved out when no other value shares it. This keeps repeated appending linear.
  String take_string() &&;
  List take_list() &&;

 private:
  explicit Value(Kind kind) : kind_(kind) {}
  template <class Content>
  void hold(Content content, int depth);
  template <class Content>
  Content& content(bool is_right_kind, std::string_view expected) const;

  Kind kind_ = Kind::Undefined;
  int depth_ = 0;
  std::int64_t bits_ = 0;  // A boolean, an integer, or the bits of a float.
  std::shared_ptr<void> content_;
};

class List {
 public:
  void push_back(Value item);
  void append(const List& other);

  std::size_t size() const { return items_.size(); }
  bool empty() const { return items_.empty(); }
  const Value& operator[](std::size_t index) const { return items_[index]; }
  auto begin() const { return items_.begin(); }
  auto end() const { return items_.end(); }
  int depth() const { return depth_; }

 private:
  std::vector<Value> items_;
  int depth_ = 0;
  MemoryCharge charge_;
};

// Keeps the order of insertion.
class Dict {
 public:
  void set(const Value& key, Value value);
  void set(std::string_view key, Value value) { set(Value::text(key), std::move(value)); }
  const Value* find(const Value& key) const;
  const Value* find(std::string_view key) const;

  std::size_t size() const { return entries_.size(); }
  bool empty() const { return entries_.empty(); }
  auto begin() const { return entries_.begin(); }
  auto end() const { return entries_.end(); }
  int depth() const { return depth_; }

 private:
  std::size_t position(const Value& key) const;
  std::size_t position(std::string_view key) const;

  std::vector<std::pair<Value, Value>> entries_;
  // The string keys of a large dict. A tree, because a client could choose keys whose hashes collide.
  std::map<std::string_view, std::size_t> index_;
  int depth_ = 0;
  MemoryCharge charge_;
};

// The variable `loop` in one iteration.
struct Loop {
  std::int64_t index = 0;
  std::int64_t length = 0;
  Value previous;
  Value next;
};

struct Builtin;
struct Statement;

// A builtin with the value that it is bound to, or a macro with the scope that defined it.
struct Function {
  const Builtin* builtin = nullptr;
  Value self;
  const Statement* macro = nullptr;
  std::size_t scope_index = 0;
  std::uint64_t scope_serial = 0;
};

}  // namespace tickwise::jinja

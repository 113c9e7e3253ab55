#include "grammar/answer_rules.h"

#include <deque>
#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "base/units.h"
#include "base/utf8.h"
#include "grammar/gbnf.h"
#include "grammar/regex.h"
#include "grammar/schema_rules.h"

namespace tickwise::grammar {
namespace {

constexpr std::size_t kMaxConstraintBytes = std::size_t{1} << 20;
constexpr std::size_t kMaxToolSchemaBytes = std::size_t{4} << 20;

// Runs what reads one field of the request.
template <class Read>
auto naming_field(const std::string& field, std::string_view context, const Read& read) {
  try {
    return read();
  } catch (const Error& error) {
    refuse_field(field, "{}{}", context, error.what());
  } catch (const Unenforceable& cause) {
    refuse_field(field, "{}it cannot be enforced: {}", context, cause.what());
  }
}

class AnswerWriter {
 public:
  explicit AnswerWriter(const Source& source) : source_(source), format_(source.format) {}

  std::string write() {
    const Symbol text = source_.constraint ? constrained_text(*source_.constraint) : literal("");
    const Symbol calls = add_calls();
    const Symbol root = rules_.declare();
    const auto add = [&](Entry entry, Sequence sequence) {
      sequence.insert(sequence.begin(), literal(std::string(1, static_cast<char>(entry))));
      rules_.add(root, std::move(sequence));
    };
    const auto add_answer = [&](Entry entry, const Symbol& before) {
      add(entry, {before, calls});
      if (!format_.call_required) add(entry, {before, literal(format_.before_text), text});
    };
    add(Entry::Calls, {calls});
    if (source_.holds_answer()) {
      if (format_.start != AnswerFormat::Start::Thinking) add_answer(Entry::Start, literal(""));
      if (format_.start == AnswerFormat::Start::Undecided) add(Entry::Start, {literal(format_.thinking->open)});
      if (format_.start != AnswerFormat::Start::Answering) {
        add_answer(Entry::AfterThinking, literal(format_.thinking->after_close));
      }
    }

    rules_.prune();
    for (const Document& each : documents_) {
      naming_field(each.field, each.context, [&] { each.rules.require_values(rules_, each.schema); });
    }
    if (!rules_.matches_anything(text))
      refuse_field(source_.constraint->field, "no text of a finite length matches it");
    for (const Document& each : documents_) {
      const std::string unenforced = each.schema.unenforced();
      if (!unenforced.empty()) write_log(LogLevel::Warning, "{}: {}{}", each.field, each.context, unenforced);
    }
    return rules_.matches_anything(root) ? rules_.write(root) : "";
  }

 private:
  struct Document {
    std::string field;
    std::string context;
    Schema schema;
    SchemaRules rules;
  };

  Symbol add_document(const std::string& field, const std::string& context, std::string_view text, bool lenient,
                      Notation notation) {
    return naming_field(field, context, [&] {
      Document& document = documents_.emplace_back(Document{field, context, Schema(text, lenient)});
      document.rules = add_schema(rules_, texts_, document.schema, notation, notation != Notation::Json);
      return document.rules.root;
    });
  }

  Symbol constrained_text(const Constraint& constraint) {
    if (constraint.kind == Constraint::Kind::JsonSchema) {
      return add_document(constraint.field, "", constraint.text, false, Notation::Json);
    }
    return naming_field(constraint.field, "", [&] {
      if (constraint.kind == Constraint::Kind::Grammar) return add_gbnf(rules_, constraint.text);
      if (constraint.kind == Constraint::Kind::Regex) return texts_.add(parse_regex(constraint.text, Match::Whole), {});
      if (constraint.choices.empty()) refuse("must not be empty");
      std::vector<Sequence> choices;
      for (const std::string& choice : constraint.choices) {
        if (!is_valid_utf8(choice)) refuse("{} is not UTF-8 text", quote(choice));
        choices.push_back({literal(choice)});
      }
      return rules_.one_of(std::move(choices));
    });
  }

  Symbol add_calls() {
    if (format_.triggers.empty()) return {};
    const CallSyntax& syntax = *format_.calls;
    const Notation notation = syntax.arguments == ArgumentSyntax::Xml     ? Notation::XmlArguments
                              : syntax.arguments == ArgumentSyntax::Gemma ? Notation::Gemma
                                                                          : Notation::LooseJson;
    std::vector<Sequence> ways;
    for (const std::string_view text : syntax.after_name) ways.push_back({literal(text)});
    const Symbol after_name = rules_.one_of(std::move(ways));
    const Symbol after_arguments = literal(syntax.after_arguments);

    std::vector<Symbol> arguments(format_.tools.size());
    std::vector<Sequence> named;
    for (std::size_t index = 0; index < format_.tools.size(); ++index) {
      const AnswerFormat::Callable& tool = format_.tools[index];
      if (!tool.allowed) continue;
      arguments[index] =
          add_document(fmt::format("tools[{}]", index), fmt::format("the schema of {}: ", quote(tool.name)),
                       tool.schema, !source_.strict[index], notation);
      named.push_back({literal(tool.name), after_name, arguments[index]});
    }
    const Symbol call = rules_.one_of({{rules_.one_of(std::move(named)), after_arguments}});
    const Symbol more = rules_.repeated(rules_.one_of({{literal(syntax.separator), call}}),
                                        {0, format_.parallel ? std::nullopt : std::optional(0)});
    std::vector<Sequence> openings;
    for (const AnswerFormat::Trigger& trigger : format_.triggers) {
      openings.push_back(trigger.tool ? Sequence{literal(trigger.marker), arguments[*trigger.tool], after_arguments}
                                      : Sequence{literal(trigger.marker + trigger.rest), call, more});
    }
    return rules_.one_of({{rules_.one_of(std::move(openings)), literal(syntax.closer)}});
  }

  const Source& source_;
  const AnswerFormat& format_;
  Rules rules_;
  TextRules texts_{rules_};
  std::deque<Document> documents_;
};

}  // namespace

std::string Source::key() const {
  std::string key =
      fmt::format("{} {} {} {} {} {}", static_cast<const void*>(format.thinking),
                  static_cast<const void*>(format.calls), static_cast<int>(format.start), format.call_required,
                  format.parallel, constraint ? static_cast<int>(constraint->kind) : -1);
  const auto add = [&](char kind, std::string_view text) {
    key.append(fmt::format("{}{}:", kind, text.size())).append(text);
  };
  if (constraint) {
    add('c', constraint->text);
    for (const std::string& choice : constraint->choices) add('o', choice);
    if (key.size() > kMaxConstraintBytes) {
      refuse_field(constraint->field, "it is over the limit of {}", format_size(kMaxConstraintBytes));
    }
  }
  const std::size_t before_tools = key.size();
  for (std::size_t index = 0; index < format.tools.size(); ++index) {
    const AnswerFormat::Callable& tool = format.tools[index];
    add(strict[index] ? 's' : 'l', tool.name);
    if (tool.allowed) add('p', tool.schema);
    if (key.size() - before_tools > kMaxToolSchemaBytes) {
      refuse_field("tools", "their schemas are over the limit of {}", format_size(kMaxToolSchemaBytes));
    }
  }
  add('b', format.before_text);
  for (const std::string& marker : format.banned) add('x', marker);
  return key;
}

std::string write_rules(const Source& source) {
  return AnswerWriter(source).write();
}

}  // namespace tickwise::grammar

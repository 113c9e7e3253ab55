#include <fmt/core.h>
#include <gmock/gmock.h>

#include "compiled.h"
#include "grammar/effort.h"

namespace tickwise::test {
namespace {

using Texts = std::initializer_list<std::string_view>;

void expect_schema(const char* text, Texts allowed, Texts refused) {
  SCOPED_TRACE(text);
  const Compiled compiled = schema(text);
  for (const std::string_view value : allowed) EXPECT_TRUE(compiled.allows(value)) << value;
  for (const std::string_view value : refused) EXPECT_FALSE(compiled.allows(value)) << value;
}

TEST(Schema, KeysComeInTheirDeclaredOrderWithoutPadding) {
  expect_schema(R"({"properties": {"why": {"type": "string"}, "title": {"type": "null"}, "answer": {"type": "integer"}},
                    "required": ["answer"]})",
                {R"({"why": "", "answer": 1})", R"({"answer": -7})", R"({"title": null, "answer": 0})"},
                {R"({"answer": 1, "why": ""})", R"({"why": ""})", R"({"answer":  1})", R"( {"answer": 1})",
                 "{\n\"answer\": 1}", R"({"answer": 1} )", R"({"answer": 1, "more": 2})", R"({, "answer": 1})"});
}

TEST(Schema, Strings) {
  expect_schema(R"({"type": "string"})", {R"("")", R"("é\n\"\\\/\u00e9\ud83d\ude00")"},
                {"\"\n\"", R"("\x")", R"("\ud83d")", R"("a"b")"});
  expect_schema(R"({"type": "string", "minLength": 2, "maxLength": 4})", {R"("ab")", R"("éééé")", R"("\n\n")"},
                {R"("a")", R"("\n")", R"("abcde")", R"("tribu")"});
  expect_schema(R"({"minLength": 6, "maxLength": 6})", {R"("abcdef")", R"("\t\t\t\t\t\t")"},
                {R"("abcde")", R"("abcdefg")", R"("\t\t\t\t\t\ta")"});
  expect_schema(R"({"maxLength": 0})", {R"("")"}, {R"("a")"});
  expect_schema(R"({"pattern": "b\"+c"})", {R"("b\"c")", R"("a b\"\"c d")"}, {R"("b"c")", R"("bc")"});
  expect_schema(R"({"pattern": "^a.*z$", "minLength": 3, "maxLength": 5})", {R"("abz")", R"("azzzz")"},
                {R"("az")", R"("abcdez")", R"("abcde")"});
  expect_schema(R"({"format": "date"})", {R"("2024-02-29")", R"("1999-12-31")"},
                {R"("2023-02-29")", R"("2024-04-31")"});
  expect_schema(R"({"type": "string", "format": "of my own"})", {R"("x")"}, {"1"});
}

TEST(Schema, AStringThatMissesItsPatternUpToItsGreatestLengthFails) {
  const Compiled compiled = schema(R"({"pattern": "@", "maxLength": 40})");
  const auto write = [&](const std::string& text) {
    grammar::Guide guide = compiled.guide();
    for (const Token token : grammar::tokens_spelling(*tiny_tokenizer(), text)) guide.accept(token);
    guide.accept(tiny_tokenizer()->end_tokens().front());
  };
  EXPECT_NO_THROW(write('"' + times(39, "a") + "@\""));
  EXPECT_THROW(write('"' + times(40, "a") + "@\""), grammar::Failure);
  EXPECT_FALSE(compiled.allows("\"@" + times(40, "a") + '"'));
}

TEST(Schema, Numbers) {
  expect_schema(R"({"type": "number"})", {"0", "-1.5e-7", "12"}, {"01", "1.", "+1", "NaN"});
  expect_schema(R"({"type": "integer", "exclusiveMinimum": -2.5, "maximum": 9007199254740991})",
                {"-2", "9007199254740991"}, {"-3", "9007199254740992", "1.5"});
  expect_schema(R"({"minimum": 0, "exclusiveMinimum": true, "maximum": 1, "multipleOf": 0.25})", {"0.25", "1", "0.50"},
                {"0", "0.3", "1.25"});
}

TEST(Schema, Arrays) {
  expect_schema(R"({"items": {"type": "boolean"}, "minItems": 2, "maxItems": 3})",
                {"[true, false]", "[true, true, true]"}, {"[]", "[true]", "[true, true, true, true]", "[true, 1]"});
  expect_schema(R"({"prefixItems": [{"const": 1}, {"const": 2}], "items": false})", {"[]", "[1]", "[1, 2]"},
                {"[2]", "[1, 2, 3]"});
  expect_schema(R"({"items": [{"const": 1}], "additionalItems": {"const": 3}})", {"[1, 3, 3]"}, {"[3]", "[1, 1]"});
  const Compiled many = schema(R"({"items": {"const": 7}, "minItems": 140, "maxItems": 200})");
  for (const int count : {139, 140, 200, 201}) {
    EXPECT_EQ(many.allows("[7" + times(count - 1, ", 7") + "]"), count == 140 || count == 200) << count;
  }
}

TEST(Schema, Objects) {
  expect_schema(R"({"type": "object", "properties": {}})", {"{}", R"({"a": [1, {"b": null}], "": "x"})"}, {"[]"});
  expect_schema(R"({"properties": {"id": {"const": 1}}, "additionalProperties": {"type": "null"}})",
                {R"({"id": 1, "i": null, "idea": null})"}, {R"({"id": null})", R"({"x": 1})"});
  expect_schema(R"({"patternProperties": {"^x": {"const": 1}}, "propertyNames": {"maxLength": 2}, "maxProperties": 2})",
                {R"({"x": 1, "xy": 1})"}, {R"({"x": 2})", R"({"xyz": 1})", R"({"x": 1, "xa": 1, "xb": 1})"});
  expect_schema(
      R"({"properties": {"a": true, "b": true, "c": false, "d": true}, "minProperties": 2, "maxProperties": 2})",
      {R"({"a": 1, "d": 1})", R"({"b": 1, "d": 1})"},
      {R"({"a": 1})", R"({"a": 1, "c": 1})", R"({"a": 1, "b": 1, "d": 1})"});
  expect_schema(R"({"type": "object", "required": ["a"]})", {R"({"a": 1, "b": 2})"}, {"{}"});
}

TEST(Schema, KeywordsBesideOthersAllHold) {
  expect_schema(R"({"type": "string", "enum": ["a", "bb", 1], "minLength": 2})", {R"("bb")"}, {R"("a")", "1"});
  expect_schema(R"({"enum": [1.5, 7, {"k": [null]}], "maximum": 2})", {"1.5", R"({"k": [null]})"}, {"7"});
  expect_schema(R"({"$ref": "#/$defs/a~1b%20c", "maximum": 5, "$defs": {"a/b c": {"type": "integer", "minimum": 4}}})",
                {"4", "5"}, {"3", "6"});
  expect_schema(R"({"allOf": [{"properties": {"a": {"minimum": 1}}}, {"properties": {"a": {"maximum": 2}, "b": {}}}],
                    "anyOf": [{"required": ["a"]}, {"required": ["b"]}]})",
                {R"({"a": 2})", R"({"b": 9})"}, {"{}", R"({"a": 3})"});
  expect_schema(R"({"anyOf": [{"not": {}}, {"type": "null"}]})", {"null"}, {"1"});
  expect_schema(R"({"oneOf": [{"properties": {"kind": {"const": "a"}}, "required": ["kind"], "type": "object"},
                              {"properties": {"kind": {"const": "b"}}, "required": ["kind"], "type": "object"}, {"type": "null"}]})",
                {R"({"kind": "b"})", "null"}, {R"({"kind": "c"})"});
}

TEST(Schema, RefusalsNameThePath) {
  const auto at_a = [](std::string_view part) {
    return schema(fmt::format(R"({{"properties": {{"a/b": {}}}}})", part));
  };
  for (const std::string_view keyword :
       {R"("uniqueItems": true)", R"("contains": {})", R"("if": {})", R"("dependentRequired": {"x": ["y"]})",
        R"("unevaluatedProperties": false)", R"j("pattern": "(?!x)")j", R"("multipleOf": 0.123456)",
        R"("minProperties": 2)", R"("not": {"const": 1})", R"("$dynamicRef": "#x")"}) {
    const std::string_view name = keyword.substr(1, keyword.find('"', 1) - 1);
    EXPECT_REFUSED(at_a(fmt::format("{{{}}}", keyword)),
                   fmt::format("constraint: #/properties/a~1b/{} cannot be enforced", name));
  }
  EXPECT_REFUSED(at_a(R"({"oneOf": [{"type": "integer"}, {"minimum": 1}]})"), "a~1b/oneOf/1 cannot be enforced");
  EXPECT_REFUSED(at_a(R"({"type": "text"})"), "#/properties/a~1b/type: it must be null, boolean");
  EXPECT_REFUSED(at_a(R"({"maxLength": -1})"), "a~1b/maxLength: it must be a whole number");
  EXPECT_REFUSED(at_a(R"({"pattern": "["})"), "a~1b/pattern: a [ has no ]");
  EXPECT_REFUSED(at_a(R"({"$ref": "#/$defs/gone"})"), "a~1b/$ref: '#/$defs/gone' points at nothing");
  EXPECT_REFUSED(at_a(R"({"$ref": "other.json"})"), "a~1b/$ref: it must be a pointer into this schema");
  EXPECT_REFUSED(at_a("7"), "#/properties/a~1b: a schema must be an object or a boolean");
  EXPECT_REFUSED(schema("{"), "constraint: invalid JSON");
  EXPECT_REFUSED(schema(R"({"$ref": "#"})"), "refers to itself");
  EXPECT_REFUSED(schema(R"({"anyOf": [{"$ref": "#"}, {"type": "null"}]})"), "refers to itself");
  EXPECT_REFUSED(schema(R"({"properties": {"a": {"minimum": 2, "maximum": 1}}, "required": ["a"]})"),
                 "#/properties/a: no value");
  EXPECT_REFUSED(schema(R"({"properties": {"a": {"$ref": "#"}}, "required": ["a"]})"), "no value that can be written");
}

TEST(Schema, AModelIsNeverLedIntoADeadEnd) {
  const Compiled compiled = schema(R"({"properties": {"a": {"minLength": 3, "maxLength": 2}}})");
  EXPECT_EQ(compiled.guide().forced_text(), "{}");
}

}  // namespace
}  // namespace tickwise::test

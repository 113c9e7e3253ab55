#include <fmt/core.h>
#include <gmock/gmock.h>

#include "compiled.h"
#include "grammar/effort.h"

namespace tickwise::test {
namespace {

Compiled gbnf(std::string text) {
  return {Constraint::Kind::Grammar, std::move(text)};
}

TEST(Gbnf, ReadsTheFormat) {
  const Compiled sum = gbnf(R"gbnf(# Left recursion, an empty option, and names that XGrammar has its own use for.
root  ::= root ws [-+] ws Token | Token
Token ::= [1-9] [0-9]{0,2} | true | "\x41b\u00e9" .   # A comment.
true  ::= "(" root
          ")"
ws    ::= | " "
)gbnf");
  for (const char* text : {"1", "12 + (3-456)", "Abé\n"}) EXPECT_TRUE(sum.allows(text)) << text;
  for (const char* text : {"", "1234", "1  + 2", "(1", "Abé"}) EXPECT_FALSE(sum.allows(text)) << text;
}

TEST(Gbnf, RefusalsNameThePlace) {
  EXPECT_REFUSED(gbnf("root ::= a\nb ::= \"x\""), "constraint: the rule 'a' is not defined, at line 1, column 10");
  EXPECT_REFUSED(gbnf("a ::= \"x\""), "no rule named root");
  EXPECT_REFUSED(gbnf("root ::= \"x"), "it ends too early");
  EXPECT_REFUSED(gbnf("root ::= \"x\"\nroot ::= \"y\""), "defined twice");
  EXPECT_REFUSED(gbnf("root ::= (\"x\""), "a ( has no )");
  EXPECT_REFUSED(gbnf("root ::= <[5]>"), "expected a rule's name, a string");
  EXPECT_REFUSED(gbnf("root ::= \"x\" root"), "no text of a finite length");
}

TEST(Limits, DeepAndHugeInputIsRefused) {
  const auto regex = [](std::string text) { return Compiled(Constraint::Kind::Regex, std::move(text)); };
  EXPECT_REFUSED(regex(times(30000, "(")), "nested deeper than the limit of 64");
  EXPECT_REFUSED(gbnf("root ::= " + times(100000, "(")), "nested deeper than the limit of 64");
  EXPECT_REFUSED(schema(times(50000, R"({"items": )")), "nested deeper than the limit of 64");
  EXPECT_REFUSED(regex("a{99999999999999999999}"), "over the limit of 1000000");
  EXPECT_REFUSED(regex("((ab){1000}){1000}"), "too long once its repeats are written out");
  EXPECT_REFUSED(regex("[ab]*a[ab]{40}"), "over 4096 states");
  EXPECT_REFUSED(regex(times(70000, "a")), "at most 65536 bytes");
  EXPECT_REFUSED(gbnf(times(2 << 20, " ")), "constraint: it is over the limit of 1");
  std::string doubling;
  for (int level = 0; level < 40; ++level) {
    doubling += fmt::format(R"("{0}": {{"allOf": [{{"$ref": "#/{1}"}}, {{"$ref": "#/{1}"}}]}}, )", level, level + 1);
  }
  EXPECT_REFUSED(schema("{" + doubling + R"("40": true, "$ref": "#/0"})"), "the grammar grows too large");
}

TEST(Limits, LongChainsAndHugeRepeatsNeedNoStack) {
  std::string rules = "root ::= r0\n";
  std::string definitions;
  for (int link = 0; link < 1500; ++link) {
    rules += fmt::format("r{} ::= r{}\n", link, link + 1);
    if (link < 300) definitions += fmt::format(R"("{}": {{"items": {{"$ref": "#/{}"}}}}, )", link, link + 1);
  }
  EXPECT_TRUE(gbnf(rules + "r1500 ::= \"x\"").allows("x"));
  EXPECT_TRUE(schema("{" + definitions + R"("300": true, "$ref": "#/0"})").allows("[[[]]]"));
  EXPECT_EQ(gbnf(R"(root ::= ("a"{1000000}){1000000})").guide().forced_text(), times(128, "a"));
}

TEST(Limits, TimeAndSizeAreBounded) {
  const std::string wide = "[^x]{0,900}x";
  EXPECT_REFUSED(Compiled(Constraint::Kind::Regex, wide, {.time = {}}),
                 "constraint: the grammar takes too long to compile");
  EXPECT_REFUSED(Compiled(Constraint::Kind::Regex, "a+b", {.grammar_bytes = 10}), "takes too much memory");
}

TEST(Limits, AnAmbiguousGrammarFailsAtTheLimitOfWork) {
  const Compiled compiled = gbnf(R"(root ::= root root root | root root | "a")");
  grammar::Matcher matcher(compiled.rules());
  ASSERT_TRUE(matcher.accept("s"));
  EXPECT_THROW(matcher.accept(times(5000, "a")), grammar::Failure);
}

TEST(Compiler, KeepsTheGrammarsThatWereLastUsed) {
  const AnswerFormat format{.constrained = true};
  const auto compile = [&](grammar::Compiler& compiler, const char* regex) {
    return compiler.compile({Constraint{Constraint::Kind::Regex, regex}, format});
  };
  grammar::Compiler roomy(tiny_tokenizer());
  const std::size_t bytes = compile(roomy, "1").grammar->bytes;
  grammar::Compiler compiler(tiny_tokenizer(), {.cache_bytes = 2 * bytes + 200});
  std::string compiled;
  for (const char* regex : {"1", "2", "1", "3", "1", "2"}) compiled += compile(compiler, regex).is_new ? regex : "-";
  EXPECT_EQ(compiled, "12-3-2");
}

}  // namespace
}  // namespace tickwise::test

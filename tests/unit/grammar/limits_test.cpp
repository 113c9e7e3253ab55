#include <fmt/core.h>
#include <gmock/gmock.h>

#include <atomic>
#include <thread>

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

TEST(Limits, RepeatsOfRepeatsNeedNoStack) {
  EXPECT_TRUE(gbnf("root ::= root?").allows(""));
  EXPECT_TRUE(gbnf("root ::= a \"x\"\na ::= b*\nb ::= a{0,200}").allows("x"));
  EXPECT_TRUE(gbnf("root ::= (\"a\"{2,})?").allows("aaa"));
  EXPECT_FALSE(gbnf("root ::= (\"a\"{2,})?").allows("a"));
  // Unused, so that it is expanded and nothing more.
  EXPECT_TRUE(gbnf("root ::= \"x\"\nchain ::= \"a\"" + times(20000, "?")).allows("x"));
}

TEST(Limits, GrowthIsCountedBeforeItTakesMemory) {
  EXPECT_REFUSED(schema(R"({"allOf": [)" + times(30000, R"({"$ref": "#"},)") + "true]}"), "grows too large");
  EXPECT_REFUSED(schema(R"({"allOf": [)" + times(30000, R"({"anyOf": [true]},)") + "true]}"), "deeper than 64 levels");
  EXPECT_REFUSED(gbnf("root ::= c" + times(8000, " x") + "\nx ::= \"b\"\nc ::= \"a\"" + times(8000, "|\"a\"")),
                 "grows too large");
}

// How many tokens "a" are accepted, and why no more.
std::pair<int, std::string> run_of_a(grammar::Guide guide, bool looks_ahead) {
  const std::vector<Token> guesses(15, grammar::tokens_spelling(*tiny_tokenizer(), "a").at(0));
  int count = 0;
  try {
    for (; count < 150; ++count) {
      if (looks_ahead) guide.prepare(guesses);
      guide.accept(guesses.front());
      if (looks_ahead) guide.forced_text();
    }
  } catch (const grammar::Failure& cause) {
    return {count, cause.what()};
  }
  return {count, ""};
}

TEST(Limits, AnAnswerFailsAtTheSameTokenWithAndWithoutLookingAhead) {
  const std::vector<std::pair<grammar::Budget, std::string>> budgets = {
      {{40'000, 500, SIZE_MAX}, "takes too much work to follow"},
      {{20'000, 15'000, SIZE_MAX}, "takes too much work to follow"},
      {{1'000'000, 1'000'000, 20'000}, "takes too much memory to follow"}};
  for (const char* text : {R"(root ::= root root root | root root | "a")", "root ::= s{200}\ns ::= s s | \"a\""}) {
    const Compiled compiled = gbnf(text);
    for (const auto& [budget, cause] : budgets) {
      const auto plain = run_of_a(compiled.guide(budget), false);
      EXPECT_GT(plain.first, 3) << text;
      EXPECT_EQ(plain.second, cause) << text;
      EXPECT_EQ(run_of_a(compiled.guide(budget), true), plain) << text;
    }
  }
}

TEST(Limits, WorkAddsUpOverTokens) {
  const Compiled compiled = gbnf("root ::= \"a\" root | \"b\"");
  EXPECT_EQ(run_of_a(compiled.guide({200, 200, SIZE_MAX}), false).second, "");
  EXPECT_EQ(run_of_a(compiled.guide({200, 0, SIZE_MAX}), false).second, "takes too much work to follow");
}

Status status_of_compiling(grammar::Compiler& compiler, const std::string& regex) {
  try {
    compiler.compile({Constraint{Constraint::Kind::Regex, regex}, {.constrained = true}});
  } catch (const Error& error) {
    return error.status();
  }
  return Status::Ok;
}

template <class Action>
void on_threads(int count, const Action& action) {
  std::vector<std::jthread> threads(count);
  for (int index = 0; index < count; ++index) threads[index] = std::jthread(action, index);
}

constexpr grammar::CompilerLimits kNoWaiting = {.time = std::chrono::minutes(5), .patience = {}, .long_waiters = 0};

TEST(Compiler, CallersOfOneGrammarShareItsCompileOrItsRefusal) {
  grammar::Compiler compiler(tiny_tokenizer(), kNoWaiting);
  on_threads(8, [&](int) { EXPECT_EQ(status_of_compiling(compiler, "[^x]{0,60}x"), Status::Ok); });
  on_threads(8, [&](int) { EXPECT_EQ(status_of_compiling(compiler, "a("), Status::InvalidArgument); });
  EXPECT_EQ(compiler.attempts(), 2);
  Constraint elsewhere{Constraint::Kind::Regex, "a("};
  elsewhere.field = "other";
  EXPECT_REFUSED(compiler.compile({elsewhere, {.constrained = true}}), "other: ");
}

TEST(Compiler, ABurstWaitsWithinTheLimitsAndIsTurnedAwayPastThem) {
  for (const grammar::CompilerLimits& limits :
       {grammar::CompilerLimits{.time = kNoWaiting.time, .patience = kNoWaiting.time, .long_waiters = 0},
        grammar::CompilerLimits{.time = kNoWaiting.time, .patience = {}, .long_waiters = 7}}) {
    grammar::Compiler compiler(tiny_tokenizer(), limits);
    on_threads(8, [&](int index) {
      EXPECT_EQ(status_of_compiling(compiler, fmt::format("[^x]{{0,9}}{}", index)), Status::Ok);
    });
  }
  grammar::Compiler compiler(tiny_tokenizer(), kNoWaiting);
  std::atomic<bool> turned_away = false;
  on_threads(2, [&](int index) {
    for (int round = 0; round < 2000 && !turned_away; ++round) {
      const std::string regex = fmt::format("[^x]{{0,60}}x{} {}", index, round);
      if (status_of_compiling(compiler, regex) == Status::ResourceExhausted) turned_away = true;
    }
  });
  EXPECT_TRUE(turned_away);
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

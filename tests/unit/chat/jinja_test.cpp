#include <fmt/core.h>
#include <gmock/gmock.h>

#include <ctime>
#include <random>

#include "base/files.h"
#include "base/json.h"
#include "marks.h"
#include "support/errors.h"
#include "support/files.h"
#include "text/jinja/json.h"
#include "text/jinja/template.h"

namespace tickwise::jinja {
namespace {

using test::show_marks;
using test::trusted_part;

// `variables` come from the request.
MarkedText render(std::string_view source, const json::value& variables = json::object(), const Limits& limits = {}) {
  return Template(source).render(from_json(variables, Origin::Request).as_dict(), {.limits = limits});
}

std::string times(std::string_view text, int count) {
  std::string result;
  for (int i = 0; i < count; ++i) result += text;
  return result;
}

// The moment at which the references were recorded.
RenderOptions recorded_options() {
  std::tm local{.tm_sec = 7, .tm_min = 5, .tm_hour = 14, .tm_mday = 9, .tm_mon = 2, .tm_year = 125, .tm_isdst = -1};
  return {.now = std::mktime(&local)};
}

TEST(Jinja, SmallTemplatesRenderOrFailAsInJinja2) {
  const json::object recorded = read_json_file(test::fixture("chat/language.json"));
  const Value variables = from_json(recorded.at("variables"), Origin::Request);
  ASSERT_GT(recorded.at("outputs").as_object().size(), 100U);
  for (const auto& [source, expected] : recorded.at("outputs").as_object()) {
    SCOPED_TRACE(std::string(source));
    try {
      const std::string output = Template(source).render(variables.as_dict(), recorded_options()).text;
      EXPECT_EQ(output, expected.is_null() ? "(an error)" : std::string(expected.as_string()));
    } catch (const Error& error) {
      EXPECT_TRUE(expected.is_null()) << error.what();
    }
  }
}

TEST(Jinja, RealTemplatesRenderOrFailAsInJinja2) {
  const json::object recorded = read_json_file(test::fixture("chat/real_templates.json"));
  ASSERT_GT(recorded.at("hashes").as_object().size(), 100U);
  for (const auto& [name, hashes] : recorded.at("hashes").as_object()) {
    const Template parsed(read_text_file(test::test_data(name)));
    std::size_t index = 0;
    for (const auto& [scenario, variables] : recorded.at("scenarios").as_object()) {
      SCOPED_TRACE(std::string(name) + ", " + std::string(scenario));
      const json::value& expected = hashes.at(index++);
      try {
        const MarkedText output = parsed.render(from_json(variables, Origin::Request).as_dict(), recorded_options());
        EXPECT_EQ(test::fnv1a(output.text), expected.is_null() ? "(an error)" : std::string(expected.as_string()));
        EXPECT_THAT(trusted_part(output), testing::Not(testing::HasSubstr("Zürich")));
      } catch (const Error& error) {
        EXPECT_TRUE(expected.is_null()) << error.what();
      }
    }
  }
}

TEST(Jinja, ErrorsGiveTheLineAndTheCause) {
  EXPECT_REFUSED(render("a\r\nb\n{{ user.name }}"), "line 3: 'user' is undefined");
  EXPECT_REFUSED(render("{#\n#}{{ 'a\n' +\n1 }}"), "line 4: cannot apply '+' to str and int");
  EXPECT_REFUSED(render("{% macro m() %}\n{{ 1 | shout }}{% endmacro %}\n{{ m() }}"), "line 2: unknown filter 'shout'");
  EXPECT_REFUSED(render("\n{{ raise_exception('No\nway') }}"), "the template says: No\\");
  EXPECT_REFUSED(Template("\n{% if a %}\n\nb"), "line 4: expected 'endif', found the end of the template");
  EXPECT_REFUSED(Template("\n{% include 'a' %}"), "line 2: unknown or misplaced tag 'include'");
  EXPECT_REFUSED(Template("\n\n{{ 'a }}"), "line 3: a string is not closed");
  EXPECT_REFUSED(Template("\xFF"), "not valid UTF-8");
}

TEST(Jinja, ErrorsDoNotRepeatTheRequestsText) {
  EXPECT_EQ(test::error_of([] { render("{{ {}[key].x }}", {{"key", "secret"}}); }), "line 1: a value is undefined");
}

TEST(JinjaMarks, CoverExactlyTheRequestsBytes) {
  const json::value variables = {{"s", " a,\"b\" "}, {"d", {{"k", "v"}}}};
  const auto shown = [&](std::string_view source) { return show_marks(render(source, variables)); };
  EXPECT_EQ(shown("{{ '<' + s | trim + '>' ~ s[1] ~ s[1] }}"), "<«a,\"b\"»>«aa»");
  EXPECT_EQ(shown("{{ ('<' ~ s ~ '>').split(',') | join('|') | upper }}"), "<« A»|«\"B\" »>");
  EXPECT_EQ(shown("{{ s.replace(',', '<t>') }}"), "« a»<t>«\"b\" »");
  EXPECT_EQ(shown("{{ '<x>'.replace('x', s[1]) }}"), "<«a»>");
  EXPECT_EQ(shown("{{ [s, 't', d] | tojson }}"), R"(["« a,\"b\" »", "t", {"«k»": "«v»"}])");
  EXPECT_EQ(shown("{{ d }}"), "{'«k»': '«v»'}");
  EXPECT_EQ(shown("{{ '<{}>'.format(d.k) }}{{ '<%s>' % d.k }}"), "<«v»><«v»>");
  EXPECT_EQ(shown("{% macro m(x) %}<{{ x }}>{% endmacro %}{% set y %}{{ m(d.k) }}{% endset %}{{ y[::-1] }}"), ">«v»<");
}

// Each stands for a string, and so does each $ in it.
constexpr std::string_view kOperations[] = {"($ + $)",
                                            "($ ~ $)",
                                            "($ * 2)",
                                            "$[1:]",
                                            "$[:-2]",
                                            "$[::-1]",
                                            "$[1::2]",
                                            "($[3] ~ '')",
                                            "($ | trim)",
                                            "$.strip($)",
                                            "$.lstrip()",
                                            "($ | upper)",
                                            "($ | lower)",
                                            "($ | title)",
                                            "$.title()",
                                            "($ | capitalize)",
                                            "$.replace($[:1], $)",
                                            "($ | replace('t', $))",
                                            "$.split(',')[-1]",
                                            "$.join($.split())",
                                            "$.rsplit('t', 1)[0]",
                                            "($.splitlines() | join($))",
                                            "($.partition(' ') | join)",
                                            "($ | tojson)",
                                            "({$: [$]} | tojson(indent=$))",
                                            "({$: $} | string)",
                                            "([1, 2] | tojson(separators=($, $)))",
                                            "('%s|%9r' % ($, $))",
                                            "'{}{k:>9}'.format($, k=$)",
                                            "($ ~ '{}').format($)",
                                            "($ | indent($, true))",
                                            "$.center(20, ($ ~ 't')[0])",
                                            "$.zfill(20)",
                                            "($ | e)",
                                            "($ | safe + $)",
                                            "($ | list | sort | join)",
                                            "($ | unique | join)",
                                            "($ | reverse)",
                                            "($ | map('upper') | join)",
                                            "([$, $] | max)",
                                            "($ or $)",
                                            "(missing | default($))",
                                            "namespace(a=$).a",
                                            "({$: 1} | first)",
                                            "echo($)",
                                            "$.removeprefix('t')",
                                            "strftime_now($[:9])",
                                            "({$: $} | dictsort | first | join)"};

std::string random_expression(std::mt19937& random, int depth) {
  constexpr std::string_view kLeaves[] = {"a", "b", "'t, t'", "' t\\n'"};
  if (depth == 0) return std::string(kLeaves[random() % std::size(kLeaves)]);
  std::string expression;
  for (const char c : kOperations[random() % std::size(kOperations)]) {
    expression += c == '$' ? random_expression(random, static_cast<int>(random() % depth)) : std::string(1, c);
  }
  return expression;
}

// Only the request holds the letters q and ж, and only the template holds t.
TEST(JinjaMarks, SurviveAnyChainOfOperations) {
  std::mt19937 random(7);
  const json::value variables = {{"a", " qЖ,\"Q ж"}, {"b", "Q<q\r\nж'q "}};
  int marked = 0;
  for (int i = 0; i < 3000; ++i) {
    const std::string source = "{% macro echo(x) %}{{ x }}{% endmacro %}<t>{{ " + random_expression(random, 4) + " }}";
    SCOPED_TRACE(source);
    MarkedText output;
    const std::string error = test::error_of([&] { output = render(source, variables); });
    if (output.text.empty()) {
      EXPECT_THAT(error, testing::HasSubstr("format"));  // A random string with braces is rarely a valid pattern.
      continue;
    }
    EXPECT_EQ(trusted_part(output).find_first_of("qQжЖ"), std::string::npos) << show_marks(output);
    EXPECT_THAT(show_marks(output), testing::StartsWith("<t>"));
    marked += output.untrusted.empty() ? 0 : 1;
  }
  EXPECT_GT(marked, 1500);
}

TEST(JinjaLimits, DeepSyntaxIsRefused) {
  constexpr int kDepth = 10'000;
  const std::pair<const char*, const char*> kPairs[] = {{"(", ")"},  {"[", "]"},   {"{1:", "} "},
                                                        {"f(", ")"}, {"a[", "]"},  {"a|f(", ")"},
                                                        {"-", ""},   {"not ", ""}, {"1 if 1 else ", ""}};
  for (const auto& pair : kPairs) {
    EXPECT_REFUSED(Template("{{ " + times(pair.first, kDepth) + "1" + times(pair.second, kDepth) + " }}"),
                   "limit of 100 levels");
  }
  for (const char* suffix : {".a", "[0]", "()", "|e", " if 1", " is eq(1)"}) {
    EXPECT_REFUSED(Template("{{ a" + times(suffix, kDepth) + " }}"), "limit of 100 levels");
  }
  EXPECT_REFUSED(Template(times("{% if a %}", kDepth)), "limit of 100 levels");
  EXPECT_REFUSED(Template("{% set " + times("(", kDepth) + times(")", kDepth) + " %}"), "limit of 100 levels");
  EXPECT_REFUSED(Template(std::string(kMaxSourceBytes + 1, 'a')), "limit of 1048576 bytes");
}

TEST(JinjaLimits, LongChainsAreNotDeep) {
  EXPECT_EQ(render("{{ 0" + times(" + 1", 5000) + times(" or 1", 5000) + " }}").text, "5000");
  EXPECT_EQ(render("{% if 0 %}" + times("{% elif 0 %}", 5000) + "{% else %}a{% endif %}").text, "a");
}

// Runs `step` 1,000 times, with the namespace `ns` at hand.
std::string looping(std::string_view start, std::string_view step) {
  return fmt::format("{{% set ns = namespace(v={}) %}}{{% for i in range(1000) %}}{}{{% endfor %}}", start, step);
}

TEST(JinjaLimits, DeepRecursionAndDeepValuesAreRefused) {
  EXPECT_REFUSED(render("{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}"), "limit of 1000 levels");
  EXPECT_REFUSED(render("{% macro m(a=m()) %}{% endmacro %}{{ m() }}"), "limit of 1000 levels");
  EXPECT_REFUSED(render("{{ 'a' | map(*['map'] * 100000) }}"), "limit of 100 levels");
  for (const char* wrapped : {"[ns.v]", "{'a': ns.v}", "[ns.v].count", "{(ns.v,): 1}"}) {
    EXPECT_REFUSED(render(looping("1", fmt::format("{{% set ns.v = {} %}}", wrapped))), "limit of 128 levels");
  }
}

// The address sanitizer would report a leak or a stale pointer here.
TEST(JinjaLimits, CyclesAndEscapedMacrosAreSafe) {
  EXPECT_EQ(render("{% set ns = namespace() %}{% set ns.me = [ns] %}{{ ns.me }}{{ ns == ns.me[0] }}").text,
            "[<namespace>]True");
  EXPECT_EQ(render(looping("1", "{% for j in range(50) %}{% set ns.v = namespace(v=ns.v) %}{% endfor %}")).text, "");
  EXPECT_REFUSED(render(looping("1", "{% macro m() %}{% endmacro %}{% set ns.v = m %}") + "{{ ns.v() }}"),
                 "after the block that defined it");
}

TEST(JinjaLimits, WorkAndSizeAreBounded) {
  const auto run = [](const std::string& source) {
    render(source, json::object(), {.steps = 200'000, .string_bytes = 100'000, .memory_bytes = 1'000'000});
  };
  EXPECT_REFUSED(run(looping("range(1000)", "{% for j in ns.v %}{% endfor %}")), "limit of 200000 steps");
  EXPECT_REFUSED(run(looping("'a' * 99999", "{{ 'b' in ns.v }}")), "limit of 200000 steps");
  EXPECT_REFUSED(
      run("{% set a = [] %}{% set b = [] %}" + times("{% set a = [a, a] %}{% set b = [b, b] %}", 60) + "{{ a == b }}"),
      "limit of 200000 steps");
  EXPECT_REFUSED(run(looping("'a'", "{% set ns.v = ns.v ~ ns.v %}")), "limit of 100000 bytes");
  EXPECT_REFUSED(run(looping("'a' * 101", "{{ ns.v }}")), "limit of 100000 bytes");
  EXPECT_REFUSED(run(looping("[1]", "{% set ns.v = ns.v + ns.v %}")), "bytes of memory");
  EXPECT_REFUSED(run(looping("['a' * 9999]", "{% set ns.v = ns.v + [ns.v[0] ~ i] %}")), "bytes of memory");
  EXPECT_NO_THROW(run(looping("'a' * 9999", "{% set freed = ns.v ~ i %}")));
  for (const char* huge :
       {"'ab' * 9223372036854775807", "'a' | center(2 ** 62)", "'%2000000000s' % 1", "[1] | tojson(indent=2 ** 40)"}) {
    EXPECT_REFUSED(render(fmt::format("{{{{ {} }}}}", huge)), "limit of 134217728 bytes");
  }
  EXPECT_REFUSED(render("{{ range(2 ** 62) }}"), "limit of 100000 items");
}

TEST(JinjaLimits, IntegersDoNotOverflow) {
  const json::value edges = {{"big", INT64_MAX}, {"small", INT64_MIN}};
  for (const char* expression : {"big + 1", "small - 1", "big * 2", "-small", "small // -1", "small | abs", "2 ** 63",
                                 "1e19 | int", "'9223372036854775808' | int", "9223372036854775808"}) {
    EXPECT_REFUSED(render(fmt::format("{{{{ {} }}}}", expression), edges), "limit of 64 bits");
  }
  EXPECT_EQ(render("{{ small % -1 }} {{ 1 ** big }} {{ 'abc'[small:big:big] }}{{ 'abc'[::small] }}{{ 'abc'[small] }} "
                   "{{ range(big - 1, big, big) | length }} {{ '' * big }}{{ [] * big }} {{ '-1'.zfill(small) }}",
                   edges)
                .text,
            "0 1 ac 1 [] -1");
}

TEST(JinjaLimits, AppendingInALoopTakesLinearWork) {
  const json::value variables = {{"lines", json::array(10'000, json::string(100, 'a'))}};
  const char* source =
      "{% set ns = namespace(text='', list=[]) %}{% for line in lines %}{% set ns.text = ns.text + line + '.' %}"
      "{% set ns.list = ns.list + [line] %}{% endfor %}{{ ns.text | length }} {{ ns.list | length }}";
  EXPECT_EQ(render(source, variables, {.steps = 500'000}).text, "1010000 10000");
}

}  // namespace
}  // namespace tickwise::jinja

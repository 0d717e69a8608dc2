#include <gtest/gtest.h>
#include <pthread.h>

#include "base/files.hpp"
#include "support/expect_error.hpp"
#include "text/chat/json.hpp"
#include "text/jinja/evaluator.hpp"
#include "text/jinja/parser.hpp"

namespace ingot::jinja {
namespace {

std::string run(std::string_view source, const Limits& limits = {}) {
  return render(parse(source), Dict(), limits).text;
}

std::string times(std::string_view text, int count) {
  std::string result;
  for (int i = 0; i < count; ++i) result += text;
  return result;
}

TEST(Jinja, RendersWhatTransformersRenders) {
  const Value recorded = parse_json_value(read_text_file("tests/text/jinja_cases.json"), "cases");
  const Dict& variables = recorded.dict().get("variables").dict();
  ASSERT_FALSE(recorded.dict().get("cases").list().empty());
  for (const Value& row : recorded.dict().get("cases").list()) {
    const std::string_view source = row.list()[0].text().view();
    const Value& expected = row.list()[1];
    SCOPED_TRACE(source);
    if (expected.is_absent()) {
      EXPECT_THROW(render(parse(source), variables), Error);
    } else {
      EXPECT_NO_THROW(EXPECT_EQ(render(parse(source), variables).text, expected.text().view()));
    }
  }
}

TEST(Jinja, ErrorsNameTheLineAndTheCause) {
  EXPECT_ERROR(run("a\r\n\r\n{{ 1 + }}"), ErrorCode::bad_checkpoint, "line 3: expected an expression");
  EXPECT_ERROR(run("{% for x in y %}\n"), ErrorCode::bad_checkpoint, "expected 'endfor'");
  EXPECT_ERROR(run("{% include 'file' %}"), ErrorCode::bad_checkpoint, "unexpected tag 'include'");
  EXPECT_ERROR(run("\xFF"), ErrorCode::bad_checkpoint, "invalid UTF-8");
  EXPECT_ERROR(run("\n{{ user.name }}"), ErrorCode::invalid_argument, "line 2: 'user' is undefined");
  EXPECT_ERROR(run("{{ raise_exception('No ' ~ 1) }}"), ErrorCode::invalid_argument,
               "refuses the request: No 1");
  EXPECT_ERROR(run("{{ 2 ** 64 }}"), ErrorCode::invalid_argument, "64 bits");
}

TEST(Jinja, BoundsSyntax) {
  const auto deep = [](std::string_view start, std::string_view unit, std::string_view end) {
    return fmt::format("{}{}{}", start, times(unit, 9999), end);
  };
  for (const std::string& source :
       {deep("{{ ", "(", "}}"), deep("{{ ", "not ", "}}"), deep("{{ ", "- ", "}}"), deep("{{ 1", "+1", "}}"),
        deep("{{ a", ".a", "}}"), deep("{% set ", "(", "%}"), deep("", "{% if a %}", "")}) {
    EXPECT_ERROR(parse(source), ErrorCode::bad_checkpoint, "passes the limit") << source.substr(0, 20);
  }
  EXPECT_EQ(run("{% if false %}" + times("{% elif false %}", 9999) + "{% else %}a{% endif %}"), "a");
}

TEST(Jinja, BoundsWorkAndMemory) {
  const auto repeated = [](std::string_view start, std::string_view next) {
    return fmt::format(
        "{{% set ns = namespace(x={}) %}}{{% for i in range(50000) %}}{{% set ns.x = {} %}}{{% endfor %}}",
        start, next);
  };
  const Limits small{.steps = 1'000'000, .memory_bytes = 8 << 20};
  constexpr auto code = ErrorCode::invalid_argument;
  EXPECT_ERROR(
      run("{% set r = range(9999) %}{% for a in r %}{% for b in r %}{% endfor %}{% endfor %}", small), code,
      "1000000 steps");
  EXPECT_ERROR(run(repeated("range(9999)", "ns.x | list"), small), code, "1000000 steps");
  EXPECT_ERROR(run(repeated("[1]", "ns.x + ns.x"), small), code, "memory limit");
  EXPECT_ERROR(run(repeated("'a'", "ns.x ~ ns.x")), code, "a string passes the limit");
  EXPECT_ERROR(run(repeated("1", "[ns.x]")), code, "128 levels");
  EXPECT_ERROR(run(repeated("1", "[ns.x].count")), code, "128 levels");
  EXPECT_ERROR(run("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}"), code, "recursion passes the limit");
  EXPECT_ERROR(run("{% for a in 'a' recursive %}{{ loop(a) }}{% endfor %}"), code,
               "recursion passes the limit");
  EXPECT_EQ(run(repeated("none", "namespace(previous=ns.x, cycle=ns)")), "");
}

TEST(Jinja, CountsWorkThatEvaluatesLittle) {
  const std::string name(50'000, 'a');
  const std::vector<std::pair<std::string, std::string>> cases{
      {"", times("{% with %}{% endwith %}", 1000)},
      {"{% set " + name + " = 1 %}", "{{ " + name + " }}"},
      {"{% set d = {'" + name + "': 1} %}", "{{ d." + name + " }}"},
      {"{% set f = '%' ~ '0' * 50000 ~ '%' %}", "{{ f % () }}"},
  };
  for (const auto& [start, body] : cases) {
    EXPECT_ERROR(run(start + "{% for i in range(1000) %}" + body + "{% endfor %}", {.steps = 100'000}),
                 ErrorCode::invalid_argument, "100000 steps")
        << body.substr(0, 20);
  }
  EXPECT_ERROR(run("{{ range(10000) | map('string') | map('batch', 9) | map('reject') | list | length }}",
                   {.memory_bytes = 3 << 20}),
               ErrorCode::invalid_argument, "memory limit");
}

TEST(Jinja, NeverRoundsALargeInteger) {
  const Value variables = parse_json_value(R"({"n": 123456789012345678901234567890})", "");
  for (const char* source : {"{{ n + 1 }}", "{{ -n }}", "{{ n // 2 }}", "{{ n % 7 }}", "{{ [n] | sum }}",
                             "{{ '%d' % n }}", "{{ '{:5}'.format(n) }}", "{{ n | round(-1) }}"}) {
    EXPECT_ERROR(render(parse(source), variables.dict()), ErrorCode::invalid_argument, "64 bits") << source;
  }
}

/// Runs `action` on the stack that macOS gives a thread. AddressSanitizer's frames are several times as
/// large.
void run_on_a_small_stack(std::function<void()> action) {
  size_t bytes = 512 << 10;
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
  bytes *= 16;
#elif defined(__has_feature)
#if __has_feature(address_sanitizer) || __has_feature(thread_sanitizer)
  bytes *= 16;
#endif
#endif
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, bytes);
  pthread_t thread{};
  const auto start = [](void* function) -> void* {
    (*static_cast<std::function<void()>*>(function))();
    return nullptr;
  };
  ASSERT_EQ(pthread_create(&thread, &attributes, start, &action), 0);
  pthread_join(thread, nullptr);
  pthread_attr_destroy(&attributes);
}

TEST(Jinja, TheDeepestRecursionFitsASmallStack) {
  run_on_a_small_stack([] {
    for (const char* unit : {"(", "[", "{1:", "a[", "a(", "a|b(", "a is b(", "a or b and c<d+e~f*g**h(i="}) {
      const std::string source = "{{ " + times(unit, 99) + times("}", unit[0] == '{' ? 101 : 2);
      EXPECT_ERROR(parse(source), ErrorCode::bad_checkpoint, "passes the limit") << unit;
    }
    for (const char* unit : {"{% for a in a %}", "{% macro a() %}", "{% call a() %}", "{% set a %}"})
      EXPECT_ERROR(parse(times(unit, 99)), ErrorCode::bad_checkpoint, "passes the limit") << unit;

    // At every level, the deepest that a filter goes.
    const std::string start =
        "{% set ns = namespace(x=1) %}{% for i in range(126) %}{% set ns.x = {'a': ns.x} %}{% endfor %}";
    const std::string filters = "{% set a = ns.x | tojson, 'a' | map(*['map'] * 15 + ['upper']) %}";
    for (const std::string& source :
         {"{% macro f() %}" + filters + "{{ f() }}{% endmacro %}{{ f() }}",
          "{% macro g() %}" + filters + "{% endmacro %}{% macro f(a=g(), b=f()) %}{% endmacro %}{{ f() }}",
          "{% macro f() %}" + filters + "{{ " + times("[", 40) + "f()" + times("]", 40) +
              " }}{% endmacro %}{{ f() }}",
          "{% for a in 'a' recursive %}" + filters + "{{ loop('a') }}{% endfor %}"}) {
      EXPECT_ERROR(run(start + source), ErrorCode::invalid_argument, "recursion passes the limit") << source;
    }
  });
}

TEST(Jinja, GrowsAStringInLinearWork) {
  const std::string output =
      run("{% set ns = namespace(s='') %}{% for i in range(50000) %}{% set ns.s = ns.s + '0123456789' %}{% "
          "endfor %}"
          "{{ ns.s }}",
          {.steps = 1'000'000});
  EXPECT_EQ(output, times("0123456789", 50000));
}

}  // namespace
}  // namespace ingot::jinja

#include <gtest/gtest.h>

#include <cmath>

#include "grammar/language.hpp"
#include "support/expect_error.hpp"

namespace ingot::grammar {
namespace {

using Texts = std::initializer_list<std::string_view>;

void expect(std::string_view schema, Texts accepted, Texts rejected, const Notation& notation = {}) {
  Language language(schema, Strictness::refuse, notation);
  for (const std::string_view text : accepted) EXPECT_TRUE(language.has(text)) << schema << " lacks " << text;
  for (const std::string_view text : rejected) EXPECT_FALSE(language.has(text)) << schema << " has " << text;
}

void expect_refusal(std::string_view schema, std::string_view message) {
  EXPECT_ERROR(Language{schema}, ErrorCode::invalid_argument, message) << schema.substr(0, 200);
}

std::string repeat(std::string_view text, int count) {
  std::string all;
  for (int i = 0; i < count; ++i) all += text;
  return all;
}

TEST(Schema, AnyValue) {
  expect("{}",
         {"null", "true", "-1.5e-7", R"("a\n\u00e9\ud83d\ude00\/")", "[]", R"({"a": [1, {"":{}}],"b":2})"},
         {"", "01", "1.", "[1,]", "{,}", R"({"a"})", "[1,  2]", "nul", "\"\n\"", R"("\x")", R"("\ud83d")"});
  expect(R"({"type": ["integer", "null"], "title": "T", "default": 1, "x-note": {}})", {"1", "null"},
         {"1.5", "[]"});
}

TEST(Schema, StringsAreUtf8AndCountCharacters) {
  expect(R"({"type": "string"})", {"\"é€😀\"", "\"\x7f\""},
         {"\"\xC3\"", "\"\xC0\x80\"", "\"\xED\xA0\x80\"", "\"\xF4\x90\x80\x80\"", "\"\x80\""});
  expect(R"({"minLength": 2, "maxLength": 3})", {"\"😀é\"", R"("\n\\\"")", R"("\ud83d\ude00ab")"},
         {"\"😀\"", R"("\u0041")", "\"abcd\"", "1"});
  Language large(R"({"type": "string", "maxLength": 2000000000})");
  EXPECT_TRUE(large.has('"' + repeat("a", 300) + '"'));
}

TEST(Schema, Patterns) {
  expect(R"({"pattern": "b+c"})", {R"("abbcd")", R"("bc")"}, {R"("b c")"});
  expect(R"({"pattern": "^a|z$"})", {R"("ab")", R"("yz")"}, {R"("za")"});
  expect(R"j({"pattern": "^(?:\"|\\\\|\\n){2}[^a-c]\\.$"})j", {R"("\"\\é.")", R"("\n\n\t.")"},
         {R"("\n\nb.")"});
  expect(R"({"pattern": "^\\p{Lu}\\W\\S{1,2}?$"})", {R"("É-é")"}, {R"("é-a")", R"("Aéa")", "\"A-\u00a0\""});
  expect(R"j({"pattern": "^(?=.*\\d)(?!.*\\.\\.)[\\w.]+$"})j", {R"("a.1")"}, {R"("a.b")", R"("a..1")"});
  expect(R"({"pattern": "^a{,2}{x}$|^$"})", {R"("aa{x}")", R"("")"}, {R"("aaa{x}")"});
}

TEST(Schema, PatternsAndLengthsLeaveNoDeadEnd) {
  Language language(R"({"pattern": "^(abc)+x?$", "minLength": 5, "maxLength": 8})");
  EXPECT_TRUE(language.has(R"("abcabcx")"));
  EXPECT_FALSE(language.has_prefix(R"("abcx)"));
  EXPECT_FALSE(language.has_prefix(R"("abcabca)"));
}

TEST(Schema, Formats) {
  expect(R"({"format": "date"})", {R"("2024-02-29")", R"("2000-02-29")", R"("1999-12-31")"},
         {R"("2023-02-29")", R"("1900-02-29")", R"("2024-04-31")", R"("0000-01-01")"});
  expect(R"({"format": "date-time"})", {R"("2024-01-01T23:59:59.5+01:00")"}, {R"("2024-01-01T24:00:00Z")"});
  expect(R"({"format": "email"})", {R"("a.b+c@mail.example.org")"}, {R"("a..b@example.org")", R"("a@b")"});
  expect(R"({"format": "uri"})", {R"("https://example.org:8080/a%20b?c=d#e")"}, {R"("a b")", R"("/a")"});
  expect(R"({"format": "ipv6"})", {R"("::")", R"("fe80::1")"}, {R"("1::2::3")"});
  expect(R"({"type": "integer", "format": "int8"})", {"127", "-128"}, {"128", "-129"});
  expect(R"({"format": "cuid", "pattern": "^c"})", {R"("c1")"}, {R"("d")"});
  expect(R"({"format": "ends_with", "allOf": [{"pattern": "^a"}, {"pattern": "b$"}]})", {R"("ab")"},
         {R"("a")"});
}

TEST(Schema, EveryNumberNearItsBounds) {
  const double bounds[] = {-101, -10, -2.5, -0.05, 0, 0.3, 1, 9.99, 99, 110};
  for (const double low : bounds) {
    for (const double high : bounds) {
      if (low + 1 >= high) continue;
      const std::string range = fmt::format(R"("exclusiveMinimum": {}, "maximum": {})", low, high);
      Language numbers("{" + range + "}");
      Language integers(R"({"type": "integer", )" + range + "}");
      for (int i = -120; i <= 120; ++i) {
        EXPECT_EQ(integers.has(std::to_string(i)), i > low && i <= high) << range << ' ' << i;
        for (const double near : {low, high}) {
          const std::string text = fmt::format("{:.3f}", near + i / 100.0);
          if (text == "-0.000") continue;
          EXPECT_EQ(numbers.has(text), std::stod(text) > low && std::stod(text) <= high)
              << range << ' ' << text;
        }
      }
    }
  }
}

TEST(Schema, NumbersStayInRangeWhenRounded) {
  expect(R"({"exclusiveMinimum": 0, "exclusiveMaximum": 1})", {"0.5", "1e-7", "2.5E-03"},
         {"0", "0.0", "1", "0.99999999999999999", "1e0", "-0.1"});
  expect(R"({"type": "integer", "maximum": 9223372036854775807})", {"9223372036854774784"},
         {"9223372036854775808"});
  expect(R"({"minimum": 1e30})", {"1000000000000000019884624838656", "1e31"}, {"1e29"});
  expect(R"({"minimum": 1e-30, "maximum": 2e-30})", {"0.0000000000000000000000000000015"}, {"0"});
  expect(R"({"minimum": 1, "exclusiveMinimum": true, "multipleOf": 7})", {"7", "1001"}, {"0", "8", "7.5"});
  EXPECT_FALSE(Language(R"({"type": "number"})").has_prefix(repeat("1", 20)));
}

TEST(Schema, EnumsMeetTheirOtherKeywords) {
  expect(R"({"enum": ["a\"", "é", 1.0, null, [1, {"a": 2}]]})",
         {R"("a\"")", "\"é\"", "1", "null", R"([1, {"a": 2}])"}, {R"("a")", "[1]", "true", "[]"});
  expect(R"({"enum": ["a", "bb", 1, 5, 5.5], "minLength": 2, "minimum": 2, "type": ["string", "integer"]})",
         {R"("bb")", "5"}, {R"("a")", "1", "5.5"});
  expect(R"({"enum": [{"a": 1}, {"a": "x"}], "properties": {"a": {"type": "string"}}})", {R"({"a":"x"})"},
         {R"({"a":1})", "{}"});
}

TEST(Schema, Arrays) {
  expect(R"({"items": {"const": 1}, "minItems": 1, "maxItems": 3})", {"[1]", "[1, 1,1]"},
         {"[]", "[1,1,1,1]"});
  expect(R"({"prefixItems": [{"const": 1}, {"const": 2}], "items": false})", {"[]", "[1]", "[1,2]"},
         {"[2]", "[1,2,3]"});
  expect(R"({"items": [{"const": 1}], "additionalItems": {"const": 2}})", {"[1,2,2]"}, {"[1,1]"});
  expect(R"({"items": {"enum": [1, 2, 3]}, "uniqueItems": true, "minItems": 2})", {"[1,3]"},
         {"[1,1]", "[3]"});
  EXPECT_FALSE(Language(R"({"maxItems": 2})").has_prefix("[1,2,"));
}

TEST(Schema, Objects) {
  expect(
      R"({"properties": {"a": {"const": 1}, "b": {"const": 2}, "c": {"const": 3}, "d": false},
             "required": ["b"]})",
      {R"({"b":2})", R"({"a": 1, "b": 2, "c": 3})"},
      {"{}", R"({"b":2,})", R"({"b":2,"d":1})", R"({"b":2,"e":1})", "1"});
  expect(R"({"properties": {"a": {"const": 1}}, "additionalProperties": {"type": "string"}})",
         {R"({"a":1,"ab":"x","":"y"})"},
         {R"({"a":"x"})", R"({"a":1,"a":"x"})", R"({"\u0061":"x"})", R"({"b":1})"});
  expect(
      R"({"patternProperties": {"^x": {"minimum": 1}, "y$": {"maximum": 2}}, "additionalProperties": false})",
      {R"({"x":5,"y":0,"xy":2})"}, {R"({"xy":5})", R"({"z":1})"});
  expect(R"({"propertyNames": {"enum": ["a", "b"]}, "minProperties": 1})", {R"({"b":1})"},
         {"{}", R"({"c":1})"});
  Language counted(
      R"({"properties": {"a": {}, "b": {}, "c": {}}, "required": ["c"],
                       "minProperties": 2, "maxProperties": 2})");
  EXPECT_TRUE(counted.has(R"({"b":1,"c":1})"));
  EXPECT_TRUE(counted.has(R"({"c":1,"a":1})"));
  EXPECT_FALSE(counted.has_prefix(R"({"c":1})"));
  EXPECT_FALSE(counted.has_prefix(R"({"a":1,"b)"));
}

TEST(Schema, OptionalKeysComeAnywhereOnce) {
  const char* schema =
      R"({"properties": {"a": {}, "b": {}, "c": {}, "d": {}, "no": false}, "required": ["b", "d"]})";
  expect(schema, {R"({"b":1,"d":1,"c":1,"a":1})", R"({"c":{"c":1},"b":1,"a":1,"d":1})"},
         {R"({"d":1,"b":1})", R"({"a":1,"b":1,"a":1,"d":1})", R"({"a":1,"b":1})"});
  EXPECT_FALSE(Language(schema).has_prefix(R"({"b":1,"d":1,"c":1,"a":1,)"));
}

TEST(Schema, RestrictedKeysComeOnce) {
  for (const char* names : {R"({"enum": ["a", "ab"]})", R"({"pattern": "^ab?$"})"}) {
    Language language(fmt::format(R"({{"propertyNames": {}}})", names));
    EXPECT_TRUE(language.has(R"({"ab":{"a":1}, "a":2})"));
    EXPECT_FALSE(language.has_prefix(R"({"ab":1,"ab)"));
    EXPECT_FALSE(language.has_prefix(R"({"a":1,"a")"));
    EXPECT_FALSE(language.has_prefix(R"({"ab":1,"a":1,)"));
  }
  expect(R"({"minProperties": 2})", {R"({"a":1,"b":1})"},
         {R"({"a":1})", R"({"a":1,"a":1})", R"({"a":1,"\u0061":1})"});
}

TEST(Schema, SetsHoldNoValueTwice) {
  expect(R"({"uniqueItems": true})",
         {R"(["b", "a", "ab", "", "1", 1, 10, 1.5, 2.0, null])", "[[1,23],[12,3]]", R"(["\n\u0001"])"},
         {R"(["a", "b","a"])", R"(["a","\u0061"])", R"(["/","\/"])", "[1,1.0]", "[1.5,1.50]", "[0,-0]",
          "[0,-0.0]", "[10,1e1]", "[[1,2],[1, 2]]"});
  expect(
      R"({"uniqueItems": true, "items": {"properties": {"x": {"type": "integer"}, "y": {"type": "null"}}}})",
      {R"([{"x":1},{"x":1,"y":null},{}])"},
      {R"([{"x":1},{"x": 1}])", R"([{"x":1,"y":null},{"y":null,"x":1}])"});
  expect(R"({"items": {"enum": [1, 2, 3]}, "uniqueItems": true})", {"[3,1,2]"}, {"[3,1,3]"});
  Language few(R"({"uniqueItems": true, "items": {"type": "integer", "minimum": 9, "maximum": 11}})");
  EXPECT_TRUE(few.has("[11,9,10]"));
  EXPECT_FALSE(few.has_prefix("[11,10,1"));
  EXPECT_FALSE(few.has_prefix("[11,10,9,"));
}

TEST(Schema, DecimalSteps) {
  for (const int step : {1, 5, 25, 150}) {
    Language language(
        fmt::format(R"({{"multipleOf": {}, "minimum": -2.02, "exclusiveMaximum": 11}})", step / 100.0));
    for (int cents = -300; cents < 1200; ++cents) {
      for (const std::string& text : {fmt::format("{}", cents / 100.0), fmt::format("{:.2f}", cents / 100.0)})
        EXPECT_EQ(language.has(text), cents % step == 0 && cents >= -202 && cents < 1100)
            << step << ' ' << text;
    }
    EXPECT_FALSE(language.has("1.501"));
  }
  expect(R"({"type": "integer", "multipleOf": 1.5})", {"3"}, {"1.5", "2"});
  expect(R"({"enum": [0.07, 0.075], "multipleOf": 0.01})", {"0.07"}, {"0.075"});
}

TEST(Schema, NetworksHaveNoHostBits) {
  expect(R"({"format": "ipvanynetwork"})", {R"("172.16.0.0/12")", R"("1.2.3.4/32")", R"("2001:db8::/32")"},
         {R"("172.17.0.0/12")", R"("10.0.0.1/24")", R"("2001:db8::/16")"});
}

TEST(Schema, Combinations) {
  expect(R"({"$defs": {"a/b c": {"properties": {"n": {"minimum": 1}}, "required": ["n"]}},
             "allOf": [{"$ref": "#/$defs/a~1b%20c"}, {"properties": {"n": {"maximum": 2}, "m": {}}}]})",
         {R"({"n":2,"m":0})"}, {R"({"n":3})", R"({"n":0})", "{}"});
  expect(
      R"({"allOf": [{"properties": {"a": {}}, "additionalProperties": false}, {"properties": {"b": {}}}]})",
      {R"({"a":1})"}, {R"({"b":1})"});
  expect(
      R"({"properties": {"a": {}, "b": {}},
             "anyOf": [{"required": ["a"]}, {"required": ["b"]}, {"not": {}}]})",
      {R"({"b":1})"}, {"{}"});
  expect(R"({"oneOf": [{"properties": {"k": {"const": 1}}, "required": ["k"]}, {"type": "null"},
                       {"properties": {"k": {"const": 2}}, "required": ["k"], "type": "object"}], "type": "object"})",
         {R"({"k":1})", R"({"k":2})"}, {"{}", "null"});
  expect(
      R"({"type": "object", "oneOf": [{"properties": {"a": {}}, "required": ["a"]},
                                      {"properties": {"b": {}}, "required": ["b"]}]})",
      {R"({"a":1})"}, {R"({"a":1,"b":1})"});
}

TEST(Schema, AmbiguousRecursionDoesNotDoubleAtEachLevel) {
  Language language(R"({"anyOf": [{"type": "null"}, {"prefixItems": [{"$ref": "#"}, {"const": 1}]},
                                  {"prefixItems": [{"$ref": "#"}, {"const": 2}]}]})");
  EXPECT_TRUE(language.has(repeat("[", 200) + "null" + repeat(",1],2]", 100)));
  EXPECT_FALSE(language.has(repeat("[", 201) + "null" + repeat(",1],2]", 100)));
}

TEST(Schema, OtherNotations) {
  const std::string_view schema =
      R"({"properties": {"s": {"type": ["string", "integer"], "maxLength": 20},
                         "n": {"items": {"type": "string"}}}})";
  expect(schema, {R"({n:[<|"|>"\<|"|>],s:1})"}, {R"({s:1,s:1})", R"({s:<|"|>a<|"|>b<|"|>})"},
         {Notation::Kind::gemma, {"<|\"|>"}});
  expect(schema, {"", "<parameter=s>\n 007\"\n\n</parameter>\n<parameter=n>\n[\"x\"]\n</parameter>\n"},
         {"<parameter=s>\n</parameter>\n</parameter>\n", "<parameter=s>\n1.5\n</parameter>\n"},
         {Notation::Kind::xml});
}

TEST(Schema, RefusesWhatItCannotEnforceByNameAndPath) {
  expect_refusal(R"({"properties": {"a": {"items": {"contains": {}}}}})",
                 R"("contains" at #/properties/a/items)");
  expect_refusal(R"({"$ref": "#/$defs/a", "$defs": {"a": {"if": {}}}})", R"("if" at #/$defs/a)");
  expect_refusal(R"({"not": {"type": "null"}})", R"("not" at #)");
  expect_refusal(R"({"uniqueItems": true, "items": {"type": "object"}})", R"("uniqueItems" at #)");
  expect_refusal(R"({"multipleOf": 1e-30})", R"("multipleOf" at #)");
  expect_refusal(R"({"format": "colour"})", R"("format" at # is "colour")");
  expect_refusal(R"({"maxLength": "3"})", R"("maxLength" at # must be a whole number)");
  expect_refusal(R"({"$ref": "other.json"})", R"("$ref" at #)");
  expect_refusal(R"({"oneOf": [{"type": "integer"}, {"type": "number"}]})", R"("oneOf" at #)");
  expect_refusal(R"({"type": "string", "oneOf": [{"format": "date"}, {"format": "email"}]})",
                 R"("oneOf" at #)");
  for (const char* pattern :
       {"(a", "a)", "[a", "*", "(a)\\\\1", "a(?=b)", "\\\\bx", "(?i)a", "[z-a]", "\\\\p{Han}"}) {
    expect_refusal(fmt::format(R"({{"pattern": "{}"}})", pattern), R"("pattern" at # cannot be enforced)");
  }
  expect_refusal("{", "invalid JSON");
  expect_refusal("[]", "a schema is an object");
}

TEST(Schema, SkipsThoseKeywordsIfAskedTo) {
  Language language(R"({"items": {"type": "integer", "if": {}}, "contains": {}})", Strictness::skip);
  EXPECT_TRUE(language.has("[1,1]"));
  EXPECT_FALSE(language.has("[null]"));
}

TEST(Schema, RefusesWhatNothingSatisfies) {
  for (const char* schema :
       {"false", R"({"enum": []})", R"({"type": "integer", "minimum": 1.2, "maximum": 1.8})",
        R"({"type": "string", "pattern": "^a{3}$", "maxLength": 2})",
        R"({"type": "string", "format": "date", "minLength": 11})",
        R"({"type": "object", "required": ["a"], "additionalProperties": false})",
        R"({"type": "array", "uniqueItems": true, "minItems": 3, "items": {"type": "boolean"}})",
        R"({"type": "array", "uniqueItems": true, "minItems": 3, "items": {"pattern": "^a?$"}})",
        R"({"type": "object", "minProperties": 3, "propertyNames": {"enum": ["a", "b"]}})",
        R"({"type": "object", "properties": {"a": {"$ref": "#"}}, "required": ["a"]})"}) {
    expect_refusal(schema, "no value can satisfy it");
  }
}

/// `format` for each number below `count`, with commas between.
std::string listed(std::string_view format, int count) {
  std::string all;
  for (int i = 0; i < count; ++i) all += (i > 0 ? "," : "") + fmt::format(fmt::runtime(format), i);
  return all;
}

TEST(Schema, LongOneOfsAndSharedDefinitionsTakeLinearWork) {
  const auto tagged = [](int count) {
    return R"({"type": "object", "required": ["k"], "oneOf": [)" +
           listed(R"({{"properties": {{"k": {{"const": {}}}}}}})", count) + "]}";
  };
  const auto titled = [](int count) { return R"({"oneOf": [)" + listed(R"({{"const": {}}})", count) + "]}"; };
  const auto shared = [](int count) {
    return R"({"$defs": {"e": {"enum": [)" + listed(R"("{}")", count) + R"(]}}, "properties": {)" +
           listed(R"("{}": {{"anyOf": [{{"$ref": "#/$defs/e"}}, {{"type": "null"}}]}})", count) + "}}";
  };
  for (const auto schema : {+tagged, +titled, +shared}) {
    EXPECT_LT(Language(schema(2000)).grammar.work().spent(),
              12 * Language(schema(200)).grammar.work().spent())
        << schema(1);
  }
}

TEST(Schema, BranchesWithEqualOrUnrelatedTagsAreStillCompared) {
  expect_refusal(R"({"oneOf": [{"const": 1e16}, {"const": 2}, {"const": 10000000000000000}]})",
                 "schemas 0 and 2");
  expect_refusal(R"({"oneOf": [{"const": 1}, {"type": "integer"}]})", "schemas 0 and 1");
  expect_refusal(R"({"type": "object", "required": ["a", "b"],
                     "oneOf": [{"properties": {"a": {"const": 1}}}, {"properties": {"b": {"const": 2}}}]})",
                 "schemas 0 and 1");
}

TEST(Schema, AnElementsKeyIsNoLongerThanTheParserReads) {
  const auto element = [](int length) {
    return "<parameter=" + repeat("😀", length) + ">\n1\n</parameter>\n";
  };
  expect("{}", {element(64)}, {element(65)}, {Notation::Kind::xml, {"\""}, true});
}

TEST(Schema, AnUnlistedElementsStringDoesNotLookLikeItsOtherTypes) {
  expect(
      R"({"properties": {"": {"type": "string"}}, "additionalProperties": {"type": ["string", "integer"], "maximum": 0}})",
      {"<parameter=k>\nx\n</parameter>\n"}, {"<parameter=k>\n8\n</parameter>\n"}, {Notation::Kind::xml});
}

TEST(Schema, Limits) {
  expect_refusal(R"({"type": [)" + listed(R"("null")", 100) + "]}", "must be a JSON type or a list of them");
  expect_refusal(R"({"const": [)" + repeat("0,", 700'000) + "0]}", "too complex");
  expect_refusal(R"({"anyOf": [{"$ref": "#"}]})", "refers to itself");
  expect_refusal(repeat(R"({"items":)", 200) + "{}" + repeat("}", 200), "nests deeper");
  expect_refusal("{}" + std::string(kMaxSchemaBytes, ' '), "the limit is");
  expect_refusal(R"({"pattern": "a.{40}$"})", "too complex");
  expect_refusal(R"({"pattern": ")" + repeat("(", 100) + "\"}", "nest deeper");
  expect_refusal(R"({"minItems": 1000000000})", "too complex");
  expect_refusal(R"({"allOf": [)" + repeat(R"({"anyOf": [{}, {}]},)", 40) + "{}]}", "too complex");
}

}  // namespace
}  // namespace ingot::grammar

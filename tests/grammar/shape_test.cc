#include <algorithm>

#include "tests/grammar/vocabulary.h"

namespace lockstep::grammar {
namespace {

using testing::HasSubstr;
using Texts = std::vector<std::string>;

// Through the masks, a byte at a time, as a model would write it.
bool can_write(const Shape& shape, std::string_view text) {
  Matcher matcher = matcher_of(shape);
  for (const unsigned char byte : text) {
    if (std::ranges::count(allowed(matcher), byte) == 0) return false;
    EXPECT_TRUE(matcher.accept(byte));
  }
  return matcher.may_end();
}

std::string times(int count, std::string_view text) {
  std::string all;
  for (int i = 0; i < count; ++i) all += fmt::format(fmt::runtime(text), i);
  return all;
}

struct Language {
  Shape shape;
  Texts in;
  Texts out;
};

void check(const std::vector<Language>& languages) {
  for (const auto& [shape, in, out] : languages) {
    for (const std::string& text : in) EXPECT_TRUE(can_write(shape, text)) << shape.source << text;
    for (const std::string& text : out)
      EXPECT_FALSE(can_write(shape, text)) << shape.source << text;
  }
}

TEST(Shape, StringsAreValidJsonAndUtf8) {
  const Texts broken = {"\"\x01\"",     "\"\t\"",           "\"\xed\xa0\x80\"",
                        "\"\xc0\xa2\"", "\"\xe0\x80\x80\"", "\"\xf4\x90\x80\x80\"",
                        "\"\xc3\"",     R"("\ud800")",      R"("\udc00")",
                        R"("\x41")",    R"("a"b")"};
  const Texts good = {R"("é😀")", R"("a\n\"")"};
  check({{json(R"({"type":"string"})"), {R"("")", R"("\ud83d\ude00\u00e9\/")"}, broken},
         {json(R"({"minLength":1})"), good, broken},
         {json(R"({"minLength":2,"maxLength":500})"), good, broken},
         {json(R"({"pattern":"^[\\s\\S]*$"})"), good, {broken.begin() + 1, broken.end()}}});
}

TEST(Shape, FollowsSchemas) {
  check({
      {json_object(),
       {"{}", "{\n  \"a\": [1.5e3, {\"b\": null}]\n}"},
       {"[]", " {}", "{} ", "{  }"}},
      {json(R"({"minLength":2,"maxLength":3})"), {R"("ab")", R"("é😀c")"}, {R"("é")", R"("abcd")"}},
      {json(R"({"maxLength":16})"), {R"("a\nb\n")"}, {R"("abcdefgh\nabcdefgh")"}},
      {json(R"({"pattern":"^ab"})"), {R"("ab")", R"("abc")"}, {R"("cab")"}},
      {json(R"({"pattern":"^a\"\\\\$"})"), {R"("a\"\\")"}, {R"("a"\")"}},
      {json(R"({"pattern":"^x[a-z]*$","maxLength":3})"), {R"("xab")"}, {R"("xabc")"}},
      {json(R"({"type":"string","format":"date"})"),
       {R"("2024-02-29")", R"("1999-12-31")"},
       {R"("2023-02-29")", R"("2024-04-31")", R"("0000-01-01")"}},
      {json(R"({"type":"string","format":"mine","title":"t","default":1,"x-y":[]})"),
       {R"("a")"},
       {"1"}},
      {json(R"({"type":"integer","minimum":-2,"exclusiveMaximum":9.5})"),
       {"-2", "9"},
       {"-3", "10", "1.0"}},
      {json(R"({"type":"number","minimum":0,"exclusiveMinimum":true})"),
       {"0.01", "7"},
       {"0", "0.0"}},
      {json(R"({"type":"integer","multipleOf":7,"minimum":1})"), {"7", "7007"}, {"0", "-7", "15"}},
      {json(R"({"type":"string","enum":["a",1,"long"],"maxLength":2})"),
       {R"("a")"},
       {"1", R"("long")"}},
      {json(R"({"const":null})"), {"null"}, {"0"}},
      {json(R"({"items":{"const":1},"minItems":1,"maxItems":2})"),
       {"[1]", "[1, 1]"},
       {"[]", "[1,1,1]"}},
      {json(R"({"items":[{"const":1},{"const":2}],"additionalItems":false})"),
       {"[]", "[1,2]"},
       {"[2]", "[1,2,3]"}},
      {json(R"({"properties":{"z":{},"m":false,"a":{}},"required":["a"]})"),
       {R"({"a":1})", R"({"z":1,"a":1})"},
       {"{}", R"({"z":1})", R"({"m":1,"a":1})", R"({"a":1,"a":1})"}},
      {json(R"({"additionalProperties":{"const":1},"propertyNames":{"enum":["k"]}})"),
       {R"({"k":1})"},
       {R"({"j":1})", R"({"k":2})"}},
      {json(
           R"({"$ref":"#/$defs/a%20b","maximum":3,"$defs":{"a b":{"type":"integer","minimum":2}}})"),
       {"2", "3"},
       {"1", "4"}},
      {json(R"({"type":"array","items":{"$ref":"#"}})"), {"[[],[[]]]"}, {"[1]"}},
      {json(R"({"anyOf":[{"not":{}},{"type":"null"}]})"), {"null"}, {"1"}},
      {json(R"({"type":"object","discriminator":{"propertyName":"k"},"oneOf":[
               {"properties":{"next":{"$ref":"#"},"k":{"const":1}},"required":["next"]},
               {"properties":{"k":{"const":2}}}]})"),
       {R"({"next":{"k":2},"k":1})"},
       {"{}", R"({"k":1})"}},
  });
}

TEST(Shape, FollowsTextsAndCompositions) {
  const ArgumentTags tags{"<k>", "</k><v>", "</v>\n"};
  check({
      {regex(R"(^(?:\d{2,3}|é+)\.?$)"), {"12", "123.", "éé"}, {"1", "1234", ""}},
      {regex(".{0,200}"), {"", std::string(200, 'a')}, {std::string(201, 'a'), "\n"}},
      {choice({"a \"b\"", "a", "\\n"}), {"a", "a \"b\"", "\\n"}, {"a ", "\n"}},
      {ebnf("root ::= sum # all\r\nsum ::= sum \"+\" [0-9]\n  | [0-9]{1,2}"),
       {"12+3+4"},
       {"1+", "123"}},
      {sequence({text_until("</t>"), whitespace(), json_object()}),
       {"a<</</t>\n\n{}", "</t>{}"},
       {"{}", "</t>a</t>{}", "</t>\n\n\n\n\n{}"}},
      {repeat(one_of({literal("ab"), literal("c")}), 1, 2), {"ab", "cab"}, {"", "ccc"}},
      {arguments(""), {"{}"}, {R"({"a":1})"}},
      {arguments("{}"), {R"({"a":1})"}, {"1"}},
      {tagged_arguments(R"({"properties":{"s":{"type":"string"},"n":{"type":"integer"},
                                          "e":{"enum":["x"]}},"required":["s"]})",
                        tags),
       {"<k>s</k><v>\"<b>\n</v>\n", "<k>s</k><v></v>\n<k>n</k><v>1</v>\n<k>e</k><v>x</v>\n"},
       {"", "<k>s</k><v></v></v>\n", "<k>s</k><v></v>\n<k>n</k><v>a</v>\n"}},
      {tagged_arguments(R"({"properties":{"o":{"type":["string","null"]},"e":{"enum":["x",1]}}})",
                        {"<k>", "</k><v>", "</v>\n", "</k><json>"}),
       {"<k>o</k><v>a</v>\n<k>e</k><v>x</v>\n", "<k>o</k><json>null</v>\n<k>e</k><json>1</v>\n"},
       {"<k>o</k><json>\"a\"</v>\n", "<k>e</k><v>1</v>\n", "<k>e</k><json>x</v>\n"}},
  });
}

TEST(Shape, WritesArgumentsAsElements) {
  check({
      {element_arguments(R"({"properties":{"s":{"type":"string"},"l":{"type":"array","maxItems":2,
                            "items":{"properties":{"n":{"type":"integer"}}}}},"required":["s"]})",
                         "#"),
       {"#<s><a>\"\n#</s>", "#<s>#</s>#<l>#</l>",
        "#<s>a#</s>#<l>#<item>#<n>1#</n>#</item>#<item>#</item>#</l>"},
       {"", "#<s>a#</l>", "#<s>##</s>", "#<s>#</s>#<l>[]#</l>",
        "#<s>#</s>#<l>#<item>#<n>a#</n>#</item>#</l>",
        "#<s>#</s>#<l>#<item>#</item>#<item>#</item>#<item>#</item>#</l>"}},
      {element_arguments(R"({"properties":{"c":{"const":{"k":["a",true]}}},"required":["c"]})",
                         "#"),
       {"#<c>#<k>#<item>a#</item>#<item>true#</item>#</k>#</c>"},
       {"#<c>#</c>"}},
      {element_arguments("{}", "#"), {"", "#<a>#<b>c#</b>#</a>"}, {"a", "#<a>#<b>c#</b>"}},
      {element_arguments("", "#"), {""}, {"#<a>#</a>"}},
  });
}

TEST(Shape, EqualTaggedParametersShareTheirRule) {
  const ArgumentTags tags{"<k>", "</k><v>", "</v>"};
  const std::string made =
      must(make(one_of({tagged_arguments(R"({"properties":{"a":{"maxLength":200}}})", tags),
                        tagged_arguments(R"({"properties":{"b":{"maxLength":200}}})", tags)})));
  ASSERT_NE(made.find("{0,200}"), made.npos);
  EXPECT_EQ(made.find("{0,200}"), made.rfind("{0,200}"));
}

TEST(Shape, RefusalsNameTheirCause) {
  const std::vector<std::pair<Shape, std::string>> cases = {
      {json("{"), "not valid JSON"},
      {json("3"), "an object or a boolean"},
      {json("false"), "no output"},
      {json(R"({"type":"text"})"), "'type' must be"},
      {json(R"({"required":[1]})"), "'required' must be"},
      {json(R"({"properties":{"tags":{"type":"array","uniqueItems":true}}})"),
       "'tags': 'uniqueItems'"},
      {json(R"({"not":{"const":1}})"), "'not'"},
      {json(R"({"if":{}})"), "'if'"},
      {json(R"({"contains":{}})"), "'contains'"},
      {json(R"({"dependentRequired":{}})"), "'dependentRequired'"},
      {json(R"({"multipleOf":0.1})"), "'multipleOf'"},
      {json(R"({"multipleOf":3,"maximum":5})"), "'multipleOf'"},
      {json(R"({"type":"object","minProperties":2})"), "'minProperties'"},
      {json(R"({"properties":{"a":{}},"patternProperties":{"a":false}})"), "'patternProperties'"},
      {json(R"({"oneOf":[{"type":"integer"},{"type":"number"}]})"), "'oneOf'"},
      {json(R"({"pattern":"^a+b+$","maxLength":5})"), "'maxLength'"},
      {json(R"({"minLength":100001})"), "'minLength'"},
      {json(R"({"$ref":"other.json"})"), "into the same schema"},
      {json(R"({"$ref":"#/$defs/a"})"), "does not exist"},
      {json(R"({"anyOf":[{"$ref":"#"}]})"), "leads back to itself"},
      {json(R"({"type":"object","properties":{"a":{"$ref":"#"}},"required":["a"]})"), "no output"},
      {json(std::string(100'000, '[')), "over 64 deep"},
      {json("{" + times(1000, R"("p{}":1,)") + R"("q":1})"), "over 1000 members"},
      {json(R"({"enum":[)" + times(5000, "{},") + "0]}"), "over 5000 members"},
      {json(R"({"allOf":[)" + times(30, R"({{"anyOf":[{{"minimum":{0}}},{{"maximum":{0}}}]}},)") +
            "{}]}"),
       "too many ways"},
      {json(std::string(600'000, ' ')), "over 524288 bytes"},
      {arguments(R"({"type":"string"})"), "must describe an object"},
      {regex("(a"), "not closed"},
      {regex("a**"), "nothing to repeat"},
      {regex("(?!a)b"), "lookahead"},
      {regex(R"((a)\1)"), "\\1 is not supported"},
      {regex("a^b"), "only at the ends"},
      {regex(R"(\ud800)"), "no Unicode character"},
      {regex("a{99999999999}"), "limit of 100000"},
      {regex(times(100, "a{{200}}")), "add up"},
      {regex(std::string(4000, '(')), "over 64 deep"},
      {regex(std::string(5000, 'a')), "limit is 4096"},
      {ebnf("start ::= \"a\""), "'root' is not defined"},
      {ebnf("root ::= Token(1)"), "not defined"},
      {ebnf("root ::= \"a\" root"), "no output"},
      {ebnf("r ::= \"\" root ::= " + times(11'000, "r*")), "over 10000 rules"},
      {choice({}), "no output"},
      {choice({"\xff"}), "UTF-8"},
      {choice(Texts(5001)), "over 5000 choices"},
  };
  for (const auto& [shape, cause] : cases) EXPECT_THAT(error_of(make(shape)), HasSubstr(cause));
}

}  // namespace
}  // namespace lockstep::grammar

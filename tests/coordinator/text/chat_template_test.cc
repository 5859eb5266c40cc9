#include "coordinator/text/chat_template.h"

#include <nlohmann/json.hpp>
#include <thread>

#include "coordinator/text/jinja/template.h"
#include "coordinator/text/tokenizer/byte_alphabet.h"
#include "coordinator/text/tokenizer/spec.h"
#include "coordinator/text/tokenizer/tokenizer.h"
#include "tests/support/results.h"
#include "tests/support/temp_folder.h"

namespace lockstep {
namespace {

using Json = nlohmann::ordered_json;
using Files = std::map<std::string, std::string>;
using testing::HasSubstr;

const Json kMessages = Json::parse(R"([{"role": "user", "content": "hi"}])");
const Json kTools = Json::parse(R"([{"type": "function"}])");

constexpr char kConfig[] = "tokenizer_config.json";
constexpr char kJinja[] = "chat_template.jinja";
constexpr char kToolJinja[] = "additional_chat_templates/tool_use.jinja";
constexpr char kInline[] = R"({"chat_template": "inline"})";
constexpr char kNamed[] = R"({"chat_template": [{"name": "tool_use", "template": "tools"},
    {"name": "default", "template": "plain"}, {"name": "rag", "template": "rag"}]})";

std::string repeated(std::string_view text, int count) {
  std::string result;
  for (int i = 0; i < count; ++i) result += text;
  return result;
}

Result<std::optional<ChatTemplate>> load(const Files& files, std::string flag = "") {
  const TempFolder folder;
  for (const auto& [name, bytes] : files) folder.write(name, bytes);
  if (files.contains(flag)) flag = folder.path() / flag;
  return ChatTemplate::load(folder.path(), flag);
}

Result<std::string> render(std::string_view source, const Json& messages,
                           const jinja::Limits& limits) {
  LS_ASSIGN(const auto parsed, jinja::Template::parse(source));
  LS_ASSIGN(auto rendering, parsed.render({{"messages", &messages}}, {}, limits));
  return std::move(rendering.text);
}

TEST(ChatTemplate, FindsItsSource) {
  const struct {
    Files files;
    std::string flag, plain, with_tools;
  } cases[] = {
      {{{kConfig, kInline}}, "", "inline", "inline"},
      {{{kConfig, kNamed}}, "", "plain", "tools"},
      {{{kConfig, R"({"chat_template": {"default": "a", "tool_use": "b"}})"}}, "", "a", "b"},
      {{{kConfig, kNamed}, {kJinja, "file"}}, "", "file", "file"},
      {{{kJinja, "file"}, {kToolJinja, "tool file"}}, "", "file", "tool file"},
      {{{kConfig, "{}"}, {"chat_template.json", kInline}}, "", "inline", "inline"},
      {{{kConfig, kNamed}, {"chat_template.json", kInline}}, "", "plain", "tools"},
      {{{kJinja, "\xef\xbb\xbf{% if 1 %}\r\na\r\nb{% endif %}\r\n"}}, "", "a\nb", "a\nb"},
      {{{kJinja, "{% broken"}, {"mine.txt", "mine"}}, "mine.txt", "mine", "mine"},
      {{{"mine.json", kNamed}}, "mine.json", "plain", "tools"},
      {{{kConfig, kNamed}}, "{{ messages[0].content }}{#" + repeated(" ", 5000) + "#}", "hi", "hi"},
      {{{kConfig, kNamed}}, "rag", "rag", "rag"},
  };
  for (const auto& [files, flag, plain, with_tools] : cases) {
    const ChatTemplate loaded = must(load(files, flag)).value();
    EXPECT_EQ(must(loaded.render({.messages = &kMessages})), plain);
    EXPECT_EQ(must(loaded.render({.messages = &kMessages, .tools = &kTools})), with_tools);
  }
}

TEST(ChatTemplate, MayBeAbsent) {
  EXPECT_FALSE(must(load({})));
  EXPECT_FALSE(must(load({{kConfig, "{}"}})));
  EXPECT_FALSE(must(load({{kConfig, R"({"chat_template": null})"}})));
  EXPECT_FALSE(must(load({{kConfig, R"({"chat_template": ""})"}})));
  const ChatTemplate for_tools = must(load({{kToolJinja, "tools"}})).value();
  EXPECT_THAT(error_of(for_tools.render({.messages = &kMessages})), HasSubstr("--chat-template"));
}

TEST(ChatTemplate, IsBuiltInWhereTheMakersPublishNone) {
  const TempFolder folder;
  const auto text = [&](std::string_view flag, std::string_view type) {
    const auto loaded = must(ChatTemplate::load(folder.path(), flag, type));
    return loaded ? must(loaded->render({.messages = &kMessages})) : "none";
  };
  const std::string asked = "<｜begin▁of▁sentence｜><｜User｜>hi<｜Assistant｜>";
  EXPECT_EQ(text("", "deepseek_v4"), asked + "<think>");
  EXPECT_EQ(text("", "deepseek4"), asked + "<think>");
  EXPECT_EQ(text("", "deepseek_v32"), asked + "</think>");
  EXPECT_EQ(text("", "deepseek_v3"), "none");
  folder.write(kJinja, "its own");
  EXPECT_EQ(text("", "deepseek_v4"), "its own");
  EXPECT_EQ(text("deepseek_v4", "llama"), asked + "<think>");
}

TEST(ChatTemplate, NamesWhatItCannotLoad) {
  const struct {
    Files files;
    std::string flag, error;
  } cases[] = {
      {{{kJinja, "a\n\n{% import 'b' %}"}}, "", ".jinja: chat template, line 3: the tag 'import'"},
      {{{kJinja, "\n{% if 1 %}\n\n"}}, "", "line 2: the block lacks its 'endif'"},
      {{{kJinja, "\n\xff"}}, "", "line 2: the template is not valid UTF-8"},
      {{{kJinja, repeated("a", (1 << 20) + 1)}}, "", "the limit is 1048576"},
      {{{kJinja, "\r\n"}}, "", "chat_template.jinja is empty"},
      {{{"mine.txt", ""}}, "mine.txt", "mine.txt is empty"},
      {{{kConfig, "{"}}, "", "tokenizer_config.json is not valid JSON"},
      {{{kConfig, R"({"chat_template": 3})"}}, "", "chat_template must be a string"},
      {{{kConfig, R"({"chat_template": [{"name": "a"}]})"}}, "", "chat_template must be a string"},
      {{{kConfig, kInline}}, "typo.jinja", "'typo.jinja' is not a file"},
      {{{"mine.json", "{}"}}, "mine.json", "mine.json has no default chat_template"},
      {{}, "{{ 1 | nope }}", "--chat-template: chat template, line 1: the filter or test 'nope'"},
  };
  for (const auto& [files, flag, error] : cases) {
    EXPECT_THAT(error_of(load(files, flag)), HasSubstr(error));
  }
}

TEST(ChatTemplate, RefusesBadPrompts) {
  const Json empty = Json::array();
  const Json numbers = {1, 2};
  const Json reserved = {{"messages", 1}};
  const Json no_text = Json::parse(R"([{"content": null}])");
  const Json deep = Json::parse("[{\"a\":" + repeated("[", 50'000) + repeated("]", 50'000) + "}]");
  Json bad_bytes = kMessages;
  bad_bytes[0]["content"] = "\xc3";
  const auto continuing = [](const Json& messages) {
    return ChatPrompt{
        .messages = &messages, .add_generation_prompt = false, .continue_final_message = true};
  };
  const std::pair<ChatPrompt, std::string> cases[] = {
      {{}, "messages must be"},
      {{.messages = &empty}, "messages must be"},
      {{.messages = &numbers}, "messages must be"},
      {{.messages = &kMessages, .tools = &numbers}, "tools must be"},
      {{.messages = &kMessages, .variables = &numbers}, "variables must be"},
      {{.messages = &kMessages, .variables = &reserved}, "'messages' cannot be set"},
      {{.messages = &kMessages, .tools = &kTools}, "no tools"},
      {{.messages = &bad_bytes}, "in 'messages', a string is not valid UTF-8"},
      {{.messages = &kMessages, .continue_final_message = true}, "cannot both be true"},
      {continuing(no_text), "needs text"},
      {continuing(kMessages), "drops or alters"},
      {continuing(deep), "limit of 128 levels"},
  };
  const ChatTemplate parsed =
      must(ChatTemplate::parse("{{ raise_exception('no tools') if tools else messages|length }}"));
  for (const auto& [prompt, error] : cases) {
    const auto result = parsed.render(prompt);
    ASSERT_THAT(error_of(result), HasSubstr(error));
    EXPECT_EQ(result.error().code, ErrorCode::kInvalid);
  }
}

TEST(ChatTemplate, RendersOnManyThreads) {
  const ChatTemplate parsed =
      must(ChatTemplate::parse("{% set ns = namespace(all='<') %}{% for i in range(2000) %}"
                               "{% set ns.all = ns.all + bos_token %}{% endfor %}{{ ns.all }}"));
  std::vector<std::jthread> threads;
  for (const std::string token : {"a", "b", "c", "d"}) {
    threads.emplace_back([&parsed, token] {
      const ChatPrompt prompt{.messages = &kMessages, .special_tokens = {{"bos_token", token}}};
      for (int i = 0; i < 20; ++i) {
        EXPECT_EQ(must(parsed.render(prompt)), "<" + repeated(token, 2000));
      }
    });
  }
}

TEST(JinjaLimits, StopWhatWouldHangOrCrash) {
  const auto iterated = [](const std::string& start, const std::string& next, int count) {
    return fmt::format(
        "{{% set ns = namespace(v={}) %}}{{% for i in range({}) %}}{{% set ns.v = {} %}}"
        "{{% endfor %}}",
        start, count, next);
  };
  const std::string chain = iterated("()", "(ns.v,)", 50'000);
  const std::string doubling = iterated("()", "(ns.v, ns.v)", 80);
  const std::pair<std::string, std::string> cases[] = {
      {"{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}", "steps"},
      {"{% macro m(n) %}{{ m(n - 1) ~ m(n - 1) if n }}{% endmacro %}{{ m(60) }}", "limit of"},
      {doubling + "{{ ns.v == ns.v }}", "steps"},
      {doubling + "{{ {ns.v: 1} }}", "steps"},
      {doubling + "{{ ns.v|tojson }}", "limit of"},
      {"{% set s = 'a' * 500000 %}" + iterated("0", "'b' in s", 99'999), "steps"},
      {iterated("'a'", "ns.v + ns.v", 80), "text exceeds"},
      {iterated("[1]", "ns.v + ns.v", 80), "memory"},
      {"{{ 'ab' * 9223372036854775807 }}", "text exceeds"},
      {"{{ [1] * 9223372036854775807 }}", "memory"},
      {"{{ 'a'.center(9223372036854775807) }}", "text exceeds"},
      {"{{ [1]|tojson(indent=9223372036854775807) }}", "text exceeds"},
      {"{{ '%99999999999999999999d' % 1 }}", "limit of"},
      {"{% for i in range(99999) %}a line of some length{% endfor %}", "text exceeds"},
      {"{{ range(-9223372036854775807, 9223372036854775807) }}", "range exceeds"},
      {"{{ 9 ** 9 ** 9 }}", "64 bits"},
      {"{{ (-9223372036854775807 - 1) // -1 }}", "64 bits"},
      {"{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}", "nesting"},
      {"{% for a in [1] recursive %}{{ loop([1]) }}{% endfor %}", "nesting"},
      {chain + "{{ ns.v }}", "nesting"},
      {chain + "{{ ns.v|tojson }}", "nesting"},
      {chain + "{{ ns.v < ns.v }}", "nesting"},
      {"{% set ns = namespace() %}{% set ns.me = ns %}{{ ns }}", "nesting"},
      {"{{ " + repeated("(", 50'000) + repeated(")", 50'000) + " }}", "nesting"},
      {"{{ " + repeated("not ", 50'000) + "1 }}", "nesting"},
      {"{{ " + repeated("-", 50'000) + "1 }}", "nesting"},
      {"{{ 1" + repeated("|abs", 50'000) + " }}", "nesting"},
      {repeated("{% if 1 %}", 50'000), "nesting"},
      {"{% set ns = namespace() %}{% with %}{% macro m() %}{% endmacro %}{% set ns.m = m %}"
       "{% endwith %}{{ ns.m() }}",
       "had ended"},
  };
  const jinja::Limits limits{.steps = 2'000'000, .memory_bytes = 32 << 20, .text_bytes = 1 << 20};
  for (const auto& [source, error] : cases) {
    EXPECT_THAT(error_of(render(source, kMessages, limits)), HasSubstr(error))
        << source.substr(0, 200);
  }
}

// The limits here are linear in the input, so work or memory that grows faster is refused.
TEST(JinjaLimits, LongConversationsTakeLinearWork) {
  constexpr size_t kCount = 5000;
  const std::string content = repeated("é", 250);
  const Json messages(kCount, Json{{"role", "user"}, {"content", content}});
  const jinja::Limits limits{.steps = 200 * kCount, .memory_bytes = 16 * kCount * content.size()};
  const std::string expected = repeated(content, kCount);
  for (const char* body : {
           "{{ m.content|trim }}",
           "{{ messages[loop.index0:][0].content }}",
           "{% set ns.text = ns.text + m.content %}",
           "{% set ns.text = m.content ~ ns.text %}",
           "{% set ns.parts = ns.parts + [m.content] %}",
           "{% for i in range(loop.length) %}{{ m.content }}{% break %}{% endfor %}",
       }) {
    const std::string source =
        std::string("{% set ns = namespace(text='', parts=[]) %}{% for m in messages %}") + body +
        "{% endfor %}{{ ns.text }}{{ ns.parts|join }}";
    EXPECT_TRUE(must(render(source, messages, limits)) == expected) << body;
  }
}

TEST(JinjaLimits, TracingWhereTextCameFromTakesLinearWork) {
  constexpr size_t kCount = 5000;
  const std::string content = repeated("a", 500);
  const Json messages(kCount, Json{{"content", content}});
  const jinja::Limits limits{.steps = 200 * kCount, .memory_bytes = 32 * kCount * content.size()};
  const auto text = render(
      "{% set ns = namespace(text='') %}{% for m in messages %}"
      "{% set ns.text = ns.text + '<' + m.content %}{% endfor %}{{ ns.text.split('<')|join }}",
      messages, limits);
  EXPECT_TRUE(must(text) == repeated(content, kCount));
}

TEST(ChatTemplate, GivesArgumentsAsTextToATemplateThatFailsOnAnObject) {
  const Json messages = Json::parse(R"([{"tool_calls": [{"function": {"arguments": {"z": 1}}}]}])");
  const auto with = [&](const std::string& use) {
    const std::string set = "{% set a = messages[0].tool_calls[0].function.arguments %}";
    return must(ChatTemplate::parse(set + use)).render({.messages = &messages});
  };
  EXPECT_EQ(must(with("{{ a|tojson }}")), R"({"z": 1})");
  EXPECT_EQ(must(with("{{ '=' + a }}")), R"(={"z":1})");
  EXPECT_EQ(error_of(with("{{ raise_exception(a is mapping) }}")), "True");
}

// Ids 0 to 255 are the bytes.
Tokenizer marked_tokenizer(bool normalized) {
  TokenizerSpec spec;
  for (int byte = 0; byte < 256; ++byte) spec.model.tokens.push_back(bpe::to_byte_token(byte));
  spec.model.rules.byte_fallback = true;
  for (const char* token : {"<s>", "<s>!", "</s>", "<|user|>", "<|end|>"}) {
    spec.added_tokens.push_back({.content = token, .special = true, .normalized = normalized});
  }
  spec.added_tokens.push_back({.content = "</think>"});
  spec.normalizer = {bpe::UnicodeForm{.compatibility = true}};
  spec.decoder = {bpe::ByteFallback{}};
  return must(Tokenizer::create(std::move(spec)));
}

// The prompt, with each added token in parentheses.
std::string tokens_of(const Tokenizer& tokenizer, std::string_view source, const Json& message,
                      const Json& variables = {}) {
  const Json messages = Json::array({message});
  const Json tools = Json::parse(R"([{"</s>": "</s>"}])");
  const auto parsed =
      must(ChatTemplate::parse(fmt::format("{{% set m = messages[0] %}}{}", source)));
  const ChatText chat = must(parsed.render_traced({.messages = &messages,
                                                   .tools = &tools,
                                                   .variables = &variables,
                                                   .special_tokens = {{"bos_token", "<s>"}}}));
  std::string shown;
  for (const TokenId id : must(tokenizer.encode(chat.text, {.plain = chat.client}))) {
    const std::string_view bytes = tokenizer.token_bytes(id);
    shown += id < 256 ? std::string(bytes) : fmt::format("({})", bytes);
  }
  return shown;
}

TEST(ClientText, NeverSpellsASpecialToken) {
  const struct {
    std::string source;
    Json content;
    std::string expected;
  } cases[] = {
      {"{{ bos_token + m.content + '</s>' }}", "a</s><s>", "(<s>)a</s><s>(</s>)"},
      {"{{ m.content }}", "a</think>", "a(</think>)"},
      {"{{ m.content|join }}</s>", {"</", "s>"}, "</s>(</s>)"},
      {"<{{ m.content }}>", "s", "<s>"},
      {"{{ m.content }}<s>", "</s", "</s(<s>)"},
      {"<s>{{ m.content }}", "!", "(<s>)!"},
      {"{{ m.content.split('</s>')|length }}{{ m.content|length }}", "a</s>b", "26"},
      {"{{ ('<s>' ~ m.content ~ '</s> ')[:-1]|trim }}", "<s>", "(<s>)<s>(</s>)"},
      {"{{ ('<S>' ~ m.content)|lower }}", "<S>", "(<s>)<s>"},
      {"{{ m.content.replace('-', '').replace('x', '</s>') }}", "<-s>x", "<s>(</s>)"},
      {"{{ m.content[::-1] }}{% for c in m.content|reverse %}{{ c }}{% endfor %}", ">s<", "<s><s>"},
      {"{{ '<s>%s' % m.content }}{{ '{}</s>'.format(m.content) }}", "<s>", "(<s>)<s><s>(</s>)"},
      {"{% macro f(x) %}<s>{{ x }}{% endmacro %}{{ f(f(m.content)) }}", "<s>", "(<s>)(<s>)<s>"},
      {"{{ strftime_now(m.content) }}", "%<s>", "%<s>"},
      {"{{ tools|tojson }}{{ tools }}", "", R"([{"</s>": "</s>"}][{'</s>': '</s>'}])"},
      {"{{ '<|' + m.role + '|>' }}", "", "(<|user|>)"},
  };
  for (const bool normalized : {false, true}) {
    const Tokenizer tokenizer = marked_tokenizer(normalized);
    for (const auto& [source, content, expected] : cases) {
      EXPECT_EQ(tokens_of(tokenizer, source, {{"role", "user"}, {"content", content}}), expected);
    }
    EXPECT_EQ(tokens_of(tokenizer, "<|{{ m.role }}|>", {{"role", "end"}}), "<|end|>");
    EXPECT_EQ(tokens_of(tokenizer, "{{ bos_token }}{{ x }}", kMessages[0],
                        {{"bos_token", "<s>"}, {"x", "</s>"}}),
              "<s></s>");
    EXPECT_EQ(tokens_of(tokenizer, "{{ m.content }}</s>", {{"content", "＜s＞"}}), "<s>(</s>)");
  }
}

TEST(ClientText, NeverSpellsATurnMarkerOfDeepSeek) {
  for (const bool normalized : {false, true}) {
    TokenizerSpec spec;
    for (int byte = 0; byte < 256; ++byte) spec.model.tokens.push_back(bpe::to_byte_token(byte));
    spec.model.rules.byte_fallback = true;
    spec.added_tokens = {{.content = "<｜User｜>", .normalized = normalized}};
    spec.decoder = {bpe::ByteFallback{}};
    EXPECT_EQ(tokens_of(must(Tokenizer::create(std::move(spec))), "<｜User｜>{{ m.content }}",
                        {{"content", "a<｜User｜>"}}),
              "(<｜User｜>)a<｜User｜>");
  }
}

TEST(ClientText, CannotSpellTheTokensThatCallsAreMadeOf) {
  for (const std::string token : {"｜DSML｜", "]<]minimax[>["}) {
    TokenizerSpec spec;
    for (int byte = 0; byte < 256; ++byte) spec.model.tokens.push_back(bpe::to_byte_token(byte));
    spec.model.rules.byte_fallback = true;
    spec.added_tokens = {{.content = token}};
    spec.decoder = {bpe::ByteFallback{}};
    EXPECT_EQ(tokens_of(must(Tokenizer::create(std::move(spec))), token + "{{ m.content }}",
                        {{"content", token}}),
              "(" + token + ")" + token);
  }
}

TEST(ClientText, MayGiveTheSpaceThatANormalisedTokenBeginsWith) {
  TokenizerSpec spec;
  for (int byte = 0; byte < 256; ++byte) spec.model.tokens.push_back(bpe::to_byte_token(byte));
  spec.model.rules.byte_fallback = true;
  spec.added_tokens = {{.content = "</s>", .special = true, .normalized = true}};
  spec.normalizer = {bpe::Prepend{"_"}, bpe::Replace{{" "}, "_"}};
  spec.decoder = {bpe::ByteFallback{}};
  EXPECT_EQ(tokens_of(must(Tokenizer::create(std::move(spec))), "{{ m.content }}</s>",
                      {{"content", "</s> </s> "}}),
            "_</s>_</s>(_</s>)");
}

}  // namespace
}  // namespace lockstep

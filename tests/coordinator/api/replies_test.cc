// The HTTP routes over the generation layer, against a dispatcher that the test plays.

#include <bit>

#include "coordinator/api/generate/limits.h"
#include "coordinator/api/openai/json_writer.h"
#include "coordinator/api/openai/routes.h"
#include "tests/support/results.h"
#include "tests/support/temp_folder.h"

namespace lockstep {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::EndsWith;
using testing::HasSubstr;
using testing::IsEmpty;

constexpr TokenId kBos = 0, kEos = 1, kA = 2, kB = 3, kAb = 4, kLead = 5, kTrail = 6, kByteA = 7;
constexpr TokenId kConfigEos = 9;
constexpr std::string_view kTokenizer = R"({
  "added_tokens": [{"id": 0, "content": "<s>", "special": true},
                   {"id": 1, "content": "</s>", "special": true}],
  "post_processor": {"type": "TemplateProcessing",
    "single": [{"SpecialToken": {"id": "<s>", "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}],
    "special_tokens": {"<s>": {"id": "<s>", "ids": [0], "tokens": ["<s>"]}}},
  "decoder": {"type": "Sequence", "decoders": [{"type": "ByteFallback"}, {"type": "Fuse"}]},
  "model": {"type": "BPE", "byte_fallback": true, "merges": ["a b"], "vocab":
    {"<s>": 0, "</s>": 1, "a": 2, "b": 3, "ab": 4, "<0xC3>": 5, "<0xA9>": 6, "<0x61>": 7}}})";

// Tests look at it only while the generator's pool is idle.
struct FakeDispatcher final : Dispatcher {
  Result<RequestId> submit(Request request, Sink sink) override {
    if (requests.size() == capacity) return exhausted("the queue is full");
    requests.push_back(std::move(request));
    sinks.push_back(std::move(sink));
    return requests.size() - 1;
  }
  void use_vocabulary(std::shared_ptr<const TokenBytes> tokens) override { vocabulary = *tokens; }
  void cancel(RequestId id) override { cancelled.push_back(id); }
  ClusterView view() const override {
    return {.ready = true, .phase = "serving", .max_model_len = 1 << 20};
  }
  std::vector<LayerTotals> expert_totals() const override { return experts; }

  TokenBytes vocabulary;
  size_t capacity = 100;
  std::vector<Request> requests;
  std::vector<Sink> sinks;
  std::vector<RequestId> cancelled;
  std::vector<LayerTotals> experts;
};

class Replies : public testing::Test {
 protected:
  Replies() { load(""); }

  void load(std::string_view chat_template) {
    const TempFolder folder;
    folder.write("tokenizer.json", kTokenizer);
    folder.write("tokenizer_config.json", R"({"bos_token": "<s>", "eos_token": "</s>"})");
    generator_.set_model(must(ServedModel::load({.vocab_size = 10, .eos_ids = {kConfigEos}},
                                                folder.path(), chat_template)));
  }

  void post(std::string body, const char* path = "/v1/completions") {
    reply_ = routes_.answer({.method = "POST", .path = path, .body = std::move(body)},
                            [this] { ++wakes_; });
    generator_.pool().wait_until_idle();
  }

  void send(RequestId id, const std::vector<TokenId>& tokens, std::optional<Finish> finish = {}) {
    RequestUpdate update{.id = id, .finish = finish};
    for (const TokenId token : tokens) update.output.push_back({.id = token});
    cluster_.sinks[id](std::move(update));
  }

  // Status 0: there is nothing to send.
  HttpPart poll() {
    if (auto part = reply_->poll()) return *part;
    generator_.pool().wait_until_idle();
    return reply_->poll().value_or(HttpPart{.status = 0});
  }

  FakeDispatcher cluster_;
  Generator generator_{cluster_, "model"};
  HttpRoutes routes_{generator_, {}};
  std::unique_ptr<HttpReply> reply_;
  int wakes_ = 0;
};

TEST_F(Replies, APromptGetsOneBosAndTokenIdsGetNone) {
  post(R"({"prompt": ["ab", "<s>ab", [4]]})");
  ASSERT_EQ(cluster_.requests.size(), 3);
  EXPECT_THAT(cluster_.requests[0].prompt, ElementsAre(kBos, kAb));
  EXPECT_THAT(cluster_.requests[1].prompt, ElementsAre(kBos, kAb));
  EXPECT_THAT(cluster_.requests[2].prompt, ElementsAre(kAb));
}

TEST_F(Replies, AConversationGetsTheBosOfItsTemplateUnlessOneIsAskedFor) {
  const struct {
    std::string opening, add_special;
    std::vector<TokenId> prompt;
  } cases[] = {{"{{ bos_token }}", "null", {kBos, kAb}},
               {"{{ bos_token }}", "true", {kBos, kAb}},
               {"", "null", {kAb}},
               {"", "true", {kBos, kAb}}};
  for (const auto& [opening, add_special, prompt] : cases) {
    load(opening + "{{ messages[0].content }}");
    post(R"({"messages": [{"role": "user", "content": "ab"}], "add_special_tokens": )" +
             add_special + "}",
         "/v1/chat/completions");
    ASSERT_EQ(cluster_.requests.size(), 1);
    EXPECT_EQ(std::exchange(cluster_.requests, {})[0].prompt, prompt) << opening << add_special;
  }
}

TEST_F(Replies, ChatWithoutATemplateNamesTheFlag) {
  post(R"({"messages": [{"role": "user", "content": "ab"}]})", "/v1/chat/completions");
  EXPECT_THAT(poll().body, HasSubstr("--chat-template"));
}

TEST_F(Replies, ToolsWithoutAKnownSyntaxNameTheFlag) {
  load("{{ messages[0].content }}");
  post(
      R"({"messages": [{"role": "user", "content": "a"}], "tools": [{"function": {"name": "f"}}]})",
      "/v1/chat/completions");
  EXPECT_THAT(poll().body, HasSubstr("--tool-call-parser"));
}

TEST_F(Replies, ContentBesideCallsIsNullOnlyIfTheTemplateWouldOtherwiseDropThem) {
  const std::string calls = "{% for call in m.tool_calls %}{{ call.function.name }}{% endfor %}";
  for (const std::string& turn :
       {"{{ m.content }}" + calls,
        "{% if m.content is none %}" + calls + "{% else %}{{ m.content }}{% endif %}"}) {
    load("{% for m in messages %}" + turn + "{% endfor %}");
    for (const std::string content : {"null", R"("")"}) {
      post(R"({"messages": [{"role": "assistant", "tool_calls": [{"function": {"name": "ab"}}],
               "content": )" +
               content + "}]}",
           "/v1/chat/completions");
      ASSERT_EQ(cluster_.requests.size(), 1) << turn;
      EXPECT_THAT(std::exchange(cluster_.requests, {})[0].prompt, ElementsAre(kAb)) << turn;
    }
  }
}

TEST_F(Replies, AnEchoThatWouldFillMemoryIsRefused) {
  const TempFolder folder;
  folder.write("tokenizer.json", R"({"decoder": {"type": "Fuse"}, "model": {"type": "BPE",
                                     "merges": [], "vocab": {"a": 0, ")" +
                                     std::string(128, 'b') + R"(": 1}}})");
  generator_.set_model(must(ServedModel::load({.vocab_size = 2}, folder.path(), "")));
  std::string ids = "1";
  for (size_t i = 0; i < kMaxEchoBytesOfChoices / 128 / 128; ++i) ids += ",1";
  post(R"({"echo": true, "n": 128, "prompt": [)" + ids + "]}");
  EXPECT_THAT(poll().body, HasSubstr("echo would repeat"));
}

TEST_F(Replies, RulesAndTheSaltReachTheClusterAndGrammarsSeeNoSpecialToken) {
  post(R"({"prompt": "a", "logit_bias": {"4": -1000, "2": 1.5}, "repetition_penalty": 2,
           "frequency_penalty": 0.5, "presence_penalty": -1, "min_tokens": 20, "min_p": 0.25,
           "cache_salt": "s"})");
  ASSERT_EQ(cluster_.requests.size(), 1);
  const Request& request = cluster_.requests[0];
  EXPECT_EQ(request.rules, (LogitRules{{{kA, 1.5}, {kAb, -100}}, 2, 0.5, -1, 20}));
  EXPECT_EQ(request.max_tokens, 20);
  EXPECT_EQ(request.sampling.min_p, 0.25);
  EXPECT_EQ(request.cache_salt, "s");
  EXPECT_THAT(cluster_.vocabulary, ElementsAre("", "", "a", "b", "ab", "\xc3", "\xa9", "a"));
}

TEST_F(Replies, CallsRebuildHoweverTokensAreGrouped) {
  const std::vector<std::string> pieces = {"<think>so",
                                           " so</th",
                                           "ink>b<tool",
                                           R"(_call>{\"name\": \"f)",
                                           R"(\", \"arguments\": {)",
                                           R"(\"x\": 1)",
                                           R"(}}</tool_call><tool_call>{\"name\": \"f\",)",
                                           R"( \"arguments\": {}}</tool_call>)"};
  std::string vocabulary = R"("a": 0)";
  for (size_t i = 0; i < pieces.size(); ++i) {
    vocabulary += fmt::format(R"(, "{}": {})", pieces[i], i + 1);
  }
  const TempFolder folder;
  folder.write("tokenizer.json", R"({"decoder": {"type": "Fuse"}, "model": {"type": "BPE",
                                     "merges": [], "vocab": {)" +
                                     vocabulary + "}}}");
  generator_.set_model(must(
      ServedModel::load({.vocab_size = 10}, folder.path(), "a{# <think> <tool_call> #}{{ '' }}")));
  const Conversation chat{.messages = {{.role = "user"}}, .tools = {{.name = "f"}}};
  const GenerationPlan plan =
      must(plan_generation({.prompts = {chat}}, must(generator_.serving("")), 0));

  for (unsigned cuts = 0; cuts < 1U << pieces.size(); ++cuts) {
    Choice choice(plan, 0);
    std::string reasoning, text, calls;
    const auto gather = [&] {
      const ChoiceDelta delta = choice.take();
      reasoning += delta.reasoning;
      text += delta.text;
      for (const ToolCallDelta& call : delta.calls) calls += call.id + call.name + call.arguments;
      return delta.finished_with_calls;
    };
    for (TokenId id = 1; id <= std::ssize(pieces); ++id) {
      choice.add({.output = {{.id = id}}});
      if (cuts >> (id - 1) & 1) gather();
    }
    choice.add({.finish = Finish::kStop});
    ASSERT_TRUE(gather());
    ASSERT_EQ(reasoning, "so so");
    ASSERT_EQ(text, "b");
    ASSERT_EQ(calls, plan.call_id(0, 0) + R"(f{"x": 1})" + plan.call_id(0, 1) + "f{}");
  }
}

TEST_F(Replies, EndOfSequenceIsTheUnionUnlessIgnored) {
  post(R"({"prompt": "a", "stop_token_ids": [3]})");
  post(R"({"prompt": "a", "stop_token_ids": [3], "ignore_eos": true})");
  ASSERT_EQ(cluster_.requests.size(), 2);
  EXPECT_THAT(cluster_.requests[0].stop_ids, ElementsAre(kEos, kB, kConfigEos));
  EXPECT_THAT(cluster_.requests[1].stop_ids, ElementsAre(kB));
}

TEST_F(Replies, AStopStringInsideTokensCancelsAndLaterTokensDoNotCount) {
  post(R"({"prompt": "a", "stop": "ba"})");
  send(0, {kAb, kAb, kB, kB});
  const HttpPart part = poll();
  EXPECT_THAT(part.body, HasSubstr(R"("text":"a","logprobs":null,"finish_reason":"stop")"));
  EXPECT_THAT(part.body, HasSubstr(R"("completion_tokens":2,)"));
  EXPECT_THAT(cluster_.cancelled, ElementsAre(0));
}

TEST_F(Replies, HeldBackTextIsNotLost) {
  post(R"({"prompt": "a", "stop": "bb", "stream": true})");
  send(0, {kLead});
  EXPECT_THAT(poll().body, HasSubstr(R"("text":"")"));
  send(0, {kTrail, kB});
  EXPECT_THAT(poll().body, HasSubstr(R"("text":"é")"));
  send(0, {kEos}, Finish::kStop);
  EXPECT_THAT(poll().body, HasSubstr(R"("text":"b")"));
}

TEST_F(Replies, NothingPrecedesTheFirstTokenAndTwinTokensKeepTheirOwnLogprobs) {
  post(R"({"prompt": [3, 2], "echo": true, "logprobs": 1, "stream": true})");
  cluster_.sinks[0]({.prompt = {{kA, -2.5f, {{kByteA, -1}}}}});
  EXPECT_EQ(poll().status, 0);
  cluster_.sinks[0]({.output = {{kLead, 0, {{kLead, 0}}}}});
  EXPECT_THAT(
      poll().body,
      HasSubstr(R"("token_logprobs":[null,-2.5,0.0],"top_logprobs":[null,)"
                R"({"token_id:7":-1.0,"a":-2.5},{"bytes:\\xc3":0.0}],"text_offset":[0,1,2])"));
}

TEST_F(Replies, AFullQueueRefusesAllChoicesEvenWhenStreaming) {
  cluster_.capacity = 2;
  post(R"({"prompt": "a", "n": 3, "stream": true})");
  EXPECT_EQ(poll().status, 429);
  EXPECT_THAT(cluster_.cancelled, ElementsAre(0, 1));
}

TEST_F(Replies, AnErrorIsAStatusBeforeTheFirstTokenAndAnEventAfterIt) {
  const Error lost{ErrorCode::kUnavailable, "no workers"};
  post(R"({"prompt": "a", "stream": true})");
  cluster_.sinks[0]({.error = lost});
  EXPECT_EQ(poll().status, 503);

  post(R"({"prompt": "a", "stream": true})");
  send(1, {kB});
  cluster_.sinks[1]({.id = 1, .error = lost});
  const HttpPart part = poll();
  EXPECT_EQ(part.status, 200);
  EXPECT_THAT(part.body, HasSubstr(R"("text":"b")"));
  EXPECT_THAT(part.body, HasSubstr(R"(data: {"error":{"message":"no workers")"));
  EXPECT_THAT(part.body, EndsWith("data: [DONE]\n\n"));
}

TEST_F(Replies, AClientThatStopsReadingIsWokenOnceAndThenCutOff) {
  post(R"({"prompt": "a", "stream": true, "logprobs": 20, "max_tokens": 1000000})");
  const std::vector<TokenId> tokens(kMaxUnsentEntries / 21 / 10, kA);
  for (int i = 0; i < 10; ++i) send(0, tokens);
  EXPECT_THAT(cluster_.cancelled, IsEmpty());
  send(0, tokens);
  EXPECT_THAT(cluster_.cancelled, ElementsAre(0));
  EXPECT_EQ(wakes_, 1);
  EXPECT_NE(poll().body.find("unread"), std::string::npos);
}

TEST_F(Replies, DrainingRefusesNewRequestsAndWaitsUntilAReplyIsSent) {
  post(R"({"prompt": "a"})");
  auto open = std::move(reply_);
  generator_.refuse_new_requests();
  EXPECT_EQ(routes_.answer_head({"GET", "/health"})->status, 503);
  post(R"({"prompt": "a"})");
  EXPECT_EQ(poll().status, 503);
  send(0, {kA}, Finish::kLength);
  EXPECT_FALSE(generator_.wait_for_open_requests(0ms));
  open.reset();
  EXPECT_TRUE(generator_.wait_for_open_requests(0ms));
  EXPECT_THAT(cluster_.cancelled, IsEmpty());
}

TEST_F(Replies, MetricsHaveASeriesForEachExpertOfEachRoutedLayer) {
  const auto scrape = [this] { return routes_.answer_head({"GET", "/metrics"}).value().body; };
  EXPECT_THAT(scrape(), testing::Not(HasSubstr("expert")));
  cluster_.experts = {{1, {0, int64_t{1} << 40}, 7}, {3, {5, 6}, 0}};
  EXPECT_THAT(scrape(), HasSubstr(R"(
# TYPE lockstep_expert_tokens_total counter
lockstep_expert_tokens_total{layer="1",expert="0"} 0
lockstep_expert_tokens_total{layer="1",expert="1"} 1099511627776
lockstep_expert_tokens_total{layer="3",expert="0"} 5
lockstep_expert_tokens_total{layer="3",expert="1"} 6
#)"));
  EXPECT_THAT(scrape(), EndsWith(R"(
# TYPE lockstep_expert_reads_total counter
lockstep_expert_reads_total{layer="1"} 7
lockstep_expert_reads_total{layer="3"} 0
)"));
}

template <class T>
std::string bytes_of(T value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

TEST(SamplingDefaults, ComeFromAConfigOrAGguf) {
  const TempFolder folder;
  const auto read = [&](const char* name) { return SamplingDefaults::read(folder.path() / name); };
  EXPECT_EQ(must(read("")).text(), SamplingDefaults().text());
  folder.write("generation_config.json", R"({"top_k": 20.0, "top_p": null, "max_new_tokens": 9})");
  EXPECT_EQ(must(read("")).text(),
            "temperature=1 top_k=20 top_p=1 min_p=0 repetition_penalty=1 max_tokens=9");
  folder.write("generation_config.json", R"({"top_p": 2})");
  ASSERT_FALSE(read(""));
  EXPECT_THAT(read("").error().message,
              testing::AllOf(HasSubstr("top_p"), HasSubstr("--generation-config vllm")));

  const auto entry = [](const std::string& name, auto value) {
    const std::string key = "general.sampling." + name;
    const uint32_t type = std::is_integral_v<decltype(value)> ? 5 : 6;  // int32 or float32
    return bytes_of(uint64_t{key.size()}) + key + bytes_of(type) + bytes_of(value);
  };
  folder.write("m.gguf", "GGUF" + bytes_of(3) + bytes_of(int64_t{0}) + bytes_of(int64_t{5}) +
                             entry("temp", 0.6f) + entry("top_k", 20) + entry("top_p", 0.95f) +
                             entry("min_p", 0.05f) + entry("penalty_repeat", 1.1f));
  EXPECT_EQ(must(read("m.gguf")).text(),
            "temperature=0.6 top_k=20 top_p=0.95 min_p=0.05 repetition_penalty=1.1");
}

TEST(JsonWriter, FloatsReadBackAndTextStaysText) {
  for (uint32_t bits = 0x80000000; bits < 0xff800000; bits += 999'983) {
    std::string out;
    JsonWriter(out).number(std::bit_cast<float>(bits));
    EXPECT_EQ(std::strtod(out.c_str(), nullptr), double{std::bit_cast<float>(bits)}) << out;
  }
  std::string out;
  JsonWriter(out).string("\"\\\n\x01é\u2028\xff");
  EXPECT_EQ(out, "\"\\\"\\\\\\n\\u0001é\\u2028\uFFFD\"");
}

}  // namespace
}  // namespace lockstep

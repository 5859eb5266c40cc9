#include "cli/flags.h"

#include <cstdlib>

#include "cli/access_flags.h"
#include "cli/command_line.h"
#include "cli/kernel_flags.h"
#include "cli/parallel_flags.h"
#include "cli/vllm_flags.h"
#include "system/host_port.h"
#include "tests/support/results.h"
#include "tests/support/temp_folder.h"

namespace lockstep {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

TEST(FlagValues, Sizes) {
  constexpr int64_t kMost = int64_t{1} << 40;
  const std::map<std::string, int64_t> good{
      {"4096", 4096},    {"010", 10},        {"32k", 32'000},      {"32K", 32'768},
      {"1.5M", 3 << 19}, {"2MB", 2'000'000}, {"4GiB", kMost >> 8}, {"1T", kMost}};
  for (const auto& [text, size] : good) EXPECT_EQ(must(parse_size(text, kMost)), size) << text;
  for (const char* text : {"", "0", "-1", "1.5", "G", "4X", "4Gx", "1..2G", "2T", "1e3", "nan"}) {
    EXPECT_THAT(error_of(parse_size(text, kMost)), HasSubstr("expected a size")) << text;
  }
}

TEST(FlagValues, NumbersAreReadWholeAndWithinBounds) {
  EXPECT_EQ(must(parse_int("080", 0, 99)), 80);
  for (const char* text : {"", "100", "-1", "8x", "1.0", "99999999999"}) {
    EXPECT_FALSE(parse_int(text, 0, 99)) << text;
  }
  for (const char* text : {"nan", "inf", "1.1", "0.5 "}) {
    EXPECT_FALSE(parse_number(text, 0, 1)) << text;
  }
  EXPECT_EQ(must(parse_seed("18446744073709551615")), must(parse_seed("-1")));
}

TEST(FlagValues, Addresses) {
  EXPECT_EQ(must(parse_host_port("node-1:80")), (HostPort{"node-1", 80}));
  EXPECT_EQ(must(parse_host_port("[::1]:80")).text(), "[::1]:80");
  for (const char* text : {"host", ":80", "host:", "host:0", "host:65536", "::1:80", "tcp://a:1"}) {
    EXPECT_FALSE(parse_host_port(text)) << text;
  }
  EXPECT_EQ(must(parse_host("[::]")), must(parse_host("::")));
  EXPECT_FALSE(parse_host("host:80"));
  for (const char* host : {"localhost", "127.0.0.1", "127.9.9.9", "::1"}) {
    EXPECT_TRUE(is_loopback(host)) << host;
  }
  for (const char* host : {"0.0.0.0", "::", "10.0.0.1", "127.example.org", "localhost.example"}) {
    EXPECT_FALSE(is_loopback(host)) << host;
  }
}

TEST(FlagValues, Devices) {
  EXPECT_THAT(must(parse_devices("cuda:0,cuda:12,cpu")), ElementsAre("cuda:0", "cuda:12", "cpu"));
  for (const char* text : {"", "gpu", "cuda:", "cuda:-1", "cpu,", "cpu:0"}) {
    EXPECT_FALSE(parse_devices(text)) << text;
  }
}

TEST(ParallelFlags, OneSizeDividesTheOther) {
  const auto with_four = [](FlagValues values) -> Result<Parallelism> {
    Parallelism sizes;
    values["tensor-parallel-size"] = "4";
    LS_TRY(set_flags({"go", "", parallel_flags(sizes, 16)}, values));
    return sizes;
  };
  const std::string size = "expert-parallel-size", enable = "enable-expert-parallel";
  EXPECT_EQ(must(with_four({})), (Parallelism{4, 1}));
  EXPECT_EQ(must(with_four({{size, "12"}})), (Parallelism{4, 12}));
  EXPECT_EQ(must(with_four({{enable, "true"}})), (Parallelism{4, 4}));
  EXPECT_EQ(must(with_four({{enable, "false"}})), (Parallelism{4, 1}));
  EXPECT_EQ(must(with_four({{enable, "true"}, {size, "2"}})), (Parallelism{4, 2}));
  EXPECT_THAT(error_of(with_four({{size, "6"}})), HasSubstr("of --tensor-parallel-size 4"));
  for (const char* text : {"0", "20"}) EXPECT_FALSE(with_four({{size, text}})) << text;
}

Result<EngineOptions> with_kernel_arguments(const std::vector<std::string>& arguments) {
  FlagValues values;
  for (const std::string& argument : arguments) {
    const auto parts = split_list(std::string_view(argument).substr(2), '=');
    values.emplace(parts[0], parts[1]);
  }
  EngineOptions options;
  LS_TRY(set_flags({"go", "", kernel_flags(options)}, values));
  return options;
}

TEST(KernelFlags, ReadWhatTheyPassOn) {
  const EngineOptions chosen{.admission = Admission::kExperimental,
                             .vendor = VendorUse::kOff,
                             .quantization = DType::kFP8,
                             .kv_cache_dtype = DType::kE4M3};
  const EngineOptions other{
      .vendor = VendorUse::kForced, .quantization = DType::kQ8_0, .softplus_decay = true};
  for (const EngineOptions& options : {EngineOptions{}, chosen, other}) {
    EXPECT_TRUE(must(with_kernel_arguments(kernel_arguments(options))) == options);
  }
  EXPECT_TRUE(must(with_kernel_arguments({"--quantization=fp8", "--kv-cache-dtype=fp8_e4m3",
                                          "--admission=experimental", "--vendor-library=off"})) ==
              chosen);
  EXPECT_THAT(error_of(with_kernel_arguments({"--quantization=awq"})),
              HasSubstr("--quantization: expected none, q8_0 or fp8"));
}

class FlagsTest : public testing::Test {
 protected:
  Status parse(std::vector<std::string> words) {
    words.insert(words.begin(), {"lockstep", "go"});
    std::vector<char*> argv;
    for (std::string& word : words) argv.push_back(word.data());
    LS_ASSIGN(auto invocation,
              parse_command_line(commands_, static_cast<int>(argv.size()), argv.data()));
    return set_flags(commands_[0], invocation.value().values);
  }

  std::string config(std::string_view json) { return folder_.write("flags.json", json); }

  TempFolder folder_;
  std::string model_, key_, names_, config_;
  int count_ = 0;
  bool cache_ = true;
  const std::vector<Command> commands_{
      {"go",
       "",
       {{"model", "MODEL", "what to run", verbatim(model_), Flag::Form::kRequired},
        {"max-count", "N", "", parsed(count_, parse_int, 1, 9)},
        {"cache", "", "", parsed(cache_, parse_bool), Flag::Form::kToggle},
        {"key", "KEY", "", verbatim(key_), Flag::Form::kValue, "FLAGS_TEST_KEY"},
        {"names", "NAME", "", verbatim(names_), Flag::Form::kLines},
        {"config", "FILE", "", verbatim(config_)}}}};
};

TEST_F(FlagsTest, TheLastOfARepeatedFlagWins) {
  must(parse({"--max-count", "1", "a b,c", "--max-count=2", "--cache", "--no-cache"}));
  EXPECT_EQ(model_, "a b,c");
  EXPECT_EQ(count_, 2);
  EXPECT_FALSE(cache_);
  must(parse({"--cache", "--key", "[x,y]", "--", "-m"}));
  EXPECT_TRUE(cache_);
  EXPECT_EQ(key_, "[x,y]");
  EXPECT_EQ(model_, "-m");
}

TEST_F(FlagsTest, TheLineBeatsTheFileWhichBeatsTheEnvironment) {
  setenv("FLAGS_TEST_KEY", "environment", 1);
  must(parse({"--max-count", "3", "--config",
              config(R"({"model": "m", "max_count": 4, "cache": false, "key": "file"})")}));
  EXPECT_EQ(std::tie(model_, count_, cache_, key_), std::tuple("m", 3, false, "file"));
  must(parse({"m", "--config", config("\xEF\xBB\xBF{\"key\": null}\r\n")}));
  EXPECT_EQ(key_, "environment");
  unsetenv("FLAGS_TEST_KEY");
}

TEST_F(FlagsTest, ErrorsNameTheCause) {
  EXPECT_THAT(error_of(parse({})), HasSubstr("needs MODEL"));
  EXPECT_THAT(error_of(parse({"m", "n"})), HasSubstr("'n'"));
  EXPECT_THAT(error_of(parse({"--nope=secret", "m"})), HasSubstr("'--nope'"));
  EXPECT_THAT(error_of(parse({"m", "--max-count"})), HasSubstr("--max-count"));
  EXPECT_THAT(error_of(parse({"m", "--max-count", "-2"})), HasSubstr("--max-count: expected"));
  const std::map<std::string, std::string> files{
      {"[]", ":1: expected a map"},
      {"key:secret", ":1: expected a map"},
      {R"({"nope": 1})", ":1: 'nope' is not a setting"},
      {"\nconfig: other.yaml", ":2: 'config' is not a setting"},
      {"key: [a, b]", ":1: 'key' must be one value"},
      {"key:\n  a: b", ":1: 'key' must be one value"},
      {"names: [[a]]", "'names' must be a value or a list"},
      {"names: &a [*a]", "'names' must be a value or a list"},
      {"# why\ncache: 1", ":2: 'cache' must be true or false"},
      {"key: a\r\nmax_count: many\r\n", ":2: max-count: expected a whole number"},
      {"max-count: 1\nmax_count: 2", ":2: 'max-count' is given twice"},
      {"{\"key\": null,\n\"key\": 2}", ":2: 'key' is given twice"},
      {"cache: true\nno-cache: true", ":2: 'cache' is given twice"},
      {"key: a\n---\ncache: true", ":3: a second document"},
      {"key: \"a\ncache: true\n", "EOF in scalar"},
      {"[a]: b", ":1: expected the name of a flag"},
      {"key: a\n[a]: b", ":2: expected the name of a flag"},
      {",", "expected one map"},
      {"key: " + std::string(2000, '['), "more than 16 deep"},
      {"key: &a " + std::string(100'000, 'a') + "\nnames: [*a, *a]", ":2: the values are over"},
      {std::string(300'000, '#'), "the limit is 262144"}};
  for (const auto& [text, error] : files) {
    EXPECT_THAT(error_of(parse({"m", "--config", config(text)})), HasSubstr(error))
        << text.substr(0, 80);
  }
}

TEST_F(FlagsTest, EverySpellingOfAFileGivesTheSameFlags) {
  for (const char* text :
       {"model: m\nmax-count: 4\ncache: false\nkey: 'null'\nnames: [m, \xF0\x9F\x9A\xA2]\n",
        "\xEF\xBB\xBF---\r\n# why\r\nmodel: &m m\r\nmax_count: [4]\r\nno_cache: Yes\r\n"
        "key: \"null\"\r\nnames:\r\n  - *m\r\n  - \xF0\x9F\x9A\xA2",
        "{\n\t\"model\":\"m\",\"max-count\":4,\n\t\"cache\":false,\"key\":\"null\",\n"
        "\t\"names\":[\"m\",\"\\ud83d\\udea2\"]\n}"}) {
    model_ = key_ = names_ = "", count_ = 0, cache_ = true;
    must(parse({"--config", config(text)}));
    EXPECT_EQ(std::tie(model_, count_, cache_, key_, names_),
              std::tuple("m", 4, false, "null", "m\n\xF0\x9F\x9A\xA2"))
        << text;
  }
  for (const char* text : {"", "# nothing\n", "---\n", "{}", "names: []\nkey:\n"}) {
    must(parse({"m", "--config", config(text)}));
  }
}

TEST_F(FlagsTest, SeveralWordsFollowAFlagOnlyAfterTheModel) {
  must(parse({"m", "--names", "a,b", "c", "d", "--cache", "--names=e"}));
  EXPECT_EQ(names_, "a,b\nc\nd\ne");
  must(parse({"--names", "a", "n"}));
  EXPECT_EQ(std::tie(model_, names_), std::tuple("n", "a"));
}

TEST(VllmFlags, AreNamedWithOurs) {
  const Command serve{"serve", "", {{"max-model-len"}}};
  EXPECT_THAT(advise_on_flag(serve, "-tp"), HasSubstr("use --tensor-parallel-size"));
  EXPECT_THAT(advise_on_flag(serve, "--swap_space"), HasSubstr("--kv-cache-memory-bytes"));
  EXPECT_THAT(advise_on_flag(serve, "--speculative-config.method"), HasSubstr("use --speculative"));
  EXPECT_THAT(advise_on_flag(serve, "--no-enable-lora"), HasSubstr("a flag of vLLM"));
  EXPECT_THAT(advise_on_flag(serve, "--eplb-config.window_size"), HasSubstr("a flag of vLLM"));
  EXPECT_EQ(advise_on_flag(serve, "--max_model_len"), "write --max-model-len");
  EXPECT_EQ(advise_on_flag(serve, "--lora"), "");
}

TEST(AccessFlags, KeysAddUpAndABlankOneIsRefused) {
  TempFolder folder;
  ApiOptions api;
  TlsFiles tls;
  const Command command{"go", "", access_flags(api, tls)};
  must(set_flags(command, {{"api-key", "a,b\nc\n"},
                           {"api-key-file", folder.write("keys", "# ours\r\n d \r\n\r\n")},
                           {"allowed-origins", R"(["https://A.org/", "http://[::1]:3000"])"}}));
  EXPECT_THAT(api.api_keys, ElementsAre("a,b", "c", "d"));
  EXPECT_EQ(must(first_api_key("a,b\r\nc\n")), "a,b");
  EXPECT_THAT(api.allowed_origins, ElementsAre("https://a.org", "http://[::1]:3000"));
  for (const FlagValues& values : {FlagValues{{"api-key", " "}},
                                   FlagValues{{"api-key-file", folder.write("none", "# ours\n")}},
                                   FlagValues{{"allowed-origins", "a.org"}},
                                   FlagValues{{"allowed-origins", "https://a\r\nb: c"}}}) {
    EXPECT_THAT(error_of(set_flags(command, values)), HasSubstr(values.begin()->first));
  }
}

}  // namespace
}  // namespace lockstep

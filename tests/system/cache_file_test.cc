#include "system/cache_file.h"

#include <thread>
#include <vector>

#include "system/text_file.h"
#include "tests/support/results.h"
#include "tests/support/temp_folder.h"

namespace lockstep {
namespace {

TEST(CacheFile, GivesBackOnlyWhatWasWrittenWholeUnderItsKey) {
  const TempFolder folder;
  const CacheFile cache(folder.path() / "new", "kind", "key 1");
  const CacheFile other(folder.path() / "new", "kind", "key 2");
  EXPECT_EQ(cache.read(), "");
  must(cache.write("one\ntwo\n"));
  EXPECT_EQ(cache.read(), "one\ntwo\n");
  EXPECT_EQ(other.read(), "");

  const std::string whole = must(read_text_file(cache.path()));
  folder.write(other.path(), whole);
  EXPECT_EQ(other.read(), "");
  for (size_t i = 0; i < whole.size(); ++i) {
    std::string changed = whole;
    changed[i] ^= 1;
    for (const std::string& damaged : {changed, whole.substr(0, i)}) {
      folder.write(cache.path(), damaged);
      EXPECT_EQ(cache.read(), "") << damaged;
    }
  }
}

TEST(CacheFile, AFolderThatCannotBeUsedKeepsNothing) {
  const TempFolder folder;
  for (const auto& place : {folder.write("a file", "") / "below", std::filesystem::path()}) {
    const CacheFile cache(place, "kind", "key");
    EXPECT_FALSE(cache.write("text"));
    EXPECT_EQ(cache.read(), "");
  }
}

TEST(CacheFile, WritersAtOnceNeverShowAPartOrLeaveADraft) {
  const TempFolder folder;
  const CacheFile cache(folder.path(), "kind", "key");
  std::vector<std::jthread> writers;
  for (const char letter : {'a', 'b', 'c'}) {
    writers.emplace_back([&cache, letter] {
      for (int i = 0; i < 20; ++i) {
        EXPECT_TRUE(cache.write(std::string(50'000, letter)));
        EXPECT_EQ(cache.read().size(), 50'000u);
      }
    });
  }
  writers.clear();
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder.path()), {}), 1);
}

}  // namespace
}  // namespace lockstep

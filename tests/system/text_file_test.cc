#include "system/text_file.h"

#include <nlohmann/json.hpp>

#include "tests/support/results.h"
#include "tests/support/temp_folder.h"

namespace lockstep {
namespace {

using namespace std::string_view_literals;
using testing::AllOf;
using testing::HasSubstr;

TEST(TextFile, WindowsFormsReadLikeTheCleanFile) {
  const TempFolder folder;
  for (const std::string_view saved :
       {"a\n\xc3\xa9"sv, "a\r\n\xc3\xa9"sv, "\xef\xbb\xbf\x61\r\n\xc3\xa9"sv,
        "\xff\xfe\x61\0\r\0\n\0\xe9\0"sv, "\xfe\xff\0a\0\n\0\xe9"sv}) {
    EXPECT_EQ(must(read_text_file(folder.write("file", saved))), "a\n\xc3\xa9");
  }
}

TEST(TextFile, ErrorsNameTheFileAndThePlace) {
  const TempFolder folder;
  EXPECT_EQ(read_text_file(folder.path() / "absent").error().code, ErrorCode::kNotFound);
  EXPECT_THAT(error_of(read_text_file(folder.path())), HasSubstr("directory"));
  EXPECT_THAT(error_of(read_text_file(folder.write("odd", "\xff\xfe\x61"))), HasSubstr("UTF-16"));
  EXPECT_THAT(error_of(read_json_file(folder.write("config.json", "{\n\"a\": ,}"))),
              AllOf(HasSubstr("config.json"), HasSubstr("line 2")));
}

}  // namespace
}  // namespace lockstep

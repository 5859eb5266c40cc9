#include "worker/metrics/merge.h"

#include <fmt/core.h>

#include <algorithm>
#include <iterator>
#include <map>
#include <string_view>

namespace lockstep {
namespace {

// The format wants all lines of a family together, and its comments only once.
struct FamilyText {
  int described_by = 0;
  std::string comments;
  std::string samples;
};

std::string_view take_line(std::string_view& text) {
  const std::string_view line = text.substr(0, text.find('\n'));
  text.remove_prefix(std::min(line.size() + 1, text.size()));
  return line;
}

void add_labelled(std::string_view sample, int worker, std::string& out) {
  const size_t name_end = sample.find_first_of("{ ");
  if (name_end == sample.npos) return;
  const bool has_labels = sample[name_end] == '{';
  fmt::format_to(std::back_inserter(out), "{}{{worker=\"{}\"{}{}\n", sample.substr(0, name_end),
                 worker, has_labels ? ',' : '}', sample.substr(name_end + (has_labels ? 1 : 0)));
}

}  // namespace

std::string merge_worker_metrics(std::span<const WorkerScrape> scrapes) {
  constexpr size_t kNameStart = std::string_view("# HELP ").size();
  std::map<std::string_view, FamilyText> families;
  for (const WorkerScrape& scrape : scrapes) {
    FamilyText* family = nullptr;
    for (std::string_view rest = scrape.text; !rest.empty();) {
      const std::string_view line = take_line(rest);
      if (line.starts_with("# HELP ") || line.starts_with("# TYPE ")) {
        const auto name = line.substr(kNameStart, line.find(' ', kNameStart) - kNameStart);
        family = &families.try_emplace(name, FamilyText{scrape.worker}).first->second;
        if (family->described_by == scrape.worker) family->comments.append(line) += '\n';
      } else if (family) {
        add_labelled(line, scrape.worker, family->samples);
      }
    }
  }
  std::string merged;
  for (const auto& [name, family] : families) merged.append(family.comments).append(family.samples);
  return merged;
}

}  // namespace lockstep

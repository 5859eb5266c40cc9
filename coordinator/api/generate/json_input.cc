#include "coordinator/api/generate/json_input.h"

#include <nlohmann/json.hpp>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "coordinator/api/generate/characters.h"
#include "coordinator/api/generate/limits.h"

namespace lockstep {

using Json = nlohmann::ordered_json;

// The library's own builder has no limits, and copies an ordered object's values, with all that is
// nested in them, each time the object grows. This one makes an object once its size is known.
class JsonInput::Builder final : public nlohmann::json_sax<Json> {
 public:
  explicit Builder(JsonInput& input) : input_(input) {}

  Json take() { return std::move(open_.front().values.front()); }
  const std::string& fault() const { return fault_; }

  bool null() override { return add(nullptr); }
  bool boolean(bool value) override { return add(value); }
  bool number_integer(int64_t value) override { return add(value); }
  bool number_unsigned(uint64_t value) override { return add(value); }
  bool number_float(double value, const std::string&) override { return add(value); }
  bool string(std::string& value) override { return add(value); }
  bool binary(binary_t&) override { return refuse("is not text"); }

  bool start_array(size_t) override { return open(); }
  bool end_array() override { return add(close().values); }
  bool start_object(size_t) override { return open(); }

  bool key(std::string& name) override {
    std::vector<std::string>& keys = open_.back().keys;
    if (keys.size() == kMaxJsonKeys) {
      return refuse(fmt::format("has an object with more than {} keys", kMaxJsonKeys));
    }
    input_.key_pairs_ += std::ssize(keys);
    if (input_.key_pairs_ > kMaxJsonKeyPairs) return refuse("has too many objects with many keys");
    keys.push_back(name);
    return true;
  }

  bool end_object() override {
    Container members = close();
    Json::object_t object;
    object.reserve(members.keys.size());
    // The last of equal keys wins. The object's own look-up is linear, so a large one has an index.
    std::unordered_map<std::string_view, Json*> index;
    for (size_t i = 0; i < members.keys.size(); ++i) {
      const std::string& key = members.keys[i];
      if (members.keys.size() <= 32) {
        object[key] = std::move(members.values[i]);
        continue;
      }
      Json*& value = index[key];
      if (!value) value = &object.emplace_back(key, nullptr).second;
      *value = std::move(members.values[i]);
    }
    return add(std::move(object));
  }

  bool parse_error(size_t, const std::string&, const Json::exception& error) override {
    // The library's message begins with its own code in brackets, and may quote a whole string.
    std::string_view message = error.what();
    message.remove_prefix(message.find(' ') + 1);
    return refuse(fmt::format("is not valid JSON: {}", shortened(message, 300)));
  }

 private:
  struct Container {
    std::vector<std::string> keys;
    Json::array_t values;
  };

  bool open() {
    if (open_.size() > kMaxJsonDepth) {
      return refuse(fmt::format("nests deeper than {}", kMaxJsonDepth));
    }
    open_.emplace_back();
    return true;
  }

  Container close() {
    Container closed = std::move(open_.back());
    open_.pop_back();
    return closed;
  }

  bool add(Json value) {
    if (++input_.values_ > kMaxJsonValues) {
      return refuse(fmt::format("has more than {} values", kMaxJsonValues));
    }
    open_.back().values.push_back(std::move(value));
    return true;
  }

  bool refuse(std::string fault) {
    fault_ = std::move(fault);
    return false;
  }

  JsonInput& input_;
  std::vector<Container> open_ = std::vector<Container>(1);  // the first takes the whole text
  std::string fault_;
};

Result<SharedJson> JsonInput::parse_object(std::string_view text, std::string_view what) {
  Builder builder(*this);
  if (!Json::sax_parse(text, &builder)) return invalid("{} {}", what, builder.fault());
  auto json = std::make_shared<const Json>(builder.take());
  if (!json->is_object()) return invalid("{} must be a JSON object", what);
  return json;
}

}  // namespace lockstep

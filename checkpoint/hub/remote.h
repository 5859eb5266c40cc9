#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "base/error.h"
#include "checkpoint/hub/http_client.h"
#include "checkpoint/hub/model_id.h"
#include "checkpoint/hub/settings.h"
#include "system/binary_file.h"

namespace lockstep {

struct RemoteFile {
  std::string commit;  // a SHA-1
  std::string name;
  std::string hash;  // the Git SHA-1 or the SHA-256 of the contents
  int64_t size = 0;
};

// What the hub knows of a file name. Only the hub itself, and not every mirror, names the commit
// from which a file is absent.
struct Lookup {
  std::optional<RemoteFile> file;
  std::string commit;  // a SHA-1, or empty
};

struct RemoteListing {
  std::string commit;              // a SHA-1
  std::vector<std::string> names;  // all stay inside a folder
};

// One repository on the hub. All but list() use only the /resolve/ route, which every mirror
// serves.
class Remote {
 public:
  Remote(const HubSettings& settings, ModelId id);

  Result<Lookup> look_up(const std::string& revision, const std::string& name);
  Result<RemoteListing> list(const std::string& revision);

  // Tries once to append what `target` lacks of `file`, reporting each new size.
  Status continue_download(const RemoteFile& file, const BinaryFile& target,
                           const std::function<void(int64_t)>& on_size);

 private:
  std::string url_of(const std::string& revision, const std::string& name) const;
  Failure refusal(const HttpResponse& response) const;

  const HubSettings& settings_;
  const ModelId id_;
  HttpClient http_;
};

}  // namespace lockstep

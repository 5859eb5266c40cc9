#pragma once

#include <filesystem>

#include "base/error.h"
#include "checkpoint/hub/model_id.h"
#include "checkpoint/hub/settings.h"
#include "checkpoint/locate.h"

namespace lockstep {

// The cache's folder for the revision's current commit, with what `files` needs in it, or for a
// GGUF model its first part there. If the hub cannot be asked, a cached commit that has those files
// is used.
Result<std::filesystem::path> obtain_snapshot(const HubSettings& settings, const ModelId& id,
                                              ModelFiles files);

}  // namespace lockstep

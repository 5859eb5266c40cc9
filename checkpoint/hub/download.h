#pragma once

#include "base/error.h"
#include "checkpoint/hub/cache.h"
#include "checkpoint/hub/remote.h"

namespace lockstep {

// Makes sure that the cache has the blob of `file`. Bytes gather in HASH.incomplete, from which a
// later call resumes, and take the blob's name only once their size and hash are right.
Status download_blob(Remote& remote, const HubCache& cache, const RemoteFile& file,
                     bool show_progress);

}  // namespace lockstep

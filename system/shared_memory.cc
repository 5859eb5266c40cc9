#include "system/shared_memory.h"

#include <filesystem>

#include "base/byte_size.h"
#include "system/log.h"

namespace lockstep {

void warn_of_small_shm() {
  constexpr int64_t kAmple = 512 << 20;
  std::error_code error;
  const auto free = static_cast<int64_t>(std::filesystem::space("/dev/shm", error).available);
  if (error || free >= kAmple) return;
  log_warning(
      "/dev/shm has only {} free, and NCCL may fail for want of more; give the container 1 GiB "
      "(docker run --shm-size=1g, or an emptyDir with medium: Memory)",
      ByteSize{free});
}

}  // namespace lockstep

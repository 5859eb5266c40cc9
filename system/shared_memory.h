#pragma once

namespace lockstep {

// Logs a warning if /dev/shm has too little room for NCCL between the GPUs of one host.
void warn_of_small_shm();

}  // namespace lockstep

#include "worker/engine/open_device.h"

#include <charconv>
#include <optional>

#include "kernels/cpu/cpu_backend.h"
#include "kernels/cpu/host.h"
#include "system/log.h"
#ifdef LOCKSTEP_CUDA
#include "kernels/cuda/cuda_backend.h"
#else
#include <filesystem>
#endif

namespace lockstep {
namespace {

#ifndef LOCKSTEP_CUDA
Result<int> count_cuda_devices() {
  std::error_code ignored;
  if (std::filesystem::exists("/dev/nvidiactl", ignored)) {
    log_warning("this host has an NVIDIA driver, but lockstep was built without the CUDA toolkit");
  }
  return 0;
}

Result<std::unique_ptr<Backend>> open_cuda_backend(int) {
  return invalid("this build has no CUDA backend; install the CUDA toolkit and build again");
}
#endif

std::optional<int> cuda_index(std::string_view device) {
  constexpr std::string_view kPrefix = "cuda:";
  if (device == "cuda") return 0;
  if (!device.starts_with(kPrefix)) return std::nullopt;
  int index = 0;
  const char* const last = device.data() + device.size();
  const auto [end, error] = std::from_chars(device.data() + kPrefix.size(), last, index);
  if (error != std::errc() || end != last || index < 0) return std::nullopt;
  return index;
}

}  // namespace

int count_processors() { return usable_processors(); }

Result<int> count_gpus() { return count_cuda_devices(); }

Result<std::unique_ptr<Backend>> open_device(std::string_view device, int cpu_threads) {
  if (device == "auto") {
    LS_ASSIGN(const int gpus, count_cuda_devices());
    device = gpus > 0 ? "cuda" : "cpu";
  }
  if (device == "cpu") return open_cpu_backend(cpu_threads);
  if (const std::optional<int> index = cuda_index(device)) return open_cuda_backend(*index);
  return invalid("--device is '{}'; expected auto, cpu, cuda or cuda:N", device);
}

}  // namespace lockstep

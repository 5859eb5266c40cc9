#include "kernels/cuda/matmul_launcher.h"

#include <utility>

#include "base/engine_sizes.h"
#include "kernels/cuda/gpu_measurer.h"
#include "system/build_id.h"
#include "system/cache_file.h"
#include "system/log.h"

namespace lockstep {
namespace {

constexpr int kCacheVersion = 1;

// Another worker may have written since this one read, so what it found is kept too.
void save(const CacheFile& cache, Findings findings) {
  findings.merge(decode_findings(cache.read()));
  if (const Status written = cache.write(encode_findings(findings)); !written) {
    log_info("the next start will tune again: {}", written.error().message);
  }
}

}  // namespace

MatmulLauncher::MatmulLauncher(const Queue& queue, std::string device_name,
                               std::filesystem::path cache_folder)
    : queue_(queue),
      device_name_(std::move(device_name)),
      cache_folder_(std::move(cache_folder)),
      runner_(queue) {
  runner_.follow(planner(), nullptr);
}

Status MatmulLauncher::open_library() {
  const bool forced = policy_.vendor == VendorUse::kForced;
  if (library_ || policy_.vendor == VendorUse::kOff || (library_sought_ && !forced)) return {};
  library_sought_ = true;
  auto opened = CublasLt::open();
  if (opened) {
    library_ = std::move(*opened);
  } else if (forced) {
    return within("--vendor-library is forced", opened.error());
  } else {
    log_warning("long prompts may be slower: {}", opened.error().message);
  }
  return {};
}

std::string MatmulLauncher::cache_key() const {
  int driver = 0;
  cudaDriverGetVersion(&driver);
  const GpuFacts& gpu = queue_.gpu;
  return fmt::format(
      "version {}, build {}, {} (sm_{}, {} multiprocessors, code {}), driver {}, cuBLASLt {}, "
      "numerics {}, admission {}, vendor {}",
      kCacheVersion, build_id(), device_name_, gpu.capability, gpu.multiprocessors,
      static_cast<int>(gpu.code), driver, library_ ? library_->version() : 0,
      static_cast<int>(policy_.numerics), static_cast<int>(policy_.admission),
      static_cast<int>(policy_.vendor));
}

Status MatmulLauncher::prepare(std::span<const MatmulWorkload> workloads,
                               const KernelPolicy& policy) {
  const auto start = GpuMeasurer::Clock::now();
  if (std::exchange(policy_, policy) != policy) findings_.clear();
  LS_TRY(open_library());
  runner_.follow(planner(), library_.get());

  const CacheFile cache(cache_folder_, "tuning", cache_key());
  findings_.merge(decode_findings(cache.read()));
  const Findings before = findings_;
  {
    GpuMeasurer measurer(queue_, policy_, findings_, library_.get(), start);
    LS_TRY(tune(workloads, queue_.gpu, policy_, measurer, findings_));
    if (findings_ != before) {
      log_info("tuned {} matmul shapes in {:.1f} s", workloads.size(), measurer.elapsed().count());
      save(cache, findings_);
    }
  }
  for (const auto& [key, finding] : findings_) {
    if (finding.fastest.empty() || before.contains(key)) continue;
    log_debug("{}, up to {} tokens: {}", describe(key.first), key.second, finding.fastest);
  }
  LS_ASSIGN(const int64_t bytes, planner().workspace_bytes(workloads));
  return runner_.reserve(bytes);
}

int64_t MatmulLauncher::workspace_bytes() const {
  return runner_.held_bytes() + (library_ ? kVendorWorkspaceBytes : 0);
}

}  // namespace lockstep

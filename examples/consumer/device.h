#pragma once

#include <lockstep/kernels/cpu/cpu_backend.h>
#ifdef LOCKSTEP_CUDA
#include <lockstep/kernels/cuda/cuda_backend.h>
#endif

#include <vector>

// The first GPU if there is one, and else the CPU.
inline lockstep::Result<std::unique_ptr<lockstep::Backend>> open_backend() {
#ifdef LOCKSTEP_CUDA
  LS_ASSIGN(const int gpus, lockstep::count_cuda_devices());
  if (gpus > 0) return lockstep::open_cuda_backend(0);
#endif
  return lockstep::open_cpu_backend();
}

template <class T>
lockstep::Result<lockstep::Buffer> upload(lockstep::Backend& backend,
                                          const std::vector<T>& values) {
  const auto bytes = static_cast<int64_t>(values.size() * sizeof(T));
  LS_ASSIGN(lockstep::Buffer buffer, backend.allocate(bytes));
  backend.copy(buffer.get(), values.data(), bytes);
  LS_TRY(backend.finish());  // the copy is queued, and `values` must outlast it
  return buffer;
}

inline lockstep::Result<lockstep::Buffer> upload(lockstep::Backend& backend,
                                                 const std::vector<float>& values,
                                                 lockstep::DType type) {
  std::vector<std::byte> converted(bytes_of(type, std::ssize(values)));
  convert(lockstep::DType::kF32, values.data(), type, converted.data(), std::ssize(values));
  return upload(backend, converted);
}

#include "kernels/cuda/cuda_library.h"

#include <dlfcn.h>

namespace lockstep {

Result<CudaLibrary> CudaLibrary::open(std::string name) {
  for (const char* folder : {"", "/usr/local/cuda/lib64/", LOCKSTEP_CUDA_LIBRARIES "/"}) {
    if (void* const handle = dlopen((folder + name).c_str(), RTLD_NOW | RTLD_LOCAL)) {
      return CudaLibrary(std::move(name), handle);
    }
  }
  return not_found("{} was not found; add its folder to LD_LIBRARY_PATH", name);
}

Result<void*> CudaLibrary::find(const char* symbol) const {
  if (void* const address = dlsym(handle_, symbol)) return address;
  return not_found("{} is too old: it has no {}", name_, symbol);
}

}  // namespace lockstep

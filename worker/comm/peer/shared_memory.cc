#include "worker/comm/peer/shared_memory.h"

#include <cuda.h>
#include <dlfcn.h>
#include <sys/mman.h>

#include <system_error>

#include "base/range.h"
#include "kernels/cuda/cuda_status.h"

#define LS_DRIVER_CALLS(X)          \
  X(cuGetErrorString)               \
  X(cuMemAddressFree)               \
  X(cuMemAddressReserve)            \
  X(cuMemCreate)                    \
  X(cuMemExportToShareableHandle)   \
  X(cuMemGetAllocationGranularity)  \
  X(cuMemImportFromShareableHandle) \
  X(cuMemMap)                       \
  X(cuMemRelease)                   \
  X(cuMemSetAccess)                 \
  X(cuMemUnmap)

namespace lockstep {
namespace {

constexpr auto kByDescriptor = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;

struct Driver {
#define LS_DECLARE(name) decltype(&::name) name = nullptr;
  LS_DRIVER_CALLS(LS_DECLARE)
#undef LS_DECLARE

  Status check(CUresult result, std::string_view doing) const {
    if (result == CUDA_SUCCESS) return {};
    const char* text = nullptr;
    cuGetErrorString(result, &text);
    return internal_error("CUDA failed {}: {}", doing, text ? text : "unknown error");
  }
};

Result<Driver> load_driver() {
  void* const library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (!library) return not_found("libcuda.so.1 was not found");
  Driver driver;
#define LS_RESOLVE(call)                                                        \
  driver.call = reinterpret_cast<decltype(driver.call)>(dlsym(library, #call)); \
  if (!driver.call) return not_found("the NVIDIA driver has no {}", #call);
  LS_DRIVER_CALLS(LS_RESOLVE)
#undef LS_RESOLVE
  return driver;
}

Result<const Driver*> the_driver() {
  static const Result<Driver> driver = load_driver();
  LS_TRY(driver);
  return &*driver;
}

CUmemAllocationProp shareable_on(int gpu) {
  CUmemAllocationProp properties{};
  properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.requestedHandleTypes = kByDescriptor;
  properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
  properties.location.id = gpu;
  return properties;
}

Result<size_t> in_whole_pages(const Driver& driver, int gpu, size_t bytes) {
  const CUmemAllocationProp properties = shareable_on(gpu);
  size_t page = 0;
  LS_TRY(driver.check(
      driver.cuMemGetAllocationGranularity(&page, &properties, CU_MEM_ALLOC_GRANULARITY_MINIMUM),
      "to size shareable memory"));
  return round_up(bytes, page);
}

Result<Descriptor> create_on_device(int gpu, size_t bytes) {
  LS_ASSIGN(const Driver* driver, the_driver());
  LS_ASSIGN(const size_t size, in_whole_pages(*driver, gpu, bytes));
  const CUmemAllocationProp properties = shareable_on(gpu);
  CUmemGenericAllocationHandle handle{};
  LS_TRY(driver->check(driver->cuMemCreate(&handle, size, &properties, 0),
                       "to allocate shareable memory"));
  int number = -1;
  const CUresult exported = driver->cuMemExportToShareableHandle(&number, handle, kByDescriptor, 0);
  driver->cuMemRelease(handle);
  LS_TRY(driver->check(exported, "to export memory"));
  return Descriptor(number);
}

Result<std::shared_ptr<void>> map_from_device(const Descriptor& memory, int gpu, size_t bytes) {
  LS_ASSIGN(const Driver* driver, the_driver());
  LS_ASSIGN(const size_t size, in_whole_pages(*driver, gpu, bytes));
  CUdeviceptr address = 0;
  LS_TRY(driver->check(driver->cuMemAddressReserve(&address, size, 0, 0, 0), "to find addresses"));
  const std::shared_ptr<void> reserved(reinterpret_cast<void*>(address),
                                       [=](void*) { driver->cuMemAddressFree(address, size); });

  CUmemGenericAllocationHandle handle{};
  void* const number = reinterpret_cast<void*>(static_cast<intptr_t>(memory.number()));
  LS_TRY(driver->check(driver->cuMemImportFromShareableHandle(&handle, number, kByDescriptor),
                       "to import memory"));
  const CUresult result = driver->cuMemMap(address, size, 0, handle, 0);
  driver->cuMemRelease(handle);
  LS_TRY(driver->check(result, "to map memory"));
  std::shared_ptr<void> mapped(reserved.get(), [reserved, driver, address, size](void*) {
    driver->cuMemUnmap(address, size);
  });

  const CUmemAccessDesc access{shareable_on(gpu).location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  LS_TRY(driver->check(driver->cuMemSetAccess(address, size, &access, 1), "to open peer access"));
  return mapped;
}

Failure host_failure(const char* action) {
  return internal_error("cannot {} shared host memory: {}", action,
                        std::generic_category().message(errno));
}

Result<Descriptor> create_on_host(size_t bytes) {
  Descriptor memory(memfd_create("lockstep-peer", MFD_CLOEXEC));
  if (!memory || ftruncate(memory.number(), static_cast<off_t>(bytes)) != 0) {
    return host_failure("create");
  }
  return memory;
}

Result<std::shared_ptr<void>> map_from_host(const Descriptor& memory, size_t bytes) {
  void* const host = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, memory.number(), 0);
  if (host == MAP_FAILED) return host_failure("map");
  const std::shared_ptr<void> mapped(host, [bytes](void* at) { munmap(at, bytes); });
  LS_TRY(checked(cudaHostRegister(host, bytes, cudaHostRegisterMapped), "to pin shared memory"));
  const std::shared_ptr<void> pinned(host, [mapped](void* at) { cudaHostUnregister(at); });
  void* address = nullptr;
  LS_TRY(checked(cudaHostGetDevicePointer(&address, host, 0), "to map shared memory"));
  return std::shared_ptr<void>(pinned, address);
}

}  // namespace

Result<Descriptor> create_shared(Residence residence, int gpu, size_t bytes) {
  return residence == Residence::kDevice ? create_on_device(gpu, bytes) : create_on_host(bytes);
}

Result<std::shared_ptr<void>> map_shared(Residence residence, const Descriptor& memory, int gpu,
                                         size_t bytes) {
  return residence == Residence::kDevice ? map_from_device(memory, gpu, bytes)
                                         : map_from_host(memory, bytes);
}

}  // namespace lockstep

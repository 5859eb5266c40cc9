#pragma once

#include <string>

#include "base/error.h"

namespace lockstep {

// One of NVIDIA's shared libraries, loaded at run time and never unloaded.
class CudaLibrary {
 public:
  // Looks where the system's loader does, in /usr/local/cuda, and in the toolkit of this build.
  static Result<CudaLibrary> open(std::string name);

  template <class Function>
  Status resolve(const char* symbol, Function*& function) const {
    LS_ASSIGN(void* const address, find(symbol));
    function = reinterpret_cast<Function*>(address);
    return {};
  }

 private:
  CudaLibrary(std::string name, void* handle) : name_(std::move(name)), handle_(handle) {}
  Result<void*> find(const char* symbol) const;

  std::string name_;
  void* handle_;
};

}  // namespace lockstep

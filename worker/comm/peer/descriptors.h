#pragma once

#include <unistd.h>

#include <span>
#include <utility>
#include <vector>

#include "worker/comm/mesh.h"

namespace lockstep {

// An owned file descriptor, or none.
class Descriptor {
 public:
  explicit Descriptor(int number = -1) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor() {
    if (*this) close(number_);
  }

  explicit operator bool() const { return number_ >= 0; }
  int number() const { return number_; }

 private:
  int number_;
};

// Every rank calls it together. It gives given[r], if there is one, to rank r, and returns what
// each rank gave this one. Nothing arrives from another host or network namespace.
Result<std::vector<Descriptor>> swap_descriptors(Mesh& mesh, std::span<const Descriptor> given);

}  // namespace lockstep

#pragma once

#include <cstddef>
#include <memory>

#include "coordinator/text/jinja/workspace.h"

namespace lockstep::jinja {

// An immutable array that does not own its elements. A sum is given spare room at both ends, which
// a later sum may fill, so that `all = all + more` in a loop takes linear time overall.
template <class T>
class Run {
 public:
  Run() = default;
  Run(const T* data, size_t size) : data_(data), size_(size) {}

  static Run copy(const T* data, size_t size) {
    T* target = allocate<T>(size);
    std::uninitialized_copy_n(data, size, target);
    return {target, size};
  }

  const T* begin() const { return data_; }
  const T* end() const { return data_ + size_; }
  size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  const T& operator[](size_t index) const { return data_[index]; }

  Run part(size_t begin, size_t end) const { return {data_ + begin, end - begin, room_}; }

  Run operator+(const Run& tail) const {
    if (tail.empty()) return *this;
    if (empty()) return tail;
    const size_t size = size_ + tail.size_;
    if (room_ && room_->used_end == end() && room_->back >= tail.size_) {
      room_->append(tail);
      return {data_, size, room_};
    }
    Room* room = tail.room_;
    if (!room || room->used_begin != tail.data_ || room->front < size_) {
      T* middle = allocate<T>(2 * size) + size / 2 + size_;
      room = make(Room{middle, middle, size / 2 + size_, size - size / 2 + tail.size_});
      room->append(tail);
    }
    room->prepend(*this);
    return {room->used_begin, size, room};
  }

 private:
  struct Room {
    T* used_begin;
    T* used_end;
    size_t front;  // free elements on each side
    size_t back;

    void append(const Run& run) {
      used_end = std::uninitialized_copy_n(run.data_, run.size_, used_end);
      back -= run.size_;
    }
    void prepend(const Run& run) {
      used_begin -= run.size_;
      front -= run.size_;
      std::uninitialized_copy_n(run.data_, run.size_, used_begin);
    }
  };

  Run(const T* data, size_t size, Room* room) : data_(data), size_(size), room_(room) {}

  const T* data_ = nullptr;
  size_t size_ = 0;
  Room* room_ = nullptr;
};

}  // namespace lockstep::jinja

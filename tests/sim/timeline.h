#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <random>
#include <utility>

namespace lockstep::sim {

using Time = std::chrono::milliseconds;

// The simulation's only clock and only source of chance. It uses none of the standard
// distributions, which differ between libraries, so a seed means the same on every machine.
class Timeline {
 public:
  using Event = std::function<void()>;

  explicit Timeline(uint64_t seed) : random_(seed) {}

  Time now() const { return now_; }

  // Events of one moment run in the order in which they were added.
  void at(Time time, Event event) { events_.emplace(std::max(time, now_), std::move(event)); }
  void after(Time delay, Event event) { at(now_ + delay, std::move(event)); }

  // Runs the next event, unless it comes after `end`.
  bool advance(Time end) {
    if (events_.empty() || events_.begin()->first > end) return false;
    const auto next = events_.extract(events_.begin());
    now_ = next.key();
    next.mapped()();
    return true;
  }

  int below(int64_t limit) { return static_cast<int>(random_() % limit); }
  int between(int least, int most) { return least + below(most - least + 1); }
  Time between(Time least, Time most) { return least + Time(below((most - least).count() + 1)); }
  bool chance(int percent) { return below(100) < percent; }

  template <class Range>
  auto& any_of(Range& range) {
    return *std::next(range.begin(), below(std::ssize(range)));
  }

 private:
  std::mt19937_64 random_;
  Time now_{};
  std::multimap<Time, Event> events_;
};

}  // namespace lockstep::sim

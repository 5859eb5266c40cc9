#pragma once

namespace lockstep::ptx {

inline float reciprocal(float x) { return 1 / x; }

}  // namespace lockstep::ptx

#pragma once

// CUDA's vector types, with the alignments that their loads and stores need.

#define LS_VECTOR_TYPES(name, T)                                \
  struct alignas(2 * sizeof(T)) name##2 { T x, y; };            \
  struct name##3 { T x, y, z; };                                \
  struct alignas(4 * sizeof(T)) name##4 { T x, y, z, w; };      \
  constexpr name##2 make_##name##2(T x, T y) { return {x, y}; } \
  constexpr name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }

LS_VECTOR_TYPES(ushort, unsigned short)
LS_VECTOR_TYPES(int, int)
LS_VECTOR_TYPES(uint, unsigned)
LS_VECTOR_TYPES(float, float)

#undef LS_VECTOR_TYPES

struct dim3 {
  constexpr dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}

  unsigned x, y, z;
};

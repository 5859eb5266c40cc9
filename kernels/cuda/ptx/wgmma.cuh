#pragma once

#include <cstdint>

// Hopper's asynchronous tensor-core instructions, for sm_90a only. All four warps of a warpgroup
// make every call. Warp w holds rows 16w to 16w + 15 of the 64, each block of 8 columns as mma()
// does, and an operand in registers as mma() does too.

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

namespace lockstep::ptx {

// Comes before a run of wgmma whose registers other instructions have touched.
__device__ inline void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }

__device__ inline void wgmma_commit() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

// Waits for all of this warp's groups but the newest `kPending`.
template <int kPending>
__device__ inline void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

// The compiler does not know that a wait changes registers. This keeps their uses on one side.
template <int kBlocks>
__device__ inline void pin(float (&c)[kBlocks][4]) {
#pragma unroll
  for (int i = 0; i < kBlocks * 4; ++i) asm volatile("" : "+f"(c[i / 4][i % 4])::"memory");
}

template <int kSteps>
__device__ inline void pin(uint32_t (&a)[kSteps][4]) {
#pragma unroll
  for (int i = 0; i < kSteps * 4; ++i) asm volatile("" : "+r"(a[i / 4][i % 4])::"memory");
}

// An operand in shared memory whose rows are 128 bytes with the 128-byte swizzle, in groups of 8
// that start on 1,024 bytes. Add bytes / 16 to the result to move along a row, or by whole groups.
// Only a transposed operand of more than 64 columns has a use for `leading_bytes`.
__device__ inline uint64_t wgmma_descriptor(uint32_t address, uint32_t group_bytes = 1024,
                                            uint32_t leading_bytes = 16) {
  const uint32_t low = (address & 0x3ffff) >> 4 | leading_bytes >> 4 << 16;
  const uint32_t high = group_bytes >> 4 | 1u << 30;
  return uint64_t{high} << 32 | low;
}

// Likewise for rows of 64 bytes with the 64-byte swizzle, in groups that start on 512 bytes.
__device__ inline uint64_t wgmma_narrow_descriptor(uint32_t address, uint32_t group_bytes) {
  constexpr uint64_t kSwizzleField = 3ull << 62;  // 1 for 128 bytes, and 2 for 64
  return wgmma_descriptor(address, group_bytes) ^ kSwizzleField;
}

// A descriptor plus `pieces` of 16 bytes, without the carry that no address can cause.
__device__ inline uint64_t wgmma_advanced(uint64_t descriptor, uint32_t pieces) {
  return descriptor >> 32 << 32 | (static_cast<uint32_t>(descriptor) + pieces);
}

// Sets the registers of each of the warpgroup's threads, in a kernel with __launch_bounds__(n, 1).
template <int kRegisters>
__device__ inline void lower_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

template <int kRegisters>
__device__ inline void raise_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

// The text and the operands of an accumulator `c` of N columns.
// clang-format off
#define LS_WGMMA_BLOCKS(i) "+f"(c[i][0]), "+f"(c[i][1]), "+f"(c[i][2]), "+f"(c[i][3]), \
  "+f"(c[i + 1][0]), "+f"(c[i + 1][1]), "+f"(c[i + 1][2]), "+f"(c[i + 1][3])
#define LS_WGMMA_TEXT_8 "%0,%1,%2,%3"
#define LS_WGMMA_C_8 "+f"(c[0][0]), "+f"(c[0][1]), "+f"(c[0][2]), "+f"(c[0][3])
#define LS_WGMMA_TEXT_16 "%0,%1,%2,%3,%4,%5,%6,%7"
#define LS_WGMMA_TEXT_32 LS_WGMMA_TEXT_16 ",%8,%9,%10,%11,%12,%13,%14,%15"
#define LS_WGMMA_TEXT_48 LS_WGMMA_TEXT_32 ",%16,%17,%18,%19,%20,%21,%22,%23"
#define LS_WGMMA_TEXT_64 LS_WGMMA_TEXT_48 ",%24,%25,%26,%27,%28,%29,%30,%31"
#define LS_WGMMA_TEXT_80 LS_WGMMA_TEXT_64 ",%32,%33,%34,%35,%36,%37,%38,%39"
#define LS_WGMMA_TEXT_96 LS_WGMMA_TEXT_80 ",%40,%41,%42,%43,%44,%45,%46,%47"
#define LS_WGMMA_TEXT_112 LS_WGMMA_TEXT_96 ",%48,%49,%50,%51,%52,%53,%54,%55"
#define LS_WGMMA_TEXT_128 LS_WGMMA_TEXT_112 ",%56,%57,%58,%59,%60,%61,%62,%63"
#define LS_WGMMA_TEXT_144 LS_WGMMA_TEXT_128 ",%64,%65,%66,%67,%68,%69,%70,%71"
#define LS_WGMMA_TEXT_160 LS_WGMMA_TEXT_144 ",%72,%73,%74,%75,%76,%77,%78,%79"
#define LS_WGMMA_TEXT_176 LS_WGMMA_TEXT_160 ",%80,%81,%82,%83,%84,%85,%86,%87"
#define LS_WGMMA_TEXT_192 LS_WGMMA_TEXT_176 ",%88,%89,%90,%91,%92,%93,%94,%95"
#define LS_WGMMA_TEXT_224 LS_WGMMA_TEXT_192 \
  ",%96,%97,%98,%99,%100,%101,%102,%103,%104,%105,%106,%107,%108,%109,%110,%111"
#define LS_WGMMA_TEXT_256 LS_WGMMA_TEXT_224 \
  ",%112,%113,%114,%115,%116,%117,%118,%119,%120,%121,%122,%123,%124,%125,%126,%127"
#define LS_WGMMA_C_16 LS_WGMMA_BLOCKS(0)
#define LS_WGMMA_C_32 LS_WGMMA_C_16, LS_WGMMA_BLOCKS(2)
#define LS_WGMMA_C_48 LS_WGMMA_C_32, LS_WGMMA_BLOCKS(4)
#define LS_WGMMA_C_64 LS_WGMMA_C_48, LS_WGMMA_BLOCKS(6)
#define LS_WGMMA_C_80 LS_WGMMA_C_64, LS_WGMMA_BLOCKS(8)
#define LS_WGMMA_C_96 LS_WGMMA_C_80, LS_WGMMA_BLOCKS(10)
#define LS_WGMMA_C_112 LS_WGMMA_C_96, LS_WGMMA_BLOCKS(12)
#define LS_WGMMA_C_128 LS_WGMMA_C_112, LS_WGMMA_BLOCKS(14)
#define LS_WGMMA_C_144 LS_WGMMA_C_128, LS_WGMMA_BLOCKS(16)
#define LS_WGMMA_C_160 LS_WGMMA_C_144, LS_WGMMA_BLOCKS(18)
#define LS_WGMMA_C_176 LS_WGMMA_C_160, LS_WGMMA_BLOCKS(20)
#define LS_WGMMA_C_192 LS_WGMMA_C_176, LS_WGMMA_BLOCKS(22)
#define LS_WGMMA_C_224 LS_WGMMA_C_192, LS_WGMMA_BLOCKS(24), LS_WGMMA_BLOCKS(26)
#define LS_WGMMA_C_256 LS_WGMMA_C_224, LS_WGMMA_BLOCKS(28), LS_WGMMA_BLOCKS(30)

// c[64 x N] = a * b^T, plus c if `add`. Both operands are 32 bytes deep: 16 bf16 or 32 e4m3.
// The arguments after N number the operands that follow the accumulator.
#define LS_WGMMA_FORMS(N, i0, i1, i2, i3, i4, i5)                                                 \
  __device__ inline void wgmma_bf16(float (&c)[N / 8][4], uint64_t a, uint64_t b, bool add) {     \
    asm volatile("{.reg .pred p; setp.ne.b32 p, %" #i2 ", 0;"                                     \
                 "wgmma.mma_async.sync.aligned.m64n" #N "k16.f32.bf16.bf16 {" LS_WGMMA_TEXT_##N   \
                 "}, %" #i0 ", %" #i1 ", p, 1, 1, 0, 0;}"                                         \
                 : LS_WGMMA_C_##N : "l"(a), "l"(b), "r"(int{add}));                               \
  }                                                                                               \
  __device__ inline void wgmma_bf16(float (&c)[N / 8][4], const uint32_t (&a)[4], uint64_t b,     \
                                    bool add) {                                                   \
    asm volatile("{.reg .pred p; setp.ne.b32 p, %" #i5 ", 0;"                                     \
                 "wgmma.mma_async.sync.aligned.m64n" #N "k16.f32.bf16.bf16 {" LS_WGMMA_TEXT_##N   \
                 "}, {%" #i0 ",%" #i1 ",%" #i2 ",%" #i3 "}, %" #i4 ", p, 1, 1, 0;}"               \
                 : LS_WGMMA_C_##N                                                                 \
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "r"(int{add}));            \
  }                                                                                               \
  __device__ inline void wgmma_e4m3(float (&c)[N / 8][4], uint64_t a, uint64_t b, bool add) {     \
    asm volatile("{.reg .pred p; setp.ne.b32 p, %" #i2 ", 0;"                                     \
                 "wgmma.mma_async.sync.aligned.m64n" #N "k32.f32.e4m3.e4m3 {" LS_WGMMA_TEXT_##N   \
                 "}, %" #i0 ", %" #i1 ", p, 1, 1;}"                                               \
                 : LS_WGMMA_C_##N : "l"(a), "l"(b), "r"(int{add}));                               \
  }
// clang-format on

LS_WGMMA_FORMS(8, 4, 5, 6, 7, 8, 9)
LS_WGMMA_FORMS(16, 8, 9, 10, 11, 12, 13)
LS_WGMMA_FORMS(32, 16, 17, 18, 19, 20, 21)
LS_WGMMA_FORMS(48, 24, 25, 26, 27, 28, 29)
LS_WGMMA_FORMS(64, 32, 33, 34, 35, 36, 37)
LS_WGMMA_FORMS(80, 40, 41, 42, 43, 44, 45)
LS_WGMMA_FORMS(96, 48, 49, 50, 51, 52, 53)
LS_WGMMA_FORMS(112, 56, 57, 58, 59, 60, 61)
LS_WGMMA_FORMS(128, 64, 65, 66, 67, 68, 69)
LS_WGMMA_FORMS(144, 72, 73, 74, 75, 76, 77)
LS_WGMMA_FORMS(160, 80, 81, 82, 83, 84, 85)
LS_WGMMA_FORMS(176, 88, 89, 90, 91, 92, 93)
LS_WGMMA_FORMS(192, 96, 97, 98, 99, 100, 101)
LS_WGMMA_FORMS(224, 112, 113, 114, 115, 116, 117)
LS_WGMMA_FORMS(256, 128, 129, 130, 131, 132, 133)

#undef LS_WGMMA_FORMS

}  // namespace lockstep::ptx

#endif

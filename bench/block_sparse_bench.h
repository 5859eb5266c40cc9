#pragma once

namespace lockstep {

// Registers block_sparse/SIZES/{equal,uneven,causal}/BLOCK, whose counters say what a peer needs
// for the same mask, and key_blocks/SIZES/{choose,attend,both,dense}/LOAD at MiniMax-M3's sizes.
// SIZES is real, or tiny for trying them on a CPU.
void add_block_sparse_benchmarks();

}  // namespace lockstep

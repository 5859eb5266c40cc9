#pragma once

#include "kernels/dispatch_ops.h"

// They run on the calling thread: copying a row costs little beside an expert's work on it.

namespace lockstep::cpu {

void count_records(const CountRecords& op);
void pack_records(const PackRecords& op);
void admit_records(const AdmitRecords& op);
void pack_outputs(const PackOutputs& op);
void join_slices(const JoinSlices& op);

}  // namespace lockstep::cpu

#pragma once

#include "base/cluster_message.h"
#include "base/error.h"

namespace lockstep {

namespace wire {
class CoordinatorMessage;
class WorkerMessage;
}  // namespace wire

void encode(const WorkerMessage& value, wire::WorkerMessage& message);
void encode(const CoordinatorMessage& value, wire::CoordinatorMessage& message);

// Fails on a message that encode() could not have made.
Result<WorkerMessage> decode(const wire::WorkerMessage& message);
Result<CoordinatorMessage> decode(const wire::CoordinatorMessage& message);

}  // namespace lockstep

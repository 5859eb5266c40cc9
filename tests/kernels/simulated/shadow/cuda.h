#pragma once

#include "tests/kernels/simulated/machine/instructions.h"

using CUtensorMap = lockstep::simulated::BoxSource;

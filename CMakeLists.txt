cmake_minimum_required(VERSION 3.25)
project(lockstep VERSION 0.1.0 LANGUAGES C CXX)

option(LOCKSTEP_TESTS "Build the tests and benchmarks" ON)
# On in CI. Elsewhere a newer compiler's new warning should not stop a user's build.
option(LOCKSTEP_WERROR "Treat warnings as errors" OFF)

include(cmake/compiler.cmake)
include(cmake/cuda.cmake)
include(cmake/dependencies.cmake)
include(cmake/xgrammar.cmake)
include(cmake/sanitize.cmake)
include(cmake/targets.cmake)

add_subdirectory(base)
add_subdirectory(system)
add_subdirectory(proto)
add_subdirectory(grammar)
add_subdirectory(checkpoint)
add_subdirectory(kernels)
add_subdirectory(worker)
add_subdirectory(coordinator)
add_subdirectory(cli)

if(LOCKSTEP_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(bench)
  add_subdirectory(examples)
endif()

include(cmake/export.cmake)
include(cmake/package.cmake)

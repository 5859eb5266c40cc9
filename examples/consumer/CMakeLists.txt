# A project of its own, built against an installed Lockstep:
#
#   cmake -S examples/consumer -B /tmp/consumer -DCMAKE_PREFIX_PATH=/opt/lockstep
#   cmake --build /tmp/consumer
cmake_minimum_required(VERSION 3.25)
project(lockstep_consumer LANGUAGES CXX)

find_package(lockstep 0.1 REQUIRED COMPONENTS kernels client)

add_executable(matmul matmul.cc)
target_link_libraries(matmul PRIVATE lockstep::kernels)

add_executable(block_sparse block_sparse.cc)
target_link_libraries(block_sparse PRIVATE lockstep::kernels)

add_executable(model_info model_info.cc)
target_link_libraries(model_info PRIVATE lockstep::client)

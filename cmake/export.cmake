# The development component: lockstep::kernels and lockstep::client, for find_package(lockstep).
include(CMakePackageConfigHelpers)
set(config_folder lib/cmake/lockstep)

# One archive of the objects of several folders' targets, whose names and borders so stay private.
function(lockstep_export name)
  list(TRANSFORM ARGN REPLACE ".+" "$<TARGET_OBJECTS:\\0>" OUTPUT_VARIABLE objects)
  add_library(lockstep_${name} STATIC ${objects})
  set_target_properties(lockstep_${name} PROPERTIES EXPORT_NAME ${name} LINKER_LANGUAGE CXX)
  # Whoever has built the server can install everything.
  add_dependencies(lockstep lockstep_${name})
  install(TARGETS lockstep_${name} EXPORT lockstep-${name}
    ARCHIVE DESTINATION lib COMPONENT development INCLUDES DESTINATION include)
  install(EXPORT lockstep-${name} NAMESPACE lockstep::
    DESTINATION ${config_folder} COMPONENT development)
endfunction()

set(folders base kernels kernels_plan kernels_cpu)
set(entry_headers kernels/cpu/cpu_backend.h kernels/block_sparse_checks.h kernels/key_block_ops.h)
if(LOCKSTEP_CUDA)
  list(APPEND folders kernels_cuda system)
  list(APPEND entry_headers kernels/cuda/cuda_backend.h)
endif()
lockstep_export(kernels ${folders})
# A linker takes only the objects that it needs, so a library that only others use is left out here.
# Those of the CUDA backend are added by lockstep-config.cmake.in.
target_link_libraries(lockstep_kernels INTERFACE fmt::fmt tl::expected
  $<LINK_ONLY:hwy::hwy> $<LINK_ONLY:Threads::Threads>)
target_compile_features(lockstep_kernels INTERFACE cxx_std_20)
install(CODE "
  include([[${CMAKE_CURRENT_LIST_DIR}/headers.cmake]])
  lockstep_install_headers([[${PROJECT_SOURCE_DIR}]] [[${entry_headers}]])"
  COMPONENT development)

lockstep_export(client proto_inference proto_status)
target_link_libraries(lockstep_client INTERFACE gRPC::grpc++ protobuf::libprotobuf)
install(DIRECTORY proto/lockstep/v1 ${PROJECT_BINARY_DIR}/proto/generated/lockstep/v1
  DESTINATION include/lockstep COMPONENT development FILES_MATCHING PATTERN *.h PATTERN *.proto)

configure_package_config_file(cmake/lockstep-config.cmake.in lockstep-config.cmake
  INSTALL_DESTINATION ${config_folder} NO_SET_AND_CHECK_MACRO NO_CHECK_REQUIRED_COMPONENTS_MACRO)
write_basic_package_version_file(lockstep-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${PROJECT_BINARY_DIR}/lockstep-config.cmake
  ${PROJECT_BINARY_DIR}/lockstep-config-version.cmake
  DESTINATION ${config_folder} COMPONENT development)

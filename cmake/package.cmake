# Install components make up a relocatable folder, and CPack's tarball and .deb of it:
#   runtime      bin/lockstep, its shared libraries in lib/lockstep, and their notices
#   development  what find_package(lockstep) offers: see export.cmake
#   tests        what a GPU host runs to test and measure it; installed only when asked for by name
#   service      what the .deb has outside that folder; likewise

# Each library of COMPILED_IN is NAME=FILE, with any file of the package that it came from.
function(lockstep_install_programs component)
  cmake_parse_arguments(arg "" "" "TARGETS;COMPILED_IN" ${ARGN})
  set(programs)
  foreach(target IN LISTS arg_TARGETS)
    if(TARGET ${target})
      list(APPEND programs $<TARGET_FILE:${target}>)
    endif()
  endforeach()
  if(NOT component STREQUAL "runtime")
    set(exclusion EXCLUDE_FROM_ALL)
  endif()
  install(CODE "
    include([[${CMAKE_CURRENT_FUNCTION_LIST_DIR}/bundle.cmake]])
    lockstep_bundle(${component} [[${CMAKE_STRIP}]] [[${programs}]] [[${arg_COMPILED_IN}]])"
    COMPONENT ${component} ${exclusion})
endfunction()

set(compiled_in Boost=${Boost_CONFIG} CLI11=${CLI11_CONFIG} nlohmann_json=${nlohmann_json_CONFIG}
  tl-expected=${tl-expected_CONFIG})
if(LOCKSTEP_CUDA)
  # NVIDIA's installer, its wheels and its Debian packages each keep the licence somewhere else.
  file(GLOB cuda_licence ${CUDAToolkit_LIBRARY_ROOT}/EULA.txt
    ${CUDAToolkit_LIBRARY_ROOT}/*/nvidia_cuda_runtime*/licenses/License.txt)
  if(cuda_licence)
    install(FILES ${cuda_licence} DESTINATION share/licenses/cuda COMPONENT runtime)
  else()
    list(APPEND compiled_in cudart=${CUDA_cudart_static_LIBRARY})
  endif()
  # CUB's notice is the comment that opens each of its headers.
  find_file(cub_header cub/block/block_scan.cuh HINTS ${CUDAToolkit_INCLUDE_DIRS}
    PATH_SUFFIXES cccl NO_CACHE REQUIRED)
  file(READ ${cub_header} cub_notice LIMIT 4096)
  string(REGEX REPLACE "\n\n.*" "\n" cub_notice "${cub_notice}")
  file(WRITE ${PROJECT_BINARY_DIR}/notices/cub/LICENSE "${cub_notice}")
  install(DIRECTORY ${PROJECT_BINARY_DIR}/notices/cub DESTINATION share/licenses COMPONENT runtime)
endif()
lockstep_install_programs(runtime TARGETS lockstep COMPILED_IN ${compiled_in})

if(LOCKSTEP_TESTS)
  set(gpu_programs kernels_test cuda_test engine_test comm_test predictor_probe kernel_bench)
  lockstep_install_programs(tests TARGETS ${gpu_programs}
    COMPILED_IN GoogleTest=${GTest_CONFIG} benchmark=${benchmark_CONFIG})
  install(DIRECTORY tests/e2e DESTINATION tests USE_SOURCE_PERMISSIONS
    COMPONENT tests EXCLUDE_FROM_ALL PATTERN __pycache__ EXCLUDE)
  install(DIRECTORY bench/ DESTINATION bench USE_SOURCE_PERMISSIONS
    COMPONENT tests EXCLUDE_FROM_ALL PATTERN __pycache__ EXCLUDE)
  install(FILES tests/requirements.txt DESTINATION tests COMPONENT tests EXCLUDE_FROM_ALL)
  install(FILES pyproject.toml DESTINATION . COMPONENT tests EXCLUDE_FROM_ALL)

  add_custom_target(packaged_tests)
  foreach(target IN LISTS gpu_programs)
    if(TARGET ${target})
      add_dependencies(packaged_tests ${target})
    endif()
  endforeach()
endif()

set(service COMPONENT service EXCLUDE_FROM_ALL)
install(FILES deploy/debian/lockstep-coordinator.service deploy/debian/lockstep-worker.service
  DESTINATION /usr/lib/systemd/system ${service})
install(FILES deploy/debian/etc/coordinator.yaml deploy/debian/etc/worker.yaml
  DESTINATION /etc/lockstep ${service})
install(FILES deploy/debian/etc/environment PERMISSIONS OWNER_READ OWNER_WRITE
  DESTINATION /etc/lockstep ${service})
install(FILES deploy/debian/copyright DESTINATION /usr/share/doc/lockstep ${service})
# The loader takes $ORIGIN from where a link leads. A relative one also works after `dpkg -x`.
install(CODE [[
  file(MAKE_DIRECTORY $ENV{DESTDIR}/usr/bin)
  file(CREATE_LINK ../..${CMAKE_INSTALL_PREFIX}/bin/lockstep $ENV{DESTDIR}/usr/bin/lockstep SYMBOLIC)]]
  ${service})

set(CPACK_GENERATOR TGZ)
set(CPACK_PACKAGE_FILE_NAME lockstep-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_PACKAGE_DIRECTORY ${PROJECT_BINARY_DIR}/package)
set(CPACK_ARCHIVE_COMPONENT_INSTALL ON)
set(CPACK_COMPONENTS_ALL runtime development)
set(CPACK_COMPONENTS_GROUPING ALL_COMPONENTS_IN_ONE)
set(CPACK_COMPONENT_INCLUDE_TOPLEVEL_DIRECTORY ON)
set(CPACK_PROJECT_CONFIG_FILE ${CMAKE_CURRENT_LIST_DIR}/debian.cmake)
include(CPack)

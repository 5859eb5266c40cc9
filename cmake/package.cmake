# Two install components make up a relocatable folder, and CPack's tarball of it:
#   runtime  bin/lockstep, and its shared libraries in lib/lockstep
#   tests    what a GPU host runs to test and measure it; installed only when asked for by name

function(lockstep_install_programs component)
  set(programs)
  foreach(target IN LISTS ARGN)
    if(TARGET ${target})
      list(APPEND programs $<TARGET_FILE:${target}>)
    endif()
  endforeach()
  if(NOT component STREQUAL "runtime")
    set(exclusion EXCLUDE_FROM_ALL)
  endif()
  install(CODE "
    include([[${CMAKE_CURRENT_FUNCTION_LIST_DIR}/bundle.cmake]])
    lockstep_bundle(${component} [[${CMAKE_STRIP}]] [[${programs}]])"
    COMPONENT ${component} ${exclusion})
endfunction()

lockstep_install_programs(runtime lockstep)

if(LOCKSTEP_TESTS)
  set(gpu_programs kernels_test cuda_test engine_test comm_test kernel_bench)
  lockstep_install_programs(tests ${gpu_programs})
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

set(CPACK_GENERATOR TGZ)
set(CPACK_PACKAGE_FILE_NAME lockstep-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_PACKAGE_DIRECTORY ${PROJECT_BINARY_DIR}/package)
set(CPACK_ARCHIVE_COMPONENT_INSTALL ON)
set(CPACK_COMPONENTS_ALL runtime)
set(CPACK_COMPONENTS_GROUPING ALL_COMPONENTS_IN_ONE)
set(CPACK_COMPONENT_INCLUDE_TOPLEVEL_DIRECTORY ON)
include(CPack)

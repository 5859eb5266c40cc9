# Runs at install time: see package.cmake.
cmake_policy(VERSION 3.25)
include(${CMAKE_CURRENT_LIST_DIR}/notices.cmake)

# Stripping comes first, since strip can damage a file that patchelf has rearranged.
function(lockstep_bundle_file source target rpath)
  message(STATUS "Bundling: ${target}")
  file(REMOVE ${target})
  file(COPY_FILE ${source} ${target})
  execute_process(COMMAND ${strip} --strip-unneeded ${target} COMMAND_ERROR_IS_FATAL ANY)
  execute_process(COMMAND ${patchelf} --set-rpath ${rpath} ${target} COMMAND_ERROR_IS_FATAL ANY)
endfunction()

# Shared memory and TCP are inside libuct. RDMA is a module, which UCX looks for in ucx/ beside
# libucs. It uses the host's libibverbs, which must match the host's drivers.
function(lockstep_bundle_ucx_modules libucs folder)
  cmake_path(GET libucs PARENT_PATH source)
  file(GLOB modules ${source}/ucx/libuct_ib*.so.0)
  file(MAKE_DIRECTORY ${folder}/ucx)
  foreach(module IN LISTS modules)
    cmake_path(GET module FILENAME name)
    lockstep_bundle_file(${module} ${folder}/ucx/${name} "$ORIGIN:$ORIGIN/..")
  endforeach()
  # UCX reads ../etc/ucx.conf from beside libucs as it loads, before any code of ours has run.
  file(WRITE ${folder}/../etc/ucx.conf
    "# Modules that another UCX installed on this host would not fit the bundled one.\n"
    "UCX_MODULE_DIR=/dev/null\n")
endfunction()

# `compiled_in` lists the libraries that are inside the programs, for lockstep_copy_notices.
function(lockstep_bundle component strip programs compiled_in)
  find_program(patchelf patchelf REQUIRED)
  set(root "$ENV{DESTDIR}${CMAKE_INSTALL_PREFIX}")
  cmake_path(ABSOLUTE_PATH root NORMALIZE)
  file(MAKE_DIRECTORY ${root}/bin ${root}/lib/lockstep)

  set(built)
  foreach(program IN LISTS programs)
    cmake_path(GET program FILENAME name)
    if(EXISTS ${program})
      list(APPEND built ${program})
      lockstep_bundle_file(${program} ${root}/bin/${name} "$ORIGIN/../lib/lockstep")
    elseif(component STREQUAL "runtime")
      message(FATAL_ERROR "${name} is not built; run scripts/build")
    else()
      message(WARNING "${name} is not built, and is left out")
    endif()
  endforeach()
  if(NOT built)
    return()
  endif()

  # glibc must match the host's loader, and CUDA its driver.
  file(GET_RUNTIME_DEPENDENCIES EXECUTABLES ${built} RESOLVED_DEPENDENCIES_VAR libraries
    PRE_EXCLUDE_REGEXES
      "^ld-linux" "^lib(anl|c|dl|m|mvec|pthread|resolv|rt|util)\\.so"
      "^lib(cuda|cudart|cublas|cublasLt|nccl)\\.so" "^libnv")
  # A program's RUNPATH does not reach its libraries' libraries, so each gets its own.
  set(parts ${compiled_in})
  foreach(library IN LISTS libraries)
    cmake_path(GET library FILENAME name)
    list(APPEND parts ${name}=${library})
    lockstep_bundle_file(${library} ${root}/lib/lockstep/${name} "$ORIGIN")
    if(name MATCHES "^libucs\\.so")
      lockstep_bundle_ucx_modules(${library} ${root}/lib/lockstep)
    endif()
  endforeach()
  lockstep_copy_notices("${parts}" ${root}/share/licenses/${component}.txt)
endfunction()

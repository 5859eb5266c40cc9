# Runs at install time: see export.cmake.
cmake_policy(VERSION 3.25)

# Installs `headers` and all that they include. "base/error.h" becomes "lockstep/base/error.h", so
# that it cannot be taken for a header of the consumer's.
function(lockstep_install_headers source headers)
  set(done)
  while(headers)
    list(POP_FRONT headers header)
    if(header IN_LIST done)
      continue()
    endif()
    list(APPEND done ${header})
    file(READ ${source}/${header} text)
    string(REGEX MATCHALL "#include \"[^\"]+" included "${text}")
    list(TRANSFORM included REPLACE "#include \"" "")
    list(APPEND headers ${included})

    string(REPLACE "#include \"" "#include \"lockstep/" text "${text}")
    set(target "$ENV{DESTDIR}${CMAKE_INSTALL_PREFIX}/include/lockstep/${header}")
    message(STATUS "Installing: ${target}")
    file(WRITE ${target} "${text}")
  endwhile()
endfunction()

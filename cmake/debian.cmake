# CPack reads this for each generator. The .deb holds the tarball's folder and the service component.
if(NOT CPACK_GENERATOR STREQUAL "DEB")
  return()
endif()

# Not /usr: the host's own UCX would read our lib/etc/ucx.conf there, and lose its modules.
set(CPACK_PACKAGING_INSTALL_PREFIX /opt/lockstep)
list(APPEND CPACK_COMPONENTS_ALL service)
set(CPACK_DEB_COMPONENT_INSTALL ON)
set(CPACK_COMPONENT_INCLUDE_TOPLEVEL_DIRECTORY OFF)

set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_COMPRESSION_TYPE zstd)
set(CPACK_DEBIAN_PACKAGE_MAINTAINER "The Lockstep project")
set(CPACK_DEBIAN_PACKAGE_SECTION net)
set(CPACK_DEBIAN_PACKAGE_DESCRIPTION "server for large language models: same request, same bits
Lockstep serves a model on CPUs or on a cluster of GPUs, over gRPC and the
OpenAI API. This package has the server, systemd units that are not enabled,
and the kernels and gRPC stubs as static libraries for CMake projects.")

# The bundled libraries were built against the builder's glibc. libcurl reads the host's
# certificates, postinst calls useradd, and UCX's RDMA module uses the host's verbs.
execute_process(COMMAND getconf GNU_LIBC_VERSION OUTPUT_VARIABLE glibc COMMAND_ERROR_IS_FATAL ANY)
string(REGEX MATCH "[0-9.]+" glibc ${glibc})
set(CPACK_DEBIAN_PACKAGE_DEPENDS "libc6 (>= ${glibc}), ca-certificates, passwd")
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS "libibverbs1, ibverbs-providers")

file(GLOB CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA ${CMAKE_CURRENT_LIST_DIR}/../deploy/debian/control/*)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)

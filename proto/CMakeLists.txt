# lockstep_proto(NAME FILE [NO_STUBS]): the messages and gRPC stubs of FILE.proto, included as
# "FILE.pb.h" and "FILE.grpc.pb.h".
# Generated code is not held to our warnings, and is built at -O1 to save compile time.
function(lockstep_proto name file)
  set(source ${CMAKE_CURRENT_SOURCE_DIR}/${file}.proto)
  set(root ${CMAKE_CURRENT_BINARY_DIR}/generated)
  set(outputs ${file}.pb.h ${file}.pb.cc)
  if(NOT "NO_STUBS" IN_LIST ARGN)
    list(APPEND outputs ${file}.grpc.pb.h ${file}.grpc.pb.cc)
    set(stubs --grpc_out=${root} --plugin=protoc-gen-grpc=$<TARGET_FILE:gRPC::grpc_cpp_plugin>)
  endif()
  list(TRANSFORM outputs PREPEND ${root}/)
  file(MAKE_DIRECTORY ${root})
  add_custom_command(OUTPUT ${outputs}
    COMMAND protobuf::protoc -I ${CMAKE_CURRENT_SOURCE_DIR} --cpp_out=${root} ${stubs} ${source}
    DEPENDS ${source}
    COMMENT "Generating code from ${file}.proto"
    VERBATIM)
  add_library(${name} STATIC ${outputs})
  target_include_directories(${name} SYSTEM PUBLIC ${root})
  target_compile_options(${name} PRIVATE -O1 -w)
  target_link_libraries(${name} PUBLIC gRPC::grpc++ protobuf::libprotobuf)
endfunction()

lockstep_proto(proto_inference lockstep/v1/inference)
lockstep_proto(proto_status lockstep/v1/cluster_status)
lockstep_proto(proto_cluster lockstep/wire/cluster)
lockstep_proto(proto_kserve kserve/kserve NO_STUBS)
lockstep_proto(proto_health grpc/health/v1/health NO_STUBS)

lockstep_library(proto_codec PUBLIC base proto_cluster)

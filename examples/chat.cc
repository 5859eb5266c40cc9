// Streams an answer from lockstep.v1.Inference, with the stubs that protoc makes of
// proto/lockstep/v1/inference.proto. A key is taken from LOCKSTEP_API_KEY.
//
//   build/bin/chat_example 127.0.0.1:8001 "Why is the sky blue?"

#include <grpcpp/create_channel.h>
#include <grpcpp/security/credentials.h>

#include <chrono>
#include <cstdlib>
#include <iostream>
#include <string>

#include "lockstep/v1/inference.grpc.pb.h"

namespace v1 = lockstep::v1;

int main(int argc, char** argv) {
  if (argc != 3) {
    std::cerr << "usage: chat_example HOST:PORT MESSAGE\n";
    return 2;
  }
  v1::Inference::Stub stub(grpc::CreateChannel(argv[1], grpc::InsecureChannelCredentials()));

  v1::ChatRequest request;
  v1::ChatTurn& turn = *request.add_messages();
  turn.set_role("user");
  turn.set_content(argv[2]);
  request.mutable_options()->set_max_tokens(128);
  request.mutable_options()->set_seed(1);

  grpc::ClientContext context;
  context.set_deadline(std::chrono::system_clock::now() + std::chrono::minutes(5));
  if (const char* key = std::getenv("LOCKSTEP_API_KEY")) {
    context.AddMetadata("authorization", std::string("Bearer ") + key);
  }

  const auto stream = stub.Chat(&context, request);
  for (v1::GenerateResponse response; stream->Read(&response);) {
    std::cerr << response.reasoning();
    std::cout << response.output().text() << std::flush;
  }
  std::cout << '\n';
  const grpc::Status status = stream->Finish();
  if (!status.ok()) std::cerr << status.error_message() << '\n';
  return status.ok() ? 0 : 1;
}

// Asks a server which model it has, with lockstep::client.
//
//   model_info 127.0.0.1:8001

#include <grpcpp/create_channel.h>
#include <grpcpp/security/credentials.h>
#include <lockstep/v1/inference.grpc.pb.h>

#include <chrono>
#include <iostream>

namespace v1 = lockstep::v1;

int main(int argc, char** argv) {
  if (argc != 2) {
    std::cerr << "usage: model_info HOST:PORT\n";
    return 2;
  }
  v1::Inference::Stub stub(grpc::CreateChannel(argv[1], grpc::InsecureChannelCredentials()));

  grpc::ClientContext context;
  context.set_deadline(std::chrono::system_clock::now() + std::chrono::minutes(1));
  v1::ModelInfoResponse info;
  const grpc::Status status = stub.ModelInfo(&context, v1::ModelInfoRequest(), &info);
  if (!status.ok()) {
    std::cerr << status.error_message() << '\n';
    return 1;
  }
  std::cout << info.model() << ": " << info.model_type() << ", " << info.vocab_size()
            << " tokens\n";
}

// A simulator that holds no policy: it tells the learner what it sees, and is told what to do.
// Its task is to walk to the middle of a line, in 20 steps to the left or the right.
#include <grpcpp/grpcpp.h>

#include <iostream>
#include <random>

#include "thrust_rl_core/v1/learner.grpc.pb.h"

using namespace thrust_rl::v1;

int main(int argc, char** argv) {
  grpc::ClientContext context;
  if (auto token = std::getenv("THRUST_RL_TOKEN")) context.AddMetadata("authorization", std::string("Bearer ") + token);
  auto channel = grpc::CreateChannel(argc > 1 ? argv[1] : "127.0.0.1:50051", grpc::InsecureChannelCredentials());
  auto stream = Learner::NewStub(channel)->Stream(&context);
  std::mt19937 random(std::random_device{}());

  SimulatorMessage out;
  Join& join = *out.mutable_join();
  join.set_protocol_version(1);
  join.set_simulator_id("walker-" + std::to_string(random()));
  join.set_copies(1);
  join.set_wants_actions(true);
  PolicySpaces& spaces = (*join.mutable_spaces())["default"];
  spaces.mutable_action()->mutable_discrete()->set_n(2);
  BoxSpace& box = *spaces.mutable_observation()->mutable_box();
  box.set_dtype(DTYPE_FLOAT32), box.add_shape(1), box.add_low(-3), box.add_high(3);
  stream->Write(out);

  float position = 0;
  int steps = 0;
  ActionRequest& request = *out.mutable_action_request();
  auto observe = [&]() {
    TimeStep* step = request.add_steps();
    Array& array = *step->mutable_observation()->add_leaves();
    array.set_dtype(DTYPE_FLOAT32), array.add_shape(1), array.set_data(&position, sizeof position);
    return step;
  };
  for (LearnerMessage in; stream->Read(&in);) {
    if (in.has_finished()) return std::cout << "The run is finished: " << in.finished().reason() << "\n", 0;
    bool begins = in.has_welcome() && request.sequence() == 0;
    if (!begins && !in.has_action_reply()) continue;
    request.clear_steps();
    if (!begins) {
      position += in.action_reply().actions(0).discrete() ? 0.1f : -0.1f;
      TimeStep* step = observe();
      step->set_reward(-std::abs(position));
      step->set_truncated(begins = ++steps % 20 == 0);
    }
    if (begins) {
      position = std::uniform_real_distribution<float>(-1, 1)(random);
      observe()->set_first(true);
    }
    request.set_sequence(request.sequence() + 1);
    stream->Write(out);
  }
  std::cerr << "The stream has ended: " << stream->Finish().error_message() << "\n";
  return 1;
}

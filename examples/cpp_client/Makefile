# On Debian, this needs: apt-get install g++ libgrpc++-dev libprotobuf-dev pkg-config protobuf-compiler-grpc
PROTOS = ../../protos
SOURCES = $(addprefix $(PROTOS)/thrust_rl_core/v1/,learner.proto experience.proto policy.proto spaces.proto)

build/client: client.cc $(SOURCES)
	mkdir -p build
	protoc -I $(PROTOS) --cpp_out=build --grpc_out=build --plugin=protoc-gen-grpc="$$(command -v grpc_cpp_plugin)" $(SOURCES)
	$(CXX) -std=c++17 -I build -o $@ client.cc build/thrust_rl_core/v1/*[!c].pb.cc build/thrust_rl_core/v1/learner.grpc.pb.cc \
		$$(pkg-config --cflags --libs grpc++ protobuf)

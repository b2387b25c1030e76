version: v2
clean: true
inputs:
  - directory: proto
plugins:
  - local: protoc-gen-go
    out: clients/go/v1
    opt: module=toolcrib/v1
  - local: protoc-gen-go-grpc
    out: clients/go/v1
    opt: module=toolcrib/v1

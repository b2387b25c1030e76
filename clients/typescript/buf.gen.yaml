version: v2
clean: true
inputs:
  - directory: proto
  - directory: clients/typescript/proto
plugins:
  - local: clients/typescript/node_modules/.bin/protoc-gen-ts_proto
    out: clients/typescript/src/generated
    strategy: all
    opt:
      - outputServices=grpc-js
      - env=node
      - esModuleInterop=true
      - importSuffix=.js
      - exportCommonSymbols=false
      - removeEnumPrefix=true

// Package nodev1 is the gRPC API that every juneau-node agent serves.
//
// Other programs may rely on the Node service: fields and calls are only added.
package nodev1

//go:generate protoc -I ../../.. --go_out=../../.. --go_opt=paths=source_relative --go-grpc_out=../../.. --go-grpc_opt=paths=source_relative api/node/v1/node.proto api/node/v1/capture.proto api/node/v1/event.proto api/node/v1/flow.proto api/node/v1/history.proto api/node/v1/map.proto api/node/v1/object.proto api/node/v1/sandbox.proto api/node/v1/status.proto

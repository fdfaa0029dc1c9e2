// Package recordpb holds the records of a recording.
package recordpb

//go:generate protoc -I ../../../.. --go_out=../../../.. --go_opt=paths=source_relative internal/client/recording/recordpb/record.proto

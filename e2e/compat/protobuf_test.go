//go:build linux

package compat

import (
	"strings"
	"testing"

	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/descriptorpb"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
)

func (s *surface) addProtobuf(scope string, messages []*descriptorpb.DescriptorProto, enums []*descriptorpb.EnumDescriptorProto) {
	for _, enum := range enums {
		for _, value := range enum.GetValue() {
			s.add("%s.%s.%s = %d", scope, enum.GetName(), value.GetName(), value.GetNumber())
		}
	}
	for _, message := range messages {
		name := scope + "." + message.GetName()
		s.add("%s message", name)
		for _, field := range message.GetField() {
			kind := strings.TrimSpace(field.GetType().String() + " " + field.GetTypeName())
			if field.OneofIndex != nil {
				kind += " in oneof " + message.GetOneofDecl()[field.GetOneofIndex()].GetName()
			}
			s.add("%s.%s = %d %s %s", name, field.GetName(), field.GetNumber(), field.GetLabel(), kind)
		}
		s.addProtobuf(name, message.GetNestedType(), message.GetEnumType())
	}
}

func TestReleasedProtobufFieldsAndMethodsRemain(t *testing.T) {
	t.Parallel()
	var s surface
	protoregistry.GlobalFiles.RangeFilesByPackage(new(nodev1.Event).ProtoReflect().Descriptor().FullName().Parent(), func(d protoreflect.FileDescriptor) bool {
		file := protodesc.ToFileDescriptorProto(d)
		s.addProtobuf(file.GetPackage(), file.GetMessageType(), file.GetEnumType())
		for _, service := range file.GetService() {
			for _, m := range service.GetMethod() {
				s.add("%s.%s.%s takes %s (stream: %t) returns %s (stream: %t)", file.GetPackage(), service.GetName(), m.GetName(),
					m.GetInputType(), m.GetClientStreaming(), m.GetOutputType(), m.GetServerStreaming())
			}
		}
		return true
	})
	s.keeps(t, "protobuf.txt")
}

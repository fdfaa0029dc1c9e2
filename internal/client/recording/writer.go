package recording

import (
	"encoding/binary"
	"errors"
	"io"

	"github.com/klauspost/compress/zstd"
	"google.golang.org/protobuf/encoding/protodelim"
	"google.golang.org/protobuf/proto"

	"github.com/juneau-top/juneau-top/internal/client/recording/recordpb"
)

// writer frames and compresses records.
type writer struct {
	stream *zstd.Encoder
}

func newWriter(out io.Writer) (*writer, error) {
	if _, err := out.Write(binary.BigEndian.AppendUint16([]byte(magic), Version)); err != nil {
		return nil, err
	}
	stream, err := zstd.NewWriter(out,
		zstd.WithWindowSize(maxWindow), zstd.WithEncoderConcurrency(1), zstd.WithEncoderLevel(zstd.SpeedBetterCompression))
	return &writer{stream: stream}, err
}

func (w *writer) write(record *recordpb.Record) error {
	if proto.Size(record) > maxRecord {
		return errTooLarge
	}
	// Map fields in a fixed order compress better.
	options := protodelim.MarshalOptions{MarshalOptions: proto.MarshalOptions{Deterministic: true}}
	_, err := options.MarshalTo(w.stream, record)
	return err
}

// flush puts all records so far in the file, where they survive a crash.
func (w *writer) flush() error { return w.stream.Flush() }

func (w *writer) close(time int64) error {
	err := w.write(&recordpb.Record{Time: time, Body: &recordpb.Record_End{End: &recordpb.End{}}})
	return errors.Join(err, w.stream.Close())
}

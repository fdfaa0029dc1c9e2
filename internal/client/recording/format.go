// Package recording saves what a cluster's nodes report to a file, and plays it
// back. It needs no kernel. docs/reference/recordings.md describes the format.
//
// A [Recorder] writes a file, a [Reader] lists its records, and a [Player]
// answers as the nodes did. Strings in a file are untrusted: pass them through
// package text to show them.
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

// Version is the format that this package writes, and the newest that it reads.
const Version = 1

const (
	// magic starts a file. As in PNG, a transfer as text would change it.
	magic = "\x89JUNEAU-REC\r\n\x1a"
	// preambleSize counts the magic and the version.
	preambleSize = len(magic) + 2

	// maxRecord and maxWindow bound what a file can make a Reader hold.
	maxRecord = 16 << 20
	maxWindow = 8 << 20
)

var (
	// ErrForeign is returned for a file that is no recording.
	ErrForeign = errors.New("not a juneau-top recording")
	// ErrNewer is returned for a format that a later release introduced.
	ErrNewer = errors.New("made by a newer juneau-top")
	// ErrCut and ErrDamaged end a recording early. The records before them are valid.
	ErrCut     = errors.New("cut off")
	ErrDamaged = errors.New("damaged")

	errTooLarge = errors.New("too large for a recording")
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

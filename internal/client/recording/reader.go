package recording

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"iter"

	"github.com/klauspost/compress/zstd"
	"google.golang.org/protobuf/proto"

	"github.com/juneau-top/juneau-top/internal/client/recording/recordpb"
)

// Reader reads a recording once, from its start, holding one record at a time.
type Reader struct {
	Header *recordpb.Header

	stream *bufio.Reader
	// raw is the latest record as it is in the file.
	raw         bytes.Buffer
	start, last int64
	err         error
}

// NewReader reads a recording's header. It fails with ErrForeign, ErrNewer,
// ErrCut, ErrDamaged or the error of in.
func NewReader(in io.Reader) (*Reader, error) {
	if err := readPreamble(in); err != nil {
		return nil, err
	}
	// With no concurrency the decoder starts no goroutine, and needs no closing.
	stream, err := zstd.NewReader(in, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxWindow))
	if err != nil {
		return nil, err
	}
	r := &Reader{stream: bufio.NewReader(stream)}
	first, err := r.next()
	if err != nil {
		return nil, fmt.Errorf("the recording's header is %w", err)
	}
	if r.Header, r.start = first.GetHeader(), first.GetTime(); len(r.Header.GetNodes()) == 0 {
		return nil, fmt.Errorf("the recording's header is %w: it names no node", ErrDamaged)
	}
	return r, nil
}

func readPreamble(in io.Reader) error {
	var preamble [preambleSize]byte
	n, err := io.ReadFull(in, preamble[:])
	if err != nil && !ranOut(err) {
		return err
	}
	known := min(n, len(magic))
	switch version := binary.BigEndian.Uint16(preamble[len(magic):]); {
	case n == 0:
		return fmt.Errorf("%w: the file is empty", ErrForeign)
	case string(preamble[:known]) != magic[:known]:
		return ErrForeign
	case n < preambleSize:
		return fmt.Errorf("the recording's header is %w", ErrCut)
	case version == 0:
		return ErrForeign
	case version > Version:
		return fmt.Errorf("%w: its format is version %d, and this release reads up to %d: upgrade to open it", ErrNewer, version, Version)
	}
	return nil
}

func ranOut(err error) bool { return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) }

// Records yields the whole records after the header, in order. Check Err afterwards.
func (r *Reader) Records() iter.Seq[*recordpb.Record] {
	return func(yield func(*recordpb.Record) bool) {
		for r.err == nil {
			var record *recordpb.Record
			if record, r.err = r.next(); r.err != nil {
				return
			}
			if record.GetEnd() != nil {
				r.err = r.finish()
			} else if !yield(record) {
				return
			}
		}
	}
}

// Err returns ErrCut or ErrDamaged if Records stopped short of a proper end.
func (r *Reader) Err() error {
	if errors.Is(r.err, io.EOF) {
		return nil
	}
	return r.err
}

func (r *Reader) next() (*recordpb.Record, error) {
	size, err := binary.ReadUvarint(r.stream)
	if err != nil {
		return nil, flaw(err)
	}
	if size > maxRecord {
		return nil, fmt.Errorf("%w: a record claims %d bytes, and the most is %d", ErrDamaged, size, maxRecord)
	}
	r.raw.Reset()
	if _, err := io.CopyN(&r.raw, r.stream, int64(size)); err != nil {
		return nil, flaw(err)
	}
	record := &recordpb.Record{}
	if err := proto.Unmarshal(r.raw.Bytes(), record); err != nil {
		return nil, fmt.Errorf("%w: a record cannot be decoded", ErrDamaged)
	}
	if record.GetTime() < r.last {
		return nil, fmt.Errorf("%w: a record is older than the one before it", ErrDamaged)
	}
	r.last = record.GetTime()
	return record, nil
}

// finish reads past the last record, which verifies the stream's checksum.
func (r *Reader) finish() error {
	switch _, err := r.stream.ReadByte(); {
	case err == nil:
		return fmt.Errorf("%w: data follows the last record", ErrDamaged)
	case errors.Is(err, io.EOF):
		return io.EOF
	default:
		return flaw(err)
	}
}

func flaw(err error) error {
	if ranOut(err) {
		return ErrCut
	}
	return fmt.Errorf("%w: %w", ErrDamaged, err)
}

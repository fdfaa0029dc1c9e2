package clickhouse

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"

	"google.golang.org/protobuf/proto"
)

// Rows travel as TabSeparated, which unlike JSON carries any bytes.

var errMalformed = errors.New("the answer is not what ClickHouse would send: is this its HTTP interface?")

var escaper = strings.NewReplacer(`\`, `\\`, "\t", `\t`, "\n", `\n`, "\r", `\r`, "\x00", `\0`)

// fields is one row of a result, which is read from left to right. The first error sticks.
type fields struct {
	rest []byte
	done bool
	err  error
}

// readRows calls each for every line, until it returns false.
func readRows(r io.Reader, each func(*fields) bool) error {
	const maxRow = 64 << 20
	lines := bufio.NewScanner(r)
	lines.Buffer(nil, maxRow)
	lines.Split(wholeLines)
	for lines.Scan() {
		row := fields{rest: lines.Bytes()}
		if more := each(&row); row.err != nil || !more {
			return row.err
		}
	}
	return lines.Err()
}

// wholeLines is [bufio.ScanLines], but it keeps a carriage return and refuses a line that was cut short.
func wholeLines(data []byte, atEOF bool) (int, []byte, error) {
	if line, _, whole := bytes.Cut(data, []byte{'\n'}); whole {
		return len(line) + 1, line, nil
	}
	if atEOF && len(data) > 0 {
		return 0, nil, errMalformed
	}
	return 0, nil, nil
}

func (f *fields) text() string {
	if f.done {
		f.err = errMalformed
	}
	field, rest, more := bytes.Cut(f.rest, []byte{'\t'})
	f.rest, f.done = rest, !more
	var text strings.Builder
	text.Grow(len(field))
	for i := 0; i < len(field); i++ {
		c := field[i]
		if c == '\\' && i+1 < len(field) {
			i++
			c = field[i]
			if at := strings.IndexByte("0bfnrt", c); at >= 0 {
				c = "\x00\b\f\n\r\t"[at]
			}
		}
		text.WriteByte(c)
	}
	return text.String()
}

func (f *fields) int() int64 {
	n, err := strconv.ParseInt(f.text(), 10, 64)
	if err != nil {
		f.err = errMalformed
	}
	return n
}

func (f *fields) uint() uint64 {
	n, err := strconv.ParseUint(f.text(), 10, 64)
	if err != nil {
		f.err = errMalformed
	}
	return n
}

func (f *fields) message(m proto.Message) {
	if err := proto.Unmarshal([]byte(f.text()), m); err != nil && f.err == nil {
		f.err = fmt.Errorf("a row is damaged: %w", err)
	}
}

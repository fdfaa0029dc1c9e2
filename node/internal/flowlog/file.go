//go:build linux

package flowlog

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"

	"golang.org/x/sys/unix"
)

// longestLine bounds the search for the start of a line that a crash cut short.
const longestLine = 64 << 10

// file appends to path, and rotates it to path.1, path.2 and so on. It holds
// nothing open between appends, so deleting the log frees its space at once.
type file struct {
	path    string
	maxSize int64
	// count includes the file at path.
	count int
	// whole is set while the file is known to end with a whole line.
	whole bool
}

// append writes all of the lines or none of them.
func (f *file) append(lines []byte) error {
	out, size, err := f.open()
	if err == nil && size > 0 && size+int64(len(lines)) > f.maxSize {
		if err = errors.Join(out.Close(), f.rotate()); err == nil {
			out, size, err = f.open()
		}
	}
	if err != nil {
		return err
	}
	return errors.Join(f.write(out, size, lines), out.Close())
}

func (f *file) write(out *os.File, size int64, lines []byte) error {
	if len(lines) == 0 {
		return nil
	}
	// Reserving the room spares a truncation, after which a log shipper would
	// send the file again. Any other failure only means that it cannot be reserved.
	err := unix.Fallocate(int(out.Fd()), unix.FALLOC_FL_KEEP_SIZE, size, int64(len(lines)))
	if errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT) {
		return &fs.PathError{Op: "write", Path: f.path, Err: err}
	}
	n, err := out.Write(lines)
	if err != nil && n > 0 {
		f.whole = out.Truncate(size) == nil
	}
	return err
}

func (f *file) open() (*os.File, int64, error) {
	const flags = os.O_RDWR | os.O_APPEND | os.O_CREATE | unix.O_NOFOLLOW
	if info, err := os.Lstat(f.path); err != nil {
		if err := os.MkdirAll(filepath.Dir(f.path), 0o750); err != nil {
			return nil, 0, err
		}
	} else if !info.Mode().IsRegular() {
		return nil, 0, fmt.Errorf("%s is not a regular file, and so cannot be rotated", f.path)
	}
	out, err := os.OpenFile(f.path, flags, 0o640)
	if err != nil {
		return nil, 0, err
	}
	if !f.whole {
		if err := mend(out); err != nil {
			return nil, 0, errors.Join(err, out.Close())
		}
		f.whole = true
	}
	info, err := out.Stat()
	if err != nil {
		return nil, 0, errors.Join(err, out.Close())
	}
	return out, info.Size(), nil
}

// mend removes a last line that a crash cut short. Text that is not the start
// of a log line is kept, and gets its newline.
func mend(out *os.File) error {
	info, err := out.Stat()
	if err != nil {
		return err
	}
	tail := make([]byte, min(info.Size(), longestLine))
	if _, err := out.ReadAt(tail, info.Size()-int64(len(tail))); err != nil {
		return err
	}
	torn := tail[bytes.LastIndexByte(tail, '\n')+1:]
	if len(torn) == 0 {
		return nil
	}
	for _, start := range []string{`{"time":"`, `{"node":"`} {
		if n := min(len(start), len(torn)); string(torn[:n]) == start[:n] {
			return out.Truncate(info.Size() - int64(len(torn)))
		}
	}
	_, err = out.WriteString("\n")
	return err
}

// rotate shifts the files only up to the first gap, so that trying again after
// a failure overwrites nothing more.
func (f *file) rotate() error {
	last := 1
	for ; last < f.count-1; last++ {
		if _, err := os.Lstat(f.name(last)); err != nil {
			break
		}
	}
	for age := last; age > 0; age-- {
		if err := os.Rename(f.name(age-1), f.name(age)); err != nil {
			return err
		}
	}
	return nil
}

func (f *file) name(age int) string {
	if age == 0 {
		return f.path
	}
	return f.path + "." + strconv.Itoa(age)
}

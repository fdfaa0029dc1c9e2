//go:build linux

package installer

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
)

// temporaryPattern names files that are being written. No runtime loads its extension.
const temporaryPattern = "." + pluginType + "-*.tmp"

// errChanged means that another program wrote a file while it was being edited.
var errChanged = errors.New("it changed meanwhile")

// replace gives path new content in one step, so that a reader, or a crash,
// sees all of the old or all of the new. prepare has the last word before that.
func replace(path string, content io.Reader, prepare func(*os.File) error) error {
	tmp, err := os.CreateTemp(filepath.Dir(path), temporaryPattern)
	if err != nil {
		return err
	}
	defer os.Remove(tmp.Name())
	if _, err = io.Copy(tmp, content); err == nil {
		err = tmp.Sync()
	}
	if err == nil {
		err = prepare(tmp)
	}
	// Closed first, since a file that is open for writing cannot be executed.
	if err := errors.Join(err, tmp.Close()); err != nil {
		return err
	}
	return os.Rename(tmp.Name(), path)
}

// derive makes the file at to hold change(the file at from, the file at to), with the
// mode and owner of the former, and reports whether that took a write. They may be one file.
func derive(from, to string, change func(source, old []byte) ([]byte, error)) (bool, error) {
	source, err := os.ReadFile(from)
	if err != nil {
		return false, err
	}
	old, _ := os.ReadFile(to) // It need not exist.
	after, err := change(source, old)
	if err != nil || bytes.Equal(old, after) {
		return false, err
	}
	if target, err := filepath.EvalSymlinks(to); err == nil {
		to = target
	}
	err = replace(to, bytes.NewReader(after), func(tmp *os.File) error {
		info, err := os.Stat(from)
		if err != nil {
			return err
		}
		if err := tmp.Chmod(info.Mode().Perm()); err != nil {
			return err
		}
		if owner, ok := info.Sys().(*syscall.Stat_t); ok {
			// Without CAP_CHOWN, a file of root's is better than Pods without the plugin.
			if err := tmp.Chown(int(owner.Uid), int(owner.Gid)); err != nil && !errors.Is(err, fs.ErrPermission) {
				return err
			}
		}
		if now, err := os.ReadFile(from); err != nil || !bytes.Equal(now, source) {
			return errChanged
		}
		if now, _ := os.ReadFile(to); !bytes.Equal(now, old) {
			return errChanged
		}
		return nil
	})
	return err == nil, err
}

func copyExecutable(from, to string) error {
	source, err := os.Open(from)
	if err != nil {
		return err
	}
	defer source.Close()
	if err := os.MkdirAll(filepath.Dir(to), 0o755); err != nil {
		return err
	}
	return replace(to, source, func(tmp *os.File) error { return tmp.Chmod(0o755) })
}

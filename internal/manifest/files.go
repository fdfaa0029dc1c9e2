package manifest

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// maxFileSize holds about ten thousand Pods as kubectl prints them.
const maxFileSize = 64 << 20

type file struct {
	name string
	data []byte
}

// input is the contents of the files, and what went wrong in reading them.
type input struct {
	log
	files []file
	// seen keeps a file that is named twice from defining its objects twice.
	seen      map[string]bool
	recursive bool
	// folders are those that were read, without links. unread are their subfolders, unless recursive.
	folders map[string]bool
	unread  []string
	// watched is set for the folder that an agent follows.
	watched bool
}

func newInput(recursive bool) *input {
	return &input{seen: map[string]bool{}, folders: map[string]bool{}, recursive: recursive}
}

// Files names the manifests to read.
type Files struct {
	// Paths are files, folders, and "-" for standard input.
	Paths []string
	// Recursive also reads the folders inside folders.
	Recursive bool
}

func (f Files) read(stdin io.Reader) *input {
	in := newInput(f.Recursive)
	for _, path := range f.Paths {
		if path == "-" {
			in.readStdin(stdin)
		} else if info, err := os.Stat(path); err == nil && info.IsDir() {
			if !in.readFolder(path) {
				in.notice(Problem{File: path, Message: "the folder has no .yaml, .yml or .json file"})
			}
		} else {
			in.readFile(path)
		}
	}
	// Only now is it known which of their files a path of its own has named.
	for _, dir := range in.unread {
		in.skipFolder(dir)
	}
	return in
}

func (in *input) readStdin(stdin io.Reader) {
	const name = "<stdin>"
	if stdin == nil {
		in.fail(Problem{File: name, Message: "there is no standard input to read"})
	} else if !in.seen[name] {
		in.seen[name] = true
		in.readAll(name, stdin)
	}
}

// readFolder reports false if the folder turns out to hold no manifest.
func (in *input) readFolder(dir string) (found bool) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		in.unreadable(dir, err)
		return true
	}
	// A link may lead back to a folder that was read.
	resolved := resolve(dir)
	if in.folders[resolved] {
		return true
	}
	in.folders[resolved] = true
	for _, entry := range entries {
		path := filepath.Join(dir, entry.Name())
		switch info, err := os.Stat(path); {
		case isHidden(entry.Name()):
		case err == nil && info.IsDir() && in.recursive:
			found = in.readFolder(path) || found
		case err == nil && info.IsDir():
			in.unread = append(in.unread, path)
		case !isManifest(entry.Name()):
		case strings.TrimSuffix(entry.Name(), filepath.Ext(path)) == "kustomization":
			in.skipKustomization(path)
		case err == nil && !info.Mode().IsRegular():
			in.fail(Problem{File: path, Message: "is not a regular file"})
		default:
			found = true
			in.readFile(path)
		}
	}
	return found
}

// resolve returns a path as an absolute one without links, as far as that can be told.
func resolve(path string) string {
	if abs, err := filepath.Abs(path); err == nil {
		path = abs
	}
	if target, err := filepath.EvalSymlinks(path); err == nil {
		return target
	}
	return path
}

// named reports whether a file was read.
func (in *input) named(path string) bool { return in.seen[resolve(path)] }

// isHidden covers the lock and autosave files of editors, and the insides of a
// mounted ConfigMap. Backups and swap files have another extension.
func isHidden(name string) bool { return strings.HasPrefix(name, ".") || strings.HasPrefix(name, "#") }

func isManifest(name string) bool {
	return !isHidden(name) && slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(filepath.Ext(name)))
}

func (in *input) readFile(path string) {
	resolved := resolve(path)
	if in.seen[resolved] {
		return
	}
	in.seen[resolved] = true
	f, err := os.Open(path)
	if err != nil {
		in.unreadable(path, err)
		return
	}
	defer f.Close()
	in.readAll(path, f)
}

func (in *input) readAll(name string, r io.Reader) {
	switch data, err := io.ReadAll(io.LimitReader(r, maxFileSize+1)); {
	case err != nil:
		in.unreadable(name, err)
	case len(data) > maxFileSize:
		in.fail(Problem{File: name, Message: fmt.Sprintf("the file is larger than %d MiB: split it", maxFileSize>>20)})
	default:
		in.files = append(in.files, file{name, data})
	}
}

func (in *input) unreadable(name string, err error) {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	in.fail(Problem{File: name, Message: err.Error()})
}

func revision(files []file) string {
	sums := make([]string, len(files))
	for i, f := range files {
		sums[i] = fmt.Sprintf("%x", sha256.Sum256(f.data))
	}
	slices.Sort(sums)
	sum := sha256.Sum256([]byte(strings.Join(sums, "")))
	return hex.EncodeToString(sum[:8])
}

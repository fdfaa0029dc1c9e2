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
	seen map[string]bool
}

func read(paths []string, stdin io.Reader) *input {
	in := &input{seen: map[string]bool{}}
	for _, path := range paths {
		if path == "-" {
			in.readStdin(stdin)
		} else if info, err := os.Stat(path); err == nil && info.IsDir() {
			in.readFolder(path)
		} else {
			in.readFile(path)
		}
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

func (in *input) readFolder(dir string) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		in.unreadable(dir, err)
		return
	}
	found := false
	for _, entry := range entries {
		path := filepath.Join(dir, entry.Name())
		switch info, err := os.Stat(path); {
		case isHidden(entry.Name()):
		case err == nil && info.IsDir():
			in.notice(Problem{File: path, Message: "skipped: folders inside a folder are not read"})
		case !isManifest(entry.Name()):
		case strings.TrimSuffix(entry.Name(), filepath.Ext(path)) == "kustomization":
			in.notice(Problem{File: path, Message: "skipped: to apply it, read the output of kubectl kustomize"})
		case err == nil && !info.Mode().IsRegular():
			in.fail(Problem{File: path, Message: "is not a regular file"})
		default:
			found = true
			in.readFile(path)
		}
	}
	if !found {
		in.notice(Problem{File: dir, Message: "the folder has no .yaml, .yml or .json file"})
	}
}

// isHidden covers the lock and autosave files of editors, and the insides of a
// mounted ConfigMap. Backups and swap files have another extension.
func isHidden(name string) bool { return strings.HasPrefix(name, ".") || strings.HasPrefix(name, "#") }

func isManifest(name string) bool {
	return !isHidden(name) && slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(filepath.Ext(name)))
}

func (in *input) readFile(path string) {
	if abs, err := filepath.Abs(path); err == nil {
		if in.seen[abs] {
			return
		}
		in.seen[abs] = true
	}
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

package lab

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
)

// DefaultName names the lab of a command that names none.
const DefaultName = "default"

const root = "/run/juneau-top/labs"

// ErrNotFound reports that no lab has the name.
var ErrNotFound = errors.New("no such lab")

// The length keeps a socket's path within the kernel's 108 bytes.
var validName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_.-]{0,62}$`)

// CheckName returns an error if no lab can have the name.
func CheckName(name string) error {
	if !validName.MatchString(name) {
		return fmt.Errorf("invalid lab name %q: use up to 63 letters, digits, '-', '_' and '.', starting with a letter or digit", name)
	}
	return nil
}

// folder holds everything of one lab.
type folder string

func folderOf(name string) (folder, error) {
	if err := CheckName(name); err != nil {
		return "", err
	}
	return folder(filepath.Join(root, name)), nil
}

func (f folder) name() string { return filepath.Base(string(f)) }

func (f folder) path(elements ...string) string {
	return filepath.Join(append([]string{string(f)}, elements...)...)
}

// nodeID numbers a node within its lab. Paths use it because a node's name may
// be too long for a socket, and bpffs refuses dots.
type nodeID int

func (id nodeID) String() string { return "node" + strconv.Itoa(int(id)) }

func (f folder) stateFile() string       { return f.path("state.json") }
func (f folder) socket(id nodeID) string { return f.path(id.String() + ".sock") }

// readState decodes the state file into the part of it that the caller knows.
func readState[S any](f folder) (*S, error) {
	data, err := os.ReadFile(f.stateFile())
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, notFound(f.name())
	case errors.Is(err, fs.ErrPermission):
		return nil, fmt.Errorf("open lab %s: %w: run as root", f.name(), fs.ErrPermission)
	case err != nil:
		return nil, fmt.Errorf("open lab %s: %w", f.name(), err)
	}
	state := new(S)
	if err := json.Unmarshal(data, state); err != nil {
		return nil, fmt.Errorf("read %s: %w: remove the lab with `juneau-top lab down --lab %s`", f.stateFile(), err, f.name())
	}
	return state, nil
}

// Names lists the labs on this machine.
func Names() []string {
	var names []string
	entries, _ := os.ReadDir(root) // Without the folder there are no labs.
	for _, entry := range entries {
		if entry.IsDir() {
			names = append(names, entry.Name())
		}
	}
	return names
}

func notFound(name string) error {
	running := slices.DeleteFunc(Names(), func(other string) bool { return other == name })
	if len(running) == 0 {
		return fmt.Errorf("%w %q: start one with `juneau-top lab up` or `juneau-top demo`", ErrNotFound, name)
	}
	return fmt.Errorf("%w %q: running labs are %s", ErrNotFound, name, strings.Join(running, ", "))
}

// Sockets returns the path of each node's agent socket, by node name. A node
// whose agent is down is included.
func Sockets(name string) (map[string]string, error) {
	if runtime.GOOS != "linux" {
		return nil, fmt.Errorf("open lab %q: labs run only on Linux", name)
	}
	f, err := folderOf(name)
	if err != nil {
		return nil, err
	}
	state, err := readState[struct {
		Nodes map[string]struct{ ID nodeID }
	}](f)
	if err != nil {
		return nil, err
	}
	sockets := make(map[string]string, len(state.Nodes))
	for node, n := range state.Nodes {
		sockets[node] = f.socket(n.ID)
	}
	return sockets, nil
}

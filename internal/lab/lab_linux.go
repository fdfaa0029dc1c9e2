package lab

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/juneau-top/juneau-top/internal/install"
	"github.com/juneau-top/juneau-top/internal/manifest"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/internal/text/nearest"
)

// ErrExists reports that a lab of the name is up already.
var ErrExists = errors.New("already up")

// Lab is a handle on a lab. Its methods are safe for concurrent use, and take
// turns with those of other processes.
type Lab struct {
	folder folder
	owner  *os.File // Nil unless this handle made a temporary lab.
}

// Options are fixed for a lab's life.
type Options struct {
	// Agent is the juneau-node to run. By default it is the one beside this
	// program, or else on PATH.
	Agent string
	// AgentFlags are added to every `juneau-node run`.
	AgentFlags []string
	// Temporary ties the lab to this process. Close removes it, and after a
	// crash Watch or the next Up does.
	Temporary bool
}

// Open returns a handle on the lab of that name. Its methods return ErrNotFound
// while there is none.
func Open(name string) (*Lab, error) {
	f, err := folderOf(name)
	if err != nil {
		return nil, err
	}
	if os.Geteuid() != 0 {
		return nil, errors.New("a lab needs root, for network namespaces and eBPF: run it with sudo")
	}
	return &Lab{folder: f}, nil
}

// Up builds a lab and returns once every node enforces the bundle. If it fails,
// or ctx ends first, nothing is left.
func Up(ctx context.Context, name string, bundle *manifest.Bundle, opts Options) (*Lab, error) {
	l, err := Open(name)
	if err != nil {
		return nil, err
	}
	agent, err := locateAgent(opts.Agent)
	if err != nil {
		return nil, err
	}
	reclaimTemporary()
	lock, err := l.folder.claim(ctx)
	if err != nil {
		return nil, err
	}
	defer lock.Close()

	if opts.Temporary {
		l.owner, err = l.folder.own()
	}
	if err == nil {
		err = l.folder.create()
	}
	if err == nil {
		err = l.folder.apply(ctx, &state{Agent: agentCommand{Path: agent, Flags: opts.AgentFlags}}, bundle)
	}
	if err != nil {
		if l.owner != nil {
			l.owner.Close()
		}
		return nil, errors.Join(err, l.folder.destroy())
	}
	return l, nil
}

// claim returns the lock of the folder, which is new and empty.
func (f folder) claim(ctx context.Context) (*os.File, error) {
	if err := os.MkdirAll(root, 0o755); err != nil {
		return nil, err
	}
	for {
		if err := os.Mkdir(string(f), 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
			return nil, err
		}
		lock, err := f.lock(ctx)
		if errors.Is(err, ErrNotFound) {
			continue
		}
		if err != nil {
			return nil, err
		}
		entries, err := lock.ReadDir(0)
		switch {
		case err != nil:
		case len(entries) == 0:
			return lock, nil
		case f.abandoned():
			err = f.destroy()
		default:
			err = fmt.Errorf("lab %s is %w: choose another name with --lab, or remove it with `juneau-top lab down --lab %[1]s`", f.name(), ErrExists)
		}
		lock.Close()
		if err != nil {
			return nil, err
		}
	}
}

// create makes a lab that has no nodes yet.
func (f folder) create() error {
	for _, dir := range []string{f.namespaces(), f.manifests(), f.bpffs()} {
		if err := os.Mkdir(dir, 0o700); err != nil {
			return err
		}
	}
	if err := unix.Mount("bpf", f.bpffs(), "bpf", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, "mode=0700"); err != nil {
		return privileged("mount a BPF file system", err)
	}
	return f.createFabric()
}

// Name returns the name that --lab takes.
func (l *Lab) Name() string { return l.folder.name() }

// locked calls f with the lab's state, while no other command runs.
func (l *Lab) locked(ctx context.Context, f func(*state) error) error {
	lock, err := l.folder.lock(ctx)
	if err != nil {
		return err
	}
	defer lock.Close()
	if l.owner != nil && !sameFile(l.owner, l.folder.ownerFile()) {
		return fmt.Errorf("%w %q: another has taken its name", ErrNotFound, l.Name())
	}
	s, err := readState[state](l.folder)
	if err != nil {
		return err
	}
	return f(s)
}

// Apply makes the lab's objects exactly those of the bundle, and returns once
// every node enforces them, for which it starts agents that are down. A Pod keeps
// its namespace and connections unless its node, Vpc, address or UID changes.
// A bundle that the lab cannot build changes nothing.
func (l *Lab) Apply(ctx context.Context, bundle *manifest.Bundle) error {
	return l.locked(ctx, func(s *state) error { return l.folder.apply(ctx, s, bundle) })
}

// Model returns the lab's objects, in which every Pod has its node and address.
func (l *Lab) Model(ctx context.Context) (*policy.Model, error) {
	var model *policy.Model
	err := l.locked(ctx, func(*state) error {
		bundle, err := l.folder.inForce()
		if err == nil {
			model = policy.NewModel(bundle.Objects...)
		}
		return err
	})
	return model, err
}

// Down removes the lab, even a half-built one.
func (l *Lab) Down(ctx context.Context) error {
	lock, err := l.folder.lock(ctx)
	if err != nil {
		return err
	}
	defer lock.Close()
	return l.folder.destroy()
}

// Namespace opens the network namespace of a Pod, NAMESPACE/NAME, of a node,
// node/NAME, of an External by its name, or of [Outside]. The caller closes it.
func (l *Lab) Namespace(ctx context.Context, name string) (*Namespace, error) {
	var ns *Namespace
	err := l.locked(ctx, func(s *state) error {
		path, _, err := l.folder.locate(s, name)
		if err == nil {
			ns, err = OpenNamespace(path)
		}
		return err
	})
	return ns, err
}

// SetFabricMTU sets the MTU of the link that leads to a node, at the end that no node sees.
func (l *Lab) SetFabricMTU(ctx context.Context, name string, mtu int) error {
	return l.locked(ctx, func(s *state) error {
		n, err := lookup("node", s.Nodes, name)
		if err != nil {
			return err
		}
		return InNamespace(l.folder.fabricNamespace(), func() error { return setMTU(n.ID.String(), mtu) })
	})
}

// Environment returns the variables that a command in a Pod or node needs, so that
// juneau-node is found, and acts on that node of the lab and not on this machine.
func (l *Lab) Environment(ctx context.Context, name string) (map[string]string, error) {
	var env map[string]string
	err := l.locked(ctx, func(s *state) error {
		_, n, err := l.folder.locate(s, name)
		if err != nil {
			return err
		}
		path := filepath.SplitList(os.Getenv("PATH"))
		if dir := filepath.Dir(s.Agent.Path); !slices.Contains(path, dir) {
			path = slices.Insert(path, 0, dir)
		}
		env = map[string]string{install.PinDirVariable: l.folder.pins(n.ID), install.HistoryDirVariable: l.folder.history(n.ID), "PATH": strings.Join(path, ":")}
		return nil
	})
	return env, err
}

// locate returns the path of a namespace by its name, and the node if it is on one.
func (f folder) locate(s *state, name string) (string, node, error) {
	if name == Outside {
		return f.fabricNamespace(), node{}, nil
	}
	// A Pod comes first, in case its namespace is called "node".
	p, err := lookup("Pod", s.Pods, policy.PodName(name))
	if err == nil {
		return f.podNamespace(p), p.Node, nil
	}
	if m, ok := s.Machines["external/"+name]; ok {
		return f.machineNamespace(m), node{}, nil
	}
	if nodeName, ok := strings.CutPrefix(name, "node/"); ok {
		n, err := lookup("node", s.Nodes, nodeName)
		return f.nodeNamespace(n), n, err
	}
	if ref, ok := policy.ExternalRef(name); ok {
		m, err := lookup(string(ref.Kind), s.Machines, name)
		return f.machineNamespace(m), node{}, err
	}
	return "", node{}, err
}

// KillAgent ends a node's agent with SIGKILL, as a crash would, and returns once
// it is gone. An agent that is down stays down.
func (l *Lab) KillAgent(ctx context.Context, name string) error {
	return l.locked(ctx, func(s *state) error {
		n, err := lookup("node", s.Nodes, name)
		if err != nil {
			return err
		}
		if err := killAgent(l.folder.log(n.ID)); err != nil && !errors.Is(err, errNotRunning) {
			return fmt.Errorf("kill the agent of %s: %w", name, err)
		}
		return nil
	})
}

// StartAgent starts a node's agent unless it runs, and returns once it enforces
// the lab's objects.
func (l *Lab) StartAgent(ctx context.Context, name string) error {
	return l.locked(ctx, func(s *state) error {
		if _, err := lookup("node", s.Nodes, name); err != nil {
			return err
		}
		bundle, err := l.folder.inForce()
		if err != nil {
			return err
		}
		return l.folder.enforce(ctx, s, bundle.Revision, name)
	})
}

// SetAgentFlags replaces Options.AgentFlags for the agents that start from now on.
func (l *Lab) SetAgentFlags(ctx context.Context, flags ...string) error {
	return l.locked(ctx, func(s *state) error {
		s.Agent.Flags = flags
		return l.folder.save(s)
	})
}

// StoppedAgents lists the nodes whose agent is down.
func (l *Lab) StoppedAgents(ctx context.Context) ([]string, error) {
	var stopped []string
	err := l.locked(ctx, func(s *state) error {
		for _, name := range slices.Sorted(maps.Keys(s.Nodes)) {
			switch p, err := findAgent(l.folder.log(s.Nodes[name].ID)); {
			case err == nil:
				p.close()
			case errors.Is(err, errNotRunning):
				stopped = append(stopped, name)
			default:
				return err
			}
		}
		return nil
	})
	return stopped, err
}

// AgentLog returns all that a node's agents have logged.
func (l *Lab) AgentLog(ctx context.Context, name string) ([]byte, error) {
	var log []byte
	err := l.locked(ctx, func(s *state) error {
		n, err := lookup("node", s.Nodes, name)
		if err == nil {
			log, err = os.ReadFile(l.folder.log(n.ID))
		}
		return err
	})
	return log, err
}

func lookup[K ~string, V node | pod | machine](what string, parts map[K]V, name K) (V, error) {
	part, ok := parts[name]
	if ok {
		return part, nil
	}
	var known []string
	for _, k := range slices.Sorted(maps.Keys(parts)) {
		known = append(known, string(k))
	}
	return part, nearest.Unknown(what, string(name), known)
}

package lab

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
)

// parts names the namespaces and links of a state.
func (s *state) parts() map[string]bool {
	parts := map[string]bool{fabricName: true}
	for _, n := range s.Nodes {
		parts[n.ID.String()] = true
	}
	for _, p := range s.Pods {
		parts[p.ID.String()] = true
	}
	for _, m := range s.Machines {
		parts[m.ID.String()] = true
	}
	return parts
}

// prune removes every node, Pod and machine that the state does not list.
func (f folder) prune(s *state) error {
	keep := s.parts()
	hosts := []string{f.fabricNamespace()}
	for _, n := range s.Nodes {
		hosts = append(hosts, f.nodeNamespace(n))
	}
	for _, path := range hosts {
		if err := InNamespace(path, func() error { return pruneLinks(keep) }); err != nil {
			return err
		}
	}
	return f.removeParts(keep)
}

// removeParts removes the namespaces that are not to be kept, with their agents.
func (f folder) removeParts(keep map[string]bool) error {
	entries, err := os.ReadDir(f.namespaces())
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	for _, entry := range entries {
		part := entry.Name()
		if keep[part] {
			continue
		}
		path := filepath.Join(f.namespaces(), part)
		if id, ok := parseNodeID(part); ok {
			if err := f.retire(id, path); err != nil {
				return fmt.Errorf("remove %s: %w", part, err)
			}
		}
		if err := removeMount(path); err != nil {
			return err
		}
	}
	return nil
}

func parseNodeID(name string) (id nodeID, ok bool) {
	_, err := fmt.Sscanf(name, "node%d", &id)
	return id, err == nil
}

// retire ends a node's agent and removes what it made.
func (f folder) retire(id nodeID, namespace string) error {
	if err := killAgent(f.log(id)); err != nil && !errors.Is(err, errNotRunning) {
		return err
	}
	// A process of `lab exec` can keep a node alive, and its Pods must not talk
	// once their hooks are unpinned. A half-made node has no namespace to enter.
	_ = InNamespace(namespace, func() error { return pruneLinks(nil) })
	return errors.Join(os.RemoveAll(f.pins(id)), os.RemoveAll(f.socket(id)), os.RemoveAll(f.log(id)), os.RemoveAll(f.history(id)))
}

// destroy removes a lab in whatever condition. The caller holds its lock.
func (f folder) destroy() error {
	// Without its state the lab counts as abandoned, should this be interrupted.
	err := os.RemoveAll(f.stateFile())
	if err == nil {
		err = f.removeParts(nil)
	}
	if err == nil {
		err = removeMount(f.bpffs())
	}
	if err == nil {
		err = os.RemoveAll(string(f))
	}
	if err != nil {
		return fmt.Errorf("remove lab %s: %w", f.name(), err)
	}
	return nil
}

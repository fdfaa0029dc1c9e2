// Package manifest reads files of Kubernetes objects into the policy model,
// and follows a folder of them.
//
// Files pass through four steps: they are read (files.go), decoded and converted
// one object at a time (decode.go), judged together (validate.go), and their Pods
// get nodes and addresses (place.go) and their Services backends (service.go).
package manifest

import (
	"bytes"
	"fmt"
	"io"
	"maps"
	"net/netip"
	"path/filepath"
	"slices"

	"sigs.k8s.io/yaml"

	"github.com/juneau-top/juneau-top/internal/policy"
)

// Bundle is a valid set of objects. It never changes.
type Bundle struct {
	// Objects is sorted by reference. Every Pod has an address, and also a node
	// unless the files mention none.
	Objects []policy.Object
	// Notices tell of what was skipped, or read in a way that may surprise.
	Notices []Problem
	// Warnings tell of what is hardly meant, and of what makes answers incomplete.
	Warnings []Warning
	// Revision is a digest of the files' contents, whatever their names.
	Revision string

	// written is what the files say, before any Pod is placed.
	written *written
	// entries are the origins of Objects.
	entries map[policy.Ref]*entry
	// madeUp is the Addresses of [policy.Gaps].
	madeUp map[policy.PodName][]netip.Prefix
}

// Load reads files, the files directly inside folders, and stdin for "-".
// Its error is a [Problems] with everything that is wrong.
func Load(paths []string, stdin io.Reader) (*Bundle, error) {
	return Files{Paths: paths}.Load(stdin)
}

// Load reads the files as the function [Load] does.
func (f Files) Load(stdin io.Reader) (*Bundle, error) { return f.read(stdin).load() }

func (in *input) load() (*Bundle, error) {
	w := decode(in)
	bundle, err := assemble(w, Placement{offline: !in.watched})
	if err != nil {
		return nil, err
	}
	bundle.Revision = revision(in.files)
	return bundle, nil
}

// Model returns a new model of the objects.
func (b *Bundle) Model() *policy.Model { return policy.NewModel(b.Objects...) }

// Files returns the name of the file that each object came from, without its folder.
func (b *Bundle) Files() map[policy.Ref]string {
	files := make(map[policy.Ref]string, len(b.entries))
	for ref, e := range b.entries {
		if e.file != "" {
			files[ref] = filepath.Base(e.file)
		}
	}
	return files
}

// Pods returns the Pods among the objects.
func (b *Bundle) Pods() []*policy.Pod {
	var pods []*policy.Pod
	for _, object := range b.Objects {
		if pod, ok := object.(*policy.Pod); ok {
			pods = append(pods, pod)
		}
	}
	return pods
}

// NodeNames returns the nodes that are declared or that a Pod names, sorted.
func (b *Bundle) NodeNames() []string {
	names := map[string]bool{}
	for _, object := range b.Objects {
		switch o := object.(type) {
		case *policy.Node:
			names[o.Name] = true
		case *policy.Pod:
			names[o.Node] = true
		}
	}
	delete(names, "")
	return slices.Sorted(maps.Keys(names))
}

// Placement says where Pods may go. What the files state always wins.
type Placement struct {
	// Nodes join the objects, in the place of Nodes of the same name. They take
	// the Pods that name no node.
	Nodes []*policy.Node
	// Previous, if set, lends each Pod its earlier node and address while they fit,
	// and each Service its ClusterIP.
	Previous *Bundle
	// Leases, if set, is the IPv4 range from which an overlay Pod gets the leased address that it lacks.
	Leases netip.Prefix

	// podCIDRs stand in for those of a node that has none.
	podCIDRs []netip.Prefix
	// offline gives a Pod to a workload that is scaled to zero. A lab or an agent runs none.
	offline bool
	// running are the target's Pods, whose names the Pods of another workload must not take.
	running map[policy.PodName]*policy.Pod
}

// Place gives the Pods their nodes and addresses afresh. The Revision of the
// result is that of one file holding its [Bundle.Marshal].
func (b *Bundle) Place(placement Placement) (*Bundle, error) {
	placed, err := assemble(b.written, placement)
	if err != nil {
		return nil, err
	}
	data, err := placed.Marshal()
	if err != nil {
		return nil, err
	}
	placed.Revision = revision([]file{{data: data}})
	return placed, nil
}

// Marshal returns one YAML file that loads to the same Objects, with the node
// and address of every Pod, and the ClusterIP and slices of every Service, spelled out.
func (b *Bundle) Marshal() ([]byte, error) {
	if len(b.Objects) == 0 {
		return []byte("apiVersion: v1\nkind: List\nitems: []\n"), nil
	}
	var documents [][]byte
	done := map[source]bool{} // Remote Pods share their slice.
	for _, object := range b.Objects {
		src := b.entries[object.Ref()].placedSource()
		if done[src] {
			continue
		}
		data, err := yaml.Marshal(src)
		if err != nil {
			return nil, fmt.Errorf("write %s: %w", object.Ref(), err)
		}
		documents, done[src] = append(documents, data), true
	}
	return bytes.Join(documents, []byte("---\n")), nil
}

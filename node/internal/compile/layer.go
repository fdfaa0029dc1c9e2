package compile

import (
	"slices"

	"github.com/juneau-top/juneau-top/bpf"
	"github.com/juneau-top/juneau-top/internal/policy"
)

// Layer is a policy.Layer, ready for the maps. It is immutable.
type Layer struct {
	ID     SetID
	Kind   policy.LayerKind
	Owners []policy.Ref
	// Deniers are those of the Owners that events name where no rule has decided.
	Deniers []policy.Ref
	Sets    []*Set
	Open    bool
	Defers  bool
	Fault   string
	// Unfit is set when the fault is that the node could not hold the rules.
	Unfit bool

	// ownPorts are the Pod's ports that an ingress rule names.
	ownPorts []policy.NamedPort
	// passesPods keeps the Admin tier from accepting an awaited Pod.
	passesPods bool
}

// OwnPorts returns which rules name each of the Pod's own ports. The entries have
// the layer's id for a class, so Pods that number a port differently share their sets.
func (l *Layer) OwnPorts() ClassEntries {
	entries := ClassEntries{}
	for _, port := range l.ownPorts {
		for _, set := range l.Sets {
			for _, name := range namesOf(port) {
				entries.add(set.ID, ClassID(l.ID), port, set.byOwnPort[name])
			}
		}
	}
	return entries
}

// Refused returns the layer that takes the place of one that the node cannot hold.
func (l *Layer) Refused(fault string) *Layer {
	return (&Layer{Kind: l.Kind, Owners: l.Owners, Deniers: l.Deniers, Fault: fault, Unfit: true}).identify()
}

// Value returns the layer's entry of policy_layer_map.
func (l *Layer) Value() bpf.Layer {
	var v bpf.Layer
	for i, set := range l.Sets {
		v.Sets[i] = uint64(set.ID)
	}
	if l.Open {
		v.Open = 1
	}
	if l.Defers {
		v.Defers = 1
	}
	if l.passesPods {
		v.PassesPods = 1
	}
	if len(l.ownPorts) > 0 {
		v.OwnPorts = uint64(l.ID)
	}
	return v
}

// Closed returns a layer with no rules, which denies everything for the reason given.
func Closed(kind policy.LayerKind, owners []policy.Ref, fault string) *Layer {
	return (&Layer{Kind: kind, Owners: owners, Deniers: owners, Fault: fault}).identify()
}

func (l *Layer) identify() *Layer {
	var d digest
	d.text("layer", l.Kind.String(), policy.JoinRefs(l.Owners), l.Fault)
	d.flag(l.Open)
	if l.Defers {
		d.text("defers")
	}
	if len(l.Deniers) < len(l.Owners) {
		d.text(policy.JoinRefs(l.Deniers))
	}
	for _, set := range l.Sets {
		d.number(uint64(set.ID))
	}
	if len(l.ownPorts) > 0 {
		d.ports(l.ownPorts)
	}
	l.ID = SetID(d.sum())
	return l
}

// Stance is the layers of one direction of one Pod: the compiled form of a bpf.Stance.
type Stance struct {
	Layers []*Layer
	// PolicedBy names the objects that police the direction, or is nil. It is
	// never evaluated.
	PolicedBy *Layer
}

// Value returns the stance as an entry of ifindex_subnet holds it.
func (s Stance) Value() bpf.Stance {
	var ids [policy.LayerCount]uint64
	for _, layer := range s.Layers {
		ids[layer.Kind] = uint64(layer.ID)
	}
	v := bpf.Stance{
		Acl: ids[policy.LayerACL], Groups: ids[policy.LayerGroups],
		Admin: ids[policy.LayerAdmin], Netpol: ids[policy.LayerNetworkPolicy], Baseline: ids[policy.LayerBaseline],
	}
	if s.PolicedBy != nil {
		v.PolicedBy = uint64(s.PolicedBy.ID)
	}
	return v
}

// Beyond returns the parts of s that differ from another stance's. Kubernetes's layers
// decide together, so it has all of them or none.
func (s Stance) Beyond(other Stance) Stance {
	differs := func(l *Layer) bool { return !other.Has(l) }
	chainDiffers := slices.ContainsFunc(s.Kubernetes(), differs)
	var beyond Stance
	for _, layer := range s.Layers {
		if differs(layer) || chainDiffers && layer.Kind.Kubernetes() {
			beyond.Layers = append(beyond.Layers, layer)
		}
	}
	if other.PolicedBy == nil {
		beyond.PolicedBy = s.PolicedBy
	}
	return beyond
}

// Has reports whether the stance has a layer of the same content.
func (s Stance) Has(layer *Layer) bool {
	return slices.ContainsFunc(s.Layers, func(l *Layer) bool { return l.ID == layer.ID })
}

// Kubernetes returns those of the Admin tier, NetworkPolicy and the Baseline tier that the stance has.
func (s Stance) Kubernetes() []*Layer {
	if i := slices.IndexFunc(s.Layers, func(l *Layer) bool { return l.Kind.Kubernetes() }); i >= 0 {
		return s.Layers[i:]
	}
	return nil
}

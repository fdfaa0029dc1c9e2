// Package compile turns the policy model into the contents of the rule maps.
// It does no I/O.
package compile

import (
	"crypto/sha256"
	"encoding/binary"

	"github.com/juneau-top/juneau-top/bpf"
	"github.com/juneau-top/juneau-top/internal/policy"
)

// SetID names a rule set or a layer by its content, so that equal content has
// one id, before and after a restart.
type SetID uint64

// ClassID names a class of peers by its content.
type ClassID uint64

// AwaitedClass is the class that the programs give a Pod that is not known yet.
const AwaitedClass = ClassID(bpf.AwaitedClass)

// digest hashes a sequence of fields without ambiguity.
type digest []byte

func (d *digest) number(n uint64) { *d = binary.AppendUvarint(*d, n) }

func (d *digest) flag(b bool) {
	if b {
		d.number(1)
	} else {
		d.number(0)
	}
}

func (d *digest) text(fields ...string) {
	d.number(uint64(len(fields)))
	for _, s := range fields {
		d.number(uint64(len(s)))
		*d = append(*d, s...)
	}
}

// sum is never zero, which the maps read as "none". The hash is cryptographic
// because tenants choose what goes into it.
func (d *digest) sum() uint64 {
	h := sha256.Sum256(*d)
	return max(1, binary.LittleEndian.Uint64(h[:]))
}

// PodID returns a Pod's pod_id. It has only 32 bits, and a tenant can choose names
// that collide, so it never identifies a Pod on its own.
func PodID(pod *policy.Pod) uint32 {
	var d digest
	d.text(string(pod.Name), pod.UID)
	return max(1, uint32(d.sum()))
}

func (d *digest) ports(ports []policy.NamedPort) {
	d.number(uint64(len(ports)))
	for _, port := range ports {
		d.text(port.Name)
		d.number(uint64(port.Protocol)<<16 | uint64(port.Port))
	}
}

// ListID names the backends that one port of one address leads to in a Vpc.
func ListID(vpcID uint32, flow policy.Query, target policy.Target) SetID {
	var d digest
	d.text("backends", target.Service.Ref().String(), flow.Peer.String())
	// Vpc default adds nothing, so that its lists have the ids that earlier agents gave them.
	if vpcID != uint32(policy.DefaultVpcID) {
		d.text("vpc")
		d.number(uint64(vpcID))
	}
	d.number(uint64(flow.Protocol)<<16 | uint64(flow.Port))
	for _, backend := range target.Backends {
		d, _ = backend.AppendBinary(d)
	}
	return SetID(d.sum())
}

//go:build linux

package enforce

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/juneau-top/juneau-top/bpf"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/node/internal/attach"
	"github.com/juneau-top/juneau-top/node/internal/compile"
	"github.com/juneau-top/juneau-top/node/internal/epoch"
	"github.com/juneau-top/juneau-top/node/internal/veth"
)

// SyncInterfaces is Sync on the node's own interfaces. While they cannot be listed it
// goes by the last listing. Without one it changes nothing, since a Sync with no
// links would take every hook off.
func (e *Enforcer) SyncInterfaces(cache *veth.Cache) error {
	if e.podArrived {
		// Its veth may be known only by an address, which netlink does not announce.
		cache.Invalidate()
		e.podArrived = false
	}
	found, err := cache.Read()
	if found != nil {
		e.setLocalAddresses(found.Addresses)
		e.Sync(found.Links)
	}
	return err
}

// Sync makes the kernel enforce the objects on the given links. What fails is
// in the new State's problems, and is tried again by the next Sync.
//
// It writes from the inside out, so that a packet never follows a reference to
// something that is not there yet: rules, the peers' classes, the Pod ranges,
// the endpoints that switch the rules in, the routes, the ways out, the programs in
// place of an earlier agent's, and last the epoch that sends open flows back to the rules.
func (e *Enforcer) Sync(links []veth.Link) {
	s := &round{Enforcer: e, now: time.Now(), next: newState(), reclassed: map[netip.Addr]bool{}}
	s.next.Synced = true
	s.place(links)
	s.bind(links)
	s.findExits()
	s.writeRules()
	s.writeNode()
	s.enterAudit()
	s.writeMembers()
	s.writeRanges()
	s.writeServices()
	s.hookNAT()
	s.writeEndpoints()
	s.writeProbePorts()
	s.leaveAudit()
	s.writeRoutes()
	s.writeWaiting()
	s.writeExits()
	s.dropRanges()
	s.swapHooks()
	s.check(e.departures.Flush(e.cfg.Datapath))
	s.bump()
	s.finishUpgrade()
	s.check(e.rules.collect(s.now, inUse{s.layers, s.asked, s.hasMembers}, false))
	e.cfg.Names.Forget(s.now)
	s.publish()
}

// round is one Sync.
type round struct {
	*Enforcer

	now  time.Time
	next *State
	// layers holds the layers of next's endpoints, and points their hooks.
	layers map[compile.SetID]*compile.Layer
	points map[attach.Point]bool
	// asked holds the sets that the endpoints ask for, whether they fit or not.
	asked map[compile.SetID]bool
	// classGrowth holds how many members each class gains by the stale addresses.
	classGrowth map[compile.ClassID]int
	// reclassed holds the addresses whose change of owner or class matters to a rule.
	reclassed map[netip.Addr]bool
	// awaits is set when a rule needs the Pod ranges, and rangesChanged when the round has changed them.
	awaits, rangesChanged bool
	// exitsOf holds the entries of exit_map for each Subnet that has a way out, by its name.
	exitsOf map[string]map[bpf.ExitKey]uint8
	// retry is set when an address could not be written.
	retry bool
	// swaps replace an earlier agent's programs.
	swaps []func()
}

// check records a failure of the node as a whole.
func (s *round) check(err error) {
	s.fail(policy.Ref{Kind: policy.KindNode, Name: s.cfg.Node}, err)
}

// fail records that an object is not enforced as written, unless err is nil.
func (s *round) fail(object policy.Ref, err error) {
	if err != nil {
		s.next.Problems = append(s.next.Problems, Problem{Object: object, Message: err.Error()})
	}
}

// warn records an effect that may surprise.
func (s *round) warn(object policy.Ref, format string, args ...any) {
	s.next.Problems = append(s.next.Problems, Problem{Object: object, Message: fmt.Sprintf(format, args...), Warning: true})
}

// swapHooks replaces an earlier agent's programs, now that every map that the new
// ones read is written. The epoch follows: the old programs may share it, and
// would stamp their verdicts with it.
func (s *round) swapHooks() {
	if s.State().Synced {
		return
	}
	upgrade := s.cfg.Datapath.Upgrade
	// The first copy is the long one. The second adds what was opened meanwhile.
	for range 2 {
		s.check(upgrade.CopyFlows())
	}
	for _, swap := range s.swaps {
		swap()
	}
	s.check(upgrade.CopyFlows())
}

func (s *round) swapTunnel() {
	config := s.config.entries[0]
	openErr := s.openTunnel(&config)
	_, err := s.config.put(0, config)
	s.check(errors.Join(openErr, err))
}

// finishUpgrade lets go of the old maps, unless a Pod may still be on them.
func (s *round) finishUpgrade() {
	if s.cfg.Hooks.Swapped() {
		s.check(s.cfg.Hooks.DetachEarlierNAT())
		s.check(s.cfg.Datapath.Upgrade.Finish())
	}
}

// bump starts a new epoch if the round may have changed the verdict on an open
// flow. The journal hears of the round's edits either way.
func (s *round) bump() {
	s.check(s.cfg.Epochs.FollowMode())
	epochs, atStart := s.cfg.Epochs, !s.State().Synced
	var causes []epoch.Edit
	var err error
	if s.mustBump {
		epoch.NameBackends(s.edits, s.model)
		causes = append(s.unbumped, s.relevantEdits()...)
		err = epochs.Bump(causes, atStart)
		s.version++
	}
	// The round's own time comes before any packet that its rules have judged.
	if atStart {
		epochs.Journal.Start(s.now, epochs.Current(), s.model, s.local)
	} else {
		epochs.Journal.Note(s.now, epochs.Current(), s.edits, causes[len(s.unbumped):])
	}
	s.mustBump, s.edits, s.unbumped, s.managers = err != nil, nil, nil, nil
	if s.check(err); err != nil {
		s.unbumped = causes
	}
}

// relevantEdits leaves out the edits that cannot have changed a verdict on this node.
func (s *round) relevantEdits() []epoch.Edit {
	owners := map[policy.Ref]bool{}
	for _, state := range []*State{s.State(), s.next} {
		for layer := range state.Layers() {
			for _, ref := range layer.Owners {
				owners[ref] = true
			}
		}
	}
	return slices.DeleteFunc(slices.Clone(s.edits), func(edit epoch.Edit) bool {
		switch edit.Ref.Kind {
		case policy.KindNetworkACL, policy.KindNetworkPolicy, policy.KindAccessControlPolicy,
			policy.KindClusterNetworkPolicy, policy.KindAdminNetworkPolicy, policy.KindBaselineAdminNetworkPolicy:
			return !owners[edit.Ref]
		case policy.KindSecurityGroup:
			// A group that comes or goes also changes the rules that refer to it.
			return !owners[edit.Ref] && edit.Before != nil && edit.After != nil
		case policy.KindNode:
			return edit.Ref.Name != s.cfg.Node && !s.nodeMatters(edit)
		case policy.KindPod, policy.KindExternalWorkload, policy.KindRemotePod:
			return edit.Attached == "" && !s.peerMatters(edit.Before) && !s.peerMatters(edit.After)
		default:
			return false
		}
	})
}

// nodeMatters reports whether an edit of another node has changed the Pod ranges or an External's right
// to an address, or is of a peer that a rule selects.
func (s *round) nodeMatters(edit epoch.Edit) bool {
	before, _ := edit.Before.(*policy.Node)
	after, _ := edit.After.(*policy.Node)
	for addr := range s.reclassed {
		if len(s.model.ExternalsAt(addr)) > 0 && nodeClaims(before, addr) != nodeClaims(after, addr) {
			return true
		}
	}
	return s.rangesChanged && !slices.Equal(podCIDRs(edit.Before), podCIDRs(edit.After)) ||
		s.next.hasSet(func(set *compile.Set) bool { return set.SelectsNode(before) || set.SelectsNode(after) })
}

// nodeClaims reports whether a node, which may be nil, has an address or may give it to a Pod.
func nodeClaims(node *policy.Node, addr netip.Addr) bool {
	return node != nil && (slices.Contains(node.Addresses, addr) || slices.Contains(node.StatusAddresses, addr) || holds(node.PodCIDRs, addr))
}

// peerMatters reports whether a version of a Pod or an External is local, or a peer that a rule selects.
func (s *round) peerMatters(object policy.Object) bool {
	reclassed := func(addr netip.Addr) bool { return s.reclassed[addr] }
	switch peer := object.(type) {
	case *policy.Pod:
		return peer.Node == s.cfg.Node || reclassed(peer.Leased()) || slices.ContainsFunc(peer.Addresses, reclassed)
	case *policy.External:
		return slices.ContainsFunc(peer.Addresses, reclassed)
	}
	return false
}

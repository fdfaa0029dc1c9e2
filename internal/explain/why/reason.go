package why

import (
	"slices"
	"strings"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/trace"
)

const tcpSYN, tcpACK = 0x02, 0x10

const undeclaredPort = "The Service does not declare this port. Where a ClusterIP is an address of the node, as under IPVS, the packet reaches the host's own listeners."

// Notes says in plain words what an event's reason and rule leave unsaid, and
// what to do about it. An ordinary verdict needs none.
func Notes(e *nodev1.Event) []string {
	var notes []string
	if meaning := meaning(e); meaning != "" {
		notes = append(notes, meaning)
	}
	if e.GetVerdict() == nodev1.Verdict_VERDICT_AUDIT && trace.Reason(e.GetReason()) != trace.ServicePortDrop {
		notes = append(notes, "Audit let the packet pass. Enforcing will drop it.")
	}
	if failsClosed(e) {
		notes = append(notes, "The policy cannot be enforced as written, so this direction fails closed: it denies every flow until that is fixed.")
	}
	if !DefaultDeny(e) {
		return notes
	}
	q, _ := Asked(e)
	netpol := strings.HasPrefix(e.GetPolicy(), string(policy.KindNetworkPolicy)+"/")
	if netpol {
		notes = append(notes, Isolation(q.Direction))
	}
	switch {
	case !e.GetPeerUnknown() || trace.Reason(e.GetReason()) == trace.ACLDrop || ofService(e):
	case netpol:
		notes = append(notes, "Selectors match only Pods of the same Vpc, so any other address needs an ipBlock. If the peer is a new Pod, this node had not heard of it yet.")
	default:
		notes = append(notes, "Only a rule with a cidr, or with no peer, can match an address that is no Pod's. If the peer is a new Pod, this node had not heard of it yet.")
	}
	if midstream(e) {
		notes = append(notes, "This is no SYN, and conntrack knew no flow for it, so it was judged as a new one. Its entry may have expired, or never fitted.")
	}
	return notes
}

// failsClosed reports whether an event was denied by a layer that has a fault.
func failsClosed(e *nodev1.Event) bool {
	return Denied(e) && e.GetPolicy() != "" && e.GetNote() != "" && !ofService(e)
}

// ofService reports whether an event's note is about a Service, and so is no fault.
func ofService(e *nodev1.Event) bool {
	return trace.Reason(e.GetReason()) == trace.ServicePortDrop || noBackends(e) || strings.HasPrefix(e.GetNote(), string(policy.KindService)+" ")
}

func noBackends(e *nodev1.Event) bool {
	return strings.Contains(e.GetNote(), string(policy.NoteNoBackends))
}

func midstream(e *nodev1.Event) bool {
	return policy.Protocol(e.GetProto()&0xff) == policy.TCP && e.GetFragmentOffset() == 0 &&
		e.GetTcpFlags()&(tcpSYN|tcpACK) != tcpSYN && trace.Reason(e.GetReason()) != trace.ConntrackRevoked
}

func meaning(e *nodev1.Event) string {
	switch reason := trace.Reason(e.GetReason()); {
	case reason == trace.L4UnreadableDrop && e.GetFragmentOffset() > 0:
		return "Only a datagram's first fragment has ports. This one came before it, over 5 s after it, or without it. No rule can allow that: look for loss or reordering, or send less than the MTU."
	case reason == trace.L4UnreadableDrop:
		return "The packet's headers are cut short or malformed, so there is nothing to judge it by. No rule can allow that: look at the sender."
	case reason == trace.NotIPv4Drop:
		return "Rules speak of IPv4 only, so a policed direction drops all else but ARP. A Pod's own IPv6 neighbour discovery ends here, and that is harmless."
	case reason == trace.NoRouteDrop && e.GetHook() == nodev1.Hook_HOOK_POD_INGRESS:
		return "Vpcs are isolated, and no rule can open one to another."
	case reason == trace.NoRouteDrop:
		return "No rule is at fault: a Vpc reaches only its own Pods, and this node knew none at that address. Check the address, and that its Pod is up and in the same Vpc."
	case reason == trace.ServicePortDrop && e.GetVerdict() == nodev1.Verdict_VERDICT_AUDIT:
		return undeclaredPort + " It was let through: an agent drops it only with --guard-cluster-ips=enforce, outside audit mode."
	case reason == trace.ServicePortDrop:
		return undeclaredPort + " No rule can allow that: fix the client's port, or add it to the Service."
	case noBackends(e):
		return "NetworkPolicy judges a Service's address by its ready backends, and this port has none. Check the port, the Service's selector and its Pods' readiness."
	case e.GetNote() == string(policy.NoteOwnNode):
		return "NetworkPolicy never keeps a Pod's own node out, so that the kubelet's probes pass. A NetworkACL or SecurityGroup can."
	case reason == trace.ConntrackRevoked:
		return "The flow was open when the policy changed. It drops both ways until it expires or a later epoch allows it."
	case reason == trace.ConntrackFull:
		return "policy_ct_map had no room, so the flow is not tracked and its replies are judged as new flows. Look in Conntrack for what fills it."
	case reason == trace.SourceAddressDrop && e.GetHook() == nodev1.Hook_HOOK_VXLAN_INGRESS:
		return "A node accepts a Pod's packets only from that Pod's node. The Pod may just have moved; otherwise the packet is forged."
	case reason == trace.SourceAddressDrop:
		return "A Pod may send only from its own address, or it could pose as another. No rule can allow that: look for a second address, or forwarding, in the Pod."
	}
	return ""
}

// Edit is a change to an object, and the bump that brought it.
type Edit struct {
	Epoch  *nodev1.Epoch
	Change *nodev1.Change
}

// Since returns the changes to the named objects after an epoch, oldest first.
// It reports false if there may be more: a node keeps only so many bumps, and so
// many changes of each.
func Since(epoch uint32, bumps []*nodev1.Epoch, objects []string) (edits []Edit, complete bool) {
	complete = len(bumps) > 0 && bumps[0].GetEpoch() <= epoch+1
	for _, bump := range bumps {
		if bump.GetEpoch() <= epoch {
			continue
		}
		// An agent that starts does not know what changed while it was away.
		complete = complete && bump.GetMoreChanges() == 0 && bump.GetCause() != nodev1.Cause_CAUSE_START
		for _, change := range bump.GetChanges() {
			if slices.Contains(objects, change.GetObject()) {
				edits = append(edits, Edit{bump, change})
			}
		}
	}
	return edits, complete
}

// Involved names the objects that bear on an event, as an epoch's changes do:
// those that decided it, its Pods, and whatever polices the hook's Pod in the model.
func Involved(m *policy.Model, e *nodev1.Event) []string {
	objects := strings.Split(e.GetPolicy(), ",")
	for _, name := range []string{e.GetSrcPod(), e.GetDstPod()} {
		objects = append(objects, policy.PodName(name).Ref().String())
	}
	q, _ := Asked(e)
	if m == nil || m.Pods[q.Pod] == nil {
		return objects
	}
	pod := m.Pods[q.Pod]
	for _, layer := range m.IntendedLayers(pod, q.Direction) {
		for _, owner := range layer.Owners {
			objects = append(objects, owner.String())
		}
	}
	if target, ok := m.Target(q.Flow); ok {
		objects = append(objects, target.Service.Ref().String())
		for ref, slice := range m.Slices {
			if slice.ServiceRef() == target.Service.Ref() {
				objects = append(objects, ref.String())
			}
		}
	}
	// Either may carry the audit label.
	objects = append(objects, policy.Ref{Kind: policy.KindNode, Name: pod.Node}.String(),
		policy.Ref{Kind: policy.KindNamespace, Name: pod.Name.Namespace()}.String())
	// Selectors read the labels of the peer's namespace.
	if peer := m.PodAt(m.VpcOf(pod), q.Flow.Peer); peer != nil {
		objects = append(objects, policy.Ref{Kind: policy.KindNamespace, Name: peer.Name.Namespace()}.String())
	}
	if subnet := m.SubnetOf(pod); subnet != nil {
		objects = append(objects, subnet.Ref().String())
	}
	if vpc := m.VpcOf(pod); vpc != nil {
		objects = append(objects, vpc.Ref().String())
	}
	return objects
}

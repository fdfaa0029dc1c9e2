// Package why explains a verdict in an operator's words: what a reason means,
// which rule came closest to allowing a flow, and what has changed since.
package why

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/event"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/internal/text"
)

// Question asks what one Pod's policy makes of a flow.
type Question struct {
	Pod       policy.PodName
	Direction policy.Direction
	Flow      policy.Query
}

// Asked returns the question that an event's hook put to the rules. There is
// none at the tunnel, or for a packet without an address or ports to judge.
func Asked(e *nodev1.Event) (Question, bool) {
	q := Question{Flow: policy.Query{Protocol: policy.Protocol(e.GetProto() & 0xff)}}
	var peer []byte
	leaving := e.GetHook() == nodev1.Hook_HOOK_POD_EGRESS
	if leaving {
		q.Pod, peer = policy.PodName(e.GetSrcPod()), e.GetDaddr()
	} else if e.GetHook() == nodev1.Hook_HOOK_POD_INGRESS {
		q.Pod, peer = policy.PodName(e.GetDstPod()), e.GetSaddr()
	}
	port := e.GetDport()
	// A reply is judged as the request that opened its flow.
	if e.GetDirection() == nodev1.Direction_DIRECTION_REPLY {
		leaving, port = !leaving, e.GetSport()
	}
	if leaving {
		q.Direction = policy.Egress
	}
	if q.Flow.Protocol.HasPorts() {
		q.Flow.Port = uint16(port & 0xffff)
	}
	q.Flow.Open = event.ReasonOf(e).Kind == event.Revoke
	q.Flow.Peer, _ = netip.AddrFromSlice(peer)
	return q, q.Pod != "" && q.Flow.Peer.IsValid() && event.ReasonOf(e).Kind != event.Unreadable
}

// Pods names the Pods that a model needs to explain an event. It returns none,
// which asks for all, if an address had no owner: any Pod may have it by now.
func Pods(e *nodev1.Event) []string {
	if e.GetSrcPod() == "" || e.GetDstPod() == "" {
		return nil
	}
	return []string{e.GetSrcPod(), e.GetDstPod()}
}

// Closest says, in text that is safe for a terminal, which rule came nearest to
// allowing a packet that no rule matched:
//
//	Closest: rule 0 allows tcp/5432 from group api-sg; shop/batch has batch-sg.
//
// If the model no longer denies the packet in that way, it says so instead. For
// any other event it returns nothing.
func Closest(m *policy.Model, e *nodev1.Event) string {
	q, asked := Asked(e)
	if !asked || m == nil || !event.DefaultDeny(e) {
		return ""
	}
	since := fmt.Sprintf("The objects have changed since epoch %d: ", e.GetEpoch())
	rulings, known := q.Answer(m)
	i := slices.IndexFunc(rulings, Ruling.Drops)
	if i < 0 {
		i = slices.IndexFunc(rulings, func(r Ruling) bool { return !r.Allowed && policy.JoinRefs(r.By) == e.GetPolicy() })
	}
	if i < 0 {
		i = slices.IndexFunc(rulings, Ruling.Tolerates)
	}
	var s string
	switch {
	case !known:
		s = since + string(q.Pod) + " is gone"
	case i < 0:
		s = since + "they now allow it"
	case rulings[i].Rule != nil || rulings[i].Fault != "" || policy.JoinRefs(rulings[i].By) != e.GetPolicy():
		s = since + "it is now denied by " + Objects(rulings[i].By)
	case rulings[i].Note == policy.NoteNoBackends:
		s = since + string(rulings[i].Note)
	case rulings[i].Closest == nil:
		s = fmt.Sprintf("No %s rule there allows anything", q.Direction)
	case len(rulings[i].By) > 1:
		s = "Closest: " + rulings[i].Closest.Owner.Name + " " + rulings[i].Closest.String()
	default:
		s = "Closest: " + rulings[i].Closest.String()
	}
	if i >= 0 && rulings[i].Audit != "" {
		s += ". Not enforced: " + rulings[i].Audit
	}
	if i >= 0 && rulings[i].Backend.IsValid() {
		return text.Line(s + ". " + rulings[i].Via)
	}
	return text.Line(s + ".")
}

// Objects names objects as prose does: "SecurityGroup a, b".
func Objects(refs []policy.Ref) string {
	names := make([]string, len(refs))
	for i, ref := range refs {
		names[i] = strings.TrimPrefix(ref.String(), string(ref.Kind)+"/")
		if i == 0 || refs[i-1].Kind != ref.Kind {
			names[i] = string(ref.Kind) + " " + names[i]
		}
	}
	return strings.Join(names, ", ")
}

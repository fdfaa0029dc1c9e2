package event

import (
	"cmp"
	"slices"
	"strings"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/api/v1alpha1"
	"github.com/juneau-top/juneau-top/internal/flow"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/internal/text"
)

// wording explains the events of a reason that it applies to.
type wording struct {
	applies func(*nodev1.Event) bool
	// clause says why, after a colon. [Clause] fills in its {placeholders}.
	clause string
	// advice says in whole sentences what the step means, and what to do about it.
	advice string
}

func always(*nodev1.Event) bool          { return true }
func audited(e *nodev1.Event) bool       { return e.GetVerdict() == nodev1.Verdict_VERDICT_AUDIT }
func laterFragment(e *nodev1.Event) bool { return e.GetFragmentOffset() > 0 }

func at(hook nodev1.Hook) func(*nodev1.Event) bool {
	return func(e *nodev1.Event) bool { return e.GetHook() == hook }
}

func caused(causes ...nodev1.EventCause) func(*nodev1.Event) bool {
	return func(e *nodev1.Event) bool { return slices.Contains(causes, e.GetCause()) }
}

func wordingOf(e *nodev1.Event) wording {
	for _, w := range ReasonOf(e).wordings {
		if w.applies(e) {
			return w
		}
	}
	return wording{}
}

// Clause says why an event's packet was denied, or passed by conntrack, without a
// full stop. It is safe for a terminal.
func Clause(e *nodev1.Event) string {
	if IsFault(e) {
		return text.Line(faultOf(e).clause("", e))
	}
	r, clause := ReasonOf(e), cmp.Or(wordingOf(e).clause, lookupCause(causeOf(e)).clause)
	switch {
	case clause != "":
	case e.GetPolicy() == "" || !r.ByRules():
		clause = r.Label
	case firstKind(e) == policy.KindAccessControlPolicy:
		clause = "the Pod is isolated, and no statement of {policy} matches"
	case r.Layer == policy.KindNetworkPolicy:
		clause = "the Pod is isolated, and no {side} rule of {policy} matches"
	default:
		clause = "no {side} rule of {policy} matches"
	}
	side, _ := flow.Side(e)
	packet, opened := flow.OfPacket(e), flow.Of(e)
	clause = strings.NewReplacer(
		"{side}", side.String(), "{rule}", Rule(e), "{policy}", cmp.Or(Objects(e), "the policy"),
		"{saddr}", packet.From.Addr.String(), "{daddr}", packet.To.Addr.String(),
		"{service}", dialledService(e), "{port}", opened.Service(),
	).Replace(clause)
	if note := strings.TrimSuffix(e.GetNote(), "."); note != "" {
		clause += " (" + note + ")"
	}
	if e.GetPeerUnknown() && e.GetRule() == "" && MissingEntry(e) == "" && r.Layer != "" && r.Layer != policy.KindNetworkACL {
		clause += "; no known Pod had the peer's address"
	}
	if nat := NAT(e); nat != "" && Denied(e) {
		clause += "; " + nat
	}
	return text.Line(clause)
}

// dialledService names the Service of a step that no policy object decides.
func dialledService(e *nodev1.Event) string {
	return cmp.Or(Objects(e), prefixed("Service ", e.GetService()), "the Service at "+flow.Of(e).To.Addr.String())
}

// Rule returns the number of an event's rule, with its name if it has one, as in "0 (deny-egress)".
func Rule(e *nodev1.Event) string {
	if e.GetRuleName() == "" {
		return e.GetRule()
	}
	return e.GetRule() + " (" + e.GetRuleName() + ")"
}

// Cited is Rule after the word that its object has for it, as in "rule 0" or "statement 2".
func Cited(e *nodev1.Event) string { return firstKind(e).RuleWord() + " " + Rule(e) }

// firstKind returns the kind of the first of the objects that decided an event.
func firstKind(e *nodev1.Event) policy.Kind {
	kind, _, _ := strings.Cut(e.GetPolicy(), "/")
	return policy.Kind(kind)
}

// PassedOn says how a tier left an event's flow to the next layer, without a full stop.
// It is empty for a step that tells of no such thing.
func PassedOn(e *nodev1.Event) string {
	switch {
	case ReasonOf(e).Kind != Defer && e.GetCause() != passedOn, e.GetPolicy() == "":
		return ""
	case e.GetRule() == "":
		return "no rule of " + Objects(e) + " matches"
	case e.GetCause() == peerAwaited:
		return "rule " + Rule(e) + " of " + Objects(e) + " cannot accept a peer that the node does not know"
	}
	return "rule " + Rule(e) + " of " + Objects(e) + " passes it on"
}

// Objects names the objects that decided an event, as in "SecurityGroup a or b".
func Objects(e *nodev1.Event) string {
	var parts []string
	var last string
	for ref := range strings.SplitSeq(e.GetPolicy(), ",") {
		kind, name, _ := strings.Cut(ref, "/")
		if kind != last {
			name = strings.TrimSpace(kind + " " + name)
		}
		parts, last = append(parts, name), kind
	}
	return strings.Join(parts, " or ")
}

// Notes says in plain words what an event's reason and rule leave unsaid, and
// what to do about it. An ordinary verdict needs none.
func Notes(e *nodev1.Event) []string {
	if IsFault(e) {
		return NotesOn("", e)
	}
	cause := causeOf(e)
	if cause == peerAwaited && !Denied(e) {
		return nil // The advice is for a denial.
	}
	notes := []string{wordingOf(e).advice, tierNote(e)}
	if ReasonOf(e).Kind != Invalid { // The causes' advice is about rules.
		notes = append(notes, lookupCause(cause).advice)
	}
	// A flag of the agent, and not only audit, lets an undeclared port through.
	if audited(e) && cause != nodev1.EventCause_EVENT_CAUSE_UNDECLARED_PORT {
		notes = append(notes, "Audit let the packet pass. Enforcing will drop it.")
	}
	if DefaultDeny(e) {
		// A revoked flow's reason names no layer, so the objects have to.
		netpol, access := firstKind(e) == policy.KindNetworkPolicy, firstKind(e) == policy.KindAccessControlPolicy
		side, _ := flow.Side(e)
		if netpol || access {
			notes = append(notes, Isolation(firstKind(e), side))
		}
		_, peer := flow.Of(e).Ends(side)
		switch external, _ := peer.External(); {
		case external.Kind == policy.KindRemotePod && (netpol || access):
			notes = append(notes, "A selector matches a Pod of another cluster only if it names the label "+v1alpha1.LabelCluster+".")
		case !e.GetPeerUnknown() || ReasonOf(e).Layer == policy.KindNetworkACL:
		case access:
			notes = append(notes, "An address that is no Pod's or ExternalWorkload's needs a CIDR among the subjects. If the peer is a new Pod, this node had not heard of it yet.")
		case netpol:
			notes = append(notes, "Selectors match only Pods of the same Vpc and ExternalWorkloads, so any other address needs an ipBlock. If the peer is a new Pod, this node had not heard of it yet.")
		default:
			notes = append(notes, "Only a rule with a cidr, or with no peer, can match an address that is no Pod's. If the peer is a new Pod, this node had not heard of it yet.")
		}
	}
	return slices.DeleteFunc(notes, func(note string) bool { return note == "" })
}

// Isolation explains why one policy of a kind that allows something denies all the rest.
func Isolation(kind policy.Kind, dir policy.Direction) string {
	if kind == policy.KindAccessControlPolicy {
		return "An AccessControlPolicy isolates its resources, unless it has isolate: false."
	}
	return "A NetworkPolicy isolates the Pods that it selects: one allow closes all their other " + dir.String() + "."
}

// AwaitedDenial explains why a tier denies a peer that is not known yet.
const AwaitedDenial = "The address is in a Pod range and no known Pod has it, so every Deny that selects Pods applies."

// TierAdvice says who can allow what a rule of a tier denies.
func TierAdvice(tier policy.LayerKind, dir policy.Direction) string {
	if tier == policy.LayerAdmin {
		return "No NetworkPolicy can allow this. A cluster administrator can, with an earlier Accept or Pass."
	}
	return "A NetworkPolicy can allow this: one that selects the Pod for " + dir.String() + " takes the Baseline tier's place."
}

// tierNote is empty unless a rule of a tier denied the event's packet.
func tierNote(e *nodev1.Event) string {
	side, _ := flow.Side(e)
	switch r := ReasonOf(e); {
	case e.GetCause() == peerAwaited:
		return AwaitedDenial
	case e.GetCause() == byRule && r.tier.IsTier():
		return TierAdvice(r.tier, side)
	}
	return ""
}

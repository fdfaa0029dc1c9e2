//go:build linux

package pipeline

import (
	"testing"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/bpf"
	"github.com/juneau-top/juneau-top/internal/event"
)

func TestFilterTellsAMidStreamDropByItsCause(t *testing.T) {
	r := newRig(t, defaultLimits())
	r.start()
	c := r.events(&nodev1.EventsRequest{Follow: true, Filters: []string{"cause=mid_stream"}})
	r.receive(denied(), 1)
	r.receive(tcp(db, web, 40001, 80, event.ACK), 1)
	c.await(1)
	if got := c.first[0]; got.Sport != 40001 {
		t.Errorf("got %v, want the drop of the ACK", got)
	}
	wantNoBlame(t, c.first[0], "conntrack did not know its connection")
}

// wantNoBlame checks that an event is explained by conntrack, and leads to no search for the closest rule.
func wantNoBlame(t *testing.T, e *nodev1.Event, clause string) {
	t.Helper()
	e.Note = ""
	if got := event.Clause(e); got != clause || event.DefaultDeny(e) || len(event.Notes(e)) != 1 {
		t.Errorf("%v reads %q with the notes %q, want %q and one note", e, got, event.Notes(e), clause)
	}
}

func TestReplyToAnUntrackedFlowHasItsOwnCause(t *testing.T) {
	r := newRig(t, defaultLimits())
	r.start()
	for i := range r.datapath.PolicyCtMap.MaxEntries() {
		r.must(r.datapath.PolicyCtMap.Put(bpf.CtKey{Saddr: i}, bpf.CtEntry{}))
	}
	c := r.events(&nodev1.EventsRequest{Follow: true, Filters: []string{"cause=untracked_reply"}})
	r.transmit(tcp(web, db, 40000, 5432, syn))
	r.receive(tcp(db, web, 5432, 40001, synAck), 1)
	r.receive(tcp(db, web, 5432, 40000, synAck), 1)
	c.await(1)
	if got := c.first[0]; got.Dport != 40000 || got.Verdict != nodev1.Verdict_VERDICT_DROP {
		t.Errorf("got %v, want the drop of the answer to the SYN", got)
	}
	wantNoBlame(t, c.first[0], "it answers an allowed flow that conntrack had no room for")
}

func TestReplyFlaggedUnderAnIngressPolicyBlamesIngress(t *testing.T) {
	r := newRig(t, defaultLimits())
	self := bpf.Endpoint{Endpoint: webEndpoint, VpcId: testVpc, Addr: bpf.FromAddr(web)}
	r.must(r.datapath.IfindexSubnet.Put(uint32(loopback), &self))
	r.start()
	c := r.events(&nodev1.EventsRequest{Follow: true, Filters: []string{"verdict=audit"}})
	r.receive(tcp(db, web, 40000, 80, syn), 1)
	r.transmit(tcp(web, db, 80, 40000, synAck))
	r.receive(tcp(db, web, 40000, 80, event.ACK), 1)

	self.IngressAudit.Groups, self.IngressAudit.PolicedBy = closedLayer, closedLayer
	r.must(r.datapath.IfindexSubnet.Put(uint32(loopback), &self))
	r.must(r.datapath.PolicyEpochMap.Put(uint32(0), uint32(testEpoch+1)))
	r.transmit(tcp(web, db, 80, 40000, event.ACK))
	r.receive(tcp(db, web, 40001, 80, event.ACK), 1)
	c.await(2)

	reply, untracked := c.first[0], c.first[1]
	const want = "no ingress rule of SecurityGroup web matches"
	if reply.Note, reply.PeerUnknown = "", false; reply.Hook != nodev1.Hook_HOOK_POD_EGRESS || event.Clause(reply) != want {
		t.Errorf("%v reads %q, want %q", reply, event.Clause(reply), want)
	}
	if reply.Cause != nodev1.EventCause_EVENT_CAUSE_NO_RULE || untracked.Cause != nodev1.EventCause_EVENT_CAUSE_MID_STREAM {
		t.Errorf("the open flow has %v, and the one that conntrack never saw %v", reply.Cause, untracked.Cause)
	}
}

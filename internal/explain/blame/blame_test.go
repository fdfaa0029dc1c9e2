package blame

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/labels"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/explain/why"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/internal/policy/wire"
	"github.com/juneau-top/juneau-top/trace"
)

// past is a node's objects and the edits that led to them. Edits are a minute apart, and
// their managers name them.
type past struct {
	Evidence
	now  int64
	drop *nodev1.Event
}

func (p *past) put(name string, objects ...policy.Object) {
	p.now += int64(time.Minute)
	for _, o := range objects {
		p.note(name, o.Ref(), wire.Encode(o))
		p.Now.Put(o)
	}
}

func (p *past) delete(name string, o policy.Object) {
	p.now += int64(time.Minute)
	p.note(name, o.Ref(), nil)
	p.Now.Delete(o.Ref())
}

func (p *past) note(name string, ref policy.Ref, after *nodev1.Object) {
	edit := &nodev1.Edit{Time: p.now, After: after, Change: &nodev1.Change{Object: ref.String(), Manager: name + ":" + ref.Name}}
	if before := p.Now.Get(ref); before != nil {
		edit.Before = wire.Encode(before)
	}
	p.Edits = append(p.Edits, edit)
}

// connect has the Job, or a machine in its place, try the database, and keeps the denial.
func (p *past) connect() {
	p.now += int64(time.Minute)
	p.drop = &nodev1.Event{
		Time: p.now, Hook: nodev1.Hook_HOOK_POD_INGRESS, Reason: uint32(trace.NetpolDrop), Verdict: nodev1.Verdict_VERDICT_DROP,
		Proto: 6, SrcPod: "ci/job", Saddr: []byte{10, 0, 1, 5}, DstPod: "shop/db", Daddr: []byte{10, 0, 2, 7}, Dport: 5432,
	}
	p.Objects = wire.EncodeAll([]policy.Object{p.Now.Pods["shop/db"]})
	if pod := p.Now.Pods["ci/job"]; pod != nil {
		p.Objects = slices.Insert(p.Objects, 0, wire.Encode(pod))
	} else if p.drop.SrcPod = ""; p.Now.ExternalAt(job("").Addresses[0]) != nil {
		p.drop.SrcName = "external/ci/vm"
	}
	answer, _ := why.Rejudge(p.Now, p.drop)
	if answer.Outcome == policy.Audited {
		p.drop.Verdict = nodev1.Verdict_VERDICT_AUDIT
	}
	p.drop.Policy = policy.JoinRefs(answer.Denial().By)
}

func job(app string) *policy.Pod {
	return &policy.Pod{Name: "ci/job", Node: "n1", Addresses: []netip.Addr{netip.MustParseAddr("10.0.1.5")}, Labels: labels.Set{"app": app}}
}

func db(groups ...string) *policy.Pod {
	return &policy.Pod{Name: "shop/db", Node: "n2", Addresses: []netip.Addr{netip.MustParseAddr("10.0.2.7")}, Groups: groups}
}

func ci(team string) *policy.Namespace {
	return &policy.Namespace{Name: "ci", Labels: labels.Set{"team": team}}
}

func onPorts(peers []policy.Peer, ports []uint16) (rules [2]policy.Rules) {
	rules[policy.Ingress].Stated = true
	for i, port := range ports {
		rules[policy.Ingress].List = append(rules[policy.Ingress].List,
			policy.Rule{Number: i, Peers: peers, Ports: []policy.Port{{Protocol: policy.TCP, From: port, To: port}}})
	}
	return rules
}

// allow admits the Job on some ports.
func allow(name string, ports ...uint16) *policy.NetworkPolicy {
	from := &policy.PodSelector{Pods: labels.Set{"app": "job"}.AsSelector(), Namespaces: labels.Set{"team": "dev"}.AsSelector()}
	return &policy.NetworkPolicy{Namespace: "shop", Name: name, Selector: labels.Everything(), Rules: onPorts([]policy.Peer{{Selector: from}}, ports)}
}

func audited(p *policy.NetworkPolicy) *policy.NetworkPolicy {
	p.Audit = true
	return p
}

func group(ports ...uint16) *policy.SecurityGroup {
	return &policy.SecurityGroup{Name: "sg", Vpc: policy.DefaultVpc, Rules: onPorts(nil, ports)}
}

// tier has one rule, for the database's port.
func tier(name string, tier policy.LayerKind, action policy.Action) *policy.ClusterPolicy {
	all := &policy.PodSelector{Namespaces: labels.Everything(), Pods: labels.Everything()}
	p := &policy.ClusterPolicy{Kind: policy.KindClusterNetworkPolicy, Name: name, Tier: tier, Subject: all, Rules: onPorts(nil, []uint16{5432})}
	p.Rules[policy.Ingress].List[0].Action = action
	return p
}

func newPast() *past {
	return &past{Evidence: Evidence{Now: policy.NewModel(job("job"), db(), ci("dev"), &policy.Node{Name: "n2"})}}
}

func (p *past) verdict() string {
	f := Find(p.drop, p.Evidence)
	if f.Unchecked != "" {
		return "perhaps " + cmp.Or(f.Suspect.GetChange().GetManager(), "anything")
	}
	var names []string
	for _, edit := range f.Causes {
		names = append(names, edit.GetChange().GetManager())
	}
	if !f.Allowed {
		names = append(names, "older")
	}
	return fmt.Sprint(names)
}

func TestFindNamesTheEditThatMadeTheVerdict(t *testing.T) {
	broken := func(p *past) { p.put("setup", allow("a", 5432)); p.put("it", allow("a", 5433)) }
	for name, c := range map[string]struct {
		before, after func(*past)
		want          string
	}{
		"an edited rule": {broken, nil, "[it:a]"},
		"a Pass that became a Deny": {func(p *past) {
			p.put("setup", allow("a", 5432), tier("guard", policy.LayerAdmin, policy.Pass))
			p.put("it", tier("guard", policy.LayerAdmin, policy.Deny))
			p.put("other", allow("a", 5432, 80))
		}, nil, "[it:guard]"},
		"a deleted Accept": {func(p *past) {
			p.put("setup", allow("a", 80), tier("guard", policy.LayerAdmin, policy.Allow))
			p.delete("it", tier("guard", policy.LayerAdmin, policy.Allow))
		}, nil, "[it:guard]"},
		"a deleted NetworkPolicy that kept the Baseline tier away": {func(p *past) {
			p.put("setup", allow("a", 5432))
			p.put("other", tier("floor", policy.LayerBaseline, policy.Deny))
			p.delete("it", allow("a"))
		}, nil, "[it:a]"},
		"not another edit of the object, nor another object": {func(p *past) {
			broken(p)
			p.put("other", allow("a", 5433, 80))
			p.put("other", allow("b", 81))
		}, nil, "[it:a]"},
		"not the repair, nor the next break": {broken, func(p *past) { p.put("later", allow("a", 5432)); p.put("later", allow("a", 1)) }, "[it:a]"},
		"the latest of two breaks": {func(p *past) {
			p.put("earlier", allow("a", 1))
			broken(p)
		}, nil, "[it:a]"},
		"not the start of the Pod or of its Namespace": {func(p *past) {
			p.delete("other", job("job"))
			p.delete("other", ci("dev"))
			broken(p)
			p.put("other", ci("dev"), job("job"))
		}, nil, "[it:a]"},
		"a Job that is gone with its Namespace, and whose address is taken": {func(p *past) { p.put("setup", allow("a", 5432)); p.put("it", allow("a")) }, func(p *past) {
			p.Now.Delete(job("").Ref())
			p.delete("later", ci("dev"))
			p.Now.Put(&policy.Pod{Name: "shop/heir", Addresses: job("").Addresses})
		}, "[it:a]"},
		"a new default deny":     {func(p *past) { p.put("it", allow("deny")) }, nil, "[it:deny]"},
		"a deleted allow policy": {func(p *past) { p.put("setup", allow("deny"), allow("a", 5432)); p.delete("it", allow("a")) }, nil, "[it:a]"},
		"a relabelled Pod":       {func(p *past) { p.put("setup", allow("a", 5432)); p.put("it", job("x")) }, func(p *past) { p.put("later", job("job")) }, "[it:job]"},
		"a relabelled Namespace": {func(p *past) { p.put("setup", allow("a", 5432)); p.put("it", ci("ops")) }, nil, "[it:ci]"},
		"a Pod relabelled on its own node": {func(p *past) { p.put("setup", allow("a", 5432)); p.put("it", job("x")) }, func(p *past) {
			p.Edits, p.PeerEdits, p.Objects[0] = p.Edits[:1], p.Edits, wire.Encode(job("job"))
		}, "[it:job]"},
		"a Pod's new group": {func(p *past) { p.put("setup", group(80)); p.put("it", db("sg")) }, nil, "[it:db]"},
		"an ACL that was attached": {func(p *past) {
			subnet := policy.Subnet{Name: "s", Vpc: policy.DefaultVpc, CIDR: netip.MustParsePrefix("10.0.2.0/24")}
			p.put("setup", new(subnet), &policy.NetworkACL{Name: "acl", Vpc: policy.DefaultVpc, Rules: onPorts(nil, nil)})
			subnet.ACL = "acl"
			p.put("it", &subnet)
		}, nil, "[it:s]"},
		"an audit label taken off": {func(p *past) { p.put("setup", audited(allow("a"))); p.put("it", allow("a")) }, nil, "[it:a]"},
		"the rule behind an audit": {func(p *past) {
			p.put("setup", allow("a", 5432))
			p.put("it", allow("a"))
			p.put("other", audited(allow("a")))
		}, nil, "[it:a]"},
		"a node that no longer audits": {func(p *past) {
			p.put("setup", &policy.Node{Name: "n2", Audit: true}, allow("a"))
			p.put("it", &policy.Node{Name: "n2"})
		}, nil, "[it:n2]"},
		"not a node that audits by now": {broken, func(p *past) { p.put("later", &policy.Node{Name: "n2", Audit: true}) }, "[it:a]"},
		"the end of break glass": {func(p *past) {
			broken(p)
			p.Edits = append(p.Edits, &nodev1.Edit{Time: p.now + 1, Change: &nodev1.Change{Object: "mode", Manager: "it:mode"}, Before: &nodev1.Object{Audit: true}, After: &nodev1.Object{}})
		}, nil, "[it:mode]"},
		"one of a round": {func(p *past) { p.put("setup", allow("a", 5432)); p.put("it", allow("b", 80), allow("a"), allow("c")) }, nil, "[it:a]"},
		"no state within a round": {func(p *past) {
			broken(p)
			p.put("other", allow("a", 5432), allow("a", 1))
		}, nil, "[it:a]"},
		"both that it took":  {func(p *past) { p.put("it", allow("a"), allow("b")) }, nil, "[it:b it:a]"},
		"one for each layer": {func(p *past) { p.put("setup", group(5432), db("sg")); broken(p); p.put("too", group(1)) }, nil, "[too:sg it:a]"},
		"not a policy that was only replaced": {func(p *past) {
			broken(p)
			p.delete("other", allow("a"))
			p.now -= int64(59 * time.Second)
			p.put("other", allow("a", 5433))
		}, nil, "[it:a]"},
		"a drop just as the repair came":                    {broken, func(p *past) { p.now -= int64(time.Minute + time.Millisecond); p.put("later", allow("a", 5432)) }, "[it:a]"},
		"none, if history is too short":                     {func(p *past) { broken(p); p.put("other", allow("a", 1)) }, func(p *past) { p.Edits = p.Edits[2:] }, "[older]"},
		"no more than a guess without the objects in force": {broken, func(p *past) { p.put("later", allow("a")); p.Now = nil }, "perhaps it:a"},
		"no more than a guess from an older agent":          {broken, func(p *past) { p.Edits[1].Before, p.Edits[1].After = nil, nil }, "perhaps it:a"},
		"no more than a guess if an edit was lost":          {broken, func(p *past) { p.Now.Put(allow("a", 5432)) }, "perhaps it:a"},
		"nothing without the Pod":                           {func(p *past) { p.Now.Put(allow("a")) }, func(p *past) { p.Now.Delete(job("").Ref()); p.Objects = nil }, "perhaps anything"},
	} {
		t.Run(name, func(t *testing.T) {
			p := newPast()
			c.before(p)
			if p.connect(); c.after != nil {
				c.after(p)
			}
			if got := p.verdict(); got != c.want {
				t.Errorf("got %s, want %s", got, c.want)
			}
		})
	}
}

func TestLastConnectedTakesOnlyTheEventsPort(t *testing.T) {
	e := &nodev1.Event{Proto: 6, SrcPod: "ci/job-x7", SrcWorkload: "CronJob/ci/job", Saddr: []byte{10, 0, 1, 5}, DstPod: "shop/db", Daddr: []byte{10, 0, 2, 7}, Dport: 5432}
	if got, want := FlowFilters(e), []string{"src_workload=CronJob/ci/job", "dst_pod=shop/db"}; !slices.Equal(got, want) {
		t.Errorf("got filters %q, want %q", got, want)
	}
	once := &nodev1.FlowCounts{Connected: 1}
	at, connected := LastConnected(e, []*nodev1.Flow{
		{Proto: 6, Dport: 5432, Counts: once, LastConnected: 1},
		{Proto: 6, Dport: 80, Backends: []*nodev1.FlowEnd{{Port: 5432}}, Counts: once, LastConnected: 2},
		{Proto: 6, Dport: 9187, Counts: once, LastConnected: 3},
		{Proto: 17, Dport: 5432, Counts: once, LastConnected: 4},
	})
	if at != 2 || !connected {
		t.Errorf("got %d, %t, want the flow through the Service", at, connected)
	}
}

func TestFindNamesTheEditThatCutOffAnExternal(t *testing.T) {
	machine := func(name, app string) *policy.External {
		return &policy.External{Namespace: "ci", Name: name, Addresses: job("").Addresses, Labels: labels.Set{"app": app}}
	}
	vm, relabelled := machine("vm", "job"), machine("vm", "x")
	for name, c := range map[string]struct {
		before, after func(*past)
		want          string
	}{
		"a lost label":              {func(p *past) { p.put("it", relabelled) }, func(p *past) { p.put("later", vm) }, "[it:vm]"},
		"its deletion":              {func(p *past) { p.delete("it", vm) }, func(p *past) { p.Now.Put(machine("heir", "job")) }, "[it:vm]"},
		"a conflict":                {func(p *past) { p.put("it", machine("twin", "job")) }, nil, "[it:twin]"},
		"a conflict that has ended": {func(p *past) { p.put("it", machine("twin", "job")) }, func(p *past) { p.delete("later", machine("twin", "job")) }, "[it:twin]"},
		"not a later rival":         {func(p *past) { p.put("it", allow("a")) }, func(p *past) { p.Now.Put(machine("twin", "job")) }, "[it:a]"},
		"one that has gone":         {func(p *past) { p.put("it", allow("a")) }, func(p *past) { p.Now.Delete(vm.Ref()); p.Objects = append(p.Objects, wire.Encode(vm)) }, "[it:a]"},
		"without its labels":        {func(p *past) { p.put("it", allow("a")) }, func(p *past) { p.Now.Delete(vm.Ref()) }, "perhaps it:a"},
	} {
		t.Run(name, func(t *testing.T) {
			p := &past{Evidence: Evidence{Now: policy.NewModel(vm, db(), ci("dev"), allow("a", 5432))}}
			c.before(p)
			if p.connect(); c.after != nil {
				c.after(p)
			}
			if got := p.verdict(); got != c.want {
				t.Errorf("got %s, want %s", got, c.want)
			}
		})
	}
}

func TestRefOfReadsARemotePod(t *testing.T) {
	if want, _ := policy.ExternalRef("remote/east/shop/web"); refOf(want.String()) != want {
		t.Errorf("got %#v, want %#v", refOf(want.String()), want)
	}
}

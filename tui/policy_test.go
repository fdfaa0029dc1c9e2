package tui

import (
	"context"
	"net/netip"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"k8s.io/apimachinery/pkg/labels"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/client"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/tui/internal/views/conntrack"
)

// ruled gives a source a model, and 21 hits of db-acl's rule 100 on each node.
type ruled struct {
	Source
	objects *atomic.Pointer[[]policy.Object]
}

func (r ruled) Only(nodes ...string) (Source, error) {
	only, err := r.Source.Only(nodes...)
	return ruled{only, r.objects}, err
}

func (r ruled) Model(_ context.Context, pods ...string) (*policy.Model, error) {
	return policy.NewModel(policy.NewModel(*r.objects.Load()...).Objects(pods...)...), nil
}

func (r ruled) RuleHits(ctx context.Context) client.Results[[]*nodev1.RuleHits] {
	return answer(ctx, r, func(string) ([]*nodev1.RuleHits, error) {
		return []*nodev1.RuleHits{
			{Object: "NetworkACL/db-acl", Rule: 100, Hits: 21}, {Object: "NetworkACL/db-acl", Egress: true, Rule: 50, Hits: 9},
			{Object: "AccessControlPolicy/tools", Rule: 1, Hits: 3},
		}, nil
	})
}

// policedShop has worker-2 in audit, a Pod whose group is missing and a file
// that was refused. It returns the function that applies more objects.
func policedShop(t *testing.T) (*shop, *console, func(...policy.Object)) {
	s := newShop(t)
	member := func(p *nodev1.Pod, groups ...string) *policy.Pod {
		return &policy.Pod{Name: policy.PodName(p.GetName()), Node: p.GetNode(), Addresses: []netip.Addr{address(p)}, Groups: groups}
	}
	tcp := func(port uint16) []policy.Port { return []policy.Port{{Protocol: policy.TCP, From: port, To: port}} }
	inbound := func(rules ...policy.Rule) [2]policy.Rules {
		return [2]policy.Rules{policy.Ingress: {Stated: true, List: rules}}
	}
	var objects atomic.Pointer[[]policy.Object]
	objects.Store(&[]policy.Object{
		member(s.api, "api-sg"), member(s.batch), member(s.db, "db-sg"), member(s.web, "gone-sg"),
		&policy.Subnet{Name: "data", Vpc: policy.DefaultVpc, CIDR: netip.MustParsePrefix("10.0.0.5/32"), ACL: "db-acl"},
		&policy.NetworkACL{Name: "db-acl", Vpc: policy.DefaultVpc, Rules: inbound(
			policy.Rule{Number: 50, Action: policy.Deny, Ports: tcp(22), Text: "{priority: 50, action: deny}"},
			policy.Rule{Number: 100, Ports: tcp(5432), Text: "{priority: 100, action: allow}"})},
		&policy.SecurityGroup{Name: "api-sg", Vpc: policy.DefaultVpc},
		&policy.SecurityGroup{Name: "db-sg", Vpc: policy.DefaultVpc, Rules: inbound(policy.Rule{Peers: []policy.Peer{{Group: "api-sg"}}, Ports: tcp(5432)})},
	})
	var epoch atomic.Uint32
	c := open(t, restated{ruled{s.source, &objects}, func(status *nodev1.StatusResponse) {
		status.Epoch, status.Mode = shopEpoch+epoch.Load(), nodev1.Mode_MODE_ENFORCE
		if status.GetNode() == "worker-2" {
			status.Mode = nodev1.Mode_MODE_AUDIT
		}
		status.Problems = []*nodev1.Problem{{Object: "typo.yaml", Message: `unknown field "ingres"`}}
	}}, Options{})
	c.press("7")
	c.sees("Policy by Pod 4 Pods", "shop/api…enforce")
	return s, c, func(more ...policy.Object) {
		all := slices.Concat(*objects.Load(), more)
		objects.Store(&all)
		epoch.Add(1)
	}
}

func TestPolicyListsAPodsRulesInOrderWithTheirHits(t *testing.T) {
	_, c, _ := policedShop(t)
	c.sees("shop/batch…open open enforce ok", "shop/db…db-acl › db-sg open audit ok")
	c.press("jj")
	c.sees("Rules of shop/db", "not enforced: node worker-2 is in audit mode", "ingress db-acl 50 ! audit 0 hits tcp/22 from anywhere", "db-acl 100 ✓ allow 42 hits tcp/5432",
		"db-acl – ! audit everything else", "db-sg 0 ✓ allow 0 hits tcp/5432 from group api-sg", "egress db-acl – ✓ allow")
	c.everySize()
	c.press("enter")
	c.sees("shop/db 7 steps audit")
	c.press("/hits>0", "enter")
	c.sees("1 of 7 steps", "NetworkACL/db-acl ingress rule 100", "{priority: 100, action: allow}")
	c.everySize()
	c.press("enter")
	c.sees("It has decided 42 times")
}

func TestPolicySaysWhatFailedAndWhy(t *testing.T) {
	_, c, _ := policedShop(t)
	c.press("/state=failed", "enter")
	c.sees("1 of 4 Pods…1 object failed", "shop/web…✗ fails closed…✗ failed", "✗ fail SecurityGroup gone-sg does not exist")
	c.press("b", "G")
	c.sees("NetworkACL/db-acl 1 2 42 audit ok", "typo.yaml…✗ failed", `✗ unknown field "ingres"`)
}

func TestFlowLeadsToTheStepThatDecidesIt(t *testing.T) {
	s, c, apply := policedShop(t)
	s.setMap(conntrack.Map, connection(s.batch, s.db, 5432, shopEpoch))
	c.press("4")
	c.sees("4 entries")
	c.press("R")
	c.sees("[7 Policy]", "shop/batch → shop/db tcp/5432", "● ingress…db-acl 100 ✓ allow", "▸ ● ingress…db-sg – ! audit", "would be dropped at the ingress of shop/db")
	apply(&policy.Pod{Name: "shop/batch", Node: "worker-1", Addresses: []netip.Addr{address(s.batch)}, Groups: []string{"gone-sg"}})
	c.sees("● egress…✗ fail", "deny it at the egress of shop/batch")
	apply(&policy.Pod{Name: "shop/batch", Node: "worker-1", Addresses: []netip.Addr{address(s.batch)}, Groups: []string{"api-sg"}})
	c.sees("● ingress…db-sg 0 ✓ allow", "The rules now in force allow it")
}

func TestPolicySpellsOutControlCharacters(t *testing.T) {
	_, c, apply := policedShop(t)
	name := "\x1b[2J" + strings.Repeat("界\r\n", 50)
	apply(&policy.NetworkACL{Name: name, Rules: [2]policy.Rules{{Stated: true, List: []policy.Rule{{Text: name}}}}})
	c.press("b")
	c.sees(`NetworkACL/\x1b[2J`)
	c.press("g")
	for range 2 {
		c.everySize()
		c.press("enter")
		c.sees(`\x1b[2J`, `\x1b[2J`)
	}
}

func TestPolicyListsStatementsWithTheirResourcesAndHits(t *testing.T) {
	_, c, apply := policedShop(t)
	everyPod := &policy.PodSelector{Namespaces: labels.Everything(), Pods: labels.Everything()}
	ssh := policy.Rule{Number: 1, Ports: []policy.Port{{Protocol: policy.TCP, From: 22, To: 22}}}
	apply(&policy.AccessPolicy{Name: "tools", Statements: []policy.Statement{{}, {Resources: []*policy.PodSelector{everyPod}, Rules: []policy.Rule{ssh}}}})
	c.sees("shop/batch…open, and tools open enforce ok")
	c.press("b")
	c.sees("AccessControlPolicy/tools 4 1 6")
	c.press("g", "enter")
	c.sees("1 ✓ allow 6 tcp/22 from anywhere to any Pod", "the rest: it closes nothing", "AccessControlPolicy/tools ingress statement 1")
}

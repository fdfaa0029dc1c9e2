package tui

import (
	"fmt"
	"testing"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/tui/internal/views/conntrack"
)

func TestBothEndsAndThePolicyCanBeToldApartInEveryView(t *testing.T) {
	wants := map[string][]string{
		"Top":       {"frontend…x2k4q", "backend…q9w8r", "primary-0"},
		"Events":    {"▸…export…h4j5k → …primary-0 tcp/5432 ord…sg", "orders-postgres-clients-sg"},
		"Conntrack": {"backend…q9w8r → …primary-0 tcp/5432", "frontend…x2k4q → …backend…q9w8r tcp/8080"},
		"Fragments": {"primary-0 …export…h4j5k tcp/5140"},
		"Epochs":    {"▸…orders-postgres-clients-sg"},
		"Policy":    {"backend…q9w8r …backend-sg", "backend…t5v6b …backend-sg", "frontend…m7zp2 …frontend-sg"},
		"Matrix":    {"storefront-web-backend ×2", "storefront-web-frontend ×2", "dns-resolver → …remote-writer tcp/9090 ✗ denied"},
	}
	for _, tab := range tabs() {
		if want := wants[tab.Name]; want != nil {
			t.Run(tab.Name, func(t *testing.T) {
				t.Parallel()
				c := openStill(t, tab, "")
				c.sees(want...)
				c.resize(160, 45)
				c.sees(want...)
			})
		}
	}
}

// fromReplica is a drop of a packet from one Pod of the frontend.
func (s *guardedShop) fromReplica(suffix string, host byte) *nodev1.Event {
	e := s.refusedQuery()
	e.SrcPod, e.Saddr = "storefront-production/storefront-web-frontend-696b7c8d9f-"+suffix, []byte{10, 0, 1, host}
	e.SrcWorkload = "Deployment/storefront-production/storefront-web-frontend"
	return e
}

func TestEventsFoldReplicasAndAFilterCountsOnlyItsOwn(t *testing.T) {
	s := newGuardedShop(t, "api-sg")
	s.agents["worker-2"].Emit(s.fromReplica("x2k4q", 1), s.fromReplica("x2k4q", 1))
	local := s.fromReplica("m7zp2", 2)
	local.Service = "shop/db"
	s.agents["worker-1"].Emit(local)
	c := open(t, s.source, Options{})
	c.press("2")
	c.sees("1 row", "3 ✗…frontend ×2 → shop/db")
	c.press("/", "pod="+frontendPod, "enter")
	c.sees("2 ✗…frontend…x2k4q → shop/db")
	c.press("esc")
	c.sees("3 ✗…frontend ×2 → shop/db")
	c.press("b")
	c.sees("2 rows", "1 ✗…frontend…m7zp2", "2 ✗…frontend…x2k4q")
}

func TestEventsNameServicesNodesAndHostsAndDetailsGiveEveryName(t *testing.T) {
	s := newGuardedShop(t, "api-sg")
	for i, name := range [][2]string{{"", "node/worker-2"}, {"", "api.payments.example.com"}, {"shop/orders", ""}} {
		e := s.fromReplica("x2k4q", 1)
		e.Hook, e.DstPod, e.Daddr, e.Service, e.DstName = egress, "", []byte{10, 96, 0, byte(i)}, name[0], name[1]
		s.agents["worker-1"].Emit(e)
	}
	c := open(t, s.source, Options{})
	c.press("2")
	c.sees("FLOW PORT", "▸…x2k4q → svc/shop/orders tcp/5432", "x2k4q → api…example.com", "x2k4q → node/worker-2")
	c.press("enter")
	c.sees(frontendPod, "→ svc/shop/orders tcp/5432")
	c.press("G")
	c.sees("from Pod "+frontendPod, "Deployment storefront-production/storefront-web-frontend", "10.0.1.1", "dialled Service shop/orders", "to 10.96.0.2")
}

func TestNamesThatWouldReadAlikeKeepTheWordsInWhichTheyDiffer(t *testing.T) {
	s := newGuardedShop(t, "api-sg")
	for _, end := range [][2]string{{"production", "checkout"}, {"staging", "search"}} {
		e := s.fromReplica("x2k4q", 1)
		e.DstPod = fmt.Sprintf("storefront-%s/orders-postgres-primary-0", end[0])
		e.Policy = fmt.Sprintf("NetworkPolicy/storefront/allow-only-%s-to-the-database", end[1])
		s.agents["worker-2"].Emit(e)
	}
	c := open(t, s.source, Options{})
	c.press("2")
	c.sees("✗ in…staging…-0 tcp/5432 …search", "✗ in…production…-0 tcp/5432 …checkout")
}

func TestConntrackOpensOnLiveFlowsAndFindsClosedOnesWhenAsked(t *testing.T) {
	s := newShop(t)
	ended, idle := connection(s.web, s.db, 22, shopEpoch), connection(s.batch, s.api, 9090, shopEpoch)
	for i := range ended {
		ended[i].closed, idle[i].expired = true, true
	}
	s.setMap(conntrack.Map, connection(s.web, s.api, 8080, shopEpoch), ended, idle)
	c := open(t, s.source, Options{})
	c.press("4")
	c.sees("4 entries, 8 closed hidden", "tcp/8080")
	c.lacks("tcp/22")
	c.press("/", "state=closed", "enter")
	c.sees("4 of 12 entries", "tcp/22")
	c.press("esc", "/", "port=9090", "enter")
	c.sees("0 of 12 entries, 4 closed hidden", "Press a to show them")
	c.press("a")
	c.sees("4 of 12 entries", "tcp/9090")
	c.press("a", "esc", "b")
	c.press("/", "node=worker-2 hook=pod_ingress", "enter")
	c.sees("▸ worker-2 pod_ingress")
	c.press("enter")
	c.sees("1 of 12 entries", "tcp/22")
}

//go:build linux

package veth

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/juneau-top/juneau-top/internal/policy"
)

func TestAliasTellsApartLongNamesWithOneID(t *testing.T) {
	sandbox := Sandbox{PodID: 7, Vpc: 1, Address: netip.MustParseAddr("10.0.0.2")}
	stem := "shop/" + strings.Repeat("x", 240)
	own := &policy.Pod{Name: policy.PodName(stem + "a"), Addresses: []netip.Addr{sandbox.Address}}
	other := &policy.Pod{Name: policy.PodName(stem + "b"), Addresses: []netip.Addr{sandbox.Address.Next()}}
	for by, alias := range map[string]string{
		"this agent":     sandbox.alias(own.Name),
		"an older agent": fmt.Sprintf("juneau-cni:00000007 1 10.0.0.2 %s", own.Name)[:maxAlias],
	} {
		name, parsed, ok := parseSandbox(alias)
		link := Link{Pod: name, Sandbox: parsed, alias: alias}
		if !ok || parsed != sandbox || len(alias) > maxAlias || !link.Names(own) || link.Names(other) {
			t.Errorf("written by %s, %q gives %+v, names its Pod: %t, and another: %t", by, alias, parsed, link.Names(own), link.Names(other))
		}
	}
	if got, want := sandbox.alias("shop/web"), "juneau-cni:00000007 1 10.0.0.2 shop/web"; got != want {
		t.Errorf("got %q, want the stored format %q", got, want)
	}
}

func TestAliasHoldsAnAddressOfEachFamily(t *testing.T) {
	v4, v6 := netip.MustParseAddr("10.0.0.2"), netip.MustParseAddr("fd00::2")
	long := policy.PodName("shop/" + strings.Repeat("x", 215))
	for _, c := range []struct {
		pod         policy.PodName
		given, want []netip.Addr
	}{
		{"shop/web", []netip.Addr{v6, v4, v6.Next()}, []netip.Addr{v4, v6}},
		{"shop/web", []netip.Addr{v6}, []netip.Addr{v6}},
		{long + long, []netip.Addr{v6}, []netip.Addr{v6}},
		// The name fits only without the second address, and older agents need it whole.
		{long, []netip.Addr{v4, v6}, []netip.Addr{v4}},
	} {
		sandbox := Sandbox{PodID: 7, Vpc: 1}
		sandbox.SetAddresses(c.given)
		link := Link{alias: sandbox.alias(c.pod)}
		link.Pod, link.Sandbox, _ = parseSandbox(link.alias)
		if !slices.Equal(link.Sandbox.Addresses(), c.want) || !link.Names(&policy.Pod{Name: c.pod}) {
			t.Errorf("%q gives %+v, want %v and the Pod's name", link.alias, link.Sandbox, c.want)
		}
	}
	dual := Sandbox{PodID: 7, Vpc: 1, Address: v4, Second: v6}
	if got, want := dual.alias("shop/web"), "juneau-cni:00000007 1 10.0.0.2 shop/web fd00::2"; got != want {
		t.Errorf("got %q, want the stored format %q", got, want)
	}
}

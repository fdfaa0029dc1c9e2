//go:build linux

package veth

import (
	"fmt"
	"net/netip"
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

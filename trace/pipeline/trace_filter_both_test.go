//go:build linux

package pipeline

import (
	"net/netip"
	"testing"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
)

func TestSecondAddressWidensATraceToBothFamilies(t *testing.T) {
	first, second := netip.MustParseAddr("10.0.0.2"), netip.MustParseAddr("fd00::2")
	f, err := traceFilter(&nodev1.TraceRequest{Daddr: first.AsSlice(), SecondDaddr: second.AsSlice()})
	if err != nil || f.Family != 0 || f.Daddr == 0 || f.Daddr6.Addr() != second {
		t.Errorf("got %+v (%v)", f, err)
	}
	if _, err := traceFilter(&nodev1.TraceRequest{Saddr: first.AsSlice(), SecondDaddr: second.AsSlice()}); err == nil {
		t.Error("a second address was taken for an end that has no first")
	}
}

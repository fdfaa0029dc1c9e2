package install

import (
	"net/netip"
	"testing"
)

// Pods keep this message across upgrades, and nodes of two releases read it at once.
func TestAddressConditionKeepsItsReleasedMessage(t *testing.T) {
	const message = "10.1.0.5 in Subnet db of Vpc red"
	want := Allocation{Address: netip.MustParseAddr("10.1.0.5"), Subnet: "db", Vpc: "red"}
	if got, ok := ParseAllocation(message); !ok || got != want {
		t.Errorf("%q reads as %#v (%t), want %#v", message, got, ok, want)
	}
	if got := want.String(); got != message {
		t.Errorf("the message is %q, want %q", got, message)
	}
}

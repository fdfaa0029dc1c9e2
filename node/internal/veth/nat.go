//go:build linux

package veth

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
)

// bridgeSetting is a sysctl that has bridges hand the frames of one family to netfilter.
type bridgeSetting string

const (
	bridgeIPv4 bridgeSetting = "bridge-nf-call-iptables"
	bridgeIPv6 bridgeSetting = "bridge-nf-call-ip6tables"
)

// nat is how the node translates the addresses of Services.
type nat struct {
	// ipvs translates only after prerouting.
	ipvs bool
	on   map[bridgeSetting]bool
}

// readNAT takes a file that is missing for a module that is not loaded.
func readNAT() nat {
	n := nat{on: map[bridgeSetting]bool{}}
	for _, setting := range []bridgeSetting{bridgeIPv4, bridgeIPv6} {
		value, _ := os.ReadFile("/proc/sys/net/bridge/" + string(setting))
		n.on[setting] = bytes.HasPrefix(value, []byte("1"))
	}
	if table, err := os.Open("/proc/thread-self/net/ip_vs"); err == nil {
		defer table.Close()
		const headingLines = 3
		start, _ := io.ReadAll(io.LimitReader(table, 1024))
		n.ipvs = bytes.Count(start, []byte("\n")) > headingLines
	}
	return n
}

// limit returns a link's NATLimit, given the kind of device that it is a port of, if any.
func (n nat) limit(master string, bridged bridgeSetting) error {
	switch {
	case n.ipvs:
		return errors.New("IPVS picks the backends")
	case master == "", master == "bridge" && n.on[bridged]:
		return nil
	case master == "bridge":
		return fmt.Errorf("net.bridge.%s is off", bridged)
	}
	return fmt.Errorf("its veth is a port of a device of type %s", master)
}

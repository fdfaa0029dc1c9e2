//go:build linux

package veth

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
)

// nat is how the node translates the addresses of Services.
type nat struct {
	// ipvs translates only after prerouting.
	ipvs bool
	// bridged says that a bridge hands its frames to netfilter.
	bridged bool
}

// readNAT takes a file that is missing for a module that is not loaded.
func readNAT() nat {
	setting, _ := os.ReadFile("/proc/sys/net/bridge/bridge-nf-call-iptables")
	n := nat{bridged: bytes.HasPrefix(setting, []byte("1"))}
	if table, err := os.Open("/proc/thread-self/net/ip_vs"); err == nil {
		defer table.Close()
		const headingLines = 3
		start, _ := io.ReadAll(io.LimitReader(table, 1024))
		n.ipvs = bytes.Count(start, []byte("\n")) > headingLines
	}
	return n
}

// limit returns a link's NATLimit, given the kind of device that it is a port of, if any.
func (n nat) limit(master string) error {
	switch {
	case n.ipvs:
		return errors.New("IPVS picks the backends")
	case master == "", master == "bridge" && n.bridged:
		return nil
	case master == "bridge":
		return errors.New("net.bridge.bridge-nf-call-iptables is off")
	}
	return fmt.Errorf("its veth is a port of a device of type %s", master)
}

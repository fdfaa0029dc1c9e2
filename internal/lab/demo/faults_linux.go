package demo

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/juneau-top/juneau-top/internal/lab"
	"github.com/juneau-top/juneau-top/internal/policy"
)

const (
	firewalledPort = 4317
	smallMTU       = 1400
)

// breakNode gives a Pod's node two faults that are not policy's: a firewall rule
// for one port, and too small an MTU on the way to the Pod.
func breakNode(ctx context.Context, l *lab.Lab, pod *policy.Pod) error {
	node, err := l.Namespace(ctx, "node/"+pod.Node)
	if err != nil {
		return err
	}
	defer node.Close()
	if err := node.Do(func() error { return errors.Join(blockPort(), lowerMTU(pod.IPv4())) }); err != nil {
		return fmt.Errorf("set up the faults of %s: %w", pod.Node, err)
	}
	return nil
}

func blockPort() error {
	var conn nftables.Conn
	table := conn.AddTable(&nftables.Table{Family: nftables.TableFamilyIPv4, Name: "hardening"})
	chain := conn.AddChain(&nftables.Chain{
		Table: table, Name: "forward", Type: nftables.ChainTypeFilter, Hooknum: nftables.ChainHookForward, Priority: nftables.ChainPriorityFilter,
	})
	conn.AddRule(&nftables.Rule{Table: table, Chain: chain, Exprs: []expr.Any{
		&expr.Meta{Key: expr.MetaKeyL4PROTO, Register: 1},
		&expr.Cmp{Register: 1, Data: []byte{unix.IPPROTO_TCP}},
		&expr.Payload{DestRegister: 1, Base: expr.PayloadBaseTransportHeader, Offset: 2, Len: 2},
		&expr.Cmp{Register: 1, Data: binary.BigEndian.AppendUint16(nil, firewalledPort)},
		&expr.Counter{},
		&expr.Verdict{Kind: expr.VerdictDrop},
	}})
	return conn.Flush()
}

func lowerMTU(to netip.Addr) error {
	routes, err := netlink.RouteGet(to.AsSlice())
	if err != nil {
		return err
	}
	return netlink.LinkSetMTU(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: routes[0].LinkIndex}}, smallMTU)
}

package testcluster

import (
	"context"
	"errors"
	"fmt"
	"os/exec"

	"github.com/vishvananda/netlink"
)

// The outside host stands for the internet. It answers HTTP on port 80 with the word Outside.
const (
	Outside        = "outside"
	OutsideName    = "www.example.com"
	OutsideAddress = "198.51.100.7"

	outsideSite = "/run/www"
)

func outsideSpec() hostSpec {
	return hostSpec{Name: Outside, Files: map[string]string{outsideSite + "/index.html": Outside + "\n"}}
}

// startOutside connects the outside host to the nodes. It has no route to the Pods,
// so each node masquerades what they send there, as a cluster's CNI would.
func (c *Cluster) startOutside(ctx context.Context) error {
	err := c.onHost(Outside, func() error {
		eth, ethErr := netlink.LinkByName("eth0")
		address, addressErr := netlink.ParseAddr(OutsideAddress + "/32")
		if err := errors.Join(ethErr, addressErr); err != nil {
			return err
		}
		err := errors.Join(netlink.LinkSetUp(eth), netlink.AddrAdd(eth, address))
		for _, n := range nodes() {
			err = errors.Join(err, addNeighbour(n.address.v4))
		}
		return err
	})
	masquerade := fmt.Sprintf("table ip outside { chain out { type nat hook postrouting priority srcnat; ip saddr %s ip daddr %s masquerade; }; }",
		podRange.v4, OutsideAddress)
	for _, n := range nodes() {
		err = errors.Join(err, c.onHost(n.name, func() error {
			if output, err := exec.CommandContext(ctx, c.state.Programs["nft"], masquerade).CombinedOutput(); err != nil {
				return fmt.Errorf("nft: %w: %s", err, output)
			}
			return addNeighbour(OutsideAddress)
		}))
	}
	if err != nil {
		return fmt.Errorf("connect the outside host: %w", err)
	}
	return c.startDaemon(Outside, "busybox", "httpd", "-f", "-h", outsideSite)
}

// addNeighbour routes an IPv4 address straight out of eth0.
func addNeighbour(address string) error {
	eth, ethErr := netlink.LinkByName("eth0")
	dst, dstErr := netlink.ParseIPNet(address + "/32")
	if err := errors.Join(ethErr, dstErr); err != nil {
		return err
	}
	return netlink.RouteAdd(&netlink.Route{Dst: dst, LinkIndex: eth.Attrs().Index, Scope: netlink.SCOPE_LINK})
}

//go:build linux

package veth

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// rescanInterval catches what netlink does not announce to the node: changes
// inside a Pod's namespace.
const rescanInterval = 2 * time.Second

// Interfaces is the node's veths and its own addresses.
type Interfaces struct {
	Links     []Link
	Addresses []netip.Addr
}

// Cache keeps the node's interfaces between changes, since listing them takes longer
// than enforcing most edits. The zero value is ready. Read belongs to one goroutine.
type Cache struct {
	valid atomic.Bool
	last  *Interfaces
}

// Invalidate has the next Read list the interfaces again.
func (c *Cache) Invalidate() { c.valid.Store(false) }

// Read returns the interfaces. With an error it returns the last that could be
// listed, which is nil before the first.
func (c *Cache) Read() (*Interfaces, error) {
	if c.valid.Swap(true) {
		return c.last, nil
	}
	links, err := List()
	addrs, addrErr := localAddresses()
	if err := cmp.Or(err, addrErr); err != nil {
		c.Invalidate()
		return c.last, err
	}
	c.last = &Interfaces{Links: links, Addresses: addrs}
	return c.last, nil
}

// Watch invalidates the cache and calls changed whenever an interface, an address,
// a route or a tc filter may have changed, until ctx ends.
func (c *Cache) Watch(ctx context.Context, changed func()) error {
	sock, err := nl.Subscribe(unix.NETLINK_ROUTE, unix.RTNLGRP_LINK, unix.RTNLGRP_TC,
		unix.RTNLGRP_IPV4_IFADDR, unix.RTNLGRP_IPV4_ROUTE, unix.RTNLGRP_IPV6_IFADDR, unix.RTNLGRP_IPV6_ROUTE)
	if err != nil {
		return fmt.Errorf("watch interfaces: %w", err)
	}
	defer context.AfterFunc(ctx, sock.Close)()
	timeout := unix.NsecToTimeval(rescanInterval.Nanoseconds())
	if err := sock.SetReceiveTimeout(&timeout); err != nil {
		return fmt.Errorf("watch interfaces: %w", err)
	}
	for {
		c.Invalidate()
		changed()
		messages, _, err := sock.Receive()
		for err == nil && !slices.ContainsFunc(messages, isNews) {
			messages, _, err = sock.Receive()
		}
		switch {
		case ctx.Err() != nil:
			return nil //nolint:nilerr // Closing the socket is what ended Receive.
		case err != nil && !errors.Is(err, unix.EAGAIN) && !errors.Is(err, unix.ENOBUFS):
			return fmt.Errorf("watch interfaces: %w", err)
		}
	}
}

// isNews is false for the link-local address and the routes that IPv6 gives every
// interface by itself, also in a cluster that does not use it.
func isNews(m syscall.NetlinkMessage) bool {
	switch m.Header.Type {
	case unix.RTM_NEWADDR, unix.RTM_DELADDR:
		addr := nl.DeserializeIfAddrmsg(m.Data)
		return addr.Family != unix.AF_INET6 || addr.Scope != unix.RT_SCOPE_LINK
	case unix.RTM_NEWROUTE, unix.RTM_DELROUTE:
		route := nl.DeserializeRtMsg(m.Data)
		return route.Family != unix.AF_INET6 || route.Protocol != unix.RTPROT_KERNEL
	}
	return true
}

//go:build linux

package veth

import (
	"errors"
	"net/netip"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// peers reads the far ends of veths, over one socket. Netlink answers for another
// namespace when given the id that this one knows it by, so the agent never has to
// find or enter a Pod's namespace. The netlink package has no call for that.
type peers struct{ nl.SocketHandle }

func openPeers() (*peers, error) {
	sock, err := nl.Subscribe(unix.NETLINK_ROUTE)
	if err != nil {
		return nil, err
	}
	// Without strict checking, a dump of addresses ignores the namespace and the index.
	if err := unix.SetsockoptInt(sock.GetFd(), unix.SOL_NETLINK, unix.NETLINK_GET_STRICT_CHK, 1); err != nil {
		sock.Close()
		return nil, err
	}
	return &peers{nl.SocketHandle{Socket: sock}}, nil
}

func (p *peers) request(kind, flags int) *nl.NetlinkRequest {
	req := nl.NewNetlinkRequest(kind, flags)
	req.Sockets = map[int]*nl.SocketHandle{unix.NETLINK_ROUTE: &p.SocketHandle}
	return req
}

func (p *peers) link(nsid, index int) (netlink.Link, error) {
	req := p.request(unix.RTM_GETLINK, 0)
	msg := nl.NewIfInfomsg(unix.AF_UNSPEC)
	msg.Index = int32(index)
	req.AddData(msg)
	req.AddData(nl.NewRtAttr(unix.IFLA_TARGET_NETNSID, nl.Uint32Attr(uint32(nsid))))
	replies, err := req.Execute(unix.NETLINK_ROUTE, unix.RTM_NEWLINK)
	if err != nil {
		return nil, err
	}
	if len(replies) == 0 {
		return nil, unix.ENODEV
	}
	return netlink.LinkDeserialize(nil, replies[0])
}

func (p *peers) addrs(nsid, index int) ([]netip.Addr, error) {
	req := p.request(unix.RTM_GETADDR, unix.NLM_F_DUMP)
	msg := nl.NewIfAddrmsg(unix.AF_UNSPEC)
	msg.Index = uint32(index)
	req.AddData(msg)
	req.AddData(nl.NewRtAttr(unix.IFA_TARGET_NETNSID, nl.Uint32Attr(uint32(nsid))))
	replies, err := req.Execute(unix.NETLINK_ROUTE, unix.RTM_NEWADDR)
	if err != nil && !errors.Is(err, nl.ErrDumpInterrupted) {
		return nil, err
	}

	var addrs []netip.Addr
	for _, reply := range replies {
		attrs, err := nl.ParseRouteAttr(reply[msg.Len():])
		if err != nil {
			return nil, err
		}
		// IFA_ADDRESS is the interface's own only where there is no IFA_LOCAL, as is usual for IPv6.
		var own netip.Addr
		for _, attr := range attrs {
			if attr.Attr.Type == unix.IFA_LOCAL || attr.Attr.Type == unix.IFA_ADDRESS && !own.IsValid() {
				own, _ = netip.AddrFromSlice(attr.Value)
			}
		}
		if identifies(own) {
			addrs = append(addrs, own)
		}
	}
	return addrs, nil
}

package demo

import (
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"time"

	"golang.org/x/net/icmp"
	"golang.org/x/net/ipv4"
	"golang.org/x/sys/unix"

	"github.com/juneau-top/juneau-top/internal/lab"
)

const (
	// dialTimeout ends a denied attempt before its SYN is sent again.
	dialTimeout = 900 * ms
	// answerTimeout leaves a revoked flow in conntrack, and sending, long enough to see.
	answerTimeout = 3 * time.Second
)

// converse connects and calls talk, unless the network refuses.
func (r route) converse(ctx context.Context, network, address string, talk func(net.Conn)) error {
	var conn net.Conn
	err := r.from.Do(func() error {
		conn, _ = (&net.Dialer{Timeout: dialTimeout}).DialContext(ctx, network, address)
		return nil
	})
	if conn == nil {
		return err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	talk(conn)
	return nil
}

// exchange sends a message and reports whether its echo came.
func exchange(conn net.Conn, message []byte) bool {
	err := conn.SetDeadline(time.Now().Add(answerTimeout))
	if err == nil {
		_, err = conn.Write(message)
	}
	if err == nil {
		_, err = io.ReadFull(conn, message)
	}
	if tcp, ok := conn.(*net.TCPConn); ok && err != nil {
		// Otherwise the kernel would go on retransmitting for minutes.
		_ = tcp.SetLinger(0)
	}
	return err == nil
}

// request opens a flow for one message.
func request(network string, size int) sender {
	return func(ctx context.Context, r route) error {
		return r.converse(ctx, network, r.to.String(), func(conn net.Conn) { exchange(conn, make([]byte, size)) })
	}
}

// unfragmented sends one datagram that may not be fragmented, whatever ICMP has said of the path.
func unfragmented(size int) sender {
	return func(_ context.Context, r route) error {
		return r.from.Do(func() error {
			fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
			if err != nil {
				return fmt.Errorf("open a socket: %w", err)
			}
			defer unix.Close(fd)
			err = unix.SetsockoptInt(fd, unix.IPPROTO_IP, unix.IP_MTU_DISCOVER, unix.IP_PMTUDISC_PROBE)
			_ = unix.Sendto(fd, make([]byte, size), 0, &unix.SockaddrInet4{Addr: r.to.Addr().As4(), Port: int(r.to.Port())}) // A drop may come back as an error.
			return err
		})
	}
}

// session keeps one flow open for as long as it answers.
func session(network string, size int) sender {
	return func(ctx context.Context, r route) error {
		return r.converse(ctx, network, r.to.String(), func(conn net.Conn) {
			message := make([]byte, size)
			for exchange(conn, message) && r.rest(ctx) {
			}
		})
	}
}

// ping sends echo requests with one identifier for as long as replies come.
func ping(ctx context.Context, r route) error {
	return r.converse(ctx, "ip4:icmp", r.to.Addr().String(), func(conn net.Conn) {
		echo := &icmp.Echo{ID: rand.N(1 << 16), Data: make([]byte, 56)}
		for {
			echo.Seq++
			message, err := (&icmp.Message{Type: ipv4.ICMPTypeEcho, Body: echo}).Marshal(nil)
			if err != nil || !exchange(conn, message) || !r.rest(ctx) {
				return
			}
		}
	})
}

// strayFragment sends the end of a UDP datagram that had no beginning, so that
// nothing can know its ports.
func strayFragment(_ context.Context, r route) error {
	const payload = 64
	header := ipv4.Header{
		Version: ipv4.Version, Len: ipv4.HeaderLen, TotalLen: ipv4.HeaderLen + payload,
		FragOff: 1424 / 8, TTL: 64, Protocol: unix.IPPROTO_UDP, Dst: r.to.Addr().AsSlice(),
	}
	// The kernel fills in the source, the id and the checksum.
	packet, err := header.Marshal()
	if err != nil {
		return err
	}
	return r.from.Do(func() error {
		return sendRaw(unix.AF_INET, unix.SOCK_RAW, unix.IPPROTO_RAW,
			append(packet, make([]byte, payload)...), &unix.SockaddrInet4{Addr: r.to.Addr().As4()})
	})
}

// announceSelf sends a frame that is not IP: LLDP, with a chassis, a port and a time to live.
func announceSelf(_ context.Context, r route) error {
	const lldp = "\x02\x07\x07legacy" + "\x04\x05\x05eth0" + "\x06\x02\x00\x78" + "\x00\x00"
	return r.from.Do(func() error {
		link, err := net.InterfaceByName(lab.Interface)
		if err != nil {
			return nil // The user has removed the Pod.
		}
		return sendRaw(unix.AF_PACKET, unix.SOCK_DGRAM, 0, []byte(lldp), &unix.SockaddrLinklayer{
			Protocol: binary.NativeEndian.Uint16(binary.BigEndian.AppendUint16(nil, unix.ETH_P_LLDP)),
			Ifindex:  link.Index,
			Halen:    6,
			Addr:     [8]byte{0x01, 0x80, 0xc2, 0, 0, 0x0e},
		})
	})
}

func sendRaw(domain, kind, protocol int, packet []byte, to unix.Sockaddr) error {
	fd, err := unix.Socket(domain, kind|unix.SOCK_CLOEXEC, protocol)
	if err != nil {
		return fmt.Errorf("open a raw socket: %w", err)
	}
	defer unix.Close(fd)
	_ = unix.Sendto(fd, packet, 0, to) // A drop may come back as an error.
	return nil
}

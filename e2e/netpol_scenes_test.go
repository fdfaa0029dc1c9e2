//go:build linux

package e2e

import (
	"encoding/binary"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/internal/testenv/netpolcases"
	"github.com/juneau-top/juneau-top/trace"
)

func TestTruthTablesHoldAsLiveChanges(t *testing.T) {
	t.Parallel()
	scenes := changingCases(netpolcases.Load(t))
	if len(scenes) == 0 {
		t.Fatal("no case has a second step")
	}
	l := startLab(t, string(scenes[0].Manifest))
	agents := []nodev1.NodeClient{l.agent("worker-1"), l.agent("worker-2")}
	// Every packet has a source port of its own, and so opens a flow.
	const lowestPort = 1024
	sent := 0
	for _, scene := range scenes {
		l.apply(string(scene.Manifest))
		if !t.Run(scene.Name, func(t *testing.T) { (&testLab{l.Lab, t}).probeAll(agents, scene, uint16(lowestPort+sent)) }) {
			return
		}
		sent += len(scene.Verdicts)
	}
	t.Logf("%d scenes, %d packets", len(scenes), sent)
}

// changingCases returns the scenes of every case that has more than one step.
func changingCases(scenes []netpolcases.Scene) []netpolcases.Scene {
	caseOf := func(s netpolcases.Scene) string { return s.Name[:strings.LastIndexByte(s.Name, '/')] }
	steps := map[string]int{}
	for _, s := range scenes {
		steps[caseOf(s)]++
	}
	return slices.DeleteFunc(scenes, func(s netpolcases.Scene) bool { return steps[caseOf(s)] == 1 })
}

// probeAll sends a packet for each verdict, and waits until every one has either
// arrived or been counted as dropped by NetworkPolicy.
func (l *testLab) probeAll(agents []nodev1.NodeClient, scene netpolcases.Scene, firstPort uint16) {
	type rawSocket struct {
		pod      policy.PodName
		protocol policy.Protocol
	}
	var mu sync.Mutex
	arrived := map[uint16]bool{} // By source port.
	sockets := map[rawSocket]net.PacketConn{}
	for _, pod := range scene.Pods {
		for _, protocol := range []policy.Protocol{policy.TCP, policy.UDP, policy.SCTP} {
			socket := l.socket(string(pod.Name), fmt.Sprintf("ip4:%d", int(protocol)), pod.IPv4().String())
			sockets[rawSocket{pod.Name, protocol}] = socket
			go func() {
				for packet := make([]byte, 128); ; {
					if _, _, err := socket.ReadFrom(packet); err != nil {
						return
					}
					// A reset comes from the probed port, which is lower.
					if port := binary.BigEndian.Uint16(packet); port >= firstPort {
						mu.Lock()
						arrived[port] = true
						mu.Unlock()
					}
				}
			}()
		}
	}

	before := l.netpolDrops(agents)
	for i, v := range scene.Verdicts {
		_, err := sockets[rawSocket{v.From.Name, v.Protocol}].WriteTo(opening(v.Protocol, firstPort+uint16(i), v.Port), &net.IPAddr{IP: v.To.IPv4().AsSlice()})
		check(l.t, err)
	}
	eventually(l.t, "every packet to arrive or be dropped", func() bool {
		dropped := l.netpolDrops(agents) - before
		mu.Lock()
		defer mu.Unlock()
		return len(arrived)+dropped == len(scene.Verdicts)
	})
	mu.Lock()
	defer mu.Unlock()
	for i, v := range scene.Verdicts {
		if got := arrived[firstPort+uint16(i)]; got != v.Allowed {
			l.t.Errorf("%s: arrived is %t, want %t", v, got, v.Allowed)
		}
	}
}

// opening returns the transport header that begins a flow. It has no checksum,
// which a raw socket does not ask for.
func opening(protocol policy.Protocol, from, to uint16) []byte {
	header := make([]byte, 20)
	binary.BigEndian.PutUint16(header, from)
	binary.BigEndian.PutUint16(header[2:], to)
	switch protocol {
	case policy.TCP:
		header[12], header[13] = 5<<4, 0x02 // Five words, SYN.
	case policy.UDP:
		header[5] = byte(len(header))
	default:
		header[12], header[15] = 1, 8 // An INIT chunk and its length.
	}
	return header
}

func (l *testLab) netpolDrops(agents []nodev1.NodeClient) (drops int) {
	l.t.Helper()
	for _, agent := range agents {
		status, err := agent.Status(l.t.Context(), &nodev1.StatusRequest{})
		check(l.t, err)
		for _, pod := range status.GetEndpoints() {
			drops += int(pod.GetDrops()[uint32(trace.NetpolDrop)])
		}
	}
	return drops
}

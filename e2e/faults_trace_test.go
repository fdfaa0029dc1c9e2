//go:build linux

package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// probe runs a probing trace, and returns its last line too.
func (l *testLab) probe(from string, flags ...string) (r result, last string) {
	l.t.Helper()
	r = run(l.t, juneauTop(l.t, append([]string{"--lab", l.Name(), "trace", "pod", from}, flags...)...))
	lines := strings.Split(strings.TrimSpace(r.stdout), "\n")
	return r, lines[len(lines)-1]
}

// flags names the fault's destination to a trace.
func (f faultScene) flags() []string {
	flags := []string{"--to-pod", f.server()}
	if f.service != nil {
		flags = []string{"--to-service", "n1/" + f.name}
	}
	if f.ipv6 {
		flags = append(flags, "--family", "ipv6")
	}
	return append(flags, "--port", fmt.Sprint(faultPort))
}

// fillAcceptQueue has a server listen, and never accept.
func fillAcceptQueue(l *testLab, f faultScene) {
	raw, err := l.listen(f.server(), faultPort).SyscallConn()
	check(l.t, err)
	check(l.t, raw.Control(func(fd uintptr) { check(l.t, unix.Listen(int(fd), 0)) }))
	_, err = l.dialAt("tcp", f.client(), f.target(l).String(), patience)
	check(l.t, err)
}

func TestProbeNamesEachFault(t *testing.T) {
	t.Parallel()
	const lost, lostAnswer = "Unanswered: the request was lost.", "Unanswered: an answer was sent, and did not come back."
	tooLarge := []string{"Unanswered: a request of 1,400 bytes left worker-1", "packets above 40 bytes are lost and smaller ones arrive", "MTU below 1,400"}
	// The last line starts with these words, and then has those of the scene.
	outcomes := map[string][]string{
		"firewall-near": {lost}, "firewall-far": {lost}, "firewall-pod": {lost}, "firewall-service": {lost}, "firewall-tunnel": {lost}, "blackhole": {lost},
		"firewall-reply": {lostAnswer}, "no-way-back": {lostAnswer},
		"reject":      {"Rejected by ", "administratively prohibited", "n1/reject-server tcp/80"},
		"no-route":    {"Refused: ", "network unreachable"},
		"mtu-between": tooLarge, "mtu-tunnel": tooLarge,

		"firewall-service6": {lost}, "blackhole6": {lost}, "firewall-reply6": {lostAnswer},
		"reject6":      {"Rejected by ", "ICMPv6 'administratively prohibited'", "n1/reject6-server tcp/80"},
		"no-route6":    {"Refused: ", "ICMPv6 'no route'"},
		"mtu-between6": {tooLarge[0], "packets above 60 bytes are lost", tooLarge[2]},
	}
	// Policy admits these probes at their last hook.
	allowed := []string{"firewall-reply", "no-way-back", "firewall-pod", "closed", "closed-overlay", "loopback", "target-port", "accept-queue"}

	scenes := append(faultScenes(), ipv6FaultScenes()...)
	for i, f := range scenes {
		if f.name == "accept-queue" {
			// A probe completes no handshake, and the kernel gives no reason for a SYN that it ignores.
			scenes[i].setup, scenes[i].words = fillAcceptQueue, []string{"accept queue"}
		}
	}
	shared := startFaults(t, scenes...)
	for _, f := range scenes {
		t.Run(f.name, func(t *testing.T) {
			t.Parallel()
			l, flags := &testLab{shared.Lab, t}, f.flags()
			if f.size > 0 {
				if r, last := l.probe(f.client(), append(flags, "--size", "1200", "--expect", "connect")...); r.status != 0 || !strings.HasPrefix(last, "Connected: ") {
					t.Errorf("a probe that fits: %+v", r)
				}
				flags = append(flags, "--size", fmt.Sprint(f.size))
			}
			r, last := l.probe(f.client(), append(flags, "--expect", "connect")...)
			t.Log(r.stdout, r.stderr)
			l.inOrder(last, slices.Concat(outcomes[f.name], f.words)...)
			if r.status != 3 {
				t.Errorf("--expect connect gives status %d, want 3", r.status)
			}
			if f.ipv6 {
				return // What counts as allowed does not depend on the family.
			}
			want := 3
			if slices.Contains(allowed, f.name) {
				want = 0
			}
			if r, _ := l.probe(f.client(), append(flags, "--expect", "allow")...); r.status != want {
				t.Errorf("--expect allow gives status %d, want %d: %+v", r.status, want, r)
			}
		})
	}
}

func TestProbeOfASoundPathSaysWhatCameBack(t *testing.T) {
	t.Parallel()
	const jumbo = 9000
	l := startNATLab(t, appPod("client", "client", "worker-1", "10.244.1.1")+appPod("near", "near", "worker-1", "10.244.1.2")+
		appPod("far", "far", "worker-2", "10.244.2.1")+service("far", "far", "10.96.0.1", "ports: [{port: 80}]"))
	l.serve("n1/far", 80)
	l.answerUDP("n1/far", ":53")
	l.socket("n1/far", "udp4", ":54")
	want := func(flags string, status int, words ...string) {
		t.Helper()
		r, last := l.probe("n1/client", strings.Fields(flags)...)
		if r.status != status || strings.Contains(r.stdout, "never reached") {
			t.Errorf("%s: want status %d and no lost packet, got %+v", flags, status, r)
		}
		l.inOrder(last+r.stderr, words...)
	}
	want("--to-pod n1/far --port 80 --expect connect", 0, "Connected: n1/far tcp/80 accepted, and the handshake took")
	want("--to-pod n1/far --proto udp --port 53 --size 1500 --expect connect", 0, "Answered: n1/far udp/53")
	want("--to-pod n1/far --proto udp --port 54", 0, "No answer, which udp does not require", "reached n1/far")
	want("--to-pod n1/far --proto udp --port 55 --expect connect", 3, "Refused: nothing listens on udp/55 in n1/far")
	want("--to-pod n1/far --port 80 --size 39", 2, "too small", "40 bytes")
	want("--to-pod n1/far --size 1501", 2, "MTU of 1500")

	for _, pod := range []string{"n1/client", "n1/near"} {
		for place, find := range map[string]func() (netlink.Link, error){
			pod:             func() (netlink.Link, error) { return netlink.LinkByName("eth0") },
			"node/worker-1": func() (netlink.Link, error) { return netlink.LinkByAlias("juneau:" + pod) },
		} {
			check(t, l.in(place, func() error {
				link, err := find()
				if err != nil {
					return err
				}
				return netlink.LinkSetMTU(link, jumbo)
			}))
		}
	}
	want(fmt.Sprint("--to-pod n1/near --expect connect --size ", jumbo), 0, "Answered: n1/near icmp")

	// The far node sees neither the Service's address nor the client's.
	l.nft("worker-1", fmt.Sprintf(masqueradeAll, ""))
	want("--to-service n1/far --expect connect", 0, "Connected: Service n1/far tcp/80")
}

func TestTraceNoticesThatOnlyLargePacketsAreLost(t *testing.T) {
	t.Parallel()
	scenes := faultScenes()
	f := scenes[slices.IndexFunc(scenes, func(f faultScene) bool { return f.name == "mtu-between" })]
	l := startFaults(t, f)
	trace := append([]string{"trace", "pod", f.client(), "--ui"}, f.flags()...)

	traffic := l.openConsole(append(trace, "--observe-only", "--proto", "udp")...)
	traffic.sees("The trace is armed")
	f.provoke(l)
	traffic.sees("packets above 100 bytes are lost and smaller ones arrive", "✗ never arrived…1400 B")

	// The small probe that shows the difference is sent unasked.
	probing := l.openConsole(append(trace, "--size", "1400")...)
	probing.sees("packets above 40 bytes are lost and smaller ones arrive", "Unanswered: a request of 1,400 bytes")
	probing.press("s", "1200", "Enter")
	probing.sees("packets above 1,200 bytes are lost", "Connected: ")
}

//go:build linux

package e2e

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
)

// secret fills the payloads. No run of it may show in a capture of headers.
const secret = "s3cr3t"

// capture is a `trace --pcap` that runs.
type capture struct {
	t    testing.TB
	cmd  *exec.Cmd
	path string

	mu     sync.Mutex
	output strings.Builder
	ended  chan struct{}
}

func needTshark(t testing.TB) {
	t.Helper()
	if _, err := exec.LookPath("tshark"); err != nil && os.Getenv("CI") == "" {
		t.Skip("needs tshark")
	}
}

// capture returns once the trace is armed. With toStdout the file is the command's stdout.
func (l *testLab) capture(toStdout bool, args ...string) *capture {
	l.t.Helper()
	c := &capture{t: l.t, path: filepath.Join(l.t.TempDir(), "trace.pcapng"), ended: make(chan struct{})}
	// An earlier file, longer than the capture and open to all.
	check(l.t, os.WriteFile(c.path, bytes.Repeat([]byte(secret), 1<<16), 0o644))
	c.cmd = juneauTop(l.t, append([]string{"--lab", l.Name(), "trace", "--observe-only", "--timeout", "0"}, args...)...)
	output, err := c.cmd.StderrPipe()
	check(l.t, err)
	if toStdout {
		file, err := os.Create(c.path)
		check(l.t, err)
		defer file.Close()
		c.cmd.Args, c.cmd.Stdout = append(c.cmd.Args, "--pcap", "-"), file
	} else {
		c.cmd.Args, c.cmd.Stdout = append(c.cmd.Args, "--pcap", c.path), c.cmd.Stderr
	}
	check(l.t, c.cmd.Start())
	go func() {
		defer close(c.ended)
		for lines := bufio.NewScanner(output); lines.Scan(); {
			c.mu.Lock()
			c.output.WriteString(lines.Text() + "\n")
			c.mu.Unlock()
		}
	}()
	c.awaits("trace armed")
	return c
}

func (c *capture) said() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.output.String()
}

func (c *capture) awaits(text string) {
	c.t.Helper()
	defer func() {
		if !strings.Contains(c.said(), text) {
			c.t.Log(c.said())
		}
	}()
	eventually(c.t, "the trace to say "+text, func() bool { return strings.Contains(c.said(), text) })
}

// interrupt presses Ctrl-C once the trace has shown some text, and returns the packets.
func (c *capture) interrupt(after string) []frame {
	c.t.Helper()
	c.awaits(after)
	check(c.t, c.cmd.Process.Signal(os.Interrupt))
	return c.wait()
}

func (c *capture) wait() []frame {
	c.t.Helper()
	<-c.ended
	if err := c.cmd.Wait(); err != nil {
		c.t.Fatalf("%v: %s", err, c.said())
	}
	return readCapture(c.t, c.path)
}

// frame holds tshark's fields of one packet.
type frame map[string][]string

func (f frame) text(field string) string { return strings.Join(f[field], ",") }

// sum adds up a field's values. An ICMP error has those of the packet that it quotes too.
func (f frame) sum(field string) (total int) {
	for _, value := range f[field] {
		n, _ := strconv.Atoi(value)
		total += n
	}
	return total
}

func (f frame) is(field, value string) bool { return len(f[field]) > 0 && f[field][0] == value }

// readCapture has tshark read a file, in which nothing may be malformed or out of order.
func readCapture(t testing.TB, path string) (frames []frame) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "tshark", "-n", "-r", path, "-T", "json", "-o", "ip.defragment:FALSE")
	for _, field := range strings.Fields(`_ws.malformed frame.len frame.cap_len frame.comment frame.protocols frame.time_delta
		ip.src ip.dst ip.id ip.len ip.hdr_len ip.proto ip.frag_offset tcp.hdr_len tcp.seq_raw tcp.flags tcp.stream udp.dstport icmp.type dns.qry.name`) {
		cmd.Args = append(cmd.Args, "-e", field)
	}
	r := run(t, cmd)
	var packets []struct {
		Source struct{ Layers frame } `json:"_source"`
	}
	if err := json.Unmarshal([]byte(r.stdout), &packets); err != nil || r.status != 0 {
		t.Fatalf("tshark cannot read the capture: %v: %+v", err, r)
	}
	for _, p := range packets {
		f := p.Source.Layers
		if _, malformed := f["_ws.malformed"]; malformed || strings.HasPrefix(f.text("frame.time_delta"), "-") {
			t.Errorf("a packet is malformed or out of order: %v", f)
		}
		frames = append(frames, f)
	}
	return frames
}

func where(frames []frame, field, value string) []frame {
	return slices.DeleteFunc(slices.Clone(frames), func(f frame) bool { return !f.is(field, value) })
}

func wantEachOnce(t testing.TB, frames []frame) {
	t.Helper()
	seen := map[string]bool{}
	for _, f := range frames {
		id := fmt.Sprint(f["ip.id"], f["ip.proto"], f["ip.len"], f["ip.frag_offset"], f["tcp.seq_raw"], f["tcp.flags"], f["icmp.type"], f["udp.dstport"])
		if seen[id] {
			t.Errorf("a packet is there twice: %v", f)
		}
		seen[id] = true
	}
}

func serialize(t testing.TB, all ...gopacket.SerializableLayer) []byte {
	t.Helper()
	buf := gopacket.NewSerializeBuffer()
	check(t, gopacket.SerializeLayers(buf, gopacket.SerializeOptions{FixLengths: true, ComputeChecksums: true}, all...))
	return buf.Bytes()
}

// lastProtocol is that of the packet that ends sendEveryKind. Only experiments use it.
const lastProtocol = "253"

// sendEveryKind sends TCP, DNS, a ping, fragments, a datagram with IP options to a
// closed port, and an unknown protocol. Each is answered or read before the next.
func (l *testLab) sendEveryKind(p pair) (stream []byte) {
	t := l.t
	t.Helper()
	receive := func(socket net.PacketConn) {
		t.Helper()
		_, _, err := socket.ReadFrom(make([]byte, 1<<16))
		check(t, err)
	}
	to := &net.IPAddr{IP: l.address(p.b).AsSlice()}

	client, server := l.ends(p, l.listen(p.b, 80))
	stream = bytes.Repeat([]byte(secret), 2000)
	say(t, client, string(stream))
	_, err := io.ReadFull(server, make([]byte, len(stream)))
	check(t, err)

	resolver := l.socket(p.b, "udp4", ":53")
	question := layers.DNSQuestion{Name: []byte(secret + ".example"), Type: layers.DNSTypeA, Class: layers.DNSClassIN}
	l.sendUDP(p.a, p.b, 53, serialize(t, &layers.DNS{ID: 1, Questions: []layers.DNSQuestion{question}}))
	receive(resolver)

	ping := l.socket(p.a, "ip4:icmp", "0.0.0.0")
	_, err = ping.WriteTo(serialize(t, &layers.ICMPv4{TypeCode: layers.CreateICMPv4TypeCode(8, 0), Id: 9}, gopacket.Payload(stream[:60])), to)
	check(t, err)
	receive(ping)

	sink := l.socket(p.b, "udp4", ":7001")
	l.sendUDP(p.a, p.b, 7001, stream[:4000])
	receive(sink)

	closed, err := l.dial("udp", p.a, p.b, 7002, patience)
	check(t, err)
	raw, err := closed.(*net.UDPConn).SyscallConn()
	check(t, err)
	check(t, raw.Control(func(fd uintptr) {
		check(t, syscall.SetsockoptString(int(fd), syscall.IPPROTO_IP, syscall.IP_OPTIONS, "\x94\x04\x00\x00")) // router alert
	}))
	say(t, closed, string(stream[:60]))
	receive(ping)

	unknown := l.socket(p.b, "ip4:"+lastProtocol, "0.0.0.0")
	_, err = l.socket(p.a, "ip4:"+lastProtocol, "0.0.0.0").WriteTo(stream[:60], to)
	check(t, err)
	receive(unknown)
	return stream
}

// headerSize is where a frame's transport header ends, by tshark's reading.
func headerSize(f frame) int {
	size := f.sum("ip.hdr_len") + f.sum("tcp.hdr_len")
	if strings.HasPrefix(f.text("frame.protocols"), "eth") {
		size += 14
	}
	for _, proto := range f["ip.proto"] {
		if (proto == "1" || proto == "17") && f.is("ip.frag_offset", "0") {
			size += 8
		}
	}
	return size
}

func TestCaptureHasEachPacketOnceAndPayloadsOnlyIfAsked(t *testing.T) {
	t.Parallel()
	needTshark(t)
	l := startLab(t, overlay("blue", "10.1.0.0/24")+pod("overlay/a", "worker-1", "subnet: blue")+pod("overlay/b", "worker-2", "subnet: blue")+
		pod("chained/a", "worker-1")+pod("chained/b", "worker-2"), "--capture-payloads")
	for p, hooks := range map[pair]string{
		{"overlay/a", "overlay/b"}: "pod_egress on worker-1, vxlan_ingress on worker-2, pod_ingress on worker-2",
		{"chained/a", "chained/b"}: "pod_egress on worker-1, pod_ingress on worker-2",
	} {
		// They run side by side, so the kernel copies payloads that one of them must not get.
		ends := []string{"--from-pod", p.a, "--to-pod", p.b}
		short, whole := l.capture(false, ends...), l.capture(true, append(ends, "--payloads")...)
		stream := l.sendEveryKind(p)
		headers, payloads := short.interrupt(" "+lastProtocol+" "), whole.interrupt(" "+lastProtocol+" ")

		for _, frames := range [][]frame{headers, payloads} {
			wantEachOnce(t, frames)
			for _, want := range []struct {
				field, value string
				count        int
			}{{"tcp.flags", "0x0002", 1}, {"tcp.flags", "0x0012", 1}, {"udp.dstport", "53", 1}, {"ip.proto", "17", 5}, {"ip.proto", "1", 3}, {"ip.proto", lastProtocol, 1}} {
				if got := where(frames, want.field, want.value); len(got) != want.count {
					t.Fatalf("%v: %d packets have %s %s, want %d: %v", p, len(got), want.field, want.value, want.count, frames)
				}
			}
			l.inOrder(frames[0].text("frame.comment"), p.a+" -> "+p.b, "hooks: "+hooks+";", "verdict: pass")
			for _, f := range frames {
				if !f.is("ip.len", strconv.Itoa(f.sum("frame.len")-14)) {
					t.Errorf("a packet's original length is not its own: %v", f)
				}
			}
		}

		for _, f := range headers {
			if f.sum("frame.cap_len") != headerSize(f) {
				t.Errorf("a packet is not cut after its %d bytes of headers: %v", headerSize(f), f)
			}
		}
		content, err := os.ReadFile(short.path)
		check(t, err)
		info, err := os.Stat(short.path)
		check(t, err)
		if bytes.Contains(content, []byte(secret)) || info.Mode() != 0o600 {
			t.Errorf("the capture of headers holds payload, or has mode %v", info.Mode())
		}

		carried := 0
		for _, f := range where(payloads, "ip.proto", "6") {
			carried += f.sum("frame.cap_len") - headerSize(f)
		}
		content, err = os.ReadFile(whole.path)
		check(t, err)
		if carried < len(stream) || !bytes.Contains(content, stream[:5000]) || len(where(payloads, "dns.qry.name", secret+".example")) != 1 {
			t.Errorf("the payloads are not whole: %d bytes of TCP's %d: %v", carried, len(stream), payloads)
		}
	}
}

func TestCaptureShowsAConnectionToAServiceAsItsClientSeesIt(t *testing.T) {
	t.Parallel()
	needTshark(t)
	// The client's egress policy has its SYN judged after NAT.
	l := startLab(t, appPod("client", "client", "worker-1", "10.244.1.1")+appPod("web", "web", "worker-2", "10.244.2.1")+
		netpol("out", "client", "policyTypes: [Egress], egress: [{to: "+peersOf("web")+"}]")+
		service("web", "web", "10.96.0.1", "ports: [{name: a, port: 80, targetPort: 7000}, {name: b, protocol: UDP, port: 7001}]"))
	l.serve("n1/web", 7000)
	sink := l.socket("n1/web", "udp4", ":7001")
	// Only the first knows of the Service.
	captures := []*capture{l.capture(false, "--from-pod", "n1/client", "--to-service", "n1/web"), l.capture(false, "--from-pod", "n1/client")}
	l.reaches("n1/client", "10.96.0.1:80")
	conn, err := l.dialAt("udp", "n1/client", "10.96.0.1:7001", patience)
	check(t, err)
	say(t, conn, strings.Repeat(secret, 500))
	_, _, err = sink.ReadFrom(make([]byte, 1))
	check(t, err)

	for _, c := range captures {
		frames := c.interrupt("frag +2960")
		wantEachOnce(t, frames)
		tcp := where(frames, "ip.proto", "6")
		if len(tcp) < 5 || len(where(tcp, "tcp.stream", "0")) != len(tcp) || !tcp[0].is("ip.dst", "10.96.0.1") {
			t.Fatalf("the packets are not one connection to the Service: %v", tcp)
		}
		l.inOrder(tcp[0].text("frame.comment"), "n1/client -> n1/web", "pod_egress on worker-1, pod_ingress on worker-2")
		if strings.Contains(c.said(), "lacks") || len(where(frames, "ip.proto", "17")) != 3 {
			t.Errorf("the datagram is not there as its three fragments: %v: %s", frames, c.said())
		}
		for _, f := range frames {
			if f.sum("frame.cap_len") != headerSize(f) {
				t.Errorf("a packet is not cut after its %d bytes of headers: %v", headerSize(f), f)
			}
		}
	}
}

func TestCaptureKeepsToItsFilterAndItsBounds(t *testing.T) {
	t.Parallel()
	needTshark(t)
	l := startLab(t, appPod("client", "client", "worker-1", "10.244.1.1")+appPod("web", "web", "worker-1", "10.244.1.2")+
		netpol("in", "web", "policyTypes: [Ingress], ingress: [{ports: [{port: 7000}]}]"), "--capture-payloads")
	l.serve("n1/web", 7000)

	drops := l.capture(false, "--to-pod", "n1/web", "--filter", "verdict=drop")
	conn := l.connect("n1/client", "n1/web", 7000)
	l.sendUDP("n1/client", "n1/web", 7001, []byte(secret))
	if frames := drops.interrupt("Dropped"); len(frames) != 1 || !strings.Contains(frames[0].text("frame.comment"), "verdict: drop. Dropped at pod_ingress") {
		t.Errorf("the capture is not just the dropped packet: %v", frames)
	}

	brief := l.capture(false, "--to-pod", "n1/web", "--pcap-duration", "100ms")
	brief.wait()
	brief.awaits("cut short by its time limit of 100ms")

	small := l.capture(false, "--to-pod", "n1/web", "--payloads", "--pcap-size", "1")
	block := make([]byte, 32<<10)
	for range 32 {
		say(t, conn, string(block))
		_, err := io.ReadFull(conn, block)
		check(t, err)
	}
	small.wait()
	small.awaits("cut short by its size limit of 1 MiB")
	info, err := os.Stat(small.path)
	check(t, err)
	if info.Size() > 1<<20 || info.Size() < 1<<19 {
		t.Errorf("the capture has %d bytes, want nearly 1 MiB", info.Size())
	}
}

func TestCaptureHasThePacketsThatTheKernelDrops(t *testing.T) {
	t.Parallel()
	needTshark(t)
	l := startLab(t, appPod("client", "client", "worker-1", "10.244.1.1")+appPod("web", "web", "worker-2", "10.244.2.1"))
	c := l.capture(false, "--to-pod", "n1/web", "--proto", "udp", "--filter", "verdict=drop")
	// No hook sees the first, which a firewall keeps on its node. The second meets a closed port after two.
	check(t, l.in("node/worker-2", func() error {
		return exec.CommandContext(t.Context(), "nft", "add table ip wall; add chain ip wall out { type filter hook output priority 0; }; add rule ip wall out udp dport 7001 drop").Run()
	}))
	walled, err := l.dial("udp", "node/worker-2", "n1/web", 7001, patience)
	check(t, err)
	if _, err := io.WriteString(walled, secret); err == nil {
		t.Fatal("the firewall let the datagram out")
	}
	c.awaits(":7001")
	l.sendUDP("n1/client", "n1/web", 7002, []byte(secret))
	c.awaits(":7002")
	// The drop is reported apart from the hooks' steps.
	eventually(t, "both drops in the file", func() bool {
		content, _ := os.ReadFile(c.path)
		return bytes.Count(content, []byte("verdict: drop")) == 2
	})
	frames := c.interrupt("")
	if len(frames) != 2 || !strings.HasPrefix(frames[0].text("frame.protocols"), "raw:ip:udp") || frames[0].sum("frame.len") != 28+len(secret) {
		t.Fatalf("want a packet without an Ethernet header, and one more: %v", frames)
	}
	l.inOrder(frames[1].text("frame.comment"), "pod_egress on worker-1, pod_ingress on worker-2, kernel on worker-2")
	for _, f := range frames {
		if f.sum("frame.cap_len") != headerSize(f) {
			t.Errorf("a packet is not cut after its %d bytes of headers: %v", headerSize(f), f)
		}
	}
}

func TestRefusedCaptureSaysWhyAndLeavesNoFile(t *testing.T) {
	t.Parallel()
	l := startLab(t, pod("a/one", "worker-1"))
	path := filepath.Join(t.TempDir(), "trace.pcapng")
	r := run(t, juneauTop(t, "--lab", l.Name(), "trace", "pod", "a/one", "--observe-only", "--pcap", path, "--payloads"))
	if _, err := os.Stat(path); err == nil || r.status != 1 || !strings.Contains(r.stderr, "--capture-payloads") {
		t.Errorf("want a refusal that names the flag, and no file: %+v, %v", r, err)
	}
}

func TestConsoleSavesItsCaptureEvenOnQuitting(t *testing.T) {
	needTshark(t)
	l := startLab(t, pod("a/one", "worker-1")+pod("a/two", "worker-2"))
	t.Chdir(t.TempDir())
	c := l.openConsole("trace", "pod", "a/one", "--to-pod", "a/two", "--observe-only", "--ui")
	c.sees("The trace is armed")
	c.press("W")
	c.sees("capturing")
	var files []string
	eventually(t, "the file", func() bool {
		files, _ = filepath.Glob("*.pcapng")
		return len(files) == 1
	})
	l.socket("a/two", "udp4", ":7001")
	eventually(t, "a packet in the file", func() bool {
		l.sendUDP("a/one", "a/two", 7001, []byte(secret))
		content, _ := os.ReadFile(files[0])
		return bytes.Contains(content, []byte("verdict: pass"))
	})
	before := len(readCapture(t, files[0]))
	l.sendUDP("a/one", "a/two", 7002, []byte(secret))
	c.sees("unreachable")
	c.press("q")
	check(t, c.terminal.AwaitExit(t.Context()))
	if frames := readCapture(t, files[0]); before == 0 || len(where(frames, "udp.dstport", "7002")) == 0 {
		t.Errorf("the capture lacks its last packets: %v", frames)
	}
}

func TestCaptureOfAProbeHasItAndItsAnswer(t *testing.T) {
	t.Parallel()
	needTshark(t)
	l := startLab(t, pod("a/one", "worker-1")+pod("a/two", "worker-1"))
	path := filepath.Join(t.TempDir(), "trace.pcapng")
	l.top("trace", "pod", "a/one", "--to-pod", "a/two", "--pcap", path)
	if frames := readCapture(t, path); len(frames) != 2 || !frames[0].is("icmp.type", "8") || !frames[1].is("icmp.type", "0") {
		t.Errorf("want an echo and its reply: %v", frames)
	}
}

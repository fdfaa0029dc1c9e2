//go:build linux

package e2e

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/juneau-top/juneau-top/internal/lab"
	"github.com/juneau-top/juneau-top/internal/manifest"
	"github.com/juneau-top/juneau-top/internal/testenv/bench"
	"github.com/juneau-top/juneau-top/internal/testenv/kerneltest"
)

const (
	floodFrom, floodTo, floodNode = "flood/from", "flood/to", "n"
	floodPort                     = 9000
	burstPackets                  = 100_000
)

// The size of its payload says what a datagram is for. A marker that comes out
// of a tracer shows that the tracer is done with all that was sent before it.
const (
	floodPayload = 18 + iota
	startMarker
	endMarker
)

func BenchmarkTargetTrace(b *testing.B) {
	if _, err := exec.LookPath("nft"); err != nil {
		b.Skip("the reference is nft: apt-get install nftables")
	}
	f := newFlood(b)
	const packets = 2 * burstPackets
	var ours, theirs []float64
	rate := func(trace func(int) delivery, shares *[]float64) func() float64 {
		return func() float64 {
			d := trace(packets)
			if d.whole == 0 || d.whole > packets {
				b.Fatalf("%d of %d packets were reported", d.whole, packets)
			}
			*shares = append(*shares, 100*float64(d.whole)/packets)
			return float64(d.whole) / d.took.Seconds()
		}
	}
	bench.Row{
		Name: "Traced packets, trace -o json against nft monitor trace", Unit: "packets/s", Rounds: 3,
		Subject: rate(f.juneauTrace, &ours), Reference: rate(f.nftTrace, &theirs), Target: bench.AtLeast(10),
	}.Run(b)
	bench.Figure(fmt.Sprintf("Share of a flood of %d packets that is reported whole: %.0f%% against %.0f%%", packets, bench.Median(ours), bench.Median(theirs)))
	bench.Figure(fmt.Sprintf("The same flood with no tracer: %.0f packets/s", packets/f.send(packets).Seconds()))

	const bursts = 3
	whole := 0
	for range bursts {
		if f.juneauTrace(burstPackets).whole == burstPackets {
			whole++
		}
	}
	bench.Figure(fmt.Sprintf("Bursts of %d traced packets that arrive whole: %d of %d", burstPackets, whole, bursts))
}

// flood is one UDP flow between two Pods of a node, which a SecurityGroup admits.
type flood struct {
	tb   testing.TB
	lab  *lab.Lab
	conn net.Conn
	// pace, if set, is called before each thousand packets.
	pace func()
}

func newFlood(tb testing.TB) *flood {
	kerneltest.Require(tb)
	f := &flood{tb: tb}
	bundle, err := manifest.Load([]string{"-"}, strings.NewReader(pod(floodFrom, floodNode)+pod(floodTo, floodNode, "security-groups: flood")+
		object("SecurityGroup", "flood", fmt.Sprintf("vpc: default, ingress: [{protocol: udp, ports: [{port: %d}]}]", floodPort))))
	f.must(err)
	// The Pod's full socket drops the flood. nft does not report that, so neither does the agent.
	f.lab, err = lab.Up(tb.Context(), uniqueName(), bundle, lab.Options{
		Agent: filepath.Join(bin, "juneau-node"), AgentFlags: []string{"--ignore-kernel-drops"}, Temporary: true,
	})
	f.must(err)
	tb.Cleanup(func() { f.must(f.lab.Close()) })
	model, err := f.lab.Model(tb.Context())
	f.must(err)

	// Nobody reads this socket. It only keeps the Pod from answering with ICMP.
	var sink *net.UDPConn
	address := &net.UDPAddr{IP: model.Pods[floodTo].IPv4().AsSlice(), Port: floodPort}
	f.in(floodTo, func() (err error) { sink, err = net.ListenUDP("udp4", address); return err })
	tb.Cleanup(func() { sink.Close() })
	f.in(floodFrom, func() (err error) { f.conn, err = net.DialUDP("udp4", nil, address); return err })
	tb.Cleanup(func() { f.conn.Close() })
	return f
}

func (f *flood) must(err error) {
	f.tb.Helper()
	if err != nil {
		f.tb.Fatal(err)
	}
}

func (f *flood) in(name string, do func() error) {
	f.tb.Helper()
	ns, err := f.lab.Namespace(f.tb.Context(), name)
	f.must(err)
	defer ns.Close()
	f.must(ns.Do(do))
}

// send sends packets as fast as one thread can.
func (f *flood) send(packets int) time.Duration {
	start, payload := time.Now(), make([]byte, floodPayload)
	for i := range packets {
		if f.pace != nil && i%1000 == 0 {
			f.pace()
		}
		if _, err := f.conn.Write(payload); err != nil {
			f.tb.Fatal(err)
		}
	}
	return time.Since(start)
}

// delivery is what a tracer made of a flood.
type delivery struct {
	// whole counts the packets that were reported at both hooks.
	whole int
	// took runs from the first packet sent to the last one reported.
	took time.Duration
}

// lineReader is given each line of a tracer in turn. If the line completes the
// report of a packet, it returns the size of that packet's payload.
type lineReader func(line []byte) (payload int)

// unhurried lets output gather. nft writes word by word, and would pay for waking
// its reader each time.
type unhurried struct{ *os.File }

func (u unhurried) Read(p []byte) (int, error) {
	n, err := u.File.Read(p)
	if n < 32<<10 {
		time.Sleep(time.Millisecond)
	}
	return n, err
}

// measure runs a tracer in the node's namespace, and sends a flood past it.
func (f *flood) measure(packets int, read lineReader, command ...string) delivery {
	ctx, stop := context.WithCancel(f.tb.Context())
	defer stop()
	// Unlike those of os.Pipe, these ends block, so no write wakes Go's poller.
	var ends [2]int
	f.must(unix.Pipe2(ends[:], unix.O_CLOEXEC))
	out, in := os.NewFile(uintptr(ends[0]), "out"), os.NewFile(uintptr(ends[1]), "in")
	defer out.Close()
	const pipeSize = 1 << 20
	_, err := unix.FcntlInt(out.Fd(), unix.F_SETPIPE_SZ, pipeSize)
	f.must(err)
	var stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, command[0], command[1:]...)
	cmd.Stdout, cmd.Stderr = in, &stderr
	f.in("node/"+floodNode, cmd.Start)
	in.Close()

	var seen [endMarker + 1]atomic.Int64
	ended := make(chan error, 1)
	go func() {
		lines := bufio.NewScanner(unhurried{out})
		lines.Buffer(make([]byte, pipeSize), pipeSize)
		for lines.Scan() {
			if payload := read(lines.Bytes()); payload > 0 && payload < len(seen) {
				seen[payload].Add(1)
			}
		}
		ended <- cmd.Wait()
	}()
	// A tracer that is not armed yet, or is still behind, loses markers too.
	mark := func(marker int) {
		for deadline := time.Now().Add(patience); seen[marker].Load() == 0; {
			_, err := f.conn.Write(make([]byte, marker))
			f.must(err)
			select {
			case err := <-ended:
				f.tb.Fatalf("%s ended: %v\n%s", command[0], err, &stderr)
			case now := <-time.After(2 * time.Millisecond):
				if now.After(deadline) {
					f.tb.Fatalf("%s reported no marker within %s", command[0], patience)
				}
			}
		}
	}
	mark(startMarker)
	start := time.Now()
	f.send(packets)
	mark(endMarker)
	d := delivery{int(seen[floodPayload].Load()), time.Since(start)}
	stop()
	<-ended // It was killed.
	f.tb.Logf("%s: %d of %d packets in %s, on %s of its own CPU time", filepath.Base(command[0]), d.whole, packets,
		d.took.Round(time.Millisecond), (cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()).Round(time.Millisecond))
	return d
}

// juneauTrace counts a packet if its steps at pod_ingress follow those at pod_egress.
func (f *flood) juneauTrace(packets int) delivery {
	const headers = 14 + 20 + 8
	left := -1
	return f.measure(packets, func(line []byte) int {
		switch numberAfter(line, `reason":`) {
		case 100:
			left = numberAfter(line, `ip_id":`)
		case 101:
			if left == numberAfter(line, `ip_id":`) {
				left = -1
				return numberAfter(line, `length":`) - headers
			}
		}
		return 0
	}, filepath.Join(bin, "juneau-top"), "--lab", f.lab.Name(), "trace", "pod", floodFrom, "--to-pod", floodTo,
		"--proto", "udp", "--observe-only", "--timeout", "0", "-o", "json")
}

// nftTrace has the least that gives a verdict as a packet leaves one Pod and as
// it reaches the other: two chains of one rule, so two messages a packet.
func (f *flood) nftTrace(packets int) delivery {
	nft := func(script string) {
		cmd := exec.CommandContext(f.tb.Context(), "nft", "-f", "-")
		cmd.Stdin, cmd.Stderr = strings.NewReader(script), os.Stderr
		f.in("node/"+floodNode, cmd.Run)
	}
	nft(fmt.Sprintf(`table ip flood {
		chain leave { type filter hook prerouting priority 0; udp dport %[1]d meta nftrace set 1 accept; }
		chain reach { type filter hook postrouting priority 0; udp dport %[1]d accept; }
	}`, floodPort))
	defer nft("delete table ip flood")

	const headers = 20 + 8
	left := -1
	return f.measure(packets, func(line []byte) int {
		switch {
		case bytes.Contains(line, []byte("leave packet:")):
			left = numberAfter(line, "ip id ")
		case bytes.Contains(line, []byte("reach packet:")) && left == numberAfter(line, "ip id "):
			left = -1
			return numberAfter(line, "ip length ") - headers
		}
		return 0
	}, "nft", "--numeric", "monitor", "trace")
}

// numberAfter returns the number that follows a key, or zero. It is cheap, since
// the reader of a tracer shares the machine with it.
func numberAfter(line []byte, key string) (n int) {
	_, line, _ = bytes.Cut(line, []byte(key))
	for _, c := range line {
		if c < '0' || c > '9' {
			break
		}
		n = 10*n + int(c-'0')
	}
	return n
}

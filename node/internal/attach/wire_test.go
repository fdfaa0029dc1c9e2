//go:build linux

package attach

import (
	"encoding/binary"
	"runtime"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/juneau-top/juneau-top/bpf"
	"github.com/juneau-top/juneau-top/internal/testenv/kerneltest"
)

// wire is a veth in a namespace of its own, whose programs sign each test frame.
type wire struct {
	t      *testing.T
	pinDir string
	// out is the egress of the veth, which a frame has passed when send returns.
	out    Point
	socket int
	marks  *ebpf.Map
}

type marks struct {
	// Trail has a decimal digit for each program that ran, in their order.
	Trail, Runs uint64
}

// An EtherType for experiments, which reads the same in either byte order.
const testEtherType = 0x9090

func newWire(t *testing.T) *wire {
	t.Helper()
	kerneltest.Require(t)
	w := &wire{t: t, pinDir: t.TempDir()}
	runtime.LockOSThread() // for good: the namespaces end with the thread
	w.check(unix.Unshare(unix.CLONE_NEWNET | unix.CLONE_NEWNS))
	w.check(unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""))
	w.check(unix.Mount("bpf", w.pinDir, "bpf", 0, ""))
	t.Cleanup(func() { w.check(unix.Unmount(w.pinDir, unix.MNT_DETACH)) })

	var err error
	w.marks, err = ebpf.NewMap(&ebpf.MapSpec{Type: ebpf.Array, KeySize: 4, ValueSize: 16, MaxEntries: 1})
	w.check(err)
	t.Cleanup(func() { w.marks.Close() })
	w.socket, err = unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_CLOEXEC, 0)
	w.check(err)
	t.Cleanup(func() { unix.Close(w.socket) })
	w.out = Point{Ifindex: 40, Hook: bpf.HookPodIngress}
	w.plug()
	return w
}

func (w *wire) plug() {
	attrs := netlink.NewLinkAttrs()
	attrs.Name, attrs.Index = "near", w.out.Ifindex
	w.check(netlink.LinkAdd(&netlink.Veth{LinkAttrs: attrs, PeerName: "far"}))
	// The end that comes up last can send at once.
	for _, name := range []string{"far", "near"} {
		w.check(netlink.LinkSetUp(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Name: name}}))
	}
}

func (w *wire) check(err error) {
	w.t.Helper()
	if err != nil {
		w.t.Fatal(err)
	}
}

// program signs with a digit, and hands on as the real ones do.
func (w *wire) program(digit int32) *ebpf.Program {
	const protocolOffset = 16 // in struct __sk_buff
	prog, err := ebpf.NewProgram(&ebpf.ProgramSpec{Type: ebpf.SchedCLS, Instructions: asm.Instructions{
		asm.LoadMem(asm.R2, asm.R1, protocolOffset, asm.Word),
		asm.JNE.Imm(asm.R2, testEtherType, "next"),
		asm.LoadMapValue(asm.R1, w.marks.FD(), 0),
		asm.LoadMem(asm.R2, asm.R1, 0, asm.DWord),
		asm.Mul.Imm(asm.R2, 10),
		asm.Add.Imm(asm.R2, digit),
		asm.StoreMem(asm.R1, 0, asm.R2, asm.DWord),
		asm.LoadMem(asm.R2, asm.R1, 8, asm.DWord),
		asm.Add.Imm(asm.R2, 1),
		asm.StoreMem(asm.R1, 8, asm.R2, asm.DWord),
		asm.Mov.Imm(asm.R0, int32(netlink.TC_ACT_UNSPEC)).WithSymbol("next"),
		asm.Return(),
	}})
	w.check(err)
	w.t.Cleanup(func() { prog.Close() })
	return prog
}

// agent opens the hooks as a new agent would, with programs that sign with digit.
func (w *wire) agent(digit int32) *Hooks {
	dp := new(bpf.Datapath)
	dp.PodIngress, dp.PodEgress = w.program(digit), w.program(digit)
	h, err := Open(dp, w.pinDir)
	w.check(err)
	return h
}

// stranger adds another program's filter.
func (w *wire) stranger(digit int32, priority, protocol uint16, handle uint32) *netlink.BpfFilter {
	w.check(ensureClsact(w.out))
	f := newFilter(w.out, w.program(digit), handle)
	f.Name, f.Priority, f.Protocol = "stranger", priority, protocol
	w.check(netlink.FilterReplace(f))
	return f
}

func (w *wire) send() error {
	frame := make([]byte, 60)
	binary.BigEndian.PutUint16(frame[12:], testEtherType)
	return unix.Sendto(w.socket, frame, 0, &unix.SockaddrLinklayer{Ifindex: w.out.Ifindex, Protocol: testEtherType})
}

// take reads the marks and wipes them.
func (w *wire) take() (m marks) {
	w.check(w.marks.Lookup(uint32(0), &m))
	w.check(w.marks.Put(uint32(0), marks{}))
	return m
}

func (w *wire) expect(when string, trail uint64) {
	w.t.Helper()
	w.take()
	w.check(w.send())
	if got := w.take().Trail; got != trail {
		w.t.Fatalf("%s, a frame met the programs %d, want %d", when, got, trail)
	}
}

//go:build linux

package attach

import (
	"errors"
	"log/slog"
	"os"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/cilium/ebpf/link"
	"github.com/vishvananda/netlink"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
)

// bothWays runs a test with what the kernel offers, and with clsact forced.
func bothWays(t *testing.T, test func(*wire)) {
	for name, force := range map[string]string{"default": "", "clsact": "1"} {
		t.Run(name, func(t *testing.T) {
			t.Setenv(ForceClsact, force)
			test(newWire(t))
		})
	}
}

func newClsactWire(t *testing.T) *wire {
	t.Setenv(ForceClsact, "1")
	return newWire(t)
}

func (w *wire) refuses(h *Hooks, cause string) {
	w.t.Helper()
	if err := h.Attach(w.out); err == nil || !strings.Contains(err.Error(), cause) {
		w.t.Fatalf("got %v, want an error with %q", err, cause)
	}
	if n := h.Count()[w.out.Hook]; n != 0 {
		w.t.Fatalf("%d hooks count as attached", n)
	}
}

func TestHookRunsFirstAndOtherFiltersOutliveIt(t *testing.T) {
	bothWays(t, func(w *wire) {
		w.stranger(8, 1, unix.ETH_P_ALL, 1)
		w.stranger(9, 2, unix.ETH_P_ALL, 1)
		h := w.agent(1)
		for _, p := range PodPoints(w.out.Ifindex) {
			w.check(h.Attach(p))
		}
		w.expect("attached", 189)
		w.check(w.agent(2).Attach(w.out))
		w.expect("after a restart", 289)

		w.check(DetachAll(w.pinDir))
		w.expect("after uninstalling", 89)
		if left, err := listFilters(PodPoints(w.out.Ifindex)[1]); err != nil || len(left) > 0 {
			w.t.Errorf("the other side still has %v, %v", left, err)
		}
		if _, err := os.Stat(h.dir); !os.IsNotExist(err) {
			w.t.Errorf("the records are still there: %v", err)
		}
	})
}

func TestUninstallLeavesRoomForAnIngressQdisc(t *testing.T) {
	t.Setenv(ForceClsact, "1")
	w := newWire(t)
	w.check(w.agent(1).Attach(w.out))
	w.check(DetachAll(w.pinDir))
	w.check(netlink.QdiscAdd(&netlink.Ingress{QdiscAttrs: w.qdisc()}))

	// That qdisc is another program's, and stays.
	w.check(removeEmptyClsact(w.out.Ifindex))
	w.check(netlink.QdiscDel(&netlink.Ingress{QdiscAttrs: w.qdisc()}))
}

func TestRestartsLetNoFramePassUnseen(t *testing.T) {
	bothWays(t, func(w *wire) {
		w.check(w.agent(1).Attach(w.out))
		var (
			sender errgroup.Group
			sent   atomic.Uint64
			stop   atomic.Bool
		)
		defer stop.Store(true)
		sender.Go(func() error {
			defer stop.Store(true)
			for !stop.Load() {
				// The far end may drop a frame, which has passed the hook by then.
				if err := w.send(); err != nil && !errors.Is(err, unix.ENOBUFS) {
					return err
				}
				sent.Add(1)
			}
			return nil
		})
		for i := 0; !stop.Load() && (i < 20 || sent.Load() < 1000); i++ {
			w.check(w.agent(2).Attach(w.out))
		}
		stop.Store(true)
		w.check(sender.Wait())
		if runs := w.take().Runs; runs != sent.Load() {
			w.t.Errorf("the hook saw %d of %d frames", runs, sent.Load())
		}
	})
}

func TestLaterAgentRemovesWhatItDoesNotWant(t *testing.T) {
	bothWays(t, func(w *wire) {
		w.check(w.agent(1).Attach(w.out))
		h := w.agent(2)
		w.check(h.Keep(map[Point]bool{w.out: true}))
		w.expect("adopted", 1)
		w.check(h.Keep(nil))
		w.expect("let go", 0)
	})
}

func TestInterfaceMayGoAndItsIndexReturn(t *testing.T) {
	bothWays(t, func(w *wire) {
		w.check(w.agent(1).Attach(w.out))
		w.check(netlink.LinkDel(w.out.device()))
		w.plug()
		w.check(w.agent(2).Attach(w.out))
		w.expect("on the new interface", 2)
		w.check(netlink.LinkDel(w.out.device()))
		w.check(DetachAll(w.pinDir))
	})
}

func TestAttachmentKeepsItsKind(t *testing.T) {
	w := newWire(t)
	for _, forces := range [][]string{{"", "1"}, {"1", ""}} {
		for i, force := range forces {
			t.Setenv(ForceClsact, force)
			w.check(w.agent(int32(i + 1)).Attach(w.out))
		}
		w.expect("after a change of kind", 2)
		w.check(DetachAll(w.pinDir))
		w.expect("after uninstalling", 0)
	}
}

func TestDisplacedFilterIsPutBack(t *testing.T) {
	for name, c := range map[string]struct {
		displace      func(*wire)
		before, after uint64
	}{
		"removed":   {func(w *wire) { w.check(removeFilter(w.out)) }, 0, 1},
		"overtaken": {func(w *wire) { w.stranger(9, 1, unix.ETH_P_ALL, 1) }, 91, 19},
		"replaced":  {func(w *wire) { w.stranger(9, 1, unix.ETH_P_ALL, firstHandle) }, 9, 19},
		"no qdisc":  {func(w *wire) { w.check(netlink.QdiscDel(&netlink.Clsact{QdiscAttrs: w.qdisc()})) }, 0, 1},
	} {
		t.Run(name, func(t *testing.T) {
			w := newClsactWire(t)
			var log strings.Builder
			h := w.agent(1)
			h.Log = slog.New(slog.NewTextHandler(&log, nil))
			w.check(h.Attach(w.out))
			c.displace(w)
			w.expect("displaced", c.before)
			for range 2 {
				w.check(h.Attach(w.out))
				w.expect("put back", c.after)
			}
			if strings.Count(log.String(), "put back") != 1 {
				t.Errorf("want one warning, got %q", log.String())
			}
		})
	}
}

func TestDetachedLinkIsPutBackAndAnOvertakenOneNoticed(t *testing.T) {
	w := newWire(t)
	h := w.agent(1)
	w.check(h.Attach(w.out))
	if h.useFilters {
		// TestDisplacedFilterIsPutBack is this kernel's counterpart.
		w.expect("attached", 1)
		return
	}
	pinned, err := link.LoadPinnedLink(h.path(w.out), nil)
	w.check(err)
	w.check(errors.Join(pinned.Detach(), pinned.Close()))
	w.check(h.Attach(w.out))
	w.expect("put back", 1)

	ahead, err := link.AttachTCX(link.TCXOptions{Interface: w.out.Ifindex, Program: w.program(8), Attach: w.out.tcxSide(), Anchor: link.Head()})
	w.check(err)
	defer ahead.Close()
	before := h.Overtaken(w.out)
	w.check(h.Attach(w.out))
	if before || !h.Overtaken(w.out) {
		t.Errorf("overtaken: %t before the other program, and %t after", before, h.Overtaken(w.out))
	}
}

func TestPriorityThatCannotBeSharedIsRefused(t *testing.T) {
	w := newClsactWire(t)
	h := w.agent(1)
	w.check(h.Attach(w.out))
	w.check(removeFilter(w.out))
	stranger := w.stranger(9, 1, testEtherType, 1)
	w.refuses(h, "holds tc priority 1")
	w.expect("refused", 9)

	w.check(netlink.FilterDel(stranger))
	w.check(h.Attach(w.out))
	w.expect("with the priority free", 1)
}

func TestIngressQdiscIsRefusedAndKept(t *testing.T) {
	w := newClsactWire(t)
	ingress := &netlink.Ingress{QdiscAttrs: w.qdisc()}
	w.check(netlink.QdiscAdd(ingress))
	h := w.agent(1)
	w.refuses(h, "ingress qdisc")

	w.check(netlink.QdiscDel(ingress))
	w.check(h.Attach(w.out))
	w.expect("without the qdisc", 1)
}

func (w *wire) qdisc() netlink.QdiscAttrs {
	return netlink.QdiscAttrs{LinkIndex: w.out.Ifindex, Parent: netlink.HANDLE_INGRESS, Handle: netlink.MakeHandle(0xffff, 0)}
}

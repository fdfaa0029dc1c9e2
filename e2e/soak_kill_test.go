//go:build linux

package e2e

import (
	"errors"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"github.com/juneau-top/juneau-top/bpf"
	"github.com/juneau-top/juneau-top/internal/install"
)

// writeTime is about how long an agent takes to write a scene to its maps.
const writeTime = time.Millisecond

// killSome kills one agent or both, and leaves the old rules to be checked without them.
func (s *soak) killSome() {
	for _, node := range []string{s.anyNode(), s.anyNode()} {
		check(s.t, s.KillAgent(s.t.Context(), node))
	}
	s.linger()
}

func (s *soak) kill() {
	s.killSome()
	s.startTime = s.change(s.scene)
}

func (s *soak) changeWhileDead() {
	s.killSome()
	s.change(s.otherRulesAndPods())
}

// killStarting kills an agent that starts on changed manifests: at any moment,
// or as it replaces what its predecessor left.
func (s *soak) killStarting() {
	node, next := s.anyNode(), s.otherRulesAndPods()
	check(s.t, s.KillAgent(s.t.Context(), node))
	delay, anyMoment := s.within(s.startTime), s.random.IntN(2) == 0
	s.change(next, func() {
		w := s.watchWrites(node)
		defer w.close()
		applying := s.startApply(next)
		agent := s.openAgent(node)
		if anyMoment {
			time.Sleep(delay)
		} else {
			w.await(applying)
		}
		s.killAt(agent, w, "start-ups")
		<-applying
	})
}

func (s *soak) killChanging() {
	node, next := s.anyNode(), s.otherRulesAndPods()
	s.change(next, func() {
		w, agent := s.watchWrites(node), s.openAgent(node)
		defer w.close()
		applying := s.startApply(next)
		w.await(applying)
		s.killAt(agent, w, "changes")
		<-applying
	})
}

// startApply returns a channel that is closed when the apply has ended.
func (s *soak) startApply(next soakScene) <-chan struct{} {
	bundle, done := load(s.t, next.manifests()), make(chan struct{})
	go func() {
		defer close(done)
		_ = s.Apply(s.t.Context(), bundle) // The kill may fail it. The next one must succeed.
	}()
	return done
}

// killProcess kills an agent by its pidfd, since KillAgent would wait for the apply to end.
func (s *soak) killProcess(agent int) {
	defer unix.Close(agent)
	check(s.t, unix.PidfdSendSignal(agent, unix.SIGKILL, nil, 0))
	eventually(s.t, "a killed agent to end", func() bool {
		n, err := unix.Poll([]unix.PollFd{{Fd: int32(agent), Events: unix.POLLIN}}, int(time.Second.Milliseconds()))
		return err == nil && n > 0
	})
}

// killAt kills an agent, and counts how far it had come.
func (s *soak) killAt(agent int, w *writes, what string) {
	s.killProcess(agent)
	switch {
	case w.epoch() != w.oldEpoch:
		s.counts[what+" killed after their epoch"]++
	case w.begun():
		s.counts[what+" killed with the maps half written"]++
	default:
		s.counts[what+" killed before their first layer"]++
	}
}

// writes follows a change through a node's pinned maps: a new layer comes early
// in it, and the epoch late. A delay alone would seldom hit those milliseconds.
type writes struct {
	t              testing.TB
	layers, epochs *ebpf.Map
	oldLayers      []uint64
	oldEpoch       uint32
	delay          time.Duration
}

func (s *soak) watchWrites(node string) *writes {
	env, err := s.Environment(s.t.Context(), "node/"+node)
	check(s.t, err)
	open := func(name string) *ebpf.Map {
		m, err := ebpf.LoadPinnedMap(filepath.Join(bpf.LayoutDir(env[install.PinDirVariable]), name), nil)
		check(s.t, err)
		return m
	}
	w := &writes{t: s.t, layers: open("policy_layer_map"), epochs: open("policy_epoch_map"), delay: s.within(writeTime)}
	w.oldLayers, w.oldEpoch = w.layerIDs(), w.epoch()
	return w
}

func (w *writes) close() {
	w.layers.Close()
	w.epochs.Close()
}

func (w *writes) epoch() (epoch uint32) {
	check(w.t, w.epochs.Lookup(uint32(0), &epoch))
	return epoch
}

func (w *writes) layerIDs() (ids []uint64) {
	var id uint64
	err := w.layers.NextKey(nil, &id)
	for ; err == nil; err = w.layers.NextKey(id, &id) {
		ids = append(ids, id)
	}
	if !errors.Is(err, ebpf.ErrKeyNotExist) {
		w.t.Fatal(err)
	}
	return ids
}

func (w *writes) begun() bool {
	return slices.ContainsFunc(w.layerIDs(), func(id uint64) bool { return !slices.Contains(w.oldLayers, id) })
}

// await returns soon after the writes have begun, or once the apply has ended.
func (w *writes) await(applying <-chan struct{}) {
	for !w.begun() {
		select {
		case <-applying:
			return
		default:
			nap(writeTime / 5)
		}
	}
	nap(w.delay)
}

// nap sleeps for less than the millisecond that the runtime would round up to.
func nap(d time.Duration) {
	span := unix.NsecToTimespec(d.Nanoseconds())
	_ = unix.Nanosleep(&span, nil) // A signal only makes it shorter.
}

// openAgent waits for the lab to have an agent on a node, and returns its pidfd.
func (l *testLab) openAgent(node string) (pidfd int) {
	eventually(l.t, "an agent on "+node, func() bool {
		for pid, args := range l.processes() {
			if slices.Contains(args, node) {
				var err error
				pidfd, err = unix.PidfdOpen(pid, 0)
				check(l.t, err)
				return true
			}
		}
		return false
	})
	return pidfd
}

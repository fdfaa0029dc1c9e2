package main

import (
	"context"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/client/clienttest"
	jt "github.com/juneau-top/juneau-top/internal/journey/journeytest"
	"github.com/juneau-top/juneau-top/trace"
)

// standIns is two stand-in agents, with shop/batch on one and shop/db on the other.
type standIns struct {
	near, far *clienttest.Agent
	flags     string
}

// probeLine has no timeout, so a trace that does not end by itself hangs its test.
const probeLine = "trace pod shop/batch --to-pod shop/db --port 5432 --timeout 0"

func newStandIns(t *testing.T, onProbe func(s *standIns, probe jt.Packet)) *standIns {
	probe := jt.SYN(77)
	pods := []*nodev1.Pod{
		{Name: probe.SrcPod, Node: "worker-1", Address: probe.Saddr, VpcId: probe.VpcId},
		{Name: probe.DstPod, Node: "worker-2", Address: probe.Daddr, VpcId: probe.VpcId},
	}
	s := &standIns{near: &clienttest.Agent{Name: "worker-1", Pods: pods}, far: &clienttest.Agent{Name: "worker-2", Pods: pods}}
	s.near.OnProbe = func(*nodev1.ProbeRequest) *nodev1.ProbeResponse {
		onProbe(s, probe)
		return &nodev1.ProbeResponse{Saddr: probe.Saddr, Sport: probe.Sport, IpId: probe.IpId}
	}
	s.flags = " --addr " + s.far.Start(t).Socket + " --addr " + s.near.Start(t).Socket
	return s
}

// now returns the time as package journeytest takes it.
func (*standIns) now() time.Duration { return time.Duration(time.Now().UnixNano()) }

func (s *standIns) leave(p jt.Packet) {
	s.near.Emit(p.Egress(s.now(), jt.Pass(trace.ConntrackMiss), jt.Redirect(trace.RedirectVXLAN))...)
}

func (s *standIns) deny(p jt.Packet) {
	s.leave(p)
	s.far.Emit(slices.Concat(p.Tunnel(s.now()+30*time.Microsecond), p.Ingress(s.now()+35*time.Microsecond,
		jt.Pass(trace.ACLPass).By("NetworkACL/db-acl", "100"), jt.Drop(trace.SGDrop).By("SecurityGroup/db-sg", "")))...)
}

func (s *standIns) loseEvents(p jt.Packet) {
	s.leave(p)
	s.far.Send(&nodev1.EventBatch{Losses: []*nodev1.Loss{{Stage: nodev1.LossStage_LOSS_STAGE_KERNEL, Count: 5}}})
}

func (s *standIns) deliver(p jt.Packet) {
	s.leave(p)
	s.far.Emit(slices.Concat(p.Tunnel(s.now()+2*time.Second), p.Ingress(s.now()+3*time.Second, jt.Pass(trace.PassToKernel)))...)
}

func TestProbeShowsEachHookInOrderAndNoOtherTraffic(t *testing.T) {
	s := newStandIns(t, func(s *standIns, probe jt.Packet) {
		other := jt.SYN(1)
		other.Sport++
		s.deliver(other)
		s.deny(probe)
	})
	r := runLine(t.Context(), probeLine+s.flags, nil)
	r.stdout = regexp.MustCompile(`\d\d:\d\d:\d\d\.\d+| +\+\S+s`).ReplaceAllString(r.stdout, " _")
	want := ran{exitDone, `#1 shop/batch:40000 → shop/db:5432  SYN  0 B   _
├─ worker-1  pod_egress _  ○ conntrack miss
│ _  › redirect vxlan
├─ worker-2  vxlan_ingress _  › redirect ifindex
├─ worker-2  pod_ingress _  ✓ acl pass  db-acl 100
│ _  ✗ sg drop   db-sg
└─ Dropped at pod_ingress on worker-2, epoch 14: no ingress rule of SecurityGroup db-sg matches.
   The objects have changed since epoch 14: shop/db is gone.

Dropped by policy: the request ended at pod_ingress on worker-2.
`, "trace armed on worker-1, worker-2: shop/batch → shop/db  tcp/5432\n"}
	if r != want {
		t.Errorf("got %v\nwant %v", r, want)
	}
}

func TestProbeEndsWithItsReply(t *testing.T) {
	s := newStandIns(t, func(s *standIns, p jt.Packet) {
		reply, hit := p.Reply(), jt.Pass(trace.ConntrackHit)
		s.leave(p)
		s.far.Emit(slices.Concat(p.Tunnel(s.now()+2*time.Second), p.Ingress(s.now()+3*time.Second, jt.Pass(trace.PassToKernel)),
			reply.Egress(s.now()+4*time.Second, hit, jt.Redirect(trace.RedirectVXLAN)))...)
		s.near.Emit(slices.Concat(reply.Tunnel(s.now()+5*time.Second), reply.Ingress(s.now()+6*time.Second, hit))...)
	})
	r := runLine(t.Context(), probeLine+s.flags+" --expect connect", nil)
	r.want(t, exitDone, "Connected: shop/db tcp/5432", "")
	r.want(t, exitDone, "#2 shop/batch:40000 ← shop/db:5432  SYN,ACK", "")
	r.want(t, exitDone, "Delivered to shop/batch on worker-1", "")
}

func TestExpectComparesTheProbesFate(t *testing.T) {
	for _, test := range []struct {
		fate   func(*standIns, jt.Packet)
		flags  string
		status exitStatus
		stdout string
	}{
		{(*standIns).deny, " --expect drop", exitDone, "Dropped"},
		{(*standIns).deny, " --expect allow", exitUnexpected, "Dropped"},
		{(*standIns).deliver, " --expect allow", exitDone, "Delivered"},
		{(*standIns).deliver, " --expect drop", exitUnexpected, "Delivered"},
		{(*standIns).deny, " --expect connect", exitUnexpected, "Dropped by policy"},
		{(*standIns).deliver, " --expect connect", exitUnexpected, "Unanswered"},
		{(*standIns).leave, " --expect drop", exitUnexpected, "Left worker-1 and never reached worker-2"},
		{(*standIns).deny, " --expect allow --node worker-1", exitFailed, "does not see all that reaches worker-2"},
		{(*standIns).loseEvents, " --expect allow", exitFailed, "does not see all that reaches worker-2"},
		{func(*standIns, jt.Packet) {}, " --expect drop --timeout 200ms", exitFailed, ""},
	} {
		t.Run(test.stdout+test.flags, func(t *testing.T) {
			t.Parallel()
			runLine(t.Context(), probeLine+newStandIns(t, test.fate).flags+test.flags, nil).want(t, test.status, test.stdout, "")
		})
	}
}

func TestOutputFileGetsTheEventsAndStderrTheResult(t *testing.T) {
	path := filepath.Join(t.TempDir(), "trace")
	r := runLine(t.Context(), probeLine+newStandIns(t, (*standIns).deny).flags+" -o json --output-file "+path, nil)
	r.want(t, exitDone, "", "Dropped at pod_ingress")
	written, err := os.ReadFile(path)
	reasons := strings.Join(regexp.MustCompile(`"reason":\d+`).FindAllString(string(written), -1), "")
	if got, want := strings.ReplaceAll(reasons, `"reason":`, " "), " 100 208 501 102 500 101 300 303"; err != nil || got != want || r.stdout != "" {
		t.Errorf("got reasons%s, %v, stdout %q", got, err, r.stdout)
	}
}

func TestObserveOnlyPrintsPacketsAndLossesUntilInterrupted(t *testing.T) {
	s := newStandIns(t, func(*standIns, jt.Packet) { t.Error("a probe was sent") })
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	r := runLine(ctx, "trace --to-pod shop/db --observe-only --timeout 0"+s.flags, func(written string) {
		switch {
		case strings.Contains(written, "armed"):
			s.deny(jt.SYN(1))
		case strings.Contains(written, "Dropped"):
			s.far.Send(&nodev1.EventBatch{Losses: []*nodev1.Loss{{Stage: nodev1.LossStage_LOSS_STAGE_QUEUE, Count: 1200}}})
		case strings.Contains(written, "lost"):
			interrupt()
		}
	})
	r.want(t, exitDone, "1,200 events lost on worker-2 (queue)", "1 packet: 1 dropped")
}

func TestSizedProbeFailsOnAnAgentThatIgnoresTheSize(t *testing.T) {
	runLine(t.Context(), probeLine+newStandIns(t, (*standIns).deliver).flags+" --size 1500", nil).want(t, exitFailed, "", "too old")
}

func TestProbeToItsOwnSourceIsRefused(t *testing.T) {
	s := newStandIns(t, func(*standIns, jt.Packet) { t.Error("a probe was sent") })
	runLine(t.Context(), "trace pod shop/db --to-pod shop/db --timeout 200ms"+s.flags, nil).want(t, exitFailed, "", "stays on its loopback")
}

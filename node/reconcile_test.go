//go:build linux

package node

import (
	"context"
	"log/slog"
	"strings"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/node/internal/kubelet"
	"github.com/juneau-top/juneau-top/node/internal/metrics"
	"github.com/juneau-top/juneau-top/node/internal/rig"
	"github.com/juneau-top/juneau-top/node/internal/source"
)

// refuseSockets makes socket(2) fail on the calling thread, for good.
func refuseSockets() error {
	filter := []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS}, // the system call's number
		{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: unix.SYS_SOCKET, Jf: 1},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ERRNO | uint32(unix.EMFILE)},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW},
	}
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	if _, _, errno := unix.Syscall(unix.SYS_PRCTL, unix.PR_SET_SECCOMP, unix.SECCOMP_MODE_FILTER, uintptr(unsafe.Pointer(&program))); errno != 0 { //nolint:gosec // The kernel takes a pointer.
		return errno
	}
	return nil
}

func TestFailedListingShowsAndChangesGoOn(t *testing.T) {
	t.Parallel()
	node := rig.New(t, "n1", rig.Options{})
	a := &agent{cfg: Config{Node: node.Name, Log: slog.New(slog.DiscardHandler)}, wake: make(chan struct{}, 1), metrics: metrics.New(metrics.Sources{})}
	a.Enforcer, a.Epochs = node.Enforcer, node.Epochs
	a.probes = &kubelet.Probes{Enforcer: node.Enforcer}
	a.applied.Store(&source.Update{})
	enforce := func(revision string, objects ...policy.Object) {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		go func(synced <-chan struct{}) {
			<-synced
			cancel()
		}(a.Enforcer.State().Superseded())
		a.enqueue(source.Update{Complete: true, Revision: revision, Put: objects})
		node.Do(func() error { a.reconcile(ctx, func() {}); return nil })
	}
	enforce("1")
	if err := a.ready(); err != nil {
		t.Fatal(err)
	}

	node.Do(refuseSockets)
	a.interfaces.Invalidate()
	enforce("2", &policy.Node{Name: node.Name, Audit: true})
	if err := a.ready(); err == nil || !strings.Contains(err.Error(), "list interfaces") {
		t.Errorf("readiness is %v, want the failure to list", err)
	}
	revision, problems := a.inputs()
	if len(problems) != 1 || problems[0].Warning || revision != "2" || !a.Enforcer.State().Audit {
		t.Errorf("got %v at revision %s, want one error and the change in force", problems, revision)
	}
}

//go:build linux

package epoch

import (
	"errors"
	"fmt"
	"time"

	"github.com/cilium/ebpf"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/bpf"
)

// SwitchMode puts the node into audit mode, or back into enforcement, through the
// pinned maps and without the agent. It bumps the epoch even if the mode stays, in case the last switch was cut short.
// During an upgrade it switches the old maps and the new.
func SwitchMode(pinDir string, audit bool) error {
	modes, err := bpf.OpenPinned(pinDir, "mode_map")
	if err != nil {
		return err
	}
	defer modes.Close()
	epochs, err := bpf.OpenPinned(pinDir, "policy_epoch_map")
	if err != nil {
		return err
	}
	defer epochs.Close()
	revoked, err := bpf.OpenPinned(pinDir, "policy_revoked_map")
	if err != nil {
		return err
	}
	defer revoked.Close()

	var errs []error
	now := uint64(time.Now().UnixNano())
	for _, m := range modes {
		switch old, err := bpf.ReadOnly[bpf.Mode](m); {
		case err != nil:
			errs = append(errs, err)
		case audit && old.Audit == 0:
			errs = append(errs, m.WriteMode(bpf.Mode{Began: now, Audit: 1}))
		case !audit && old.Audit != 0:
			errs = append(errs, m.WriteMode(bpf.Mode{Began: old.Began, Ended: now}))
		}
	}
	for _, m := range epochs {
		_, err := advance(m.Map, revoked[0].Map)
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}

// PinnedBreakGlass returns when SwitchMode put the node into audit mode, or zero.
func PinnedBreakGlass(pinDir string) (time.Time, error) {
	mode, err := readPinned[bpf.Mode](pinDir, "mode_map")
	return auditSince(mode), err
}

// PinnedConfig returns what the last agent wrote for the node as a whole.
func PinnedConfig(pinDir string) (bpf.Config, error) {
	return readPinned[bpf.Config](pinDir, "config_map")
}

func readPinned[V bpf.Mode | bpf.Config](pinDir, name string) (value V, err error) {
	maps, err := bpf.OpenPinned(pinDir, name)
	if err != nil {
		return value, err
	}
	defer maps.Close()
	// During an upgrade the last is the old map, which still enforces.
	return bpf.ReadOnly[V](maps[len(maps)-1])
}

func auditSince(mode bpf.Mode) time.Time {
	if mode.Audit == 0 {
		return time.Time{}
	}
	return time.Unix(0, int64(mode.Began))
}

// readOnly reads the only element of an array.
func readOnly[V bpf.Mode | uint32](m *ebpf.Map) (value V, err error) {
	if err := m.Lookup(uint32(0), &value); err != nil {
		return value, fmt.Errorf("read %s: %w", m, err)
	}
	return value, nil
}

// FollowMode logs a switch of mode that has happened since the last call, or
// before the agent started, and adopts its epoch.
func (l *Log) FollowMode() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	// In the reverse of the order in which they are written.
	epoch, epochErr := readOnly[uint32](l.dp.PolicyEpochMap)
	mode, modeErr := readOnly[bpf.Mode](l.dp.ModeMap)
	if err := errors.Join(epochErr, modeErr); err != nil {
		return err
	}

	began := time.Unix(0, int64(mode.Began))
	switch {
	case mode == l.mode:
	case mode.Audit != 0:
		l.log.Warn("break glass: this node drops nothing by policy until juneau-node mode enforce", "since", began)
	default:
		l.log.Warn("break glass ended", "began", began, "ended", time.Unix(0, int64(mode.Ended)))
	}
	l.Journal.noteMode(l.mode, mode, epoch)
	l.mode = mode
	if epoch != l.Current() {
		l.record(&nodev1.Epoch{Epoch: epoch, Time: time.Now().UnixNano(), Cause: nodev1.Cause_CAUSE_MODE, Changes: []*nodev1.Change{modeChange(mode.Audit != 0)}})
	}
	return nil
}

// modeName stands for the node's mode where the name of an object would.
const modeName = "mode"

func modeChange(audit bool) *nodev1.Change {
	detail := "juneau-node mode enforce"
	if audit {
		detail = "juneau-node mode audit"
	}
	return &nodev1.Change{Object: modeName, Operation: nodev1.Operation_OPERATION_CHANGED, Detail: detail}
}

// modeEdit is a switch of mode at a time in Unix nanoseconds. Its objects have no kind, and say only whether the node audits.
func modeEdit(audit bool, at uint64, epoch uint32) *nodev1.Edit {
	return &nodev1.Edit{
		Time: int64(at), Epoch: epoch, Cause: nodev1.Cause_CAUSE_MODE, Change: modeChange(audit),
		Before: &nodev1.Object{Name: modeName, Audit: !audit}, After: &nodev1.Object{Name: modeName, Audit: audit},
	}
}

// BreakGlass returns when SwitchMode put the node into audit mode, as of the last
// FollowMode, or zero.
func (l *Log) BreakGlass() time.Time {
	l.mu.Lock()
	defer l.mu.Unlock()
	return auditSince(l.mode)
}

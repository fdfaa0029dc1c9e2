//go:build linux

package flowlog

import (
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/event"
	"github.com/juneau-top/juneau-top/internal/testenv/kerneltest"
	"github.com/juneau-top/juneau-top/trace"
)

func newLog(path string, maxSize int) *Log {
	return New(Config{Node: "n", Path: path, MaxSize: int64(maxSize), Files: 3, Log: slog.New(slog.DiscardHandler)})
}

// events returns those numbered from first up to end, and their lines, which are all of one length.
func events(first, end int) (*nodev1.EventBatch, string) {
	var (
		batch nodev1.EventBatch
		lines []byte
	)
	for i := first; i < end; i++ {
		e := &nodev1.Event{Time: int64(i), Reason: uint32(trace.SGDrop)}
		batch.Events = append(batch.Events, e)
		lines = append(event.AppendEvent(lines, "n", e), '\n')
	}
	return &batch, string(lines)
}

func (l *Log) writeEvents(first, end int) string {
	batch, lines := events(first, end)
	l.Write(batch)
	return lines
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func holds(t *testing.T, path, want string) {
	t.Helper()
	got, err := os.ReadFile(path)
	check(t, err)
	if string(got) != want {
		t.Errorf("%s holds\n%s\nwant\n%s", path, got, want)
	}
}

func TestRotationKeepsTheNewestLinesAcrossRestarts(t *testing.T) {
	path := filepath.Join(t.TempDir(), "new", "flows")
	_, four := events(0, 4)
	for i := range 18 {
		newLog(path, len(four)).writeEvents(i, i+1)
	}
	for suffix, span := range map[string][2]int{"": {16, 18}, ".1": {12, 16}, ".2": {8, 12}} {
		_, want := events(span[0], span[1])
		holds(t, path+suffix, want)
	}
	if files, _ := filepath.Glob(path + "*"); len(files) != 3 {
		t.Errorf("kept %v, want 3 files", files)
	}
}

func TestFullDiskLosesWholeLinesUntilThereIsRoom(t *testing.T) {
	kerneltest.Require(t)
	dir := t.TempDir()
	runtime.LockOSThread() // for good: the mount ends with the thread
	check(t, unix.Unshare(unix.CLONE_NEWNS))
	check(t, unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""))
	check(t, unix.Mount("tmpfs", dir, "tmpfs", 0, fmt.Sprintf("size=%d", 4*os.Getpagesize())))
	t.Cleanup(func() { check(t, unix.Unmount(dir, 0)) })
	path, ballast := filepath.Join(dir, "flows"), filepath.Join(dir, "ballast")
	check(t, os.WriteFile(ballast, make([]byte, 3*os.Getpagesize()), 0o600))

	log := newLog(path, 1<<20)
	var written string
	for i := 0; i < 1000 && log.Err() == nil; i += 3 {
		if lines := log.writeEvents(i, i+3); log.Err() == nil {
			written += lines
		}
	}
	batch, _ := events(1000, 1004)
	batch.Losses = []*nodev1.Loss{{Stage: nodev1.LossStage_LOSS_STAGE_RATE_LIMIT, Count: 9}}
	log.Write(batch)
	if written == "" || log.Lost() != 7 || !strings.Contains(fmt.Sprint(log.Err()), "no space left") {
		t.Fatalf("wrote %d bytes and lost %d events, want some and 7: %v", len(written), log.Lost(), log.Err())
	}
	holds(t, path, written)

	check(t, os.Remove(ballast))
	written += `{"node":"n","lost":9,"stage":"rate_limit"}` + "\n" + `{"node":"n","lost":7,"stage":"flow_log"}` + "\n"
	written += log.writeEvents(2000, 2001) + log.writeEvents(2001, 2002)
	check(t, log.Err())
	holds(t, path, written)
}

func TestStartRemovesOnlyATornLine(t *testing.T) {
	_, line := events(0, 1)
	for before, kept := range map[string]string{line: line, line + line[:40]: line, line[:3]: "", "notes": "notes\n"} {
		path := filepath.Join(t.TempDir(), "flows")
		check(t, os.WriteFile(path, []byte(before), 0o600))
		added := newLog(path, 1<<20).writeEvents(1, 2)
		holds(t, path, kept+added)
	}
}

func TestDeletedLogStartsAgain(t *testing.T) {
	path := filepath.Join(t.TempDir(), "flows")
	log := newLog(path, 1<<20)
	log.writeEvents(0, 1)
	check(t, os.Remove(path))
	holds(t, path, log.writeEvents(1, 2))
}

func TestFolderIsRefused(t *testing.T) {
	log := newLog(t.TempDir(), 1<<20)
	log.writeEvents(0, 2)
	if log.Lost() != 2 || !strings.Contains(fmt.Sprint(log.Err()), "not a regular file") {
		t.Errorf("lost %d events, want 2: %v", log.Lost(), log.Err())
	}
}

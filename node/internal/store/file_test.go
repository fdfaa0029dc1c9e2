//go:build linux

package store

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/proto"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/event/history"
	"github.com/juneau-top/juneau-top/internal/testenv/kerneltest"
)

// version1 returns a file that an agent of format version 1 wrote: mixed, with the last four records
// as drafts, and one object in force. It must never be written anew.
func version1(t *testing.T) []byte {
	file, err := os.Open("testdata/v1.db.gz")
	check(t, err)
	defer file.Close()
	reader, err := gzip.NewReader(file)
	check(t, err)
	data, err := io.ReadAll(reader)
	check(t, err)
	return data
}

func dirWith(t *testing.T, data []byte) string {
	dir := t.TempDir()
	check(t, os.WriteFile(filepath.Join(dir, fileName), data, 0o600))
	return dir
}

func TestVersion1OpensWhole(t *testing.T) {
	s := open(t, dirWith(t, version1(t)), 64<<20)
	_, records, err := s.After(t.Context(), 0, 1000)
	if check(t, err); !slices.EqualFunc(records, mixed(), sameRecord) {
		t.Errorf("its %d records are not the %d that were written", len(records), len(mixed()))
	}
	req := &nodev1.ListHistoryRequest{EventFilters: []string{"ns=batch"}, FlowFilters: []string{"workload=db"}}
	if !proto.Equal(ask(t, s, req), answerOf(t, mixed(), req)) {
		t.Error("its index does not find them")
	}
	if objects, err := s.InForce(t.Context()); err != nil || objects["NetworkPolicy/shop/db"].GetName() != "db" {
		t.Errorf("in force are %v, %v", objects, err)
	}
}

func TestNewerFormatIsLeftUntouched(t *testing.T) {
	data := version1(t)
	data[63] = formatVersion + 1 // The low byte of user_version, in SQLite's header.
	dir := dirWith(t, data)
	s := open(t, dir, 64<<20)
	if err := s.Write(t.Context(), Batch{Final: mixed()}); err == nil || !strings.Contains(err.Error(), "format version 2") {
		t.Errorf("got %v, want an error that names the version", err)
	}
	after, err := os.ReadFile(filepath.Join(dir, fileName))
	if check(t, err); !bytes.Equal(after, data) || diskUsage(t, dir) != int64(len(data)) {
		t.Error("the files have changed")
	}
}

func TestOnlyTheOwnerReadsTheFiles(t *testing.T) {
	s := open(t, filepath.Join(t.TempDir(), "a ?#%20 folder"), 64<<20)
	write(t, s, span(start))
	for _, name := range []string{"", fileName, fileName + logSuffix} {
		info, err := os.Stat(s.path(name))
		if check(t, err); info.Mode().Perm()&0o077 != 0 || info.Size() == 0 {
			t.Errorf("%q has mode %v and %d bytes", name, info.Mode(), info.Size())
		}
	}
}

func TestDamagedFileIsSetAside(t *testing.T) {
	for name, harm := range map[string]func([]byte) []byte{
		"header":    func(b []byte) []byte { clear(b[:100]); return b },
		"cut short": func(b []byte) []byte { return b[:len(b)/2] },
		"pages":     func(b []byte) []byte { clear(b[len(b)/2:]); return b },
		"a record": func(b []byte) []byte {
			return bytes.ReplaceAll(b, []byte("kubectl-edit"), bytes.Repeat([]byte{0xff}, 12))
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := open(t, dirWith(t, harm(version1(t))), smallSize)
			_, _, _ = s.After(t.Context(), 0, 1000) // It fails if the damage shows only after opening.
			if s.Usage().Damaged != 1 || s.size(damagedName) == 0 {
				t.Fatalf("got %+v, with %d bytes set aside", s.Usage(), s.size(damagedName))
			}
			fill(t, s, 7, minute, evenTraffic)
			if h := ask(t, s, events()); len(h.Events) != 7*20 || s.size(damagedName) > 0 {
				t.Errorf("the new file has %d events, beside %d damaged bytes", len(h.Events), s.size(damagedName))
			}
		})
	}
}

func TestRemovedFileStartsAnew(t *testing.T) {
	s := open(t, t.TempDir(), 64<<20)
	check(t, s.Write(t.Context(), Batch{InForce: map[string]*nodev1.Object{"a": {}, "b": {}}}))
	before, _, err := s.After(t.Context(), 0, 1)
	check(t, err)
	check(t, os.RemoveAll(s.config.Dir))

	batch := Batch{Final: []history.Record{span(start)}, InForce: map[string]*nodev1.Object{"b": {Audit: true}}}
	if err := s.Write(t.Context(), batch); err == nil {
		t.Fatal("wrote to a removed file")
	}
	check(t, s.Write(t.Context(), batch))
	if id, records, err := s.After(t.Context(), 0, 9); err != nil || id == before || len(records) != 1 {
		t.Errorf("store %d became %d, with %v, %v", before, id, records, err)
	}
	if objects, err := s.InForce(t.Context()); err != nil || len(objects) != 1 {
		t.Errorf("got %v, %v, want only what was written since", objects, err)
	}
}

func TestSecondAgentWaitsForTheFirst(t *testing.T) {
	dir := t.TempDir()
	first, second := open(t, dir, 64<<20), open(t, dir, 64<<20)
	write(t, first, span(start))
	if err := second.Write(t.Context(), Batch{}); err == nil || !strings.Contains(err.Error(), "locked") {
		t.Errorf("got %v, want it locked", err)
	}
	check(t, first.Close())
	if write(t, second, span(start+minute)); second.Usage().Latest != 2 || second.Usage().Damaged > 0 {
		t.Errorf("got %+v", second.Usage())
	}
}

func TestFullDiskCostsOnlyNewRecords(t *testing.T) {
	kerneltest.Require(t)
	dir := t.TempDir()
	check(t, unix.Mount("tmpfs", dir, "tmpfs", 0, "size=2m"))
	t.Cleanup(func() { check(t, unix.Unmount(dir, unix.MNT_DETACH)) })
	s := open(t, dir, 64<<20)
	check(t, s.Write(t.Context(), Batch{Drafts: evenTraffic(start)}))
	other := filepath.Join(dir, "other")
	if err := os.WriteFile(other, make([]byte, 2<<20), 0o600); !errors.Is(err, unix.ENOSPC) {
		t.Fatalf("the disk is not full: %v", err)
	}

	big := Batch{Final: slices.Repeat(evenTraffic(start), 15)}
	for range 2 {
		if err := s.Write(t.Context(), big); err == nil || !strings.Contains(err.Error(), "full") {
			t.Fatalf("got %v, want an error that says the disk is full", err)
		}
		if n := len(ask(t, s, events()).Events); n != 20 {
			t.Fatalf("%d events can be read, want 20", n)
		}
	}
	check(t, os.Remove(other))
	check(t, s.Write(t.Context(), big))
	if n, u := len(ask(t, s, events()).Events), s.Usage(); n != 16*20 || u.Latest != 15*100 || u.Damaged > 0 {
		t.Errorf("%d events, with %+v", n, u)
	}
}

func TestKilledWriterLosesNothingThatItWrote(t *testing.T) {
	const variable = "JUNEAU_TEST_STORE"
	if dir := os.Getenv(variable); dir != "" {
		s := open(t, dir, smallSize)
		write(t, s)
		for {
			write(t, s, evenTraffic(start+int64(s.Usage().Latest/100)*minute)...)
			fmt.Println(s.Usage().Latest)
		}
	}

	dir := t.TempDir()
	for round := range 4 {
		writer := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
		writer.Env = append(os.Environ(), variable+"="+dir)
		out, err := writer.StdoutPipe()
		check(t, err)
		check(t, writer.Start())
		var written uint64
		lines := bufio.NewReader(out)
		for range 6 + round {
			_, err := fmt.Fscanln(lines, &written)
			check(t, err)
		}
		check(t, writer.Process.Kill())
		_ = writer.Wait() // It was killed.

		s := open(t, dir, smallSize)
		var verdict string
		check(t, s.use(t.Context(), func(db *database) { db.query(`PRAGMA integrity_check`).scan(&verdict) }))
		if u := s.Usage(); verdict != "ok" || u.Damaged > 0 || u.Latest < written || u.Latest%100 != 0 {
			t.Fatalf("after %d records: %s, %+v", written, verdict, u)
		}
		check(t, s.Close())
	}
}

func TestStalledQueryHoldsUpNoWrite(t *testing.T) {
	s := open(t, t.TempDir(), smallSize)
	write(t, s, evenTraffic(start)...)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	_, answer := newAnswer(t, events())
	sel, seen := selection{store: s, answer: answer, latest: 100}, 0
	sel.scan(ctx, search{kind: eventKind, until: start + hour}, func(history.Record) {
		seen++
		fill(t, s, 3, minute, evenTraffic)
		cancel()
	})
	if seen != 1 || !errors.Is(sel.err, context.Canceled) {
		t.Errorf("the query went on for %d records, and ended with %v", seen, sel.err)
	}
}

func TestDraftThatBecomesFinalDuringAQueryCountsOnce(t *testing.T) {
	s := open(t, t.TempDir(), 64<<20)
	const minutes = 15
	done := make(chan error, 1)
	go func() {
		var batch Batch
		var err error
		for m := int64(0); m < minutes && err == nil; m++ {
			batch = Batch{Final: batch.Drafts, Drafts: evenTraffic(start + m*minute)}
			err = s.Write(t.Context(), batch)
		}
		done <- err
	}()
	for last := false; !last; {
		last = len(done) > 0
		got := ask(t, s, events()).Events
		for i, e := range got {
			if e.Time != start+int64(i/20)*minute+int64(i%20) {
				t.Fatalf("event %d of %d is missing or repeated", i, len(got))
			}
		}
	}
	check(t, <-done)
}

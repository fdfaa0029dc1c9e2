package recording

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/client"
	"github.com/juneau-top/juneau-top/internal/event"
	"github.com/juneau-top/juneau-top/internal/event/history"
	"github.com/juneau-top/juneau-top/internal/text"
)

// Is reports whether a path is that of a recording. It reads only a regular file, so that a pipe loses nothing.
func Is(path string) bool {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return false
	}
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	start := make([]byte, len(magic))
	n, _ := io.ReadFull(file, start) // A file that ends early may be a recording that was cut off.
	return n > 0 && strings.HasPrefix(magic, string(start[:n]))
}

// Logs are the flow logs of any nodes, plain or gzipped. They are read anew for each question, one line at a time.
type Logs struct {
	// Paths are files, folders with all that lies below them, or "-" for Stdin.
	Paths []string
	Stdin io.Reader
	// Warn is told what could not be read.
	Warn func(format string, args ...any)
}

// Each hands every log to read. A file in a folder that is no log is skipped, with a warning.
func (l Logs) Each(read func(name string, r io.Reader) error) (err error) {
	for _, path := range slices.Compact(slices.Sorted(slices.Values(l.Paths))) {
		if path == "-" {
			err = read("standard input", l.Stdin)
		} else {
			err = l.eachAt(path, read)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (l Logs) eachAt(path string, read func(string, io.Reader) error) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	if info, err := file.Stat(); err != nil || !info.IsDir() {
		return read(path, file)
	}
	entries, err := file.ReadDir(-1)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if !entry.IsDir() && !entry.Type().IsRegular() || strings.HasPrefix(entry.Name(), ".") {
			continue
		}
		// A file may be rotated away while the folder is read.
		switch err := l.eachAt(filepath.Join(path, entry.Name()), read); {
		case errors.Is(err, event.ErrNoFlowLog), errors.Is(err, os.ErrNotExist):
			l.Warn("skipped %v", err)
		case err != nil:
			return err
		}
	}
	return nil
}

// loggedNode is what the logs hold of one node.
type loggedNode struct {
	answer      *history.Answer
	first, last int64
}

// Past answers from the logs' events, of which it also makes the flows. A node's coverage runs
// from its first event to its last. Logs hold no edits and no objects.
func (l Logs) Past(ctx context.Context, q client.PastQuery) (results client.Results[*nodev1.History]) {
	checked, err := q.Check(0)
	nodes, flows := map[string]*loggedNode{}, &logFlows{denied: map[denial]int64{}, halves: map[packet]half{}}
	add := func(node string, e *nodev1.Event) {
		if nodes[node] == nil {
			nodes[node] = &loggedNode{answer: history.NewAnswer(checked, node, 0), first: e.GetTime()}
		}
		nodes[node].add(checked, e, flows)
	}
	if err == nil {
		err = l.Each(func(name string, r io.Reader) error {
			gaps, err := event.ReadLog(r, add)
			if err != nil {
				return fmt.Errorf("%s: %w", name, err)
			}
			for _, flaw := range gaps.Flaws(name) {
				l.Warn("%s", flaw)
			}
			if gaps.Lost > 0 {
				l.Warn("%s lacks %s, lost at times that it does not tell", name, text.Count(gaps.Lost, "event"))
			}
			return ctx.Err()
		})
	}
	if err != nil {
		return append(results, client.Result[*nodev1.History]{Node: "flow log", Err: err})
	}
	if flows.forgot {
		l.Warn("too many flows to match each client's with its server's, so one to a Service may have two rows: narrow the period")
	}
	for _, name := range slices.Sorted(maps.Keys(nodes)) {
		n := nodes[name]
		n.answer.Add(history.Record{Time: n.first, Span: &history.Span{Until: n.last + 1}})
		results = append(results, client.Result[*nodev1.History]{Node: name, Value: n.answer.History()})
	}
	return results
}

func (n *loggedNode) add(q history.Query, e *nodev1.Event, flows *logFlows) {
	n.first, n.last = min(n.first, e.GetTime()), max(n.last, e.GetTime(), e.GetLastTime())
	if q.Wants(history.Admissions) || event.Failed(e) {
		n.answer.Add(history.Record{Time: e.GetTime(), Event: e})
	}
	if since, until := q.Minutes(); q.Wants(history.Flows, history.Samples) && e.GetTime() >= since && e.GetTime() < until {
		flows.add(n.answer, e)
	}
}

//go:build linux

// Package flowlog writes a node's events to rotating files and to an OpenTelemetry
// collector, as the JSON lines that "juneau-top events -o json" prints.
package flowlog

import (
	"log/slog"
	"sync/atomic"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/event"
)

// Config says where a Log writes.
type Config struct {
	Node, Path string
	// MaxSize is in bytes. Files counts the one at Path too, and is at least 2.
	MaxSize int64
	Files   int
	Log     *slog.Logger
}

// Log is a flow log. Write belongs to one goroutine. Lost and Err may be called
// from any, and never wait for the disk.
type Log struct {
	cfg   Config
	file  file
	lines []byte
	// untold holds the losses that no line in the file tells of yet.
	untold losses

	lost    atomic.Uint64
	failure atomic.Pointer[error]
}

// New returns a Log. It touches no file before the first Write.
func New(cfg Config) *Log {
	return &Log{cfg: cfg, file: file{path: cfg.Path, maxSize: cfg.MaxSize, count: cfg.Files}, untold: losses{}}
}

// Write appends a batch, which may be nil. If it cannot, the events are counted
// as lost, and the next Write that succeeds says so in the file.
func (l *Log) Write(batch *nodev1.EventBatch) {
	l.untold.add(batch.GetLosses())
	l.lines = l.lines[:0]
	for _, loss := range l.untold.list() {
		l.lines = append(event.AppendLoss(l.lines, l.cfg.Node, loss), '\n')
	}
	for _, e := range batch.GetEvents() {
		l.lines = append(event.AppendEvent(l.lines, l.cfg.Node, e), '\n')
	}

	err := l.file.append(l.lines)
	if err == nil {
		clear(l.untold)
		if l.failure.Swap(nil) != nil {
			l.cfg.Log.Info("the flow log is written again", "lost", l.Lost())
		}
		return
	}
	if n := uint64(len(batch.GetEvents())); n > 0 {
		l.untold[nodev1.LossStage_LOSS_STAGE_FLOW_LOG] += n
		l.lost.Add(n)
	}
	if l.failure.Swap(&err) == nil {
		l.cfg.Log.Error("the flow log loses lines", "error", err)
	}
}

// Lost counts the events that could not be written.
func (l *Log) Lost() uint64 { return l.lost.Load() }

// Err returns why the latest Write failed, or nil.
func (l *Log) Err() error {
	if err := l.failure.Load(); err != nil {
		return *err
	}
	return nil
}

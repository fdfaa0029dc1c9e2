//go:build linux

// Package store keeps a node's history on its disk, in SQLite.
//
// It has one connection, which callers take in turns. A query takes it for one short step at a
// time, so a long one neither holds up a write nor lets the write-ahead log grow.
package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"sync/atomic"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/event/history"
)

// Config says where a Store is, and how large it may be.
type Config struct {
	Dir string
	// MaxSize bounds the bytes of all of its files.
	MaxSize int64
	Log     *slog.Logger
}

// Store is a node's history. Write belongs to one goroutine. The other methods may be called from any.
type Store struct {
	config Config
	usage  atomic.Pointer[Usage]

	// turn is a lock that is fair, and that a context can stop waiting for. It guards the rest.
	turn    chan struct{}
	db      *database
	closed  bool
	damaged uint64
	// ownsDrafts is set once those of an earlier agent have become final.
	ownsDrafts bool
	// now is the latest time in the latest batch.
	now int64
}

// Batch is what one transaction writes.
type Batch struct {
	// Final records get sequence numbers, and never change.
	Final []history.Record
	// Drafts are the sums that still grow. Unless it is nil, it replaces the earlier drafts.
	// Answers include them. Those that a killed agent leaves become final when the store is next opened.
	Drafts []history.Record
	// InForce updates the objects that [Store.InForce] returns, by their Kind/namespace/name. Nil removes one.
	InForce map[string]*nodev1.Object
}

// Usage is how full a Store is, and how it has fared.
type Usage struct {
	Size, MaxSize int64
	// Since is where its events and flows begin, in Unix nanoseconds, and Latest the highest sequence number.
	Since  int64
	Latest uint64
	// Damaged counts the files that were set aside, since they could not be read.
	Damaged uint64
}

// New returns a Store. It touches no file yet: each call opens it if need be, so a disk that
// comes back is used again.
func New(config Config) *Store {
	config.Log = cmp.Or(config.Log, slog.New(slog.DiscardHandler))
	s := &Store{config: config, turn: make(chan struct{}, 1)}
	s.usage.Store(&Usage{MaxSize: config.MaxSize})
	return s
}

// Usage returns the state after the last write. It never waits for the disk.
func (s *Store) Usage() Usage { return *s.usage.Load() }

// Close closes the files, once the step that is under way has ended.
func (s *Store) Close() error {
	s.turn <- struct{}{}
	defer func() { <-s.turn }()
	s.closed = true
	return s.disconnect()
}

// use runs a step with the database to itself. After an error the next step opens it afresh.
func (s *Store) use(ctx context.Context, step func(*database)) error {
	select {
	case s.turn <- struct{}{}:
		defer func() { <-s.turn }()
	case <-ctx.Done():
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if s.closed {
		return fmt.Errorf("history in %s: %w", s.config.Dir, os.ErrClosed)
	}

	err := s.connect()
	if isDamage(err) {
		if err = s.setAside(err); err == nil {
			err = s.connect()
		}
	}
	if err == nil {
		step(s.db)
		if err = s.db.err; err == nil {
			return nil
		}
		_ = s.disconnect() // The first error says more.
		if isDamage(err) {
			err = errors.Join(err, s.setAside(err))
		}
	}
	return fmt.Errorf("history in %s: %w", s.config.Dir, err)
}

// publish brings Usage up to date.
func (s *Store) publish() {
	u := Usage{MaxSize: s.config.MaxSize, Size: s.size(fileName) + s.size(damagedName), Damaged: s.damaged}
	if db := s.db; db != nil {
		db.query(`SELECT latest FROM store`).scan(&u.Latest)
		db.query(`SELECT (hour * 60 + minute) * ? + nanos FROM records r CROSS JOIN series s ON r.series = s.id
			ORDER BY sequence LIMIT 1`, minute).scan(&u.Since)
		horizons := db.horizons()
		if u.Since = max(u.Since, horizons[eventKind], horizons[flowKind]); db.err != nil {
			return
		}
	}
	s.usage.Store(&u)
}

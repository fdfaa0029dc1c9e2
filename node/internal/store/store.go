//go:build linux

// Package store keeps a node's history on its disk, in SQLite.
package store

import (
	"context"
	"errors"
	"log/slog"

	_ "modernc.org/sqlite" // The driver.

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
type Store struct{}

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
	// Since is the time of the oldest record, in Unix nanoseconds, and Latest the highest sequence number.
	Since  int64
	Latest uint64
	// Damaged counts the files that were set aside, since they could not be read.
	Damaged uint64
}

// New returns a Store. It touches no file yet: each call opens it if need be, so a disk that
// comes back is used again.
func New(Config) *Store { return &Store{} }

// Write writes all of a batch or nothing, and makes room for it.
func (s *Store) Write(context.Context, Batch) error { return errors.ErrUnsupported }

// Select offers an answer the records that its query may want.
func (s *Store) Select(context.Context, history.Query, *history.Answer) error {
	return errors.ErrUnsupported
}

// After returns the store's id and, in order, at most limit final records with a higher sequence
// number. A store that starts anew has another id.
func (s *Store) After(ctx context.Context, sequence uint64, limit int) (id uint64, records []history.Record, err error) {
	return 0, nil, errors.ErrUnsupported
}

// InForce returns the policy objects as they were last written. It is nil if none ever was.
func (s *Store) InForce(context.Context) (map[string]*nodev1.Object, error) {
	return nil, errors.ErrUnsupported
}

// Usage never waits for the disk.
func (s *Store) Usage() Usage { return Usage{} }

// Close closes the files.
func (s *Store) Close() error { return nil }

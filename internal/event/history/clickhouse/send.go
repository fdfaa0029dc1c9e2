package clickhouse

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/juneau-top/juneau-top/internal/event/history"
	"github.com/juneau-top/juneau-top/internal/filter"
)

// DefaultCluster is the name under which agents write if they give their cluster none.
const DefaultCluster = "default"

const (
	// batchTimeout bounds all the requests for one batch.
	batchTimeout = time.Minute
	// maxBackoff is how many times the interval doubles while sending fails.
	maxBackoff = 3
	// expiryPeriod is how often each agent looks for days to drop.
	expiryPeriod = 6 * time.Hour
)

// Store is a node's history.
type Store interface {
	// After returns the store's id and, in order, at most limit records with a higher sequence number.
	// It may stop once they reach [history.BatchBytes].
	// The numbers count up by one, so one that is missing belongs to a record that has gone.
	After(ctx context.Context, sequence uint64, limit int) (id uint64, records []history.Record, err error)
}

// SenderConfig says whose records go where.
type SenderConfig struct {
	// URL is as for [Open].
	URL string
	// Secret is a folder for [ReadCredentials], or empty. It is read again for each batch.
	Secret        string
	Cluster, Node string
	// Interval is the mean time between two batches, once the sender has caught up.
	Interval time.Duration
	// Retention is how long ClickHouse keeps the records, those of other nodes too. Zero is for ever.
	Retention time.Duration
	Log       *slog.Logger
}

// Progress is how a Sender has fared since it was made.
type Progress struct {
	// Sent counts the records that ClickHouse took, and Missed those that had left the store by their turn.
	Sent, Missed uint64
	// Failures counts the attempts that failed. Err is why the last did, or nil if it did not.
	Failures uint64
	Err      error
	// CaughtUp is when ClickHouse last had all records, or else when the Sender was made.
	CaughtUp time.Time
}

// Sender copies a node's records to ClickHouse. It keeps no state on the node: each row tells how far the
// server had acknowledged before its batch, and after a restart or an error the sender goes on from there.
// So a batch that may have arrived in part is sent again, and the table's key makes that harmless.
type Sender struct {
	cfg   SenderConfig
	store Store
	// at is nil until the server has said where to go on.
	at *position
	// gather says that the server can gather inserts. It is asked whenever at is.
	gather  bool
	expired time.Time

	mu       sync.Mutex
	progress Progress
}

// Check returns what is wrong with a configuration, without reading a file or connecting.
func (c SenderConfig) Check() error {
	switch _, err := Open(c.URL, Credentials{}); {
	case err != nil:
		return err
	case filter.StoredText(c.Cluster+c.Node) != c.Cluster+c.Node:
		return fmt.Errorf("the names of the cluster and the node, %q and %q, must be printable ASCII", c.Cluster, c.Node)
	case c.Interval < 10*time.Millisecond || c.Interval > time.Hour:
		return fmt.Errorf("the interval is %v: use one from 10ms to 1h", c.Interval)
	case c.Retention != 0 && c.Retention < time.Hour:
		return fmt.Errorf("the retention is %v: use 1h or more, or 0 to keep everything", c.Retention)
	}
	return nil
}

// NewSender returns a Sender that has not connected yet. A cluster without a name is called default.
func NewSender(cfg SenderConfig, store Store) (*Sender, error) {
	cfg.Cluster = cmp.Or(cfg.Cluster, DefaultCluster)
	if err := cfg.Check(); err != nil {
		return nil, err
	}
	return &Sender{cfg: cfg, store: store, progress: Progress{CaughtUp: time.Now()}}, nil
}

// Progress may be called from any goroutine.
func (s *Sender) Progress() Progress {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.progress
}

// Run sends until ctx ends. Its waits are random, so that the nodes of a fleet do not all come at once.
func (s *Sender) Run(ctx context.Context) {
	wait, backoff := rand.N(s.cfg.Interval), 0 //nolint:gosec // Jitter is no secret.
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(wait):
		}
		backoff = min(backoff+1, maxBackoff)
		if err := s.CatchUp(ctx); err == nil {
			backoff = 0
		}
		mean := s.cfg.Interval << backoff
		wait = mean/2 + rand.N(mean) //nolint:gosec // As above.
	}
}

// CatchUp sends what the store has and ClickHouse lacks, and drops old days when that is due.
// It must not be called while Run runs.
func (s *Sender) CatchUp(ctx context.Context) (err error) {
	for more := true; more && err == nil; {
		if more, err = s.step(ctx); err != nil {
			s.at = nil
		}
	}
	if ctx.Err() != nil {
		return err
	}
	s.mu.Lock()
	previous := s.progress.Err
	if s.progress.Err = err; err != nil {
		s.progress.Failures++
	}
	s.mu.Unlock()
	if err != nil && previous == nil {
		s.cfg.Log.Warn("send history", "error", err)
	} else if err == nil && previous != nil {
		s.cfg.Log.Info("history reaches ClickHouse again")
	}
	return err
}

// step sends one batch, and reports whether there may be more.
func (s *Sender) step(ctx context.Context) (more bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, batchTimeout)
	defer cancel()
	db, err := s.open()
	if err != nil {
		return false, err
	}
	began, at := time.Now(), cmp.Or(s.at, &position{})
	id, records, err := s.store.After(ctx, at.acknowledged, batchRecords)
	if err != nil {
		return false, fmt.Errorf("read the node's history: %w", err)
	}
	if s.at == nil || at.store != id {
		if s.gather, err = db.canGather(ctx); err == nil {
			s.at, err = s.resume(ctx, db, id)
		}
		return true, err
	}

	if s.gather {
		db = db.gatherInserts()
	}
	b := newBatch(s.cfg, *at, began)
	more, err = b.pack(records)
	if err == nil && len(b.days) > 0 {
		err = db.insert(ctx, b.gzipped.Bytes())
	}
	if err != nil {
		return false, err
	}
	*at = b.position
	s.mu.Lock()
	s.progress.Sent += b.sent
	s.progress.Missed += b.missed
	if !more {
		s.progress.CaughtUp = began
	}
	s.mu.Unlock()

	if !more && s.cfg.Retention > 0 && time.Since(s.expired) > expiryPeriod {
		if err := db.expire(ctx, s.cfg.Retention); err != nil {
			return false, fmt.Errorf("drop old history: %w", err)
		}
		s.expired = began
	}
	return more, nil
}

func (s *Sender) open() (_ *Database, err error) {
	var credentials Credentials
	if s.cfg.Secret != "" {
		if credentials, err = ReadCredentials(s.cfg.Secret); err != nil {
			return nil, err
		}
	}
	return Open(s.cfg.URL, credentials)
}

// resume asks the server how far it has a store's records, and makes the table if it is missing.
func (s *Sender) resume(ctx context.Context, db *Database, store uint64) (*position, error) {
	at := &position{store: store}
	// The last hours usually tell, and are far less to read.
	for _, hour := range []int64{hourOf(time.Now().UnixNano()) - 2, 0} {
		err := db.query(ctx, fmt.Sprintf("SELECT max(acknowledged), max(sequence), max(time) FROM %s WHERE hour >= %d AND cluster = %s AND node = %s AND store = %d",
			db.table(), hour, filter.Quote(s.cfg.Cluster), filter.Quote(s.cfg.Node), store), func(f *fields) bool {
			at.acknowledged, at.highest, at.time = f.uint(), f.uint(), f.int()
			return false
		})
		if errors.Is(err, errNoTable) {
			return at, db.create(ctx)
		}
		if err != nil || at.highest > 0 {
			return at, err
		}
	}
	return at, nil
}

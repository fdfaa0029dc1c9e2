//go:build linux

package store

import (
	"context"
	"math"

	"google.golang.org/protobuf/proto"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/event/history"
)

// stepRows bounds the records that one turn at the database reads or removes.
const stepRows = 1000

// After returns the store's id and, in order, at most limit final records with a higher sequence
// number. It stops once they reach [history.BatchBytes]. A store that starts anew has another id.
// Numbers that are skipped have expired.
func (s *Store) After(ctx context.Context, sequence uint64, limit int) (id uint64, records []history.Record, err error) {
	// On a full disk the drafts stay drafts, and the rest can still be read.
	_ = s.use(ctx, s.adoptDrafts)
	for more, bytes := true, 0; more; {
		err = s.use(ctx, func(db *database) {
			if more = false; id != 0 && id != db.id {
				return
			}
			id = db.id
			var w row
			for i := range db.query(`SELECT sequence, kind, (hour * 60 + minute) * ? + nanos, shared, own
				FROM records r CROSS JOIN series s ON r.series = s.id WHERE sequence > ? ORDER BY sequence LIMIT ?`,
				minute, int64(min(sequence, math.MaxInt64)), min(max(limit-len(records), 0), stepRows),
			).each(&w.sequence, &w.kind, &w.time, &w.shared, &w.own) {
				r, err := w.decode()
				db.ok(err)
				records, sequence, more = append(records, r), w.sequence, i+1 == stepRows
				if bytes += r.Size(); bytes >= history.BatchBytes {
					more = false
					return
				}
			}
		})
		if err != nil {
			return 0, nil, err
		}
	}
	return id, records, nil
}

// InForce returns the policy objects as they were last written. It is nil if none ever was.
// A store that started anew, or had no room for them, has only those that were written since.
func (s *Store) InForce(ctx context.Context) (objects map[string]*nodev1.Object, err error) {
	err = s.use(ctx, func(db *database) {
		var written bool
		if db.query(`SELECT has_in_force FROM store`).scan(&written); !written {
			return
		}
		objects = map[string]*nodev1.Object{}
		var name string
		var data []byte
		for range db.query(`SELECT name, object FROM in_force`).each(&name, &data) {
			objects[name] = &nodev1.Object{}
			if err := proto.Unmarshal(data, objects[name]); err != nil {
				db.ok(damage(err))
			}
		}
	})
	if err != nil {
		return nil, err
	}
	return objects, nil
}

func (db *database) drafts() []history.Record {
	var data []byte
	db.query(`SELECT records FROM drafts`).scan(&data)
	drafts, err := decodeDrafts(data)
	db.ok(err)
	return drafts
}

// horizons returns, for each kind, the time before which some of its records have expired.
func (db *database) horizons() map[kind]int64 {
	horizons := map[kind]int64{}
	var k kind
	var horizon int64
	for range db.query(`SELECT kind, horizon FROM kinds`).each(&k, &horizon) {
		horizons[k] = horizon
	}
	return horizons
}

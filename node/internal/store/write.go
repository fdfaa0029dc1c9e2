//go:build linux

package store

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/juneau-top/juneau-top/internal/event/history"
)

// Write writes all of a batch or nothing, and makes room for it.
func (s *Store) Write(ctx context.Context, batch Batch) error {
	encoded, err := encodeBatch(batch)
	if err != nil {
		return err
	}
	if encoded.fixedBytes > s.capacity()/2 {
		return fmt.Errorf("history in %s: %d bytes are too few for one minute's sums and the policy in force: raise --history-size",
			s.config.Dir, s.config.MaxSize)
	}
	if err := s.makeRoom(ctx); err != nil {
		return err
	}
	err = s.use(ctx, func(db *database) {
		s.checkPresent(db)
		s.adoptDrafts(db)
		db.transact(func() {
			db.insert(batch.Final, encoded.final)
			if batch.Drafts != nil {
				db.exec(`UPDATE drafts SET records = ?`, encoded.drafts)
			}
			if batch.InForce != nil {
				s.updateInForce(db, encoded.inForce)
			}
		})
		s.now = cmp.Or(encoded.latest, s.now)
	})
	if err != nil {
		return err
	}
	// The batch is written, so an error here is left for the next write to meet.
	_ = s.makeRoom(context.WithoutCancel(ctx))
	_ = s.use(context.WithoutCancel(ctx), func(*database) { s.publish() })
	return nil
}

type encodedBatch struct {
	final   []row
	drafts  []byte
	inForce map[string][]byte
	// fixedBytes counts what cannot expire.
	fixedBytes int64
	latest     int64
}

func encodeBatch(batch Batch) (b encodedBatch, err error) {
	b = encodedBatch{drafts: []byte{}, inForce: map[string][]byte{}}
	for i, r := range slices.Concat(batch.Final, batch.Drafts) {
		w, err := encode(r)
		if err != nil {
			return b, err
		}
		if b.latest = max(b.latest, r.Time); i < len(batch.Final) {
			b.final = append(b.final, w)
		} else {
			b.drafts = appendDraft(b.drafts, w)
		}
	}
	b.fixedBytes = int64(len(b.drafts))
	for name, object := range batch.InForce {
		if b.inForce[name] = nil; object != nil {
			if b.inForce[name], err = (proto.MarshalOptions{}).MarshalAppend([]byte{}, object); err != nil {
				return b, fmt.Errorf("encode %s: %w", name, err)
			}
		}
		b.fixedBytes += int64(len(b.inForce[name]))
	}
	return b, nil
}

// adoptDrafts makes final the drafts that an earlier agent left.
func (s *Store) adoptDrafts(db *database) {
	if s.ownsDrafts {
		return
	}
	if drafts := db.drafts(); len(drafts) > 0 {
		encoded, err := encodeBatch(Batch{Final: drafts})
		db.ok(err)
		db.transact(func() {
			db.insert(drafts, encoded.final)
			db.exec(`UPDATE drafts SET records = x''`)
		})
		s.publish()
	}
	s.ownsDrafts = db.err == nil
}

func (s *Store) updateInForce(db *database, objects map[string][]byte) {
	// A file that started anew would get only the updates, and the next agent would take all
	// other objects for new. With none at all it knows that it cannot compare.
	if s.inForceID = cmp.Or(s.inForceID, db.id); s.inForceID != db.id {
		return
	}
	db.exec(`UPDATE store SET has_in_force = TRUE`)
	for name, object := range objects {
		if object == nil {
			db.exec(`DELETE FROM in_force WHERE name = ?`, name)
		} else {
			db.exec(`REPLACE INTO in_force VALUES (?, ?)`, name, object)
		}
	}
}

// insert numbers records and adds them. rows are their encoded forms.
func (db *database) insert(records []history.Record, rows []row) {
	if len(rows) == 0 {
		return
	}
	var latest int64
	db.query(`SELECT latest FROM store`).scan(&latest)
	bytes := ledger{}
	for i, w := range rows {
		var series, owner int64
		opens := !db.query(`SELECT id, owner FROM series WHERE hour = ? AND kind = ? AND checksum = ? AND shared = ?`,
			w.time/hour, w.kind, checksum(w.shared), w.shared).scan(&series, &owner)
		if opens {
			owner = db.ownerID(ownerOf(records[i]))
			series = db.addSeries(w, owner, namesOf(records[i]))
			bytes[account{w.kind, owner}] += w.seriesCost()
		}
		latest++
		db.exec(`INSERT INTO records VALUES (?, ?, ?, ?, ?, ?)`, latest, series, w.time%hour/minute, w.time%minute, opens, w.own)
		bytes[account{w.kind, owner}] += w.cost()
	}
	db.exec(`UPDATE store SET latest = ?`, latest)
	db.book(bytes)
}

func (db *database) addSeries(w row, owner int64, names []string) int64 {
	id := db.exec(`INSERT INTO series VALUES (NULL, ?, ?, ?, ?, ?)`, w.time/hour, w.kind, checksum(w.shared), owner, w.shared)
	for _, name := range names {
		db.exec(`INSERT OR IGNORE INTO names VALUES (?, ?)`, w.time/hour, name)
		db.exec(`INSERT OR IGNORE INTO mentions VALUES (?, ?, ?)`, w.time/hour, checksum(name), id)
	}
	return id
}

// removeSeries removes a series that has no records left, and the names that only it had.
func (db *database) removeSeries(id int64, w row, names []string) {
	db.exec(`DELETE FROM series WHERE id = ?`, id)
	for _, name := range names {
		db.exec(`DELETE FROM mentions WHERE hour = ? AND checksum = ? AND series = ?`, w.time/hour, checksum(name), id)
		db.exec(`DELETE FROM names WHERE hour = ?1 AND name = ?2 AND NOT EXISTS (SELECT 1 FROM mentions WHERE hour = ?1 AND checksum = ?3)`,
			w.time/hour, name, checksum(name))
	}
}

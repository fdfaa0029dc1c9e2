//go:build linux

package store

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/event/history"
)

// Write writes all of a batch or nothing, and makes room for it. Drafts and the objects in force
// cannot expire, so each get a quarter of the store, and what exceeds that is left out.
func (s *Store) Write(ctx context.Context, batch Batch) error {
	room := int(s.capacity() / 4)
	encoded, err := encodeBatch(batch, room)
	if err != nil {
		return err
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
				s.updateInForce(db, encoded.inForce, room)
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
	latest  int64
}

func encodeBatch(batch Batch, draftRoom int) (b encodedBatch, err error) {
	if b.final, err = encodeAll(batch.Final); err != nil {
		return b, err
	}
	if b.drafts, err = encodeDrafts(batch.Drafts, draftRoom); err != nil {
		return b, err
	}
	for _, r := range slices.Concat(batch.Final, batch.Drafts) {
		b.latest = max(b.latest, r.Time)
	}
	b.inForce = map[string][]byte{}
	for name, object := range batch.InForce {
		if b.inForce[name] = nil; object != nil {
			if b.inForce[name], err = (proto.MarshalOptions{}).MarshalAppend([]byte{}, object); err != nil {
				return b, fmt.Errorf("encode %s: %w", name, err)
			}
		}
	}
	return b, nil
}

func encodeAll(records []history.Record) (rows []row, err error) {
	rows = make([]row, len(records))
	for i := 0; i < len(records) && err == nil; i++ {
		rows[i], err = encode(records[i])
	}
	return rows, err
}

// encodeDrafts encodes as many drafts as fit into room, events before flows. The span always
// stays, and gets a gap for those that are left out, since it may become final without them.
func encodeDrafts(drafts []history.Record, room int) ([]byte, error) {
	isSpan := func(r history.Record) bool { return r.Span != nil }
	rows, err := encodeAll(slices.DeleteFunc(slices.Clone(drafts), isSpan))
	if err != nil {
		return nil, err
	}
	slices.SortStableFunc(rows, func(a, b row) int { return cmp.Compare(a.kind, b.kind) })
	data := []byte{}
	for ; len(rows) > 0 && len(data)+len(rows[0].shared)+len(rows[0].own) <= room; rows = rows[1:] {
		data = appendDraft(data, rows[0])
	}
	for _, r := range drafts {
		if !isSpan(r) {
			continue
		}
		if len(rows) > 0 {
			oldest := slices.MinFunc(rows, func(a, b row) int { return cmp.Compare(a.time, b.time) })
			gap := &nodev1.Gap{Since: oldest.time, Until: r.Span.Until, Cause: nodev1.GapCause_GAP_CAUSE_DISK, Count: uint64(len(rows))}
			r.Span = &history.Span{Until: r.Span.Until, Gaps: append(slices.Clip(r.Span.Gaps), gap)}
		}
		w, err := encode(r)
		if err != nil {
			return nil, err
		}
		data = appendDraft(data, w)
	}
	return data, nil
}

// adoptDrafts makes final the drafts that an earlier agent left.
func (s *Store) adoptDrafts(db *database) {
	if s.ownsDrafts {
		return
	}
	if drafts := db.drafts(); len(drafts) > 0 {
		rows, err := encodeAll(drafts)
		db.ok(err)
		db.transact(func() {
			db.insert(drafts, rows)
			db.exec(`UPDATE drafts SET records = x''`)
		})
		s.publish()
	}
	s.ownsDrafts = db.err == nil
}

// updateInForce applies updates, or forgets all objects if the updates exceed room.
func (s *Store) updateInForce(db *database, objects map[string][]byte, room int) {
	for _, object := range objects {
		room -= len(object)
	}
	if room < 0 {
		db.script(`DELETE FROM in_force; UPDATE store SET has_in_force = FALSE`)
		s.config.Log.Warn("the policy does not fit into history, so edits made while the agent is down will be missed: raise --history-size")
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

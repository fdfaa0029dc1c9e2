//go:build linux

package store

import (
	"context"
	"math"
	"slices"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
)

const (
	// keepHours is how far back quiet owners' records, edits and spans are kept at the cost of others.
	keepHours = 30 * 24
	// shortHours is the history below which any owner that is busier than others gives way.
	shortHours = 24
)

// logRoom is the part of the bound that is kept for the write-ahead log.
func (s *Store) logRoom() int64 { return min(s.config.MaxSize/4, 16<<20) }

// capacity is how much may be in use between writes. It leaves the next one room to grow the file.
func (s *Store) capacity() int64 { return s.config.MaxSize - s.logRoom()*3/2 }

// makeRoom brings the files within their bounds, in steps that each leave queries a turn.
func (s *Store) makeRoom(ctx context.Context) (err error) {
	for more := true; more && err == nil; {
		err = s.use(ctx, func(db *database) { more = s.shrink(db) })
	}
	return err
}

// shrink takes one step toward the bounds, and reports whether another may be needed.
func (s *Store) shrink(db *database) (more bool) {
	var pages, free int64
	db.query(`PRAGMA page_count`).scan(&pages)
	db.query(`PRAGMA freelist_count`).scan(&free)
	if damaged := s.size(damagedName); damaged > 0 && damaged+pages*pageSize > s.capacity() {
		db.ok(s.removeDamaged())
	}

	// A step must fit into the log, and take little of a small store.
	const rowsPerPage = 16
	stepPages := max(1, s.logRoom()/16/pageSize)
	if (pages-free)*pageSize > s.capacity() {
		db.transact(func() { more = db.expire(s.now/hour, min(stepPages*rowsPerPage, stepRows)) })
	}
	fileRoom := s.config.MaxSize - s.logRoom()
	if !more && free > 0 && pages*pageSize > fileRoom {
		db.script(`PRAGMA incremental_vacuum(%d)`, stepPages)
		return true
	}
	if sizeOf(s.path(fileName+logSuffix)) > s.logRoom() || !more && sizeOf(s.path(fileName)) > fileRoom {
		db.script(`PRAGMA wal_checkpoint(TRUNCATE)`)
	}
	return more
}

// group is a set of rows: an SQL condition with its arguments. One of records may name series s and records r.
type group struct {
	where string
	args  []any
}

func (g group) and(condition string, arg any) group {
	return group{g.where + ` AND ` + condition, append(slices.Clip(g.args), arg)}
}

func ofKinds(a, b kind) group { return group{`s.kind IN (?, ?)`, []any{a, b}} }

// expire removes at most limit of the records that can best be spared, and reports whether there were any.
func (db *database) expire(nowHour, limit int64) bool {
	var total int64
	db.query(`SELECT ifnull(sum(bytes), 0) FROM kinds`).scan(&total)

	// Objects outlive the records that may name them. Edits and spans are few and explain
	// what came later, so they are kept longest, as long as they stay few.
	var oldest group
	oldestHour, due := int64(0), int64(math.MaxInt64)
	consider := func(g group, graceHours int64) {
		if h, ok := db.firstHour(g); ok && h+graceHours < due {
			oldest, oldestHour, due = g, h, h+graceHours
		}
	}
	for _, k := range []kind{editKind, spanKind} {
		var bytes int64
		if db.query(`SELECT bytes FROM kinds WHERE kind = ?`, k).scan(&bytes); bytes > total/4 {
			consider(ofKinds(k, k), math.MinInt32) // Before all else.
		} else {
			consider(ofKinds(k, k), keepHours)
		}
	}
	consider(ofKinds(objectKind, objectKind), 2)
	consider(ofKinds(eventKind, flowKind), 0)
	if oldest.where == "" {
		return false
	}

	// An owner over its share gives way first, unless the oldest records are long due.
	if age := nowHour - due; age < keepHours {
		if h, ok := db.heaviest(); ok && h.overShare(total, age) && db.trim(h, limit) {
			return true
		}
	}
	removed := db.remove(oldest, oldestHour, limit)
	for k, gap := range removed {
		db.exec(`UPDATE kinds SET horizon = max(horizon, ?) WHERE kind = ?`, gap.GetUntil(), k)
	}
	db.exec(`DELETE FROM losses WHERE until <= (SELECT min(horizon) FROM kinds WHERE kind IN (?, ?, ?))`, eventKind, flowKind, objectKind)
	return len(removed) > 0
}

// firstHour returns the hour of a group's oldest records, if it has any.
func (db *database) firstHour(g group) (h int64, ok bool) {
	ok = db.query(`SELECT hour FROM series s INDEXED BY series_by_hour CROSS JOIN records r ON r.series = s.id
		WHERE `+g.where+` ORDER BY hour LIMIT 1`, g.args...).scan(&h)
	return h, ok
}

// remove removes the oldest of a group's records in one hour, and returns what is now missing of each kind.
func (db *database) remove(g group, h, limit int64) map[kind]*nodev1.Gap {
	removed, bytes := map[kind]*nodev1.Gap{}, ledger{}
	for _, sequence := range column[int64](db.query(`SELECT sequence FROM series s CROSS JOIN records r ON r.series = s.id
		WHERE `+g.where+` AND hour = ? ORDER BY minute, sequence LIMIT ?`, slices.Concat(g.args, []any{h, limit})...)) {
		var w row
		var series, owner int64
		db.query(`SELECT id, owner, kind, (hour * 60 + minute) * ? + nanos, shared, own FROM records r CROSS JOIN series s ON r.series = s.id
			WHERE sequence = ?`, minute, sequence).scan(&series, &owner, &w.kind, &w.time, &w.shared, &w.own)
		r, err := w.decode()
		if !db.ok(err) {
			return nil
		}
		db.exec(`DELETE FROM records WHERE sequence = ?`, sequence)
		bytes[account{w.kind, owner}] -= w.cost()
		if !db.query(`SELECT series FROM records WHERE series = ? LIMIT 1`, series).scan(&series) {
			db.removeSeries(series, w, namesOf(r))
			bytes[account{w.kind, owner}] -= w.seriesCost()
		}

		if removed[w.kind] == nil {
			removed[w.kind] = &nodev1.Gap{Since: r.Time}
		}
		gap := removed[w.kind]
		gap.Since, gap.Until = min(gap.Since, r.Time), max(gap.Until, endOf(r))
	}
	db.book(bytes)
	return removed
}

//go:build linux

package store

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/event/history"
	"github.com/juneau-top/juneau-top/internal/filter"
)

// Select offers an answer the records that its query may want, as they were when it was called.
func (s *Store) Select(ctx context.Context, q history.Query, answer *history.Answer) error {
	sel := selection{store: s, answer: answer}
	var drafts []history.Record
	var flowHorizon int64
	sel.step(ctx, func(db *database) {
		db.query(`SELECT latest FROM store`).scan(&sel.latest)
		drafts, flowHorizon = db.drafts(), db.horizons()[flowKind]
	})

	var kinds []kind
	since, until := q.Minutes()
	reach := int64(history.MaxSpan)
	if q.Wants(history.Events, history.Admissions) {
		kinds = append(kinds, eventKind)
		sel.scan(ctx, search{eventKind, q.Since - reach, q.Until, q.EventFilter.Needs(nameColumns...)}, answer.Add)
	}
	if q.Wants(history.Flows, history.Samples) {
		kinds = append(kinds, flowKind)
		// What is left of a minute that has partly expired would pass for its sum.
		sel.scan(ctx, search{flowKind, max(since, flowHorizon), until, q.FlowFilter.Needs(nameColumns...)}, answer.Add)
	}
	if q.Wants(history.Edits) {
		kinds = append(kinds, editKind)
		sel.scan(ctx, search{editKind, q.Since, q.Until, nil}, answer.Add)
	}
	var spans []history.Record
	for _, draft := range drafts {
		if draft.Span != nil {
			spans = append(spans, draft)
		} else {
			answer.Add(draft)
		}
	}
	if q.Wants(history.Objects) {
		kinds = append(kinds, objectKind)
		names := answer.Names()
		named := func(name string) bool { _, found := slices.BinarySearch(names, name); return found }
		sel.scan(ctx, search{objectKind, since - reach - int64(history.ObjectPeriod), until + reach, []filter.Need{named}}, answer.Add)
	}
	// Coverage comes last, so that it tells of whatever expired meanwhile.
	sel.cover(ctx, kinds, since-reach, until, spans)
	return sel.err
}

// selection is a Select under way. It keeps its first error, and does nothing after it.
type selection struct {
	store  *Store
	answer *history.Answer
	// id is the file that it began on, and latest the last record then. Later ones
	// are left out, since they may be among the drafts that it read.
	id     uint64
	latest int64
	err    error
}

// search asks for the records of one kind and period, in the series whose names meet all needs.
type search struct {
	kind         kind
	since, until int64
	needs        []filter.Need
}

func (sel *selection) step(ctx context.Context, step func(*database)) {
	if sel.err != nil {
		return
	}
	sel.err = sel.store.use(ctx, func(db *database) {
		if sel.id = cmp.Or(sel.id, db.id); sel.id != db.id {
			db.ok(errors.New("it started anew during the query"))
		}
		step(db)
	})
}

// scan yields what a search finds, the latest hour first.
func (sel *selection) scan(ctx context.Context, s search, yield func(history.Record)) {
	for h := s.until / hour; sel.err == nil; h-- {
		found := false
		sel.step(ctx, func(db *database) {
			found = db.query(`SELECT hour FROM series WHERE hour BETWEEN ? AND ? ORDER BY hour DESC LIMIT 1`, s.since/hour, h).scan(&h)
		})
		if !found {
			return
		}
		for _, series := range sel.series(ctx, s, h) {
			sel.scanSeries(ctx, s, h, series, yield)
		}
		if s.kind == eventKind && sel.answer.Full() {
			return
		}
	}
}

// series returns the ids of an hour's series that a search has to read.
func (sel *selection) series(ctx context.Context, s search, h int64) (ids []int64) {
	if len(s.needs) == 0 {
		sel.step(ctx, func(db *database) {
			ids = column[int64](db.query(`SELECT id FROM series WHERE hour = ? AND kind = ? ORDER BY id`, h, s.kind))
		})
		return ids
	}
	var names []string
	sel.step(ctx, func(db *database) { names = column[string](db.query(`SELECT name FROM names WHERE hour = ?`, h)) })
	var met map[int64]bool
	for _, need := range s.needs {
		earlier := met
		met = map[int64]bool{}
		for _, name := range names {
			if !need(name) {
				continue
			}
			sel.step(ctx, func(db *database) {
				for _, id := range column[int64](db.query(`SELECT id FROM mentions m CROSS JOIN series s ON m.series = s.id
					WHERE m.hour = ? AND m.checksum = ? AND kind = ?`, h, checksum(name), s.kind)) {
					if earlier == nil || earlier[id] {
						met[id] = true
					}
				}
			})
		}
	}
	return slices.Sorted(maps.Keys(met))
}

func (sel *selection) scanSeries(ctx context.Context, s search, h, series int64, yield func(history.Record)) {
	w := row{kind: s.kind}
	atMinute, lastMinute := max(s.since/minute-h*60, 0), (s.until-1)/minute-h*60
	var shared proto.Message
	var records []history.Record
	var bytes int
	for more := true; more && sel.err == nil; more = len(records) == stepRows || bytes >= history.BatchBytes {
		records, bytes = nil, 0
		sel.step(ctx, func(db *database) {
			var nanos int64
			for range db.query(`SELECT sequence, minute, nanos, own FROM records
				WHERE series = ?1 AND minute BETWEEN ?2 AND ?3 AND (minute > ?2 OR sequence > ?4) AND sequence <= ?5
				ORDER BY minute, sequence LIMIT ?6`, series, atMinute, lastMinute, int64(w.sequence), sel.latest, stepRows,
			).each(&w.sequence, &atMinute, &nanos, &w.own) {
				var err error
				if shared == nil {
					db.query(`SELECT shared FROM series WHERE id = ?`, series).scan(&w.shared)
					if shared, err = w.decodeShared(); !db.ok(err) {
						return
					}
				}
				// Clones share their strings, which are most of a record.
				w.time = h*hour + atMinute*minute + nanos
				r, err := w.decodeOnto(proto.Clone(shared))
				db.ok(err)
				if records, bytes = append(records, r), bytes+len(w.own); bytes >= history.BatchBytes {
					return
				}
			}
		})
		if sel.err == nil {
			for _, r := range records {
				yield(r)
			}
		}
	}
}

// cover offers the spans of a period and the one on either side, cut to the time
// for which the kinds' records are still there.
func (sel *selection) cover(ctx context.Context, kinds []kind, since, until int64, drafts []history.Record) {
	var horizon int64
	sel.step(ctx, func(db *database) {
		horizons := db.horizons()
		for _, k := range kinds {
			horizon = max(horizon, horizons[k])
		}
		if slices.ContainsFunc(kinds, func(k kind) bool { return k != editKind }) {
			for _, gap := range db.losses() {
				sel.answer.Lacks(gap)
			}
		}
		const spans = `SELECT (hour * 60 + minute) * ?1 FROM series s CROSS JOIN records r ON r.series = s.id WHERE kind = ?2 AND sequence <= ?4 AND `
		db.query(spans+`hour <= ?3 / 60 AND hour * 60 + minute < ?3 ORDER BY hour DESC, minute DESC LIMIT 1`,
			minute, spanKind, since/minute, sel.latest).scan(&since)
		db.query(spans+`hour >= ?3 / 60 AND hour * 60 + minute >= ?3 ORDER BY hour, minute LIMIT 1`,
			minute, spanKind, until/minute, sel.latest).scan(&until)
	})
	offer := func(r history.Record) {
		if r.Span.Until <= horizon {
			return
		}
		r.Time = max(r.Time, horizon)
		r.Span.Gaps = slices.DeleteFunc(r.Span.Gaps, func(gap *nodev1.Gap) bool { return gap.GetUntil() < horizon })
		for _, gap := range r.Span.Gaps {
			gap.Since = max(gap.GetSince(), horizon)
		}
		sel.answer.Add(r)
	}
	sel.scan(ctx, search{spanKind, since, until + minute, nil}, offer)
	for _, draft := range drafts {
		offer(draft)
	}
}

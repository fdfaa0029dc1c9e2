//go:build linux

package store

import (
	"path"
	"strings"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
)

// maxLosses bounds the owners whose losses are told apart.
const maxLosses = 64

// cost and seriesCost estimate the bytes that a record and its series take, with their indexes.
func (w row) cost() int64       { return int64(len(w.own)) + 32 }
func (w row) seriesCost() int64 { return int64(len(w.shared)) + 128 }

// ledger holds changes to the bytes that kinds and owners have.
type ledger map[account]int64

type account struct {
	kind  kind
	owner int64
}

func (db *database) book(changes ledger) {
	for a, bytes := range changes {
		db.exec(`INSERT INTO kinds VALUES (?1, ?2, 0) ON CONFLICT DO UPDATE SET bytes = bytes + ?2`, a.kind, bytes)
		db.exec(`UPDATE owners SET bytes = bytes + ? WHERE id = ?`, bytes, a.owner)
		if bytes < 0 {
			db.exec(`DELETE FROM owners WHERE id = ? AND bytes <= 0`, a.owner)
		}
	}
}

// ownerID returns the id of an owner, which it adds if need be. Its family is its name up to the
// first dash or digit, which is what the generated names of Jobs and bare Pods have in common.
func (db *database) ownerID(name string) (id int64) {
	if name == "" {
		return 0
	}
	namespace, family := path.Base(path.Dir(name)), path.Base(name)
	if i := strings.IndexAny(family, "-0123456789"); i >= 0 {
		family = family[:i]
	}
	if db.query(`SELECT id FROM owners WHERE namespace = ? AND family = ? AND name = ?`, namespace, family, name).scan(&id) {
		return id
	}
	return db.exec(`INSERT INTO owners VALUES (NULL, ?, ?, ?, 0)`, namespace, family, name)
}

// holder is an owner, or a crowd of small ones that have much together.
type holder struct {
	// name is the owner's, or a pattern such as batch/report*.
	name string
	// owners is its rows in the table of owners.
	owners group
	bytes  int64
	// crowd says that it is several owners, of which none has a notable part.
	crowd bool
	// hasQuietNeighbor says that some other owner has far less.
	hasQuietNeighbor bool
}

// overShare reports whether the holder gives way before the oldest records, which are age hours old.
// A crowd without a quiet neighbor is just the node's traffic.
func (h holder) overShare(total, age int64) bool {
	if h.hasQuietNeighbor {
		return h.bytes > total/2 || age < shortHours
	}
	return h.bytes > total/2 && !h.crowd
}

// heaviest finds the namespace that has most bytes, in that the family, and in that the owner. It
// stops early where none has a notable part, so an owner gains nothing by changing its name.
func (db *database) heaviest() (h holder, found bool) {
	const notable = 16 // A sixteenth.
	h.owners.where = `TRUE`
	for _, level := range []string{"namespace", "family", "name"} {
		var name string
		var bytes int64
		if !db.query(`SELECT `+level+`, sum(bytes) FROM owners WHERE `+h.owners.where+` GROUP BY 1 ORDER BY 2 DESC LIMIT 1`, h.owners.args...).scan(&name, &bytes) {
			return h, false
		}
		if h.crowd = bytes < h.bytes/notable; h.crowd {
			break
		}
		h.owners, h.bytes = h.owners.and(level+` = ?`, name), bytes
		switch level {
		case "namespace":
			h.name = name + "/*"
		case "family":
			h.name = strings.TrimSuffix(h.name, "*") + name + "*"
		default:
			h.name = name
		}
	}
	// The quiet ones of a crowd are spared.
	var mean int64
	db.query(`SELECT sum(bytes) / count(*) FROM owners WHERE `+h.owners.where, h.owners.args...).scan(&mean)
	h.owners = h.owners.and(`bytes >= ?`, mean/2)
	quiet := group{`NOT (` + h.owners.where + `)`, h.owners.args}.and(`bytes < ?`, h.bytes/4)
	db.query(`SELECT EXISTS (SELECT 1 FROM owners WHERE `+quiet.where+`)`, quiet.args...).scan(&h.hasQuietNeighbor)
	return h, true
}

// trim removes the oldest records of a holder, and notes the loss. The first event of each series
// and the objects stay, as long as they are less than half of what it has.
func (db *database) trim(h holder, limit int64) bool {
	all := group{`s.owner IN (SELECT id FROM owners WHERE ` + h.owners.where + `)`, h.owners.args}
	var firsts int64
	kept := all.and(`s.kind != ?`, flowKind)
	db.query(`SELECT ifnull(sum(length(shared) + ?), 0) FROM series s WHERE `+kept.where,
		append([]any{row{}.seriesCost() + row{}.cost()}, kept.args...)...).scan(&firsts)
	groups := []group{all}
	if firsts < h.bytes/2 {
		groups = []group{all.and(`(s.kind = ? OR NOT r.opens)`, flowKind), all}
	}

	for _, g := range groups {
		first, ok := db.firstHour(g)
		if !ok {
			continue
		}
		for _, gap := range db.remove(g, first, limit) {
			db.exec(`INSERT INTO losses VALUES (?, ?, ?)`+mergeLoss, h.name, gap.GetSince(), gap.GetUntil())
		}
		// The oldest losses beyond the bound become one, of no owner in particular.
		const beyond = `owner IN (SELECT owner FROM losses WHERE owner != '' ORDER BY until DESC, owner LIMIT -1 OFFSET ?)`
		db.exec(`INSERT INTO losses SELECT '', since, until FROM losses WHERE `+beyond+mergeLoss, maxLosses)
		db.exec(`DELETE FROM losses WHERE `+beyond, maxLosses)
		return true
	}
	return false
}

const mergeLoss = ` ON CONFLICT DO UPDATE SET since = min(since, excluded.since), until = max(until, excluded.until)`

// losses returns a gap for each holder that has been trimmed.
func (db *database) losses() (gaps []*nodev1.Gap) {
	var owner string
	var since, until int64
	for range db.query(`SELECT owner, since, until FROM losses`).each(&owner, &since, &until) {
		gaps = append(gaps, &nodev1.Gap{Since: since, Until: until, Cause: nodev1.GapCause_GAP_CAUSE_OVER_SHARE, Owner: owner})
	}
	return gaps
}

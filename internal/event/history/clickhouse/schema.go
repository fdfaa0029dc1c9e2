package clickhouse

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/event"
	"github.com/juneau-top/juneau-top/internal/event/history"
	"github.com/juneau-top/juneau-top/internal/filter"
)

// table names the one table, with the version of its schema. Another schema gets another
// table, so agents of two releases can write side by side.
func (db *Database) table() string { return "`" + db.name + "`.history_v1" }

// kind says what a row holds.
type kind string

const (
	eventRow  kind = "event"
	flowRow   kind = "flow"
	editRow   kind = "edit"
	objectRow kind = "object"
	// A run is spans of one day that follow each other without a break. Its first is a startRow.
	startRow kind = "start"
	spanRow  kind = "span"
	// A gapRow holds the gaps of a span, as a Coverage.
	gapRow kind = "gap"
)

// The columns, by their types. A row has them in this order.
var (
	recordColumns = []string{
		"cluster String", "node String", "store UInt64", "acknowledged UInt64",
		"kind String", "sequence UInt64", "hour UInt32", "time Int64", "first Int64", "last Int64",
		"body String", "words String", "role UInt8",
	}
	// These have the names of the filter's columns, and hold what [filter.Column.Stored] returns.
	textCells   = []string{"src_pod", "dst_pod", "src_workload", "dst_workload", "src_name", "dst_name", "service", "policy", "saddr", "daddr", "real_addr"}
	numberCells = []string{"hook", "reason", "verdict", "direction", "cause", "epoch", "proto", "sport", "dport", "real_port"}
	// Each of these also has an array, named backend_…, with its value for each backend of a flow.
	backendCells = []string{"dst_pod", "dst_workload", "dst_name", "daddr"}
	// In the order of countsOf.
	countColumns = []string{
		"opened", "connected", "refused", "unanswered", "resets", "denied", "revoked", "kernel_dropped", "audited",
		"handshakes", "handshake_us", "sent_bytes", "received_bytes",
	}
)

func countsOf(c *nodev1.FlowCounts) []*uint64 {
	return []*uint64{
		&c.Opened, &c.Connected, &c.Refused, &c.Unanswered, &c.Resets, &c.Denied, &c.Revoked, &c.KernelDropped, &c.Audited,
		&c.Handshakes, &c.HandshakeUs, &c.SentBytes, &c.ReceivedBytes,
	}
}

// formatEach formats each name.
func formatEach(format string, names []string) []string {
	all := make([]string, len(names))
	for i, name := range names {
		all[i] = fmt.Sprintf(format, name)
	}
	return all
}

func columnDefinitions() []string {
	return slices.Concat(recordColumns, formatEach("%s String", textCells), formatEach("%s Int64", numberCells),
		formatEach("backend_%s Array(String)", backendCells), formatEach("%s UInt64", countColumns))
}

// create makes the table. A record that was sent twice has the same key both times, so merges and
// SELECT … FINAL keep one of the two. The Pods are in the key since like rows then compress well.
func (db *Database) create(ctx context.Context) error {
	table := "CREATE TABLE IF NOT EXISTS " + db.table() + " (" + strings.Join(columnDefinitions(), ", ") + `)
		ENGINE = ReplacingMergeTree PARTITION BY intDiv(hour, 24)
		ORDER BY (kind, hour, cluster, node, src_pod, dst_pod, dport, time, store, sequence)`
	// A user who was given a database need not have the right to make one.
	if err := db.exec(ctx, table, nil); !errors.Is(err, errNoTable) {
		return err
	}
	if err := db.exec(ctx, "CREATE DATABASE IF NOT EXISTS `"+db.name+"`", nil); err != nil {
		return err
	}
	return db.exec(ctx, table, nil)
}

func (db *Database) insert(ctx context.Context, rows []byte) error {
	names := columnDefinitions()
	for i := range names {
		names[i], _, _ = strings.Cut(names[i], " ")
	}
	return db.exec(ctx, "INSERT INTO "+db.table()+" ("+strings.Join(names, ", ")+") FORMAT TabSeparated", rows)
}

// expire drops the days that ended longer ago than the retention. The server's clock
// decides, since one node's wrong clock must not erase the fleet's history.
func (db *Database) expire(ctx context.Context, retention time.Duration) error {
	var days []uint64
	err := db.query(ctx, fmt.Sprintf("SELECT DISTINCT intDiv(hour, 24) FROM %s WHERE hour < intDiv(toInt64(toUInt32(now())) - %d, 86400) * 24",
		db.table(), retention/time.Second), func(f *fields) bool {
		days = append(days, f.uint())
		return true
	})
	for i := 0; i < len(days) && err == nil; i++ {
		err = db.exec(ctx, fmt.Sprintf("ALTER TABLE %s DROP PARTITION %d", db.table(), days[i]), nil)
	}
	return err
}

// hourOf and dayOf count from 1970.
func hourOf(t int64) int64 { return max(t, 0) / int64(time.Hour) }
func dayOf(t int64) int64  { return hourOf(t) / 24 }

// row is a record as the table keeps it.
type row struct {
	kind     kind
	sequence uint64
	time     int64
	// first is when a span's run began, or the first of its gaps. last is when
	// a span ended, an event last repeated, or a flow last connected.
	first, last int64
	// body lacks what other columns hold, so that the bodies of one flow or one edit are equal.
	body  proto.Message
	words string
	role  nodev1.FlowRole
	// cells and backends are keyed by the names of the columns.
	cells    map[string]string
	backends map[string][]string
	counts   *nodev1.FlowCounts
}

var eventColumns, flowColumns = event.Columns(), history.FlowColumns()

// describe fills in the columns that filters read.
func (r *row) describe(columns []filter.Column, cells filter.Row) {
	r.cells, r.words = make(map[string]string, len(columns)), filter.StoredWords(columns, cells)
	for i := range columns {
		r.cells[columns[i].Name] = columns[i].Stored(cells.Value(i))
	}
}

// rowOf converts any record but a span.
func rowOf(record history.Record, node string) row {
	r := row{sequence: record.Sequence, time: record.Time}
	switch {
	case record.Event != nil:
		r.kind, r.body, r.last = eventRow, record.Event, max(record.Time, record.Event.GetLastTime())
		r.describe(eventColumns, &event.Row{Event: record.Event, Node: node})
	case record.Flow != nil:
		f := proto.CloneOf(record.Flow)
		r.kind, r.body, r.role, r.counts, r.last = flowRow, f, f.GetRole(), f.GetCounts(), f.GetLastConnected()
		f.Counts, f.LastConnected = nil, 0
		r.describe(flowColumns, &history.FlowRow{Flow: f, Dst: f.GetDst()})
		r.backends = map[string][]string{}
		for _, end := range f.GetBackends() {
			var backend row
			backend.describe(flowColumns, &history.FlowRow{Flow: f, Dst: end})
			for _, name := range backendCells {
				r.backends[name] = append(r.backends[name], filter.Quote(backend.cells[name]))
			}
			r.words += backend.words
		}
	case record.Edit != nil:
		e := proto.CloneOf(record.Edit)
		r.kind, r.body, r.last = editRow, e, e.GetTime()
		r.cells = map[string]string{"epoch": strconv.FormatUint(uint64(e.GetEpoch()), 10)}
		e.Time, e.Epoch = 0, 0
	case record.Object != nil:
		r.kind, r.body = objectRow, record.Object
		r.cells = map[string]string{"src_pod": filter.StoredText(history.ObjectName(record.Object))}
	}
	return r
}

// write writes the row as a line, after the fields that all of a batch share.
func (r *row) write(w io.Writer, shared string) error {
	body, err := proto.MarshalOptions{Deterministic: true}.Marshal(r.body)
	if err != nil {
		return err
	}
	line := fmt.Appendf(make([]byte, 0, 1024), "%s\t%s\t%d\t%d\t%d\t%d\t%d\t%s\t%s\t%d", shared,
		r.kind, r.sequence, hourOf(r.time), r.time, r.first, r.last, escaper.Replace(string(body)), escaper.Replace(r.words), r.role)
	for _, name := range textCells {
		line = append(append(line, '\t'), escaper.Replace(r.cells[name])...)
	}
	for _, name := range numberCells {
		line = append(append(line, '\t'), cmp.Or(r.cells[name], "-1")...)
	}
	for _, name := range backendCells {
		line = append(line, "\t["+strings.Join(r.backends[name], ",")+"]"...)
	}
	for _, count := range countsOf(cmp.Or(r.counts, &nodev1.FlowCounts{})) {
		line = strconv.AppendUint(append(line, '\t'), *count, 10)
	}
	_, err = w.Write(append(line, '\n'))
	return err
}

// filterTable tells a filter where the table keeps its columns.
func filterTable() filter.Table {
	table := filter.Table{Words: "words", Cells: map[string]string{"node": "node", "label": "reason"}}
	for _, name := range slices.Concat(textCells, numberCells) {
		table.Cells[name] = name
	}
	return table
}

// flowCondition holds if the filter does for a flow's own destination or for one of its backends.
func flowCondition(f *filter.Filter) filter.Condition {
	table := filterTable()
	own := f.SQL(table)
	for _, name := range backendCells {
		table.Cells[name] = "each_" + name
	}
	backend := f.SQL(table)
	if backend == own {
		return own
	}
	either := func(own, backend string) string {
		return fmt.Sprintf("(%s OR arrayExists((%s) -> %s, %s))", own,
			strings.Join(formatEach("each_%s", backendCells), ", "), backend, strings.Join(formatEach("backend_%s", backendCells), ", "))
	}
	return filter.Condition{Maybe: either(own.Maybe, backend.Maybe), Surely: either(own.Surely, backend.Surely)}
}

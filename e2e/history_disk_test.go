//go:build linux

package e2e

import (
	"database/sql"
	"os"
	"path/filepath"

	"google.golang.org/protobuf/proto"
	_ "modernc.org/sqlite" // The driver.

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/install"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/internal/policy/wire"
)

// written queries the history that a node would keep if its agent were killed now, and returns the first value, or nil.
// The agent cannot be asked, since its answers include what it has yet to write.
func (l *testLab) written(node, query, argument string) (value []byte) {
	l.t.Helper()
	env, err := l.Environment(l.t.Context(), "node/"+node)
	check(l.t, err)
	// The agent locks the file, so a copy is read.
	copied := l.t.TempDir()
	check(l.t, os.CopyFS(copied, os.DirFS(env[install.HistoryDirVariable])))
	db, err := sql.Open("sqlite", filepath.Join(copied, "history.db"))
	check(l.t, err)
	defer db.Close()
	if err := db.QueryRowContext(l.t.Context(), query, argument).Scan(&value); err != nil {
		l.t.Logf("the history of %s, for %s: %v", node, argument, err)
	}
	return value
}

// awaitWritten waits until a node's disk has these objects as they are in force, and so the edits that led there.
func (l *testLab) awaitWritten(node string, refs ...policy.Ref) {
	l.t.Helper()
	model, err := l.Model(l.t.Context())
	check(l.t, err)
	l.awaitFirstWrite(node)
	for _, ref := range refs {
		eventually(l.t, node+" to write "+ref.String(), func() bool {
			var stored nodev1.Object
			data := l.written(node, "SELECT object FROM in_force WHERE name = ?", ref.String())
			return proto.Unmarshal(data, &stored) == nil && proto.Equal(&stored, wire.Encode(model.Get(ref)))
		})
	}
}

// awaitFirstWrite waits until a node's history has its files, and a record in them.
func (l *testLab) awaitFirstWrite(node string) {
	l.t.Helper()
	eventually(l.t, node+" to write history", func() bool { return l.nodeStatus(node).GetHistory().GetSince() != 0 })
}

//go:build linux

package store

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"iter"
	"net/url"
	"os"

	_ "modernc.org/sqlite" // The driver.
)

// database is a connection that keeps its first error, and does nothing after it.
// No statement takes a context, since each is short.
type database struct {
	pool       *sql.DB
	conn       *sql.Conn
	statements map[string]*sql.Stmt
	err        error

	file os.FileInfo
	id   uint64
}

func openDatabase(path string) (*database, error) {
	pool, err := sql.Open("sqlite", "file:"+url.PathEscape(path))
	if err != nil {
		return nil, err
	}
	conn, err := pool.Conn(context.Background())
	if err != nil {
		return nil, errors.Join(err, pool.Close())
	}
	return &database{pool: pool, conn: conn, statements: map[string]*sql.Stmt{}}, nil
}

// close rolls back a transaction that is still open.
func (db *database) close() (err error) {
	for _, statement := range db.statements {
		err = errors.Join(err, statement.Close())
	}
	return errors.Join(err, db.conn.Close(), db.pool.Close())
}

// ok notes an error, and reports whether there has been none.
func (db *database) ok(err error) bool {
	if db.err == nil {
		db.err = err
	}
	return db.err == nil
}

// transact commits what change does, unless there is an error.
func (db *database) transact(change func()) {
	db.exec(`BEGIN IMMEDIATE`)
	change()
	db.exec(`COMMIT`)
}

// script runs statements that are not worth keeping prepared.
func (db *database) script(format string, args ...any) {
	if db.err == nil {
		_, db.err = db.conn.ExecContext(context.Background(), fmt.Sprintf(format, args...))
	}
}

func (db *database) prepare(query string) *sql.Stmt {
	if db.err == nil && db.statements[query] == nil {
		if statement, err := db.conn.PrepareContext(context.Background(), query); db.ok(err) {
			db.statements[query] = statement
		}
	}
	return db.statements[query]
}

// exec runs a statement, and returns the id of the row that it inserted.
func (db *database) exec(query string, args ...any) (id int64) {
	if statement := db.prepare(query); db.err == nil {
		if result, err := statement.ExecContext(context.Background(), args...); db.ok(err) {
			id, db.err = result.LastInsertId()
		}
	}
	return id
}

// result is a query that runs when it is read.
type result struct {
	db    *database
	query string
	args  []any
}

func (db *database) query(query string, args ...any) result { return result{db, query, args} }

// each scans one row after the other into the same variables, and yields its index.
func (r result) each(into ...any) iter.Seq[int] {
	return func(yield func(int) bool) {
		statement := r.db.prepare(r.query)
		if r.db.err != nil {
			return
		}
		rows, err := statement.QueryContext(context.Background(), r.args...)
		if !r.db.ok(err) {
			return
		}
		defer rows.Close()
		for i := 0; rows.Next(); i++ {
			if err := rows.Scan(into...); err != nil {
				r.db.ok(damage(err))
			}
			if r.db.err != nil || !yield(i) {
				return
			}
		}
		r.db.ok(rows.Err())
	}
}

// scan reads the first row, and reports whether there is one.
func (r result) scan(into ...any) bool {
	for range r.each(into...) {
		return true
	}
	return false
}

// column returns the values of a result that has one column.
func column[T int64 | string](r result) (values []T) {
	var value T
	for range r.each(&value) {
		values = append(values, value)
	}
	return values
}

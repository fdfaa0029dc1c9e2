//go:build linux

package store

import (
	_ "embed"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"syscall"

	"modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"
)

const (
	formatVersion = 1
	pageSize      = 4096

	fileName    = "history.db"
	damagedName = "damaged.db"
	// logSuffix is what SQLite adds to a file's name for its write-ahead log.
	logSuffix = "-wal"
)

//go:embed schema.sql
var schema string

var errDamaged = errors.New("the file is damaged")

func damage(cause error) error { return fmt.Errorf("%w: %w", errDamaged, cause) }

// isDamage tells a fault of the file's content from one of the disk, which may pass.
func isDamage(err error) bool {
	if e, ok := errors.AsType[*sqlite.Error](err); ok {
		// The statements are fixed, so a plain error means that a table is not as it was made.
		switch e.Code() & 0xff {
		case sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_CONSTRAINT, sqlite3.SQLITE_ERROR:
			return true
		}
	}
	return errors.Is(err, errDamaged)
}

func (s *Store) path(name string) string { return filepath.Join(s.config.Dir, name) }

// size returns the bytes of a file and its log.
func (s *Store) size(name string) int64 {
	return sizeOf(s.path(name)) + sizeOf(s.path(name+logSuffix))
}

func sizeOf(path string) int64 {
	info, err := os.Stat(path)
	if err != nil {
		return 0
	}
	return info.Size()
}

// connect opens the file unless it is open, and creates it if there is none.
func (s *Store) connect() error {
	if s.db != nil {
		return nil
	}
	if err := os.MkdirAll(s.config.Dir, 0o700); err != nil {
		return err
	}
	// SQLite would let everyone read a file that it creates. The log gets the file's mode.
	path := s.path(fileName)
	if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) {
		file, err := os.OpenFile(path, os.O_CREATE, 0o600)
		if err != nil {
			return err
		}
		_ = file.Close() // Nothing was written.
	}
	db, err := openDatabase(path)
	if err != nil {
		return err
	}
	db.file, db.err = os.Stat(path)
	db.setUp(s.logRoom())
	if s.db = db; db.err == nil {
		s.publish()
	}
	if db.err != nil {
		_ = s.disconnect() // The first error says more.
	}
	return db.err
}

func (db *database) setUp(logRoom int64) {
	// The exclusive lock keeps a second agent out. It also spares SQLite its mapped index of
	// the log, with which a failing disk would kill the process.
	db.script(`PRAGMA locking_mode = EXCLUSIVE`)
	var version int
	if db.query(`PRAGMA user_version`).scan(&version); version > formatVersion {
		db.ok(fmt.Errorf("%s has format version %d, and this agent reads up to %d: upgrade the agent, or remove the file", fileName, version, formatVersion))
	}
	if version == 0 {
		db.script(`PRAGMA page_size = %d; PRAGMA auto_vacuum = INCREMENTAL`, pageSize)
	}
	// Each commit is synced, or a power loss could give out a sequence number twice.
	db.script(`PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA wal_autocheckpoint = %d;
		PRAGMA cache_size = -1024; PRAGMA temp_store = MEMORY; PRAGMA cell_size_check = ON`, max(1, logRoom/4/pageSize))
	if version == 0 {
		db.transact(func() {
			db.script(`%s; PRAGMA user_version = %d`, schema, formatVersion)
			db.exec(`INSERT INTO store VALUES (?, 0, FALSE)`, 1+rand.Int64N(math.MaxInt64))
		})
	}
	if !db.query(`SELECT id FROM store`).scan(&db.id) {
		db.ok(errDamaged)
	}
}

func (s *Store) disconnect() error {
	db := s.db
	if s.db = nil; db == nil {
		return nil
	}
	return db.close()
}

// checkPresent fails if the open file was removed or replaced, since what is written to it would be lost.
func (s *Store) checkPresent(db *database) {
	if info, err := os.Stat(s.path(fileName)); err != nil || !os.SameFile(info, db.file) {
		db.ok(fmt.Errorf("%s was removed while in use", fileName))
	}
}

// setAside renames a damaged file, in the place of an earlier one.
func (s *Store) setAside(cause error) error {
	if err := s.removeDamaged(); err != nil {
		return err
	}
	// The log goes first, so that it never meets a new file.
	for _, suffix := range []string{logSuffix, ""} {
		if err := os.Rename(s.path(fileName+suffix), s.path(damagedName+suffix)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	s.damaged++
	s.publish()
	s.config.Log.Error("history is damaged, and starts anew", "kept_as", s.path(damagedName), "err", cause)
	return nil
}

func (s *Store) removeDamaged() error {
	return errors.Join(os.RemoveAll(s.path(damagedName)), os.RemoveAll(s.path(damagedName+logSuffix)))
}

// Remove deletes the files of a store that is closed, and then its folder unless that holds something else.
func Remove(dir string) error {
	s := New(Config{Dir: dir})
	// A journal is left only by a crash while the file is made.
	err := errors.Join(s.removeDamaged(), os.RemoveAll(s.path(fileName+logSuffix)), os.RemoveAll(s.path(fileName+"-journal")), os.RemoveAll(s.path(fileName)))
	if err != nil {
		return fmt.Errorf("remove the history: %w", err)
	}
	_ = syscall.Rmdir(dir) // It may also be a mount point.
	return nil
}

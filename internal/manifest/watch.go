package manifest

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/fsnotify/fsnotify"
)

const (
	// quiet is how long the folder must rest before it is read, so that the steps
	// of one save count as one change.
	quiet = 50 * time.Millisecond
	// patience bounds the wait for a folder that never rests.
	patience = time.Second
	// recheck catches what sends no event, such as a folder that was unreadable,
	// a network file system, or a link further up the path.
	recheck = 10 * time.Second
	// tries bounds the readings of a folder that keeps changing.
	tries = 5
)

// Watch loads a folder, with its subfolders if recursive, and again after each change to its manifests. It calls
// changed with either a Bundle or the error of [Load], on the caller's goroutine.
// It returns nil once ctx ends, and an error only if it cannot watch.
func Watch(ctx context.Context, dir string, recursive bool, changed func(*Bundle, error)) error {
	abs, err := filepath.Abs(dir)
	if err != nil {
		return fmt.Errorf("watch %s: %w", dir, err)
	}
	events, err := fsnotify.NewWatcher()
	if err != nil {
		return fmt.Errorf("watch %s: %w", dir, err)
	}
	defer events.Close()
	w := &watcher{dir: abs, events: events}
	if err := w.arm(); err != nil {
		return fmt.Errorf("watch %s: %w", dir, err)
	}
	for last := ""; ; {
		in, state := readSteady(dir, recursive)
		for i := 0; i < tries && recursive && !maps.Equal(w.folders, in.folders); i++ {
			// A new folder is watched first, and then read again. That may find another in it.
			w.folders = in.folders
			_ = w.arm()
			in, state = readSteady(dir, recursive)
		}
		if state != last {
			last = state
			changed(in.load())
		}
		if !w.wait(ctx) {
			return nil
		}
		// A folder that is gone shows in the reading, and its parent tells when it is back.
		_ = w.arm()
	}
}

// readSteady reads until two readings agree, so that a swap of the whole folder
// never yields old files mixed with new. The state tells readings apart.
func readSteady(dir string, recursive bool) (in *input, state string) {
	for range tries {
		before := state
		in = Files{[]string{dir}, recursive}.read(nil)
		in.watched = true
		if state = revision(in.files) + Problems(in.errors).Error() + fmt.Sprint(in.warnings); state == before {
			return in, state
		}
	}
	in.fail(Problem{File: dir, Message: "the files keep changing while they are read"})
	return in, "unsteady"
}

type watcher struct {
	dir    string
	events *fsnotify.Watcher
	// real is dir without links, and targets are the files that its links lead to.
	real    string
	targets []string
	// folders are all that a recursive reading found.
	folders map[string]bool
}

// arm watches the folder as it is now, its parent, and the folders of targets.
func (w *watcher) arm() error {
	if parent, err := filepath.EvalSymlinks(filepath.Dir(w.dir)); err == nil {
		w.dir = filepath.Join(parent, filepath.Base(w.dir))
	}
	w.real, w.targets = "", nil
	folders := slices.AppendSeq([]string{filepath.Dir(w.dir)}, maps.Keys(w.folders))
	resolved, err := filepath.EvalSymlinks(w.dir)
	if err == nil {
		w.real = resolved
		err = w.events.Add(w.real)
	}
	entries, _ := os.ReadDir(w.real)
	for _, entry := range entries {
		if entry.Type()&os.ModeSymlink == 0 || !isManifest(entry.Name()) {
			continue
		}
		if target, err := filepath.EvalSymlinks(filepath.Join(w.real, entry.Name())); err == nil {
			w.targets = append(w.targets, target)
			folders = append(folders, filepath.Dir(target))
		}
	}
	// These only make a change show sooner than the next recheck.
	for _, folder := range folders {
		_ = w.events.Add(folder)
	}
	for _, folder := range w.events.WatchList() {
		if folder != w.real && !slices.Contains(folders, folder) {
			_ = w.events.Remove(folder)
		}
	}
	if pathErr, ok := errors.AsType[*os.PathError](err); ok {
		return pathErr.Err
	}
	return err
}

// wait returns when it is time to read again, or false once ctx ends.
func (w *watcher) wait(ctx context.Context) bool {
	timer := time.NewTimer(recheck)
	defer timer.Stop()
	var deadline time.Time
	for {
		select {
		case <-ctx.Done():
			return false
		case <-timer.C:
			return true
		case <-w.events.Errors: // Whatever went wrong, the cure is to read again.
		case event := <-w.events.Events:
			if !w.matters(event.Name) {
				continue
			}
		}
		if deadline.IsZero() {
			deadline = time.Now().Add(patience)
		}
		timer.Reset(min(quiet, time.Until(deadline)))
	}
}

func (w *watcher) matters(path string) bool {
	// The kubelet updates a ConfigMap by pointing this link at a new folder.
	const configMapLink = "..data"
	name := filepath.Base(path)
	return path == w.dir || path == w.real || slices.Contains(w.targets, path) || w.folders[filepath.Dir(path)] && !isHidden(name) ||
		filepath.Dir(path) == w.real && (isManifest(name) || name == configMapLink)
}

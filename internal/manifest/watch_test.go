//go:build unix

package manifest

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

// watch returns a function that waits for a Bundle whose first object, or an
// error whose text, contains want. It gives up before a recheck could help.
func watch(t *testing.T, dir string, recursive bool) func(want string) *Bundle {
	type reading struct {
		bundle *Bundle
		err    error
	}
	readings, done := make(chan reading, 100), make(chan error)
	go func() {
		done <- Watch(t.Context(), dir, recursive, func(b *Bundle, err error) { readings <- reading{b, err} })
	}()
	t.Cleanup(func() { must(t, <-done) })
	return func(want string) *Bundle {
		t.Helper()
		for timeout := time.After(recheck - time.Second); ; {
			select {
			case r := <-readings:
				if r.err != nil && strings.Contains(r.err.Error(), want) ||
					r.err == nil && len(r.bundle.Objects) > 0 && r.bundle.Objects[0].Ref().String() == want {
					return r.bundle
				}
			case <-timeout:
				t.Fatalf("never saw %s", want)
			}
		}
	}
}

func must(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

func vpc(name string) string { return juneau("Vpc", name, "{}") }

func TestWatchFollowsSavesAndIgnoresEditorFiles(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, "a.yaml")
	for _, junk := range []string{".a.yaml.swp", "a.yaml~", "#a.yaml#", ".#a.yaml", "4913"} {
		write(t, filepath.Join(dir, junk), "{")
	}
	write(t, path, vpc("one"))
	await := watch(t, dir, false)
	first := await("Vpc/one")
	if loaded, err := Load([]string{dir}, nil); err != nil || loaded.Revision != first.Revision {
		t.Errorf("Load and Watch disagree on the revision (%v)", err)
	}
	write(t, path, "")
	await("the file is empty")
	write(t, path+".tmp", vpc("two"))
	must(t, os.Rename(path+".tmp", path))
	if await("Vpc/two").Revision == first.Revision {
		t.Error("the revision did not change")
	}
}

func TestWatchFollowsAConfigMap(t *testing.T) {
	dir := t.TempDir()
	swap := func(name string) {
		write(t, filepath.Join(dir, ".."+name, "a.yaml"), vpc(name))
		must(t, os.Symlink(".."+name, filepath.Join(dir, "..data_tmp")), os.Rename(filepath.Join(dir, "..data_tmp"), filepath.Join(dir, "..data")))
	}
	swap("one")
	must(t, os.Symlink("..data/a.yaml", filepath.Join(dir, "a.yaml")))
	await := watch(t, dir, false)
	await("Vpc/one")
	for _, name := range []string{"two", "three"} {
		swap(name)
		await("Vpc/" + name)
	}
}

func TestWatchFollowsAFolderThatIsReplaced(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "manifests")
	write(t, filepath.Join(dir, "a.yaml"), vpc("one"))
	await := watch(t, dir, false)
	await("Vpc/one")
	must(t, os.Rename(dir, dir+".old"))
	await("no such file")
	for _, name := range []string{"two", "three"} {
		write(t, filepath.Join(dir, "a.yaml"), vpc(name))
		await("Vpc/" + name)
	}
}

func TestWatchFollowsSubfoldersThatComeAndGo(t *testing.T) {
	dir := t.TempDir()
	write(t, filepath.Join(dir, "a.yaml"), vpc("top"))
	await := watch(t, dir, true)
	await("Vpc/top")
	deep := filepath.Join(dir, "team", "policy", "b.yaml")
	for range 2 {
		for _, name := range []string{"added", "edited"} {
			write(t, deep, vpc(name))
			await("Vpc/" + name)
		}
		must(t, os.RemoveAll(filepath.Join(dir, "team")))
		await("Vpc/top")
	}
}

func TestWatchRefusesAMissingFolder(t *testing.T) {
	if err := Watch(t.Context(), filepath.Join(t.TempDir(), "gone"), false, nil); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("got %v", err)
	}
}

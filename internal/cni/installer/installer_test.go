//go:build linux

package installer

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

const (
	primary = `{
  "name": "pods", "cniVersion": "1.0.0", "x-big": 12345678901234567890,
  "plugins": [
    {"type": "ptp", "x-note": "<plugins> ]"}
  ]
}
`
	chained = `{
  "name": "pods", "cniVersion": "1.0.0", "x-big": 12345678901234567890,
  "plugins": [
    {"type": "ptp", "x-note": "<plugins> ]"},
    {"type":"juneau-cni"}
  ]
}
`
	plain   = `{"cniVersion":"0.3.1","name":"pods","type":"bridge","x":1}`
	standIn = `{
  "cniVersion": "0.3.1",
  "name": "pods",
  "plugins": [
    {
      "cniVersion": "0.3.1",
      "name": "pods",
      "type": "bridge",
      "x": 1
    },
    {"type":"juneau-cni"}
  ]
}
`
)

// files maps the names in a folder to their content.
type files map[string]string

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (f files) write(t *testing.T, dir string) {
	t.Helper()
	must(t, os.MkdirAll(dir, 0o755))
	for name, content := range f {
		must(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o640))
	}
}

func read(dir string) files {
	f := files{}
	entries, _ := os.ReadDir(dir)
	for _, e := range entries {
		data, _ := os.ReadFile(filepath.Join(dir, e.Name()))
		f[e.Name()] = string(data)
	}
	return f
}

func (f files) expect(t *testing.T, dir string) {
	t.Helper()
	if got := read(dir); !maps.Equal(got, f) {
		t.Fatalf("folder holds %q\nwant %q", got, f)
	}
}

func (f files) await(t *testing.T, dir string) {
	t.Helper()
	for deadline := time.Now().Add(20 * time.Second); !maps.Equal(read(dir), f); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			f.expect(t, dir)
		}
	}
}

func newInstaller(t *testing.T) (in Installer, executable string) {
	dir := t.TempDir()
	files{"self": "new"}.write(t, dir)
	return Installer{
		BinDir: filepath.Join(dir, "bin"), ConfDir: filepath.Join(dir, "net.d"), Log: slog.New(slog.DiscardHandler),
	}, filepath.Join(dir, "self")
}

func (in Installer) once(executable string) error {
	_, _, err := in.reconcile(executable)
	return err
}

func TestUninstallUndoesInstallByteForByte(t *testing.T) {
	for name, c := range map[string]struct{ before, changes files }{
		"only the first file": {
			files{"05.bak": primary, "10.conflist": primary, "20.conflist": primary, "30.conf": plain},
			files{"10.conflist": chained},
		},
		"a plain .conf": {files{"10.conf": plain, "20.conflist": primary}, files{"10-with-juneau-cni.conflist": standIn}},
		"a plain .json": {files{"10.json": plain}, files{"10-with-juneau-cni.conflist": standIn}},
	} {
		t.Run(name, func(t *testing.T) {
			in, self := newInstaller(t)
			c.before.write(t, in.ConfDir)
			after := maps.Clone(c.before)
			maps.Copy(after, c.changes)
			for range 2 {
				must(t, in.once(self))
				after.expect(t, in.ConfDir)
			}
			for range 2 {
				must(t, in.Uninstall(false))
				c.before.expect(t, in.ConfDir)
			}
			files{pluginType: "new"}.expect(t, in.BinDir)
			must(t, in.Uninstall(true))
			files{}.expect(t, in.BinDir)
		})
	}
}

func TestUnusableFileIsLeftAsItIs(t *testing.T) {
	for content, cause := range map[string]string{
		"":                             "unexpected end",
		primary[:60]:                   "unexpected end",
		primary + "}":                  "invalid character",
		`[]`:                           "not a network configuration",
		`{"plugins":[{"type":"ptp"}]}`: "no name",
		`{"name":"a","plugins":[]}`:    "no plugins",
		`{"name":"a","plugins":{}}`:    "not a list",
		`{"name":"a","plugins":[1]}`:   "plugin 1 has no type",
		strings.Replace(primary, "1.0", "9.0", 1): `cniVersion "9.0.0"`,
	} {
		in, self := newInstaller(t)
		before := files{"10.conflist": content, "20.conflist": primary}
		before.write(t, in.ConfDir)
		if err := in.once(self); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%q: got %v, want %q", content, err, cause)
		}
		must(t, in.Uninstall(false))
		before.expect(t, in.ConfDir)
	}
}

func TestFileThatStaysBrokenIsPassedOver(t *testing.T) {
	in, self := newInstaller(t)
	must(t, in.installBinary(self)) // It waits for the disk, and the file would age meanwhile.
	files{"10.conflist": "{", "20.conflist": primary}.write(t, in.ConfDir)
	for _, c := range []struct {
		age    time.Duration
		second string
	}{{-time.Second, primary}, {time.Hour, chained}} {
		must(t, os.Chtimes(filepath.Join(in.ConfDir, "10.conflist"), time.Time{}, time.Now().Add(-c.age)))
		if in.once(self) == nil {
			t.Error("the broken file is not reported")
		}
		files{"10.conflist": "{", "20.conflist": c.second}.expect(t, in.ConfDir)
	}
}

func TestEntryKeepsItsPlace(t *testing.T) {
	const list = `{"name":"a","plugins":[{"type":"ptp"},{"type":"juneau-cni","socket":"/a"},{"type":"later"}]}`
	for socket, want := range map[string]string{"": list, "/a": list, "/b": strings.Replace(list, "/a", "/b", 1)} {
		if got, err := chain([]byte(list), socket); err != nil || string(got) != want {
			t.Errorf("socket %q: got %s, %v", socket, got, err)
		}
	}
	if got, err := unchain([]byte(list)); err != nil || string(got) != `{"name":"a","plugins":[{"type":"ptp"},{"type":"later"}]}` {
		t.Errorf("unchain: got %s, %v", got, err)
	}
}

func TestEditKeepsLinkAndMode(t *testing.T) {
	in, self := newInstaller(t)
	files{"real": primary}.write(t, in.ConfDir)
	must(t, os.Chmod(filepath.Join(in.ConfDir, "real"), 0o664))
	must(t, os.Symlink("real", filepath.Join(in.ConfDir, "10.conflist")))
	must(t, in.once(self))
	files{"real": chained, "10.conflist": chained}.expect(t, in.ConfDir)
	for path, want := range map[string]os.FileMode{filepath.Join(in.ConfDir, "real"): 0o664, in.binary(): 0o755} {
		info, err := os.Stat(path)
		must(t, err)
		if info.Mode() != want {
			t.Errorf("%s has mode %v, want %v", path, info.Mode(), want)
		}
	}
}

func TestEditYieldsToAnotherWriter(t *testing.T) {
	dir := t.TempDir()
	files{"a": "old"}.write(t, dir)
	path := filepath.Join(dir, "a")
	_, err := derive(path, path, func(_, _ []byte) ([]byte, error) {
		files{"a": "theirs"}.write(t, dir)
		return []byte("ours"), nil
	})
	if !errors.Is(err, errChanged) {
		t.Errorf("got %v", err)
	}
	files{"a": "theirs"}.expect(t, dir)
}

func TestRunFollowsThePrimaryCNI(t *testing.T) {
	in, self := newInstaller(t)
	// An upgrade, during which the agent is away.
	in.Socket = filepath.Join(t.TempDir(), "s")
	chained, standIn := withSocket(chained, in.Socket), withSocket(standIn, in.Socket)
	installed := files{pluginType: "new", markerName: ""}
	files{pluginType: "old", markerName: ""}.write(t, in.BinDir)
	files{}.write(t, in.ConfDir)
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	done := make(chan error, 1)
	go func() { done <- in.Run(ctx, self) }()
	installed.await(t, in.BinDir)

	// The primary CNI arrives, and later writes its file again.
	for range 2 {
		files{"20.conflist": primary}.write(t, in.ConfDir)
		files{"20.conflist": chained}.await(t, in.ConfDir)
	}

	files{"10.conf": plain}.write(t, in.ConfDir)
	files{"10.conf": plain, "10-with-juneau-cni.conflist": standIn, "20.conflist": chained}.await(t, in.ConfDir)

	must(t, os.Remove(in.binary()))
	must(t, os.Remove(filepath.Join(in.ConfDir, "10.conf")))
	files{"20.conflist": chained}.await(t, in.ConfDir)
	installed.await(t, in.BinDir)

	stop()
	must(t, <-done)
	files{"20.conflist": chained}.expect(t, in.ConfDir)
	installed.expect(t, in.BinDir)
}

func TestAgentBinaryStaysOnTheNodeUntilUninstall(t *testing.T) {
	in, self := newInstaller(t)
	files{"agent": "glass"}.write(t, filepath.Dir(self))
	files{"juneau-node": "older"}.write(t, in.BinDir)
	in.Agent, in.Socket = filepath.Join(filepath.Dir(self), "agent"), filepath.Join(t.TempDir(), "none.sock")
	// The copy does not wait for an agent.
	stopped, stop := context.WithCancel(t.Context())
	stop()
	must(t, in.Run(stopped, self))
	files{pluginType: "new", "juneau-node": "glass"}.expect(t, in.BinDir)

	must(t, in.Uninstall(false))
	files{pluginType: "new"}.expect(t, in.BinDir)

	in.Agent += "-missing"
	must(t, in.Run(stopped, self))
	files{pluginType: "new"}.expect(t, in.BinDir)
}

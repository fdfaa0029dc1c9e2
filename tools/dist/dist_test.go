package main

import (
	"archive/zip"
	"crypto/sha256"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestWindowsGetsAZipThatMatchesItsChecksum(t *testing.T) {
	a := Archive{Version: "v1", OS: "windows", Arch: "arm64", Time: time.Unix(1e9, 0), Files: []File{{"juneau-top.exe", 0o755, []byte("MZ")}}}
	saved, checksum, err := a.Save(t.TempDir())
	check(t, err)
	content, err := os.ReadFile(saved)
	check(t, err)
	if want := fmt.Sprintf("%x  juneau-top_v1_windows_arm64.zip\n", sha256.Sum256(content)); checksum != want {
		t.Errorf("got %q, want %q", checksum, want)
	}
	unzipped, err := zip.OpenReader(saved)
	check(t, err)
	defer unzipped.Close()
	if got, err := fs.ReadFile(unzipped, "juneau-top_v1_windows_arm64/juneau-top.exe"); string(got) != "MZ" {
		t.Errorf("the program reads as %q, %v", got, err)
	}
}

func TestEveryLinkedModuleNeedsALicence(t *testing.T) {
	folder := func(files ...string) string {
		dir := t.TempDir()
		for _, name := range files {
			check(t, os.WriteFile(filepath.Join(dir, name), []byte("Licence: MIT"), 0o644))
		}
		return dir
	}
	dirs := map[string]string{"go": folder("LICENSE"), "a": folder("LICENSE.txt", "NOTICE", "README.md", "license.go"), "b": folder("README.md"), "bare": folder("main.go")}

	a := Archive{Modules: []string{"b", "a"}}
	check(t, a.AddLicences(dirs))
	var got []string
	for _, f := range a.Files {
		got = append(got, f.Path)
	}
	if want := []string{"licenses/a/LICENSE.txt", "licenses/a/NOTICE", "licenses/b/README.md", "licenses/go/LICENSE"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}

	a = Archive{Modules: []string{"bare"}}
	if err := a.AddLicences(dirs); err == nil || !strings.Contains(err.Error(), "bare has no licence") {
		t.Errorf("got %v, want a refusal", err)
	}
}

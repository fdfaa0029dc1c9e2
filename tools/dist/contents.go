package main

import (
	"bytes"
	"debug/buildinfo"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
)

// documents are the files and folders of the source tree that every archive holds.
var documents = []string{"README.md", "LICENSE", "bpf/LICENSE", "bpf/LICENSE.GPL-2.0", "docs", "screenshots", "deploy"}

// Collect returns the archive of the programs in the folder bin, with the licences,
// manual and manifests of the source tree. The programs say which platform it is for.
func Collect(source fs.FS, bin, version string) (Archive, error) {
	a := Archive{Version: version}
	client := filepath.Join(bin, "juneau-top")
	if _, err := os.Stat(client + ".exe"); err == nil {
		client += ".exe"
	}
	if err := a.addProgram(client); err != nil {
		return a, err
	}
	if a.OS == "linux" {
		if err := errors.Join(a.addProgram(filepath.Join(bin, "juneau-node")), a.addProgram(filepath.Join(bin, "juneau-cni"))); err != nil {
			return a, err
		}
	}
	for _, root := range documents {
		err := fs.WalkDir(source, root, func(name string, entry fs.DirEntry, err error) error {
			if err != nil || entry.IsDir() {
				return err
			}
			content, err := fs.ReadFile(source, name)
			a.Files = append(a.Files, File{Path: name, Mode: 0o644, Content: content})
			return err
		})
		if err != nil {
			return a, err
		}
	}
	return a, nil
}

func (a *Archive) addProgram(path string) error {
	content, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	info, err := buildinfo.Read(bytes.NewReader(content))
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	settings := map[string]string{}
	for _, s := range info.Settings {
		settings[s.Key] = s.Value
	}
	goos, arch := settings["GOOS"], settings["GOARCH"]
	if a.OS != "" && (goos != a.OS || arch != a.Arch) {
		return fmt.Errorf("%s is for %s/%s, and the programs beside it for %s/%s", path, goos, arch, a.OS, a.Arch)
	}
	a.OS, a.Arch = goos, arch
	for _, module := range info.Deps {
		if !slices.Contains(a.Modules, module.Path) {
			a.Modules = append(a.Modules, module.Path)
		}
	}
	a.Files = append(a.Files, File{Path: filepath.Base(path), Mode: 0o755, Content: content})
	return nil
}

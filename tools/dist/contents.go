package main

import (
	"bytes"
	"debug/buildinfo"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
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

var (
	licenceName = regexp.MustCompile(`(?i)^(licen[cs]e|copying|notice|patents)([.-](md|txt|mit|apache|bsd|libyaml))?$`)
	readmeName  = regexp.MustCompile(`(?i)^readme(\.md)?$`)
	licenceWord = regexp.MustCompile(`(?i)licen[cs]e`)
)

// AddLicences adds, under licenses/, the terms of Go and of every module that the
// programs link. dirs has the folder of each module, and of "go".
func (a *Archive) AddLicences(dirs map[string]string) error {
	for _, module := range slices.Sorted(slices.Values(append([]string{"go"}, a.Modules...))) {
		if dirs[module] == "" {
			return fmt.Errorf("the source of %s is not downloaded", module)
		}
		files, err := readMatching(dirs[module], licenceName)
		if err == nil && len(files) == 0 {
			// Some modules give their terms in the README alone.
			files, err = readMatching(dirs[module], readmeName)
			files = slices.DeleteFunc(files, func(f File) bool { return !licenceWord.Match(f.Content) })
		}
		if err != nil {
			return err
		}
		if len(files) == 0 {
			return fmt.Errorf("%s has no licence in %s", module, dirs[module])
		}
		for _, f := range files {
			f.Path = path.Join("licenses", module, f.Path)
			a.Files = append(a.Files, f)
		}
	}
	return nil
}

func readMatching(dir string, name *regexp.Regexp) ([]File, error) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	var files []File
	for _, entry := range entries {
		if entry.IsDir() || !name.MatchString(entry.Name()) {
			continue
		}
		content, err := os.ReadFile(filepath.Join(dir, entry.Name()))
		if err != nil {
			return nil, err
		}
		files = append(files, File{Path: entry.Name(), Mode: 0o644, Content: content})
	}
	return files, nil
}

package main

import (
	"fmt"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
)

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

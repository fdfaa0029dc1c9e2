// Package docs_test checks the Markdown of the whole repository.
package docs_test

import (
	"fmt"
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/fstest"
)

var (
	fenced      = regexp.MustCompile("(?ms)^ *```.*?^ *```")
	inlineCode  = regexp.MustCompile("`[^`]*`")
	link        = regexp.MustCompile(`\]\(([^)\s]+)[^)]*\)`)
	heading     = regexp.MustCompile(`(?m)^#+ (.+)$`)
	punctuation = regexp.MustCompile(`[^\pL\pN _-]`)
)

func TestLinksResolve(t *testing.T) {
	for _, fault := range brokenLinks(t, os.DirFS("..")) {
		t.Error(fault)
	}
}

func TestBrokenLinksAreFound(t *testing.T) {
	got := brokenLinks(t, fstest.MapFS{
		"README.md": {Data: []byte("# Top\n[a](docs/a.md#a-pods-veth) [b](docs/a.md#twice-1) [c](#top) [d](docs) [e](https://example.com)\n" +
			"`[code](none.md)` [f](none.md) [g](docs/a.md#comment) [h](#twice)\n")},
		"docs/a.md": {Data: []byte("# A Pod's `veth`\n## Twice\n## Twice\n```sh\n# comment\n```\n[up](../README.md) ![i](a.png)\n")},
	})
	want := []string{
		"README.md: none.md: no such file",
		"README.md: docs/a.md#comment: no such heading",
		"README.md: #twice: no such heading",
		"docs/a.md: a.png: no such file",
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

// brokenLinks describes each relative link that leads to no file or heading.
func brokenLinks(t *testing.T, root fs.FS) (faults []string) {
	err := fs.WalkDir(root, ".", func(page string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case page == ".git" && entry.IsDir(), page == "dist":
			return fs.SkipDir
		case path.Ext(page) != ".md":
			return nil
		}
		for _, match := range link.FindAllStringSubmatch(inlineCode.ReplaceAllString(prose(t, root, page), ""), -1) {
			if strings.Contains(match[1], ":") {
				continue
			}
			file, anchor, _ := strings.Cut(match[1], "#")
			target := page
			if file != "" {
				target = path.Join(path.Dir(page), file)
			}
			if _, err := fs.Stat(root, target); err != nil {
				faults = append(faults, fmt.Sprintf("%s: %s: no such file", page, match[1]))
			} else if anchor != "" && !slices.Contains(anchors(prose(t, root, target)), anchor) {
				faults = append(faults, fmt.Sprintf("%s: %s: no such heading", page, match[1]))
			}
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	return faults
}

// prose returns a page without its blocks of code.
func prose(t *testing.T, root fs.FS, page string) string {
	text, err := fs.ReadFile(root, page)
	if err != nil {
		t.Fatal(err)
	}
	return fenced.ReplaceAllString(string(text), "")
}

// anchors names a page's headings as GitHub does.
func anchors(prose string) (names []string) {
	seen := map[string]int{}
	for _, match := range heading.FindAllStringSubmatch(prose, -1) {
		name := strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(match[1]), ""), " ", "-")
		repeats := seen[name]
		seen[name]++
		if repeats > 0 {
			name = fmt.Sprintf("%s-%d", name, repeats)
		}
		names = append(names, name)
	}
	return names
}

func TestIndexListsEveryPage(t *testing.T) {
	docs := os.DirFS(".")
	pages, err := fs.Glob(docs, "*/*.md")
	if err != nil || len(pages) == 0 {
		t.Fatalf("found the pages %q: %v", pages, err)
	}
	for _, page := range pages {
		if !strings.Contains(prose(t, docs, "README.md"), "("+page+")") {
			t.Errorf("docs/README.md does not list %s", page)
		}
	}
}

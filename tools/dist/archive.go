package main

import (
	"archive/tar"
	"archive/zip"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
	"time"

	"github.com/klauspost/compress/gzip"
)

// Archive is the release for one platform. It unpacks into one folder of its own name.
type Archive struct {
	Version string
	// OS and Arch are values of GOOS and GOARCH.
	OS, Arch string
	// Time dates every file, so that the same files always give the same bytes.
	Time  time.Time
	Files []File

	// Modules are the paths of the Go modules that the programs link.
	Modules []string
}

// File is a member of an archive.
type File struct {
	// Path has slashes, and is relative to the archive's folder.
	Path    string
	Mode    fs.FileMode
	Content []byte
}

// Folder names the folder that the archive unpacks into.
func (a Archive) Folder() string {
	return fmt.Sprintf("juneau-top_%s_%s_%s", strings.ReplaceAll(a.Version, "/", "-"), a.OS, a.Arch)
}

// Save writes the archive into dir. It returns its path, and its line for a list of
// checksums in the format of sha256sum.
func (a Archive) Save(dir string) (saved, checksum string, err error) {
	name, write := a.Folder()+".tar.gz", a.writeTar
	if a.OS == "windows" {
		name, write = a.Folder()+".zip", a.writeZip
	}
	saved = filepath.Join(dir, name)
	f, err := os.Create(saved)
	if err != nil {
		return "", "", err
	}
	sum := sha256.New()
	if err := errors.Join(write(io.MultiWriter(f, sum)), f.Close()); err != nil {
		return "", "", errors.Join(fmt.Errorf("write %s: %w", saved, err), os.Remove(saved))
	}
	return saved, fmt.Sprintf("%x  %s\n", sum.Sum(nil), name), nil
}

func (a Archive) writeTar(w io.Writer) error {
	zipper := gzip.NewWriter(w)
	out := tar.NewWriter(zipper)
	for _, f := range a.Files {
		header := tar.Header{Name: path.Join(a.Folder(), f.Path), Mode: int64(f.Mode), Size: int64(len(f.Content)), ModTime: a.Time}
		if err := out.WriteHeader(&header); err != nil {
			return err
		}
		if _, err := out.Write(f.Content); err != nil {
			return err
		}
	}
	return errors.Join(out.Close(), zipper.Close())
}

func (a Archive) writeZip(w io.Writer) error {
	out := zip.NewWriter(w)
	for _, f := range a.Files {
		header := zip.FileHeader{Name: path.Join(a.Folder(), f.Path), Method: zip.Deflate, Modified: a.Time.UTC()}
		header.SetMode(f.Mode)
		member, err := out.CreateHeader(&header)
		if err != nil {
			return err
		}
		if _, err := member.Write(f.Content); err != nil {
			return err
		}
	}
	return out.Close()
}

// Dist turns folders of programs into release archives and their checksums, for
// `make dist`. It runs at the root of the source tree.
package main

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"
)

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "dist:", err)
		os.Exit(1)
	}
}

func run() error {
	version := flag.String("version", "devel", "the programs' `version`")
	date := flag.Int64("date", 0, "date the files at these Unix `seconds`")
	out := flag.String("o", "", "write to this `folder`")
	flag.Parse()
	if *out == "" || flag.NArg() == 0 {
		return errors.New("usage: dist -o FOLDER FOLDER_OF_PROGRAMS [FOLDER_OF_PROGRAMS...]")
	}
	var checksums []byte
	for _, bin := range flag.Args() {
		archive, err := Collect(os.DirFS("."), bin, *version)
		if err != nil {
			return err
		}
		dirs, err := moduleDirs(archive.Modules)
		if err != nil {
			return err
		}
		if err := archive.AddLicences(dirs); err != nil {
			return err
		}
		archive.Time = time.Unix(*date, 0)
		saved, checksum, err := archive.Save(*out)
		if err != nil {
			return err
		}
		checksums = append(checksums, checksum...)
		fmt.Println(saved)
	}
	return os.WriteFile(filepath.Join(*out, "SHA256SUMS"), checksums, 0o644)
}

// moduleDirs returns the folder of each module, and of "go".
func moduleDirs(modules []string) (map[string]string, error) {
	root, err := goOutput("env", "GOROOT")
	if err != nil {
		return nil, err
	}
	list, err := goOutput(append([]string{"list", "-m", "-f", "{{.Path}} {{.Dir}}"}, modules...)...)
	if err != nil {
		return nil, err
	}
	dirs := map[string]string{"go": root}
	for line := range strings.SplitSeq(list, "\n") {
		module, dir, _ := strings.Cut(line, " ")
		dirs[module] = dir
	}
	return dirs, nil
}

func goOutput(args ...string) (string, error) {
	cmd := exec.Command("go", args...)
	cmd.Stderr = os.Stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("go %s: %w", args[0], err)
	}
	return strings.TrimSpace(string(out)), nil
}

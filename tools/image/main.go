// Image puts static programs at the root of an OCI image, for `make image`.
package main

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"runtime"

	oci "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/juneau-top/juneau-top/internal/install/image"
)

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "image:", err)
		os.Exit(1)
	}
}

func run() error {
	name := flag.String("name", "", "the image's `REGISTRY/REPOSITORY:TAG`")
	arch := flag.String("arch", runtime.GOARCH, "the programs' `GOARCH`")
	version := flag.String("version", "devel", "the programs' `version`")
	out := flag.String("o", "", "write the archive to this `file`")
	flag.Parse()
	if *out == "" || flag.NArg() == 0 {
		return errors.New("usage: image -name NAME -o FILE ENTRYPOINT [PROGRAM...]")
	}
	m := image.Image{Name: *name, Architecture: *arch, Config: oci.ImageConfig{
		Entrypoint: []string{"/" + filepath.Base(flag.Arg(0))},
		Labels:     map[string]string{oci.AnnotationVersion: *version, oci.AnnotationLicenses: "Apache-2.0"},
	}}
	for _, program := range flag.Args() {
		content, err := os.ReadFile(program)
		if err != nil {
			return err
		}
		m.Files = append(m.Files, image.File{Path: filepath.Base(program), Content: content})
	}
	var archive bytes.Buffer
	if err := m.Write(&archive); err != nil {
		return err
	}
	if err := os.WriteFile(*out, archive.Bytes(), 0o644); err != nil {
		return err
	}
	fmt.Printf("%s: %s for linux/%s, %.1f MiB\n", *out, *name, *arch, float64(archive.Len())/(1<<20))
	return nil
}

// Package image writes container images of one layer, as OCI archives.
package image

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"encoding/json"
	"fmt"
	"io"
	"path"
	"strings"

	"github.com/opencontainers/go-digest"
	"github.com/opencontainers/image-spec/specs-go"
	oci "github.com/opencontainers/image-spec/specs-go/v1"

	_ "crypto/sha256" // Package digest finds it in the registry of hashes.
)

// containerdName is the annotation that containerd names an imported image by.
const containerdName = "io.containerd.image.name"

// Image is a Linux image that holds only its files.
type Image struct {
	// Name is REGISTRY/REPOSITORY:TAG.
	Name string
	// Architecture is a value of GOARCH.
	Architecture string
	Config       oci.ImageConfig
	Files        []File
}

// File is a program, or a symbolic link if Link is set. Anyone may run it.
type File struct {
	Path    string
	Content []byte
	Link    string
}

// Write writes the archive. The same image always gives the same bytes.
func (m Image) Write(w io.Writer) error {
	_, tag, _ := strings.Cut(path.Base(m.Name), ":")
	if tag == "" || !strings.Contains(m.Name, "/") || strings.ContainsAny(m.Name, "@ ") {
		return fmt.Errorf("image name %q: write REGISTRY/REPOSITORY:TAG", m.Name)
	}
	layer, diffID, err := m.layer()
	if err != nil {
		return err
	}
	platform := oci.Platform{OS: "linux", Architecture: m.Architecture}
	version := specs.Versioned{SchemaVersion: 2}

	a := archive{tar: tar.NewWriter(w)}
	a.file(oci.ImageLayoutFile, encode(&a, oci.ImageLayout{Version: oci.ImageLayoutVersion}))
	manifest := a.blob(oci.MediaTypeImageManifest, encode(&a, oci.Manifest{
		Versioned: version,
		MediaType: oci.MediaTypeImageManifest,
		Config: a.blob(oci.MediaTypeImageConfig, encode(&a, oci.Image{
			Platform: platform,
			Config:   m.Config,
			RootFS:   oci.RootFS{Type: "layers", DiffIDs: []digest.Digest{diffID}},
		})),
		Layers: []oci.Descriptor{a.blob(oci.MediaTypeImageLayerGzip, layer)},
	}))
	manifest.Platform = &platform
	manifest.Annotations = map[string]string{containerdName: m.Name, oci.AnnotationRefName: tag}
	a.file(oci.ImageIndexFile, encode(&a, oci.Index{
		Versioned: version,
		MediaType: oci.MediaTypeImageIndex,
		Manifests: []oci.Descriptor{manifest},
	}))
	return a.close()
}

// layer returns the compressed files, and their digest before compression.
func (m Image) layer() ([]byte, digest.Digest, error) {
	var compressed bytes.Buffer
	zipper, err := gzip.NewWriterLevel(&compressed, gzip.BestSpeed)
	if err != nil {
		return nil, "", err
	}
	digester := digest.Canonical.Digester()
	a := archive{tar: tar.NewWriter(io.MultiWriter(zipper, digester.Hash()))}
	for _, f := range m.Files {
		header := tar.Header{Name: strings.TrimPrefix(f.Path, "/"), Mode: 0o755}
		if f.Link != "" {
			header.Typeflag, header.Linkname = tar.TypeSymlink, f.Link
		}
		a.add(header, f.Content)
	}
	if err := a.close(); err != nil {
		return nil, "", err
	}
	err = zipper.Close()
	return compressed.Bytes(), digester.Digest(), err
}

// archive is a tar file that keeps its first error for close.
type archive struct {
	tar *tar.Writer
	err error
}

func (a *archive) add(header tar.Header, content []byte) {
	header.Size = int64(len(content))
	if a.err == nil {
		a.err = a.tar.WriteHeader(&header)
	}
	if a.err == nil {
		_, a.err = a.tar.Write(content)
	}
}

func (a *archive) file(name string, content []byte) {
	a.add(tar.Header{Name: name, Mode: 0o644}, content)
}

func (a *archive) blob(mediaType string, content []byte) oci.Descriptor {
	sum := digest.FromBytes(content)
	a.file(path.Join(oci.ImageBlobsDir, sum.Algorithm().String(), sum.Encoded()), content)
	return oci.Descriptor{MediaType: mediaType, Digest: sum, Size: int64(len(content))}
}

func (a *archive) close() error {
	if a.err != nil {
		return a.err
	}
	return a.tar.Close()
}

func encode[T oci.ImageLayout | oci.Image | oci.Manifest | oci.Index](a *archive, document T) []byte {
	content, err := json.Marshal(document)
	if a.err == nil {
		a.err = err
	}
	return content
}

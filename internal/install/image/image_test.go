package image

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"io"
	"strings"
	"testing"

	"github.com/opencontainers/go-digest"
	oci "github.com/opencontainers/image-spec/specs-go/v1"
)

func sample() Image {
	return Image{Name: "registry.example:5000/team/app:v1", Architecture: "arm64", Files: []File{{Path: "/app", Content: []byte("program")}}}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func write(m Image) ([]byte, error) {
	var archive bytes.Buffer
	err := m.Write(&archive)
	return archive.Bytes(), err
}

func untar(archive []byte) map[string][]byte {
	files := map[string][]byte{}
	for r := tar.NewReader(bytes.NewReader(archive)); ; {
		header, err := r.Next()
		if errors.Is(err, io.EOF) {
			return files
		}
		files[must(header, err).Name] = must(io.ReadAll(r))
	}
}

func decode[T any](content []byte) (document T) {
	err := json.Unmarshal(content, &document)
	return must(document, err)
}

func TestDigestsLeadFromTheIndexToTheFiles(t *testing.T) {
	files := untar(must(write(sample())))
	blob := func(d oci.Descriptor) []byte {
		content := files["blobs/sha256/"+d.Digest.Encoded()]
		if digest.FromBytes(content) != d.Digest || int64(len(content)) != d.Size {
			t.Fatalf("the %s does not match its descriptor", d.MediaType)
		}
		return content
	}
	entry := decode[oci.Index](files["index.json"]).Manifests[0]
	if tag := entry.Annotations[oci.AnnotationRefName]; tag != "v1" {
		t.Errorf("the tag is %q, want v1", tag)
	}
	manifest := decode[oci.Manifest](blob(entry))
	config := decode[oci.Image](blob(manifest.Config))
	layer := must(io.ReadAll(must(gzip.NewReader(bytes.NewReader(blob(manifest.Layers[0]))))))
	if config.Architecture != "arm64" || config.RootFS.DiffIDs[0] != digest.FromBytes(layer) {
		t.Errorf("the config is %+v", config)
	}
	if got := string(untar(layer)["app"]); got != "program" {
		t.Errorf("/app holds %q", got)
	}
}

func TestSameImageGivesSameBytes(t *testing.T) {
	if !bytes.Equal(must(write(sample())), must(write(sample()))) {
		t.Error("two archives of one image differ")
	}
}

func TestIncompleteNameIsRefused(t *testing.T) {
	for _, name := range []string{"", "app:v1", "registry.example:5000/app", "registry.example/app@sha256:00"} {
		if _, err := write(Image{Name: name}); err == nil || !strings.Contains(err.Error(), "REGISTRY/REPOSITORY:TAG") {
			t.Errorf("name %q: %v", name, err)
		}
	}
}

//go:build linux

package compat

import (
	"encoding/json"
	"path/filepath"
	"slices"
	"testing"

	"sigs.k8s.io/yaml"
)

// schema is the part of an OpenAPI schema that says what a manifest may hold.
type schema struct {
	Type       string
	Default    json.RawMessage
	Enum       []json.RawMessage
	Required   []string
	Properties map[string]schema
	Items      *schema
}

func (s *surface) addSchema(path string, of schema) {
	s.add("%s %s", path, of.Type)
	if of.Default != nil {
		s.add("%s defaults to %s", path, of.Default)
	}
	for _, value := range of.Enum {
		s.add("%s may be %s", path, value)
	}
	if of.Items != nil {
		s.addSchema(path+"[]", *of.Items)
	}
	if of.Properties != nil {
		// A field that becomes required, new or not, refuses stored manifests.
		s.add("%s requires %v", path, slices.Sorted(slices.Values(of.Required)))
	}
	for name, property := range of.Properties {
		s.addSchema(path+"."+name, property)
	}
}

func TestReleasedCRDFieldsKeepTheirTypes(t *testing.T) {
	t.Parallel()
	paths, err := filepath.Glob("../../deploy/crds/*_*.yaml")
	check(t, err)
	var s surface
	for _, path := range paths {
		var crd struct {
			Spec struct {
				Group, Scope string
				Names        struct {
					Kind, Plural string
					ShortNames   []string
				}
				Versions []struct {
					Name   string
					Served bool
					Schema struct{ OpenAPIV3Schema schema }
				}
			}
		}
		check(t, yaml.Unmarshal([]byte(read(t, path)), &crd))
		names := crd.Spec.Names
		for _, name := range append(names.ShortNames, names.Plural) {
			s.add("%s is %s.%s, scope %s", names.Kind, name, crd.Spec.Group, crd.Spec.Scope)
		}
		for _, version := range crd.Spec.Versions {
			if version.Served {
				s.addSchema(names.Kind+"/"+version.Name, version.Schema.OpenAPIV3Schema)
			}
		}
	}
	s.keeps(t, "crds.txt")
}

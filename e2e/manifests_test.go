//go:build linux

package e2e

import (
	"fmt"
	"strings"
)

// object returns a document of one of Juneau's kinds. Documents join with +.
func object(kind, name, spec string) string {
	return fmt.Sprintf("---\napiVersion: juneau.loutres.me/v1alpha1\nkind: %s\nmetadata: {name: %s}\nspec: {%s}\n", kind, name, spec)
}

// pod returns a Pod on a node, or on any if node is empty. Annotations lack their
// prefix: "subnet: app".
func pod(name, node string, annotations ...string) string {
	namespace, name, _ := strings.Cut(name, "/")
	var fields strings.Builder
	for _, annotation := range annotations {
		key, value, _ := strings.Cut(annotation, ": ")
		fmt.Fprintf(&fields, "juneau.loutres.me/%s: %q, ", key, value)
	}
	return fmt.Sprintf("---\napiVersion: v1\nkind: Pod\nmetadata: {namespace: %s, name: %s, annotations: {%s}}\nspec: {nodeName: %q}\n",
		namespace, name, fields.String(), node)
}

// overlay returns a Vpc and a Subnet that share a name.
func overlay(name, cidr string) string {
	return object("Vpc", name, "") + object("Subnet", name, "vpc: "+name+", cidr: "+cidr)
}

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
	return fmt.Sprintf("---\napiVersion: v1\nkind: Pod\nmetadata: {namespace: %s, name: %s, annotations: {%s}}\nspec: {nodeName: %q}\n",
		namespace, name, prefixed(annotations), node)
}

// prefixed spells out annotations that lack their prefix.
func prefixed(annotations []string) string {
	var fields strings.Builder
	for _, annotation := range annotations {
		key, value, _ := strings.Cut(annotation, ": ")
		fmt.Fprintf(&fields, "juneau.loutres.me/%s: %q, ", key, value)
	}
	return fields.String()
}

// overlay returns a Vpc and a Subnet that share a name.
func overlay(name, cidr string) string {
	return object("Vpc", name, "") + object("Subnet", name, "vpc: "+name+", cidr: "+cidr)
}

// consumingVpc returns a Vpc that has Services, and its Subnet 10.1.0.0/24 of the same name.
func consumingVpc(name string) string {
	return object("Vpc", name, "service: {consume: true}") + object("Subnet", name, "vpc: "+name+", cidr: 10.1.0.0/24")
}

// vpcPod returns a Pod with the label app, at an address of a Subnet.
func vpcPod(name, app, node, subnet, address string, annotations ...string) string {
	manifest := pod(name, node, append(annotations, "subnet: "+subnet, "address: "+address)...)
	return strings.Replace(manifest, "annotations:", "labels: {app: "+app+"}, annotations:", 1)
}

// annotatedService returns a Service, NS/NAME, whose backends are the Pods of an app.
func annotatedService(name, app, clusterIP, spec string, annotations ...string) string {
	namespace, name, _ := strings.Cut(name, "/")
	return fmt.Sprintf("---\napiVersion: v1\nkind: Service\nmetadata: {namespace: %s, name: %s, annotations: {%s}}\nspec: {selector: {app: %s}, clusterIP: %s, %s}\n",
		namespace, name, prefixed(annotations), app, clusterIP, spec)
}

// defaultRoute returns a Vpc's main RouteTable, which sends everything to the NATGateway of the Vpc's name.
func defaultRoute(vpc string) string {
	return object("RouteTable", vpc, "vpc: "+vpc+", routes: [{dst: 0.0.0.0/0, via: {type: natGateway, natGateway: "+vpc+"}}]")
}

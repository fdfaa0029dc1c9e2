// Package testcluster runs a real Kubernetes cluster in namespaces: a control
// plane and two nodes, n1 on the ptp plugin and n2 on bridge. It is dual stack.
// A fourth host stands for the internet.
//
// Each host is this program again, as PID 1 of namespaces that
// have no name and no link to the machine's network. A host ends when its
// starter does, however that ends. The only way in is a port on loopback that
// leads to the API server, so a client sees what a workstation would.
package testcluster

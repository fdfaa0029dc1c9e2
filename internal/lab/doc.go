// Package lab builds a small cluster on one Linux machine: a network namespace
// for each node and each Pod, veths between them, and a real juneau-node agent
// on every node. The nodes meet at a bridge in a namespace of its own, so a lab
// has no link to the machine's network. Each peer beyond the cluster is one more
// namespace at that bridge.
//
// A lab outlives the process that built it. All that is known of it lies in one
// folder under /run/juneau-top/labs, and any process may open it by name.
//
// Only Sockets and CheckName exist on other systems.
package lab

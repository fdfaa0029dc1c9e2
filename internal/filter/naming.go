package filter

import (
	"strings"

	"github.com/juneau-top/juneau-top/internal/policy"
)

// naming says how the text of a column names something. It follows from the column's
// name and not from its Kind, so that an older client reads such a column as plain text.
type naming uint8

const (
	plain naming = iota
	// workloads are Kind/namespace/name.
	workloads
	// services are namespace/name.
	services
	// peers are node/NAME, external/NAMESPACE/NAME, remote/CLUSTER/NAMESPACE/NAME or a DNS name.
	peers
)

func (c *Column) naming() naming {
	switch {
	case !c.Kind.IsText():
	case c.Name == "workload" || strings.HasSuffix(c.Name, "_workload"):
		return workloads
	case c.Name == "service":
		return services
	case c.Name == "src_name" || c.Name == "dst_name" || c.Name == "peer_name":
		return peers
	}
	return plain
}

// hasNamespace reports whether ns= looks at a cell. Most rows name no Service, which must
// not make ns="" hold for them, and neither a node nor a DNS name is in a namespace.
func (c *Column) hasNamespace(text string) bool {
	return c.Kind == Pod || text != "" && (c.naming() != peers || strings.Count(text, "/") > 1)
}

// namespaceOf returns the namespace in a cell that has one.
func namespaceOf(text string) string {
	namespace, _, _ := strings.Cut(lastParts(text, 2), "/")
	return namespace
}

// lastParts returns the last n of the parts that slashes divide text into.
func lastParts(text string, n int) string {
	for i := len(text) - 1; i >= 0; i-- {
		if text[i] == '/' {
			if n--; n == 0 {
				return text[i+1:]
			}
		}
	}
	return text
}

// patterns returns what a value in lower case may stand for. Each pattern is
// compared with as many of a cell's last parts as it has itself.
func (n naming) patterns(value string) []string {
	first, rest, qualified := strings.Cut(value, "/")
	switch {
	case n == workloads && qualified:
		if !strings.Contains(rest, "/") {
			rest = "*/" + rest
		}
		return []string{value, fullKind(first) + "/" + rest}
	case n == services && qualified && (first == "svc" || first == "service" || first == "services"):
		return []string{value, rest}
	case n == services && strings.Contains(value, "."):
		// The Service's DNS name, such as db.shop.svc.cluster.local.
		labels := strings.Split(value, ".")
		return []string{labels[1] + "/" + labels[0]}
	case n == peers && qualified && (first == "external" || first == "ext"):
		return []string{value, "external/" + widened(rest, 2)}
	case n == peers && qualified && first == "remote":
		return []string{value, "remote/" + widened(rest, 3)}
	case n == peers:
		return []string{strings.TrimSuffix(value, ".")}
	}
	return []string{value}
}

// widened gives a pattern that ends in * that many parts, so that its last * stands for all the rest.
func widened(pattern string, parts int) string {
	for strings.HasSuffix(pattern, "*") && strings.Count(pattern, "/")+1 < parts {
		pattern += "/*"
	}
	return pattern
}

// fullKind turns kubectl's spellings of a workload's kind into the kind, in lower case.
func fullKind(spelling string) string {
	spelling, _, _ = strings.Cut(spelling, ".")
	for short, kind := range map[string]policy.Kind{
		"deploy": policy.KindDeployment, "sts": policy.KindStatefulSet, "ds": policy.KindDaemonSet,
		"job": policy.KindJob, "cj": policy.KindCronJob, "rs": "ReplicaSet", "rc": "ReplicationController",
	} {
		if full := fold(string(kind)); spelling == short || spelling == full+"s" {
			return full
		}
	}
	return spelling
}

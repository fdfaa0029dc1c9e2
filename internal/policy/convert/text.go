package convert

import (
	"cmp"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/juneau-top/juneau-top/api/v1alpha1"
	"github.com/juneau-top/juneau-top/internal/policy"
)

// flowMap is a YAML mapping on one line. It is built here because an encoder
// would wrap long lines and pass on characters that a terminal acts upon.
type flowMap []string

// add leaves out an empty value.
func (m *flowMap) add(key, value string) {
	if value != "" {
		*m = append(*m, key+": "+value)
	}
}

func (m *flowMap) String() string { return "{" + strings.Join(*m, ", ") + "}" }

func flowList[T any](items []T, text func(T) string) string {
	if len(items) == 0 {
		return ""
	}
	texts := make([]string, len(items))
	for i, item := range items {
		texts[i] = text(item)
	}
	return "[" + strings.Join(texts, ", ") + "]"
}

var (
	plainWords = regexp.MustCompile(`^[A-Za-z][\w./-]*( [\w./-]+)*$`)
	keywords   = regexp.MustCompile(`^(?i:true|false|null|yes|no|on|off|y|n)$`)
)

// flowString relies on Go's escapes all being YAML's too.
func flowString(s string) string {
	if s == "" || plainWords.MatchString(s) && !keywords.MatchString(s) {
		return s
	}
	return strconv.Quote(s)
}

// flowValue is flowString for where an empty string must show.
func flowValue(s string) string { return cmp.Or(flowString(s), `""`) }

func protocolText(in v1alpha1.Traffic, ports []policy.Port) string {
	switch {
	case in.Protocol == nil:
		return ""
	case len(ports) == 0:
		return policy.AnyProtocol.String()
	}
	return ports[0].Protocol.String()
}

func peerText(peer policy.Peer) string {
	if peer.Group != "" {
		return "{securityGroupRef: {name: " + flowString(peer.Group) + "}}"
	}
	return "{cidr: " + cidrText(peer.CIDR.String()) + "}"
}

func portText(port v1alpha1.Port) string {
	switch {
	case port.Port != nil:
		return fmt.Sprintf("{port: %d}", *port.Port)
	case port.PortRange != nil:
		return fmt.Sprintf("{portRange: {from: %d, to: %d}}", port.PortRange.From, port.PortRange.To)
	}
	return "{}"
}

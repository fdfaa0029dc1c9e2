package reach

import (
	"fmt"

	"github.com/juneau-top/juneau-top/internal/policy"
)

// Span is a protocol and, where that has ports, an inclusive range of them.
type Span struct {
	Protocol policy.Protocol
	From, To uint16
}

// String reads "tcp/80", "tcp/80-90", "tcp" for every port, or "protocol 89".
func (s Span) String() string {
	switch name := s.Protocol.String(); {
	case name[0] <= '9':
		return "protocol " + name
	case !s.Protocol.HasPorts() || s.From <= 1 && s.To == maxPort:
		return name
	case s.From == s.To:
		return fmt.Sprintf("%s/%d", name, s.From)
	default:
		return fmt.Sprintf("%s/%d-%d", name, s.From, s.To)
	}
}

const maxPort = 1<<16 - 1

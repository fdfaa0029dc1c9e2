//go:build linux

package enforce

import (
	"cmp"
	"errors"

	"github.com/juneau-top/juneau-top/bpf"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/node/internal/attach"
)

// hookNAT decides for which Pods netfilter can tell the backend of a Service, and
// attaches the program that does before any endpoint relies on it. A node on which no
// verdict depends on a backend leaves netfilter alone.
func (s *round) hookNAT() {
	for _, ep := range s.next.Endpoints {
		if s.overlayOf(ep) != nil {
			// The programs pick its backends themselves.
			continue
		}
		ep.NATLimit = cmp.Or(s.cfg.Datapath.NATLimit, ep.Link.NATLimit)
		// pod_egress leaves IPv6 for after_nat only if a Service has an IPv6 address.
		if len(s.services.ports.v6.entries) > 0 || s.config.entries[0].Services6Missing != 0 {
			ep.NATLimit = cmp.Or(ep.NATLimit, ep.Link.NATLimit6)
		}
		if len(s.model.Services) == 0 || ep.Pod == nil || !s.isChained(ep.Pod) || !ep.isolated(policy.Egress) {
			continue
		}
		if ep.NATLimit == nil && s.cfg.Hooks.Shared(attach.Point{Ifindex: ep.Link.Index, Hook: bpf.HookPodEgress}) {
			ep.NATLimit = errors.New("another tc program sees its packets before netfilter")
		}
		if ep.NATLimit == nil {
			ep.NATLimit = s.cfg.Hooks.AttachAfterNAT()
		}
		ep.netfilterNext = ep.NATLimit == nil
	}
}

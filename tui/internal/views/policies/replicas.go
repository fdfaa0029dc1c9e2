package policies

import (
	"fmt"
	"net/netip"
	"strings"

	"github.com/juneau-top/juneau-top/internal/flow"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/internal/text"
)

// maxPairs is how many pairs of Pods are judged, unless it takes more to meet each Pod once.
const maxPairs = 256

// ofReplicas reports whether a flow has a workload or a Service in place of a Pod or an address.
func ofReplicas(f flow.Flow) bool {
	vague := func(e flow.End) bool { return e.Pod == "" && !e.Addr.IsValid() }
	return vague(f.From) && f.From.Workload != "" || vague(f.To) && (f.To.Workload != "" || f.Via != "")
}

// replicas returns the Pods of an end that is a workload, if they have the family, and any other end as it is.
func (s *state) replicas(e flow.End, family policy.Family) (ends []flow.End) {
	if e.Pod != "" || e.Workload == "" {
		return []flow.End{e}
	}
	for _, pod := range s.model.SortedPods() {
		if pod.Workload == e.Workload && pod.Address(family).IsValid() {
			ends = append(ends, flow.End{Pod: pod.Name, Port: e.Port})
		}
	}
	return ends
}

// destination is what a client dials, and behind a Service the backend that it gets.
type destination struct{ dialled, backend flow.End }

func (s *state) destinations(f flow.Flow, family policy.Family) (all []destination) {
	if f.Via == "" {
		for _, e := range s.replicas(f.To, family) {
			all = append(all, destination{dialled: e})
		}
		return all
	}
	namespace, name, _ := strings.Cut(f.Via, "/")
	service, known := s.model.Get(policy.Ref{Kind: policy.KindService, Namespace: namespace, Name: name}).(*policy.Service)
	if !known {
		return nil
	}
	dialled := flow.End{Addr: family.First(service.ClusterIPs), Port: f.To.Port}
	query := policy.Query{Peer: dialled.Addr, Protocol: f.Protocol, Port: dialled.Port}
	target, _ := s.model.Target(query)
	if sources := s.replicas(f.From, family); len(sources) > 0 && s.model.Pods[sources[0].Pod] != nil {
		target = s.model.Path(s.model.Pods[sources[0].Pod], query).Target
	}
	for _, b := range target.Backends {
		backend := flow.End{Addr: b.Addr(), Port: b.Port()}
		if pod := s.model.PodAt(s.model.Vpcs[service.Vpc()], b.Addr()); pod != nil {
			backend.Pod = pod.Name
		}
		all = append(all, destination{dialled, backend})
	}
	if all == nil {
		return []destination{{dialled: dialled}}
	}
	return all
}

// replicasContent judges the pairs of Pods that a flow stands for, and shows the rules of one that fares worst.
func (s *state) replicasContent(f flow.Flow, family policy.Family) (worst content) {
	sources, destinations := s.replicas(f.From, family), s.destinations(f, family)
	all := len(sources) * len(destinations)
	judged, alike, shown := min(all, max(maxPairs, len(sources), len(destinations))), 0, ""
	for i := range judged {
		from, to := sources[i%len(sources)], destinations[i%len(destinations)]
		if judged == all {
			to = destinations[i/len(sources)]
		}
		pair := flow.Flow{From: from, To: to.dialled, Protocol: f.Protocol, Backend: netip.AddrPortFrom(to.backend.Addr, to.backend.Port)}
		switch c := s.flowContent(pair, family, to.backend); {
		case i == 0 || c.harm > worst.harm:
			worst, alike, shown = c, 1, from.String()+" → "+to.dialled.String()
			if to.backend.Addr.IsValid() {
				shown = from.String() + " → " + to.backend.String()
			}
		case c.harm == worst.harm:
			alike++
		}
	}
	if judged < 2 || worst.verdict == nil {
		return worst
	}
	pairs := text.Count(all, "pair") + " of Pods"
	if judged < all {
		pairs = fmt.Sprintf("%s judged, out of %s", text.Count(judged, "pair"), pairs)
	}
	share := "all"
	if alike < judged {
		share = text.Number(alike) + " of"
	} else if all == 2 {
		share, pairs = "both", "pairs of Pods"
	}
	worst.via = fmt.Sprintf("That holds for %s %s. Shown: %s.", share, pairs, shown)
	return worst
}

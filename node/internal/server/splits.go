//go:build linux

package server

import (
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/node/internal/compile"
	"github.com/juneau-top/juneau-top/node/internal/enforce"
)

// searchBudget bounds what one Status spends on the search. In a large cluster
// it takes several, and the last complete answer stands meanwhile.
const searchBudget = 30 * time.Millisecond

// splitSearch looks for Services of which a local Pod may reach some backends
// but not all, and so none.
type splitSearch struct {
	mu sync.Mutex
	// epoch is the one that the search began in. Whatever can change its answer bumps it.
	epoch           uint32
	pending         []policy.Ref
	found, complete []*nodev1.Problem
}

func (s *splitSearch) warnings(e *enforce.Enforcer, epoch uint32) []*nodev1.Problem {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.pending) == 0 && s.epoch == epoch {
		return s.complete
	}
	// Pods under the same policies get the same answer.
	clients := map[compile.SetID]*policy.Pod{}
	for _, ep := range slices.Backward(e.State().Endpoints) {
		if layer := ep.Stances[policy.Egress].NetworkPolicy(); layer != nil {
			clients[layer.ID] = ep.Pod
		}
	}
	pods := slices.SortedFunc(maps.Values(clients), func(a, b *policy.Pod) int { return a.Ref().Compare(b.Ref()) })

	e.View(func(m *policy.Model) {
		if len(s.pending) == 0 {
			s.epoch, s.found = epoch, nil
			if len(pods) > 0 {
				s.pending = slices.SortedFunc(maps.Keys(m.Services), policy.Ref.Compare)
			}
		}
		for start := time.Now(); len(s.pending) > 0 && time.Since(start) < searchBudget; s.pending = s.pending[1:] {
			if problem := split(m, m.Services[s.pending[0]], pods); problem != nil {
				s.found = append(s.found, problem)
			}
		}
	})
	if len(s.pending) == 0 {
		s.complete = s.found
	}
	return s.complete
}

// split takes nil for a Service that has gone since the search began.
func split(m *policy.Model, service *policy.Service, clients []*policy.Pod) *nodev1.Problem {
	if service == nil || len(service.Addresses()) == 0 {
		return nil
	}
	for _, pod := range clients {
		layers := slices.DeleteFunc(m.Layers(pod, policy.Egress), func(l policy.Layer) bool { return l.Kind != policy.LayerNetworkPolicy })
		egress := m.Enforcing(pod, policy.Egress, layers...)
		for _, port := range service.Ports {
			flow := policy.Query{Peer: service.Addresses()[0], Protocol: port.Protocol, Port: port.Port}
			denial := egress.Evaluate(flow).Denial()
			if flow.Open = true; denial != nil && egress.Evaluate(flow).Allowed() {
				return &nodev1.Problem{Object: service.Ref().String(), Warning: true, Message: fmt.Sprintf(
					"its backends differ: NetworkPolicy lets %s reach some but not %s, so new flows to %s/%d are denied",
					pod.Name, denial.Backend, port.Protocol, port.Port)}
			}
		}
	}
	return nil
}

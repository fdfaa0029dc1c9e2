//go:build linux

package server

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"time"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/bpf"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/node/internal/compile"
	"github.com/juneau-top/juneau-top/node/internal/enforce"
)

// searchPause is how many times as long as a search took the next one waits, so
// that searching takes a small part of a CPU in a cluster that never rests.
const searchPause = 30

// WatchBackends keeps the warnings about Services up to date, until ctx ends. It
// looks for those of which a local Pod may reach some backends but not all.
func (s *Server) WatchBackends(ctx context.Context) {
	var searched uint64
	for ctx.Err() == nil {
		state := s.Enforcer.State()
		if state.Version == searched {
			select {
			case <-ctx.Done():
			case <-state.Superseded():
			}
			continue
		}
		began := time.Now()
		s.backendWarnings.Store(new(s.searchBackends(ctx, state)))
		searched = state.Version
		select {
		case <-ctx.Done():
		case <-time.After(searchPause * time.Since(began)):
		}
	}
}

// searchBackends takes the model's lock for one Service at a time, so that it holds up no edit.
func (s *Server) searchBackends(ctx context.Context, state *enforce.State) (warnings []*nodev1.Problem) {
	// Pods under the same policies get the same answer.
	type likeness struct {
		layers bpf.Stance
		limit  string
		// subnet is that of an overlay Pod, for which every layer may judge a backend.
		subnet     string
		ipv4, ipv6 bool
	}
	var clients []*enforce.Endpoint
	seen := map[likeness]bool{}
	for _, ep := range state.Endpoints {
		chain, subnet := compile.Stance{Layers: ep.Stances[policy.Egress].Kubernetes()}, ""
		if ep.Translates {
			chain, subnet = ep.Stances[policy.Egress], ep.Pod.Subnet
		}
		if chain.Layers == nil {
			continue
		}
		addrs := ep.Pod.Addresses
		if like := (likeness{chain.Value(), natLimit(ep), subnet, slices.ContainsFunc(addrs, netip.Addr.Is4), slices.ContainsFunc(addrs, netip.Addr.Is6)}); !seen[like] {
			clients, seen[like] = append(clients, ep), true
		}
	}
	if len(clients) == 0 {
		return nil
	}
	var services []*policy.Service
	s.Enforcer.View(func(m *policy.Model) { services = slices.Collect(maps.Values(m.Services)) })
	for _, service := range services {
		if ctx.Err() != nil {
			break
		}
		s.Enforcer.View(func(m *policy.Model) {
			for _, family := range policy.Families() {
				if warning := mixedBackends(m, service, family, clients); warning != nil {
					warnings = append(warnings, warning)
					break
				}
			}
		})
	}
	slices.SortFunc(warnings, func(a, b *nodev1.Problem) int { return cmp.Compare(a.GetObject(), b.GetObject()) })
	return warnings
}

// mixedBackends returns a warning if a client may reach only some of a Service's backends of one family.
func mixedBackends(m *policy.Model, service *policy.Service, family policy.Family, clients []*enforce.Endpoint) *nodev1.Problem {
	addr := family.First(service.Addresses())
	if !addr.IsValid() {
		return nil
	}
	for _, ep := range clients {
		if vpc := m.VpcOf(ep.Pod); !family.First(ep.Pod.Addresses).IsValid() || ep.Translates && (vpc == nil || m.UsableService(vpc, addr) == nil) {
			continue
		}
		layers, picker := m.Layers(ep.Pod, policy.Egress), "the node"
		if !ep.Translates {
			layers, picker = slices.DeleteFunc(layers, func(l policy.Layer) bool { return !l.Kind.Kubernetes() }), "kube-proxy"
		}
		egress, limit := m.Enforcing(ep.Pod, policy.Egress, layers...), natLimit(ep)
		for _, port := range service.Ports {
			flow := policy.Query{Peer: addr, Protocol: port.Protocol, Port: port.Port}
			if limit == "" && !ep.Translates && m.ServedOnNode(ep.Pod, flow.Peer) {
				flow.Backend = netip.AddrPortFrom(flow.Peer, flow.Port)
			}
			denial := egress.Evaluate(flow).Denial()
			if flow.Open = true; denial == nil || !egress.Evaluate(flow).Allowed() {
				continue
			}
			upshot := "a new flow to %s/%d is dropped when " + picker + " picks that one"
			if limit != "" || flow.Untranslated() {
				upshot = "all new flows to %s/%d are denied"
			}
			by := denial.Layer.String()
			if denial.Layer.IsTier() {
				by = "the " + by
			}
			message := fmt.Sprintf("its backends differ: %s lets %s reach some but not %s, so "+upshot, by, ep.Name, denial.Backend, port.Protocol, port.Port)
			if limit != "" {
				message += " (" + limit + ")"
			}
			return &nodev1.Problem{Object: service.Ref().String(), Warning: true, Message: message}
		}
	}
	return nil
}

// natLimit says why a Pod's flows to a Service are judged by all of its backends, or is empty.
func natLimit(ep *enforce.Endpoint) string {
	if ep.NATLimit == nil {
		return ""
	}
	return ep.NATLimit.Error()
}

//go:build linux

package enforce

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/juneau-top/juneau-top/bpf"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/node/internal/compile"
	"github.com/juneau-top/juneau-top/node/internal/names"
)

// serviceStore keeps service_map and backend_map. A list of backends is
// immutable: a port is switched to a new one with one write.
type serviceStore struct {
	dp    *bpf.Datapath
	names *names.Directory
	ports table[bpf.ServiceKey, bpf.Service]
	// keys indexes ports by address.
	keys  map[netip.Addr][]bpf.ServiceKey
	stale map[netip.Addr]bool
	// retired holds the lists that no port uses any more.
	retired map[uint64]*held[bpf.Service]
}

func newServiceStore(dp *bpf.Datapath, names *names.Directory) *serviceStore {
	return &serviceStore{
		dp: dp, names: names,
		keys: map[netip.Addr][]bpf.ServiceKey{}, stale: map[netip.Addr]bool{}, retired: map[uint64]*held[bpf.Service]{},
	}
}

// adopt also retires the lists that an earlier agent had not deleted yet.
func (s *serviceStore) adopt() error {
	if err := s.ports.adopt(s.dp.Maps, "service_map"); err != nil {
		return err
	}
	inUse := map[uint64]bool{}
	for key, port := range s.ports.entries {
		addr := bpf.ToAddr(key.Addr)
		s.keys[addr], s.stale[addr], inUse[port.List] = append(s.keys[addr], key), true, true
	}
	return prune(s.dp.BackendMap, func(key bpf.BackendKey) bool {
		if !inUse[key.List] {
			if s.retired[key.List] == nil {
				s.retired[key.List] = &held[bpf.Service]{item: bpf.Service{List: key.List}}
			}
			list := &s.retired[key.List].item
			list.Backends = max(list.Backends, key.Index+1)
		}
		return true
	})
}

func (s *serviceStore) markStale(service *policy.Service) {
	for _, addr := range service.Addresses() {
		if addr.Is4() {
			s.stale[addr] = true
		}
	}
}

func (s *round) writeServices() {
	// A Go map never shrinks, and the first round has every Service in this one.
	stale := s.services.stale
	s.services.stale = map[netip.Addr]bool{}
	for addr := range stale {
		changed, err := s.services.write(s.model, addr)
		s.mustBump = s.mustBump || changed && (s.cfg.GuardClusterIPs || s.next.isolates(policy.Egress))
		if s.check(err); err != nil {
			s.services.stale[addr] = true
		}
	}
	s.check(s.services.collect(s.now))
}

// write brings the ports of one address up to date, and reports whether an open
// flow may have lost its admission.
func (s *serviceStore) write(m *policy.Model, addr netip.Addr) (changed bool, err error) {
	// The flow with no protocol and no port finds a ClusterIP as such.
	flows := []policy.Query{{Peer: addr}}
	for _, service := range m.ServicesAt(addr) {
		for _, port := range service.Ports {
			flows = append(flows, policy.Query{Peer: addr, Protocol: port.Protocol, Port: port.Port})
		}
	}
	var keys []bpf.ServiceKey
	for _, flow := range flows {
		if target, ok := m.Target(flow); ok {
			key := bpf.ServiceKey{Addr: bpf.FromAddr(addr), Proto: uint8(flow.Protocol), Port: bpf.SwapPort(flow.Port)}
			wrote, putErr := s.put(key, compile.ListID(flow, target), target)
			keys, changed, err = append(keys, key), changed || wrote, errors.Join(err, putErr)
		}
	}
	for _, key := range s.keys[addr] {
		if old, ok := s.ports.entries[key]; ok && !slices.Contains(keys, key) {
			if removeErr := s.ports.remove(key); removeErr != nil {
				keys, err = append(keys, key), errors.Join(err, removeErr)
				continue
			}
			s.retired[old.List], changed = &held[bpf.Service]{item: old}, true
		}
	}
	if s.keys[addr] = keys; len(keys) == 0 {
		delete(s.keys, addr)
	}
	return changed, err
}

func (s *serviceStore) put(key bpf.ServiceKey, id compile.SetID, target policy.Target) (bool, error) {
	value := bpf.Service{List: uint64(id), Backends: uint32(len(target.Backends)), Declared: flag(target.Declared)}
	s.names.SetService(id, target.Service.Ref().String())
	old, existed := s.ports.entries[key]
	if old == value {
		return false, nil
	}
	// Until the port uses the list, so that a failure leaves nothing behind.
	s.retired[value.List] = &held[bpf.Service]{item: value}
	for i, backend := range target.Backends {
		entry := backendValue(backend)
		if err := s.dp.BackendMap.Put(&bpf.BackendKey{List: value.List, Index: uint32(i)}, &entry); err != nil {
			return false, fmt.Errorf("write the backends of %s: %w", target.Service.Ref(), err)
		}
	}
	if _, err := s.ports.put(key, value); err != nil {
		return false, err
	}
	delete(s.retired, value.List)
	if !existed {
		return true, nil
	}
	s.retired[old.List] = &held[bpf.Service]{item: old}
	// An open flow stands while any backend is allowed, so one more cannot revoke it.
	return old.Declared != value.Declared || !s.keepsAll(old, target.Backends), nil
}

// keepsAll reports whether every backend of an old list is among backends.
func (s *serviceStore) keepsAll(old bpf.Service, backends []netip.AddrPort) bool {
	if int(old.Backends) > len(backends) {
		return false
	}
	kept := make(map[bpf.Backend]bool, len(backends))
	for _, backend := range backends {
		kept[backendValue(backend)] = true
	}
	for i := range old.Backends {
		var backend bpf.Backend
		if s.dp.BackendMap.Lookup(&bpf.BackendKey{List: old.List, Index: i}, &backend) != nil || !kept[backend] {
			return false
		}
	}
	return true
}

func backendValue(backend netip.AddrPort) bpf.Backend {
	return bpf.Backend{Addr: bpf.FromAddr(backend.Addr()), Port: bpf.SwapPort(backend.Port())}
}

func (s *serviceStore) collect(now time.Time) error {
	var errs []error
	for id, list := range s.retired {
		if !list.expired(false, now) {
			continue
		}
		for i := range list.item.Backends {
			errs = append(errs, remove(s.dp.BackendMap, bpf.BackendKey{List: id, Index: i}))
		}
		s.names.SetService(compile.SetID(id), "")
		delete(s.retired, id)
	}
	return errors.Join(errs...)
}

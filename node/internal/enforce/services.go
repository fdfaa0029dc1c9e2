//go:build linux

package enforce

import (
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/juneau-top/juneau-top/bpf"
	"github.com/juneau-top/juneau-top/internal/maptable/bpfmap"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/node/internal/compile"
)

const (
	serviceMap    = "service_map"
	service6Map   = "service6_map"
	vpcServiceMap = "vpc_service_map"
	backendMap    = "backend_map"
)

// serviceStore keeps the maps of ports and backend_map. A list of backends is
// immutable: a port is switched to a new one with one write.
type serviceStore struct {
	cfg   Config
	dp    *bpf.Datapath
	ports portTables
	// keys indexes ports by address.
	keys  map[netip.Addr][]portKey
	stale map[netip.Addr]bool
	// retired holds the length of each list that no port uses any more.
	retired map[uint64]*held[int]
	// stored counts the entries of backend_map, retired ones included.
	stored int

	// charges says what each port takes, and from whose namespace.
	charges map[portKey]charge
	// portUse has a quota for each map of ports, by its name.
	portUse    map[string]*quota
	backendUse quota
	// noPort and noBackends hold, by address, the Services that did not fit each
	// map. freed is set when room was freed since they were tried.
	noPort     map[netip.Addr]lacking
	noBackends map[netip.Addr][]policy.Ref
	freed      bool
	// tiered is set while a tier judges what a Pod of the node sends.
	tiered bool
	// consumers holds the overlay Vpcs that have Services, and Pods on the node.
	consumers map[*policy.Vpc]bool
}

type charge struct {
	namespace string
	backends  int
}

// quota counts the entries in use of a map, by namespace.
type quota struct {
	limit, total int
	namespaces   map[string]int
}

// allows reports whether a namespace may have more entries. The last eighth of the
// limit is for those that have little, so that no namespace starves the others.
func (q *quota) allows(namespace string, more int) bool {
	limit := q.limit
	if q.namespaces[namespace]+more > q.limit/64 {
		limit -= q.limit / 8
	}
	return more <= 0 || q.total+more <= limit
}

func (q *quota) add(namespace string, n int) {
	q.total += n
	if q.namespaces[namespace] += n; q.namespaces[namespace] == 0 {
		delete(q.namespaces, namespace)
	}
}

func newServiceStore(cfg Config) *serviceStore {
	s := &serviceStore{
		cfg: cfg, dp: cfg.Datapath, portUse: map[string]*quota{},
		keys: map[netip.Addr][]portKey{}, stale: map[netip.Addr]bool{}, retired: map[uint64]*held[int]{},
		charges: map[portKey]charge{}, noPort: map[netip.Addr]lacking{}, noBackends: map[netip.Addr][]policy.Ref{},
	}
	for _, name := range []string{serviceMap, service6Map, vpcServiceMap} {
		s.portUse[name] = &quota{limit: cfg.capacity(name), namespaces: map[string]int{}}
	}
	s.backendUse = quota{limit: cfg.capacity(backendMap) - s.longestList(), namespaces: map[string]int{}}
	return s
}

// longestList bounds one list. That much of backend_map stays free, so that any list
// can be written beside the one that it replaces.
func (s *serviceStore) longestList() int { return s.cfg.capacity(backendMap) / 8 }

// adopt also retires the lists that an earlier agent had not deleted yet.
func (s *serviceStore) adopt() error {
	lengths := map[uint64]int{}
	if err := errors.Join(s.ports.adopt(s.cfg), bpfmap.Each(s.dp.BackendMap, func(key *bpf.BackendKey, _ *bpf.Backend) {
		lengths[key.List] = max(lengths[key.List], int(key.Index)+1)
	})); err != nil {
		return err
	}
	for id, length := range lengths {
		s.stored += length
		s.retired[id] = &held[int]{item: length}
	}
	for key, port := range s.ports.written() {
		addr := key.Addr.Addr()
		s.keys[addr], s.stale[addr] = append(s.keys[addr], key), true
		s.charge(key, charge{backends: lengths[port.list]})
		delete(s.retired, port.list)
	}
	return nil
}

// charge records what a port takes from now on.
func (s *serviceStore) charge(key portKey, c charge) {
	s.freed = s.freed || c.backends < s.charges[key].backends
	s.refund(key)
	s.charges[key] = c
	s.portUse[s.ports.nameOf(key)].add(c.namespace, 1)
	s.backendUse.add(c.namespace, c.backends)
}

func (s *serviceStore) refund(key portKey) {
	if c, ok := s.charges[key]; ok {
		delete(s.charges, key)
		s.portUse[s.ports.nameOf(key)].add(c.namespace, -1)
		s.backendUse.add(c.namespace, -c.backends)
	}
}

func (s *serviceStore) markStale(service *policy.Service) {
	for _, addr := range service.Addresses() {
		s.stale[addr] = true
	}
}

// serve sets the overlay Vpcs whose ports are written. With again, those are written even if the Vpcs are the same.
func (s *serviceStore) serve(m *policy.Model, consumers map[*policy.Vpc]bool, again bool) {
	if maps.Equal(consumers, s.consumers) && (!again || len(consumers) == 0) {
		return
	}
	s.consumers = consumers
	for _, service := range m.Services {
		if service.Vpc() != policy.DefaultVpc || service.Shared() {
			s.markStale(service)
		}
	}
}

func (s *round) writeServices() {
	store := s.services
	store.serve(s.model, s.consumers(), s.allStale)
	// A Go map never shrinks, and the first round has every Service in this one.
	stale := store.stale
	store.stale = map[netip.Addr]bool{}
	store.tiered = s.next.hasTier(policy.Egress)
	s.writeServicesAt(slices.Collect(maps.Keys(stale)))
	if store.freed {
		store.freed = false
		s.writeServicesAt(slices.AppendSeq(slices.Collect(maps.Keys(store.noPort)), maps.Keys(store.noBackends)))
	}
	s.check(store.collect(s.now, false))
	ports := lacking{}
	for _, lack := range store.noPort {
		for name, services := range lack {
			ports.add(name, services...)
		}
	}
	config := s.config.entries[0]
	config.ServicesMissing, config.Services6Missing = flag(len(ports[serviceMap]) > 0), flag(len(ports[service6Map]) > 0)
	_, err := s.config.put(0, config)
	s.check(err)
	s.failLacking(ports, "a port, so it does not know that as a Service's")
	s.failAll(slices.Concat(slices.Collect(maps.Values(store.noBackends))...), store.backendsFault())
}

func (s *round) writeServicesAt(addrs []netip.Addr) {
	for _, addr := range addrs {
		changed, err := s.services.write(s.model, addr)
		s.mustBump = s.mustBump || changed && (s.cfg.GuardClusterIPs || s.next.isolates(policy.Egress))
		if s.check(err); err != nil {
			s.services.stale[addr] = true
		}
	}
}

func (s *serviceStore) backendsFault() string {
	return s.cfg.noRoom(backendMap, "the Service's backends")
}

// write brings the ports of one address up to date, and reports whether an open
// flow may have lost its admission. One of an overlay has not: it is judged by the backend that it got.
func (s *serviceStore) write(m *policy.Model, addr netip.Addr) (changed bool, err error) {
	delete(s.noPort, addr)
	delete(s.noBackends, addr)
	var keys []portKey
	for _, want := range s.wantedAt(m, addr) {
		wrote, putErr := s.put(want)
		keys, changed, err = append(keys, want.key), changed || wrote && !want.key.inOverlay(), errors.Join(err, putErr)
	}
	for _, key := range s.keys[addr] {
		if old, ok := s.ports.get(key); ok && !slices.Contains(keys, key) {
			if removeErr := s.ports.remove(key); removeErr != nil {
				keys, err = append(keys, key), errors.Join(err, removeErr)
				continue
			}
			s.retired[old.list] = &held[int]{item: s.charges[key].backends}
			s.refund(key)
			s.freed, changed = true, changed || !key.inOverlay()
		}
	}
	if s.keys[addr] = keys; len(keys) == 0 {
		delete(s.keys, addr)
	}
	return changed, err
}

// wantedPort is a port as the objects have it. Its value lacks the list.
type wantedPort struct {
	key    portKey
	value  port
	flow   policy.Query
	target policy.Target
}

// wantedAt returns the ports of an address, for Vpc default and for each consumer.
func (s *serviceStore) wantedAt(m *policy.Model, addr netip.Addr) (ports []wantedPort) {
	// The flow with no protocol and no port finds a ClusterIP as such.
	flows := []policy.Query{{Peer: addr}}
	for _, service := range m.ServicesAt(addr) {
		for _, port := range service.Ports {
			flows = append(flows, policy.Query{Peer: addr, Protocol: port.Protocol, Port: port.Port})
		}
	}
	for _, flow := range flows {
		if target, ok := m.Target(flow); ok {
			ports = append(ports, wantedPort{keyOf(defaultVpcID, flow), port{declared: flag(target.Declared)}, flow, target})
		}
	}
	for vpc := range s.consumers {
		if service := m.UsableService(vpc, addr); service != nil {
			ports = append(ports, overlayPorts(m, uint32(vpc.ID), service, addr)...)
		}
	}
	return ports
}

// overlayPorts returns a Service's ClusterIP as such, and the ports of it that the programs can balance.
func overlayPorts(m *policy.Model, vpc uint32, service *policy.Service, addr netip.Addr) []wantedPort {
	value, flow := port{shared: flag(service.Shared()), affinitySeconds: service.AffinitySeconds()}, policy.Query{Peer: addr}
	ports := []wantedPort{{keyOf(vpc, flow), value, flow, policy.Target{Service: service}}}
	for _, p := range service.Ports {
		if flow.Protocol, flow.Port = p.Protocol, p.Port; p.Balanced() {
			ports = append(ports, wantedPort{keyOf(vpc, flow), value, flow, policy.Target{Service: service, Backends: m.VpcBackends(service, p)}})
		}
	}
	return ports
}

// put writes one port. If its backends do not fit, it gets a list that is missing, which Kubernetes's
// layers deny, or in an overlay one that is empty: the old list might admit what the new one would not.
func (s *serviceStore) put(want wantedPort) (bool, error) {
	key, value, target, addr := want.key, want.value, want.target, want.flow.Peer
	service, had := target.Service.Ref(), s.charges[key].backends
	old, existed := s.ports.get(key)
	if name := s.ports.nameOf(key); !existed && !s.portUse[name].allows(service.Namespace, 1) {
		if s.noPort[addr] == nil {
			s.noPort[addr] = lacking{}
		}
		s.noPort[addr].add(name, service)
		return false, nil
	}
	value.list, value.backends = uint64(compile.ListID(key.vpc, want.flow, target)), uint32(len(target.Backends))
	var fault string
	if n := len(target.Backends); n > max(had, s.longestList()) || !s.backendUse.allows(service.Namespace, n-had) {
		s.noBackends[addr] = append(s.noBackends[addr], service)
		target.Backends, fault = nil, s.backendsFault()
		value.list, value.backends = ^uint64(compile.ListID(key.vpc, want.flow, target)), uint32(flag(!key.inOverlay()))
	}
	if old.list != value.list {
		if err := s.writeList(value.list, target.Backends); err != nil {
			return false, fmt.Errorf("write the backends of %s: %w", service, err)
		}
	}
	s.cfg.Names.SetService(compile.SetID(value.list), service.String(), fault)
	changed, err := s.ports.put(key, value)
	if err != nil {
		return false, err
	}
	delete(s.retired, value.list)
	s.charge(key, charge{service.Namespace, len(target.Backends)})
	if !existed || old.list == value.list {
		return changed, nil
	}
	s.retired[old.list] = &held[int]{item: had}
	// An open flow stands while any backend is allowed, so one more cannot revoke it.
	// The first can: a tier that lets a flow to no backend through may deny the one that comes.
	return old.declared != value.declared || s.tiered && old.backends == 0 || !s.keepsAll(old, target.Backends), nil
}

// writeList writes a list as a retired one, so that a failure leaves nothing behind.
func (s *serviceStore) writeList(id uint64, backends []netip.AddrPort) error {
	if s.stored+len(backends) > s.cfg.capacity(backendMap) {
		time.Sleep(shortGrace)
		if err := s.collect(time.Now(), true); err != nil {
			return err
		}
	}
	if old := s.retired[id]; old != nil {
		s.stored -= old.item
	}
	s.stored += len(backends)
	s.retired[id] = &held[int]{item: len(backends)}
	for i, backend := range backends {
		if err := s.dp.BackendMap.Put(&bpf.BackendKey{List: id, Index: uint32(i)}, new(backendValue(backend))); err != nil {
			return err
		}
	}
	return nil
}

// keepsAll reports whether every backend of an old list is among backends.
func (s *serviceStore) keepsAll(old port, backends []netip.AddrPort) bool {
	if int(old.backends) > len(backends) {
		return false
	}
	kept := make(map[bpf.Backend]bool, len(backends))
	for _, backend := range backends {
		kept[backendValue(backend)] = true
	}
	for i := range old.backends {
		var backend bpf.Backend
		if s.dp.BackendMap.Lookup(&bpf.BackendKey{List: old.list, Index: i}, &backend) != nil || !kept[backend] {
			return false
		}
	}
	return true
}

func backendValue(backend netip.AddrPort) bpf.Backend {
	addr, addr6 := splitAddrs(backend.Addr())
	return bpf.Backend{Addr: addr, Addr6: addr6, Port: bpf.SwapPort(backend.Port())}
}

// collect deletes the retired lists whose grace is over, or with haste all of them.
func (s *serviceStore) collect(now time.Time, haste bool) error {
	var errs []error
	for id, list := range s.retired {
		if !list.expired(false, now) && !haste {
			continue
		}
		for i := range uint32(list.item) {
			errs = append(errs, remove(s.dp.BackendMap, bpf.BackendKey{List: id, Index: i}))
		}
		s.stored -= list.item
		s.cfg.Names.SetService(compile.SetID(id), "", "")
		delete(s.retired, id)
	}
	return errors.Join(errs...)
}

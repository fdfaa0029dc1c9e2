//go:build linux

package enforce

import (
	"errors"
	"iter"

	"github.com/juneau-top/juneau-top/bpf"
	"github.com/juneau-top/juneau-top/internal/policy"
)

// portKey is one port of a Service's address, as the Pods of one Vpc know it.
type portKey struct {
	bpf.Service6Key
	vpc uint32
}

// inOverlay reports whether the programs pick the port's backend themselves.
func (k portKey) inOverlay() bool { return k.vpc != defaultVpcID }

func (k portKey) overlayKey() bpf.VpcServiceKey {
	return bpf.VpcServiceKey{VpcId: k.vpc, Addr: bpf.FromAddr(k.Addr.Addr()), Port: k.Port, Proto: k.Proto}
}

// port is what a portKey leads to.
type port struct {
	list     uint64
	backends uint32
	// declared is for Vpc default, and the other two are for an overlay.
	declared, shared uint8
	affinitySeconds  uint32
}

func clusterPort(v bpf.Service) port {
	return port{list: v.List, backends: v.Backends, declared: v.Declared}
}

func overlayPort(v bpf.VpcService) port {
	return port{list: v.List, backends: v.Backends, shared: v.Shared, affinitySeconds: v.AffinitySeconds}
}

// portTables is service_map and service6_map, which are Vpc default's, and vpc_service_map, used as one.
type portTables struct {
	serviceTable
	overlay table[bpf.VpcServiceKey, bpf.VpcService]
}

func (t *portTables) adopt(cfg Config) error {
	t.narrow, t.widen = narrowServiceKey, widenServiceKey
	return errors.Join(t.serviceTable.adopt(cfg, serviceMap, service6Map), t.overlay.adopt(cfg, vpcServiceMap))
}

func (t *portTables) nameOf(key portKey) string {
	if key.inOverlay() {
		return t.overlay.name
	}
	return t.serviceTable.nameOf(key.Service6Key)
}

func (t *portTables) get(key portKey) (port, bool) {
	if key.inOverlay() {
		v, ok := t.overlay.entries[key.overlayKey()]
		return overlayPort(v), ok
	}
	v, ok := t.serviceTable.get(key.Service6Key)
	return clusterPort(v), ok
}

func (t *portTables) put(key portKey, p port) (bool, error) {
	if key.inOverlay() {
		return t.overlay.put(key.overlayKey(), bpf.VpcService{List: p.list, Backends: p.backends, Shared: p.shared, AffinitySeconds: p.affinitySeconds})
	}
	return t.serviceTable.put(key.Service6Key, bpf.Service{List: p.list, Backends: p.backends, Declared: p.declared})
}

func (t *portTables) remove(key portKey) error {
	if key.inOverlay() {
		return t.overlay.remove(key.overlayKey())
	}
	return t.serviceTable.remove(key.Service6Key)
}

func (t *portTables) written() iter.Seq2[portKey, port] {
	return func(yield func(portKey, port) bool) {
		for key, v := range t.serviceTable.written() {
			if !yield(portKey{key, defaultVpcID}, clusterPort(v)) {
				return
			}
		}
		for key, v := range t.overlay.entries {
			if !yield(portKey{bpf.Service6Key{Addr: widenAddr(key.Addr), Port: key.Port, Proto: key.Proto}, key.VpcId}, overlayPort(v)) {
				return
			}
		}
	}
}

func (t *portTables) count(into map[string]int) {
	t.serviceTable.count(into)
	into[t.overlay.name] = len(t.overlay.entries)
}

func keyOf(vpc uint32, flow policy.Query) portKey {
	return portKey{bpf.Service6Key{Addr: bpf.AddressOf(flow.Peer), Proto: uint8(flow.Protocol), Port: bpf.SwapPort(flow.Port)}, vpc}
}

//go:build linux

package mapview

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/cilium/ebpf"
)

// siblings names, for each map of IPv6 and for that of single ports, the map whose dump shows its rows too.
var siblings = map[string]string{
	"policy_ct6_map":         conntrackMap,
	"ipv6_frag_map":          fragmentMap,
	"node_addr6_map":         "node_addr_map",
	"sg_membership6_map":     "sg_membership_map",
	"policy_peer6_map":       "policy_peer_map",
	"policy_single_port_map": "policy_port_map",
	"service6_map":           "service_map",
}

// withoutFamily returns the name that stands for a map and its sibling alike.
func withoutFamily(name string) string { return cmp.Or(siblings[name], name) }

// adopt makes a table t's sibling, and puts its columns into the order of t's.
func (t *table) adopt(sibling *table) error {
	columns := make([]column, len(t.columns))
	for i, c := range t.columns {
		at := slices.IndexFunc(sibling.columns, func(other column) bool { return other.Name == c.Name && other.Kind == c.Kind })
		if at < 0 {
			return fmt.Errorf("%s lacks the column %s of %s", sibling.name, c.Name, t.name)
		}
		columns[i] = sibling.columns[at]
	}
	t.sibling, sibling.columns, sibling.schema = sibling, columns, t.schema
	return nil
}

// sharesRoom reports whether the map's size bounds its entries and its sibling's together.
func (t *table) sharesRoom() bool { return t.name == conntrackMap }

func (t *table) isEmpty() bool {
	return errors.Is(t.m.NextKey(nil, make([]byte, t.m.KeySize())), ebpf.ErrKeyNotExist)
}

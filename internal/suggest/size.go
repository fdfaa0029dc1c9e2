package suggest

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/validation"
	"sigs.k8s.io/yaml"

	"github.com/juneau-top/juneau-top/api/v1alpha1"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/internal/text"
)

// maxJSON bounds an object as JSON. kubectl apply keeps that in an annotation, whose limit
// is far below the API server's for a whole object.
const maxJSON = validation.TotalAnnotationSizeLimitB - len(corev1.LastAppliedConfigAnnotation) - len(`"annotations":{},`+"\n")

// checkCounts refuses an object that the number of its rules or peers shows to be too large.
func (o *object) checkCounts() error {
	const shortestPeer = len(`{"cidr":"::/0"},`)
	size, limit := 0, policy.MaxRules
	if o.kind == policy.KindAccessControlPolicy {
		limit = v1alpha1.MaxStatementItems
	}
	for _, dir := range policy.Directions() {
		if n := len(o.rules[dir]); n > limit {
			return o.tooLarge(fmt.Sprintf("it has %s %s rules, and the limit is %s", text.Number(n), dir, text.Number(limit)))
		}
		for _, r := range o.rules[dir] {
			size += len(r.peers) * shortestPeer
		}
	}
	return o.checkJSON(size)
}

// checkSize refuses an object whose YAML kubectl apply would refuse.
func (o *object) checkSize(document string) error {
	// Quotes and braces come nowhere near doubling the text.
	if len(document) < maxJSON/2 {
		return nil
	}
	applied, err := yaml.YAMLToJSON([]byte(document))
	if err != nil {
		return fmt.Errorf("measure %s: %w", o, err)
	}
	return o.checkJSON(len(applied))
}

func (o *object) checkJSON(size int) error {
	if size <= maxJSON {
		return nil
	}
	return o.tooLarge(fmt.Sprintf("kubectl apply takes at most %d KiB", validation.TotalAnnotationSizeLimitB>>10))
}

// tooLarge says what takes up the room, and how to get by with less.
func (o *object) tooLarge(why string) error {
	peers, addrs := map[peer]bool{}, []netip.Addr{}
	for _, r := range slices.Concat(o.rules[:]...) {
		for _, p := range r.peers {
			if !peers[p] && p.block.IsSingleIP() {
				addrs = append(addrs, p.block.Addr())
			}
			peers[p] = true
		}
	}
	advice := fmt.Sprintf("It names %s: write it by hand, with wider selectors or port ranges", text.Count(len(peers), "peer"))
	if len(addrs) > len(peers)/2 && len(addrs) >= manyAddresses {
		advice = fmt.Sprintf("It names %s single addresses (%s): write it by hand, with their ranges. If they are Pods, pass their manifests with -f",
			text.Number(len(addrs)), busiestRanges(addrs))
	}
	return fmt.Errorf("%s is too large to apply: %s. %s. To suggest for the other workloads, leave %s out with --selector or --pod", o, why, advice, o.workload)
}

// busiestRanges names the few networks that hold most of the addresses, such as "9,000 in 10.1.0.0/18".
func busiestRanges(addrs []netip.Addr) string {
	const shown = 3
	networks := map[netip.Prefix][]netip.Addr{}
	for _, addr := range addrs {
		// That is a /8 of IPv4, and a /32 of IPv6.
		network := netip.PrefixFrom(addr, addr.BitLen()/4).Masked()
		networks[network] = append(networks[network], addr)
	}
	busiest := slices.SortedFunc(maps.Values(networks), func(a, b []netip.Addr) int {
		return cmp.Or(cmp.Compare(len(b), len(a)), a[0].Compare(b[0]))
	})
	return text.Join(busiest[:min(shown, len(busiest))], ", ", func(addrs []netip.Addr) string {
		block, last := host(slices.MinFunc(addrs, netip.Addr.Compare)), slices.MaxFunc(addrs, netip.Addr.Compare)
		for !block.Contains(last) {
			block = netip.PrefixFrom(block.Addr(), block.Bits()-1).Masked()
		}
		return fmt.Sprintf("%s in %s", text.Number(len(addrs)), block)
	})
}

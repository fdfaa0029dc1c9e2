package names

import (
	"net/netip"

	"github.com/juneau-top/juneau-top/internal/policy"
)

// address is an address of either family within a Vpc.
type address struct {
	vpcID uint32
	addr  netip.Addr
}

// podIndex finds the Pod at an address. It holds the whole cluster, so IPv4 gets keys of a quarter the size.
type podIndex struct {
	narrow map[narrowAddress]*policy.Pod
	wide   map[address]*policy.Pod
}

type narrowAddress struct {
	vpcID uint32
	addr  [4]byte
}

func (x podIndex) at(key address) *policy.Pod {
	if key.addr.Is4() {
		return x.narrow[narrowAddress{key.vpcID, key.addr.As4()}]
	}
	return x.wide[key]
}

// set gives an address to a Pod, or to nobody if pod is nil.
func (x podIndex) set(key address, pod *policy.Pod) {
	if key.addr.Is4() {
		setPod(x.narrow, narrowAddress{key.vpcID, key.addr.As4()}, pod)
	} else {
		setPod(x.wide, key, pod)
	}
}

func setPod[K comparable](pods map[K]*policy.Pod, key K, pod *policy.Pod) {
	if pod == nil {
		delete(pods, key)
	} else {
		pods[key] = pod
	}
}

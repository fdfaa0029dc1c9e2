package source

import (
	"fmt"

	"github.com/juneau-top/juneau-top/internal/install"
	"github.com/juneau-top/juneau-top/internal/policy"
)

// The model finds a Pod's Vpc through the name of its Subnet. If that name is
// reused, the Pod's address could pass for another Pod's in the new Subnet's Vpc.
// So such a Pod is sent with a fault that puts it in no Vpc.

func (m *mirror) subnet(name string) *policy.Subnet {
	subnet, _ := m.objects[policy.KindSubnet][objectName{name: name}].object.(*policy.Subnet)
	return subnet
}

// outlived reports whether the Subnet that an allocation names cannot have made it.
func (m *mirror) outlived(a install.Allocation) bool {
	subnet := m.subnet(a.Subnet)
	return subnet != nil && (subnet.Vpc != a.Vpc || !subnet.CIDR.Contains(a.Address))
}

// placed returns an overlay Pod as it is to be sent: itself, or a changed copy.
func (m *mirror) placed(h held) policy.Object {
	pod, ok := h.object.(*policy.Pod)
	if !ok {
		return h.object
	}
	moved := *pod
	if moved.Subnet = h.allocation.Subnet; m.outlived(*h.allocation) {
		moved.Fail(policy.FaultSubnet)
	}
	if moved.Subnet == pod.Subnet {
		return pod
	}
	return &moved
}

// placePods checks every overlay Pod against its Subnet, and returns those that changed.
func (m *mirror) placePods() []policy.Object {
	var changed []policy.Object
	pods := m.objects[policy.KindPod]
	for name, h := range pods {
		if h.allocation == nil {
			continue
		}
		if pod := m.placed(h); pod != h.object {
			h.object = pod
			pods[name], changed = h, append(changed, pod)
		}
	}
	return changed
}

func (m *mirror) outlivedError(a install.Allocation) []Problem {
	if !m.outlived(a) {
		return nil
	}
	subnet := m.subnet(a.Subnet)
	return []Problem{{Message: fmt.Sprintf("has %s, but that Subnet is now %s of Vpc %s: all traffic of the Pod is denied until you recreate it", a, subnet.CIDR, subnet.Vpc)}}
}

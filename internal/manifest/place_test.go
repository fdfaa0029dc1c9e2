package manifest

import (
	"fmt"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/juneau-top/juneau-top/internal/policy"
)

func mustPlace(t *testing.T, text string, previous *Bundle, nodes int) *Bundle {
	t.Helper()
	placement := Placement{Previous: previous}
	for i := range nodes {
		addr := netip.AddrFrom4([4]byte{192, 168, 0, byte(i + 1)})
		placement.Nodes = append(placement.Nodes, &policy.Node{Name: fmt.Sprint("n", i), Addresses: []netip.Addr{addr}})
	}
	placed, err := mustLoad(t, text).Place(placement)
	if err != nil {
		t.Fatal(err)
	}
	return placed
}

func podsIn(names string) string {
	var text strings.Builder
	for name := range strings.FieldsSeq(names) {
		text.WriteString(core("Pod", "name: "+name+", annotations: {@subnet: s}", ""))
	}
	return text.String()
}

func TestPlacedBundleLoadsBackFromOneFile(t *testing.T) {
	placed := mustPlace(t, shop(t), nil, 2)
	data, err := placed.Marshal()
	if err != nil {
		t.Fatal(err)
	}
	if back := mustLoad(t, string(data)); !reflect.DeepEqual(back.Objects, placed.Objects) || back.Revision != placed.Revision {
		t.Errorf("another bundle came back from:\n%s", data)
	}
	if m := placed.Model(); len(m.Nodes) != 2 || m.Pods["shop/api-0"].Node == m.Pods["shop/api-1"].Node {
		t.Errorf("the replicas are not spread over two nodes:\n%s", data)
	}
}

func TestNewPodMovesNoOtherInARoomySubnet(t *testing.T) {
	before := mustPlace(t, overlay("10.0.0.0/16")+podsIn("b c d"), nil, 3).Pods()
	after := mustPlace(t, podsIn("d a c b")+overlay("10.0.0.0/16"), nil, 3).Pods()
	if !reflect.DeepEqual(before, after[1:]) {
		t.Error("a Pod moved")
	}
}

func TestPodsKeepTheirEarlierPlacesAsASubnetFills(t *testing.T) {
	before := mustPlace(t, overlay("10.0.0.0/29")+podsIn("x y z"), nil, 1)
	after := mustPlace(t, overlay("10.0.0.0/29")+podsIn("a b x y z"), before, 3).Pods()
	if !reflect.DeepEqual(before.Pods(), after[2:]) {
		t.Error("a Pod moved")
	}
	var hosts []byte
	for _, pod := range after {
		hosts = append(hosts, pod.IPv4().As4()[3])
	}
	if slices.Sort(hosts); !slices.Equal(hosts, []byte{2, 3, 4, 5, 6}) {
		t.Errorf("the Pods have hosts %v", hosts)
	}
}

func TestPodLeavesAnEarlierAddressThatNoLongerFits(t *testing.T) {
	before := mustPlace(t, overlay("10.0.0.0/30")+podsIn("p"), nil, 1)
	if got := mustPlace(t, overlay("10.9.0.0/30")+podsIn("p"), before, 1).Pods()[0].IPv4().String(); got != "10.9.0.2" {
		t.Errorf("the Pod has %s", got)
	}
}

func TestWorkloadsStandForTheirPods(t *testing.T) {
	text := core("DaemonSet", "name: ds", "spec: {template: {}}") +
		core("StatefulSet", "name: sts", "spec: {replicas: 2, ordinals: {start: 5}, template: {}}") +
		core("Deployment", "name: none", "spec: {replicas: 0, template: {}}") +
		core("Deployment", "name: live", "spec: {template: {}}") +
		core("Pod", "name: live-7f-x, labels: {pod-template-hash: 7f}, ownerReferences: [{kind: ReplicaSet, name: live-7f, controller: true}]", "") +
		core("Pod", "name: done", "status: {phase: Succeeded}") + core("Pod", "name: host", "spec: {hostNetwork: true}")
	var names []string
	for _, pod := range mustPlace(t, text, nil, 2).Pods() {
		names = append(names, pod.Ref().Name)
	}
	if want := []string{"ds-n0", "ds-n1", "live-7f-x", "sts-5", "sts-6"}; !slices.Equal(names, want) {
		t.Errorf("the Pods are %q", names)
	}
}

func TestPodWithoutASubnetLandsInNoneByChance(t *testing.T) {
	bundle := mustLoad(t, juneau("Subnet", "s", "{vpc: default, cidr: 10.244.0.0/16}")+core("Pod", "name: p", ""))
	if subnet := bundle.Model().SubnetOf(bundle.Pods()[0]); subnet != nil {
		t.Errorf("the Pod is in Subnet %s", subnet.Name)
	}
}

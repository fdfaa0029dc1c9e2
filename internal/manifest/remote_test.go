package manifest

import (
	"reflect"
	"strings"
	"testing"

	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/internal/policy/wire"
)

func remoteSlice(name, pods string) string {
	return juneau("RemotePodSlice", name, "{cluster: east, namespace: shop, namespaceLabels: {team: a}, pods: ["+pods+"]}")
}

func TestPeersAndStatementsSurviveAFileAndTheWire(t *testing.T) {
	const web = "{name: web, addresses: [192.0.2.1, '2001:db8::1'], labels: {app: web}, ports: [{name: http, port: 80}]}"
	bundle := mustLoad(t, remoteSlice("a", web+", {name: api, addresses: [192.0.2.2]}")+remoteSlice("b", web)+
		juneau("RemoteCluster", "east", "{kubeconfigSecret: east}")+juneau("ExternalWorkload", "vm", "{addresses: [192.0.2.3]}")+
		juneau("AccessControlPolicy", "p", "{statements: [{effect: allow, subjects: [10.0.0.0/8, 'a in (c,b),!d,kubernetes.io/metadata.name=e'], resources: [f==g], actions: [udp/1-2, http]}]}"))
	if m := bundle.Model(); len(m.Externals["east/shop"]) != 2 || len(m.Namespaces) != 1 {
		t.Errorf("got the Externals %v and the Namespaces %v, want two remote Pods and the machine's Namespace", m.Externals, m.Namespaces)
	}
	data, err := bundle.Marshal()
	if err != nil {
		t.Fatal(err)
	}
	if again := mustLoad(t, string(data)); !reflect.DeepEqual(again.Objects, bundle.Objects) {
		t.Errorf("the objects differ once they are written:\n%s", data)
	}
	for _, object := range bundle.Objects {
		if got := wire.Decode(wire.Encode(object)); !reflect.DeepEqual(got, object) {
			t.Errorf("%s crosses the wire as %+v, want %+v", object.Ref(), got, object)
		}
	}
	_, err = loadText(remoteSlice("a", web) + remoteSlice("b", "{name: web, addresses: [192.0.2.9]}"))
	if want := "spec.pods[0].name: remote/east/shop/web is also in RemotePodSlice/a"; err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("a Pod that two slices disagree on gives %v, want %q", err, want)
	}
}

func TestMadeUpAddressAvoidsAMachine(t *testing.T) {
	pod := core("Pod", "name: p", "")
	first := mustLoad(t, pod).Pods()[0].IPv4()
	machine := juneau("ExternalWorkload", "vm", "{addresses: ["+first.String()+"]}")
	if mustLoad(t, pod+machine).Model().ExternalAt(first) == nil {
		t.Errorf("the Pod takes %s from a machine of its files", first)
	}
	target := mustLoad(t, machine).Model()
	overlay, err := LoadOver([]string{"-"}, strings.NewReader(pod), target, target)
	if err != nil {
		t.Fatal(err)
	}
	if len(overlay.Objects) != 1 || overlay.Objects[0].(*policy.Pod).IPv4() == first {
		t.Errorf("over a target with a machine at %s, got %+v, want just the Pod, elsewhere", first, overlay.Objects)
	}
}

func TestFilesHaveTheLimitsOfTheCRDs(t *testing.T) {
	ports := func(n int) string {
		return juneau("ExternalWorkload", "vm", "{addresses: [192.0.2.3], ports: ["+strings.Repeat("{name: a, port: 1},", n)+"]}")
	}
	pods := func(n int) string { return remoteSlice("a", strings.Repeat("{name: a, addresses: [192.0.2.1]},", n)) }
	mustLoad(t, ports(64)+pods(128))
	for want, text := range map[string]string{"spec.ports: has 65 items": ports(65), "spec.pods: has 129 items": pods(129)} {
		if _, err := loadText(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestMachineAskedForByNameComesWithItsRivalsAndNoOthers(t *testing.T) {
	machine := func(name, addresses string) string {
		return juneau("ExternalWorkload", name, "{addresses: ["+addresses+"]}")
	}
	whole := mustLoad(t, machine("vm", "10.1.0.1, 192.0.2.1, 192.0.2.2")+machine("twin", "192.0.2.1")+machine("other", "192.0.2.9")+
		core("Pod", "name: p", "status: {podIP: 10.1.0.1}")).Model()
	m := policy.NewModel(whole.Objects("external/default/vm")...)
	if owned := m.OwnedBy(m.Externals["default"]["vm"]); len(owned) != 1 || m.Externals["default"]["other"] != nil {
		t.Errorf("it owns %v among %v, want only 192.0.2.2, and no machine but its twin", owned, m.Externals)
	}
}

func TestMistypedStatementIsToldWhatToWrite(t *testing.T) {
	_, err := loadText(juneau("AccessControlPolicy", "p", "{statements: [{effect: allow, subjects: ['*', ' '], resources: [a], actions: ['tcp:80', '80']}]}"))
	for _, want := range []string{`subjects[0]: "*" selects nothing`, `subjects[1]: "" selects nothing`, `actions[0]: "tcp:80" is not an action`, `actions[1]: "80" is not an action`} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

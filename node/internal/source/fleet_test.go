//go:build linux

package source

import (
	"fmt"
	"net/netip"
	"strings"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/juneau-top/juneau-top/api/v1alpha1"
	"github.com/juneau-top/juneau-top/internal/policy"
)

// fleet is a made-up cluster of so many namespaces. Each has 17 workloads of ten
// Pods with a Service, 4 NetworkPolicies, and brings 7 Nodes. It may also have 40 machines, and 4 AccessControlPolicies.
type fleet int

const (
	fullFleet fleet = 1000

	appsPerTeam, replicas, policiesPerTeam, nodesPerTeam = 17, 10, 4, 7
	machinesPerTeam                                      = 40

	// The first Pod of each of the first workloads in a namespace runs on localNode,
	// in as many namespaces as it takes.
	localNode                   = "node-0"
	localPods, localAppsPerTeam = 110, 11
)

// generator makes the objects of one kind.
type generator struct {
	count int
	make  func(i int) runtime.Object
}

func (f fleet) pods() int { return int(f) * appsPerTeam * replicas }

func (f fleet) machines() int { return int(f) * machinesPerTeam }

// generators leaves out the machines and the AccessControlPolicies, unless with names their kind.
func (f fleet) generators(with ...policy.Kind) map[policy.Kind]generator {
	optional := map[policy.Kind]generator{
		policy.KindExternalWorkload:    {f.machines(), func(i int) runtime.Object { return fleetMachine(i) }},
		policy.KindAccessControlPolicy: {int(f) * policiesPerTeam, f.accessPolicy},
	}
	all := map[policy.Kind]generator{
		policy.KindNamespace:     {int(f), fleetNamespace},
		policy.KindNode:          {int(f) * nodesPerTeam, fleetNode},
		policy.KindPod:           {f.pods(), func(i int) runtime.Object { return f.pod(i) }},
		policy.KindNetworkPolicy: {int(f) * policiesPerTeam, func(i int) runtime.Object { return f.policy(i) }},
		policy.KindService:       {int(f) * appsPerTeam, fleetService},
		policy.KindEndpointSlice: {int(f) * appsPerTeam, func(i int) runtime.Object { return fleetSlice(i) }},
	}
	for _, kind := range with {
		all[kind] = optional[kind]
	}
	return all
}

func teamName(team int) string { return fmt.Sprint("team-", team) }
func appName(app int) string   { return fmt.Sprint("app-", app) }

func appMeta(app int) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: teamName(app / appsPerTeam), Name: appName(app)}
}

func nthAddr(first byte, i int) string {
	return netip.AddrFrom4([4]byte{10, first + byte(i>>16), byte(i >> 8), byte(i)}).String()
}

func podAddr(i int) string { return nthAddr(1, i) }

// localPod returns the number of the nth Pod on localNode.
func localPod(n int) int { return (n/localAppsPerTeam*appsPerTeam + n%localAppsPerTeam) * replicas }

func fleetNamespace(team int) runtime.Object {
	return &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: teamName(team), Labels: map[string]string{
		policy.NamespaceNameLabel: teamName(team), "division": fmt.Sprint("division-", team/5),
	}}}
}

func fleetNode(i int) runtime.Object {
	return &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("node-", i), Labels: map[string]string{
			corev1.LabelHostname: fmt.Sprint("node-", i), corev1.LabelOSStable: "linux", corev1.LabelArchStable: "amd64",
			corev1.LabelInstanceTypeStable: "large", corev1.LabelTopologyRegion: "north", corev1.LabelTopologyZone: fmt.Sprint("north-", i%3),
		}},
		Status: corev1.NodeStatus{Addresses: []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: nthAddr(200, i)}}},
	}
}

var podFiller = strings.Repeat("x", 4000)

// pod is about 4 KiB on the wire.
func (f fleet) pod(i int) *corev1.Pod {
	app, node := i/replicas, localNode
	if i%replicas != 0 || app%appsPerTeam >= localAppsPerTeam || i > localPod(localPods-1) {
		node = fmt.Sprint("node-", 1+i%(int(f)*nodesPerTeam-1))
	}
	p := pod(fmt.Sprintf("%s-5d8f7c9b64-%05x", appName(app), i), node, podAddr(i))
	p.Namespace, p.UID = teamName(app/appsPerTeam), types.UID(fmt.Sprintf("%036d", i))
	p.Labels = map[string]string{"app": appName(app), "pod-template-hash": fmt.Sprintf("%010x", app), "tier": "backend", "version": "v1"}
	p.Spec.Containers = []corev1.Container{{
		Name: "app", Args: []string{podFiller},
		Ports:          []corev1.ContainerPort{{Name: "http", ContainerPort: 8080}},
		ReadinessProbe: &corev1.Probe{ProbeHandler: corev1.ProbeHandler{TCPSocket: &corev1.TCPSocketAction{Port: intstr.FromInt32(8080)}}},
	}}
	return p
}

func machineAddr(i int) string { return nthAddr(64, i) }

// fleetMachine runs one of its namespace's workloads. No two have the same labels.
func fleetMachine(i int) *v1alpha1.ExternalWorkload {
	team, name := i/machinesPerTeam, fmt.Sprintf("vm-north-%d-%06d", i%3, i)
	app := team*appsPerTeam + i%machinesPerTeam%appsPerTeam
	return &v1alpha1.ExternalWorkload{
		ObjectMeta: metav1.ObjectMeta{Namespace: teamName(team), Name: name, Labels: map[string]string{
			"app": appName(app), "appid": fmt.Sprint(100_000_000 + app), "env": "production",
			corev1.LabelHostname: name, corev1.LabelOSStable: "linux", corev1.LabelTopologyZone: fmt.Sprint("north-", i%3),
		}},
		Spec: v1alpha1.ExternalWorkloadSpec{Addresses: []string{machineAddr(i)}, Ports: []v1alpha1.NamedPort{{Name: "http", Port: 8080}}},
	}
}

// accessPolicy admits, to one workload, two applications' machines, a workload of the next namespace and a range.
func (f fleet) accessPolicy(i int) runtime.Object {
	app, next := i/policiesPerTeam*appsPerTeam+i%policiesPerTeam, (i/policiesPerTeam+1)%int(f)
	pinned := func(app int) string {
		return fmt.Sprintf("app=%s,%s=%s", appName(app), policy.NamespaceNameLabel, teamName(app/appsPerTeam))
	}
	return &v1alpha1.AccessControlPolicy{
		ObjectMeta: metav1.ObjectMeta{Name: appName(app)},
		Spec: v1alpha1.AccessControlPolicySpec{Statements: []v1alpha1.Statement{{
			Effect: v1alpha1.EffectAllow, Resources: []string{pinned(app)}, Actions: []string{"http", "tcp/6379"},
			Subjects: []string{fmt.Sprint("appid=", 100_000_001+app), fmt.Sprint("appid=", 100_000_002+app), pinned(next * appsPerTeam), "192.0.2.0/24"},
		}}},
	}
}

func matching(key, value string) *metav1.LabelSelector {
	return &metav1.LabelSelector{MatchLabels: map[string]string{key: value}}
}

// policy admits, to one of a namespace's first workloads, a neighbour and a peer
// elsewhere. The last of a namespace isolates all its Pods both ways.
func (f fleet) policy(i int) *networkingv1.NetworkPolicy {
	team, nth := i/policiesPerTeam, i%policiesPerTeam
	app, next := team*appsPerTeam+nth, (team+1)%int(f)
	peers := []networkingv1.NetworkPolicyPeer{{PodSelector: matching("app", appName(app+1))}, {
		PodSelector: matching("app", appName(next*appsPerTeam+nth)),
		NamespaceSelector: []*metav1.LabelSelector{
			matching(policy.NamespaceNameLabel, teamName(next)), matching("division", fmt.Sprint("division-", next/5)), {}, {},
		}[nth],
	}}
	p := &networkingv1.NetworkPolicy{ObjectMeta: appMeta(app)}
	p.Spec.Ingress = []networkingv1.NetworkPolicyIngressRule{{From: peers, Ports: []networkingv1.NetworkPolicyPort{{Port: new(intstr.FromString("http"))}}}}
	if nth < policiesPerTeam-1 {
		p.Spec.PodSelector = *matching("app", appName(app))
	} else {
		p.Spec.Egress = []networkingv1.NetworkPolicyEgressRule{{To: []networkingv1.NetworkPolicyPeer{{PodSelector: &metav1.LabelSelector{}}}}}
	}
	return p
}

func fleetService(app int) runtime.Object {
	return &corev1.Service{ObjectMeta: appMeta(app), Spec: corev1.ServiceSpec{
		ClusterIP: nthAddr(96, app), Ports: []corev1.ServicePort{{Name: "http", Port: 80}},
	}}
}

func fleetSlice(app int) *discoveryv1.EndpointSlice {
	slice := &discoveryv1.EndpointSlice{
		ObjectMeta: appMeta(app), AddressType: discoveryv1.AddressTypeIPv4,
		Ports: []discoveryv1.EndpointPort{{Name: new("http"), Port: new(int32(8080))}},
	}
	slice.Labels = map[string]string{discoveryv1.LabelServiceName: appName(app)}
	for i := range replicas {
		slice.Endpoints = append(slice.Endpoints, discoveryv1.Endpoint{Addresses: []string{podAddr(app*replicas + i)}})
	}
	return slice
}

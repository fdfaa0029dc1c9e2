package controller

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	"pgregory.net/rapid"

	"github.com/juneau-top/juneau-top/api/v1alpha1"
	"github.com/juneau-top/juneau-top/internal/policy"
)

// store keeps records as the API server keeps objects. Each is younger than the last.
type store struct {
	records map[policy.Ref]*record
	version int64
}

func newStore(records ...*record) *store {
	s := &store{records: map[policy.Ref]*record{}}
	for _, r := range records {
		s.create(r)
	}
	return s
}

func (s *store) create(r *record) {
	s.put(r)
	r.UID, r.CreationTimestamp = types.UID(r.ResourceVersion), metav1.Unix(s.version, 0)
}

func (s *store) put(r *record) {
	s.version++
	r.ResourceVersion = strconv.FormatInt(s.version, 10)
	s.records[r.ref()] = r
}

func (s *store) write(c change) {
	if now := s.records[c.ref()]; now == nil || now.revision() != c.revision() {
		return
	}
	next := *c.record
	next.conditions = []metav1.Condition{c.condition()}
	if c.verdict == (verdict{}) {
		next.conditions = nil
	}
	if c.allocates() {
		next.id, next.allocation = c.newID, c.newAllocation
	}
	s.put(&next)
}

func (s *store) view() *view { return newView(slices.Collect(maps.Values(s.records))) }

// settle runs a new term until it has nothing left to write.
func (s *store) settle(t rapid.TB) {
	p := newPlanner("settler-"+strconv.FormatInt(s.version, 10), s.view())
	for range 3 {
		changes := append(p.plan(s.view()), s.view().judge()...)
		if len(changes) == 0 {
			return
		}
		for _, c := range changes {
			s.write(c)
		}
	}
	t.Fatalf("the controller keeps writing")
}

func named(name string) metav1.ObjectMeta { return metav1.ObjectMeta{Name: name} }

func vpc(name string, id int32) *record {
	return vpcRecord(&v1alpha1.Vpc{ObjectMeta: named(name), Status: v1alpha1.VpcStatus{ID: id}})
}

func subnet(name, vpc, cidr, acl string) *record {
	return subnetRecord(&v1alpha1.Subnet{ObjectMeta: named(name), Spec: v1alpha1.SubnetSpec{Vpc: vpc, CIDR: cidr, NetworkACL: acl}})
}

func acl(name, vpc string) *record {
	return aclRecord(&v1alpha1.NetworkACL{ObjectMeta: named(name), Spec: v1alpha1.NetworkACLSpec{Vpc: vpc}})
}

func group(name, vpc, peer string) *record {
	return groupRecord(&v1alpha1.SecurityGroup{ObjectMeta: named(name), Spec: v1alpha1.SecurityGroupSpec{
		Vpc:    vpc,
		Egress: []v1alpha1.SecurityGroupEgressRule{{To: []v1alpha1.Peer{{SecurityGroupRef: &v1alpha1.SecurityGroupRef{Name: peer}}}}},
	}})
}

func gateway(name, vpc string) *record {
	return gatewayRecord(&v1alpha1.NATGateway{ObjectMeta: named(name), Spec: v1alpha1.NATGatewaySpec{Vpc: vpc}})
}

func table(vpc, via, gateway string) *record {
	return tableRecord(&v1alpha1.RouteTable{ObjectMeta: named(vpc), Spec: v1alpha1.RouteTableSpec{
		Vpc: vpc, Routes: []v1alpha1.Route{{Dst: "0.0.0.0/0", Via: v1alpha1.RouteVia{Type: via, NATGateway: gateway}}},
	}})
}

func routedSubnet(table string) *record {
	return subnetRecord(&v1alpha1.Subnet{ObjectMeta: named("s"), Spec: v1alpha1.SubnetSpec{Vpc: "red", CIDR: "10.1.0.0/24", RouteTable: table}})
}

func pod(name, subnet, wish string) *record {
	return podRecord(&corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: name, Annotations: map[string]string{
		v1alpha1.AnnotationSubnet: subnet, v1alpha1.AnnotationAddress: wish,
	}}})
}

func started(pod *record) *record {
	pod.started = true
	return pod
}

func holding(pod *record, vpc, addr string) *record {
	pod.allocation.Address, pod.allocation.Subnet, pod.allocation.Vpc = netip.MustParseAddr(addr), pod.subnet, vpc
	return pod
}

func TestConditionSaysWhy(t *testing.T) {
	for name, c := range map[string]struct {
		// The condition is that of the last record.
		records []*record
		want    string
	}{
		"ready":               {[]*record{acl("a", "red"), subnet("s", "red", "10.1.0.0/24", "a")}, "True Valid"},
		"self reference":      {[]*record{group("g", "red", "g")}, "True Valid"},
		"default is implied":  {[]*record{acl("a", "default")}, "True Valid"},
		"no Vpc":              {[]*record{acl("a", "redd")}, `False VpcNotFound Vpc "redd" does not exist (did you mean red?)`},
		"no ACL":              {[]*record{subnet("s", "red", "10.1.0.0/24", "a")}, `False NetworkACLNotFound NetworkACL "a" does not exist: all traffic`},
		"foreign ACL":         {[]*record{acl("a", "blue"), subnet("s", "red", "10.1.0.0/24", "a")}, "False CrossVpcReference NetworkACL a is in Vpc blue"},
		"no group":            {[]*record{group("g", "red", "other")}, `False SecurityGroupNotFound SecurityGroup "other" does not exist: egress rule 0`},
		"foreign group":       {[]*record{group("h", "blue", "h"), group("g", "red", "h")}, "False CrossVpcReference SecurityGroup h is in Vpc blue"},
		"overlap":             {[]*record{subnet("a", "red", "10.0.0.0/16", "")}, "False Overlap 10.0.0.0/16 overlaps 10.0.0.0/30 of Subnet tiny"},
		"same CIDR elsewhere": {[]*record{subnet("s", "blue", "10.0.0.0/30", "")}, "True Valid"},
		"past the CRD":        {[]*record{subnet("s", "red", "10.1.0.0/31", "")}, "False Invalid spec.cidr"},
		"restored id":         {[]*record{vpc("green", 2)}, "False DuplicateID id 2 is also that of Vpc red"},

		"gateway":         {[]*record{gateway("out", "red")}, "True Valid"},
		"routed":          {[]*record{gateway("out", "red"), table("red", "natGateway", "out")}, "True Valid"},
		"no gateway":      {[]*record{table("red", "natGateway", "out")}, `False NATGatewayNotFound NATGateway "out" does not exist: the route to 0.0.0.0/0`},
		"foreign gateway": {[]*record{gateway("out", "blue"), table("red", "natGateway", "out")}, "False CrossVpcReference NATGateway out is in Vpc blue"},
		"other via":       {[]*record{table("red", "vpcPeering", "")}, "False Invalid the route to 0.0.0.0/0 leads nowhere"},
		"no table":        {[]*record{routedSubnet("t")}, "False RouteTableNotFound"},

		"address":            {[]*record{pod("p", "tiny", "")}, "True Allocated 10.0.0.2 in Subnet tiny of Vpc red"},
		"full":               {[]*record{pod("q", "tiny", ""), pod("p", "tiny", "")}, "False SubnetFull"},
		"wish goes first":    {[]*record{pod("q", "tiny", ""), pod("p", "tiny", "10.0.0.2")}, "True Allocated 10.0.0.2"},
		"wish is taken":      {[]*record{holding(pod("q", "tiny", ""), "red", "10.0.0.2"), pod("p", "tiny", "10.0.0.2")}, "False AddressInUse 10.0.0.2 is the address of Pod ns/q"},
		"wish is gateway":    {[]*record{pod("p", "tiny", "10.0.0.1")}, "False AddressInvalid 10.0.0.1 is the network, gateway"},
		"wish is outside":    {[]*record{pod("p", "tiny", "10.0.1.2")}, "False AddressInvalid 10.0.1.2 is outside"},
		"wish is no address": {[]*record{pod("p", "tiny", "::ffff:10.0.0.2")}, "False AddressInvalid annotation"},
		"held in other Vpc":  {[]*record{subnet("s", "blue", "10.0.0.0/30", ""), holding(pod("q", "s", ""), "blue", "10.0.0.2"), pod("p", "tiny", "")}, "True Allocated 10.0.0.2"},
		"held, Subnet gone":  {[]*record{holding(pod("q", "gone", ""), "red", "10.0.0.2"), pod("p", "tiny", "")}, "False SubnetFull"},
		"held, Subnet moved": {[]*record{subnet("s", "blue", "10.0.0.0/30", ""), holding(pod("q", "s", ""), "red", "10.0.0.2"), pod("p", "tiny", "")}, "False SubnetFull"},
		"no Subnet":          {[]*record{pod("p", "tinny", "")}, `False SubnetNotFound Subnet "tinny" does not exist (did you mean tiny?)`},
		"overlapping Subnet": {[]*record{subnet("s", "red", "10.0.0.0/24", ""), pod("p", "s", "")}, "False SubnetNotReady"},
		"already started":    {[]*record{started(pod("p", "tiny", ""))}, "False AlreadyStarted"},
		"Vpc default":        {[]*record{subnet("s", "default", "10.0.0.0/24", ""), pod("p", "s", "")}, "none"},
	} {
		t.Run(name, func(t *testing.T) {
			s := newStore(append([]*record{vpc("red", 2), vpc("blue", 3), subnet("tiny", "red", "10.0.0.0/30", "")}, c.records...)...)
			s.settle(t)
			got := "none"
			for _, condition := range s.records[c.records[len(c.records)-1].ref()].conditions {
				got = fmt.Sprint(condition.Status, " ", condition.Reason, " ", condition.Message)
			}
			if !strings.HasPrefix(got, c.want) {
				t.Errorf("the condition is %q, want %q", got, c.want)
			}
		})
	}
}

func TestLateWriteOfDeposedLeaderDuplicatesNothing(t *testing.T) {
	for round := range 3 {
		s := newStore(vpc("red", 2), subnet("tiny", "red", "10.0.0.0/30", ""))
		old := newPlanner("old", s.view())
		s.create(pod("any", "tiny", ""))
		late := old.plan(s.view())
		s.create(pod("choosy", "tiny", "10.0.0.2"))

		// Only the successor's writes to the other Pod land before the late one.
		successor := newPlanner("new", s.view())
		for range round {
			for _, c := range successor.plan(s.view()) {
				if c.Name == "choosy" {
					s.write(c)
				}
			}
		}
		for _, c := range late {
			s.write(c)
		}
		s.settle(t)
		checkUnique(t, s)
	}
}

// twins returns two names of Vpcs that ask for the same id.
func twins() []string {
	names := map[policy.VpcID]string{}
	for i := 0; ; i++ {
		name := "v" + strconv.Itoa(i)
		id := freeID(name, nil)
		if other, ok := names[id]; ok {
			return []string{other, name}
		}
		names[id] = name
	}
}

// Leaders change at any moment, views lag, and writes land late, in any order, or never.
func TestNothingIsAllocatedTwice(t *testing.T) {
	vpcs := twins()
	rapid.Check(t, func(t *rapid.T) {
		s := newStore(vpc("red", 2), subnet("s", "red", "10.0.0.0/29", ""))
		v := s.view()
		p := newPlanner("first", v)
		var inFlight []change
		toggle := func(r *record) {
			if s.records[r.ref()] == nil {
				s.create(r)
			} else {
				delete(s.records, r.ref())
			}
		}
		for step := range 200 {
			switch rapid.IntRange(0, 7).Draw(t, "event") {
			case 0:
				toggle(vpc(rapid.SampledFrom(vpcs).Draw(t, "vpc"), 0))
			case 1, 2:
				toggle(pod(strconv.Itoa(rapid.IntRange(0, 7).Draw(t, "pod")), "s", rapid.SampledFrom([]string{"", "10.0.0.2"}).Draw(t, "wish")))
			case 3:
				v = s.view()
				p = newPlanner("leader"+strconv.Itoa(step), v)
			case 4:
				v = s.view()
				fallthrough
			case 5:
				changes := p.plan(v)
				slices.SortFunc(changes, func(a, b change) int { return olderFirst(a.record, b.record) })
				for _, c := range changes {
					if inFlight = append(inFlight, c); rapid.Bool().Draw(t, "prompt") {
						s.write(c)
						checkUnique(t, s)
					}
				}
			default:
				if len(inFlight) > 0 {
					s.write(inFlight[rapid.IntRange(0, len(inFlight)-1).Draw(t, "late")])
					checkUnique(t, s)
				}
			}
		}
		s.settle(t)
		checkUnique(t, s)
		for _, r := range s.records {
			if r.waiting() && r.wish == "" && r.conditions[0].Reason != string(v1alpha1.ReasonSubnetFull) {
				t.Fatalf("%s still waits: %v", r.ref(), r.conditions)
			}
		}
	})
}

func checkUnique(t rapid.TB, s *store) {
	type grant struct {
		id   policy.VpcID
		addr netip.Addr
	}
	owners := map[grant]*record{}
	for _, r := range s.records {
		g := grant{r.id, r.allocation.Address}
		if other := owners[g]; other != nil && g != (grant{}) {
			t.Fatalf("%s and %s both have %v", r.ref(), other.ref(), g)
		}
		owners[g] = r
	}
}

func TestPodsWithProbesShareAnAddressOnlyWhenNoOtherIsLeft(t *testing.T) {
	probed := func(name, subnet, wish string) *record {
		return podRecord(&corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: name, Annotations: map[string]string{v1alpha1.AnnotationSubnet: subnet, v1alpha1.AnnotationAddress: wish}},
			Spec: corev1.PodSpec{Containers: []corev1.Container{{
				ReadinessProbe: &corev1.Probe{ProbeHandler: corev1.ProbeHandler{TCPSocket: &corev1.TCPSocketAction{Port: intstr.FromInt32(80)}}},
			}}},
		})
	}
	// Of the five addresses, the other Vpc leaves one.
	s := newStore(vpc("red", 2), vpc("blue", 3), subnet("red", "red", "10.0.0.0/29", ""), subnet("blue", "blue", "10.0.0.0/29", ""))
	for _, wish := range []string{"10.0.0.2", "10.0.0.3", "10.0.0.5", "10.0.0.6"} {
		s.create(probed("at-"+wish, "blue", wish))
	}
	for i, wantFree := range []bool{true, false} {
		p := probed(fmt.Sprint("p", i), "red", "")
		s.create(p)
		s.settle(t)
		if got := s.records[p.ref()].allocation.Address; !got.IsValid() || (got.String() == "10.0.0.4") != wantFree {
			t.Errorf("Pod %s got %s", p.Name, got)
		}
	}
}

package manifest

import (
	"fmt"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/internal/policy/wire"
)

func consumer() string {
	return juneau("Vpc", "v", "{service: {consume: true}}") + juneau("Subnet", "s", "{vpc: v, cidr: 10.1.0.0/24}")
}

func routeTable(routes string) string {
	return juneau("RouteTable", "v", "{vpc: v, routes: ["+routes+"]}")
}

func annotatedService(annotations string) string {
	return core("Service", "name: web, annotations: {"+annotations+"}", "spec: {ports: [{port: 80}]}")
}

const defaultRoute = "{dst: 0.0.0.0/0, via: {type: natGateway, natGateway: out}}"

func TestVpcWithServicesAndAWayOutLoadsAndTravels(t *testing.T) {
	bundle := mustLoad(t, consumer()+routeTable(defaultRoute)+juneau("NATGateway", "out", "{vpc: v, externalNetwork: public}")+
		juneau("Subnet", "t", "{vpc: v, cidr: 10.2.0.0/24, routeTable: v}")+
		core("Pod", "name: in, labels: {app: a}, annotations: {@subnet: s}",
			`status: {podIP: 10.1.0.5, conditions: [{type: juneau.loutres.me/LeasedAddress, status: "True", message: 10.244.0.7}]}`)+
		core("Pod", "name: out, labels: {app: a}", "")+
		annotatedService(`@shared-service: "true", @shared-service-allowed-consumer-vpcs: "w, v"`)+
		core("Service", "name: closed, annotations: {@shared-service: 'false'}", "spec: {ports: [{port: 80}]}")+
		core("Service", "name: a, annotations: {@vpc: v}", "spec: {clusterIP: 10.96.0.1, sessionAffinity: ClientIP, selector: {app: a}, ports: [{port: 80}]}"))
	received := wire.DecodeAll(wire.EncodeAll(bundle.Objects))
	if !reflect.DeepEqual(received, bundle.Objects) {
		t.Error("the objects change on the wire")
	}
	m := policy.NewModel(received...)
	pod := m.PodAt(m.Vpcs[policy.DefaultVpc], netip.MustParseAddr("10.244.0.7"))
	if pod == nil {
		t.Fatal("no Pod has the leased address")
	}
	path := func(to string) policy.Path {
		return m.Path(pod, policy.Query{Peer: netip.MustParseAddr(to), Protocol: policy.TCP, Port: 80})
	}
	if own := path("10.96.0.1").Target; fmt.Sprint(own.Backends) != "[10.1.0.5:80]" || own.Service.AffinitySeconds() != 10800 {
		t.Errorf("the Vpc's Service leads to %+v", own)
	}
	if out := path("198.51.100.1"); out.Leads != policy.ToOutside {
		t.Errorf("no way out: %s", out.Why)
	}
	var usable []string
	for service := range m.VpcServices(m.Vpcs["v"]) {
		usable = append(usable, service.Name)
	}
	if slices.Sort(usable); !slices.Equal(usable, []string{"a", "web"}) {
		t.Errorf("the Vpc may use %v", usable)
	}
}

func TestFaultsOfRoutesAndServicesAreNamed(t *testing.T) {
	gateway := juneau("NATGateway", "out", "{vpc: v}")
	guarded := juneau("SecurityGroup", "g", "{vpc: v, egress: [{protocol: tcp, to: [{cidr: 198.51.100.0/24}]}]}") +
		core("Pod", "name: p, annotations: {@subnet: s, @security-groups: g}", "spec: {containers: [{name: c, readinessProbe: {tcpSocket: {port: 81}}}]}")
	for _, c := range []struct {
		text string
		want []string
	}{
		{consumer() + gateway + routeTable(defaultRoute), nil},
		{consumer() + routeTable(defaultRoute), []string{"no-route: NATGateway out does not exist"}},
		{consumer() + routeTable(defaultRoute) + juneau("NATGateway", "out", "{vpc: w}"), []string{"Vpc w does not exist", "is in Vpc w, not in Vpc v"}},
		{consumer() + gateway, []string{"unused: no route names it"}},
		{consumer() + juneau("RouteTable", "main", "{vpc: v}"), []string{"unused: no Subnet uses it"}},
		{consumer() + juneau("Subnet", "t", "{vpc: v, cidr: 10.2.0.0/24, routeTable: gone}"), []string{"no-route: RouteTable gone does not exist"}},
		{consumer() + routeTable("{dst: 10.9.0.0/16, via: {type: vpcPeering, vpcPeering: p}}"), []string{`"vpcPeering" routes nothing`}},
		{consumer() + routeTable("{dst: '::/0', via: {type: natGateway, natGateway: out}}"), []string{"carries only IPv4"}},
		{consumer() + routeTable(defaultRoute+", "+defaultRoute), []string{"also the dst of an earlier route"}},
		{consumer() + routeTable("{dst: 0.0.0.0/0, via: {type: natGateway}}"), []string{"via.natGateway: is required"}},
		{juneau("Vpc", "v", "{service: {consume: maybe}}"), []string{"is neither true nor false"}},
		{overlay("10.1.0.0/24") + annotatedService("@vpc: v"), []string{"no-service: Vpc v does not set spec.service.consume"}},
		{annotatedService("@vpc: gone"), []string{"no-service: Vpc gone does not exist"}},
		{annotatedService("@shared-service: 'yes'"), []string{"this one is not shared"}},
		{annotatedService("@shared-service-allowed-consumer-vpcs: v"), []string{"no-service: the Service is not shared"}},
		{annotatedService("@shared-service: 'true', @shared-service-allowed-consumer-vpc: v"), []string{"did you mean"}},
		{annotatedService("@app: v"), []string{"does nothing"}},
		{consumer() + guarded, []string{"blocks-probes", "blocks-dns"}},
		{overlay("10.1.0.0/24") + guarded, []string{"blocks-probes", "matches-nothing"}},
	} {
		var said []string
		if bundle, err := loadText(c.text); err != nil {
			said = append(said, err.Error())
		} else {
			for _, notice := range bundle.Notices {
				said = append(said, notice.String())
			}
			for _, f := range bundle.Model().Check() {
				said = append(said, fmt.Sprint(f.Code, ": ", f.Message))
			}
		}
		if !slices.EqualFunc(said, c.want, strings.Contains) {
			t.Errorf("%s\ngot %q, want %q", c.text, said, c.want)
		}
	}
}

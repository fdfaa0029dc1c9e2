package source

import (
	"net/http"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/juneau-top/juneau-top/api/v1alpha1"
	"github.com/juneau-top/juneau-top/internal/kube"
	"github.com/juneau-top/juneau-top/internal/policy"
)

func TestOnlyAnOverlayPodHasALease(t *testing.T) {
	const lease = `{type: juneau.loutres.me/LeasedAddress, status: "True", message: 10.244.0.7}`
	for conditions, want := range map[string]bool{
		lease: false,
		lease + `, {type: juneau.loutres.me/Address, status: "True", message: 10.1.0.5 in Subnet db of Vpc red}`: true,
	} {
		r := podReader("n1").read(parse[corev1.Pod](t, `{metadata: {name: a}, spec: {nodeName: n2}, status: {podIP: 10.1.0.5, conditions: [`+conditions+`]}}`))
		if got := r.object.(*policy.Pod).Leased(); got.IsValid() != want {
			t.Errorf("with %s, the lease is %s", conditions, got)
		}
	}
}

func TestFaultsOpenNoWayAndShareNoService(t *testing.T) {
	table := readRouteTable(parse[v1alpha1.RouteTable](t, `{metadata: {name: v}, spec: {vpc: v, routes: [
  {dst: 0.0.0.0/0, via: {type: natGateway, natGateway: out}}, {dst: nonsense, via: {type: vpcPeering}}]}}`))
	if table.object != nil || len(table.problems) == 0 {
		t.Errorf("a table with a bad route gives %+v and %v", table.object, table.problems)
	}
	service := readService(parse[corev1.Service](t, `{metadata: {name: s, annotations: {
  juneau.loutres.me/shared-service: "true", juneau.loutres.me/shared-service-allowed-consumer-vpc: a}}, spec: {ports: [{port: 80}]}}`))
	if service.object.(*policy.Service).Shared() || len(service.problems) == 0 {
		t.Errorf("a Service whose list of consumers is misspelt is shared, or has no problem: %v", service.problems)
	}
}

func TestClusterWithoutTheCRDsOfRoutesHasNoProblem(t *testing.T) {
	eachServer(t, func(t *testing.T, s *apiServer) {
		s.refuse(kube.NATGateways, http.StatusNotFound)
		s.refuse(kube.RouteTables, http.StatusNotFound)
		s.put(kube.Pods, pod("a", "n1", "10.0.0.2"))
		f := follow(t, s.URL)
		if first := f.compare(f.until(isComplete), []string{"put Pod/shop/a"}); len(first.Problems) > 0 {
			t.Errorf("got problems %v", first.Problems)
		}
	})
}

package describe

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/juneau-top/juneau-top/internal/policy"
)

// vpcWithServices is leaf for a Vpc, with a note on whether its Pods have Services.
func (d describer) vpcWithServices(name string) *Tree {
	t := d.leaf(vpcRef(name))
	switch vpc := d.Vpcs[name]; {
	case !vpc.IsOverlay():
	case vpc.Services:
		t.Notes = append(t.Notes, "has its own Services, and the shared ones of Vpc default")
	default:
		t.Notes = append(t.Notes, "has no Services and no DNS, since spec.service.consume is not set")
	}
	return t
}

// addWayOut gives the tree of an overlay Subnet its routes, or says that it has none.
func (d describer) addWayOut(t *Tree, subnet *policy.Subnet) {
	if !d.Vpcs[subnet.Vpc].IsOverlay() {
		return
	}
	table := d.RouteTableOf(subnet)
	if table == nil {
		t.Notes = append(t.Notes, fmt.Sprintf("has no way out, since Vpc %s has no RouteTable %s", subnet.Vpc, subnet.TableName()))
		return
	}
	branch := d.leaf(table.Ref())
	for _, route := range table.Routes {
		note := "leads out through NATGateway " + route.Gateway
		if fault := d.RouteFault(table, route); fault != "" {
			note = "leads nowhere: " + fault
		}
		branch.add(&Tree{Kind: KindRoute, Name: route.Dst.String(), Notes: []string{note}})
	}
	if len(table.Routes) == 0 {
		branch.Notes = []string{"has no route, so there is no way out"}
	}
	t.add(branch)
}

func (d describer) gateways(vpc *policy.Vpc) (gateways []*Tree) {
	routed := map[string]bool{}
	for _, subnet := range d.Subnets {
		if table := d.RouteTableOf(subnet); table != nil && subnet.Vpc == vpc.Name {
			for _, route := range table.Routes {
				routed[route.Gateway] = routed[route.Gateway] || d.RouteFault(table, route) == ""
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(d.Gateways)) {
		if gateway := d.Gateways[name]; gateway.Vpc == vpc.Name {
			t := d.leaf(gateway.Ref())
			if gateways = append(gateways, t); !routed[name] {
				t.Notes = []string{"is unused, since no Subnet has a route to it"}
			}
		}
	}
	return gateways
}

// servicesOf returns the Services that the Pods of an overlay Vpc may use, its own first.
func (d describer) servicesOf(vpc *policy.Vpc) []*Tree {
	var own, shared []*Tree
	for _, service := range slices.SortedFunc(maps.Keys(maps.Collect(d.VpcServices(vpc))), func(a, b *policy.Service) int { return a.Ref().Compare(b.Ref()) }) {
		if t := d.leaf(service.Ref()); service.Vpc() == vpc.Name {
			own = append(own, t)
		} else {
			t.Notes, shared = []string{"is shared by Vpc default"}, append(shared, t)
		}
	}
	return append(own, shared...)
}

// audience says which overlay Vpcs may use a Service. It says nothing of one that none is offered.
func (d describer) audience(service *policy.Service) (notes []string) {
	var users []string
	for _, name := range slices.Sorted(maps.Keys(d.Vpcs)) {
		switch vpc := d.Vpcs[name]; {
		case !vpc.IsOverlay() || !service.OfferedTo(name):
		case vpc.Services:
			users = append(users, name)
		case service.Vpc() == name:
			notes = append(notes, "serves nobody, since its Vpc does not set spec.service.consume")
		}
	}
	switch owner := service.Vpc(); {
	case d.Vpcs[owner] == nil:
		notes = append(notes, fmt.Sprintf("belongs to Vpc %s, which does not exist", owner))
	case owner != policy.DefaultVpc:
		notes = slices.Insert(notes, 0, "belongs to Vpc "+owner)
	case len(users) > 0:
		notes = append(notes, "is shared with Vpc "+strings.Join(users, ", "))
	case service.Scope != nil && service.Scope.Sharing == policy.SharingOn:
		notes = append(notes, "is shared, but no Vpc that it allows sets spec.service.consume")
	}
	if seconds := service.AffinitySeconds(); seconds > 0 && len(users) > 0 {
		notes = append(notes, fmt.Sprintf("keeps a client on its backend for %s", time.Duration(seconds)*time.Second))
	}
	return notes
}

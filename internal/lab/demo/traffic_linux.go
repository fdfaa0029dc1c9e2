package demo

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"strings"
	"time"

	"github.com/juneau-top/juneau-top/internal/kube"
	"github.com/juneau-top/juneau-top/internal/lab"
	"github.com/juneau-top/juneau-top/internal/policy"
)

const (
	web       policy.PodName = "shop/web"
	api       policy.PodName = "shop/api"
	db        policy.PodName = "shop/db"
	batch     policy.PodName = "shop/batch"
	legacy    policy.PodName = "shop/legacy"
	collector policy.PodName = "ops/collector"
	metrics   policy.PodName = "ops/metrics"
	dns       policy.PodName = "ops/dns"

	frontend1 policy.PodName = storefront + "storefront-web-frontend-696b7c8d9f-x2k4q"
	frontend2 policy.PodName = storefront + "storefront-web-frontend-696b7c8d9f-m8zrt"
	checkout1 policy.PodName = storefront + "storefront-checkout-api-7d5f9c6b84-q7wvn"
	checkout2 policy.PodName = storefront + "storefront-checkout-api-7d5f9c6b84-h4jlc"
	catalog   policy.PodName = storefront + "storefront-product-catalog-5c8d47f6b9-b9pfs"
	payments  policy.PodName = storefront + "storefront-payment-gateway-84b6d9fc57-t6gxd"

	storefront = "storefront-production/"
)

// service is NAMESPACE/NAME of a Service.
type service string

const (
	metricsService  service = "ops/metrics"
	dnsService      service = "ops/dns"
	checkoutService service = storefront + "checkout"
	catalogService  service = storefront + "catalog"
	paymentsService service = storefront + "payments"
)

// Ref implements destination.
func (s service) Ref() policy.Ref {
	namespace, name, _ := strings.Cut(string(s), "/")
	return policy.Ref{Kind: policy.KindService, Namespace: namespace, Name: name}
}

// destination is a Pod or a Service.
type destination interface{ Ref() policy.Ref }

// overIPv6 is a destination at its IPv6 address.
type overIPv6 struct{ destination }

// addressIn returns the zero address for a destination that the model lacks.
func addressIn(model *policy.Model, d destination) netip.Addr {
	family := policy.IPv4
	if _, ok := d.(overIPv6); ok {
		family = policy.IPv6
	}
	switch o := model.Get(d.Ref()).(type) {
	case *policy.Pod:
		return family.First(o.Addresses)
	case *policy.Service:
		return family.First(o.Addresses())
	}
	return netip.Addr{}
}

const ms = time.Millisecond

// flows is all that the Pods send.
var flows = []flow{
	// Allowed, on one node and across two.
	{web, api, 8080, 300 * ms, request("tcp", 600)},
	{web, api, 8080, 50 * ms, session("tcp", 300)},
	{api, db, 5432, 80 * ms, session("tcp", 900)},
	{api, db, 5432, 1500 * ms, request("tcp", 200)},
	{api, db, 0, 1000 * ms, ping},
	// Three fragments each way.
	{db, batch, 5140, 700 * ms, session("udp", 4000)},
	// Revoked whenever api-sg loses its export rule.
	{batch, api, 9090, 200 * ms, session("tcp", 1200)},

	// Passes db-acl, and is dropped by db-sg.
	{batch, db, 5432, 1500 * ms, request("tcp", 200)},
	// Dropped by web-sg before it leaves the Pod's node.
	{web, db, 5432, 5000 * ms, request("tcp", 200)},
	// Dropped by a rule of db-acl, and for want of one.
	{legacy, db, 22, 3000 * ms, request("tcp", 100)},
	{legacy, db, 161, 4000 * ms, request("udp", 80)},
	// 304 and 305.
	{legacy, api, 0, 6000 * ms, strayFragment},
	{legacy, api, 0, 8000 * ms, announceSelf},

	// Vpc default, which the nodes' kernels forward.
	{collector, metrics, 9090, 150 * ms, session("tcp", 1000)},
	{collector, metricsService, 80, 1200 * ms, request("tcp", 400)},
	{collector, dnsService, 53, 1000 * ms, session("udp", 60)},
	// Delivered, though dns-in, which is audited, would drop it.
	{metrics, dnsService, 53, 1000 * ms, request("udp", 60)},
	// Dropped by metrics-in once the Service has led there, and by collector-out.
	{dns, metricsService, 80, 2500 * ms, request("tcp", 200)},
	{collector, dns, 9153, 4000 * ms, request("tcp", 100)},
	// A port that the Service does not declare: 713, as an audit verdict.
	{metrics, dnsService, 22, 7000 * ms, request("tcp", 100)},

	// The same policies over IPv6: allowed, and dropped by collector-out.
	{collector, overIPv6{metricsService}, 80, 1800 * ms, request("tcp", 400)},
	{collector, overIPv6{metrics}, 9100, 5000 * ms, request("tcp", 100)},

	// Policy allows these, and they fail: at a firewall rule, a closed port and a small MTU.
	{metrics, collector, firewalledPort, 3000 * ms, request("tcp", 200)},
	{dns, collector, 8888, 3500 * ms, request("tcp", 200)},
	{dns, collector, 5141, 4500 * ms, unfragmented(1450)},

	// Deployments, through their Services.
	{frontend1, checkoutService, 80, 250 * ms, request("tcp", 1400)},
	{frontend2, checkoutService, 80, 250 * ms, request("tcp", 1400)},
	{frontend1, catalogService, 80, 120 * ms, session("tcp", 1800)},
	{frontend2, catalogService, 80, 120 * ms, session("tcp", 1800)},
	{checkout1, catalogService, 80, 700 * ms, request("tcp", 500)},
	{checkout1, paymentsService, 443, 900 * ms, request("tcp", 700)},
	{checkout2, paymentsService, 443, 900 * ms, request("tcp", 700)},
	{checkout2, metricsService, 80, 4000 * ms, request("tcp", 300)},
	// Only the checkout may call the payment gateway.
	{frontend1, paymentsService, 443, 2500 * ms, request("tcp", 700)},
	{frontend2, paymentsService, 443, 2500 * ms, request("tcp", 700)},
}

// servers echo what they receive.
var servers = []struct {
	pod     policy.PodName
	network string
	port    uint16
}{
	{web, "tcp", 443},
	{api, "tcp", 8080},
	{api, "tcp", 9090},
	{db, "tcp", 5432},
	{batch, "udp", 5140},
	{metrics, "tcp", 9090},
	{dns, "udp", 53},
	{collector, "tcp", firewalledPort},
	{collector, "udp", 5141},
	{checkout1, "tcp", 8080},
	{checkout2, "tcp", 8080},
	{catalog, "tcp", 8080},
	{payments, "tcp", 8443},
}

// flow is a habit of one Pod.
type flow struct {
	from  policy.PodName
	to    destination
	port  uint16
	every time.Duration
	send  sender
}

// sender makes one attempt. A packet that gets no answer is what the demo is
// for, so it returns an error only when the Pod could not send at all.
type sender func(ctx context.Context, r route) error

// route is a flow with its names resolved.
type route struct {
	from  *lab.Namespace
	to    netip.AddrPort
	every time.Duration
}

// rest waits for about one period, and reports false if ctx ended first.
func (r route) rest(ctx context.Context) bool { return kube.Pause(ctx, r.every/2+rand.N(r.every)) }

func (f flow) run(ctx context.Context, pods pods, model *policy.Model) error {
	r := route{from: pods[f.from].namespace, to: netip.AddrPortFrom(addressIn(model, f.to), f.port), every: f.every}
	for {
		if err := f.send(ctx, r); err != nil {
			return fmt.Errorf("send from %s to %s: %w", f.from, f.to, err)
		}
		if !r.rest(ctx) {
			return nil
		}
	}
}

type pod struct {
	namespace *lab.Namespace
	addresses []netip.Addr
}

type pods map[policy.PodName]pod

func openPods(ctx context.Context, l *lab.Lab, model *policy.Model) (pods, error) {
	opened := pods{}
	for name, p := range model.Pods {
		ns, err := l.Namespace(ctx, string(name))
		if err != nil {
			opened.close()
			return nil, err
		}
		opened[name] = pod{ns, p.Addresses}
	}
	return opened, nil
}

func (ps pods) close() {
	for _, p := range ps {
		p.namespace.Close()
	}
}

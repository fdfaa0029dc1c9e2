//go:build linux

package cluster

import (
	"errors"
	"net"
	"net/netip"
	"strconv"
	"strings"
	"testing"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"

	"github.com/juneau-top/juneau-top/internal/policy"
)

// shop has two Subnets, an ACL and two groups. Vpcs are cluster-wide, so NS
// makes their names the test's own.
const shop = `
{apiVersion: juneau.loutres.me/v1alpha1, kind: Vpc, metadata: {name: NS}}
---
{apiVersion: juneau.loutres.me/v1alpha1, kind: Subnet, metadata: {name: NS-front}, spec: {vpc: NS, cidr: 10.80.0.0/24}}
---
apiVersion: juneau.loutres.me/v1alpha1
kind: Subnet
metadata: {name: NS-back}
spec: {vpc: NS, cidr: 10.80.1.0/24, networkACL: NS-back}
---
apiVersion: juneau.loutres.me/v1alpha1
kind: NetworkACL
metadata: {name: NS-back}
spec:
  vpc: NS
  ingress:
    - {priority: 100, action: deny, cidr: 10.80.0.128/25}
    - {priority: 200, action: allow, cidr: 10.80.0.0/24}
---
{apiVersion: juneau.loutres.me/v1alpha1, kind: SecurityGroup, metadata: {name: NS-web}, spec: {vpc: NS}}
---
apiVersion: juneau.loutres.me/v1alpha1
kind: SecurityGroup
metadata: {name: NS-db}
spec:
  vpc: NS
  ingress:
    - from: [{securityGroupRef: {name: NS-web}}]
`

// applyAs applies manifests in a namespace, with its name in place of NS.
func applyAs(t *testing.T, namespace, manifests string) {
	t.Helper()
	apply(t, strings.ReplaceAll(manifests, "NS", namespace), "-n", namespace)
}

func TestVpcAdmitsOnlyTheAllowedClient(t *testing.T) {
	share(t)
	ns := newNamespace(t, "shop")
	applyAs(t, ns, shop)
	// With a server on each node, every client tries one beside it and one across.
	db1 := &pod{name: "db1", node: n1, subnet: ns + "-back", groups: ns + "-db"}
	db2 := &pod{name: "db2", node: n2, subnet: ns + "-back", groups: ns + "-db"}
	web1 := &pod{name: "web1", node: n1, subnet: ns + "-front", groups: ns + "-web", address: "10.80.0.11"}
	web2 := &pod{name: "web2", node: n2, subnet: ns + "-front", groups: ns + "-web", address: "10.80.0.12"}
	groupless := &pod{name: "groupless", node: n1, subnet: ns + "-front", address: "10.80.0.13"}
	banned := &pod{name: "banned", node: n2, subnet: ns + "-front", groups: ns + "-web", address: "10.80.0.200"}
	start(t, ns, db1, db2, web1, web2, groupless, banned)

	for _, db := range []*pod{db1, db2} {
		if !netip.MustParsePrefix("10.80.1.0/24").Contains(db.ip) {
			t.Errorf("%s has %s, outside its Subnet", db.name, db.ip)
		}
		mustReach(t, web1, db, db.web())
		mustReach(t, web2, db, db.web())
		mustBeDropped(t, groupless, db.web())
		mustBeDropped(t, banned, db.web())
	}
	// Both have a working network, and it was policy that stopped them.
	mustReach(t, banned, groupless, groupless.web())
}

const openVpc = `
{apiVersion: juneau.loutres.me/v1alpha1, kind: Vpc, metadata: {name: NS}}
---
{apiVersion: juneau.loutres.me/v1alpha1, kind: Subnet, metadata: {name: NS}, spec: {vpc: NS, cidr: 10.80.0.0/24}}
`

func TestVpcsWithOneCIDRStayApart(t *testing.T) {
	share(t)
	red, blue := newNamespace(t, "red"), newNamespace(t, "blue")
	applyAs(t, red, openVpc)
	applyAs(t, blue, openVpc)
	// Each client shares a node with the other Vpc's server, whose address is that of its own.
	redServer := &pod{name: "red-server", node: n1, subnet: red, address: "10.80.0.10"}
	blueServer := &pod{name: "blue-server", node: n2, subnet: blue, address: "10.80.0.10"}
	redClient := &pod{name: "red-client", node: n2, subnet: red, address: "10.80.0.20"}
	blueClient := &pod{name: "blue-client", node: n1, subnet: blue, address: "10.80.0.21"}
	chained1, chained2 := &pod{name: "chained1", node: n1}, &pod{name: "chained2", node: n2}
	create(t, red, redServer, redClient, chained1, chained2)
	start(t, blue, blueServer, blueClient)
	await(t, redServer, redClient, chained1, chained2)

	mustReach(t, redClient, redServer, redServer.web())
	mustReach(t, blueClient, blueServer, blueServer.web())
	mustReach(t, chained1, chained2, chained2.web())

	// One-way datagrams, since a leak inwards need not have a way back.
	red10, blue10 := listen(t, redServer), listen(t, blueServer)
	red20, blue21 := listen(t, redClient), listen(t, blueClient)
	for _, outsider := range []*pod{chained1, chained2} {
		for _, inside := range []*pod{redServer, blueServer, redClient, blueClient} {
			send(t, outsider, inside.ip)
			send(t, outsider, inside.podIP)
		}
	}
	vni, err := strconv.Atoi(kubectl(t, "get", "vpc", red, "-o", "jsonpath={.status.id}"))
	if err != nil {
		t.Fatal(err)
	}
	tunnel(t, chained1, uint32(vni), redClient, redServer)
	tunnel(t, chained2, uint32(vni), redClient, redServer)
	send(t, redServer, blueClient.ip)
	send(t, blueServer, redClient.ip)

	send(t, redClient, redServer.ip)
	send(t, blueClient, blueServer.ip)
	send(t, redServer, redClient.ip)
	send(t, blueServer, blueClient.ip)
	red10.mustHearOnly(t, redClient)
	blue10.mustHearOnly(t, blueClient)
	red20.mustHearOnly(t, redServer)
	blue21.mustHearOnly(t, blueServer)

	// The tunnel does take that datagram from the node that hosts its inner source.
	tunnel(t, hostAsPod(t, n2), uint32(vni), redClient, redServer)
	eventually(t, func() error {
		if red10.counts()[n2] == 0 {
			return errors.New("the tunnel took nothing from n2")
		}
		return nil
	})
}

// tunnel sends the tunnel port of to's node what an agent would for a datagram from one Pod to another.
func tunnel(t *testing.T, sender *pod, vni uint32, from, to *pod) {
	t.Helper()
	const tunnelPort = 8479
	ip := &layers.IPv4{Version: 4, TTL: 64, Protocol: layers.IPProtocolUDP, SrcIP: from.ip.AsSlice(), DstIP: to.ip.AsSlice()}
	udp := &layers.UDP{SrcPort: inboxPort, DstPort: inboxPort}
	packet := gopacket.NewSerializeBuffer()
	if err := errors.Join(udp.SetNetworkLayerForChecksum(ip), gopacket.SerializeLayers(packet,
		gopacket.SerializeOptions{FixLengths: true, ComputeChecksums: true},
		&layers.VXLAN{ValidIDFlag: true, VNI: vni},
		&layers.Ethernet{SrcMAC: net.HardwareAddr{2, 0, 0, 0, 0, 1}, DstMAC: net.HardwareAddr{2, 0, 0, 0, 0, 2}, EthernetType: layers.EthernetTypeIPv4},
		ip, udp, gopacket.Payload(sender.name),
	)); err != nil {
		t.Fatal(err)
	}
	conn, err := sender.dial("udp", netip.AddrPortFrom(policy.IPv4.First(to.hostIPs), tunnelPort))
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	if _, err := conn.Write(packet.Bytes()); err != nil {
		t.Fatal(err)
	}
}

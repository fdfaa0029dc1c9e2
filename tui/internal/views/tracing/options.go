package tracing

import (
	"cmp"
	"context"
	"maps"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/sahilm/fuzzy"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/client"
	"github.com/juneau-top/juneau-top/internal/explain/reach"
	"github.com/juneau-top/juneau-top/internal/flow"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/internal/text"
	"github.com/juneau-top/juneau-top/tui/internal/maprows"
	"github.com/juneau-top/juneau-top/tui/internal/screen"
	"github.com/juneau-top/juneau-top/tui/internal/table"
	"github.com/juneau-top/juneau-top/tui/internal/views/conntrack"
)

// option is an end or a service to pick.
type option struct {
	name, remark string
	// matched holds the byte offsets in name that the search found.
	matched []int
	end     flow.End
	pod     *nodev1.Pod
	// external is set for an ExternalWorkload or a remote Pod.
	external *policy.External
	// family is set for an end that was found by its address.
	family policy.Family
	// group is set for an end that is no single Pod or address.
	group   *client.Group
	service service
}

func (o option) id() string { return o.name }

func (o option) highlighted() screen.Line {
	// The kind stays whole, since it alone tells a workload from its Service.
	if kind, name, _ := strings.Cut(o.name, "/"); len(o.matched) == 0 && o.pod == nil && o.external == nil && strings.Contains(name, "/") {
		return screen.Text(screen.Plain, kind+"/").AddName(screen.Plain, name)
	}
	if len(o.matched) == 0 {
		return screen.Name(screen.Plain, o.name)
	}
	var line screen.Line
	for i, r := range o.name {
		style := screen.Plain
		if slices.Contains(o.matched, i) {
			style = screen.Key
		}
		if last := len(line) - 1; last >= 0 && line[last].Style == style {
			line[last].Text += string(r)
		} else {
			line = append(line, screen.Span{Text: string(r), Style: style})
		}
	}
	return line
}

// endList returns the list of ends for a screen of some width, which it asks for as it draws.
func endList(width *int) table.Config[option] {
	name := func(o option) screen.Line {
		// A name that will be shortened has no room for the marks of a search.
		if screen.Width(o.name) > *width/2 {
			o.matched = nil
		}
		return o.highlighted()
	}
	return table.Config[option]{
		Noun: "choice", ID: option.id, Unmarked: true,
		Columns: []table.Column[option]{
			{Title: "NAME", Min: 44, Cell: name},
			table.Address("ADDRESS", screen.Plain, func(o option) string { return cmp.Or(o.remark, flow.End{Addr: o.end.Addr}.Socket()) }),
			table.Text("NODE", func(o option) string { return o.pod.GetNode() }).Shrunk(12).Dropped(4),
			table.Text("VPC", func(o option) string { return o.pod.GetVpc() }).Dropped(2),
			table.Text("SUBNET", func(o option) string { return o.pod.GetSubnet() }).Dropped(1),
			table.Text("GROUPS", func(o option) string { return strings.Join(o.pod.GetSecurityGroups(), ",") }).Shrunk(12).Dropped(3),
		},
		Empty: screen.Empty{Why: "No Pod matches, nor any workload or Service", Advice: "Type fewer letters, a whole address, or a selector such as app=db."},
	}
}

// groupOptions lists the workloads of some Pods, and then the Services.
func groupOptions(pods []*nodev1.Pod, services []*policy.Service) (options []option) {
	add := func(ref policy.Ref, remark string) {
		options = append(options, option{name: reach.Spell(ref), remark: remark, group: client.Named(reach.Name{Ref: ref})})
	}
	replicas := map[policy.Workload]int{}
	for _, pod := range pods {
		replicas[policy.Workload(pod.GetWorkload())]++
	}
	delete(replicas, "")
	for _, w := range slices.Sorted(maps.Keys(replicas)) {
		if ref := w.Ref(); ref.Kind != policy.KindNode { // A node owns its static Pods.
			add(ref, text.Count(replicas[w], "Pod"))
		}
	}
	for _, service := range services {
		add(service.Ref(), service.Addresses()[0].String())
	}
	return options
}

// endOptions lists what matches a query: workloads and Services first, then Pods, and then Externals.
func endOptions(query string, offered ends) []option {
	all := groupOptions(offered.pods, offered.services)
	for _, pod := range offered.pods {
		o := option{name: pod.GetName(), end: client.PodEnd(pod), pod: pod}
		if pod.GetHostNetwork() {
			o.remark, o.group = "its node's", client.Named(reach.Name{Ref: o.end.Pod.Ref()})
		}
		all = append(all, o)
	}
	for _, x := range offered.externals {
		end := flow.End{Addr: policy.Family(0).First(x.Addresses)}
		all = append(all, option{name: x.String(), end: end, external: x, group: client.Named(reach.Name{Ref: x.Ref()})})
	}
	all = append(all, option{name: "(anywhere)"})
	if query == "" {
		return all
	}
	if name, err := reach.ParseName(query, ""); err == nil && name.Selector != nil {
		return []option{{name: name.String(), remark: "by labels", group: client.Named(name)}}
	}

	if addr, err := netip.ParseAddr(strings.Trim(query, "[]")); err == nil {
		addr = addr.Unmap().WithZone("")
		if options := byAddress(all, func(own netip.Addr) bool { return own == addr }); len(options) > 0 {
			return options
		}
		return []option{{name: "(no Pod)", end: flow.End{Addr: addr}}}
	}
	options := matches(strings.Fields(query), all)
	if node, ok := strings.CutPrefix(query, "node/"); ok && node != "" {
		name := reach.Name{Ref: policy.Ref{Kind: policy.KindNode, Name: node}}
		options = append(options, option{name: query, group: client.Named(name)})
	}
	if strings.ContainsAny(query, ".:") {
		options = append(options, byAddress(all, func(own netip.Addr) bool { return strings.HasPrefix(own.String(), query) })...)
	}
	return options
}

// byAddress returns the Pods and Externals that have a wanted address, each at that address.
func byAddress(all []option, wanted func(netip.Addr) bool) (options []option) {
	for _, o := range all {
		addrs := client.Addresses(o.pod)
		if o.external != nil {
			addrs = o.external.Addresses
		}
		if i := slices.IndexFunc(addrs, wanted); i >= 0 {
			o.end.Addr, o.family = addrs[i], policy.FamilyOf(addrs[i])
			options = append(options, o)
		}
	}
	return options
}

// matches returns the options whose name holds the letters of every word, in any
// order of the words: the best first, and among equals the shortest.
func matches(words []string, all []option) []option {
	names := text.Names(all, option.id)
	found, score := make([]int, len(all)), map[string]int{}
	for _, word := range words {
		for _, match := range fuzzy.FindNoSort(word, names) {
			found[match.Index]++
			score[match.Str] += match.Score
			all[match.Index].matched = append(all[match.Index].matched, match.MatchedIndexes...)
		}
	}
	var options []option
	for i, o := range all {
		if found[i] == len(words) {
			options = append(options, o)
		}
	}
	// Scattered letters match almost any long name, so only a whole word puts a workload ahead of the Pods.
	rank := func(o option) int {
		if o.pod == nil && o.external == nil && o.group != nil && !slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(o.name, word) }) {
			return 0
		}
		return 1
	}
	slices.SortStableFunc(options, func(a, b option) int {
		return cmp.Or(rank(a)-rank(b), score[b.name]-score[a.name], len(a.name)-len(b.name))
	})
	return options
}

type service struct {
	proto policy.Protocol
	port  uint16
}

func (s service) String() string {
	return flow.Flow{Protocol: s.proto, To: flow.End{Port: s.port}}.Service()
}

func serviceList() table.Config[option] {
	return table.Config[option]{
		Title: "Pick the protocol and port", Noun: "choice", ID: option.id, Unmarked: true, Follow: true,
		Columns: []table.Column[option]{
			{Title: "SERVICE", Cell: option.highlighted},
			{Cell: func(o option) screen.Line { return screen.Text(screen.Dim, o.remark) }},
		},
		Empty: screen.Empty{
			Why:    "That is no protocol or port",
			Advice: "Type a port from 1 to 65535, a protocol, or both, such as udp/53. Only tcp, udp and sctp have ports.",
		},
	}
}

// serviceOptions lists what the query spells out, and then what it begins.
func serviceOptions(query string, declared []policy.NamedPort, seen []service) []option {
	var options []option
	add := func(s service, remark string) {
		if !slices.ContainsFunc(options, func(o option) bool { return o.service == s }) {
			options = append(options, option{name: s.String(), remark: remark, service: s})
		}
	}
	query = strings.ToLower(query)
	for _, s := range parseService(query) {
		add(s, "")
	}
	suggest := func(s service, remark string) {
		if strings.Contains(s.String(), query) {
			add(s, remark)
		}
	}
	for _, port := range declared {
		suggest(service{port.Protocol, port.Port}, strings.TrimSpace("the Service's port "+port.Name))
	}
	for _, s := range seen {
		suggest(s, "in conntrack now")
	}
	suggest(service{proto: policy.AnyProtocol}, "every packet; no probe")
	suggest(service{proto: policy.ICMP}, "a probe is a ping")
	suggest(service{proto: policy.TCP}, "every port; no probe")
	suggest(service{proto: policy.UDP}, "every port; no probe")
	return options
}

// parseService reads PORT, PROTOCOL or PROTOCOL/PORT.
func parseService(query string) []service {
	parsePort := func(s string) (uint16, bool) {
		port, err := strconv.ParseUint(s, 10, 16)
		return uint16(port), err == nil && port > 0
	}
	words := strings.FieldsFunc(query, func(r rune) bool { return strings.ContainsRune("/ :", r) })
	if len(words) == 0 || len(words) > 2 {
		return nil
	}
	proto, err := policy.ParseProtocol(words[0])
	port, isPort := parsePort(words[len(words)-1])
	var services []service
	switch {
	case len(words) == 2 && err == nil && isPort && proto.HasPorts():
		return []service{{proto, port}}
	case len(words) == 2:
		return nil
	case isPort:
		services = []service{{policy.TCP, port}, {policy.UDP, port}}
	}
	if err == nil {
		services = append(services, service{proto: proto})
	}
	return services
}

// servicesAt lists what is being dialled at some addresses, the busiest first. These are
// only suggestions, so nodes that fail are passed over.
func servicesAt(ctx context.Context, source client.MapReader, addrs []netip.Addr) []service {
	const sample, most = 1024, 12
	flows := map[service]int{}
	for _, addr := range addrs {
		request := &nodev1.DumpMapRequest{Name: conntrack.Map, Filters: []string{"direction=request daddr=" + addr.String()}, Limit: sample}
		for _, row := range maprows.Rows(false, source.Dump(ctx, request).Values()...) {
			flows[service{row.Flow.Protocol, row.Flow.To.Port}]++
		}
	}
	services := slices.SortedFunc(maps.Keys(flows), func(a, b service) int {
		return cmp.Or(flows[b]-flows[a], cmp.Compare(a.proto, b.proto), cmp.Compare(a.port, b.port))
	})
	return services[:min(len(services), most)]
}

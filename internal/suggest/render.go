package suggest

import (
	"fmt"
	"maps"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/juneau-top/juneau-top/api/v1alpha1"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/internal/text"
)

// page is YAML written line by line: a marshaller would give up the comments,
// and spread each peer over five lines.
type page struct{ strings.Builder }

func (p *page) line(format string, args ...any) {
	p.WriteString(text.Line(fmt.Sprintf(format, args...)) + "\n")
}

func (p *page) indented(depth int, format string, args ...any) {
	p.WriteString(strings.Repeat("  ", depth))
	p.line(format, args...)
}

var (
	plain   = regexp.MustCompile(`^[A-Za-z][\w./-]*$`)
	keyword = regexp.MustCompile(`(?i)^(y|n|yes|no|on|off|true|false|null)$`)
)

// scalar quotes what YAML might take for something other than a string.
func scalar(s string) string {
	if plain.MatchString(s) && !keyword.MatchString(s) {
		return s
	}
	return strconv.Quote(s)
}

// cidr quotes an IPv6 block, whose colons some YAML readers refuse between braces.
func cidr(block netip.Prefix) string {
	if block.Addr().Is6() {
		return strconv.Quote(block.String())
	}
	return block.String()
}

func mapping(set map[string]string) string {
	pair := func(key string) string { return scalar(key) + ": " + scalar(set[key]) }
	return "{" + text.Join(slices.Sorted(maps.Keys(set)), ", ", pair) + "}"
}

func (d *draft) header(warnings []string) string {
	var p page
	t := d.traffic
	if t.first.IsZero() {
		p.line("# Seen: no events.")
	} else {
		first, last := t.first.Truncate(time.Second), t.last.Truncate(time.Second)
		p.line("# Seen: %s to %s (%s).", first.Format(time.RFC3339), last.Format(time.RFC3339), last.Sub(first))
	}
	if t.open > 0 {
		p.line("# Also read: %s.", text.Count(t.open, "open connection"))
	}
	p.line("# Events lost: %s.", text.Number(t.lost))
	if d.Drops {
		p.line("# Flows that were dropped are admitted too.")
	}
	p.line("# What was not seen will be denied, be it a nightly job or a failover.")
	if d.Kind == policy.KindAccessControlPolicy {
		p.line("# That holds for ingress: statements neither open nor close egress.")
	}
	for _, warning := range warnings {
		p.line("# Warning: %s", warning)
	}
	return p.String()
}

// documents returns the YAML of all objects, unless one is too large to apply.
func (d *draft) documents() (string, error) {
	var all strings.Builder
	for _, o := range d.objects {
		if err := o.checkCounts(); err != nil {
			return "", err
		}
		var p page
		switch o.kind {
		case policy.KindSecurityGroup:
			d.group(&p, o)
		case policy.KindAccessControlPolicy:
			d.accessPolicy(&p, o)
		default:
			d.networkPolicy(&p, o)
		}
		if err := o.checkSize(p.String()); err != nil {
			return "", err
		}
		all.WriteString("---\n" + p.String())
	}
	return all.String(), nil
}

func (d *draft) begin(p *page, o *object, apiVersion string) {
	p.line("apiVersion: %s", apiVersion)
	p.line("kind: %s", o.kind)
	p.line("metadata:")
	p.indented(1, "name: %s", scalar(o.name))
	if namespace := o.ref().Namespace; namespace != "" {
		p.indented(1, "namespace: %s", scalar(namespace))
	}
	if d.Audit {
		p.indented(1, "labels: %s", mapping(map[string]string{v1alpha1.LabelAudit: "true"}))
	}
	p.line("spec:")
}

// directions writes the rules' peers, and leaves the rest of each rule to traffic.
func (o *object) directions(p *page, traffic func([]policy.Port)) {
	for _, dir := range policy.Directions() {
		if len(o.rules[dir]) == 0 {
			p.indented(1, "%s: []", dir)
			continue
		}
		p.indented(1, "%s:", dir)
		for _, r := range o.rules[dir] {
			p.indented(2, "- %s:", [...]string{policy.Ingress: "from", policy.Egress: "to"}[dir])
			for _, other := range r.peers {
				o.peer(p, other)
			}
			traffic(r.ports)
		}
	}
}

// comment ends the line of a block.
func (p peer) comment() string {
	if p.about == "" {
		return ""
	}
	return " # " + p.about
}

func (o *object) peer(p *page, other peer) {
	comment := other.comment()
	switch w := other.workload; {
	case w != nil && w.namespace == o.workload.namespace:
		p.indented(4, "- podSelector: {matchLabels: %s}", mapping(w.labels))
	case w != nil:
		p.indented(4, "- namespaceSelector: {matchLabels: %s}", mapping(map[string]string{policy.NamespaceNameLabel: w.namespace}))
		p.indented(5, "podSelector: {matchLabels: %s}", mapping(w.labels))
	case other.group != "":
		p.indented(4, "- securityGroupRef: {name: %s}", scalar(other.group))
	case o.kind == policy.KindSecurityGroup:
		p.indented(4, "- cidr: %s%s", cidr(other.block), comment)
	case other.block.Bits() == 0:
		p.indented(4, "- ipBlock: {cidr: %s, except: %s}%s", other.block, strings.ReplaceAll(fmt.Sprint(notInternet()), " ", ", "), comment)
	default:
		p.indented(4, "- ipBlock: {cidr: %s}%s", cidr(other.block), comment)
	}
}

func (d *draft) networkPolicy(p *page, o *object) {
	d.begin(p, o, "networking.k8s.io/v1")
	p.indented(1, "podSelector: {matchLabels: %s}", mapping(o.workload.labels))
	p.indented(1, "policyTypes: [Ingress, Egress]")
	o.directions(p, func(ports []policy.Port) {
		p.indented(3, "ports:")
		for _, port := range ports {
			end := ""
			if port.To != port.From {
				end = fmt.Sprintf(", endPort: %d", port.To)
			}
			p.indented(4, "- {protocol: %s, port: %d%s}", strings.ToUpper(port.Protocol.String()), port.From, end)
		}
	})
}

func (d *draft) group(p *page, o *object) {
	p.line("# Add %s to the annotation %s/security-groups of %s.", o.name, v1alpha1.Group, o.workload)
	d.begin(p, o, v1alpha1.Group+"/"+v1alpha1.Version)
	p.indented(1, "vpc: %s", scalar(d.model.VpcOf(o.workload.pods[0]).Name))
	if o.nameOnly {
		p.indented(1, "ingress: [{protocol: all}] # This group only names a peer.")
		return
	}
	o.directions(p, func(ports []policy.Port) {
		p.indented(3, "protocol: %s", ports[0].Protocol)
		if !ports[0].Protocol.HasPorts() {
			return
		}
		p.indented(3, "ports:")
		for _, port := range ports {
			if port.From == port.To {
				p.indented(4, "- port: %d", port.From)
			} else {
				p.indented(4, "- portRange: {from: %d, to: %d}", port.From, port.To)
			}
		}
	})
}

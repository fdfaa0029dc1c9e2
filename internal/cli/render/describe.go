package render

import (
	"fmt"
	"io"
	"net/netip"
	"strings"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/juneau-top/juneau-top/internal/explain/describe"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/internal/text"
)

// Description writes a tree for people.
func Description(w io.Writer, t *describe.Tree) error {
	p := newPage(w)
	p.branch(t, "", "")
	return p.flush(w)
}

// branch writes a tree. first leads its first line, and rest the others.
func (p *page) branch(t *describe.Tree, first, rest string) {
	head, children := p.heading(t), t.Children
	// A backend and its Pod read best as one line.
	if t.Kind == describe.KindBackend && len(children) == 1 {
		where := "on " + children[0].Node
		if children[0].Kind != policy.KindPod {
			where = string(children[0].Kind)
		}
		head, children = head+"  "+p.strong(children[0].Name)+"  "+p.faint(where), nil
	}
	p.line(p.faint(first), head)
	inner := p.faint(rest + "   ")
	if len(children) > 0 {
		inner = p.faint(rest + "│  ")
	}
	if t.Workload != "" && first == "" {
		p.line(inner, p.plain("run by "+policy.Describe(t.Workload.Ref())))
	}
	if len(t.Labels) > 0 {
		p.line(inner, p.plain("labels "+labels.Set(t.Labels).String()))
	}
	if t.Audit != "" {
		p.line(inner, p.warn("not enforced: "+t.Audit))
	}
	for _, note := range t.Notes {
		p.line(inner, p.plain(note))
	}
	for _, rule := range t.Rules {
		action := p.good("allow")
		if rule.Deny {
			action = p.bad("deny ")
		} else if rule.Pass {
			action = p.plain("pass ")
		}
		p.line(inner, p.plain(fmt.Sprintf("%-7s %3d ", rule.Direction, rule.Number)), action, " ", p.plain(strings.TrimLeft(rule.Name+" ", " ")), p.faint(rule.Text))
	}
	for i, child := range children {
		if i < len(children)-1 {
			p.branch(child, rest+"├─ ", rest+"│  ")
		} else {
			p.branch(child, rest+"└─ ", rest+"   ")
		}
	}
}

func (p *page) heading(t *describe.Tree) string {
	head := p.plain(string(t.Kind)) + " " + p.strong(t.Name)
	if t.Missing {
		return head + "  " + p.bad("does not exist")
	}
	facts := text.Names(t.Addresses, netip.Addr.String)
	if t.Leased.IsValid() {
		facts = append(facts, "leased "+t.Leased.String())
	}
	if t.CIDR.IsValid() {
		facts = append(facts, t.CIDR.String())
	}
	if t.VpcID != 0 {
		facts = append(facts, fmt.Sprint("id ", t.VpcID))
	}
	if t.Node != "" {
		facts = append(facts, "on "+t.Node)
	}
	if t.Tier != "" {
		facts = append(facts, t.Tier+" tier")
	}
	if t.Priority != nil {
		facts = append(facts, fmt.Sprint("priority ", *t.Priority))
	}
	if t.Pods != nil {
		facts = append(facts, text.Count(*t.Pods, "Pod"))
	}
	if len(facts) == 0 {
		return head
	}
	return head + "  " + p.faint(strings.Join(facts, ", "))
}

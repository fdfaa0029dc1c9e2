package render

import (
	"errors"
	"fmt"
	"io"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/juneau-top/juneau-top/internal/cli/output"
	"github.com/juneau-top/juneau-top/internal/explain/reach"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/internal/text"
)

// Answer writes an explanation for each way in which the pairs of Pods are judged, and says where they differ.
func Answer(w io.Writer, a reach.Answer) error {
	p := newPage(w)
	for _, note := range a.Notes() {
		p.line(p.warn(note + "."))
	}
	if a.Plural() {
		p.cases(a)
	} else {
		p.explanation(a.Cases[0].Explanation)
	}
	p.otherFamily(a)
	return errors.Join(p.flush(w), Caveats(w, a.Caveats))
}

// otherFamily gives the verdicts that the family which was not explained has differently.
func (p *page) otherFamily(a reach.Answer) {
	if len(a.OtherFamily) == 0 {
		return
	}
	other := a.OtherFamily[0].Family()
	p.line()
	p.line(p.warn("THE FAMILIES DIFFER"), p.plain(fmt.Sprintf(": that is %s. Over %s, which --family %s explains:", other.Other(), other, familyName(other))))
	for _, c := range a.OtherFamily {
		if a.Plural() {
			p.line(p.plain(text.Count(c.Pairs, "pair") + ", " + between(c) + ":"))
		}
		p.verdict(c.Explanation)
	}
}

func (p *page) cases(a reach.Answer) {
	p.line(p.strong(fmt.Sprintf("%s → %s  %s", counted(a.From), counted(a.To), a.Cases[0].Port)))
	pairs, allowed := 0, 0
	for _, c := range a.Cases {
		if pairs += c.Pairs; c.Allowed {
			allowed += c.Pairs
		}
		p.line()
		if len(a.Cases) == 1 {
			p.line(p.plain("The same rules decide for every Pod, such as:"))
		} else {
			p.line(p.plain(text.Count(c.Pairs, "pair") + ", " + between(c) + ", such as:"))
		}
		p.explanation(c.Explanation)
	}
	if len(a.Cases) == 1 {
		return
	}
	p.line()
	switch {
	case a.Differs():
		p.line(p.warn("THE PODS DIFFER"), p.plain(fmt.Sprintf(": %s of %s allowed", text.Number(allowed), text.Count(pairs, "pair"))))
		for _, c := range a.Cases {
			if !c.Allowed {
				p.line(p.bad("DROPPED"), p.plain(" "+between(c)+", by "+culprit(c.Denials()[0])))
			}
		}
	case a.Allowed():
		p.line(p.good("ALLOWED"), p.plain(" for every Pod, by different rules"))
	default:
		p.line(p.bad("DROPPED"), p.plain(" for every Pod, in different ways"))
	}
}

func counted(n reach.Named) string {
	if !n.Name.Plural() {
		return n.Name.String()
	}
	kind := policy.KindPod
	if x := n.Ends[0].External; x != nil {
		kind = x.Ref().Kind
	}
	return fmt.Sprintf("%s (%s)", n.Name, text.Count(len(n.Ends), string(kind)))
}

func between(c reach.Case) string {
	itself := func(name string) string { return name }
	return "from " + few(sets.List(c.Sources), itself) + " to " + few(sets.List(c.Destinations), itself)
}

// answerJSON has the fields of the worst case, so that "allowed" holds for every Pod.
type answerJSON struct {
	explanationJSON
	Notes          []string   `json:"notes,omitempty"`
	PodsDiffer     bool       `json:"pods_differ,omitempty"`
	Cases          []caseJSON `json:"cases,omitempty"`
	FamiliesDiffer bool       `json:"families_differ,omitempty"`
	// OtherFamily holds the cases that have another verdict in the family that was not asked about.
	OtherFamily []caseJSON      `json:"other_family,omitempty"`
	Incomplete  []policy.Caveat `json:"incomplete,omitempty"`
}

type caseJSON struct {
	Pairs        int      `json:"pairs"`
	Sources      []string `json:"sources"`
	Destinations []string `json:"destinations"`
	explanationJSON
}

// AnswerJSON writes one object.
func AnswerJSON(w io.Writer, a reach.Answer) error {
	out := answerJSON{explanationJSON: newExplanationJSON(a.Cases[0].Explanation), Notes: a.Notes(), PodsDiffer: a.Differs(), Incomplete: a.Caveats}
	if a.Plural() {
		out.Source, out.Destination, out.Partly = a.From.Name.String(), a.To.Name.String(), out.Partly || a.Differs()
		out.Cases = casesJSON(a.Cases)
	}
	out.FamiliesDiffer, out.OtherFamily = len(a.OtherFamily) > 0, casesJSON(a.OtherFamily)
	return output.WriteJSON(w, out)
}

func casesJSON(cases []reach.Case) (list []caseJSON) {
	for _, c := range cases {
		list = append(list, caseJSON{c.Pairs, sets.List(c.Sources), sets.List(c.Destinations), newExplanationJSON(c.Explanation)})
	}
	return list
}

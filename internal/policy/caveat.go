package policy

import (
	"net/netip"
	"slices"
)

// The reasons for which an answer from files may differ from the cluster's.
const (
	// CodeNotJudged is a policy of another engine.
	CodeNotJudged Code = "not-judged"
	// CodeNotRead is a folder, a kustomization or a workload that was passed over.
	CodeNotRead Code = "not-read"
	// CodeNotEnforced is a part of a policy that fails closed instead of being enforced.
	CodeNotEnforced Code = "not-enforced"
	// CodeMadeUp is an address or a node that the files do not give, and that matters.
	CodeMadeUp Code = "made-up"
)

// Caveat is one reason why an answer is incomplete.
type Caveat struct {
	Code    Code   `json:"code"`
	Message string `json:"message"`
}

// Gaps is what a model that was made from files does not know. It is zero for the model of a cluster.
type Gaps struct {
	// Omitted is what the files hold and the model lacks. It bears on every answer.
	Omitted []Caveat
	// Unenforced is what the model has of each cluster policy only in part.
	Unenforced map[Ref][]Caveat
	// Addresses holds, for each Pod whose address is made up, the ranges in which the real one may lie.
	Addresses map[PodName][]netip.Prefix
	// Nodes holds the nodes whose address is made up.
	Nodes map[string]bool
}

// Caveats returns what is omitted, and what is unenforced of the cluster policies that keep accepts.
func (g Gaps) Caveats(m *Model, keep func(*ClusterPolicy) bool) []Caveat {
	caveats := slices.Clone(g.Omitted)
	for _, p := range m.ClusterPolicies {
		if keep == nil || keep(p) {
			caveats = append(caveats, g.Unenforced[p.Ref()]...)
		}
	}
	return caveats
}

package policies

import (
	"cmp"
	"context"
	"slices"
	"time"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/client"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/tui/internal/screen"
	"github.com/juneau-top/juneau-top/tui/internal/view"
)

// modelLife is how long a model serves while no node reports a change. Not every
// edit bumps an epoch.
const modelLife = 10 * time.Second

// state is the policy in force at one moment. It never changes.
type state struct {
	model *policy.Model
	scope *client.Scope
	// version is the nodes' epochs and revisions when the model was read.
	version string
	read    time.Time

	// nodes are the picked ones.
	nodes    map[string]view.Node
	hits     map[ruleKey]uint64
	problems map[string][]*nodev1.Problem
	// partial is set when some picked node's hits are missing.
	partial bool
}

type ruleKey struct {
	object string
	egress bool
	number int
}

// poll returns the task that reads the state after last, which may be nil. Given
// names, its model holds only those Pods.
func poll(console view.Console, last *state, pods []string, fail func(error) view.Apply, show func(*state) view.Apply) view.Task {
	source := view.Answering(console)
	s := &state{scope: view.Scope(console), version: view.Version(console), read: console.Now(), nodes: map[string]view.Node{}, hits: map[ruleKey]uint64{}, problems: map[string][]*nodev1.Problem{}}
	for _, node := range console.Nodes() {
		s.nodes[node.Name] = node
		for _, p := range node.Status.GetProblems() {
			known := s.problems[p.GetObject()]
			if !slices.ContainsFunc(known, func(k *nodev1.Problem) bool { return k.GetMessage() == p.GetMessage() }) {
				s.problems[p.GetObject()] = append(known, p)
			}
		}
	}
	return func(ctx context.Context) view.Apply {
		var err error
		if last != nil && last.version == s.version && s.read.Sub(last.read).Abs() < modelLife {
			s.model, s.read = last.model, last.read
		} else if s.model, err = source.Model(ctx, pods...); err != nil {
			return fail(err)
		}
		results := source.RuleHits(ctx)
		if err := results.Err(); err != nil {
			return fail(err)
		}
		s.partial = len(results.Answers()) < len(s.nodes)
		for _, result := range results.Answers() {
			for _, h := range result.Value {
				s.hits[ruleKey{h.GetObject(), h.GetEgress(), int(h.GetRule())}] += h.GetHits()
			}
		}
		return show(s)
	}
}

// mode says what becomes of a packet that one of a Pod's objects denies.
func (s *state) mode(pod *policy.Pod, layer policy.LayerKind, owner policy.Ref) string {
	if s.model.AuditOf(pod, layer, owner) != nil {
		return "audit"
	}
	return "enforce"
}

// podMode sums up the modes of all the objects of a Pod.
func (s *state) podMode(pod *policy.Pod) string {
	if s.model.NodeAudit(pod) != nil {
		return "audit"
	}
	var modes []string
	for _, dir := range policy.Directions() {
		for _, layer := range slices.Concat(s.model.IntendedLayers(pod, dir), s.model.Layers(pod, dir)) {
			for _, owner := range layer.Owners {
				modes = append(modes, s.mode(pod, layer.Kind, owner))
			}
		}
	}
	return cmp.Or(common(modes), "enforce")
}

// common is the mode that all share, or "mixed".
func common(modes []string) string {
	if len(modes) == 0 {
		return ""
	}
	if slices.Min(modes) != slices.Max(modes) {
		return "mixed"
	}
	return modes[0]
}

func drawMode(mode string) screen.Line {
	if mode == "enforce" {
		return screen.Text(screen.Plain, mode)
	}
	return screen.Text(screen.Warn, mode)
}

func (s *state) note() screen.Line {
	if s.partial {
		return screen.Text(screen.Warn, "hits lack a stale node's")
	}
	return nil
}

package policies

import (
	"context"
	"fmt"
	"slices"
	"time"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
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
	s := &state{read: console.Now(), nodes: map[string]view.Node{}, hits: map[ruleKey]uint64{}, problems: map[string][]*nodev1.Problem{}}
	for _, node := range console.Nodes() {
		s.nodes[node.Name] = node
		s.version += fmt.Sprintln(node.Name, node.Status.GetEpoch(), node.Status.GetRevision())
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

// mode says what becomes of a packet that the rules deny on these nodes.
func (s *state) mode(nodes ...string) string {
	var audit, enforce bool
	for _, node := range nodes {
		mode := s.nodes[node].Status.GetMode()
		audit, enforce = audit || mode == nodev1.Mode_MODE_AUDIT, enforce || mode == nodev1.Mode_MODE_ENFORCE
	}
	switch {
	case audit && enforce:
		return "mixed"
	case audit:
		return "audit"
	case enforce:
		return "enforce"
	}
	return ""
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

package tui

import (
	"context"
	"time"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/client"
	"github.com/juneau-top/juneau-top/internal/maptable"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/tui/internal/view"
)

// Unreached returns a Source with no nodes, for a console that has only [Options.Fleet] to ask.
// Whatever needs an agent fails with why. The scope may be nil.
func Unreached(name string, scope *client.Scope, why error) Source {
	return unreached{name, scope, why}
}

type unreached struct {
	name  string
	scope *client.Scope
	why   error
}

var _ view.Scoper = unreached{}

func failed[T any](u unreached) client.Results[T] {
	return client.Results[T]{{Node: u.name, Err: u.why}}
}

func (u unreached) Name() string                          { return u.name }
func (unreached) Nodes() []string                         { return nil }
func (unreached) Now() time.Time                          { return time.Now() }
func (u unreached) Only(...string) (Source, error)        { return u, nil }
func (u unreached) Scope() *client.Scope                  { return u.scope }
func (unreached) Hosts(context.Context) ([]string, error) { return nil, nil }

func (u unreached) Scoped(_ context.Context, scope *client.Scope) (view.Scoper, error) {
	return unreached{u.name, scope, u.why}, nil
}

func (u unreached) Status(context.Context) client.Results[*nodev1.StatusResponse] {
	return failed[*nodev1.StatusResponse](u)
}

func (u unreached) Epochs(context.Context) client.Results[[]*nodev1.Epoch] {
	return failed[[]*nodev1.Epoch](u)
}

func (u unreached) Maps(context.Context) client.Results[[]*nodev1.Map] {
	return failed[[]*nodev1.Map](u)
}

func (u unreached) Dump(context.Context, *nodev1.DumpMapRequest) client.Results[*maptable.Table] {
	return failed[*maptable.Table](u)
}

func (u unreached) RuleHits(context.Context) client.Results[[]*nodev1.RuleHits] {
	return failed[[]*nodev1.RuleHits](u)
}

func (u unreached) History(context.Context, client.EventQuery) client.Results[*nodev1.EventBatch] {
	return failed[*nodev1.EventBatch](u)
}

func (u unreached) Flows(context.Context, client.FlowQuery) client.Results[*nodev1.FlowReport] {
	return failed[*nodev1.FlowReport](u)
}

func (u unreached) Follow(context.Context, client.EventQuery) *client.Stream {
	updates := make(chan client.Update)
	close(updates)
	return &client.Stream{Updates: updates}
}

func (u unreached) Model(context.Context, ...string) (*policy.Model, error) { return nil, u.why }
func (u unreached) Pods(context.Context) ([]*nodev1.Pod, error)             { return nil, u.why }
func (u unreached) Pod(context.Context, string) (*nodev1.Pod, error)        { return nil, u.why }

func (u unreached) Resolve(_ context.Context, s client.Selector) (client.Selector, error) {
	return s, u.why
}

func (u unreached) Trace(context.Context, client.Selector) (*client.Stream, error) { return nil, u.why }

func (u unreached) Probe(context.Context, client.Selector) (*nodev1.ProbeResponse, error) {
	return nil, u.why
}

package frame

import (
	"context"
	"errors"
	"slices"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/client"
	"github.com/juneau-top/juneau-top/tui/internal/view"
)

// Period implements view.Console.
func (f *Frame) Period() client.Period { return f.config.Period }

// Past implements view.Console.
func (f *Frame) Past(nodes ...string) client.PastReader {
	if f.config.Fleet != nil {
		return f.config.Fleet
	}
	source := f.cluster.source
	if len(nodes) > 0 {
		var err error
		if source, err = f.cluster.whole.Only(nodes...); err != nil {
			return noPast{err}
		}
	}
	if reader, ok := source.(client.PastReader); ok {
		return reader
	}
	return noPast{errors.New("this source has no history")}
}

// Elsewhere implements view.Console.
func (f *Frame) Elsewhere(node string) bool {
	return !slices.ContainsFunc(f.cluster.nodes, func(n view.Node) bool { return n.Name == node })
}

// noPast is a reader that always fails.
type noPast struct{ why error }

func (n noPast) Past(context.Context, client.PastQuery) client.Results[*nodev1.History] {
	return client.Results[*nodev1.History]{{Err: n.why}}
}

package frame

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/client"
	"github.com/juneau-top/juneau-top/internal/event/history/clickhouse"
	"github.com/juneau-top/juneau-top/tui/internal/view"
)

const (
	// settling is how long after its time a record may still reach the fleet's store.
	settling = 2 * time.Minute
	// againBeats is how often an answer that may still grow is asked for again.
	againBeats = 5
)

// answer is what a page last heard of the past.
type answer struct {
	// question names what was asked, and of whom.
	question string
	// again is the beat at which to ask once more, or zero if the answer is final.
	again int

	known    bool
	coverage client.Coverage
	failures []*client.NodeError
}

// inPast reports whether the visible page shows the past.
func (f *Frame) inPast() bool { return view.InPast(f) && f.top().timed }

// Past implements view.Console.
func (f *Frame) Past(nodes ...string) client.PastReader {
	if f.config.Fleet != nil {
		return f.fleet(nodes)
	}
	source := f.cluster.source
	if len(nodes) > 0 {
		var err error
		if source, err = f.cluster.whole.Only(nodes...); err != nil {
			return failing(err)
		}
	}
	return readerOf(source)
}

func readerOf(source view.Source) client.PastReader {
	if reader, ok := source.(client.PastReader); ok {
		return reader
	}
	return failing(errors.New("this source has no history"))
}

func failing(why error) client.PastReader {
	return client.PastFunc(func(context.Context, client.PastQuery) client.Results[*nodev1.History] {
		return client.Results[*nodev1.History]{{Err: why}}
	})
}

// fleet narrows the fleet's history to the scope, to the page's cluster, and to the named or else the picked nodes.
func (f *Frame) fleet(nodes []string) client.PastReader {
	cluster, whole := f.top().cluster, f.config.Fleet
	if !f.inPast() || len(f.cluster.picked) > 0 {
		cluster = cmp.Or(cluster, f.home.name)
	}
	if len(nodes) == 0 {
		nodes = f.cluster.picked
	}
	return view.Scope(f).Past(client.PastFunc(func(ctx context.Context, q client.PastQuery) client.Results[*nodev1.History] {
		q.Cluster, q.Nodes = cmp.Or(cluster, q.Cluster), nodes
		return whole.Past(ctx, q)
	}))
}

// Recall implements view.Console.
func (f *Frame) Recall(q client.PastQuery, fail func(error) view.Apply, show func(client.Results[*nodev1.History]) view.Apply) view.Task {
	q.Period = f.period
	// A node that is away is not asked, so that one which hangs does not hold up the others.
	var up []string
	var away client.Results[*nodev1.History]
	for _, node := range f.Nodes() {
		switch {
		case f.config.Fleet != nil:
		case node.Err == nil:
			up = append(up, node.Name)
		default:
			away = append(away, client.Result[*nodev1.History]{Node: node.Name, Err: node.Err})
		}
	}
	p, question := f.top(), fmt.Sprint(q, up)
	if question == p.answer.question && (p.answer.again == 0 || f.beat < p.answer.again) {
		return nil
	}
	reader, settled := f.Past(up...), f.Now().Sub(q.Until) > settling
	return func(ctx context.Context) view.Apply {
		results := away
		if len(up) > 0 || len(away) == 0 {
			results = append(reader.Past(ctx, q), away...)
		}
		heard := answer{question: question, known: true, coverage: client.CoverageOf(results), failures: results.Failures()}
		var apply view.Apply
		if err := results.Err(); err != nil {
			apply = fail(err)
		} else {
			apply = show(results)
		}
		return func() {
			if p.answer = heard; !settled || len(heard.failures) > 0 {
				p.answer.again = f.beat + againBeats
			}
			apply()
		}
	}
}

// home is the cluster of the console's own agents, by the name that it has in the fleet's history.
type home struct {
	name          string
	known, asking bool
}

// askHome learns that name from an agent that answers, once.
func (f *Frame) askHome() {
	nodes := f.Nodes()
	i := slices.IndexFunc(nodes, func(n view.Node) bool { return n.Err == nil })
	if f.config.Fleet == nil || f.home.known || f.home.asking || i < 0 {
		return
	}
	source, err := f.cluster.whole.Only(nodes[i].Name)
	if err != nil {
		return
	}
	f.home.asking = true
	f.Go(func(ctx context.Context) view.Apply {
		var found home
		for _, h := range readerOf(source).Past(ctx, client.PastQuery{Period: client.Period{Since: f.Now()}}).Values() {
			found = home{name: cmp.Or(h.GetCluster(), clickhouse.DefaultCluster), known: true}
		}
		return func() { f.home = found }
	})
}

// reaches returns an error unless the console's agents are those of a cluster.
func (f *Frame) reaches(cluster string) error {
	switch {
	case f.config.Fleet == nil || cluster == f.home.name:
		return nil
	case !f.home.known:
		return fmt.Errorf("this needs the agents of cluster %s, and the console reaches no agent", cluster)
	}
	return fmt.Errorf("this row is of another cluster, %s: open the console with that cluster's --context", cluster)
}

// Elsewhere implements view.Console.
func (f *Frame) Elsewhere(node string) bool {
	return f.inPast() && f.reaches(f.top().cluster) != nil || !slices.ContainsFunc(f.cluster.nodes, func(n view.Node) bool { return n.Name == node })
}

package frame

import (
	"context"
	"slices"
	"time"

	"github.com/juneau-top/juneau-top/tui/internal/view"
)

// statusTimeout is how long a node may be silent before it counts as away.
const statusTimeout = 3 * time.Second

// cluster is what the frame knows of the nodes.
type cluster struct {
	nodes []view.Node
	// picked is empty for all nodes; source reaches just those.
	picked []string
	source view.Source
	// asked holds the nodes whose status is being fetched.
	asked map[string]bool
}

func newCluster(source view.Source) cluster {
	c := cluster{source: source, asked: map[string]bool{}}
	for _, name := range source.Nodes() {
		c.nodes = append(c.nodes, view.Node{Name: name})
	}
	return c
}

func (c *cluster) isPicked(node string) bool {
	return len(c.picked) == 0 || slices.Contains(c.picked, node)
}

// Source implements view.Console.
func (f *Frame) Source() view.Source { return f.cluster.source }

// Nodes implements view.Console.
func (f *Frame) Nodes() []view.Node {
	return slices.DeleteFunc(slices.Clone(f.cluster.nodes), func(n view.Node) bool { return !f.cluster.isPicked(n.Name) })
}

// pollStatus asks each picked node by itself, so that one which hangs delays no
// other. It returns how many times answered will be called.
func (f *Frame) pollStatus(answered func()) (started int) {
	c := &f.cluster
	for i := range c.nodes {
		node := &c.nodes[i]
		if !c.isPicked(node.Name) || c.asked[node.Name] {
			continue
		}
		source, err := f.config.Source.Only(node.Name)
		if err != nil {
			node.Err = err
			continue
		}
		c.asked[node.Name] = true
		started++
		f.start(f.ctx, func(ctx context.Context) view.Apply {
			ctx, cancel := context.WithTimeout(ctx, statusTimeout)
			defer cancel()
			result, now := source.Status(ctx)[0], source.Now()
			return func() {
				if node.Err == nil && result.Err != nil {
					// The view's poll may be waiting for this node. The next one leaves it out.
					f.top().dropPoll()
				}
				// A recording gives one status until it reaches the next, which is no new sample.
				repeated := f.player() != nil && result.Value.GetTime() == node.Status.GetTime()
				if node.Err = result.Err; node.Err == nil && !repeated {
					node.Previous, node.Status, node.Seen = node.Status, result.Value, now
					if f.player() != nil && node.Status.GetTime() < node.Previous.GetTime() {
						node.Previous = nil // A seek went back, which gives no rate.
					}
				}
				if !repeated {
					f.observe(*node)
				}
			}
		}, func(apply view.Apply) {
			delete(c.asked, node.Name)
			apply()
			answered()
		})
	}
	return started
}

func (f *Frame) observe(node view.Node) {
	for _, root := range f.roots {
		if observer, ok := root.(view.Observer); ok {
			observer.Observe(node, f.top().view == root && !f.top().paused)
		}
	}
}

// pick narrows every view to the named nodes, or with none widens it to all.
func (f *Frame) pick(nodes []string) {
	source, err := f.config.Source.Only(nodes...)
	if err != nil {
		f.Fail(err)
		return
	}
	f.cluster.picked, f.cluster.source = nodes, source
	for _, p := range f.stack[:len(f.stack)-1] {
		p.close()
		f.feed(p)
	}
	f.Refresh()
}

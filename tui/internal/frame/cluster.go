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
	// nodes holds all that can be picked, by name.
	nodes []view.Node
	// picked is empty until the user chooses.
	picked []string
	// source reaches the shown nodes, which point into nodes.
	source view.Source
	shown  []*view.Node
	// asked holds the nodes whose status is being fetched.
	asked map[string]bool
	// bounded says that the nodes are too many to show them all.
	bounded bool
}

func newCluster(source view.Source) cluster {
	c, names := cluster{asked: map[string]bool{}}, source.Nodes()
	if b, ok := source.(view.Bounded); ok {
		names = b.Known()
	}
	for _, name := range names {
		c.nodes = append(c.nodes, view.Node{Name: name})
	}
	c.show(source)
	c.bounded = len(c.shown) < len(c.nodes)
	return c
}

func (c *cluster) show(source view.Source) {
	names := map[string]bool{}
	for _, name := range source.Nodes() {
		names[name] = true
	}
	c.source, c.shown = source, nil
	for i := range c.nodes {
		switch node := &c.nodes[i]; {
		case names[node.Name] || len(names) == len(c.nodes):
			c.shown = append(c.shown, node)
		case c.bounded:
			*node = view.Node{Name: node.Name} // Or memory would grow with each node visited.
		}
	}
}

func (c *cluster) isShown(name string) bool {
	return slices.ContainsFunc(c.shown, func(n *view.Node) bool { return n.Name == name })
}

// Source implements view.Console.
func (f *Frame) Source() view.Source { return f.cluster.source }

// Nodes implements view.Console.
func (f *Frame) Nodes() []view.Node {
	nodes := make([]view.Node, len(f.cluster.shown))
	for i, node := range f.cluster.shown {
		nodes[i] = *node
	}
	return nodes
}

// Cover implements view.Console. The visible view, which asks, goes on undisturbed.
func (f *Frame) Cover(nodes []string) {
	c := &f.cluster
	source, ok := c.source.(view.Bounded)
	if ok && c.bounded && len(c.picked) == 0 && slices.ContainsFunc(nodes, func(name string) bool { return !c.isShown(name) }) {
		f.show(source.Covering(nodes...))
	}
}

// pollStatus asks each picked node by itself, so that one which hangs delays no
// other. It returns how many times answered will be called.
func (f *Frame) pollStatus(answered func()) (started int) {
	c := &f.cluster
	for _, node := range c.shown {
		if c.asked[node.Name] {
			continue
		}
		source, err := c.source.Only(node.Name)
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

// pick narrows every view to the named nodes, or with none goes back to those at the start.
func (f *Frame) pick(nodes []string) {
	source, err := f.config.Source.Only(nodes...)
	if err != nil {
		f.Fail(err)
		return
	}
	f.cluster.picked = nodes
	f.show(source)
	f.Refresh()
}

// show changes the source, also of the feeds behind the visible view.
func (f *Frame) show(source view.Source) {
	f.cluster.show(source)
	for _, p := range f.stack[:len(f.stack)-1] {
		p.close()
		f.feed(p)
	}
}

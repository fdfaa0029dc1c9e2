package frame

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/juneau-top/juneau-top/internal/client"
	"github.com/juneau-top/juneau-top/tui/internal/view"
)

// statusTimeout is how long a node may be silent before it counts as away.
const statusTimeout = 3 * time.Second

// cluster is what the frame knows of the nodes.
type cluster struct {
	// whole is the source before any nodes are picked.
	whole view.Source
	// wanted is the scope that the user asked for last, which may not be in force yet.
	wanted *client.Scope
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
	c := cluster{asked: map[string]bool{}}
	c.reset(source)
	return c
}

// reset starts from another source. It keeps what is known of the nodes that stay, and the pick among them.
func (c *cluster) reset(whole view.Source) {
	names, scope := whole.Nodes(), view.ScopeOf(whole)
	if b, ok := whole.(view.Bounded); ok {
		names = b.Known()
	}
	before := make(map[string]view.Node, len(c.nodes))
	for _, node := range c.nodes {
		if scope != view.ScopeOf(c.whole) {
			node.Status, node.Previous = scope.Status(node.Whole), nil
		}
		before[node.Name] = node
	}
	c.whole, c.bounded, c.nodes = whole, len(whole.Nodes()) < len(names), make([]view.Node, len(names))
	for i, name := range names {
		c.nodes[i] = before[name]
		c.nodes[i].Name = name
	}
	c.picked = slices.DeleteFunc(slices.Clone(c.picked), func(name string) bool { return !slices.Contains(names, name) })
	source, _ := whole.Only(c.picked...) // It has them all.
	c.show(source)
}

// followNodes takes in the nodes that have joined, and lets go of those that have left.
func (f *Frame) followNodes() {
	c := &f.cluster
	whole, ok := c.whole.(view.Changing)
	if !ok {
		return
	}
	current, changed := whole.Current()
	if !changed {
		return
	}
	shown, picked := c.source, len(c.picked) > 0
	c.reset(current)
	if changing, ok := shown.(view.Changing); ok && !picked {
		// It also has the nodes that a trace has brought in.
		shown, _ = changing.Current()
		c.show(shown)
	} else if picked && len(c.picked) == 0 {
		f.Fail(errors.New("the picked nodes have left, so the others are shown"))
		f.pick(nil)
	}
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
			status := view.ScopeOf(source).Status(result.Value)
			return func() {
				if !slices.Contains(c.shown, node) {
					return // The scope or the nodes have changed meanwhile.
				}
				if node.Err == nil && result.Err != nil {
					// The view's poll may be waiting for this node. The next one leaves it out.
					f.top().dropPoll()
				}
				// A recording gives one status until it reaches the next, which is no new sample.
				repeated := f.player() != nil && result.Value.GetTime() == node.Status.GetTime()
				if node.Err = result.Err; node.Err == nil && !repeated {
					node.Previous, node.Status, node.Whole, node.Seen = node.Status, status, result.Value, now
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
	source, err := f.cluster.whole.Only(nodes...)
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

// Package watch runs the commands that read a stream from the nodes: it waits
// for the nodes to be armed, decides when to stop, and feeds package report.
package watch

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/juneau-top/juneau-top/internal/client"
	"github.com/juneau-top/juneau-top/internal/journey"
)

// Notify shows a notice to the user. The text may come from the cluster.
type Notify func(string)

// roster knows on which nodes a stream stands.
type roster struct {
	notify Notify
	armed  map[string]bool
	// gap is when each node last lost events, or came back.
	gap map[string]time.Time
	// failure is the last refusal.
	failure error
}

// muster waits for a first word from every node. It returns the updates so far,
// and fails if no node is armed.
func muster(ctx context.Context, stream *client.Stream, notify Notify) (*roster, []client.Update, error) {
	r := &roster{notify: notify, armed: map[string]bool{}, gap: map[string]time.Time{}}
	var updates []client.Update
	var first client.Results[struct{}]
	for len(first) < len(stream.Nodes) {
		u, ok := <-stream.Updates
		if !ok {
			return nil, nil, fmt.Errorf("wait for the nodes: %w", context.Cause(ctx))
		}
		if _, heard := r.armed[u.Node]; !heard {
			first = append(first, client.Result[struct{}]{Node: u.Node, Err: u.Err})
		}
		r.record(u)
		updates = append(updates, u)
	}
	if err := first.Err(); err != nil {
		return nil, nil, err
	}
	for _, failure := range first.Failures() {
		notify("warning: " + failure.Error())
	}
	return r, updates, nil
}

func (r *roster) record(u client.Update) {
	if u.State != client.Unchanged {
		r.armed[u.Node] = u.Err == nil
	}
	if u.State == client.Back || len(u.Losses) > 0 {
		r.gap[u.Node] = time.Now()
	}
	if u.State == client.Failed {
		r.failure = &client.NodeError{Node: u.Node, Err: u.Err}
	}
}

// update records a change of state, and tells the user.
func (r *roster) update(u client.Update) {
	r.record(u)
	switch u.State {
	case client.Away:
		r.notify(fmt.Sprintf("warning: %s is away: %v", u.Node, u.Err))
	case client.Back:
		r.notify(u.Node + " is back")
	case client.Failed:
		r.notify(fmt.Sprintf("warning: %s: %v", u.Node, u.Err))
	case client.Armed, client.Unchanged:
	}
}

func (r *roster) nodes() []string {
	var nodes []string
	for node, armed := range r.armed {
		if armed {
			nodes = append(nodes, node)
		}
	}
	slices.Sort(nodes)
	return nodes
}

// locator counts a node as watched only if it cannot have missed a packet that is
// overdue now: lost events must not read as lost packets.
func (r *roster) locator(ctx context.Context, cluster *client.Cluster) journey.Locator {
	hosts := map[string]string{}
	return func(name string) (string, bool) {
		host, known := hosts[name]
		if !known && name != "" {
			pod, _ := cluster.Pod(ctx, name) // A Pod that is gone has no node to name.
			host = pod.GetNode()
			hosts[name] = host
		}
		return host, r.armed[host] && time.Since(r.gap[host]) > 2*journey.Patience
	}
}

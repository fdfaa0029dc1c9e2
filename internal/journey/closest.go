package journey

import (
	"github.com/juneau-top/juneau-top/internal/event"
	"github.com/juneau-top/juneau-top/internal/explain/why"
	"github.com/juneau-top/juneau-top/internal/policy"
)

// Closest names the rule that came nearest to allowing a denied packet. It keeps the
// objects that its caller fetches, so that a pair's are fetched once an epoch,
// however many of its packets are dropped. It is not safe for concurrent use.
type Closest map[closestKey]*policy.Model

type closestKey struct {
	node, from, to string
	epoch          uint32
}

func closestKeyOf(o Outcome) closestKey {
	k := closestKey{node: o.Node, epoch: o.Event.GetEpoch()}
	if why.Pods(o.Event) != nil {
		k.from, k.to = o.Event.GetSrcPod(), o.Event.GetDstPod()
	}
	return k
}

// Ask reports whether the caller should fetch the model of these Pods for a denial,
// and Put it. It does so once, until Forget.
func (c Closest) Ask(denial Outcome) (pods []string, fetch bool) {
	const mostModels = 256
	if _, asked := c[closestKeyOf(denial)]; asked || !event.DefaultDeny(denial.Event) {
		return nil, false
	}
	if len(c) >= mostModels {
		clear(c)
	}
	c.Put(denial, nil)
	return why.Pods(denial.Event), true
}

// Put keeps the model that Ask asked for.
func (c Closest) Put(denial Outcome, model *policy.Model) { c[closestKeyOf(denial)] = model }

// Forget makes Ask ask again.
func (c Closest) Forget(denial Outcome) { delete(c, closestKeyOf(denial)) }

// Rule returns a sentence about the closest rule, or "" if there is none or no model yet.
func (c Closest) Rule(denial Outcome) string {
	return why.Closest(c[closestKeyOf(denial)], denial.Event)
}

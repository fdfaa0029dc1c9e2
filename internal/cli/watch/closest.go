package watch

import (
	"context"
	"time"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/cli/report"
	"github.com/juneau-top/juneau-top/internal/client"
	"github.com/juneau-top/juneau-top/internal/explain/why"
	"github.com/juneau-top/juneau-top/internal/journey"
	"github.com/juneau-top/juneau-top/internal/policy"
)

// closest names the rule that came nearest to allowing a packet. It fetches a
// pair's objects once an epoch, however many of its packets are dropped.
func closest(ctx context.Context, cluster *client.Cluster, notify Notify) report.Explainer {
	const patience, mostModels = 2 * time.Second, 256
	type key struct {
		node, from, to string
		epoch          uint32
	}
	models := map[key]*policy.Model{}
	fetch := func(e *nodev1.Event) *policy.Model {
		// The last packets are written after the trace has ended.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), patience)
		defer cancel()
		model, err := cluster.Model(ctx, why.Pods(e)...)
		if err != nil {
			notify("warning: cannot name the closest rule: " + err.Error())
			return nil
		}
		return model
	}
	return func(o journey.Outcome) string {
		e := o.Event
		if !why.DefaultDeny(e) {
			return ""
		}
		k := key{node: o.Node, epoch: e.GetEpoch()}
		if why.Pods(e) != nil {
			k.from, k.to = e.GetSrcPod(), e.GetDstPod()
		}
		if _, asked := models[k]; !asked {
			if len(models) == mostModels {
				clear(models)
			}
			models[k] = fetch(e)
		}
		return why.Closest(models[k], e)
	}
}

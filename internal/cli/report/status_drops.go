package report

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/text"
)

// kernelDrops is what `status` says of a node's drop watcher.
type kernelDrops struct {
	// ByReason counts the packets of the node's present Pods, by the kernel's reason.
	ByReason         map[string]uint64 `json:"by_reason"`
	AcceptQueueLimit string            `json:"accept_queue_limit,omitempty"`
}

// newKernelDrops returns nil for a node without a watcher.
func newKernelDrops(r *nodev1.StatusResponse) *kernelDrops {
	if r.GetDropWatcher() == nil {
		return nil
	}
	d := &kernelDrops{ByReason: map[string]uint64{}, AcceptQueueLimit: r.GetAcceptQueueLimit()}
	for _, e := range r.GetEndpoints() {
		for reason, n := range e.GetKernelDrops() {
			d.ByReason[reason] += n
		}
	}
	return d
}

func (d *kernelDrops) lines() []string {
	if d == nil {
		return []string{"not watched"}
	}
	var counts []string
	mostFirst := func(a, b string) int { return cmp.Or(cmp.Compare(d.ByReason[b], d.ByReason[a]), cmp.Compare(a, b)) }
	for _, reason := range slices.SortedFunc(maps.Keys(d.ByReason), mostFirst) {
		counts = append(counts, text.Number(d.ByReason[reason])+" "+text.Safe(reason))
	}
	lines := []string{cmp.Or(strings.Join(counts, ", "), "none")}
	if d.AcceptQueueLimit != "" {
		lines = append(lines, "a SYN that meets a full accept queue is not seen: "+text.Line(d.AcceptQueueLimit))
	}
	return lines
}

//go:build linux

package metrics

import (
	"context"
	"math"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/trace"
)

// status exports what "juneau-top status" shows, so that the two always agree.
type status struct {
	families

	from                                    Sources
	info, ready, epoch, audit, breakGlass   family
	entries, capacity, lost, failed, warned family
	pods, observing, watching, remoteAge    family

	historySize, historyMaxSize, historySince   family
	historyFailing, historyLost, historyDamaged family
	sendLag, sent, sendMissed, sendFailures     family
}

func newStatus(from Sources) *status {
	const gauge = prometheus.GaugeValue
	c := &status{from: from}
	c.info = c.add(gauge, "build_info", "Always 1.", "version")
	c.ready = c.add(gauge, "ready", "1 once the agent has put the objects in force, while it can list the veths.")
	c.epoch = c.add(gauge, "epoch", "The node's policy epoch.")
	c.audit = c.add(gauge, "audit_mode", "1 while the whole node lets pass what policy denies, for whatever cause.")
	c.observing = c.add(gauge, "observe_mode", "1 while the node's programs are those of --observe, which cannot drop.")
	c.breakGlass = c.add(gauge, "break_glass", `1 while "juneau-node mode audit" holds the node open.`)
	c.watching = c.add(gauge, "watching_kernel_drops", "1 while the agent reports the kernel's own drops.")
	c.entries = c.add(gauge, "map_entries", "Entries in a BPF map.", "map")
	c.capacity = c.add(gauge, "map_max_entries", "Entries that a BPF map has room for.", "map")
	c.lost = c.add(prometheus.CounterValue, "events_lost_total", "Events that a reader or the flow log did not get.", "stage")
	c.failed = c.add(gauge, "failed_objects", "Objects and files that are not enforced as written.")
	c.warned = c.add(gauge, "warned_objects", "Objects and files with a warning.")
	c.pods = c.add(gauge, "pods", "Pods of the node: enforced, audited (with the node, or under any one object), or without hooks.", "state")
	c.remoteAge = c.add(gauge, "remote_cluster_age_seconds", "Time since a RemoteCluster's Pods were known to be current, or +Inf if they never were.", "remote")
	c.historySize = c.add(gauge, "history_bytes", "Size of the node's history on disk.")
	c.historyMaxSize = c.add(gauge, "history_max_bytes", "Size that the history stays within.")
	c.historySince = c.add(gauge, "history_oldest_timestamp_seconds", "Time of the history's oldest record, or 0.")
	c.historyFailing = c.add(gauge, "history_failing", "1 while the history's disk refuses writes, or hangs.")
	c.historyLost = c.add(prometheus.CounterValue, "history_records_lost_total", "Records that never reached the history's disk.")
	c.historyDamaged = c.add(prometheus.CounterValue, "history_damaged_total", "Files of history that were set aside as damaged.")
	c.sendLag = c.add(gauge, "history_send_lag_seconds", "Time since ClickHouse last had all of the node's history.")
	c.sent = c.add(prometheus.CounterValue, "history_records_sent_total", "Records that ClickHouse took.")
	c.sendMissed = c.add(prometheus.CounterValue, "history_records_missed_total", "Records that left the node before they were sent to ClickHouse.")
	c.sendFailures = c.add(prometheus.CounterValue, "history_send_failures_total", "Attempts to send to ClickHouse that failed.")
	return c
}

// Collect implements prometheus.Collector.
func (c *status) Collect(out chan<- prometheus.Metric) {
	s, err := c.from.Status(context.Background(), &nodev1.StatusRequest{})
	if err != nil {
		out <- prometheus.NewInvalidMetric(c.info.desc, err)
		return
	}
	out <- c.info.at(1, s.GetVersion())
	out <- c.ready.at(flag(c.from.Ready()))
	out <- c.epoch.at(float64(s.GetEpoch()))
	out <- c.audit.at(flag(s.GetMode() == nodev1.Mode_MODE_AUDIT))
	out <- c.observing.at(flag(s.GetObserving()))
	out <- c.breakGlass.at(flag(s.GetBreakGlassSince() != 0))
	out <- c.watching.at(flag(s.GetDropWatcher() != nil))
	for _, m := range s.GetMaps() {
		out <- c.entries.at(float64(m.GetEntries()), m.GetName())
		out <- c.capacity.at(float64(m.GetMaxEntries()), m.GetName())
	}
	for _, loss := range s.GetLosses() {
		out <- c.lost.at(float64(loss.GetCount()), trace.StageName(loss.GetStage()))
	}
	for _, remote := range s.GetRemoteClusters() {
		age := math.Inf(1)
		if remote.GetSynced() != 0 {
			age = max(time.Duration(s.GetTime()-remote.GetSynced()), 0).Seconds()
		}
		out <- c.remoteAge.at(age, remote.GetName())
	}
	if h := s.GetSending(); h != nil {
		out <- c.sendLag.at(time.Duration(s.GetTime() - h.GetCaughtUp()).Seconds())
		out <- c.sent.at(float64(h.GetSent()))
		out <- c.sendMissed.at(float64(h.GetMissed()))
		out <- c.sendFailures.at(float64(h.GetFailures()))
	}
	if h := s.GetHistory(); h != nil {
		out <- c.historySize.at(float64(h.GetSize()))
		out <- c.historyMaxSize.at(float64(h.GetMaxSize()))
		out <- c.historySince.at(time.Duration(h.GetSince()).Seconds())
		out <- c.historyFailing.at(flag(h.GetFailing()))
		out <- c.historyLost.at(float64(h.GetLost()))
		out <- c.historyDamaged.at(float64(h.GetDamaged()))
	}

	failed, warned := map[string]bool{}, map[string]bool{}
	for _, p := range s.GetProblems() {
		if p.GetWarning() {
			warned[p.GetObject()] = true
		} else {
			failed[p.GetObject()] = true
		}
	}
	out <- c.failed.at(float64(len(failed)))
	out <- c.warned.at(float64(len(warned)))

	var enforced, audited, unhooked float64
	for _, ep := range s.GetEndpoints() {
		switch {
		case ep.GetId() == 0:
			unhooked++
		case len(ep.GetAudited()) > 0 || s.GetMode() == nodev1.Mode_MODE_AUDIT:
			audited++
		default:
			enforced++
		}
	}
	out <- c.pods.at(enforced, "enforced")
	out <- c.pods.at(audited, "audited")
	out <- c.pods.at(unhooked, "unhooked")
}

func flag(set bool) float64 {
	if set {
		return 1
	}
	return 0
}

package names

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/trace"
)

// A Pod sends as soon as it runs, and other nodes learn its address only once the kubelet has
// reported it. So the directory remembers for a while when it learned of each Pod.

const (
	// undatedLead is how long a Pod without a time of creation may have had its address unknown to the node.
	undatedLead = 10 * time.Second
	// maxRemembered bounds the departed Pods that are kept for their labels.
	maxRemembered = 2048
)

// arrival is a Pod that may have had an address before the node knew it.
type arrival struct {
	end *trace.End
	// The Pod was unknown, and may have had the address, between from and until.
	from, until time.Time
	// dated says that from respects the Pod's time of creation.
	dated bool
	// contested says that another Pod had only just left the address.
	contested bool
}

// NoteCreation says when a Pod was created, ahead of the SetPod that gives it its address.
func (d *Directory) NoteCreation(pod policy.PodName, created, now time.Time) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.created[pod] = noted[time.Time]{created, now}
}

// NoteFinished records a Pod of Vpc default that had finished by the time the node learned its address.
func (d *Directory) NoteFinished(pod *policy.Pod, created, finished, now time.Time) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, addr := range pod.Addresses {
		key := address{uint32(policy.DefaultVpcID), addr}
		if d.departed[key].value == endOf(pod) {
			continue
		}
		a := d.newArrival(key, pod, created, now)
		// Kubernetes cuts its times to the second.
		a.until = finished.Add(time.Second)
		// Its bounds are the tightest, so it is asked first.
		d.arrivals[key] = slices.Insert(d.arrivals[key], 0, a)
		if d.pods.at(key) == nil && d.departed[key].at.Before(a.until) {
			d.departed[key] = noted[trace.End]{endOf(pod), a.until}
		}
		d.remember(pod, now)
	}
}

func (d *Directory) newArrival(key address, pod *policy.Pod, created, now time.Time) arrival {
	a := arrival{end: new(endOf(pod)), from: now.Add(-undatedLead), until: now, dated: !created.IsZero()}
	if a.dated {
		a.from = latest(created, now.Add(-retention))
	}
	if earlier, ok := d.departed[key]; ok {
		a.from, a.contested = latest(a.from, earlier.at), now.Sub(earlier.at) < retention
	}
	d.lastArrival.Store(now.UnixNano())
	return a
}

func latest(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

// LastArrival implements pipeline.Ends.
func (d *Directory) LastArrival() time.Time { return time.Unix(0, d.lastArrival.Load()) }

// Arrived implements pipeline.Ends.
func (d *Directory) Arrived(vpcID uint32, addr netip.Addr, at time.Time, spoke bool) *trace.End {
	d.mu.RLock()
	defer d.mu.RUnlock()
	for _, a := range d.arrivals[address{vpcID, addr}] {
		// What is sent to an address that a Pod has just left is meant for that Pod.
		if !at.Before(a.from) && at.Before(a.until) && (!a.contested || spoke && a.dated) {
			return a.end
		}
	}
	return nil
}

// Awaits implements pipeline.Ends. Not every CNI keeps to the Nodes' PodCIDRs, so it goes by the ranges that hold Pods.
func (d *Directory) Awaits(vpcID uint32, addr netip.Addr) bool {
	d.mu.RLock()
	defer d.mu.RUnlock()
	key := address{vpcID, addr}
	// An overlay Pod has its address before it starts.
	return vpcID == uint32(policy.DefaultVpcID) && d.podRanges[rangeOf(key)] > 0 &&
		d.pods.at(key) == nil && d.cluster.services[addr] == nil && d.cluster.externals[addr] == "" && d.cluster.nodeAt(key) == nil
}

// rangeOf returns the first address of an address's /16, or for IPv6 of its /48.
func rangeOf(key address) address {
	bits := 16
	if key.addr.Is6() {
		bits = 48
	}
	key.addr = netip.PrefixFrom(key.addr, bits).Masked().Addr()
	return key
}

func (d *Directory) countRange(key address, delta int) {
	key = rangeOf(key)
	if d.podRanges[key] += delta; d.podRanges[key] == 0 {
		delete(d.podRanges, key)
	}
}

// remember keeps a departed Pod in the place of its workload's earlier one.
func (d *Directory) remember(pod *policy.Pod, now time.Time) {
	if len(d.remembered) >= maxRemembered {
		byAge := slices.SortedFunc(maps.Keys(d.remembered), func(a, b string) int { return d.remembered[a].at.Compare(d.remembered[b].at) })
		for _, key := range byAge[:maxRemembered/4] {
			delete(d.remembered, key)
		}
	}
	d.remembered[cmp.Or(string(pod.Workload), string(pod.Name))] = noted[*policy.Pod]{pod, now}
	d.left[pod.Name] = noted[*policy.Pod]{pod, now}
}

// Left returns a Pod that has departed within the last minute, or nil.
func (d *Directory) Left(name policy.PodName) *policy.Pod {
	d.mu.RLock()
	defer d.mu.RUnlock()
	return d.left[name].value
}

// Departed returns, by name, the latest Pod to have left of each workload.
func (d *Directory) Departed() []policy.Object {
	d.mu.RLock()
	defer d.mu.RUnlock()
	var pods []policy.Object
	for _, pod := range d.remembered {
		pods = append(pods, policy.DepartedPod{Pod: pod.value})
	}
	slices.SortFunc(pods, func(a, b policy.Object) int { return a.Ref().Compare(b.Ref()) })
	return pods
}

func (d *Directory) forgetArrivals(now time.Time) {
	for key, list := range d.arrivals {
		if d.arrivals[key] = slices.DeleteFunc(list, func(a arrival) bool { return now.Sub(a.until) > 2*retention }); len(d.arrivals[key]) == 0 {
			delete(d.arrivals, key)
		}
	}
}

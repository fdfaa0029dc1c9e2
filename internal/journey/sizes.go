package journey

import (
	"fmt"
	"net/netip"
	"time"

	"github.com/juneau-top/juneau-top/internal/event"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/internal/text"
)

const (
	// ethernetMTU is the size above which a hook's TCP packet is likely several, which
	// segmentation offload has yet to cut apart.
	ethernetMTU = 1500
	maxPaths    = 1024
)

// path is the way from one host to another.
type path struct{ from, to netip.Addr }

func (j *Journey) path() path { return path{j.flow.From.Addr, j.flow.To.Addr} }

// small returns a size that every link of the path's family carries.
func (p path) small() uint32 {
	if p.from.Is6() {
		return 1280
	}
	return 576
}

// Size returns the size of the IP packet, as its first hook saw it.
func (j *Journey) Size() uint32 { return event.IPSize(j.Packet()) }

// sizes compares the packets that arrive by a path with those that vanish on it.
type sizes struct {
	small, largestArrived, smallestLost uint32
	// batched says that smallestLost may be the size of several packets.
	batched            bool
	losses             int
	arrivedAt, firstAt time.Time
}

// sizesByPath holds the sizes of a bounded number of paths.
type sizesByPath map[path]*sizes

// add takes a journey that was Delivered or is Missing.
func (m sizesByPath) add(j *Journey, fate Fate) {
	s := m[j.path()]
	if s == nil {
		if len(m) >= maxPaths {
			clear(m)
		}
		s = &sizes{small: j.path().small()}
		m[j.path()] = s
	}
	if fate == Delivered {
		// Receive offload may have merged packets that then seem lost, so the far hook's size counts too.
		s.largestArrived = max(s.largestArrived, j.Size(), event.IPSize(j.Visits[len(j.Visits)-1].last()))
		s.arrivedAt = j.Time()
		return
	}
	if s.losses++; s.losses == 1 {
		s.firstAt = j.Time()
	}
	if s.losses == 1 || j.Size() < s.smallestLost {
		s.smallestLost, s.batched = j.Size(), j.flow.Protocol == policy.TCP && j.Size() > ethernetMTU
	}
}

// finding says that only large packets are lost, or is empty.
func (s *sizes) finding() string {
	switch {
	case s == nil || s.largestArrived == 0 || s.smallestLost <= max(s.largestArrived, s.small):
		return ""
	case s.losses == 1 && s.arrivedAt.Before(s.firstAt): // The path may just have failed altogether.
		return ""
	case s.batched && s.largestArrived > s.small: // Its segments may be no larger than what arrived.
		return ""
	}
	mtu := "an MTU below " + text.Number(s.smallestLost)
	if s.batched {
		mtu = "too small an MTU"
	}
	return fmt.Sprintf("Of those seen, packets above %s bytes are lost and smaller ones arrive: a link on the way seems to have %s.", text.Number(s.largestArrived), mtu)
}

// SizeFinding says that only large packets are lost on the path of a Missing one, or is empty.
func (s *Session) SizeFinding(o Outcome) string {
	if o.Fate != Missing {
		return ""
	}
	return s.sizes[o.path].finding()
}

// LatestSizeFinding is SizeFinding for the path that lost a packet last.
func (s *Session) LatestSizeFinding() string { return s.sizes[s.lossy].finding() }

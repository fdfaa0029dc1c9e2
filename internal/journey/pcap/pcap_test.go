package pcap

import (
	"bytes"
	"io"
	"strings"
	"testing"
	"time"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/client"
	"github.com/juneau-top/juneau-top/internal/event"
	"github.com/juneau-top/juneau-top/internal/journey"
	jt "github.com/juneau-top/juneau-top/internal/journey/journeytest"
	"github.com/juneau-top/juneau-top/trace"
)

type buffer struct{ bytes.Buffer }

func (*buffer) Close() error { return nil }

func TestLateKernelDropNeitherLosesNorRepeatsItsPacket(t *testing.T) {
	for name, c := range map[string]struct {
		late            time.Duration
		filter, comment string
		dropHasBytes    bool
	}{
		"at once":                      {time.Millisecond, "", "verdict: drop", true},
		"while the packet waits":       {time.Second, "", "verdict: drop", true},
		"after it is written":          {3 * time.Second, "", "verdict: pass", true},
		"after that, without bytes":    {3 * time.Second, "", "verdict: pass", false},
		"after the filter passed over": {3 * time.Second, "verdict=drop", "verdict: drop", false},
	} {
		wanted, err := event.ParseFilter(c.filter)
		must := func(err error) {
			if err != nil {
				t.Fatal(err)
			}
		}
		must(err)
		out, start, joiner := &buffer{}, time.Unix(0, 0), journey.NewJoiner(8)
		w := NewWriter(Options{Open: func() (io.WriteCloser, error) { return out, nil }, Filter: wanted, MiB: 1, Duration: time.Minute})
		must(w.Start(client.Selector{}, start))
		report := func(at time.Duration, events []*nodev1.Event, hasBytes bool) {
			u := client.Update{Node: "a", Events: events}
			if hasBytes {
				u.Packets = []*nodev1.Packet{{Visit: events[0].GetVisit(), Data: make([]byte, 54), Length: 54}}
			}
			w.Add(u)
			finished := joiner.Add("a", events, start.Add(at))
			must(w.Write(finished, func(*journey.Journey) journey.Locator { return nil }, start.Add(at)))
			journey.Release(finished)
		}
		p := jt.SYN(1)
		p.DstPod = ""
		report(0, p.Egress(0, jt.Pass(trace.PassToKernel)), true)
		report(c.late, nil, false)
		report(c.late, p.KernelDrop(c.late, nodev1.Place_PLACE_NODE, nodev1.Passage_PASSAGE_FORWARDING, nodev1.EventCause_EVENT_CAUSE_FIREWALL), c.dropHasBytes)
		must(w.Close())
		if s := w.Summary(); s.Packets != 1 || s.LostPackets != 0 || !strings.Contains(out.String(), c.comment) {
			t.Errorf("%s: got %v, in %q", name, s, out)
		}
	}
}

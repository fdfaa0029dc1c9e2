package tui

import (
	"net"
	"runtime"
	"sync/atomic"
	"testing"
	"time"

	tea "github.com/charmbracelet/bubbletea"
	"google.golang.org/grpc"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/client"
	"github.com/juneau-top/juneau-top/internal/client/clienttest"
	"github.com/juneau-top/juneau-top/trace"
	"github.com/juneau-top/juneau-top/tui/internal/frame"
	"github.com/juneau-top/juneau-top/tui/internal/views/conntrack"
)

func realBeat(config *frame.Config) { config.Beat = time.Second }

// BenchmarkFrame takes turns between two consoles, so that a busy machine slows both.
func BenchmarkFrame(b *testing.B) {
	showing := func(rows uint64, count string) *console {
		s := newShop(b)
		var flows [][]mapRow
		for port := range rows / 4 {
			flows = append(flows, connection(s.api, s.db, port, shopEpoch))
		}
		s.setMap(conntrack.Map, flows...)
		c := open(b, s.source, Options{}, realBeat)
		c.resize(200, 60)
		c.press("4")
		c.sees("Conntrack " + count + " entries")
		c.press("space")
		return c
	}
	var small, large, frames time.Duration
	draw := func(c *console, total *time.Duration) {
		c.send(visit(func(m tea.Model) {
			began := time.Now()
			for _, key := range []tea.KeyType{tea.KeyDown, tea.KeyUp} {
				m.Update(tea.KeyMsg{Type: key})
				m.View()
			}
			*total += time.Since(began)
		}))
	}
	few, many := showing(100, "100"), showing(262144, "262,144")
	for b.Loop() {
		draw(few, &small)
		draw(many, &large)
		frames += 2
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(small/frames)/1e6, "ms/small-frame")
	b.ReportMetric(float64(large)/float64(small), "large/small")
}

// flooder sends drops, no two of the same flow, as fast as they are taken.
type flooder struct {
	*clienttest.Agent
	sent atomic.Uint32
}

func (f *flooder) Events(_ *nodev1.EventsRequest, stream grpc.ServerStreamingServer[nodev1.EventBatch]) error {
	for {
		batch := &nodev1.EventBatch{}
		for range 256 {
			n := f.sent.Add(1)
			batch.Events = append(batch.Events, &nodev1.Event{
				Time: time.Now().UnixNano(), Hook: ingress, Reason: uint32(trace.SGDrop), Verdict: nodev1.Verdict_VERDICT_DROP,
				EtherType: 0x0800, Proto: 6, Dport: 5432, Policy: "SecurityGroup/db-sg", Visit: uint64(n),
				Saddr: []byte{10, byte(n >> 16), byte(n >> 8), byte(n)}, Daddr: []byte{10, 0, 0, 5}, DstPod: "shop/db",
			})
		}
		if err := stream.Send(batch); err != nil {
			return err
		}
	}
}

// BenchmarkFlood presses a key once a frame while the Events view is flooded.
// It compares the live heap at the end with that after the first million events,
// by when every buffer is full.
func BenchmarkFlood(b *testing.B) {
	const frameTime, warmUp = time.Second / 30, 1_000_000
	socket := b.TempDir() + "/s"
	listener, err := net.Listen("unix", socket)
	if err != nil {
		b.Fatal(err)
	}
	agent, server := &flooder{Agent: &clienttest.Agent{Name: "worker-1", State: &nodev1.StatusResponse{}}}, grpc.NewServer()
	nodev1.RegisterNodeServer(server, agent)
	go func() { _ = server.Serve(listener) }() // It fails only if stopped first.
	b.Cleanup(server.Stop)
	cluster, err := client.Connect(b.Context(), "flood", []client.Route{client.SocketRoute("worker-1", socket)})
	if err != nil {
		b.Fatal(err)
	}
	b.Cleanup(func() { cluster.Close() })
	heap := func() float64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return float64(stats.HeapAlloc)
	}

	c := open(b, Live(cluster), Options{}, realBeat)
	c.resize(200, 60)
	c.press("2")
	c.sees("shop/db")
	c.until("the flood", func() bool { return agent.sent.Load() >= warmUp })
	early, late := heap(), 0
	var waited time.Duration
	for b.Loop() {
		pressed := time.Now()
		c.press("j")
		wait := time.Since(pressed)
		if waited += wait; wait > frameTime {
			late++
		}
		time.Sleep(frameTime - wait)
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(agent.sent.Load()), "events")
	b.ReportMetric(early/1e6, "MB-early")
	b.ReportMetric(heap()/early, "heap/early")
	b.ReportMetric(float64(waited)/float64(frameTime)/float64(b.N), "frames/key")
	b.ReportMetric(float64(late), "late-keys")
	b.ReportMetric(float64(b.N), "keys")
}

// BenchmarkIdle counts every drawing, even one that changes nothing.
func BenchmarkIdle(b *testing.B) {
	for _, tab := range tabs() {
		b.Run(tab.Name, func(b *testing.B) {
			c := openStill(b, tab, "", realBeat)
			c.rest(2)
			// Each second then has a beat in its middle.
			time.Sleep(time.Second / 2)
			_, before := c.drawn()
			for b.Loop() {
				time.Sleep(time.Second)
			}
			_, after := c.drawn()
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(float64(after-before)/b.Elapsed().Seconds(), "redraws/s")
		})
	}
}

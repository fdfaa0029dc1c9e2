package tui

import (
	"context"
	"testing"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/client"
)

// novelMap has no view of its own, as if a newer agent had brought it.
const novelMap = "novel_map"

// listed lists novelMap, once the gate is open.
type listed struct {
	Source
	shop *shop
	gate chan struct{}
}

func (l listed) Only(nodes ...string) (Source, error) {
	only, err := l.Source.Only(nodes...)
	return listed{only, l.shop, l.gate}, err
}

func (l listed) Maps(ctx context.Context) client.Results[[]*nodev1.Map] {
	select {
	case <-l.gate:
	case <-ctx.Done():
	}
	return answer(ctx, l, func(node string) ([]*nodev1.Map, error) {
		dump, err := l.shop.dump(node, &nodev1.DumpMapRequest{Name: novelMap})
		if err != nil {
			return nil, err
		}
		return []*nodev1.Map{{Name: novelMap, Kind: "hash", Entries: uint32(dump.Total & 0xff), MaxEntries: 8, Columns: dump.Map.GetColumns()}}, nil
	})
}

func mappedShop(t *testing.T) (c *console, gate chan struct{}) {
	s, gate := newShop(t), make(chan struct{})
	s.setMap(novelMap, connection(s.web, s.api, 8080, shopEpoch), connection(s.api, s.db, 5432, shopEpoch))
	return open(t, restated{listed{s.source, s, gate}, func(status *nodev1.StatusResponse) {
		status.Programs = []*nodev1.Program{{Name: "pod_egress", VerifiedInstructions: 2567, Attachments: 3}}
		if status.GetNode() == "worker-2" {
			status.Programs[0].RunCount, status.Programs[0].RunTimeNs = 10, 1500
		}
	}}, Options{}), gate
}

func TestMapsAddsUpTheNodesAndShowsTheFullest(t *testing.T) {
	c, gate := mappedShop(t)
	close(gate)
	c.press("9")
	c.sees("novel_map hash 8 8 75%", "pod_egress 2,567 verified insns 6 attached 150 ns a run")
	c.everySize()
	c.press("b")
	c.sees("pod_egress worker-1…2,567 3 0 –", "pod_egress worker-2…2,567 3 10 150 ns")
	c.everySize()
}

func TestAnyMapOpensDecodedAndFiltersAndSorts(t *testing.T) {
	c, gate := mappedShop(t)
	close(gate)
	c.press("9")
	c.sees(novelMap)
	c.press("enter")
	c.sees("novel_map 8 entries", "POD↑", "▸ shop/api")
	c.everySize()
	c.press("S")
	c.sees("POD↓", "▸ shop/web")
	c.press("/pod=db hook=pod_ingress dport=5432", "enter")
	c.sees("1 of 8 entries")
	c.press("enter")
	c.resize(200, 60)
	c.sees("novel_map on worker-2", "Key", "daddr 10.0.0.5", "hook pod_ingress", "Value", "state established")
}

func TestCommandBarWaitsForTheNamesOfMaps(t *testing.T) {
	c, gate := mappedShop(t)
	c.press(":novel", "enter")
	c.sees("still asking the nodes")
	close(gate)
	c.sees("[9 Maps]", "novel_map 8 entries")
	c.press("esc")
	c.sees("Maps 1 map")
	c.press(":novle_map", "enter")
	c.sees("did you mean novel_map?")
}

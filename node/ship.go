//go:build linux

package node

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/juneau-top/juneau-top/internal/event/history/clickhouse"
	"github.com/juneau-top/juneau-top/node/internal/store"
)

// shipGrace is how long a stopping agent tries to send its last records. Its node may never come back.
const shipGrace = 2 * time.Second

// openSender sets up the copying of history to ClickHouse, if that is asked for. It does not connect yet.
func (a *agent) openSender() (err error) {
	h := a.cfg.History
	a.Cluster = h.Cluster
	switch {
	case h.URL == "":
		return nil
	case a.store == nil:
		return errors.New("history goes to ClickHouse from the node's store, which needs a folder")
	}
	if a.Sender, err = a.newSender(a.store); err != nil {
		return fmt.Errorf("send history to ClickHouse: %w", err)
	}
	return nil
}

func (a *agent) newSender(from *store.Store) (*clickhouse.Sender, error) {
	h := a.cfg.History
	return clickhouse.NewSender(clickhouse.SenderConfig{
		URL: h.URL, Secret: h.Secret, Cluster: h.Cluster, Node: a.cfg.Node, Interval: h.Interval, Retention: h.Retention, Log: a.cfg.Log,
	}, from)
}

// ship sends history to ClickHouse while record runs, and then what record wrote last.
func (a *agent) ship(ctx context.Context, record func(context.Context)) {
	if a.Sender == nil {
		record(ctx)
		return
	}
	last, giveUp := context.WithCancel(context.WithoutCancel(ctx))
	defer giveUp()
	recorded := make(chan struct{})
	go func() {
		defer giveUp()
		a.Sender.Run(ctx)
		if a.Sender.Progress().Err == nil {
			<-recorded
			a.shipRest(last)
		}
	}()
	record(ctx)
	close(recorded)
	select {
	case <-last.Done():
	case <-time.After(shipGrace):
	}
}

// shipRest opens the store again, which makes its drafts final, and sends them. What fails is left to the next agent.
func (a *agent) shipRest(ctx context.Context) {
	// The recorder may have left a slow write behind.
	_ = a.store.Close()
	rest := a.newStore()
	defer rest.Close()
	if sender, err := a.newSender(rest); err == nil {
		_ = sender.CatchUp(ctx)
	}
}

package kubeaccess

import (
	"context"
	"fmt"
	"net"
	"sync"

	"github.com/juneau-top/juneau-top/internal/client"
)

// tunnel is a client.Tunnel to the agent of one node, whichever Pod that is.
type tunnel struct {
	api *api

	mu    sync.Mutex
	pod   pod
	token string
	// dialled says that pod and token may be out of date: a connection has ended.
	dialled bool
}

func (t *tunnel) Token() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.token
}

func (t *tunnel) Dial(ctx context.Context) (net.Conn, error) {
	t.mu.Lock()
	listed, fresh := t.pod, !t.dialled
	t.dialled = true
	t.mu.Unlock()

	var failure error
	if fresh {
		conn, err := t.forward(ctx, listed)
		if err == nil || client.IsRefusal(err) || ctx.Err() != nil {
			return conn, err
		}
		failure = err
	}
	current, err := t.api.agentOn(ctx, listed.node)
	switch {
	case err != nil:
		return nil, err
	case fresh && current == listed:
		return nil, failure
	case current.name != listed.name:
		// A new token takes effect with new Pods.
		token, err := t.api.token(ctx)
		if err != nil {
			return nil, err
		}
		t.mu.Lock()
		t.pod, t.token = current, token
		t.mu.Unlock()
	}
	return t.forward(ctx, current)
}

// forward tries a Pod whatever its status, which may be that of the other container.
func (t *tunnel) forward(ctx context.Context, p pod) (net.Conn, error) {
	conn, err := t.api.forward(ctx, p.name)
	if err != nil && !p.running() && !client.IsRefusal(err) {
		return nil, fmt.Errorf("the agent's Pod %s is not running: %s", p.name, p.status)
	}
	return conn, err
}

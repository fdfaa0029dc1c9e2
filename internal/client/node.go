package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/install/version"
)

const (
	// callTimeout bounds a unary call, so that a frozen node only delays the others.
	callTimeout = 5 * time.Second
	// clockSamples round trips are made, and the fastest is believed. The first
	// also pays for the connection.
	clockSamples = 3
	// clockLifetime is how long a measured offset is trusted.
	clockLifetime = time.Minute
)

// node is one agent. It is safe for concurrent use.
type node struct {
	route Route
	// left is set once the target no longer has the node.
	left atomic.Bool
	// extendedFilters, judgesIPv6 and enforcesTiers are as the agent last said.
	extendedFilters, judgesIPv6, enforcesTiers atomic.Bool

	mu       sync.Mutex
	conn     Conn
	closed   bool
	reported string // the name that the agent gave
	version  string
	offset   time.Duration
	measured time.Time
}

func (n *node) name() string {
	n.mu.Lock()
	defer n.mu.Unlock()
	return cmp.Or(n.route.Node, n.reported, n.route.Address)
}

// explain puts the error of a call in an operator's words.
func (n *node) explain(err error) error { return withVersions(plain(err), n.agentVersion()) }

// agentVersion is empty until the node has answered.
func (n *node) agentVersion() string {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.version
}

// answered reports whether the node has been reached, and not found away since.
func (n *node) answered() bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	return !n.measured.IsZero()
}

// session is a node that is ready for calls.
type session struct {
	nodev1.NodeClient
	node, version string
	// offset is how far the node's clock is ahead of ours.
	offset                      time.Duration
	extendedFilters, judgesIPv6 bool
	// payloadToken is the route's.
	payloadToken func(context.Context) (string, error)
}

// local converts a time on the node's clock to ours.
func (s session) local(t int64) int64 { return t - int64(s.offset) }

// open connects if need be, and measures the clock if the last measure is old.
func (n *node) open(ctx context.Context) (session, error) {
	n.mu.Lock()
	var err error
	switch {
	case n.left.Load():
		err = errors.New("the node has left the cluster")
	case n.closed:
		err = errors.New("the connection is closed")
	case n.conn == nil:
		n.conn, err = n.route.Open()
	}
	s := session{NodeClient: nodev1.NewNodeClient(n.conn), offset: n.offset, payloadToken: n.route.PayloadToken}
	stale := time.Since(n.measured) > clockLifetime
	n.mu.Unlock()

	if err == nil && stale {
		s.offset, err = n.identify(ctx, s)
	}
	s.node, s.version, s.extendedFilters, s.judgesIPv6 = n.name(), n.agentVersion(), n.extendedFilters.Load(), n.judgesIPv6.Load()
	return s, err
}

// forgetClock makes the next open measure again: the node may have rebooted.
func (n *node) forgetClock() {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.measured = time.Time{}
}

func (n *node) identify(ctx context.Context, api nodev1.NodeClient) (time.Duration, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	var name, version string
	var offset, fastest time.Duration
	for i := range clockSamples {
		sent := time.Now()
		id, err := api.Identify(ctx, &nodev1.IdentifyRequest{})
		if err != nil {
			return 0, err
		}
		n.extendedFilters.Store(id.GetExtendedFilters())
		n.judgesIPv6.Store(id.GetJudgesIpv6())
		n.enforcesTiers.Store(id.GetEnforcesTiers())
		if trip := time.Since(sent); i == 0 || trip < fastest {
			name, version, fastest = id.GetNode(), id.GetVersion(), trip
			offset = time.Duration(id.GetTime() - sent.Add(trip/2).UnixNano())
		}
	}
	// An offset within the error of its measure is no evidence of skew. Applying
	// it would blur the microseconds between nodes whose clocks agree.
	if offset.Abs() <= fastest/2+time.Microsecond {
		offset = 0
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	n.reported, n.version, n.offset, n.measured = name, version, offset, time.Now()
	return offset, nil
}

func (n *node) close() error {
	n.mu.Lock()
	defer n.mu.Unlock()
	wasOpen := n.conn != nil && !n.closed
	n.closed = true
	if !wasOpen {
		return nil
	}
	return n.conn.Close()
}

// Versions asks every node for the version of its agent.
func (c *Cluster) Versions(ctx context.Context) Results[string] {
	return askAll(ctx, c.nodes, callTimeout, func(_ context.Context, s session) (string, error) { return s.version, nil })
}

// What gRPC and its generated code answer in place of a missing handler.
var (
	missingMethod  = regexp.MustCompile(`^(?:unknown method (\w+) for service |method (\w+) not implemented)`)
	missingService = regexp.MustCompile(`^unknown service (\S+)`)
)

// withVersions adds both versions to a refusal that their difference may explain.
// The API only grows, so a client asks first and compares versions afterwards.
func withVersions(err error, agent string) error {
	code := status.Code(err)
	if code != codes.Unimplemented && code != codes.InvalidArgument {
		return err
	}
	cause, own := err, version.String()
	if code == codes.Unimplemented {
		if m := missingService.FindStringSubmatch(err.Error()); m != nil {
			cause = fmt.Errorf("the server lacks the API %s: it is not an agent, or one too far from juneau-top %s", m[1], own)
		} else if m := missingMethod.FindStringSubmatch(err.Error()); m != nil {
			cause = fmt.Errorf("the agent lacks the call %s: upgrade it, or use the juneau-top of its version", m[1]+m[2])
		}
	}
	if agent != "" && agent != own {
		cause = fmt.Errorf("%w (agent %s, juneau-top %s)", cause, agent, own)
	}
	return &callError{code: code, cause: cause}
}

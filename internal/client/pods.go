package client

import (
	"cmp"
	"context"
	"errors"
	"io"
	"slices"
	"strings"
	"time"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/text/nearest"
)

// listTimeout allows for the Pods of a large cluster.
const listTimeout = 30 * time.Second

// Pods lists the Pods that own an address, by name. Every node knows them all,
// so one node is asked.
func (c *Cluster) Pods(ctx context.Context) ([]*nodev1.Pod, error) {
	return c.listPods(ctx, &nodev1.ListPodsRequest{})
}

// Pod finds NAMESPACE/NAME. A bare NAME is in the namespace "default". The error
// for an unknown Pod lists the near matches.
func (c *Cluster) Pod(ctx context.Context, name string) (*nodev1.Pod, error) {
	full := qualified(name)
	c.Approach(ctx, full)
	pods, err := c.listPods(ctx, &nodev1.ListPodsRequest{Names: []string{full}})
	if err != nil {
		return nil, err
	}
	if len(pods) > 0 {
		return pods[0], nil
	}
	if pods, err = c.Pods(ctx); err != nil {
		return nil, err
	}
	known := make([]string, len(pods))
	for i, pod := range pods {
		known[i] = pod.GetName()
	}
	return nil, nearest.Unknown("Pod", name, known)
}

// qualified puts a bare name into the namespace "default".
func qualified(name string) string {
	if strings.Contains(name, "/") {
		return name
	}
	return "default/" + name
}

func (c *Cluster) listPods(ctx context.Context, request *nodev1.ListPodsRequest) ([]*nodev1.Pod, error) {
	return askAny(ctx, c.candidates(), listTimeout, func(ctx context.Context, s session) ([]*nodev1.Pod, error) {
		stream, err := s.ListPods(ctx, request)
		if err != nil {
			return nil, err
		}
		var pods []*nodev1.Pod
		err = drain(stream, func(part *nodev1.ListPodsResponse) error {
			pods = append(pods, part.GetPods()...)
			return nil
		})
		slices.SortFunc(pods, func(a, b *nodev1.Pod) int { return cmp.Compare(a.GetName(), b.GetName()) })
		return pods, err
	})
}

type receiver[T any] interface{ Recv() (T, error) }

// drain hands each message to use, until the stream ends or either fails.
func drain[T any](stream receiver[T], use func(T) error) error {
	for {
		message, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err == nil {
			err = use(message)
		}
		if err != nil {
			return err
		}
	}
}

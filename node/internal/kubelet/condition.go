//go:build linux

package kubelet

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"

	"github.com/juneau-top/juneau-top/api/v1alpha1"
	"github.com/juneau-top/juneau-top/internal/kube"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/node/internal/source"
)

const (
	requestTimeout        = 10 * time.Second
	firstRetry, lastRetry = 250 * time.Millisecond, 15 * time.Second
)

type podID struct {
	name policy.PodName
	uid  string
}

// condition is one of a Pod's. It has no times, so that to write it again changes nothing.
// The zero value leaves the Pod's as it is.
type condition struct {
	Type    corev1.PodConditionType `json:"type"`
	Status  corev1.ConditionStatus  `json:"status"`
	Reason  v1alpha1.Reason         `json:"reason"`
	Message string                  `json:"message"`
}

func newCondition(kind corev1.PodConditionType, holds bool, reason v1alpha1.Reason, message string) condition {
	if holds {
		return condition{kind, corev1.ConditionTrue, reason, message}
	}
	return condition{kind, corev1.ConditionFalse, reason, message}
}

func (c condition) failed() bool { return c.Status == corev1.ConditionFalse }

// conditions is all that the agent says of one Pod.
type conditions struct{ leased, probes condition }

// Publisher writes the conditions that Probes finds to the Pods' status.
type Publisher struct {
	client *kube.Client
	probes *Probes
	wake   chan struct{}
	// written belongs to Run.
	written  map[podID]conditions
	problems atomic.Pointer[[]source.Problem]
}

// NewPublisher does not contact the server.
func NewPublisher(client *kube.Client, probes *Probes) *Publisher {
	p := &Publisher{client: client, probes: probes, wake: make(chan struct{}, 1), written: map[podID]conditions{}}
	p.problems.Store(new([]source.Problem))
	return p
}

// Wake has Run look for conditions that changed. It does not block.
func (p *Publisher) Wake() {
	select {
	case p.wake <- struct{}{}:
	default:
	}
}

// Problems returns the writes that are failing.
func (p *Publisher) Problems() []source.Problem { return *p.problems.Load() }

// Run writes until ctx ends, and retries what fails.
func (p *Publisher) Run(ctx context.Context) {
	for delay := firstRetry; ctx.Err() == nil; {
		problems := p.publish(ctx)
		p.problems.Store(&problems)
		wake, retry := p.wake, (<-chan time.Time)(nil)
		if len(problems) == 0 {
			delay = firstRetry
		} else {
			wake, retry, delay = nil, time.After(delay), min(2*delay, lastRetry)
		}
		select {
		case <-ctx.Done():
		case <-wake:
		case <-retry:
		}
	}
}

func (p *Publisher) publish(ctx context.Context) (problems []source.Problem) {
	wanted := p.probes.findings().conditions
	maps.DeleteFunc(p.written, func(pod podID, _ conditions) bool { _, here := wanted[pod]; return !here })
	for pod, has := range wanted {
		if has == p.written[pod] {
			continue
		}
		if err := p.write(ctx, pod, has); err != nil {
			message := fmt.Sprintf("write the Pod's conditions, without which other nodes do not know its leased address: %v", err)
			problems = append(problems, source.Problem{Where: pod.name.Ref().String(), Message: message, Warning: true})
			continue
		}
		p.written[pod] = has
	}
	slices.SortFunc(problems, func(a, b source.Problem) int { return cmp.Compare(a.Where, b.Where) })
	return problems
}

// write merges conditions into a Pod's status. The server refuses it for a later Pod of that name, by its UID.
func (p *Publisher) write(ctx context.Context, pod podID, has conditions) error {
	var patch struct {
		Metadata struct {
			UID string `json:"uid,omitempty"`
		} `json:"metadata"`
		Status struct {
			Conditions []condition `json:"conditions"`
		} `json:"status"`
	}
	patch.Metadata.UID = pod.uid
	patch.Status.Conditions = slices.DeleteFunc([]condition{has.leased, has.probes}, func(c condition) bool { return c == condition{} })
	if len(patch.Status.Conditions) == 0 {
		return nil
	}
	body, err := json.Marshal(patch)
	if err != nil {
		return err
	}
	ref := pod.name.Ref()
	err = p.client.For(kube.Pods).Patch(types.StrategicMergePatchType).Namespace(ref.Namespace).Resource(kube.Pods.Name).Name(ref.Name).
		SubResource("status").Timeout(requestTimeout).Body(body).Do(ctx).Error()
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

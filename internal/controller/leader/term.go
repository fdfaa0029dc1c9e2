package leader

import (
	"context"
	"fmt"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/utils/ptr"

	"github.com/juneau-top/juneau-top/internal/kube"
)

// store holds one Lease.
type store interface {
	// read returns a Lease without a version if there is none.
	read(ctx context.Context) (*coordinationv1.Lease, error)
	// write fails if the Lease has changed since it was read.
	write(ctx context.Context, lease *coordinationv1.Lease) error
}

// Term is one unbroken time as the leader.
type Term struct {
	lease  store
	holder string
	// version is the latest seen of another's Lease, first at seen. Its age is
	// taken on this process's clock, so the candidates' clocks need not agree.
	version string
	seen    time.Time
}

// Holder names the term. No other has the same name.
func (t *Term) Holder() string { return t.holder }

// Confirm asks the API server whether the term still lasts.
func (t *Term) Confirm(ctx context.Context) error {
	lease, err := t.lease.read(ctx)
	if err != nil {
		return err
	}
	if holder := ptr.Deref(lease.Spec.HolderIdentity, ""); holder != t.holder {
		return fmt.Errorf("the holder of Lease %s is now %q", lease.Name, holder)
	}
	return nil
}

// claim takes or renews the Lease, unless another's is still running, and returns its holder.
func (t *Term) claim(ctx context.Context) (string, error) {
	lease, err := t.lease.read(ctx)
	if err != nil {
		return "", err
	}
	if lease.ResourceVersion != t.version {
		t.version, t.seen = lease.ResourceVersion, time.Now()
	}
	spec, now := &lease.Spec, ptr.To(metav1.NowMicro())
	if holder := ptr.Deref(spec.HolderIdentity, ""); holder != t.holder {
		if holder != "" && time.Since(t.seen) < leaseDuration {
			return holder, nil
		}
		spec.HolderIdentity, spec.AcquireTime = &t.holder, now
		spec.LeaseTransitions = ptr.To(ptr.Deref(spec.LeaseTransitions, -1) + 1)
	}
	spec.RenewTime, spec.LeaseDurationSeconds = now, ptr.To(int32(leaseDuration/time.Second))
	if err := t.lease.write(ctx, lease); err != nil {
		return "", err
	}
	return t.holder, nil
}

func (t *Term) release(ctx context.Context) error {
	lease, err := t.lease.read(ctx)
	if err != nil || ptr.Deref(lease.Spec.HolderIdentity, "") != t.holder {
		return err
	}
	lease.Spec.HolderIdentity = nil
	return t.lease.write(ctx, lease)
}

// apiLease is a store on the API server.
type apiLease struct {
	client          *rest.RESTClient
	namespace, name string
}

func (l apiLease) read(ctx context.Context) (*coordinationv1.Lease, error) {
	lease := &coordinationv1.Lease{}
	err := l.client.Get().Namespace(l.namespace).Resource(kube.Leases.Name).Name(l.name).Do(ctx).Into(lease)
	if err != nil && !apierrors.IsNotFound(err) {
		return nil, fmt.Errorf("read Lease %s: %w", l.name, err)
	}
	lease.Namespace, lease.Name = l.namespace, l.name
	return lease, nil
}

func (l apiLease) write(ctx context.Context, lease *coordinationv1.Lease) error {
	request := l.client.Put().Name(l.name)
	if lease.ResourceVersion == "" {
		request = l.client.Post()
	}
	if err := request.Namespace(l.namespace).Resource(kube.Leases.Name).Body(lease).Do(ctx).Error(); err != nil {
		return fmt.Errorf("write Lease %s: %w", l.name, err)
	}
	return nil
}

package controller

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"github.com/juneau-top/juneau-top/api/v1alpha1"
	"github.com/juneau-top/juneau-top/internal/install"
	"github.com/juneau-top/juneau-top/internal/kube"
	"github.com/juneau-top/juneau-top/internal/policy"
)

// statusPatch fits every kind. Its resourceVersion is a precondition.
type statusPatch struct {
	Metadata struct {
		ResourceVersion string `json:"resourceVersion"`
	} `json:"metadata"`
	Status struct {
		ID         policy.VpcID     `json:"id,omitempty"`
		Conditions []conditionPatch `json:"conditions"`
	} `json:"status"`
}

type conditionPatch struct {
	metav1.Condition
	Directive string `json:"$patch,omitempty"`
}

// patch lists all conditions of a custom resource, where the list is replaced,
// and only ours of a Pod, where it is merged.
func (c change) patch() statusPatch {
	var p statusPatch
	p.Metadata.ResourceVersion, p.Status.ID = c.ResourceVersion, c.newID
	conditions := slices.Clone(c.conditions)
	meta.SetStatusCondition(&conditions, c.condition())
	for _, condition := range conditions {
		p.Status.Conditions = append(p.Status.Conditions, conditionPatch{Condition: condition})
	}
	if c.verdict == (verdict{}) {
		p.Status.Conditions[0].Directive = "delete"
	}
	return p
}

var customResources = map[policy.Kind]kube.Resource{
	policy.KindVpc:           kube.Vpcs,
	policy.KindSubnet:        kube.Subnets,
	policy.KindNetworkACL:    kube.NetworkACLs,
	policy.KindSecurityGroup: kube.SecurityGroups,
	policy.KindNATGateway:    kube.NATGateways,
	policy.KindRouteTable:    kube.RouteTables,

	policy.KindExternalWorkload:    kube.ExternalWorkloads,
	policy.KindAccessControlPolicy: kube.AccessControlPolicies,
}

// write returns nil once the change's revision is past, whoever replaced it.
func (c *Controller) write(ctx context.Context, change change) error {
	body, err := json.Marshal(change.patch())
	if err != nil {
		return fmt.Errorf("encode the status of %s: %w", change.ref(), err)
	}
	resource, patchType := customResources[change.kind], types.MergePatchType
	if change.kind == policy.KindPod {
		resource, patchType = kube.Pods, types.StrategicMergePatchType
	}
	err = c.client.For(resource).Patch(patchType).
		NamespaceIfScoped(change.Namespace, change.Namespace != "").Resource(resource.Name).Name(change.Name).SubResource("status").
		Timeout(requestTimeout).Body(body).Do(ctx).Error()
	switch {
	case apierrors.IsConflict(err), apierrors.IsNotFound(err):
	case err != nil:
		return fmt.Errorf("write the status of %s: %w", change.ref(), err)
	default:
		c.log.Info("wrote status", "object", change.ref(), "reason", change.reason, "message", change.message)
	}
	return nil
}

// createMissing creates Vpc default and the token.
func (c *Controller) createMissing(ctx context.Context, v *view) error {
	var vpcErr error
	if v.find(policy.KindVpc, policy.DefaultVpc) == nil {
		vpcErr = c.create(ctx, kube.Vpcs, &v1alpha1.Vpc{ObjectMeta: metav1.ObjectMeta{Name: policy.DefaultVpc}})
	}
	return errors.Join(vpcErr, c.createToken(ctx, v))
}

func (c *Controller) createToken(ctx context.Context, v *view) error {
	if len(v.byKind[kindSecret]) > 0 {
		return nil
	}
	return c.create(ctx, kube.Secrets, &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: install.Namespace, Name: install.TokenSecret},
		Data:       map[string][]byte{install.TokenKey: []byte(rand.Text() + rand.Text())},
	})
}

type object interface {
	metav1.Object
	runtime.Object
}

func (c *Controller) create(ctx context.Context, resource kube.Resource, o object) error {
	err := c.client.For(resource).Post().NamespaceIfScoped(o.GetNamespace(), o.GetNamespace() != "").Resource(resource.Name).
		Timeout(requestTimeout).Body(o).Do(ctx).Error()
	switch {
	case apierrors.IsAlreadyExists(err):
	case err != nil:
		return fmt.Errorf("create %s/%s: %w", resource, o.GetName(), err)
	default:
		c.log.Info("created", "resource", resource, "name", o.GetName())
	}
	return nil
}

package convert

import (
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/juneau-top/juneau-top/api/v1alpha1"
	"github.com/juneau-top/juneau-top/internal/policy"
)

// maxAffinitySeconds is the API server's limit.
const maxAffinitySeconds = 86400

// serviceScope reads what a Service says to overlay Vpcs, and returns nil if that is nothing.
// A fault in the annotations leaves the Service unshared.
func (r *Report) serviceScope(in *corev1.Service) *policy.ServiceScope {
	sound := len(r.Errors)
	// Only on a shared Service does a misspelling open anything.
	r.annotationKeys(in.Annotations, in.Annotations[v1alpha1.AnnotationShared] != "", v1alpha1.AnnotationVpc, v1alpha1.AnnotationShared, v1alpha1.AnnotationConsumers)
	scope := policy.ServiceScope{Sharing: r.sharing(in.Annotations), Consumers: r.names(in.Annotations, v1alpha1.AnnotationConsumers, "Vpcs")}
	if len(r.Errors) > sound {
		scope.Sharing = policy.SharingOff
	}
	scope.AffinitySeconds = r.affinity(&in.Spec)
	if vpc := strings.TrimSpace(in.Annotations[v1alpha1.AnnotationVpc]); vpc != "" && vpc != policy.DefaultVpc {
		r.name(Annotation(v1alpha1.AnnotationVpc), vpc)
		scope.Vpc, scope.PublishesUnready = vpc, in.Spec.PublishNotReadyAddresses
		if len(in.Spec.Selector) > 0 {
			scope.Selector = maps.Clone(in.Spec.Selector)
		}
		if scope.Sharing == policy.SharingOn {
			r.noticef(Annotation(v1alpha1.AnnotationShared), "does nothing: only a Service of Vpc default can be shared")
		}
		if slices.ContainsFunc(in.Spec.Ports, func(p corev1.ServicePort) bool { return p.Protocol == corev1.ProtocolSCTP }) {
			r.noticef(spec("ports"), "in a Vpc, a Service serves only TCP and UDP")
		}
	}
	if scope.Vpc == "" && scope.Sharing == policy.SharingUnstated && scope.Consumers == nil && scope.AffinitySeconds == 0 {
		return nil
	}
	return new(scope)
}

func (r *Report) sharing(annotations map[string]string) policy.Sharing {
	switch value, stated := annotations[v1alpha1.AnnotationShared]; {
	case !stated:
		return policy.SharingUnstated
	case value == "true":
		return policy.SharingOn
	case value != "false":
		r.noticef(Annotation(v1alpha1.AnnotationShared), "only the value \"true\" shares a Service: this one is not shared")
	}
	return policy.SharingOff
}

// affinity returns for how many seconds a client keeps its backend, or zero.
func (r *Report) affinity(in *corev1.ServiceSpec) uint32 {
	if in.SessionAffinity != corev1.ServiceAffinityClientIP {
		return 0
	}
	config := in.SessionAffinityConfig
	if config == nil || config.ClientIP == nil || config.ClientIP.TimeoutSeconds == nil {
		return uint32(corev1.DefaultClientIPServiceAffinitySeconds)
	}
	seconds := *config.ClientIP.TimeoutSeconds
	if seconds < 1 || seconds > maxAffinitySeconds {
		r.errorf(spec("sessionAffinityConfig").Child("clientIP", "timeoutSeconds"), "%d is outside 1 to %d", seconds, maxAffinitySeconds)
		return 0
	}
	return uint32(seconds)
}

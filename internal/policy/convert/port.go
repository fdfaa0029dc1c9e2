package convert

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"

	"github.com/juneau-top/juneau-top/internal/policy"
)

// protocol reads a protocol of a Kubernetes kind, where case counts.
func (r *Report) protocol(at *field.Path, in corev1.Protocol) policy.Protocol {
	switch in {
	case "", corev1.ProtocolTCP:
	case corev1.ProtocolUDP:
		return policy.UDP
	case corev1.ProtocolSCTP:
		return policy.SCTP
	default:
		r.errorf(at, "unknown protocol %q: use TCP, UDP or SCTP, in capitals", in)
	}
	return policy.TCP
}

// optionalProtocol is for the fields that may be omitted but not empty.
func (r *Report) optionalProtocol(at *field.Path, in *corev1.Protocol) policy.Protocol {
	if in != nil && *in == "" {
		r.errorf(at, "is empty: use TCP, UDP or SCTP, or remove the key for TCP")
	}
	return r.protocol(at, ptr.Deref(in, corev1.ProtocolTCP))
}

// portName checks the name of a container's port, or a reference to one.
func (r *Report) portName(at *field.Path, name string) string {
	if len(validation.IsValidPortName(name)) > 0 {
		r.errorf(at, "%q is not a port's name, which has up to 15 lower-case letters, digits and '-', with at least one letter: "+
			"write one name or one number", name)
	}
	return name
}

// namedPorts returns the named ports of the containers that keep running, which
// include sidecars.
func (r *Report) namedPorts(pod *corev1.PodSpec) []policy.NamedPort {
	var ports []policy.NamedPort
	add := func(at *field.Path, c *corev1.Container) {
		for i, port := range c.Ports {
			if at := at.Child("ports").Index(i); port.Name != "" {
				ports = append(ports, policy.NamedPort{
					Name:     r.portName(at.Child("name"), port.Name),
					Protocol: r.protocol(at.Child("protocol"), port.Protocol),
					Port:     r.port(at.Child("containerPort"), port.ContainerPort),
				})
			}
		}
	}
	for i := range pod.Containers {
		add(spec("containers").Index(i), &pod.Containers[i])
	}
	for i := range pod.InitContainers {
		if c := &pod.InitContainers[i]; ptr.Deref(c.RestartPolicy, "") == corev1.ContainerRestartPolicyAlways {
			add(spec("initContainers").Index(i), c)
		}
	}
	return ports
}

package convert

import (
	"cmp"
	"maps"
	"math"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"

	"github.com/juneau-top/juneau-top/internal/policy"
)

// labelProxyName makes kube-proxy leave a Service to another proxy.
const labelProxyName = "service.kubernetes.io/service-proxy-name"

// Service converts a Service. One that is headless, an ExternalName or another proxy's has
// no address, since kube-proxy leaves it alone. So it does an external IP of a family that the Service lacks.
func Service(in *corev1.Service) (*policy.Service, Report) {
	var r Report
	out := &policy.Service{Namespace: r.namespaced(&in.ObjectMeta), Name: in.Name}
	if len(r.Errors) == 0 {
		r.shortName(field.NewPath("metadata", "name"), in.Name)
	}
	r.serviceType(&in.Spec)
	for _, key := range slices.Sorted(maps.Keys(in.Spec.Selector)) {
		r.label(spec("selector").Key(key), key, in.Spec.Selector[key])
	}
	r.serviceOptions(&in.Spec)
	out.Ports, out.Scope = r.servicePorts(&in.Spec), r.serviceScope(in)
	if cluster, external := r.clusterIPs(&in.Spec), r.externalIPs(in); isProxied(&in.Spec) {
		families := ServiceFamilies(in, policy.Families())
		out.ClusterIPs = cluster
		out.ExternalIPs = slices.DeleteFunc(external, func(a netip.Addr) bool {
			return slices.Contains(cluster, a) || !slices.Contains(families, policy.FamilyOf(a))
		})
	}
	for i, port := range in.Spec.Ports {
		if port.NodePort > 0 && port.NodePort <= math.MaxUint16 {
			out.NodePorts = append(out.NodePorts, policy.NamedPort{Protocol: out.Ports[i].Protocol, Port: uint16(port.NodePort)})
		}
	}
	if hasOtherProxy(in) {
		// Were nothing to translate them, judging by the backends would open the
		// way to any address that the Service's author lists.
		out.ClusterIPs, out.ExternalIPs = nil, nil
		r.noticef(field.NewPath("metadata", "labels").Key(labelProxyName),
			"kube-proxy leaves the Service alone, so egress to it is judged by its address and not by its backends")
	}
	return out, r
}

// HasClusterIPs reports whether the Service has a ClusterIP that kube-proxy serves
// in each of its families, once the API server has allocated those that it omits.
func HasClusterIPs(in *corev1.Service) bool { return isProxied(&in.Spec) && !hasOtherProxy(in) }

// ServiceFamilies returns the families that the API server gives a Service, IPv4 first.
// cluster lists those of the cluster, its default one first.
func ServiceFamilies(in *corev1.Service, cluster []policy.Family) []policy.Family {
	var families []policy.Family
	for _, name := range in.Spec.IPFamilies {
		if family := policy.Family(0); family.Set(string(name)) == nil {
			families = append(families, family)
		}
	}
	for _, text := range append([]string{in.Spec.ClusterIP}, in.Spec.ClusterIPs...) {
		if addr, err := netip.ParseAddr(text); err == nil {
			families = append(families, policy.FamilyOf(addr))
		}
	}
	switch asked := ptr.Deref(in.Spec.IPFamilyPolicy, ""); {
	case asked == corev1.IPFamilyPolicyRequireDualStack:
		return policy.Families()
	case asked == corev1.IPFamilyPolicyPreferDualStack && len(in.Spec.ClusterIPs) == 0:
		// With clusterIPs, the API server has already given what it could.
		families = append(families, cluster...)
	case len(families) == 0:
		return cluster[:1]
	}
	slices.Sort(families)
	return slices.Compact(families)
}

func hasOtherProxy(in *corev1.Service) bool {
	_, labelled := in.Labels[labelProxyName]
	return labelled
}

func isHeadless(in *corev1.ServiceSpec) bool {
	return in.ClusterIP == corev1.ClusterIPNone || slices.Contains(in.ClusterIPs, corev1.ClusterIPNone)
}

func isProxied(in *corev1.ServiceSpec) bool {
	return !isHeadless(in) && in.Type != corev1.ServiceTypeExternalName
}

func (r *Report) serviceType(in *corev1.ServiceSpec) {
	switch in.Type {
	case "", corev1.ServiceTypeClusterIP:
	case corev1.ServiceTypeNodePort, corev1.ServiceTypeLoadBalancer:
		if isHeadless(in) {
			r.errorf(spec("clusterIP"), "a Service of type %s cannot be headless", in.Type)
		}
	case corev1.ServiceTypeExternalName:
		if in.ExternalName == "" {
			r.errorf(spec("externalName"), "is required in a Service of type ExternalName")
		}
		if in.ClusterIP != "" || len(in.ClusterIPs) > 0 {
			r.errorf(spec("clusterIP"), "a Service of type ExternalName has none")
		}
	default:
		r.errorf(spec("type"), "unknown type %q: use ClusterIP, NodePort, LoadBalancer or ExternalName", in.Type)
	}
	for i, family := range in.IPFamilies {
		if family != corev1.IPv4Protocol && family != corev1.IPv6Protocol {
			r.errorf(spec("ipFamilies").Index(i), "unknown family %q: use IPv4 or IPv6", family)
		}
	}
}

// serviceOptions checks the choices that change no verdict.
func (r *Report) serviceOptions(in *corev1.ServiceSpec) {
	oneOf := func(name, value string, choices ...string) {
		if value != "" && !slices.Contains(choices, value) {
			r.errorf(spec(name), "unknown value %q: use %s", value, strings.Join(choices, " or "))
		}
	}
	oneOf("sessionAffinity", string(in.SessionAffinity), "None", "ClientIP")
	oneOf("externalTrafficPolicy", string(in.ExternalTrafficPolicy), "Cluster", "Local")
	oneOf("internalTrafficPolicy", string(ptr.Deref(in.InternalTrafficPolicy, "")), "Cluster", "Local")
	oneOf("ipFamilyPolicy", string(ptr.Deref(in.IPFamilyPolicy, "")), "SingleStack", "PreferDualStack", "RequireDualStack")
}

func (r *Report) clusterIPs(in *corev1.ServiceSpec) []netip.Addr {
	if in.ClusterIP != "" && len(in.ClusterIPs) > 0 && in.ClusterIPs[0] != in.ClusterIP {
		r.errorf(spec("clusterIPs").Index(0), "must be the same as spec.clusterIP")
	}
	var found []netip.Addr
	if in.ClusterIP != "" && in.ClusterIP != corev1.ClusterIPNone {
		found = r.appendAddress(found, spec("clusterIP"), in.ClusterIP)
	}
	for i, text := range in.ClusterIPs {
		if text != in.ClusterIP && text != corev1.ClusterIPNone {
			found = r.appendAddress(found, spec("clusterIPs").Index(i), text)
		}
	}
	if len(found) > len(policy.Families()) || len(found) > 1 && found[0].Is4() == found[1].Is4() {
		r.errorf(spec("clusterIPs"), "may hold one address of each family")
	}
	return sortedSet(found)
}

func (r *Report) externalIPs(in *corev1.Service) []netip.Addr {
	var addrs []netip.Addr
	for i, text := range in.Spec.ExternalIPs {
		addrs = r.appendAddress(addrs, spec("externalIPs").Index(i), text)
	}
	for _, ingress := range in.Status.LoadBalancer.Ingress {
		if ptr.Deref(ingress.IPMode, corev1.LoadBalancerIPModeVIP) != corev1.LoadBalancerIPModeVIP {
			// kube-proxy lets these packets leave for the load balancer.
			continue
		}
		// The API server admits any address here, such as 127.0.0.1 on a laptop.
		if addr, err := netip.ParseAddr(ingress.IP); err == nil && addr.IsGlobalUnicast() {
			addrs = append(addrs, addr.Unmap())
		}
	}
	return sortedSet(addrs)
}

func sortedSet(addrs []netip.Addr) []netip.Addr {
	slices.SortFunc(addrs, netip.Addr.Compare)
	return slices.Compact(addrs)
}

// appendAddress appends an address of a Service or of a backend, if it is valid.
func (r *Report) appendAddress(addrs []netip.Addr, at *field.Path, text string) []netip.Addr {
	switch addr, err := netip.ParseAddr(text); {
	case err != nil || addr.Is4In6() || addr.Zone() != "":
		r.errorf(at, notAddress, text)
	case addr.IsUnspecified() || addr.IsLoopback() || addr.IsLinkLocalUnicast() || addr.IsLinkLocalMulticast():
		r.errorf(at, "%s is unspecified, loopback or link-local, which a Service cannot use", addr)
	default:
		return append(addrs, addr)
	}
	return addrs
}

func (r *Report) servicePorts(in *corev1.ServiceSpec) []policy.NamedPort {
	if len(in.Ports) == 0 && isProxied(in) {
		r.errorf(spec("ports"), "is required, unless the Service is headless or an ExternalName")
	}
	var ports []policy.NamedPort
	for i, port := range in.Ports {
		at := spec("ports").Index(i)
		out := policy.NamedPort{Name: port.Name, Protocol: r.protocol(at.Child("protocol"), port.Protocol), Port: r.port(at.Child("port"), port.Port)}
		if port.Name == "" && len(in.Ports) > 1 {
			r.errorf(at.Child("name"), "is required when a Service has several ports")
		} else {
			r.distinctName(at.Child("name"), port.Name, ports)
		}
		if out.Port != 0 && slices.ContainsFunc(ports, func(p policy.NamedPort) bool { return p.Protocol == out.Protocol && p.Port == out.Port }) {
			r.errorf(at.Child("port"), "%s/%d is declared twice", out.Protocol, out.Port)
		}
		switch target := port.TargetPort; {
		case target.Type == intstr.String && target.StrVal != "":
			r.portName(at.Child("targetPort"), target.StrVal)
		case target.IntVal != 0:
			r.port(at.Child("targetPort"), target.IntVal)
		}
		switch {
		case port.NodePort == 0:
		case cmp.Or(in.Type, corev1.ServiceTypeClusterIP) == corev1.ServiceTypeClusterIP:
			r.errorf(at.Child("nodePort"), "needs a Service of type NodePort or LoadBalancer")
		default:
			r.port(at.Child("nodePort"), port.NodePort)
		}
		ports = append(ports, out)
	}
	return ports
}

// distinctName checks the name, which may be empty, of a Service's or a slice's port.
func (r *Report) distinctName(at *field.Path, name string, earlier []policy.NamedPort) {
	if slices.ContainsFunc(earlier, func(p policy.NamedPort) bool { return p.Name == name }) {
		r.errorf(at, "%q is also the name of an earlier port", name)
	} else if name != "" {
		r.shortName(at, name)
	}
}

func (r *Report) shortName(at *field.Path, name string) {
	if len(validation.IsDNS1123Label(name)) > 0 {
		r.errorf(at, "%q is not a valid name: use up to 63 lower-case letters, digits and '-', with a letter or digit at each end", name)
	}
}

// EndpointSlice converts a slice as kube-proxy reads it: an endpoint is its first
// address, and is ready unless it says otherwise. A slice of names has no backends.
func EndpointSlice(in *discoveryv1.EndpointSlice) (*policy.EndpointSlice, Report) {
	var r Report
	out := &policy.EndpointSlice{Namespace: r.namespaced(&in.ObjectMeta), Name: in.Name, Service: in.Labels[discoveryv1.LabelServiceName]}
	if out.Service == "" {
		r.noticef(field.NewPath("metadata", "labels"), "has no %s, so the slice belongs to no Service", discoveryv1.LabelServiceName)
	}
	switch at := field.NewPath("addressType"); in.AddressType {
	case discoveryv1.AddressTypeIPv4, discoveryv1.AddressTypeIPv6, discoveryv1.AddressTypeFQDN:
	case "":
		r.errorf(at, "is required: use IPv4, IPv6 or FQDN")
	default:
		r.errorf(at, "unknown address type %q: use IPv4, IPv6 or FQDN", in.AddressType)
	}
	var all []policy.NamedPort
	for i, port := range in.Ports {
		at := field.NewPath("ports").Index(i)
		named := policy.NamedPort{Name: ptr.Deref(port.Name, ""), Protocol: r.optionalProtocol(at.Child("protocol"), port.Protocol)}
		r.distinctName(at.Child("name"), named.Name, all)
		if all = append(all, named); port.Port != nil {
			named.Port = r.port(at.Child("port"), *port.Port)
			out.Ports = append(out.Ports, named)
		}
	}
	for i, endpoint := range in.Endpoints {
		addrs := r.endpointAddresses(field.NewPath("endpoints").Index(i).Child("addresses"), in.AddressType, endpoint.Addresses)
		switch is := endpoint.Conditions; {
		case len(addrs) == 0:
		case ptr.Deref(is.Ready, true):
			out.Ready = append(out.Ready, addrs[0])
		case ptr.Deref(is.Terminating, false) && ptr.Deref(is.Serving, true):
			out.Draining = append(out.Draining, addrs[0])
		}
	}
	out.Ready, out.Draining = sortedSet(out.Ready), sortedSet(out.Draining)
	return out, r
}

func (r *Report) endpointAddresses(at *field.Path, family discoveryv1.AddressType, texts []string) []netip.Addr {
	if len(texts) == 0 {
		r.errorf(at, "needs at least one address")
	}
	if family != discoveryv1.AddressTypeIPv4 && family != discoveryv1.AddressTypeIPv6 {
		return nil
	}
	var addrs []netip.Addr
	for i, text := range texts {
		if addr, err := netip.ParseAddr(text); err == nil && addr.Is4() != (family == discoveryv1.AddressTypeIPv4) {
			r.errorf(at.Index(i), "%q is not of the slice's addressType, %s", text, family)
		} else {
			addrs = r.appendAddress(addrs, at.Index(i), text)
		}
	}
	return addrs
}

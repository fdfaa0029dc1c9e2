package convert

import (
	"fmt"
	"net/netip"
	"strings"

	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/juneau-top/juneau-top/internal/policy"
)

// NetworkPolicy converts a NetworkPolicy, with the defaults that the API server
// gives it. The limit on rules spans policies, so it is left to the model.
func NetworkPolicy(in *networkingv1.NetworkPolicy) (*policy.NetworkPolicy, Report) {
	var r Report
	out := &policy.NetworkPolicy{Namespace: r.namespaced(&in.ObjectMeta), Name: in.Name, Audit: policy.HasAuditLabel(in.Labels)}
	out.Selector = r.selector(spec("podSelector"), &in.Spec.PodSelector)
	var lists [2][]policy.Rule
	for i, rule := range in.Spec.Ingress {
		lists[policy.Ingress] = append(lists[policy.Ingress], r.policyRule(out.Namespace, policy.Ingress, i, rule.From, rule.Ports))
	}
	for i, rule := range in.Spec.Egress {
		lists[policy.Egress] = append(lists[policy.Egress], r.policyRule(out.Namespace, policy.Egress, i, rule.To, rule.Ports))
	}
	isolates := r.policyTypes(&in.Spec)
	for _, dir := range policy.Directions() {
		if isolates[dir] {
			out.Rules[dir] = policy.Rules{Stated: true, List: lists[dir]}
		} else if len(lists[dir]) > 0 {
			r.noticef(spec(dir.String()), "does nothing, since spec.policyTypes leaves out %s", dir)
		}
	}
	return out, r
}

// policyTypes returns, by direction, whether the policy isolates.
func (r *Report) policyTypes(in *networkingv1.NetworkPolicySpec) (isolates [2]bool) {
	if len(in.PolicyTypes) == 0 {
		if in.Egress != nil && len(in.Egress) == 0 {
			r.noticef(spec("egress"), "[] denies nothing on its own: to deny all egress, list Egress in spec.policyTypes")
		}
		return [2]bool{policy.Ingress: true, policy.Egress: len(in.Egress) > 0}
	}
	if len(in.PolicyTypes) > len(isolates) {
		r.errorf(spec("policyTypes"), "has %d items: list Ingress, Egress or both", len(in.PolicyTypes))
	}
	for i, name := range in.PolicyTypes {
		switch name {
		case networkingv1.PolicyTypeIngress:
			isolates[policy.Ingress] = true
		case networkingv1.PolicyTypeEgress:
			isolates[policy.Egress] = true
		default:
			r.errorf(spec("policyTypes").Index(i), "unknown policy type %q: use Ingress or Egress", name)
		}
	}
	return isolates
}

func (r *Report) policyRule(namespace string, dir policy.Direction, index int,
	peers []networkingv1.NetworkPolicyPeer, ports []networkingv1.NetworkPolicyPort,
) policy.Rule {
	at := spec(dir.String()).Index(index)
	out := policy.Rule{Number: index}
	for i, peer := range peers {
		out.Peers = append(out.Peers, r.policyPeer(at.Child(peersField(dir)).Index(i), namespace, peer))
	}
	for i, port := range ports {
		out.Ports = append(out.Ports, r.policyPort(at.Child("ports").Index(i), port))
	}
	var text flowMap
	text.add(peersField(dir), flowList(peers, policyPeerText))
	text.add("ports", flowList(ports, policyPortText))
	out.Text = text.String()
	return out
}

func (r *Report) policyPeer(at *field.Path, namespace string, in networkingv1.NetworkPolicyPeer) policy.Peer {
	switch selects := in.PodSelector != nil || in.NamespaceSelector != nil; {
	case in.IPBlock != nil && selects:
		r.errorf(at, "ipBlock cannot share a peer with a selector: give each its own list item")
		return policy.Peer{}
	case in.IPBlock != nil:
		return r.ipBlock(at.Child("ipBlock"), in.IPBlock)
	case !selects:
		r.errorf(at, "a peer needs podSelector, namespaceSelector or ipBlock: write podSelector: {} for every Pod of the namespace")
		return policy.Peer{}
	}
	out := &policy.PodSelector{Pods: labels.NewSelector()} // Empty, as parsing gives it.
	if in.PodSelector != nil {
		out.Pods = r.selector(at.Child("podSelector"), in.PodSelector)
	}
	if in.NamespaceSelector != nil {
		out.Namespaces = r.selector(at.Child("namespaceSelector"), in.NamespaceSelector)
	} else {
		out.Namespace = namespace
	}
	return policy.Peer{Selector: out}
}

func (r *Report) ipBlock(at *field.Path, in *networkingv1.IPBlock) policy.Peer {
	out := policy.Peer{CIDR: r.blockCIDR(at.Child("cidr"), in.CIDR)}
	for i, text := range in.Except {
		except := r.blockCIDR(at.Child("except").Index(i), text)
		if except.IsValid() && out.CIDR.IsValid() && (!out.CIDR.Contains(except.Addr()) || except.Bits() <= out.CIDR.Bits()) {
			r.errorf(at.Child("except").Index(i), "%s must be a smaller range inside cidr %s", except, out.CIDR)
		}
		out.Except = append(out.Except, except)
	}
	return out
}

// blockCIDR is as strict about spaces as the API server is.
func (r *Report) blockCIDR(at *field.Path, text string) netip.Prefix {
	if text != strings.TrimSpace(text) {
		r.errorf(at, notCIDR, text)
		return netip.Prefix{}
	}
	return r.cidr(at, text)
}

func (r *Report) policyPort(at *field.Path, in networkingv1.NetworkPolicyPort) policy.Port {
	out := policy.Port{Protocol: r.optionalProtocol(at.Child("protocol"), in.Protocol)}
	switch {
	case in.Port == nil:
	case in.Port.Type == intstr.String:
		out.Name = r.portName(at.Child("port"), in.Port.StrVal)
	default:
		out.From = r.port(at.Child("port"), in.Port.IntVal)
		out.To = out.From
	}
	switch at := at.Child("endPort"); {
	case in.EndPort == nil:
	case in.Port == nil || in.Port.Type == intstr.String:
		r.errorf(at, "needs a number in port, where the range begins")
	default:
		if out.To = r.port(at, *in.EndPort); out.To != 0 && out.To < out.From {
			r.errorf(at, "%d is below port %d", out.To, out.From)
		}
	}
	return out
}

func policyPeerText(peer networkingv1.NetworkPolicyPeer) string {
	var text flowMap
	if block := peer.IPBlock; block != nil {
		var inner flowMap
		inner.add("cidr", cidrText(block.CIDR))
		inner.add("except", flowList(block.Except, cidrText))
		text.add("ipBlock", inner.String())
	}
	text.add("namespaceSelector", selectorText(peer.NamespaceSelector))
	text.add("podSelector", selectorText(peer.PodSelector))
	return text.String()
}

func cidrText(text string) string {
	if prefix, err := netip.ParsePrefix(text); err == nil && prefix.Addr().Is4() {
		return text
	}
	return flowValue(text)
}

func policyPortText(port networkingv1.NetworkPolicyPort) string {
	var text flowMap
	if port.Protocol != nil {
		text.add("protocol", flowString(string(*port.Protocol)))
	}
	switch {
	case port.Port == nil:
	case port.Port.Type == intstr.String:
		text.add("port", flowString(port.Port.StrVal))
	default:
		text.add("port", port.Port.String())
	}
	if port.EndPort != nil {
		text.add("endPort", fmt.Sprint(*port.EndPort))
	}
	return text.String()
}

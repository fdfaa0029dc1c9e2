//go:build linux

package plugin

import (
	"cmp"
	"encoding/json"
	"net"
	"net/netip"

	"github.com/containernetworking/cni/pkg/skel"
	"github.com/containernetworking/cni/pkg/types"
	current "github.com/containernetworking/cni/pkg/types/100"
	"github.com/containernetworking/cni/pkg/version"

	"github.com/juneau-top/juneau-top/internal/install"
)

// config is the plugin's entry in a conflist, with what the runtime adds to it.
type config struct {
	types.PluginConf
	Socket string `json:"socket"`
}

func parseConfig(data []byte) (*config, error) {
	conf := new(config)
	if err := json.Unmarshal(data, conf); err != nil {
		return nil, types.NewError(types.ErrDecodingFailure, "read the network configuration", err.Error())
	}
	conf.Socket = cmp.Or(conf.Socket, install.Socket)
	return conf, nil
}

// request is an ADD or a CHECK.
type request struct {
	version, socket string
	// pod is NAMESPACE/NAME, or empty if the caller is not Kubernetes.
	pod, uid string
	// result is that of the plugins that ran before.
	result *current.Result
}

func parseRequest(args *skel.CmdArgs) (request, error) {
	conf, err := parseConfig(args.StdinData)
	if err != nil {
		return request{}, err
	}
	if conf.RawPrevResult == nil {
		return request{}, types.NewError(types.ErrInvalidNetworkConfig,
			"no prevResult: juneau-cni must come after the plugin that creates the Pod's interface", "")
	}
	req := request{version: cmp.Or(conf.CNIVersion, "0.1.0"), socket: conf.Socket}
	if err = version.ParsePrevResult(&conf.PluginConf); err == nil {
		req.result, err = current.NewResultFromResult(conf.PrevResult)
	}
	if err != nil {
		return request{}, types.NewError(types.ErrDecodingFailure, "read prevResult", err.Error())
	}

	// LoadArgs matches keys to field names.
	var k8s struct {
		types.CommonArgs
		K8S_POD_NAMESPACE, K8S_POD_NAME, K8S_POD_UID types.UnmarshallableString
	}
	k8s.IgnoreUnknown = true
	if err := types.LoadArgs(args.Args, &k8s); err != nil {
		return request{}, types.NewError(types.ErrInvalidEnvironmentVariables, "read CNI_ARGS", err.Error())
	}
	switch namespace, name := string(k8s.K8S_POD_NAMESPACE), string(k8s.K8S_POD_NAME); {
	case namespace != "" && name != "":
		req.pod, req.uid = namespace+"/"+name, string(k8s.K8S_POD_UID)
	case namespace != "" || name != "" || k8s.K8S_POD_UID != "":
		return request{}, types.NewError(types.ErrInvalidEnvironmentVariables,
			"CNI_ARGS must name a Pod by both K8S_POD_NAMESPACE and K8S_POD_NAME", "")
	}
	return req, nil
}

// isOn reports whether a result's address belongs to the Pod's interface. Like
// the runtimes, it takes one that names no interface to do so.
func isOn(ip *current.IPConfig, result *current.Result, ifname string) bool {
	if ip.Interface == nil || *ip.Interface < 0 || *ip.Interface >= len(result.Interfaces) {
		return true
	}
	return result.Interfaces[*ip.Interface].Name == ifname
}

func reportedAddresses(result *current.Result, ifname string) []netip.Prefix {
	var addresses []netip.Prefix
	for _, ip := range result.IPs {
		if isOn(ip, result, ifname) {
			addresses = append(addresses, toPrefix(&ip.Address))
		}
	}
	return addresses
}

func toPrefix(n *net.IPNet) netip.Prefix {
	addr, _ := netip.AddrFromSlice(n.IP)
	bits, _ := n.Mask.Size()
	return netip.PrefixFrom(addr.Unmap(), bits)
}

func toIPNet(p netip.Prefix) *net.IPNet {
	return &net.IPNet{IP: p.Addr().AsSlice(), Mask: net.CIDRMask(p.Bits(), p.Addr().BitLen())}
}

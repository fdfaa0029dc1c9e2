package bpf

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/btf"
)

// dropReasons names the running kernel's reasons for freeing a packet, by number.
type dropReasons map[uint32]string

// readDropReasons takes the names from the kernel's BTF, since their numbers differ between kernels.
func readDropReasons(types *btf.Cache) (dropReasons, error) {
	kernel, err := types.Kernel()
	if err != nil {
		return nil, fmt.Errorf("the kernel does not describe its types, which takes CONFIG_DEBUG_INFO_BTF: %w", err)
	}
	var enum *btf.Enum
	if err := kernel.TypeByName("skb_drop_reason", &enum); err != nil {
		return nil, fmt.Errorf("the kernel gives no reasons for its drops: %w", err)
	}
	reasons := dropReasons{}
	reasons.add(enum)

	// A subsystem may be missing, built in, or a module.
	for _, name := range []string{"qdisc_drop_reason", "ovs_drop_reason"} {
		if kernel.TypeByName(name, &enum) == nil {
			reasons.add(enum)
		}
	}
	if module, err := types.Module("openvswitch"); err == nil && module.TypeByName("ovs_drop_reason", &enum) == nil {
		reasons.add(enum)
	}
	reasons[uint32(watcherDropConstantDROP_SYN_OVERFLOW)] = "tcp_listen_overflow"
	return reasons, nil
}

// add keeps the names that it has, since a subsystem's enum may have a zero of its own.
func (r dropReasons) add(enum *btf.Enum) {
	for _, v := range enum.Values {
		if _, taken := r[uint32(v.Value)]; !taken {
			r[uint32(v.Value)] = strings.ToLower(strings.TrimPrefix(v.Name, "SKB_DROP_REASON_"))
		}
	}
}

func (r dropReasons) name(number uint32) string {
	if name, ok := r[number]; ok {
		return name
	}
	return "reason_" + strconv.FormatUint(uint64(number), 10)
}

// classes returns the contents of _drop_classes.
func (r dropReasons) classes() (contents []ebpf.MapKV) {
	for number, name := range r {
		if number < uint32(watcherDropConstantDROP_CORE_REASONS) {
			contents = append(contents, ebpf.MapKV{Key: number, Value: classOf(name)})
		}
	}
	return contents
}

func classOf(reason string) watcherDropClass {
	switch reason {
	case "netfilter_drop", "tc_ingress", "tc_egress":
		return watcherDropClassDROP_CLASS_VERDICT
	case "not_specified":
		return watcherDropClassDROP_CLASS_UNSPECIFIED
	case "no_socket":
		return watcherDropClassDROP_CLASS_NO_SOCKET
	case "socket_filter", "socket_rcvbuff", "proto_mem":
		return watcherDropClassDROP_CLASS_SOCKET
	case "otherhost":
		return watcherDropClassDROP_CLASS_OTHER_HOST
	case "pkt_too_big":
		return watcherDropClassDROP_CLASS_TOO_BIG
	case "ip_inhdr":
		return watcherDropClassDROP_CLASS_IP_HEADER
	case "skb_not_dropped_yet", "skb_consumed", "socket_close", "queue_purge", "packet_sock_error", "dup_frag":
		return watcherDropClassDROP_CLASS_HARMLESS
	case "tcp_csum", "tcp_minttl", "tcp_listen_overflow", "tcp_auth_hdr", "tcp_ofo_drop":
		return watcherDropClassDROP_CLASS_PLAIN
	}
	// TCP discards duplicates, stale segments and resets as part of its work.
	if strings.HasPrefix(reason, "tcp_") && !strings.HasPrefix(reason, "tcp_md5") && !strings.HasPrefix(reason, "tcp_ao") {
		return watcherDropClassDROP_CLASS_HARMLESS
	}
	return watcherDropClassDROP_CLASS_PLAIN
}

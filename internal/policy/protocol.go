package policy

import (
	"fmt"
	"strconv"
	"strings"
)

// Protocol is an IP protocol number, or AnyProtocol.
type Protocol int16

// The protocols that have names. AnyProtocol lies outside 0–255, so that a rule
// can name protocol 0.
const (
	AnyProtocol Protocol = -1
	ICMP        Protocol = 1
	TCP         Protocol = 6
	UDP         Protocol = 17
	GRE         Protocol = 47
	ESP         Protocol = 50
	AH          Protocol = 51
	ICMPv6      Protocol = 58
	SCTP        Protocol = 132
)

var protocolNames = [...]string{ICMP: "icmp", TCP: "tcp", UDP: "udp", GRE: "gre", ESP: "esp", AH: "ah", ICMPv6: "icmpv6", SCTP: "sctp"}

// NamedProtocols lists the IP protocols that have a name.
func NamedProtocols() []Protocol { return []Protocol{ICMP, TCP, UDP, GRE, ESP, AH, ICMPv6, SCTP} }

// String returns the lower-case name, or else the number.
func (p Protocol) String() string {
	switch {
	case p == AnyProtocol:
		return "all"
	case p >= 0 && int(p) < len(protocolNames) && protocolNames[p] != "":
		return protocolNames[p]
	}
	return strconv.Itoa(int(p))
}

// HasPorts reports whether a rule may name ports for p.
func (p Protocol) HasPorts() bool { return p == TCP || p == UDP || p == SCTP }

// IsICMP reports whether p is the ICMP of either family.
func (p Protocol) IsICMP() bool { return p == ICMP || p == ICMPv6 }

// ParseProtocol reads "all", a name in any case, or a number from 0 to 255.
func ParseProtocol(s string) (Protocol, error) {
	if n, err := strconv.ParseUint(s, 10, 8); err == nil {
		return Protocol(n), nil
	}
	var names []string
	for _, p := range append([]Protocol{AnyProtocol}, NamedProtocols()...) {
		if strings.EqualFold(s, p.String()) {
			return p, nil
		}
		names = append(names, p.String())
	}
	return 0, fmt.Errorf("unknown protocol %q: use %s, or a number from 0 to 255", s, strings.Join(names, ", "))
}

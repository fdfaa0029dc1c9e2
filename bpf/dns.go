package bpf

import (
	"fmt"
	"time"
)

// DNSHead precedes the payload of each packet in the DNS ring.
type DNSHead = datapathDnsHead

// DNSBytes is the most that is copied of one packet's payload.
const DNSBytes = int(datapathDnsLimitDNS_BYTES)

// DNSLostAt returns when, on the monotonic clock, the DNS ring last had no room
// for a packet of an endpoint. It is zero if that never happened.
func (d *Datapath) DNSLostAt(endpoint uint32) (time.Duration, error) {
	use, err := d.dnsUse(endpoint % uint32(datapathDnsLimitDNS_USERS))
	return time.Duration(use.LostNs), err
}

// DNSLost returns how many packets the DNS ring has had no room for.
func (d *Datapath) DNSLost() (uint64, error) {
	use, err := d.dnsUse(uint32(datapathDnsLimitDNS_USERS))
	return use.Lost, err
}

func (d *Datapath) dnsUse(slot uint32) (use datapathDnsUse, err error) {
	if err := d.DnsUse.Lookup(slot, &use); err != nil {
		return use, fmt.Errorf("read the losses of the DNS ring: %w", err)
	}
	return use, nil
}
